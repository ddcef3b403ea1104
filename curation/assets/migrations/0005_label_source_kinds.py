import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("assets", "0004_history")]

    operations = [
        migrations.CreateModel(
            name="LabelSource",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField(db_collation="C")),
                (
                    "kind",
                    models.CharField(choices=[("labels", "Labels"), ("predictions", "Predictions")], max_length=20),
                ),
                ("run", models.TextField(db_default="", help_text="The name of the run that last added predictions.")),
                (
                    "round_number",
                    models.PositiveIntegerField(help_text="The labeling round whose results it holds.", null=True),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="label_sources",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("project", "name"), name="one_label_source_per_name")]
            },
        ),
    ]
