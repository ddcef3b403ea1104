"""Sources, assets and their labels, with the field catalogue and the revision log that every write keeps."""

import uuid
from typing import Any

import numpy as np
from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.functions import RandomUUID
from django.db import models
from django.db.models.functions import Now
from django.urls import reverse

from curation.accounts.models import Project
from curation.jobs.models import Job

# The tables with a row per asset have no foreign-key constraints in the database: checking them halves
# the speed of bulk writes, and `writes.py` is their only writer.


class Source(models.Model):
    """A folder or bucket prefix that the project may read."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="sources")
    uri = models.TextField("folder or prefix", help_text="A folder on the server, or a prefix in a bucket.")
    former_uris = ArrayField(models.TextField(), default=list, editable=False, help_text="As older snapshots have it.")
    endpoint = models.TextField(blank=True, help_text="Empty for the server's own, or the cloud's usual one.")
    public_endpoint = models.TextField(blank=True, help_text="If clients reach the service by another address.")
    region = models.TextField(blank=True)
    key_id = models.TextField(blank=True)
    encrypted_secret = models.TextField(blank=True, editable=False)
    created_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "uri"], name="one_source_per_uri")]

    def __str__(self) -> str:
        return self.uri

    def get_absolute_url(self) -> str:
        return reverse("data", args=[self.project.name])

    @property
    def has_login(self) -> bool:
        """Without a login, a source uses that of the nearest source around it, or else the server's own keys."""
        return bool(self.endpoint or self.encrypted_secret)


class LiveAssetManager(models.Manager["Asset"]):
    """Leaves out the assets that are in the trash."""

    def get_queryset(self) -> models.QuerySet["Asset"]:
        return super().get_queryset().filter(deleted_at=None)


class Asset(models.Model):
    """One image, video or point cloud in a source."""

    project = models.ForeignKey(Project, models.CASCADE, "assets", db_constraint=False, db_index=False)
    source = models.ForeignKey(Source, models.RESTRICT, "assets", db_constraint=False, db_index=False)
    # This column sorts in byte order, as listings do, so that consecutive listed keys are a range of it.
    uri = models.TextField(db_collation="C")
    name_key = models.BigIntegerField(help_text="A hash of the file's bare name, by which other files find it.")
    fingerprint = models.TextField(blank=True, help_text="Of the file when it was read; empty until then.")
    # For a member of a container, this also says where it lies: see `storage.Member`.
    version_id = models.TextField(blank=True, help_text="The object version that was read, in a versioned bucket.")
    metadata = models.JSONField(help_text="The user's object, with SceneBox's own fields under 'asset'.")
    written_by_job = models.BigIntegerField(null=True, help_text="Lets a job count an asset only once.")
    created_by_change = models.UUIDField(null=True, help_text="The key of the change that added it.")
    deleted_at = models.DateTimeField(null=True, help_text="When it was moved to the trash.")

    objects = LiveAssetManager()
    including_trash = models.Manager()  # noqa: DJ012 (The first manager is the default.)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "uri"], name="one_asset_per_uri")]
        indexes = [
            models.Index(fields=["project", "id"], name="assets_of_project"),
            models.Index(fields=["project", "name_key", "uri"], name="assets_by_name"),
            models.Index(fields=["project"], condition=models.Q(fingerprint=""), name="unprobed_assets"),
            models.Index(fields=["project", "id"], condition=models.Q(deleted_at__isnull=False), name="trashed_assets"),
            models.Index(
                models.F("project"),
                models.F("metadata__asset__sequence"),
                models.F("metadata__asset__step"),
                condition=models.Q(metadata__asset__sequence__isnull=False),
                name="assets_by_frame",
            ),
        ]

    def __str__(self) -> str:
        return self.uri

    def get_absolute_url(self) -> str:
        return reverse("viewer", args=[self.project.name, self.pk])

    @property
    def title(self) -> str:
        return self.properties["name"]

    @property
    def properties(self) -> dict[str, Any]:
        """Return SceneBox's own fields, such as `width` and `sha256`."""
        return self.metadata["asset"]


