from django.contrib.postgres.fields import ArrayField
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("indexing", "0003_purged_files"), ("jobs", "0003_history")]

    operations = [
        migrations.AddField(
            "AuxiliaryFile",
            "has_base",
            models.BooleanField(db_default=False, help_text="False until it is read by a version that merges."),
        ),
        migrations.AddField(
            "AuxiliaryFile",
            "packed_asset_ids",
            models.BinaryField(null=True, help_text="The assets that it names, as little-endian int64."),
        ),
        migrations.AlterField(
            "AuxiliaryFile",
            "metadata_hashes",
            models.BinaryField(
                null=True,
                db_column="said",
                help_text="Until it has a base: int64 pairs of asset id and hash of metadata.",
            ),
        ),
        migrations.AddField(
            "Schedule", "include", ArrayField(models.CharField(max_length=200), default=list, db_default=[], blank=True)
        ),
        migrations.CreateModel(
            "HeldFile",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("uri", models.TextField(db_collation="C")),
                ("digest", models.TextField(db_collation="C")),
                ("change", models.TextField(help_text="The payload of its `AssetChange`, as JSON.")),
                ("replaces", models.BooleanField(help_text="An asset with other content has this URI.")),
                (
                    "twin_ids",
                    ArrayField(
                        models.BigIntegerField(),
                        null=True,
                        help_text="The assets with this digest. Only its first row has them.",
                    ),
                ),
                (
                    "asset_id",
                    models.BigIntegerField(null=True, help_text="The asset whose original it turned out to be."),
                ),
                (
                    "job",
                    models.ForeignKey("jobs.job", models.CASCADE, "held_files", db_constraint=False, db_index=False),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["job", "uri"], name="held_files_by_uri"),
                    models.Index(fields=["job", "digest"], name="held_files_by_digest"),
                    models.Index(fields=["job", "asset_id"], name="held_files_by_asset"),
                ]
            },
        ),
    ]
