from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("sets", "0004_snapshot_parts")]

    operations = [
        migrations.AddField(
            model_name="version",
            name="runs",
            field=models.JSONField(db_default={}, help_text="For each label source, the run that had last written it."),
        ),
    ]