class Labels(models.Model):
    """Holds one label source's annotations on one asset. An empty list means that it looked and found nothing."""

    pk = models.CompositePrimaryKey("asset_id", "source")
    asset = models.ForeignKey(Asset, models.CASCADE, "labels", db_constraint=False, db_index=False)
    source = models.TextField(db_collation="C")
    annotations = models.JSONField()
    imported_digest = models.TextField(blank=True, help_text="Of what a file in the source last said.")
    imported_from = models.BigIntegerField(null=True, help_text="That file's id; 0 once it no longer lists the asset.")

    def __str__(self) -> str:
        return f"{self.source} on asset {self.asset_id}"


class LabelSource(models.Model):
    """Says of which kind a label source is. One that has no row is of the kind "labels"."""

    class Kind(models.TextChoices):
        LABELS = "labels"
        PREDICTIONS = "predictions"

    project = models.ForeignKey(Project, models.CASCADE, related_name="label_sources", db_index=False)
    name = models.TextField(db_collation="C")
    kind = models.CharField(max_length=20, choices=Kind)
    run = models.TextField(db_default="", help_text="The name of the run that last added predictions.")
    round_number = models.PositiveIntegerField(null=True, help_text="The labeling round whose results it holds.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_label_source_per_name")]

    def __str__(self) -> str:
        return self.name


