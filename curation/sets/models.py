"""Sets, their versions, and the snapshots that hold the versions' content."""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models.functions import Now
from django.urls import reverse
from django.utils.text import Truncator

from curation.accounts.models import Project
from curation.assets.models import Asset
from curation.core import bitmaps
from curation.core.readable import readable_title

_MAX_QUERY_IN_TITLE = 80


class SetQuerySet(models.QuerySet):
    def listed(self) -> Self:
        """Return the sets that users see in lists."""
        return self.filter(hidden=False, deleted_at=None)


class AssetSet(models.Model):
    """A named group of assets. A static set lists its members, and a live set is a saved query."""

    class OriginKind(models.TextChoices):
        GRID = "grid"
        SELECTION = "selection"
        SCRIPT = "script"
        UNION = "union"
        INTERSECTION = "intersection"
        DIFFERENCE = "difference"
        JOB = "job"

    project = models.ForeignKey(Project, models.CASCADE, related_name="sets")
    name = models.CharField(max_length=200)
    slug = models.CharField("set id", max_length=200, editable=False)
    alias = models.CharField(max_length=200, default="", editable=False, help_text="The slug of a later name.")
    live = models.BooleanField(default=False, help_text="Follow the query, and not keep what matches now.")
    query = models.TextField(blank=True)
    hidden = models.BooleanField(default=False, editable=False, help_text="Made to stream a bare query.")
    locked = models.BooleanField(default=False, editable=False, help_text="Its name, members and query are fixed.")
    origin = models.CharField(max_length=20, choices=OriginKind, db_default="", editable=False)
    origin_query = models.TextField(db_default="", editable=False, help_text="What its members were chosen among.")
    created_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)
    used_at = models.DateTimeField(db_default=Now(), editable=False, help_text="Only a hidden set notes this.")
    deleted_at = models.DateTimeField(null=True, editable=False, help_text="It is kept only for its versions.")

    objects = SetQuerySet.as_manager()

    class Meta:
        verbose_name = "set"
        constraints = [models.UniqueConstraint(fields=["project", "slug"], name="one_set_per_slug")]

    def __str__(self) -> str:
        return self.slug

    def get_absolute_url(self) -> str:
        return reverse("set", args=[self.project.name, self.slug])

    @property
    def is_unnamed(self) -> bool:
        """Return whether its id is a digest, which tells a reader nothing."""
        return self.hidden and self.name.startswith("_")

    @property
    def title(self) -> str:
        """Return what people see in place of the id. A set without a name is described by its query."""
        if not self.is_unnamed:
            return self.name
        words = readable_title(self.query)
        if not self.live or words == "a selection":
            return "a selection"
        return f"the matches of {Truncator(words).chars(_MAX_QUERY_IN_TITLE)}" if words else "all assets"


class SetMember(models.Model):
    pk = models.CompositePrimaryKey("asset_set_id", "asset_id")
    asset_set = models.ForeignKey(AssetSet, models.CASCADE, "members", db_constraint=False, db_index=False)
    asset = models.ForeignKey(Asset, models.DO_NOTHING, "+", db_constraint=False, db_index=False)

    def __str__(self) -> str:
        return f"Asset {self.asset_id} in set {self.asset_set_id}"


def get_snapshot_key(project_id: int, digest: str) -> str:
    return f"projects/{project_id}/snapshots/{digest}.parquet"


class SnapshotFile(NamedTuple):
    """One of a snapshot's Parquet files, and the rows of the snapshot that it holds."""

    digest: str
    key: str
    rows: range


