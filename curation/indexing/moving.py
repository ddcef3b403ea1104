"""Follows sources that lie among SceneBox's own files, as frames and the demo do, to where a restore has put them."""

from django.db import transaction

from curation import storage
from curation.assets.models import Source
from curation.assets.revisions import record_revision
from curation.core.batching import in_batches
from curation.core.sql import execute, fetch_all

_IDS_PER_REVISION = 10_000


@transaction.atomic
def move_sources(old_root: str, new_root: str) -> None:
    """Snapshots cannot change, so each source remembers the address that they have."""
    if old_root == new_root:
        return
    for source in Source.objects.select_related("project"):
        if storage.contains_or_equals(old_root, source.uri):
            old, source.uri = source.uri, new_root + source.uri[len(old_root) :]
            source.former_uris = [*(uri for uri in source.former_uris if uri != source.uri), old]
            source.save()
            _move_rows(source, old)


def _move_rows(source: Source, old: str) -> None:
    moved = "%s || substr({0}, char_length(%s) + 1)"
    under = "project_id = %s AND starts_with({0} || '/', %s || '/')"
    change, choice = [source.uri, old], [source.project_id, old]
    for table, column in (("indexing_companion", "uri"), ("indexing_schedule", "folder")):
        execute(f"UPDATE {table} SET {column} = {moved} WHERE {under}".format(column), [*change, *choice])
    for listed in source.project.coco_ids.iterator(1):
        images = {
            id_: source.uri + uri[len(old) :]
            for id_, uri in listed.images.items()
            if storage.contains_or_equals(old, uri)
        }
        if images:
            listed.images |= images
            listed.save()
    statement = f"""
        UPDATE assets_asset SET uri = {moved}, metadata = jsonb_set(metadata, ARRAY['asset', 'uri'], to_jsonb({moved}))
        WHERE {under} RETURNING id
    """
    ids = [id_ for (id_,) in fetch_all(statement.format("uri"), [*change, *change, *choice])]
    for batch in in_batches(ids, _IDS_PER_REVISION):
        record_revision(source.project, batch)
