"""What the trash keeps in tables of its own. Assets and sets in the trash are marked in their own rows."""

from django.db import models

from curation.accounts.models import Project
from curation.assets.models import Change


class DeletedLabelSource(models.Model):
    """A label source that a change removed from all assets. It is in the trash for as long as that is not undone."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="deleted_label_sources")
    name = models.TextField()
    change = models.OneToOneField(Change, models.CASCADE, related_name="+", help_text="Its entries hold the labels.")

    def __str__(self) -> str:
        return self.name


class PurgedAsset(models.Model):
    """An asset whose rows are gone. This row stays until its files in the store are gone and no version holds it."""

    asset_id = models.BigIntegerField(primary_key=True)
    project = models.ForeignKey(Project, models.CASCADE, related_name="purged_assets")
    digest = models.TextField(help_text="Of its file, which names its previews. Empty if the file was never read.")
    # Uploaded files have their key here too.
    frame_key = models.TextField(help_text="If it is an extracted frame, the key of its file in the store.")

    def __str__(self) -> str:
        return f"Purged asset {self.asset_id}"


class DeletedVersion(models.Model):
    """Keeps a deleted version's number from being used again, even by a later set with the same id."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="deleted_versions", db_index=False)
    set_slug = models.CharField(max_length=200)
    number = models.PositiveIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "set_slug", "number"], name="one_deleted_version")]

    def __str__(self) -> str:
        return f"{self.set_slug}@v{self.number}"
