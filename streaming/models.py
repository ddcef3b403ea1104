"""The files from which versions are streamed, the packs and plans that list them, and the keys that sign manifests."""

import zlib
from datetime import datetime, timedelta
from functools import cached_property

import numpy as np
from django.conf import settings
from django.db import models
from django.utils import timezone

from curation.accounts.models import Project
from curation.sets.models import Snapshot
from scenebox.shards.resize import Resize


def get_oldest_valid_signature() -> datetime:
    """Return the time before which every signed URL has expired."""
    return timezone.now() - timedelta(seconds=settings.SCENEBOX_URL_TTL)


def get_shard_key(project_id: int, name: str) -> str:
    return f"projects/{project_id}/shards/{name}"


class Shard(models.Model):
    """A self-contained tar file of samples, which any number of packs share.

    Its row exists only once the file is whole, and never changes. Another zlib may give a recipe a second row.
    """

    project = models.ForeignKey(Project, models.CASCADE, related_name="shards")
    recipe = models.CharField(max_length=64, help_text="A digest of all that decides its bytes.")
    name = models.CharField(max_length=100)
    sha256 = models.CharField(max_length=64)
    size = models.BigIntegerField()
    samples = models.PositiveIntegerField()
    block_table = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "recipe", "name"], name="one_row_per_shard")]
        indexes = [models.Index(fields=["project", "name"], name="shards_by_name")]

    def __str__(self) -> str:
        return self.name

    @property
    def key(self) -> str:
        return get_shard_key(self.project_id, self.name)


class Pack(models.Model):
    """The self-contained shards of one snapshot: format 1. It is complete unless it has been evicted."""

    snapshot = models.ForeignKey(Snapshot, models.CASCADE, related_name="packs")
    requested = models.CharField(max_length=10, help_text="The compression that was asked for; may be auto.")
    compression = models.CharField(max_length=10)
    index_sha256 = models.CharField(max_length=64)
    index_size = models.BigIntegerField()
    size = models.BigIntegerField()
    shard_count = models.PositiveIntegerField()
    evicted = models.BooleanField(default=False, help_text="It has no shards, and says how to build the same again.")
    created_at = models.DateTimeField(auto_now=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["snapshot", "requested"], name="one_pack_per_request")]

    def __str__(self) -> str:
        return f"Pack of {self.snapshot}"

    @property
    def index_key(self) -> str:
        return f"projects/{self.snapshot.project_id}/shards/{self.index_sha256}.index"


class PackedShard(models.Model):
    """The position of one shard in one pack."""

    pack = models.ForeignKey(Pack, models.CASCADE, related_name="entries")
    position = models.PositiveIntegerField()
    shard = models.ForeignKey(Shard, models.RESTRICT, related_name="+")

    def __str__(self) -> str:
        return f"Shard {self.position} of pack {self.pack_id}"


class PackFile(models.Model):
    """A file of format 2, which is named by its bytes and never changes. Its row exists only once the file is whole."""

    class Kind(models.TextChoices):
        MEDIA = "media"
        COPY = "copy", "Compact copy"
        RESIZED = "resized", "Smaller copies"
        DOCUMENTS = "documents"
        PLAN = "plan"
        COLUMN = "column"

    SHARD_KINDS = (Kind.MEDIA, Kind.COPY, Kind.RESIZED)

    project = models.ForeignKey(Project, models.CASCADE, related_name="pack_files", db_index=False)
    kind = models.CharField(max_length=10, choices=Kind)
    name = models.CharField(max_length=100)
    size = models.BigIntegerField()
    resize = models.CharField(max_length=40, default="", help_text="For a shard of smaller copies, their setting.")
    recipe = models.CharField(max_length=64, default="", db_index=True, help_text="A digest of what it describes.")
    details = models.JSONField(default=dict, help_text="For a plan, its entry in a manifest and the files it names.")
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_pack_file_per_name")]

    def __str__(self) -> str:
        return self.name

    @property
    def key(self) -> str:
        return f"projects/{self.project_id}/{'media' if self.name.endswith('.tar') else 'plans'}/{self.name}"


class PackedMedia(models.Model):
    """The place of one original, or of its smaller copy, in a media shard. Several shards may hold the same."""

    pk = models.CompositePrimaryKey("digest", "shard_id")
    digest = models.BinaryField(help_text="The SHA-256 of the original.")
    shard = models.ForeignKey(PackFile, models.CASCADE, related_name="members", db_constraint=False)
    offset = models.BigIntegerField()
    length = models.BigIntegerField()
    resized = models.JSONField(null=True, help_text="The facts of the smaller copy, unless the bytes are the original.")

    def __str__(self) -> str:
        return f"Byte {self.offset} of shard {self.shard_id}"


class Plan(models.Model):
    """A pack of format 2: the files from which a snapshot's rows, or some of them, are streamed."""

    snapshot = models.ForeignKey(Snapshot, models.CASCADE, related_name="plans", db_index=False)
    selection = models.CharField(max_length=64, default="", help_text="A digest of `row_flags`; empty for all rows.")
    row_flags = models.BinaryField(default=b"", help_text="A bit for each row of the snapshot, compressed.")
    query = models.TextField(default="", help_text="The filter that first chose these rows.")
    resize = models.CharField(max_length=40, default="", help_text="The setting of its smaller copies, if it has any.")
    first_layout = models.JSONField(
        null=True, help_text="With smaller copies, each part's bytes and block size as first built. They fix the order."
    )
    image_size = models.JSONField(null=True, help_text="With smaller copies, their height and width if all agree.")
    parts = models.JSONField(default=list, help_text="As the manifest lists them.")
    columns = models.JSONField(default=dict, help_text="For each column that was asked for, the file of each part.")
    files = models.ManyToManyField(PackFile, related_name="plans", help_text="A clean-up keeps these.")
    size = models.BigIntegerField(default=0, help_text="The bytes of its samples' media and of its own files.")
    shard_count = models.PositiveIntegerField(default=0)
    evicted = models.BooleanField(default=True, help_text="It must be built before it can be streamed.")
    used_at = models.DateTimeField(default=timezone.now, help_text="When its URLs were last signed.")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["snapshot", "selection", "resize"], name="one_plan_per_selection_and_size")
        ]

    def __str__(self) -> str:
        return f"Plan of {self.snapshot}"

    @property
    def resize_setting(self) -> Resize | None:
        return Resize.parse(self.resize) if self.resize else None

    @cached_property
    def rows(self) -> range | np.ndarray:
        """Return the numbers of the snapshot's rows that the plan holds, in ascending order."""
        if not self.selection:
            return range(self.snapshot.asset_count)
        return np.flatnonzero(np.unpackbits(np.frombuffer(zlib.decompress(self.row_flags), np.uint8)))


class SigningKey(models.Model):
    """An Ed25519 key, kept in the database so that all web processes sign alike. The newest is the default."""

    encrypted_pem = models.TextField(help_text="The private key, encrypted with the server's secret.")
    public_pem = models.TextField()
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return f"Signing key {self.pk}"
