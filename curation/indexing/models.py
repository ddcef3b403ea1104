"""What indexing remembers between runs, uploaded files, extractions, and the schedules that start runs."""

import numpy as np
from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q

from curation.accounts.models import Project, pass_to_administrator
from curation.assets.models import Source
from curation.jobs.models import Job

MAX_MINUTES = 366 * 24 * 60


class AuxiliaryFile(models.Model):
    """A file in a source that is not an asset: labels, metadata, or broken media.

    The row remembers enough for the next run to skip the file, unless it or the assets that it names have changed.
    """

    # Besides the readers' formats and the empty text, `format` can hold these values.
    BROKEN = "broken"
    CONFIG = "yolo_config"
    RESULTS = "coco_results"
    CONTAINER = "container"
    UNPACKED = "unpacked"
    NOTHING = "nothing"
    AMBIGUOUS = "ambiguous"
    LINK = "link"
    """The row is that of a link to a folder. Its fingerprint is the path from its own folder to that one."""
    KITTI, NUSCENES, MOT_SEQUENCE, DRIVE = OF_DATASETS = ("kitti_object", "nuscenes", "mot_sequence", "drive")
    """A `Dataset` of the layout with this name reads the file, so no other reader gets it."""

    project = models.ForeignKey(Project, models.CASCADE, "auxiliary_files", db_constraint=False, db_index=False)
    uri = models.TextField(db_collation="C")
    size = models.BigIntegerField()
    fingerprint = models.TextField()
    format = models.TextField(blank=True, help_text="Empty until this content has been read.")
    rank = models.SmallIntegerField(null=True, help_text="Where two files label one asset, the lower rank wins.")
    problems = models.JSONField(default=list, db_default=[])
    context = models.TextField(db_default="", help_text="This sums up what else decided the file's effect.")
    read_by_job = models.BigIntegerField(null=True)
    has_base = models.BooleanField(db_default=False, help_text="False until it is read by a version that merges.")
    read_with = models.TextField(db_default="", help_text="This sums up the readers and options of the last reading.")
    neighbours = models.JSONField(null=True, help_text="The other files that its reader asked for, and those it got.")

    # These fields are for files that describe one asset.
    asset_id = models.BigIntegerField(null=True, help_text="The file is named after this asset.")
    lists_many = models.BooleanField(db_default=False, help_text="It is named like an asset only by chance.")

    # These fields are for files that describe many assets.
    scope = models.TextField(db_default="", help_text="The file's names were looked up in this folder.")
    name_keys = ArrayField(models.BigIntegerField(), null=True, help_text="These are the hashes of the file's names.")
    packed_asset_ids = models.BinaryField(null=True, help_text="The assets that it names, as little-endian int64.")
    metadata_hashes = models.BinaryField(
        null=True, db_column="said", help_text="Until it has a base: int64 pairs of asset id and hash of metadata."
    )

    # These fields are for YOLO's configs.
    config = models.JSONField(null=True, help_text="YOLO's class names and splits.")
    folders = ArrayField(models.TextField(), null=True, help_text="The config applies in these folders.")

    class Meta:
        db_table = "indexing_companion"
        constraints = [models.UniqueConstraint(fields=["project", "uri"], name="one_companion_per_uri")]
        indexes = [
            models.Index(fields=["project", "asset_id"], name="companions_of_asset"),
            models.Index(fields=["project"], condition=Q(format="yolo_config"), name="yolo_configs"),
            models.Index(fields=["project", "uri"], condition=Q(format="link"), name="folder_links"),
        ]

    def __str__(self) -> str:
        return self.uri


