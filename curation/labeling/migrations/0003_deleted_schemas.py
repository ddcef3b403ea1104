import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0003_deleted_projects"),
        ("labeling", "0002_hide_round_sources"),
    ]

    operations = [
        migrations.CreateModel(
            name="DeletedSchema",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("content", models.JSONField()),
                ("deleted_at", models.DateTimeField(auto_now_add=True)),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="deleted_schemas",
                        to="accounts.project",
                    ),
                ),
            ],
        ),
    ]
