from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("assets", "0009_revision_times")]

    operations = [
        migrations.AddIndex(
            model_name="asset",
            index=models.Index(
                models.F("project"),
                models.F("metadata__asset__sequence"),
                models.F("metadata__asset__step"),
                condition=models.Q(("metadata__asset__sequence__isnull", False)),
                name="assets_by_frame",
            ),
        ),
    ]
