from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("splits", "0001_initial")]

    operations = [
        migrations.AddField(
            model_name="part",
            name="written",
            field=models.BinaryField(
                help_text="The ids that the split has put into `asset_set`, in that form.", null=True
            ),
        ),
    ]
