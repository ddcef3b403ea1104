import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("assets", "0005_label_source_kinds")]

    operations = [
        migrations.CreateModel(
            name="ExpiredRemoval",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("set_id", models.BigIntegerField(db_index=True)),
                ("packed_ids", models.BinaryField(help_text="Ascending, as little-endian 64-bit integers.")),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="expired_removals",
                        to="accounts.project",
                    ),
                ),
            ],
        ),
    ]
