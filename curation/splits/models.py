import numpy as np
from django.db import models

from curation.sets.models import AssetSet


class Split(models.Model):
    """Records one way of splitting a set, so that a later request with the same options continues it."""

    asset_set = models.ForeignKey(AssetSet, models.CASCADE, related_name="splits")
    options = models.JSONField()
    digest = models.CharField(max_length=64, help_text="Of the options.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["asset_set", "digest"], name="one_split_per_options")]

    def __str__(self) -> str:
        return f"Split of {self.asset_set}"


class Part(models.Model):
    """Records the assets that a split has assigned to one part, such as "train", and the set that holds them."""

    split = models.ForeignKey(Split, models.CASCADE, related_name="parts")
    name = models.CharField(max_length=50)
    asset_set = models.ForeignKey(AssetSet, models.SET_NULL, null=True, related_name="+")
    assigned = models.BinaryField(help_text="Little-endian int64 ids, with those that have left the set since.")
    written = models.BinaryField(null=True, help_text="The ids that the split has put into `asset_set`, in that form.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["split", "name"], name="one_part_per_name")]

    def __str__(self) -> str:
        return self.name

    @property
    def ids(self) -> np.ndarray:
        """Return the ids of the assigned assets, including those that have left the split set since."""
        return np.frombuffer(self.assigned, "<i8")
