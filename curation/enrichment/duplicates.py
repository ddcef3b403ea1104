"""Finds the assets that are copies of one another. They share an `asset.duplicate_group`, the lowest of their ids."""

from array import array
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from django.db.models import Max, Q, QuerySet

from curation.accounts.models import Project
from curation.assets.changes import AssetChange
from curation.core.sql import stream_rows
from curation.enrichment.components import merge_by_code, merge_pairs
from curation.enrichment.measures import HASH_BITS
from curation.jobs.models import Job

MAX_HAMMING_DISTANCE = 48
"""Two images are near duplicates if their perceptual hashes differ in at most this many bits."""
NO_HASH = bytes(HASH_BITS // 8)
_MIN_CONTRAST = 0.01
"""An image with less contrast is blank, and its hash means nothing."""
_PASSES = 128
_KEY_BITS = 32
_NEIGHBOURS = 6

GroupChange = tuple[int, int, str]
"""A change holds an asset's id, its new group or 0 for none, and its file's digest. Unfinished jobs store these."""


@dataclass(frozen=True)
class Grouping:
    """Holds the totals of a search for duplicates, and the changes that bring the stored groups up to date."""

    group_count: int
    duplicate_count: int
    change_count: int
    changes: Iterator[GroupChange]
    """There can be millions, so they are produced lazily."""


@dataclass(frozen=True)
class _AssetHashes:
    """Has a row for each asset whose file has been read, in ascending order of ids."""

    ids: np.ndarray
    digests: np.ndarray
    perceptual_hashes: np.ndarray
    """An asset without a usable hash has zeros."""
    stored_groups: np.ndarray
    """An asset without a group has 0."""


def find_duplicates(project: Project, keep_stored_groups: bool, after_pass: Callable[[], None]) -> Grouping:
    """Group the whole project's assets, since a copy can lie outside any filter. Nothing is written.

    The search can miss a pair, so `keep_stored_groups` makes sure that a pair which was found once stays found.
    """
    assets = _read_hashes(project)
    rows = np.arange(len(assets.ids))
    hashed_rows = rows[assets.perceptual_hashes.any(axis=1)]
    near_groups = group_near_hashes(assets.perceptual_hashes[hashed_rows], after_pass)
    groups = merge_pairs(rows, hashed_rows, hashed_rows[near_groups])
    groups = merge_by_code(groups, rows, assets.digests)
    if keep_stored_groups:
        has_group = assets.stored_groups > 0
        groups = merge_by_code(groups, rows[has_group], assets.stored_groups[has_group])

    sizes = np.bincount(groups, minlength=len(rows))
    group_ids = np.where(sizes[groups] > 1, assets.ids[groups], 0)
    changed = np.flatnonzero(group_ids != assets.stored_groups)
    digests = (digest.tobytes().hex() for digest in assets.digests[changed])
    return Grouping(
        group_count=int((sizes > 1).sum()),
        duplicate_count=int((group_ids > 0).sum()),
        change_count=len(changed),
        changes=zip(assets.ids[changed].tolist(), group_ids[changed].tolist(), digests, strict=True),
    )


def group_near_hashes(hashes: np.ndarray, after_pass: Callable[[], None] = lambda: None) -> np.ndarray:
    """Return, for each row of 32 bytes, the lowest row to which a chain of near duplicates connects it.

    Comparing all pairs would be too slow. So each pass sorts the hashes by a random choice of their bits, and compares
    each with the next few. Near hashes agree in most bits, so some pass is likely to put them side by side.
    """
    random = np.random.default_rng(0)
    words = np.ascontiguousarray(hashes).view(np.uint64)
    byte_columns = np.ascontiguousarray(hashes.T)
    groups = np.arange(len(hashes))
    for _ in range(_PASSES):
        keys = np.zeros(len(hashes), np.uint32)
        for bit in random.choice(HASH_BITS, _KEY_BITS, replace=False).tolist():
            byte, shift = divmod(bit, 8)
            keys = (keys << 1) | ((byte_columns[byte] >> shift) & 1)
        order = np.argsort(keys, kind="stable")
        sorted_words = np.ascontiguousarray(words[order].T)
        for offset in range(1, _NEIGHBOURS + 1):
            differing_bits = sorted_words[:, offset:] ^ sorted_words[:, :-offset]
            distances = np.bitwise_count(differing_bits).sum(axis=0, dtype=np.uint16)
            near = np.flatnonzero(distances <= MAX_HAMMING_DISTANCE)
            groups = merge_pairs(groups, order[near], order[near + offset])
        after_pass()
    return groups


def build_asset_changes(project: Project, changes: list[GroupChange]) -> list[AssetChange]:
    """Return the edits for the write path, which skips an asset whose file has been replaced since the search."""
    uris = dict(project.assets.filter(pk__in=[id_ for id_, _, _ in changes]).values_list("pk", "uri"))
    return [
        AssetChange(uris[id_], properties={"duplicate_group": str(group) if group else None}, expected_digest=digest)
        for id_, group, digest in changes
        if id_ in uris
    ]


def has_overlapping_job(project: Project, job: Job) -> bool:
    """Return whether another of the project's enrich jobs has been unfinished at some time since `job` was created."""
    return _get_enrich_jobs(project).exclude(pk=job.pk).exclude(finished_at__lt=job.created_at).exists()


def is_grouping_unfinished(project: Project) -> bool:
    """Return whether some images may have a hash and still lack their group.

    A job measures images before it groups them. So that is the case while one runs, and after one has stopped
    halfway, until a later job succeeds.
    """
    jobs = _get_enrich_jobs(project)
    unfinished = jobs.exclude(state=Job.State.SUCCEEDED).filter(Q(state__in=Job.ACTIVE) | Q(done__gt=0))
    last_success = jobs.filter(state=Job.State.SUCCEEDED).aggregate(newest=Max("created_at"))["newest"]
    if last_success:
        unfinished = unfinished.exclude(finished_at__lt=last_success)
    return unfinished.exists()


def _get_enrich_jobs(project: Project) -> QuerySet[Job]:
    return project.jobs.filter(kind="enrich")


def _read_hashes(project: Project) -> _AssetHashes:
    statement = """
        SELECT id, decode(sha256, 'hex'), CASE WHEN contrast >= %s THEN decode(phash, 'hex') END, duplicate_group
        FROM assets_asset, jsonb_to_record(metadata -> 'asset')
            AS properties (sha256 text, phash text, contrast float8, duplicate_group int8)
        WHERE project_id = %s AND deleted_at IS NULL AND sha256 IS NOT NULL ORDER BY id
    """
    ids, groups, digests, hashes = array("q"), array("q"), bytearray(), bytearray()
    with closing(stream_rows(statement, [_MIN_CONTRAST, project.pk], ["int8", "bytea", "bytea", "int8"])) as rows:
        for id_, digest, phash, group in rows:
            ids.append(id_)
            groups.append(group or 0)
            digests += digest
            hashes += phash or NO_HASH
    hash_rows = np.frombuffer(hashes, np.uint8).reshape(-1, len(NO_HASH))
    return _AssetHashes(np.asarray(ids), np.frombuffer(digests, "V32"), hash_rows, np.asarray(groups))
