"""Removes files from the store that nothing refers to. What it does not recognise, it leaves."""

import functools
import re
import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from django.db import transaction
from django.db.models.fields.json import KT

from curation.accounts.models import Project
from curation.assets.models import Asset, TemporaryFile
from curation.assets.store import lock_store_for_deletion, open_store
from curation.core.batching import in_batches
from curation.core.sql import fetch_all
from curation.sets.models import Snapshot
from curation.sets.snapshots import read_row_groups
from curation.storage import Entry, Storage
from scenebox.errors import IntegrityError
from scenebox_web.maintenance.store_owner import refuse_unless_only_owner
from streaming.models import Pack, Shard

_FILES_PER_TURN = 200
_DIGEST = "([0-9a-f]{64})"

InUse = Callable[[int, list[str]], set[str]]
"""Which of these names a project refers to."""


def remove_unused(least_age: float, dry_run: bool) -> Iterator[Entry]:
    """Yields each file that goes. Those younger than `least_age` seconds may be about to get their row."""
    refuse_unless_only_owner()
    store, before = open_store(), time.time() - least_age
    for project_id in _project_ids():
        for folder, (pattern, in_use) in _kinds(project_id).items():
            named = _old_files(store, f"projects/{project_id}/{folder}/", pattern, before)
            for batch in in_batches(named, _FILES_PER_TURN):
                names = [name for name, _ in batch]
                if in_use(project_id, names) >= set(names):  # So that commits wait neither for this nor for nothing.
                    continue
                with transaction.atomic():
                    lock_store_for_deletion(project_id)
                    used = in_use(project_id, names)
                    unused = [entry for name, entry in batch if name not in used]
                    for entry in () if dry_run else unused:
                        store.delete(entry.key)
                yield from unused
    if not dry_run:
        store.discard_unfinished("projects/", before)


def _project_ids() -> range:
    """Those of deleted projects too."""
    [(last,)] = fetch_all("SELECT pg_sequence_last_value('accounts_project_id_seq')")
    return range(1, (last or 0) + 1)


def _kinds(project_id: int) -> dict[str, tuple[str, InUse]]:
    known = functools.cache(lambda: _known_originals(project_id))
    kinds: dict[str, tuple[str, InUse]] = {
        "snapshots": (rf"{_DIGEST}\.parquet", _used_snapshots),
        "shards": (r"([0-9a-f]{64}\.(?:tar|tar\.gz|index))", _used_shards),
        "temporary": (r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})", _used_temporary_files),
        "thumbnails": (rf"[0-9a-f]{{2}}/{_DIGEST}[^/]*", _used_previews(known)),
    }
    # Frames are the originals of their assets, and go only with their project.
    if not Project.objects.filter(pk=project_id).exists():
        kinds["frames"] = (r"(.+)", lambda *_: set())
    return kinds


def _old_files(store: Storage, folder: str, pattern: str, before: float) -> Iterator[tuple[str, Entry]]:
    for entry in store.list_if_exists(folder):
        found = re.fullmatch(pattern, entry.key.removeprefix(folder))
        if found and isinstance(entry, Entry) and entry.modified < before:
            yield found[1], entry


def _used_snapshots(project_id: int, digests: list[str]) -> set[str]:
    return set(Snapshot.objects.filter(project=project_id, digest__in=digests).values_list("digest", flat=True))


def _used_shards(project_id: int, names: list[str]) -> set[str]:
    """Also those of a pack that was never finished: a retry takes them up, and their originals may be gone."""
    shards = Shard.objects.filter(project=project_id, name__in=names).values_list("name", flat=True)
    digests = [name.removesuffix(".index") for name in names]
    packs = Pack.objects.filter(snapshot__project=project_id, evicted=False, index_sha256__in=digests)
    return {*shards, *(f"{digest}.index" for digest in packs.values_list("index_sha256", flat=True))}


def _used_temporary_files(project_id: int, ids: list[str]) -> set[str]:
    return set(map(str, TemporaryFile.objects.filter(project=project_id, pk__in=ids).values_list("pk", flat=True)))


def _used_previews(known: Callable[[], np.ndarray | None]) -> InUse:
    def in_use(_: int, digests: list[str]) -> set[str]:
        if (originals := known()) is None:
            return set(digests)
        starts = _starts(digests)
        counts = originals.searchsorted(starts, "right") - originals.searchsorted(starts)
        return {digest for digest, count in zip(digests, counts, strict=True) if count}

    return in_use


def _known_originals(project_id: int) -> np.ndarray | None:
    """Of assets as they are now, and as any version has them. Ascending, or None if a snapshot cannot be read."""
    assets = Asset.objects.filter(project=project_id).values_list(KT("metadata__asset__sha256"), flat=True)
    known = np.unique(_starts(digest for digest in assets.iterator(20_000) if digest))
    for snapshot in Snapshot.objects.filter(project=project_id):
        groups = (_starts(group["sha256"].to_pylist()) for group in read_row_groups(snapshot, ["sha256"]))
        try:
            known = np.unique(np.concatenate([known, *groups]))
        except IntegrityError:
            return None
    return known


def _starts(digests: Iterable[str]) -> np.ndarray:
    """They fit in memory where whole digests would not. A rare clash only keeps a thumbnail."""
    return np.fromiter((int(digest[:15], 16) for digest in digests), np.int64)
