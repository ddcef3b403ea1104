from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sets", "0004_snapshot_parts"),
        ("streaming", "0003_media_stored_once"),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="plan",
            name="one_plan_per_selection",
        ),
        migrations.AddField(
            model_name="packedmedia",
            name="resized",
            field=models.JSONField(
                help_text="The facts of the smaller copy, unless the bytes are the original.", null=True
            ),
        ),
        migrations.AddField(
            model_name="packfile",
            name="resize",
            field=models.CharField(
                default="", help_text="For a shard of smaller copies, their setting.", max_length=40
            ),
        ),
        migrations.AddField(
            model_name="plan",
            name="first_layout",
            field=models.JSONField(
                help_text="With smaller copies, each part's bytes and block size as first built. They fix the order.",
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="plan",
            name="image_size",
            field=models.JSONField(help_text="With smaller copies, their height and width if all agree.", null=True),
        ),
        migrations.AddField(
            model_name="plan",
            name="resize",
            field=models.CharField(
                default="", help_text="The setting of its smaller copies, if it has any.", max_length=40
            ),
        ),
        migrations.AlterField(
            model_name="packedmedia",
            name="digest",
            field=models.BinaryField(help_text="The SHA-256 of the original."),
        ),
        migrations.AlterField(
            model_name="packfile",
            name="kind",
            field=models.CharField(
                choices=[
                    ("media", "Media"),
                    ("copy", "Compact copy"),
                    ("resized", "Smaller copies"),
                    ("documents", "Documents"),
                    ("plan", "Plan"),
                    ("column", "Column"),
                ],
                max_length=10,
            ),
        ),
        migrations.AddConstraint(
            model_name="plan",
            constraint=models.UniqueConstraint(
                fields=("snapshot", "selection", "resize"), name="one_plan_per_selection_and_size"
            ),
        ),
    ]
