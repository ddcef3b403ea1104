import django.contrib.postgres.fields
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("dashboards", "0001_initial"), ("labeling", "0002_hide_round_sources")]

    operations = [
        migrations.AddField(
            model_name="dashboard",
            name="label_sources",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(),
                default=list,
                help_text="Those that it counted when it was saved.",
                size=None,
            ),
        ),
        migrations.RunSQL(
            """
            UPDATE dashboards_dashboard AS dashboard SET label_sources = ARRAY(
                SELECT path FROM assets_field
                WHERE project_id = dashboard.project_id AND scope = 'label_source' AND count > 0
                EXCEPT SELECT name FROM assets_labelsource WHERE project_id = dashboard.project_id AND kind = 'predictions'
                ORDER BY 1
            )
            """,
            migrations.RunSQL.noop,
        ),
    ]
