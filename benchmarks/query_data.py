"""Loads the query benchmark's projects in bulk. Django must be set up, on the running server's database."""

import functools
import hashlib
import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connection, transaction

from benchmarks.query_workload import record
from curation.accounts.models import Project
from curation.assets.changes import AssetChange, changes_from_records
from curation.assets.revisions import current_revision, record_revision
from curation.assets.sources import SourceFinder
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.core.sql import execute, fetch_all
from curation.query.columnar.compaction import lock_folder
from curation.query.columnar.files import DamagedFile, project_folder
from curation.query.columnar.state import STATE_FILE, load_state

_BATCH = 2_000


def uri_of(root: str, number: int) -> str:
    return f"{root}/{number // 1_000:04}/{number:07}.jpg"


def load(name: str, count: int) -> None:
    """Through the write path. The images do not exist, so what reading them would tell is filled in."""
    connection.close()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        for _ in pool.imap_unordered(functools.partial(_load_batch, name), range(0, count, _BATCH)):
            pass


def _load_batch(name: str, start: int) -> None:
    project = Project.objects.get(name=name)
    root = project.sources.get().uri
    records = [{"uri": uri_of(root, number), **record(number)} for number in range(start, start + _BATCH)]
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


def add_facts(name: str, facts: dict[int, dict[str, Any]]) -> None:
    """What measuring the images would tell, by asset id."""
    connection.close()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(functools.partial(_add_facts, name), map(dict, in_batches(facts.items(), _BATCH)), 1)


def _add_facts(name: str, facts: dict[int, dict[str, Any]]) -> None:
    project = Project.objects.get(name=name)
    uris = project.assets.filter(pk__in=facts).values_list("pk", "uri")
    write_assets(project, [AssetChange(uri, properties=facts[id_]) for id_, uri in uris])


@transaction.atomic
def load_copies(name: str, original_name: str, copies: int) -> None:
    """In SQL. Each copy of an asset has its own id, URI and path."""
    project, original = Project.objects.get(name=name), Project.objects.get(name=original_name)
    source = project.sources.get()
    [(low, high)] = fetch_all("SELECT min(id), max(id) FROM assets_asset WHERE project_id = %s", [original.pk])
    for copy in range(copies):
        [(last,)] = fetch_all("SELECT setval('assets_asset_id_seq', nextval('assets_asset_id_seq') + %s)", [high - low])
        execute(
            """
            INSERT INTO assets_asset (id, project_id, source_id, uri, name_key, fingerprint, version_id, metadata)
            SELECT new_id, %s, %s, new_uri, new_id, fingerprint, '', jsonb_set(metadata, '{asset}',
                (metadata -> 'asset') || jsonb_build_object('id', new_id::text, 'uri', new_uri, 'path', path))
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
    record_revision(project)  # The project's first, so the refresher starts by reading all of it.


def forget_diffs() -> None:
    execute("DELETE FROM versions_diff")


def tidy_database() -> None:
    """Now, so that PostgreSQL does not do it beside the timings."""
    execute("VACUUM ANALYZE")
    execute("CHECKPOINT")


def settle(name: str) -> int:
    """Waits until the refresher has nothing left to do. Returns the bytes of the project's cache."""
    project = Project.objects.get(name=name)
    folder, before = project_folder(project.pk), None
    while True:
        time.sleep(4)
        with lock_folder(folder):
            try:
                view = load_state(folder)
            except DamagedFile:
                continue
        if view.revision == current_revision(project) and before and before.is_unchanged():
            return sum(file.path.stat().st_size for file in view.files)
        before = view


def rebuild(name: str) -> float:
    """Seconds from deleting the cache until the refresher has stored a new one."""
    state = project_folder(Project.objects.get(name=name).pk) / STATE_FILE
    state.unlink()
    started = time.perf_counter()
    while not state.exists():
        time.sleep(0.1)
    return time.perf_counter() - started


@contextmanager
def without_cache(name: str) -> Iterator[None]:
    """The server then answers in SQL. Holding the folder's lock keeps the refresher from building meanwhile."""
    folder = project_folder(Project.objects.get(name=name).pk)
    with lock_folder(folder):
        hidden = (folder / STATE_FILE).rename(folder / "hidden")
        try:
            yield
        finally:
            hidden.rename(folder / STATE_FILE)
