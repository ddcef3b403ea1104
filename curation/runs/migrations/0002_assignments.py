import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("assets", "0007_more_image_suffixes"),
        ("runs", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Assignment",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "change_key",
                    models.UUIDField(db_index=True, help_text="The change may have expired, or have written nothing."),
                ),
                ("run", models.TextField(help_text="The run's name, which may be empty.")),
                ("previous", models.TextField()),
                ("is_undone", models.BooleanField(default=False)),
                (
                    "source",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="assignments",
                        to="assets.labelsource",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("source", "change_key"), name="one_assignment_per_change")
                ],
            },
        ),
    ]