class Field(models.Model):
    """An entry of the field catalogue. It stays when its count falls to zero, so saved queries keep working."""

    ANY_TYPE = "any"
    """This type's entry counts a path's values of any type but null. With lists, the others need not add up to it."""

    class Scope(models.TextChoices):
        METADATA = "metadata"
        ATTRIBUTE = "attribute"
        LABEL_SOURCE = "label_source"

    project = models.ForeignKey(Project, models.CASCADE, related_name="fields", db_index=False)
    scope = models.CharField(max_length=20, choices=Scope)
    path = models.TextField(db_collation="C", help_text="As it is written in a query.")
    type = models.CharField(max_length=20)
    count = models.BigIntegerField(help_text="Assets, or annotations, with such a value here.")
    list_depth = models.PositiveSmallIntegerField(help_text="The most lists ever seen on the way to a value.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "scope", "path", "type"], name="one_field")]

    def __str__(self) -> str:
        return self.path


class Ledger(models.Model):
    """Holds a project's newest revision number and its class list. Every writer locks this row until it commits."""

    project = models.OneToOneField(Project, models.CASCADE, primary_key=True, related_name="+")
    revision = models.BigIntegerField(default=0)
    classes = ArrayField(models.TextField(), default=list)
    coloured_classes = ArrayField(
        models.TextField(),
        db_default=[],
        help_text="The first classes that pages have shown, in the order of their colours.",
    )

    def __str__(self) -> str:
        return f"{self.project} at revision {self.revision}"


class Revision(models.Model):
    """Records what one write changed. Numbers have no gaps and become visible in order, and the oldest expire."""

    pk = models.CompositePrimaryKey("project_id", "number")
    project = models.ForeignKey(Project, models.CASCADE, related_name="revisions", db_index=False)
    number = models.BigIntegerField()
    asset_ids = ArrayField(models.BigIntegerField())
    changed_set = models.BigIntegerField(null=True, help_text="The set whose members or query changed.")
    stamp = models.UUIDField(db_default=RandomUUID())
    at = models.DateTimeField(db_default=Now())

    class Meta:
        indexes = [
            models.Index(
                fields=["changed_set", "number"], condition=models.Q(changed_set__isnull=False), name="revisions_of_set"
            )
        ]

    def __str__(self) -> str:
        return f"Revision {self.number} of {self.project}"


class ImportedValues(models.Model):
    """What the source's files last said of an asset. A re-index merges against it."""

    asset = models.OneToOneField(Asset, models.CASCADE, primary_key=True, related_name="+", db_constraint=False)
    content = models.TextField(help_text="A `MergeBase` as JSON.")

    def __str__(self) -> str:
        return f"Imported values of asset {self.asset_id}"


class ImportConflict(models.Model):
    """A value that both a person and a source's file have changed. The person's stays until it is settled."""

    project = models.ForeignKey(Project, models.CASCADE, "conflicts", db_constraint=False)
    asset = models.ForeignKey(Asset, models.CASCADE, "conflicts", db_constraint=False)
    path = models.TextField(help_text="The path of the difference, as JSON.")
    difference = models.TextField(help_text="What the file changed, as JSON.")
    job_id = models.BigIntegerField(null=True, help_text="The job that found it.")
    found_at = models.DateTimeField(db_default=Now())

    def __str__(self) -> str:
        return f"{self.path} of asset {self.asset_id}"


class Change(models.Model):
    """One call, bulk action or job in a project's history."""

    UNDO_PREFIX = "Undo: "
    REDO_PREFIX = "Redo: "

    project = models.ForeignKey(Project, models.CASCADE, related_name="changes", db_index=False)
    key = models.UUIDField(unique=True, help_text="Entries refer to this, since it is known before the row exists.")
    at = models.DateTimeField(db_default=Now(), db_index=True)
    author = models.TextField(blank=True, help_text="A user name, which outlasts the user. Empty for the server.")
    action = models.TextField()
    job = models.ForeignKey(Job, models.SET_NULL, "+", null=True, db_constraint=False)
    asset_count = models.BigIntegerField(help_text="How many assets it added or edited.")
    member_count = models.BigIntegerField(help_text="How many assets it added to sets or removed from them.")
    undoes = models.ForeignKey("self", models.SET_NULL, "undos", null=True)
    is_undone = models.BooleanField(db_default=False)
    keep = models.BooleanField(db_default=False, help_text="The trash needs it, so it does not expire.")

    class Meta:
        indexes = [models.Index(fields=["project", "id"], name="changes_of_project")]

    def __str__(self) -> str:
        return self.action

    @property
    def is_undo(self) -> bool:
        """Return whether reversing this change is called a redo."""
        return self.undoes_id is not None and self.action.startswith(self.UNDO_PREFIX)

    @property
    def touched_count(self) -> int:
        """Return how many assets it touched. One that it both wrote and put into a set counts once."""
        return max(self.asset_count, self.member_count)


class ChangeEntry(models.Model):
    """What one write of a change did to one asset. Assets that the change itself added have none."""

    change = models.ForeignKey(
        Change, models.CASCADE, "entries", to_field="key", db_column="change_key", db_constraint=False, db_index=False
    )
    asset = models.ForeignKey(Asset, models.CASCADE, "change_entries", db_constraint=False)
    # JSONB would lose the order of keys, which is the order of annotations.
    differences = models.TextField(help_text="A list of `Difference` as JSON.")

    class Meta:
        indexes = [models.Index(fields=["change", "asset"], name="entries_of_change")]

    def __str__(self) -> str:
        return f"Entry {self.pk} of asset {self.asset_id}"


class MemberChange(models.Model):
    """Some thousands of the assets that a change added to one set, or removed from it."""

    change = models.ForeignKey(
        Change, models.CASCADE, "member_changes", to_field="key", db_column="change_key", db_constraint=False
    )
    set_id = models.BigIntegerField(db_index=True)
    were_added = models.BooleanField()
    first_id = models.BigIntegerField()
    last_id = models.BigIntegerField()
    packed_ids = models.BinaryField(help_text="Ascending, as little-endian 64-bit integers.")

    def __str__(self) -> str:
        return f"Members {self.first_id} to {self.last_id} of set {self.set_id}"

    @property
    def asset_ids(self) -> np.ndarray:
        return np.frombuffer(self.packed_ids, "<i8")


class ExpiredRemoval(models.Model):
    """Some assets that an expired change removed from a set. Indexing goes on leaving them out of it."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="expired_removals")
    set_id = models.BigIntegerField(db_index=True)
    packed_ids = models.BinaryField(help_text="Ascending, as little-endian 64-bit integers.")

    def __str__(self) -> str:
        return f"Assets removed from set {self.set_id}"


class TemporaryFile(models.Model):
    """An upload, or a part of an export. It is deleted from the store when it expires."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    project = models.ForeignKey(Project, models.CASCADE, related_name="temporary_files")
    name = models.TextField()
    expires_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return self.name

    @property
    def key(self) -> str:
        return f"projects/{self.project_id}/temporary/{self.id}"
