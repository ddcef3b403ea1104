from django.db import migrations, models

_KINDS = ("grid", "selection", "script", "union", "intersection", "difference", "job")


class Migration(migrations.Migration):
    dependencies = [("sets", "0005_runs_of_versions")]

    operations = [
        migrations.AddField(
            model_name="assetset",
            name="origin",
            field=models.CharField(
                choices=[(kind, kind.title()) for kind in _KINDS], db_default="", editable=False, max_length=20
            ),
        ),
        migrations.AddField(
            model_name="assetset",
            name="origin_query",
            field=models.TextField(db_default="", editable=False, help_text="What its members were chosen among."),
        ),
    ]