class Snapshot(models.Model):
    """A version's content, which lies in Parquet files in the store. Versions that are equal share one."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="snapshots")
    digest = models.CharField(max_length=64)
    asset_count = models.BigIntegerField()
    media_bytes = models.BigIntegerField()
    image_size = ArrayField(models.IntegerField(), null=True, help_text="Height and width, if all images agree.")
    class_counts = models.JSONField(null=True, help_text="Annotations by label. Where null, a diff counts them.")
    stream_format = models.PositiveSmallIntegerField(null=True, help_text="Of its first pack, which fixes its order.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "digest"], name="one_snapshot_per_digest")]

    def __str__(self) -> str:
        return self.digest[:12]

    @cached_property
    def files(self) -> list[SnapshotFile]:
        """Return the snapshot's parts in order. One of format 1 has no rows for parts, and is a single file."""
        parts = list(self.parts.order_by("position").values_list("digest", "asset_count"))
        files, start = [], 0
        for digest, count in parts or [(self.digest, self.asset_count)]:
            files.append(SnapshotFile(digest, get_snapshot_key(self.project_id, digest), range(start, start + count)))
            start += count
        return files

    @property
    def keys(self) -> list[str]:
        return [file.key for file in self.files]

    @property
    def stored_pack(self) -> Any:
        """Return a stored pack of all the rows' originals, or None. Prefetch `plans` and `packs` for this."""
        packs: list[Any] = [
            *(plan for plan in self.plans.all() if not plan.selection and not plan.resize),
            *self.packs.all(),
        ]
        return next((pack for pack in packs if not pack.evicted), None)

    def get_member_ids(self) -> np.ndarray:
        """Return the ids of the snapshot's assets in ascending order."""
        return bitmaps.from_blocks(self.member_blocks.values_list("block", "bits"))


class SnapshotPart(models.Model):
    """One of a snapshot's files. Other snapshots may have a part with the same digest, and then share the file."""

    snapshot = models.ForeignKey(Snapshot, models.CASCADE, related_name="parts")
    position = models.PositiveIntegerField()
    digest = models.CharField(max_length=64, db_index=True)
    asset_count = models.BigIntegerField()
    media_bytes = models.BigIntegerField()
    size = models.BigIntegerField()
    label_counts = models.JSONField(help_text="Annotations by label source and label.")
    image_sizes = models.JSONField(help_text="Up to two of the heights and widths. Other media have nulls.")

    def __str__(self) -> str:
        return f"Part {self.position} of snapshot {self.snapshot_id}"


class MemberBlock(models.Model):
    """Says which of a range of asset ids a snapshot holds, in the layout of `curation.core.bitmaps`."""

    pk = models.CompositePrimaryKey("snapshot_id", "block")
    snapshot = models.ForeignKey(Snapshot, models.CASCADE, "member_blocks", db_constraint=False, db_index=False)
    block = models.BigIntegerField()
    bits = models.BinaryField()

    def __str__(self) -> str:
        return f"Block {self.block} of the members of snapshot {self.snapshot_id}"


class Version(models.Model):
    """A set as it was at one commit. It never changes."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="versions")
    # RESTRICT keeps a set with versions from being deleted, and still lets the whole project be deleted.
    asset_set = models.ForeignKey(AssetSet, models.RESTRICT, related_name="versions", verbose_name="set")
    number = models.PositiveIntegerField()
    snapshot = models.ForeignKey(Snapshot, models.RESTRICT, related_name="versions")
    label_sources = ArrayField(models.TextField())
    runs = models.JSONField(db_default={}, help_text="For each label source, the run that had last written it.")
    classes = ArrayField(models.TextField())
    query = models.TextField(blank=True)
    message = models.TextField(blank=True)
    checked_revision = models.BigIntegerField(help_text="The last revision at which the set was found equal to it.")
    checked_condition = models.CharField(
        max_length=64, default="", help_text="A digest of the SQL that chose the members then."
    )
    created_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["asset_set", "number"], name="one_version_per_number")]

    def __str__(self) -> str:
        return f"{self.asset_set.slug}@v{self.number}"

    def get_absolute_url(self) -> str:
        return reverse("as-it-was", args=[self.project.name, self])

    @property
    def title(self) -> str:
        """Return what people see in place of the id."""
        return f"{self.asset_set.title} (v{self.number})" if self.asset_set.is_unnamed else str(self)

    @property
    def class_indexes(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.classes)}
