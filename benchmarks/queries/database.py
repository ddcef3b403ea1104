"""Works directly on a running server's database and query cache. Set up Django on that database before importing."""

import functools
import hashlib
import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connection, transaction

from benchmarks.queries.workload import build_record, build_uri
from curation.accounts.models import Project
from curation.assets.changes import AssetChange, changes_from_records
from curation.assets.revisions import current_revision, record_revision
from curation.assets.sources import SourceFinder
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.core.sql import execute, fetch_all
from curation.query.columnar.compaction import lock_folder
from curation.query.columnar.files import STATE_FILE, DamagedFileError, get_project_folder
from curation.query.columnar.state import load_state

_BATCH_SIZE = 2_000


def load_assets(name: str, count: int) -> None:
    """Add assets through the write path. Their images do not exist, so digests and sizes are made up."""
    connection.close()  # The forked processes must not share it.
    with multiprocessing.get_context("fork").Pool(2) as pool:
        for _ in pool.imap_unordered(functools.partial(_load_batch, name), range(0, count, _BATCH_SIZE)):
            pass


def _load_batch(name: str, start: int) -> None:
    project = Project.objects.get(name=name)
    root = project.sources.get().uri
    records = [{"uri": build_uri(root, number), **build_record(number)} for number in range(start, start + _BATCH_SIZE)]
    changes, _ = changes_from_records(SourceFinder(project), records)
    for change in changes:
        change.fingerprint = digest = hashlib.sha256(change.uri.encode()).hexdigest()
        change.properties = {
            "sha256": digest,
            "bytes": 105_000,
            "format": "jpg",
            "width": 640,
            "height": 480,
            "mode": "RGB",
        }
    write_assets(project, changes)


def write_properties(name: str, properties: dict[int, dict[str, Any]]) -> None:
    """Write properties that enrichment would have measured. They are keyed by asset id."""
    connection.close()  # The forked processes must not share it.
    batches = map(dict, in_batches(properties.items(), _BATCH_SIZE))
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(functools.partial(_write_properties_batch, name), batches, chunksize=1)


def _write_properties_batch(name: str, properties: dict[int, dict[str, Any]]) -> None:
    project = Project.objects.get(name=name)
    uris = project.assets.filter(pk__in=properties).values_list("pk", "uri")
    write_assets(project, [AssetChange(uri, properties=properties[asset_id]) for asset_id, uri in uris])


@transaction.atomic
def load_copies(name: str, original_name: str, copies: int) -> None:
    """Fill a project with copies of another's assets, in SQL. Each copy has its own id, URI, path and digest."""
    project, original = Project.objects.get(name=name), Project.objects.get(name=original_name)
    source = project.sources.get()
    [(low, high)] = fetch_all("SELECT min(id), max(id) FROM assets_asset WHERE project_id = %s", [original.pk])
    for copy in range(copies):
        [(last,)] = fetch_all("SELECT setval('assets_asset_id_seq', nextval('assets_asset_id_seq') + %s)", [high - low])
        execute(
            """
            INSERT INTO assets_asset (id, project_id, source_id, uri, name_key, fingerprint, version_id, metadata)
            SELECT new_id, %s, %s, new_uri, new_id, fingerprint, '', jsonb_set(metadata, '{asset}',
                (metadata -> 'asset') || jsonb_build_object('id', new_id::text, 'uri', new_uri, 'path', path,
                    'sha256', encode(sha256(new_uri::bytea), 'hex')))
            FROM assets_asset, LATERAL (SELECT id + %s, %s || (metadata #>> '{asset,path}')) AS new (new_id, path),
                concat(%s::text, '/', path) AS new_uri
            WHERE project_id = %s
            """,
            [project.pk, source.pk, last - high, f"{copy}/", source.uri, original.pk],
        )
        execute(
            """
            INSERT INTO assets_labels (asset_id, source, annotations, imported_digest)
            SELECT asset_id + %s, source, annotations, '' FROM assets_labels WHERE asset_id BETWEEN %s AND %s
            """,
            [last - high, low, high],
        )
    execute(
        """
        INSERT INTO assets_field (project_id, scope, path, type, count, list_depth)
        SELECT %s, scope, path, type, count * %s, list_depth FROM assets_field WHERE project_id = %s
        """,
        [project.pk, copies, original.pk],
    )
    record_revision(project)  # This is the project's first revision, so the refresher reads all of it.


def delete_stored_diffs() -> None:
    execute("DELETE FROM versions_diff")


def vacuum() -> None:
    """Vacuum and checkpoint now, so that PostgreSQL does not do it during a timing."""
    execute("VACUUM ANALYZE")
    execute("CHECKPOINT")


def wait_for_cache(name: str) -> int:
    """Wait until the refresher has nothing left to do, and return the bytes of the project's cache."""
    project = Project.objects.get(name=name)
    folder = get_project_folder(project.pk)
    previous = None
    while True:
        time.sleep(4)
        with lock_folder(folder):
            try:
                state = load_state(folder)
            except DamagedFileError:
                continue
        if state.revision == current_revision(project) and previous and previous.is_unchanged():
            return sum(file.path.stat().st_size for file in state.files)
        previous = state


def time_cache_rebuild(name: str) -> float:
    """Delete the cache, and return the seconds until the refresher has stored a new one."""
    state_file = get_project_folder(Project.objects.get(name=name).pk) / STATE_FILE
    state_file.unlink()
    started_at = time.perf_counter()
    while not state_file.exists():
        time.sleep(0.1)
    return time.perf_counter() - started_at


@contextmanager
def without_cache(name: str) -> Iterator[None]:
    """Hide the cache, so that the server answers in SQL. The folder's lock keeps the refresher from building one."""
    folder = get_project_folder(Project.objects.get(name=name).pk)
    with lock_folder(folder):
        hidden = (folder / STATE_FILE).rename(folder / "hidden")
        try:
            yield
        finally:
            hidden.rename(folder / STATE_FILE)
