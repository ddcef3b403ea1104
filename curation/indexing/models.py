from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q

from curation.accounts.models import Project
from curation.jobs.models import Job

MAX_MINUTES = 366 * 24 * 60


class Companion(models.Model):
    """A file in a source that is no asset: labels, metadata, or broken media.

    The row remembers enough for the next run to pass over the file unless it, or what it speaks of, has changed.
    """

    BROKEN, CONFIG, RESULTS, NOTHING = "broken", "yolo_config", "coco_results", "nothing"
    AMBIGUOUS = "ambiguous"

    project = models.ForeignKey(Project, models.CASCADE, "companions", db_constraint=False, db_index=False)
    uri = models.TextField(db_collation="C")
    size = models.BigIntegerField()
    fingerprint = models.TextField()
    format = models.TextField(blank=True, help_text="Empty until this content has been read.")
    rank = models.SmallIntegerField(null=True, help_text="Where two files label one asset, the lower rank wins.")
    problems = models.JSONField(default=list, db_default=[])
    context = models.TextField(db_default="", help_text="What else mattered when it was read.")
    read_by_job = models.BigIntegerField(null=True)

    asset_id = models.BigIntegerField(null=True, help_text="Of a file that is named like one asset.")
    lists_many = models.BooleanField(db_default=False, help_text="It is named like an asset only by chance.")

    scope = models.TextField(db_default="", help_text="The folder in which a listing's names were looked up.")
    name_keys = ArrayField(models.BigIntegerField(), null=True, help_text="Of those names.")
    said = models.BinaryField(null=True, help_text="Asset ids, each with a hash of the metadata that it was given.")

    config = models.JSONField(null=True, help_text="YOLO's class names and splits.")
    folders = ArrayField(models.TextField(), null=True, help_text="Those in which the config applies.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "uri"], name="one_companion_per_uri")]
        indexes = [
            models.Index(fields=["project", "asset_id"], name="companions_of_asset"),
            models.Index(fields=["project"], condition=Q(format="yolo_config"), name="yolo_configs"),
        ]

    def __str__(self) -> str:
        return self.uri


class CocoIds(models.Model):
    """What the ids of an imported COCO file stand for. Result files have nothing but those ids."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="coco_ids")
    file = models.TextField(db_collation="C")
    images = models.JSONField(help_text="Asset URIs by image id.")
    categories = models.JSONField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "file"], name="one_id_list_per_file")]

    def __str__(self) -> str:
        return self.file


class Schedule(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="schedules")
    folder = models.TextField("folder or prefix")
    minutes = models.PositiveIntegerField(
        "minutes between runs", validators=[MinValueValidator(1), MaxValueValidator(MAX_MINUTES)]
    )
    set_id = models.CharField("add to the set", max_length=200, blank=True)
    path_pattern = models.CharField(max_length=1_000, blank=True)
    next_run_at = models.DateTimeField(db_index=True, editable=False)
    last_job = models.ForeignKey(Job, models.SET_NULL, null=True, editable=False, related_name="+")
    last_error = models.TextField(blank=True, editable=False, help_text="Why the last run could not start.")
    created_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, editable=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "folder"], name="one_schedule_per_folder")]

    def __str__(self) -> str:
        return f"{self.folder} every {self.minutes} min"
