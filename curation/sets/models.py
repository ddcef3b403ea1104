"""Sets, their versions, and the snapshots that hold the versions' content."""

from typing import Any, Self

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models

from curation.accounts.models import Project
from curation.assets.models import Asset


class SetQuerySet(models.QuerySet):
    def listed(self) -> Self:
        """Return the sets that users see in lists."""
        return self.filter(hidden=False, deleted_at=None)


class AssetSet(models.Model):
    """A named group of assets. A static set lists its members, and a live set is a saved query."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="sets")
    name = models.CharField(max_length=200)
    slug = models.CharField("set id", max_length=200, editable=False)
    alias = models.CharField(max_length=200, default="", editable=False, help_text="The slug of a later name.")
    live = models.BooleanField(default=False, help_text="Follow the query, and not keep what matches now.")
    query = models.TextField(blank=True)
    hidden = models.BooleanField(default=False, editable=False, help_text="Made to stream a bare query.")
    locked = models.BooleanField(default=False, editable=False, help_text="Its name, members and query are fixed.")
    created_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)
    deleted_at = models.DateTimeField(null=True, editable=False, help_text="It is kept only for its versions.")

    objects = SetQuerySet.as_manager()

    class Meta:
        verbose_name = "set"
        constraints = [models.UniqueConstraint(fields=["project", "slug"], name="one_set_per_slug")]

    def __str__(self) -> str:
        return self.slug


class SetMember(models.Model):
    pk = models.CompositePrimaryKey("asset_set_id", "asset_id")
    asset_set = models.ForeignKey(AssetSet, models.CASCADE, "members", db_constraint=False, db_index=False)
    asset = models.ForeignKey(Asset, models.DO_NOTHING, "+", db_constraint=False, db_index=False)

    def __str__(self) -> str:
        return f"Asset {self.asset_id} in set {self.asset_set_id}"


class Snapshot(models.Model):
    """A Parquet file in the store, named by the digest of its content. Versions that are equal share one."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="snapshots")
    digest = models.CharField(max_length=64)
    asset_count = models.BigIntegerField()
    media_bytes = models.BigIntegerField()
    image_size = ArrayField(models.IntegerField(), null=True, help_text="Height and width, if all images agree.")
    class_counts = models.JSONField(null=True, help_text="Annotations by label. Where null, a diff counts them.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "digest"], name="one_snapshot_per_digest")]

    def __str__(self) -> str:
        return self.digest[:12]

    @property
    def key(self) -> str:
        return f"projects/{self.project_id}/snapshots/{self.digest}.parquet"

    @property
    def stored_pack(self) -> Any:
        """Return a pack whose shards are in the store, or None. It makes no query if `packs` was prefetched."""
        return next((pack for pack in self.packs.all() if not pack.evicted), None)


class SnapshotMember(models.Model):
    pk = models.CompositePrimaryKey("snapshot_id", "asset_id")
    snapshot = models.ForeignKey(Snapshot, models.CASCADE, "members", db_constraint=False, db_index=False)
    asset = models.ForeignKey(Asset, models.DO_NOTHING, "+", db_constraint=False, db_index=False)

    def __str__(self) -> str:
        return f"Asset {self.asset_id} in snapshot {self.snapshot_id}"


class Version(models.Model):
    # RESTRICT keeps a set with versions from being deleted, and still lets the whole project be deleted.
    """A set as it was at one commit. It never changes."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="versions")
    asset_set = models.ForeignKey(AssetSet, models.RESTRICT, related_name="versions", verbose_name="set")
    number = models.PositiveIntegerField()
    snapshot = models.ForeignKey(Snapshot, models.RESTRICT, related_name="versions")
    label_sources = ArrayField(models.TextField())
    classes = ArrayField(models.TextField())
    query = models.TextField(blank=True)
    message = models.TextField(blank=True)
    checked_revision = models.BigIntegerField(help_text="The last revision at which the set was found equal to it.")
    created_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["asset_set", "number"], name="one_version_per_number")]

    def __str__(self) -> str:
        return f"{self.asset_set.slug}@v{self.number}"

    @property
    def class_indexes(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.classes)}
