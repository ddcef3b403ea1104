import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("indexing", "0007_schedules_pass_on")]

    operations = [
        migrations.CreateModel(
            name="Extraction",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("original_id", models.BigIntegerField(help_text="The video's or the log's asset.")),
                ("sequence", models.TextField()),
                ("options", models.JSONField()),
                ("change_key", models.UUIDField(db_index=True)),
                ("is_undone", models.BooleanField(default=False)),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="extractions",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["project", "original_id"], name="extractions_by_original"),
                    models.Index(fields=["project", "sequence"], name="extractions_by_sequence"),
                ],
            },
        ),
    ]
