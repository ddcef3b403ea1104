import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("indexing", "0008_extractions"),
    ]

    operations = [
        migrations.CreateModel(
            name="Dataset",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("layout", models.TextField()),
                ("uri", models.TextField(db_collation="C")),
                ("context", models.TextField(db_default="", help_text="This sums up all that decided its drives.")),
                ("problems", models.JSONField(db_default=[], default=list, help_text="Pairs of path and reason.")),
                (
                    "packed_ids",
                    models.BinaryField(default=b"", help_text="Its drives' assets, as little-endian int64."),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="datasets",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("project", "uri", "layout"), name="one_dataset_per_folder")
                ],
            },
        ),
    ]
