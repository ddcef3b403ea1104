from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("assets", "0005_label_source_kinds"), ("labeling", "0001_initial")]

    operations = [
        migrations.RunSQL(
            [
                """
                INSERT INTO assets_labelsource (project_id, name, kind, round_number)
                SELECT project_id, source, 'predictions', number FROM labeling_round ON CONFLICT DO NOTHING
                """,
                # Queries on objects now match other assets, so a live set may differ from its newest version.
                """
                WITH advanced AS (
                    UPDATE assets_ledger SET revision = revision + 1
                    WHERE project_id IN (SELECT project_id FROM labeling_round) RETURNING project_id, revision
                )
                INSERT INTO assets_revision (project_id, number, asset_ids) SELECT *, '{}'::bigint[] FROM advanced
                """,
            ],
            migrations.RunSQL.noop,
        ),
    ]
