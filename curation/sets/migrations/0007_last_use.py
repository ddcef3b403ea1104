import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("sets", "0006_origins")]

    operations = [
        migrations.AddField(
            model_name="assetset",
            name="used_at",
            field=models.DateTimeField(
                db_default=django.db.models.functions.datetime.Now(),
                editable=False,
                help_text="Only a hidden set notes this.",
            ),
        ),
    ]
