from typing import Any

from django.db import migrations

from curation.assets.filenames import name_key

_NEW_SUFFIXES = r"\.(heic|heif|hif|avif|jp2|j2k|j2c|jpx|jpf|ppm|pgm|pbm|pnm)(\.[^/]*)?\s*$"


def hash_names_again(apps: Any, schema_editor: Any) -> None:
    """A name's hash leaves out the suffixes of media, of which there are more now."""
    assets = apps.get_model("assets", "Asset")._base_manager
    for asset_id, uri in assets.filter(uri__iregex=_NEW_SUFFIXES).values_list("pk", "uri").iterator():
        assets.filter(pk=asset_id).update(name_key=name_key(uri))


class Migration(migrations.Migration):
    dependencies = [("assets", "0006_expired_removals")]

    operations = [migrations.RunPython(hash_names_again, migrations.RunPython.noop)]
