"""Shards, the packs that list them, and the keys that sign manifests."""

from django.db import models

from curation.accounts.models import Project
from curation.sets.models import Snapshot


class Shard(models.Model):
    """A tar file of samples, which any number of packs share. Its row exists only once the file is whole."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="shards")
    recipe = models.CharField(max_length=64, help_text="A digest of all that decides its bytes.")
    name = models.CharField(max_length=100)
    sha256 = models.CharField(max_length=64)
    size = models.BigIntegerField()
    samples = models.PositiveIntegerField()
    block_table = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "recipe"], name="one_shard_per_recipe")]

    def __str__(self) -> str:
        return self.name

    @property
    def key(self) -> str:
        return f"projects/{self.project_id}/shards/{self.name}"


class Pack(models.Model):
    """The shards of one snapshot. Its row is written last, so a pack that is not evicted is complete."""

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


class SigningKey(models.Model):
    """An Ed25519 key, kept in the database so that all web processes sign alike. The newest is the default."""

    encrypted_pem = models.TextField(help_text="The private key, encrypted with the server's secret.")
    public_pem = models.TextField()
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return f"Signing key {self.pk}"
