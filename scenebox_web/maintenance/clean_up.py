"""Removes files from the store that nothing refers to. Files of an unknown kind are left alone."""

import functools
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import numpy as np
from django.db import transaction
from django.db.models.fields.json import KT

from curation.accounts.models import Project
from curation.assets.models import Asset, TemporaryFile
from curation.assets.store import lock_store_for_deletion, open_store
from curation.core.batching import in_batches
from curation.core.sql import fetch_all
from curation.evaluation import files as evaluation_files
from curation.indexing.extraction import sequences
from curation.indexing.models import StoredFile
from curation.sets.lookup import find_used_snapshot_files
from curation.sets.models import Snapshot
from curation.sets.snapshots import read_row_groups
from curation.storage import Entry, Storage
from scenebox.errors import IntegrityError
from scenebox_web.store_owner import refuse_unless_only_owner
from streaming import sweeping
from streaming.models import Pack, PackFile, Shard

_FILES_PER_BATCH = 200
_DIGEST = "([0-9a-f]{64})"

FindUsed = Callable[[int, list[str]], set[str]]
"""Takes a project's id and some names of files, and returns the names that the project refers to."""


def remove_unused(min_age: float, dry_run: bool) -> Iterator[Entry]:
    """Remove and yield each unused file. Files under `min_age` seconds old stay, since a job may be writing them."""
    refuse_unless_only_owner()
    store, before = open_store(), time.time() - min_age
    for project in Project.objects.all():
        yield from _sweep_packed_files(project, store, before, dry_run)
    for project_id in _get_project_ids():
        for folder in list_folders(project_id):
            yield from sweep_folder(project_id, folder, before, dry_run)
    if not dry_run:
        store.discard_unfinished("projects/", before)


def list_folders(project_id: int) -> list[str]:
    return list(_get_file_kinds(project_id))


def sweep_folder(
    project_id: int, folder: str, before: float, dry_run: bool = False, on_batch: Callable[[], None] = lambda: None
) -> Iterator[Entry]:
    """Remove and yield the unused files in one of a project's folders that were written before this time."""
    store, (pattern, find_used) = open_store(), _get_file_kinds(project_id)[folder]
    old_files = _list_old_files(store, f"projects/{project_id}/{folder}/", pattern, before)
    for batch in in_batches(old_files, _FILES_PER_BATCH):
        on_batch()
        names = [name for name, _ in batch]
        # Commits wait for the lock, so this first look takes none, and does any slow reading.
        if find_used(project_id, names) >= set(names):
            continue
        with transaction.atomic():
            lock_store_for_deletion(project_id)
            used = find_used(project_id, names)
            unused = [entry for name, entry in batch if name not in used]
            if not dry_run:
                for entry in unused:
                    store.delete(entry.key)
        yield from unused


def _get_project_ids() -> range:
    """Return every id that a project has ever had, including those of deleted projects."""
    [(last,)] = fetch_all("SELECT pg_sequence_last_value('accounts_project_id_seq')")
    return range(1, (last or 0) + 1)


def _get_file_kinds(project_id: int) -> dict[str, tuple[str, FindUsed]]:
    """Return, for each folder of a project, the pattern of its files' names and the check of which are used."""
    known = functools.cache(lambda: _read_original_digests(project_id))
    kinds: dict[str, tuple[str, FindUsed]] = {
        "snapshots": (rf"{_DIGEST}\.parquet", find_used_snapshot_files),
        "evaluations": (evaluation_files.NAME_PATTERN, evaluation_files.find_used_files),
        "media": (r"([0-9a-f]{64}\.tar)", _find_used_pack_files),
        "plans": (r"([0-9a-f]{64}\.(?:documents|plan|column))", _find_used_pack_files),
        "shards": (r"([0-9a-f]{64}\.(?:tar|tar\.gz|index))", _find_used_shards),
        "temporary": (r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})", _find_used_temporary_files),
        "frames": (sequences.FILE_PATTERN, sequences.find_used_files),
        "uploads": (r"(.+)", _find_used_uploads),
        "thumbnails": (rf"[0-9a-f]{{2}}/{_DIGEST}[^/]*", _build_preview_check(known)),
    }
    if not Project.objects.filter(pk=project_id).exists():
        kinds["frames"] = (r"(.+)", lambda *_: set())
    return kinds


