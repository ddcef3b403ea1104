import django.db.models.deletion
from django.db import migrations, models

# Each member sets one bit of a string of 8,192, and `varbit_send` puts a length of four bytes before the bits.
# That function fills a byte from its highest bit, and `get_bit` counts from the lowest, hence the `# 7`.
_MEMBERS_TO_BITS = """
    INSERT INTO sets_memberblock (snapshot_id, block, bits)
    SELECT snapshot_id, asset_id >> 13,
        substring(varbit_send(bit_or(set_bit(B'0'::bit(8192), ((asset_id & 8191) # 7)::int, 1))) FROM 5)
    FROM sets_snapshotmember GROUP BY 1, 2
"""


class Migration(migrations.Migration):
    dependencies = [("sets", "0003_snapshot_class_counts")]

    operations = [
        migrations.AddField(
            model_name="snapshot",
            name="stream_format",
            field=models.PositiveSmallIntegerField(help_text="Of its first pack, which fixes its order.", null=True),
        ),
        migrations.AddField(
            model_name="version",
            name="checked_condition",
            field=models.CharField(
                default="", help_text="A digest of the SQL that chose the members then.", max_length=64
            ),
        ),
        migrations.CreateModel(
            name="SnapshotPart",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("position", models.PositiveIntegerField()),
                ("digest", models.CharField(db_index=True, max_length=64)),
                ("asset_count", models.BigIntegerField()),
                ("media_bytes", models.BigIntegerField()),
                ("size", models.BigIntegerField()),
                ("label_counts", models.JSONField(help_text="Annotations by label source and label.")),
                (
                    "image_sizes",
                    models.JSONField(help_text="Up to two of the heights and widths. Other media have nulls."),
                ),
                (
                    "snapshot",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="parts", to="sets.snapshot"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="MemberBlock",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "snapshot_id", "block", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("block", models.BigIntegerField()),
                ("bits", models.BinaryField()),
                (
                    "snapshot",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="member_blocks",
                        to="sets.snapshot",
                    ),
                ),
            ],
        ),
        migrations.RunSQL(_MEMBERS_TO_BITS),
        migrations.DeleteModel(name="SnapshotMember"),
    ]
