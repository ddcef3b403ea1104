import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0003_deleted_projects"),
        ("sets", "0004_snapshot_parts"),
        ("streaming", "0002_pack_evicted"),
    ]

    operations = [
        migrations.CreateModel(
            name="PackFile",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("media", "Media"),
                            ("copy", "Compact copy"),
                            ("documents", "Documents"),
                            ("plan", "Plan"),
                            ("column", "Column"),
                        ],
                        max_length=10,
                    ),
                ),
                ("name", models.CharField(max_length=100)),
                ("size", models.BigIntegerField()),
                (
                    "recipe",
                    models.CharField(
                        db_index=True, default="", help_text="A digest of what it describes.", max_length=64
                    ),
                ),
                (
                    "details",
                    models.JSONField(
                        default=dict, help_text="For a plan, its entry in a manifest and the files it names."
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
            ],
        ),
        migrations.CreateModel(
            name="PackedMedia",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "digest", "shard_id", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("digest", models.BinaryField(help_text="The SHA-256 of the bytes.")),
                ("offset", models.BigIntegerField()),
                ("length", models.BigIntegerField()),
                (
                    "shard",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="members",
                        to="streaming.packfile",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Plan",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "selection",
                    models.CharField(
                        default="", help_text="A digest of `row_flags`; empty for all rows.", max_length=64
                    ),
                ),
                (
                    "row_flags",
                    models.BinaryField(default=b"", help_text="A bit for each row of the snapshot, compressed."),
                ),
                ("query", models.TextField(default="", help_text="The filter that first chose these rows.")),
                ("parts", models.JSONField(default=list, help_text="As the manifest lists them.")),
                (
                    "columns",
                    models.JSONField(
                        default=dict, help_text="For each column that was asked for, the file of each part."
                    ),
                ),
                (
                    "size",
                    models.BigIntegerField(
                        default=0, help_text="The bytes of its samples' media and of its own files."
                    ),
                ),
                ("shard_count", models.PositiveIntegerField(default=0)),
                ("evicted", models.BooleanField(default=True, help_text="It must be built before it can be streamed.")),
                (
                    "used_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, help_text="When its URLs were last signed."
                    ),
                ),
            ],
        ),
        migrations.RemoveConstraint(
            model_name="shard",
            name="one_shard_per_recipe",
        ),
        migrations.AddIndex(
            model_name="shard",
            index=models.Index(fields=["project", "name"], name="shards_by_name"),
        ),
        migrations.AddConstraint(
            model_name="shard",
            constraint=models.UniqueConstraint(fields=("project", "recipe", "name"), name="one_row_per_shard"),
        ),
        migrations.AddField(
            model_name="packfile",
            name="project",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="pack_files",
                to="accounts.project",
            ),
        ),
        migrations.AddField(
            model_name="plan",
            name="files",
            field=models.ManyToManyField(
                help_text="A clean-up keeps these.", related_name="plans", to="streaming.packfile"
            ),
        ),
        migrations.AddField(
            model_name="plan",
            name="snapshot",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="plans", to="sets.snapshot"
            ),
        ),
        migrations.AddConstraint(
            model_name="packfile",
            constraint=models.UniqueConstraint(fields=("project", "name"), name="one_pack_file_per_name"),
        ),
        migrations.AddConstraint(
            model_name="plan",
            constraint=models.UniqueConstraint(fields=("snapshot", "selection"), name="one_plan_per_selection"),
        ),
    ]
