from django.conf import settings
from django.db import migrations, models

import curation.accounts.models


class Migration(migrations.Migration):
    dependencies = [
        ("indexing", "0006_stored_files"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AlterField(
            model_name="schedule",
            name="created_by",
            field=models.ForeignKey(
                editable=False, on_delete=curation.accounts.models.pass_to_administrator, to=settings.AUTH_USER_MODEL
            ),
        ),
    ]
