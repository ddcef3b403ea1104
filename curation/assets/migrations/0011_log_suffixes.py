from typing import Any

from django.db import migrations

from curation.assets.filenames import name_key


def hash_names_of_logs(apps: Any, schema_editor: Any) -> None:
    """A name's hash leaves out the suffixes of media, which those of logs are now."""
    manager = apps.get_model("assets", "Asset")._base_manager
    for asset in manager.filter(uri__iregex=r"\.(bag|db3|mcap)(\.[^/]*)?\s*$").only("uri").iterator():
        manager.filter(pk=asset.pk).update(name_key=name_key(asset.uri))


class Migration(migrations.Migration):
    dependencies = [("assets", "0010_frames")]

    operations = [migrations.RunPython(hash_names_of_logs, migrations.RunPython.noop)]
