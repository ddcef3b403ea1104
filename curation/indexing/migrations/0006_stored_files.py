import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("accounts", "0001_initial"), ("indexing", "0005_readers")]

    operations = [
        migrations.CreateModel(
            name="StoredFile",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("path", models.TextField(db_collation="C", help_text="Under the project's folder of uploads.")),
                ("size", models.BigIntegerField()),
                ("digest", models.TextField(db_collation="C")),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="stored_files",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["project", "digest"], name="stored_files_by_digest")],
                "constraints": [models.UniqueConstraint(fields=("project", "path"), name="one_stored_file_per_path")],
            },
        ),
    ]