def _list_old_files(store: Storage, folder: str, pattern: str, before: float) -> Iterator[tuple[str, Entry]]:
    for entry in store.list_if_exists(folder):
        found = re.fullmatch(pattern, entry.key.removeprefix(folder))
        if found and isinstance(entry, Entry) and entry.modified < before:
            yield found[1], entry


def _sweep_packed_files(project: Project, store: Storage, before: float, dry_run: bool) -> Iterator[Entry]:
    """Remove what cancelled jobs and replaced packs have left, except the last copy of anything in a version."""
    folders = (f"projects/{project.pk}/{name}/" for name in ("media", "plans", "shards"))
    entries = (entry for folder in folders for entry in store.list_if_exists(folder))
    young = {entry.key for entry in entries if isinstance(entry, Entry) and entry.modified >= before}
    files = [file for file in sweeping.get_unused_files(project).defer("details") if file.key not in young]
    outcome = sweeping.Outcome()
    for batch in in_batches((file.pk for file in files if file.kind not in PackFile.SHARD_KINDS), _FILES_PER_BATCH):
        with transaction.atomic():
            sweeping.remove_files(project, batch, outcome, dry_run)
    # If a snapshot cannot be read, nobody knows which media it needs.
    with suppress(IntegrityError):
        for sweep in sweeping.plan_shard_sweeps(project, [file for file in files if file.kind in PackFile.SHARD_KINDS]):
            sweeping.sweep_shard(project, sweep, outcome, dry_run=dry_run)
    for shard in sweeping.get_unused_shards(project):
        if shard.key not in young:
            sweeping.remove_self_contained_shard(shard, outcome, dry_run=dry_run)
    return (Entry(key, size, fingerprint="") for key, size in outcome.removed)


def _find_used_pack_files(project_id: int, names: list[str]) -> set[str]:
    return set(PackFile.objects.filter(project=project_id, name__in=names).values_list("name", flat=True))


def _find_used_shards(project_id: int, names: list[str]) -> set[str]:
    shards = Shard.objects.filter(project=project_id, name__in=names).values_list("name", flat=True)
    digests = [name.removesuffix(".index") for name in names]
    packs = Pack.objects.filter(snapshot__project=project_id, evicted=False, index_sha256__in=digests)
    return {*shards, *(f"{digest}.index" for digest in packs.values_list("index_sha256", flat=True))}


def _find_used_temporary_files(project_id: int, ids: list[str]) -> set[str]:
    return set(map(str, TemporaryFile.objects.filter(project=project_id, pk__in=ids).values_list("pk", flat=True)))


def _find_used_uploads(project_id: int, paths: list[str]) -> set[str]:
    """An uploaded file has its row for as long as it is kept, whether or not it is an asset."""
    return set(StoredFile.objects.filter(project=project_id, path__in=paths).values_list("path", flat=True))


def _build_preview_check(known: Callable[[], np.ndarray | None]) -> FindUsed:
    def find_used(_: int, digests: list[str]) -> set[str]:
        if (originals := known()) is None:
            return set(digests)
        prefixes = _get_digest_prefixes(digests)
        counts = originals.searchsorted(prefixes, "right") - originals.searchsorted(prefixes)
        return {digest for digest, count in zip(digests, counts, strict=True) if count}

    return find_used


def _read_original_digests(project_id: int) -> np.ndarray | None:
    """Return the sorted digest prefixes of all assets and versions, or None if a snapshot cannot be read."""
    assets = Asset.including_trash.filter(project=project_id).values_list(KT("metadata__asset__sha256"), flat=True)
    known = np.unique(_get_digest_prefixes(digest for digest in assets.iterator(20_000) if digest))
    for snapshot in Snapshot.objects.filter(project=project_id):
        groups = (_get_digest_prefixes(group["sha256"].to_pylist()) for group in read_row_groups(snapshot, ["sha256"]))
        try:
            known = np.unique(np.concatenate([known, *groups]))
        except IntegrityError:
            return None
    return known


def _get_digest_prefixes(digests: Iterable[str]) -> np.ndarray:
    """Return each digest's first 60 bits, which fit in memory. A rare collision only keeps an unused thumbnail."""
    return np.fromiter((int(digest[:15], 16) for digest in digests), np.int64)
