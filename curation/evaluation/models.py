"""An evaluation's row, which has its headline figures and names its files in the store."""

from functools import cached_property
from typing import Any

from django.conf import settings
from django.db import models
from django.urls import reverse

from curation.accounts.models import Project
from curation.evaluation import engine, outcome_models  # noqa: F401 (Django finds the app's other models here.)
from scenebox import jsontext
from scenebox.errors import name_some

Metrics = dict[str, float | None]


class Evaluation(models.Model):
    """One source of predictions, scored against one source of labels on a set or version.

    The row is written when its job ends, and its figures never change. It names the set, the label sources and the run
    by text, because it outlasts them.
    """

    class Task(models.TextChoices):
        DETECTION = "detection"
        INSTANCES = "instances"
        KEYPOINTS = "keypoints"
        SEMANTIC = "semantic"
        CLASSIFICATION = "classification"

    project = models.ForeignKey(Project, models.CASCADE, related_name="evaluations", db_index=False)
    name = models.TextField()
    task = models.CharField(max_length=20, choices=Task)
    reference = models.TextField("set or version")
    predictions = models.TextField()
    ground_truth = models.TextField()
    run = models.TextField(blank=True, help_text="The name of the run that wrote the predictions.")
    class_map = models.JSONField(default=dict, help_text="New names for predicted classes. Null leaves one out.")
    options = models.JSONField(default=dict, help_text="The task's further options, as they were given.")
    assets_digest = models.CharField(max_length=64, help_text="The SHA-256 of the file with the frozen assets.")
    result_digest = models.CharField(max_length=64, help_text="The SHA-256 of the file with the matches.")
    asset_count = models.BigIntegerField(help_text="How many assets were scored.")
    label_count = models.BigIntegerField()
    prediction_count = models.BigIntegerField()
    # These two are text, because JSONB would lose the order of the metrics.
    metrics_json = models.TextField()
    per_class_json = models.TextField()
    classes = models.JSONField(default=list)
    notes = models.JSONField(default=list, help_text="What was left out or assumed.")
    suggested_class_map = models.JSONField(default=dict)
    overlap = models.JSONField(null=True, help_text="What it shares with the run's training data.")
    purged_count = models.BigIntegerField(default=0, help_text="How many of its assets have been deleted for good.")
    created_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_evaluation_per_name")]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("evaluation", args=[self.project.name, self.pk])

    @cached_property
    def metrics(self) -> Metrics:
        return jsontext.loads(self.metrics_json)

    @cached_property
    def per_class(self) -> dict[str, Metrics]:
        return jsontext.loads(self.per_class_json)

    @property
    def headline(self) -> str:
        """Return the name of the task's main metric."""
        return engine.HEADLINE[self.task]

    @property
    def unseen_count(self) -> int:
        """Return how many assets were left out because the model never saw them."""
        return self._get_note("unseen_images").get("count", 0)

    @property
    def unlabelled_count(self) -> int:
        """Return how many assets were left out because the source of labels has not looked at them."""
        return self._get_note("unlabelled_images").get("count", 0)

    @property
    def unknown_classes(self) -> dict[str, int]:
        """Return the number of predictions of each class that the labels lack."""
        return {name: count for note in self.notes for name, count in _get_lacking_classes(note).items()}

    @property
    def leaked_count(self) -> int:
        """Return how many assets were in the run's training data, or have a duplicate there."""
        return self.overlap["count"] if self.overlap else 0

    @property
    def leaked_query(self) -> str:
        return self.overlap["query"] if self.overlap else ""

    @property
    def leak_notes(self) -> list[str]:
        """Return a sentence for each thing that the comparison with the run's training data guessed or passed over."""
        return self.overlap["notes"] if self.overlap else []

    @property
    def warnings(self) -> list[str]:
        """Return a sentence for each thing that a reader of the figures should know."""
        sentences = [note["text"] for note in self.notes]
        if self.suggested_class_map:
            pairs = name_some([f"{name!r} as {label!r}" for name, label in self.suggested_class_map.items()])
            sentences.append(f"Some classes may only be named differently. A class map could score {pairs}.")
        return sentences + (self.overlap["warnings"] if self.overlap else [])

    def _get_note(self, kind: str) -> dict[str, Any]:
        return next((note for note in self.notes if note["kind"] == kind), {})


def _get_lacking_classes(note: dict[str, Any]) -> dict[str, int]:
    return note["classes"] if note["kind"] in ("unknown_classes", "absent_classes") else {}
