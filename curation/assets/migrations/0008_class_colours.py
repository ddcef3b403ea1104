import django.contrib.postgres.fields
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("assets", "0007_more_image_suffixes")]

    operations = [
        migrations.AddField(
            model_name="ledger",
            name="coloured_classes",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(),
                db_default=[],
                help_text="The first classes that pages have shown, in the order of their colours.",
                size=None,
            ),
        ),
    ]
