import uuid

from django.db import models
from django.db.models.functions import Now

from curation.accounts.models import Project
from curation.assets.models import Asset
from curation.jobs.models import Job


class Space(models.Model):
    """Names vectors that can be compared with one another. Whoever writes them locks this row first."""

    UNITS = ("asset", "object")

    project = models.ForeignKey(Project, models.CASCADE, related_name="spaces")
    name = models.CharField(max_length=100)
    unit = models.CharField(max_length=6, choices=[(unit, unit) for unit in UNITS], default="asset", db_default="asset")
    model = models.TextField(blank=True, help_text="On the hub or in a folder. Empty for vectors that users bring.")
    revision = models.TextField(blank=True, help_text="The model's commit, or the digest of a folder's weights.")
    takes_text = models.BooleanField(default=False)
    dimensions = models.PositiveIntegerField(default=0)
    count = models.BigIntegerField(default=0)
    stamp = models.UUIDField(default=uuid.uuid4, help_text="Changes with every write.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_space_per_name")]

    def __str__(self) -> str:
        return self.name

    @property
    def table(self) -> str:
        """This is the table that holds the space's vectors."""
        return (ObjectVector if self.unit == "object" else Vector)._meta.db_table

    @property
    def key_column(self) -> str:
        return "key" if self.unit == "object" else "asset_id"

    @property
    def is_being_computed(self) -> bool:
        """Return whether a job is adding vectors. The cached matrix and the map are then allowed to lag behind."""
        return self.project.jobs.filter(kind="embed", state__in=Job.ACTIVE, params__space=self.pk).exists()


class Vector(models.Model):
    """Holds the embedding of one asset in one space."""

    pk = models.CompositePrimaryKey("space_id", "asset_id")
    space = models.ForeignKey(Space, models.CASCADE, "vectors", db_constraint=False, db_index=False)
    asset = models.ForeignKey(Asset, models.DO_NOTHING, "+", db_constraint=False, db_index=False)
    checksum = models.BigIntegerField(help_text="Of the numbers. It tells a copy which rows have changed.")
    numbers = models.BinaryField(help_text="Little-endian float32, scaled to length 1.")

    def __str__(self) -> str:
        return f"Vector of asset {self.asset_id}"


class ObjectVector(models.Model):
    """Holds the embedding of one object in one space."""

    pk = models.CompositePrimaryKey("space_id", "key")
    space = models.ForeignKey(Space, models.CASCADE, "object_vectors", db_constraint=False, db_index=False)
    key = models.BigIntegerField(help_text="See `query.keys`.")
    asset = models.ForeignKey(Asset, models.DO_NOTHING, "+", db_constraint=False, db_index=False)
    annotation_id = models.TextField()
    box = models.BigIntegerField(help_text="The checksum of the box that the object had.")
    checksum = models.BigIntegerField(help_text="Of the numbers. It tells a copy which rows have changed.")
    numbers = models.BinaryField(help_text="Little-endian float32, scaled to length 1.")

    class Meta:
        indexes = [models.Index(fields=["space", "asset"], name="object_vectors_by_asset")]

    def __str__(self) -> str:
        return f"Vector of object {self.asset_id}:{self.annotation_id}"


class Phrase(models.Model):
    """Holds the vector of a search text, so that a worker has to compute it only once."""

    space = models.ForeignKey(Space, models.CASCADE, related_name="phrases")
    text = models.TextField()
    numbers = models.BinaryField()
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        constraints = [models.UniqueConstraint(fields=["space", "text"], name="one_phrase_per_text")]

    def __str__(self) -> str:
        return self.text


class QueryImage(models.Model):
    """Holds an image that somebody has searched with, so that the search has an address."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="query_images")
    key = models.CharField(max_length=64, help_text="From the digest of the given file.")
    name = models.TextField(blank=True)
    png = models.BinaryField(help_text="Upright, and no larger than a model takes it.")
    given_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "key"], name="one_query_image_per_key")]

    def __str__(self) -> str:
        return self.name or self.key


class QueryImageVector(models.Model):
    image = models.ForeignKey(QueryImage, models.CASCADE, related_name="vectors")
    space = models.ForeignKey(Space, models.CASCADE, related_name="+")
    numbers = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["image", "space"], name="one_vector_per_query_image")]

    def __str__(self) -> str:
        return f"Vector of query image {self.image_id}"


class Layout(models.Model):
    """Holds a space's 2D map as records of `projection.POINT`. It is derived, and can be computed again."""

    space = models.OneToOneField(Space, models.CASCADE, primary_key=True)
    stamp = models.UUIDField(help_text="The space's, when this was made.")
    points = models.BinaryField(help_text="Rows of `mapping.POINT`.")

    def __str__(self) -> str:
        return f"Layout of space {self.space_id}"
