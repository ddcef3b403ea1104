from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("dashboards", "0002_label_sources")]

    operations = [
        migrations.AddField(
            model_name="chart",
            name="title",
            field=models.CharField(
                blank=True, default="", help_text="Empty for one made of its fields.", max_length=200
            ),
        ),
        migrations.AddField(
            model_name="chart",
            name="width",
            field=models.PositiveSmallIntegerField(
                choices=[(0, "Automatic"), (1, "One column"), (2, "Two columns"), (3, "The whole row")], default=0
            ),
        ),
        migrations.AddField(
            model_name="chart",
            name="height",
            field=models.PositiveSmallIntegerField(choices=[(1, "Normal"), (2, "Tall"), (3, "Very tall")], default=1),
        ),
    ]
