from django.db import models
from django.db.models.functions import Now

from curation.accounts.models import Project


class StoredSelection(models.Model):
    """Lists the assets or objects that `in_selection(…)` names by this row's id. Its members never change."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="stored_selections", db_index=False)
    digest = models.CharField(max_length=64, help_text="Of the content, so that an equal selection is stored once.")
    asset_ids = models.BinaryField(help_text="The steps between ascending ids, as little-endian int64, deflated.")
    object_keys = models.BinaryField(null=True, help_text="A little-endian int64 for each id. Null for assets.")
    used_at = models.DateTimeField(db_default=Now())

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "digest"], name="one_stored_selection_per_digest")]

    def __str__(self) -> str:
        return f"Selection {self.pk}"
