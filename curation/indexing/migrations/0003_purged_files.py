import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("assets", "0004_history"),
        ("indexing", "0002_auxiliary_file"),
    ]

    operations = [
        migrations.CreateModel(
            name="PurgedFile",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "source_id", "uri_hash", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("uri_hash", models.UUIDField()),
                (
                    "source",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="assets.source",
                    ),
                ),
            ],
        ),
    ]
