from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("labeling", "0003_deleted_schemas"),
    ]

    operations = [
        migrations.AlterField(
            model_name="item",
            name="state",
            field=models.CharField(
                choices=[
                    ("waiting", "Waiting"),
                    ("sent", "Sent"),
                    ("started", "Started"),
                    ("labelled", "Labelled"),
                    ("empty", "Found nothing"),
                    ("skipped", "Skipped"),
                    ("failed", "Failed"),
                    ("unsent", "Not sent"),
                    ("deleted", "Deleted at the vendor"),
                    ("cancelled", "Cancelled"),
                    ("abandoned", "Still at the vendor"),
                ],
                db_default="waiting",
                max_length=20,
            ),
        ),
        # Until now, only this note told such an item from one whose task was withdrawn.
        migrations.RunSQL(
            """
            UPDATE labeling_item SET state = 'abandoned'
            WHERE state = 'cancelled' AND note = 'Its task was not withdrawn, and stays at the vendor.'
            """,
            "UPDATE labeling_item SET state = 'cancelled' WHERE state = 'abandoned'",
        ),
    ]
