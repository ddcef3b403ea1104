"""Renames a model and a field in Python. The table and its columns stay as they are."""

from django.contrib.postgres.fields import ArrayField
from django.db import migrations, models

FIELDS = {
    "project": models.ForeignKey(
        "accounts.project", models.CASCADE, "auxiliary_files", db_constraint=False, db_index=False
    ),
    "context": models.TextField(db_default="", help_text="This sums up what else decided the file's effect."),
    "asset_id": models.BigIntegerField(null=True, help_text="The file is named after this asset."),
    "scope": models.TextField(db_default="", help_text="The file's names were looked up in this folder."),
    "name_keys": ArrayField(models.BigIntegerField(), null=True, help_text="These are the hashes of the file's names."),
    "metadata_hashes": models.BinaryField(
        null=True, db_column="said", help_text="Pairs of int64 hold an asset's id and a hash of the metadata it got."
    ),
    "folders": ArrayField(models.TextField(), null=True, help_text="The config applies in these folders."),
}


class Migration(migrations.Migration):
    dependencies = [("indexing", "0001_initial")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterModelTable("Companion", "indexing_companion"),
                migrations.RenameModel("Companion", "AuxiliaryFile"),
                migrations.RenameField("AuxiliaryFile", "said", "metadata_hashes"),
                *(migrations.AlterField("AuxiliaryFile", name, field) for name, field in FIELDS.items()),
            ]
        )
    ]
