"""Runs, the loaders that were given each, and the versions that those streamed."""

import re

from django.conf import settings
from django.db import models
from django.urls import reverse

from curation.accounts.models import Project
from curation.assets.models import LabelSource
from curation.sets.models import Snapshot, Version
from scenebox.constants import MAX_RUN_NAME_CHARACTERS

_WEB_ADDRESS = re.compile(r"https?://[^\s/\\]\S*", re.IGNORECASE | re.ASCII)


class Run(models.Model):
    """One training of a model."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="runs", db_index=False)
    name = models.CharField(max_length=MAX_RUN_NAME_CHARACTERS)
    url = models.TextField(blank=True, help_text="Where the run is tracked. It may be any text.")
    created_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_run_per_name")]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("run", args=[self.project.name, self.pk])

    @property
    def link(self) -> str:
        """Return the URL if a page may link to it, and otherwise "". Another scheme could run a script."""
        return self.url if _WEB_ADDRESS.fullmatch(self.url) else ""


class Loader(models.Model):
    """The record of a loader that was given a run. Equal loaders, such as those of all ranks, share one."""

    class Purpose(models.TextChoices):
        TRAINING = "training"
        VALIDATION = "validation"

    run = models.ForeignKey(Run, models.CASCADE, related_name="loaders", db_index=False)
    digest = models.CharField(max_length=64, help_text="Of all that was recorded, except the purpose.")
    format = models.PositiveSmallIntegerField(default=1, help_text="Of its JSON columns, and those of its inputs.")
    stated_purpose = models.CharField(max_length=10, choices=Purpose, blank=True)
    stream = models.JSONField(help_text="How its inputs are balanced, weighted and mixed.")
    samples = models.BigIntegerField(help_text="In one epoch, over all ranks.")
    options = models.JSONField(help_text="Its seed, and its other options that decide what a model sees.")
    recorded_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True)
    recorded_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "digest"], name="one_loader_per_digest")]

    def __str__(self) -> str:
        return f"Loader {self.pk} of run {self.run_id}"


class Selection(models.Model):
    """The rows of a snapshot that a filter chose. A plan has their numbers, and this has their assets' ids."""

    snapshot = models.ForeignKey(Snapshot, models.CASCADE, related_name="+", db_index=False)
    digest = models.CharField(max_length=64, help_text="The `selection` of its plans.")
    is_listed = models.BooleanField(default=False, help_text="Its blocks have been written.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["snapshot", "digest"], name="one_selection_per_digest")]

    def __str__(self) -> str:
        return self.digest[:12]


class SelectionBlock(models.Model):
    """Says which of a range of asset ids a selection holds, in the layout of `curation.core.bitmaps`."""

    pk = models.CompositePrimaryKey("selection_id", "block")
    selection = models.ForeignKey(Selection, models.CASCADE, "blocks", db_constraint=False, db_index=False)
    block = models.BigIntegerField()
    bits = models.BinaryField()

    def __str__(self) -> str:
        return f"Block {self.block} of selection {self.selection_id}"


class LoaderInput(models.Model):
    """One version in a loader's stream. It may belong to another project than the run."""

    loader = models.ForeignKey(Loader, models.CASCADE, related_name="inputs", db_index=False)
    position = models.PositiveIntegerField()
    project_name = models.TextField()
    version_name = models.TextField()
    version = models.ForeignKey(Version, models.SET_NULL, "run_inputs", null=True)
    was_found = models.BooleanField(help_text="If so, and it has no version now, that has been deleted.")
    selection = models.ForeignKey(Selection, models.SET_NULL, "+", null=True)
    is_drawn = models.BooleanField(help_text="False if a mix gives it the weight 0.")
    details = models.JSONField(help_text="Its filters, classes, unit, size and number of samples.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["loader", "position"], name="one_input_per_position")]

    def __str__(self) -> str:
        return f"{self.current_project_name}/{self.version_name}"

    @property
    def current_project_name(self) -> str:
        """Return the name of the version's project, which may have been renamed since the loader was recorded."""
        return self.version.project.name if self.version else self.project_name

    def get_name_in(self, project: Project) -> str:
        """Return the version's name as this project knows it. That of another project has its name in front."""
        return self.version_name if self.current_project_name == project.name else str(self)


class Assignment(models.Model):
    """Says that a change gave a label source a run, so that undoing it can bring the earlier one back."""

    source = models.ForeignKey(LabelSource, models.CASCADE, related_name="assignments", db_index=False)
    change_key = models.UUIDField(db_index=True, help_text="The change may have expired, or have written nothing.")
    run = models.TextField(help_text="The run's name, which may be empty.")
    previous = models.TextField()
    is_undone = models.BooleanField(default=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["source", "change_key"], name="one_assignment_per_change")]

    def __str__(self) -> str:
        return f"{self.run} for label source {self.source_id}"


class ModelUse(models.Model):
    """Records that `predict` has loaded a model for a label source. The source's newest row names its model."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="model_uses")
    model = models.TextField()
    revision = models.TextField(help_text="The model's commit on the hub, or a digest of the files in its folder.")
    label_source = models.TextField()

    def __str__(self) -> str:
        return f"{self.model} for {self.label_source}"
