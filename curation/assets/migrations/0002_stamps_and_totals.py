from collections import Counter

from django.contrib.postgres.functions import RandomUUID
from django.db import migrations, models

from curation.assets.fields import fields_of, shape_of


def count_totals(apps, schema_editor) -> None:  # type: ignore[no-untyped-def]
    Asset, Labels, Field = (apps.get_model("assets", name) for name in ("Asset", "Labels", "Field"))
    totals: Counter[tuple[int, str, str]] = Counter()

    def count(project_id: int, scope: str, document: dict) -> None:
        paths = {path for path, type_name in fields_of(shape_of(document)) if type_name != "null"}
        totals.update((project_id, scope, path) for path in paths)

    for project_id, metadata in Asset.objects.values_list("project_id", "metadata").iterator():
        count(project_id, "metadata", metadata)
    for project_id, annotations in Labels.objects.values_list("asset__project_id", "annotations").iterator():
        for annotation in annotations:
            count(project_id, "attribute", annotation["attributes"])
    rows = [
        Field(project_id=project_id, scope=scope, path=path, type="any", count=total, list_depth=0)
        for (project_id, scope, path), total in totals.items()
    ]
    Field.objects.bulk_create(rows, batch_size=5_000)


class Migration(migrations.Migration):
    dependencies = [("assets", "0001_initial")]

    operations = [
        migrations.AddField("revision", "stamp", models.UUIDField(db_default=RandomUUID())),
        migrations.AddIndex(
            "revision",
            models.Index(
                fields=["changed_set", "number"], condition=models.Q(changed_set__isnull=False), name="revisions_of_set"
            ),
        ),
        migrations.RunPython(count_totals),
    ]
