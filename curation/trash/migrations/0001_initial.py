import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0003_deleted_projects"),
        ("assets", "0005_label_source_kinds"),
    ]

    operations = [
        migrations.CreateModel(
            name="DeletedLabelSource",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField()),
                (
                    "change",
                    models.OneToOneField(
                        help_text="Its entries hold the labels.",
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="assets.change",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="deleted_label_sources",
                        to="accounts.project",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="PurgedAsset",
            fields=[
                ("asset_id", models.BigIntegerField(primary_key=True, serialize=False)),
                (
                    "digest",
                    models.TextField(
                        help_text="Of its file, which names its previews. Empty if the file was never read."
                    ),
                ),
                (
                    "frame_key",
                    models.TextField(help_text="If it is an extracted frame, the key of its file in the store."),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="purged_assets", to="accounts.project"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="DeletedVersion",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("set_slug", models.CharField(max_length=200)),
                ("number", models.PositiveIntegerField()),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="deleted_versions",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("project", "set_slug", "number"), name="one_deleted_version")
                ],
            },
        ),
    ]