class Dataset(models.Model):
    """A folder whose assets form drives, by a known layout or by a pattern.

    The row lets the next run skip the folder if nothing has changed, and tells it which assets have left their drives.
    """

    project = models.ForeignKey(Project, models.CASCADE, "datasets", db_index=False)
    layout = models.TextField()
    uri = models.TextField(db_collation="C")
    context = models.TextField(db_default="", help_text="This sums up all that decided its drives.")
    problems = models.JSONField(default=list, db_default=[], help_text="Pairs of path and reason.")
    packed_ids = models.BinaryField(default=b"", help_text="Its drives' assets, as little-endian int64.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "uri", "layout"], name="one_dataset_per_folder")]

    def __str__(self) -> str:
        return self.uri

    @property
    def asset_ids(self) -> np.ndarray:
        return np.frombuffer(self.packed_ids, "<i8")


class HeldFile(models.Model):
    """A media file that may be another asset's moved original. Its job writes it once the whole folder is listed."""

    job = models.ForeignKey(Job, models.CASCADE, "held_files", db_constraint=False, db_index=False)
    uri = models.TextField(db_collation="C")
    digest = models.TextField(db_collation="C")
    change = models.TextField(help_text="The payload of its `AssetChange`, as JSON.")
    replaces = models.BooleanField(help_text="An asset with other content has this URI.")
    twin_ids = ArrayField(
        models.BigIntegerField(), null=True, help_text="The assets with this digest. Only its first row has them."
    )
    asset_id = models.BigIntegerField(null=True, help_text="The asset whose original it turned out to be.")

    class Meta:
        indexes = [
            models.Index(fields=["job", "uri"], name="held_files_by_uri"),
            models.Index(fields=["job", "digest"], name="held_files_by_digest"),
            models.Index(fields=["job", "asset_id"], name="held_files_by_asset"),
        ]

    def __str__(self) -> str:
        return self.uri


class CocoIds(models.Model):
    """Records what the ids of an imported COCO file stand for, since result files have nothing but those ids."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="coco_ids")
    file = models.TextField(db_collation="C")
    images = models.JSONField(help_text="Asset URIs by image id.")
    categories = models.JSONField()
    details = models.JSONField(default=dict, db_default={}, help_text="The categories' other keys, by name.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "file"], name="one_id_list_per_file")]

    def __str__(self) -> str:
        return self.file


class PurgedFile(models.Model):
    """Keeps indexing from bringing back an asset that was deleted for good. It holds only a hash of the address."""

    pk = models.CompositePrimaryKey("source_id", "uri_hash")
    source = models.ForeignKey(Source, models.CASCADE, related_name="+", db_index=False)
    uri_hash = models.UUIDField()

    def __str__(self) -> str:
        return f"Purged file of source {self.source_id}"


class StoredFile(models.Model):
    """A file that was uploaded to stay in the store. Its row is made before the file, and deleted with it."""

    project = models.ForeignKey(Project, models.CASCADE, "stored_files", db_index=False)
    path = models.TextField(db_collation="C", help_text="Under the project's folder of uploads.")
    size = models.BigIntegerField()
    digest = models.TextField(db_collation="C")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "path"], name="one_stored_file_per_path")]
        indexes = [models.Index(fields=["project", "digest"], name="stored_files_by_digest")]

    def __str__(self) -> str:
        return self.path


class Extraction(models.Model):
    """The options with which frames were taken from a video or a log. The newest one in effect decides their steps."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="extractions", db_index=False)
    # This is no foreign key, because the frames stay when their original is purged.
    original_id = models.BigIntegerField(help_text="The video's or the log's asset.")
    sequence = models.TextField()
    options = models.JSONField()
    change_key = models.UUIDField(db_index=True)
    is_undone = models.BooleanField(default=False)

    class Meta:
        indexes = [
            models.Index(fields=["project", "original_id"], name="extractions_by_original"),
            models.Index(fields=["project", "sequence"], name="extractions_by_sequence"),
        ]

    def __str__(self) -> str:
        return f"Frames of {self.sequence}"


class Schedule(models.Model):
    """A folder that is indexed at regular intervals, with the rights of the user who made the schedule."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="schedules")
    folder = models.TextField("folder or prefix")
    minutes = models.PositiveIntegerField(
        "minutes between runs", validators=[MinValueValidator(1), MaxValueValidator(MAX_MINUTES)]
    )
    set_id = models.CharField("add to the set", max_length=200, blank=True)
    path_pattern = models.CharField(max_length=1_000, blank=True)
    include = ArrayField(models.CharField(max_length=200), default=list, db_default=[], blank=True)
    options = models.JSONField(default=dict, db_default={}, editable=False, help_text="How to read the files.")
    next_run_at = models.DateTimeField(db_index=True, editable=False)
    last_job = models.ForeignKey(Job, models.SET_NULL, null=True, editable=False, related_name="+")
    last_error = models.TextField(blank=True, editable=False, help_text="Why the last run could not start.")
    created_by = models.ForeignKey(settings.AUTH_USER_MODEL, pass_to_administrator, editable=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "folder"], name="one_schedule_per_folder")]

    def __str__(self) -> str:
        return f"{self.folder} every {self.minutes} min"
