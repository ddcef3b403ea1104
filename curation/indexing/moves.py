"""Finds the originals that have been moved or renamed, by their digests, and gives their assets the new addresses.

Whether a file is a copy or a moved original is known only when the whole folder has been listed. The scan therefore
holds back each file that has an existing asset's content or replaces one. All other files are written at once.
"""

import functools
import uuid
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from django.db import transaction
from django.db.models import Q

from curation import storage
from curation.assets.changes import AssetChange
from curation.assets.models import Asset, Labels
from curation.assets.probing import map_in_threads, reader_thread_count
from curation.assets.sources import StorageResolver
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.core.sql import copy_rows, execute, fetch_all, fetch_ids
from curation.indexing.asset_records import ASSETS_PER_WRITE
from curation.indexing.folders import get_folder, get_uri_range
from curation.indexing.index_run import IndexRun
from curation.indexing.models import HeldFile
from curation.jobs.lease import MAX_PROBLEMS_IN_ERROR, Lease, job_step
from scenebox import jsontext
from scenebox.errors import NotFound, SceneBoxError, name_some


class _Original(NamedTuple):
    """Where an asset's file was."""

    asset_id: int
    root: str
    uri: str


def select_possible_moves(run: IndexRun, changes: Sequence[AssetChange], digests: dict[str, str | None]) -> set[str]:
    """Return the URIs of the probed files that must be held back. `digests` has those of the existing assets."""
    found = {change.uri: change.properties["sha256"] for change in changes if change.properties}
    held = {uri for uri, digest in found.items() if digests.get(uri) not in (None, digest)}
    if new := [uri for uri in found if uri not in digests]:
        known = _fetch_digest_prefixes(run.project.pk, run.lease.job.change_key)
        prefixes = [int(found[uri][:8], 16) for uri in new]
        is_known = np.searchsorted(known, prefixes, "left") < np.searchsorted(known, prefixes, "right")
        held.update(uri for uri, has_twin in zip(new, is_known, strict=True) if has_twin)
    return held


@functools.lru_cache(maxsize=2)
def _fetch_digest_prefixes(project_id: int, change_key: uuid.UUID) -> np.ndarray:
    """Return the first 32 bits of the digests of the assets from before a job, in order.

    Each worker reads them once for a job. An index on the digest would instead slow down every write of metadata.
    """
    statement = """
        SELECT ('x' || left(metadata #>> '{asset,sha256}', 8))::bit(32)::bigint FROM assets_asset
        WHERE project_id = %s AND created_by_change IS DISTINCT FROM %s AND metadata -> 'asset' ? 'sha256'
    """
    return fetch_ids(statement, [project_id, change_key])


def hold_files(run: IndexRun, changes: Sequence[AssetChange], existing: dict[str, str | None]) -> None:
    """Store the changes for `follow_moves`. `existing` has the URIs that assets have."""
    if changes:
        copy_rows(
            "indexing_heldfile (job_id, uri, digest, change, replaces)",
            (
                (run.lease.job.pk, change.uri, change.properties["sha256"], _to_text(change), change.uri in existing)
                for change in changes
            ),
        )


def _to_text(change: AssetChange) -> str:
    return jsontext.dumps(change.to_payload()).decode()


@job_step("follow_moves", lambda job: bool(job.result.get("missing")) or job.held_files.exists())
def follow_moves(lease: Lease) -> None:
    """Match the held files with assets, move those, and then write the other files.

    The payload is None until the files are matched. Then it has the last URI written of each of the two kinds.
    """
    run = IndexRun(lease)
    held = lease.job.held_files.defer("twin_ids").order_by("uri")
    if not held.exists():
        if lease.job.result.get("missing"):
            _report_missing_twins(run)
        return
    last = lease.payload
    if last is None:
        last = {"moved": "", "other": ""}
        _match_files(run)
        with transaction.atomic():
            _update_coco_ids(run)
            _invalidate_label_files(run)
            lease.checkpoint(last)
    for kind, write, files in (
        ("moved", _move_assets, held.exclude(asset_id=None)),
        ("other", _write_other_files, held.filter(asset_id=None)),
    ):
        while batch := list(files.filter(uri__gt=last[kind])[:ASSETS_PER_WRITE]):
            last[kind] = batch[-1].uri
            with transaction.atomic():
                write(run, batch)
                lease.checkpoint(last)
    _invalidate_label_files(run)
    # The scan has counted the moved assets as missing.
    missing = run.get_assets().filter(metadata__asset__missing=True).count()
    lease.conclude(missing=missing)
    if missing:
        _report_missing_twins(run)


def _match_files(run: IndexRun) -> None:
    """Note on each held file the asset whose original it is, where that is certain."""
    job = run.lease.job
    execute("ANALYZE indexing_heldfile")  # The table was empty a moment ago, and plans for that would take hours.
    execute(
        """
        UPDATE indexing_heldfile AS held SET twin_ids = twins.ids FROM (
            SELECT first.id, array_agg(asset.id) AS ids
            FROM (SELECT min(id) AS id, digest FROM indexing_heldfile WHERE job_id = %s GROUP BY digest) AS first
            JOIN assets_asset AS asset ON asset.project_id = %s AND asset.metadata #>> '{asset,sha256}' = first.digest
            GROUP BY first.id
        ) AS twins WHERE held.id = twins.id
        """,
        [job.pk, run.project.pk],
    )
    with_twins = job.held_files.exclude(twin_ids=None).order_by("digest").values_list("digest", "twin_ids")
    after = ""
    while twin_ids := {digest: ids or [] for digest, ids in with_twins.filter(digest__gt=after)[:ASSETS_PER_WRITE]}:
        run.lease.check()
        after = max(twin_ids)
        departed = _find_departed(run, [asset_id for ids in twin_ids.values() for asset_id in ids])
        uris_by_digest = defaultdict(list)
        for digest, uri in job.held_files.filter(digest__in=twin_ids).values_list("digest", "uri"):
            uris_by_digest[digest].append(uri)
        matches: dict[str, int] = {}
        for digest, ids in twin_ids.items():
            old = {departed[asset_id].uri: asset_id for asset_id in ids if asset_id in departed}
            pairs = pair_by_path(list(old), uris_by_digest[digest])
            matches |= {new_uri: old.pop(old_uri) for new_uri, old_uri in pairs.items()}
            if old and (unmatched := sorted(set(uris_by_digest[digest]) - pairs.keys())):
                _report_ambiguity(run, sorted(old), unmatched)
        execute(
            """
            UPDATE indexing_heldfile AS held SET asset_id = found.asset_id
            FROM unnest(%s::text[], %s::bigint[]) AS found (uri, asset_id) WHERE job_id = %s AND held.uri = found.uri
            """,
            [list(matches), list(matches.values()), job.pk],
        )


def _find_departed(run: IndexRun, asset_ids: list[int]) -> dict[int, _Original]:
    """Return, by id, those of the assets whose file has vanished or has other content now."""
    departed = {}
    for batch in in_batches(asset_ids, 2 * ASSETS_PER_WRITE):
        rows = Asset.including_trash.filter(pk__in=batch).values_list(
            "pk", "source__uri", "uri", "metadata__asset__sha256", "version_id", "fingerprint"
        )
        files = {uri: (root, storage.get_file_uri(uri, version_id)) for _, root, uri, _, version_id, _ in rows}
        held = dict(run.lease.job.held_files.filter(uri__in=files).values_list("uri", "digest"))
        vanished = _find_vanished(run, list({file for uri, file in files.items() if uri not in held}))
        containers = run.get_auxiliary_files().filter(uri__in={file for uri, (_, file) in files.items() if file != uri})
        listed = dict(containers.values_list("uri", "fingerprint"))
        for asset_id, root, uri, digest, _, fingerprint in rows:
            file = files[uri][1]
            # A member has left its container if this job has not found it there.
            is_gone = file in vanished or listed.get(file, fingerprint) != fingerprint
            if held[uri] != digest if uri in held else is_gone:
                departed[asset_id] = _Original(asset_id, root, uri)
    return departed


def _find_vanished(run: IndexRun, roots_and_uris: list[tuple[str, str]]) -> set[str]:
    """Return the URIs at which there is certainly no file. A storage that fails or refuses gives no certainty."""
    resolver = StorageResolver(run.project.pk)
    storages = {root: resolver.open(root) for root, _ in roots_and_uris}

    def is_vanished(root_and_uri: tuple[str, str]) -> bool:
        root, uri = root_and_uri
        try:
            storages[root].stat(storage.relative_to(root, uri))
        except SceneBoxError as error:
            return isinstance(error, NotFound)
        # A folder may have been moved, and have left a link in its place.
        return not storage.is_bucket(uri) and storage.canonical_file(uri) != uri

    answers = map_in_threads(is_vanished, roots_and_uris, reader_thread_count(storages, 0))
    return {uri for (_, uri), answer in zip(roots_and_uris, answers, strict=True) if answer}


def pair_by_path(old_uris: Sequence[str], new_uris: Sequence[str]) -> dict[str, str]:
    """Map new addresses of identical files to their old ones, where a part of the path singles out both."""
    old = {uri: tuple(uri.split("/")) for uri in old_uris}
    new = {uri: tuple(uri.split("/")) for uri in new_uris}
    pairs: dict[str, str] = {}
    for key in _iter_path_keys(max(map(len, [*old.values(), *new.values()]), default=0)):
        if not old or not new or len(old) == len(new) == 1:
            break
        old_groups, new_groups = _group_uris(old, key), _group_uris(new, key)
        for value, uris in new_groups.items():
            if len(uris) == len(old_groups.get(value, ())) == 1:
                pairs[uris[0]] = old_groups[value][0]
                del new[uris[0]], old[old_groups[value][0]]
    if len(old) == len(new) == 1:
        pairs[next(iter(new))] = next(iter(old))
    return pairs


_PathKey = Callable[[tuple[str, ...]], Hashable]


def _iter_path_keys(depth: int) -> Iterator[_PathKey]:
    """Yield ever shorter ends of a path, and then its name with ever shorter beginnings."""
    for length in range(depth, 0, -1):
        yield functools.partial(lambda count, parts: parts[-count:], length)
    for length in range(depth - 1, 0, -1):
        yield functools.partial(lambda count, parts: (parts[:count], parts[-1]), length)


def _group_uris(parts_by_uri: dict[str, tuple[str, ...]], key: _PathKey) -> dict[Hashable, list[str]]:
    groups = defaultdict(list)
    for uri, parts in parts_by_uri.items():
        groups[key(parts)].append(uri)
    return groups


def _report_ambiguity(run: IndexRun, old_uris: list[str], new_uris: list[str]) -> None:
    old, new = (name_some(list(map(run.shorten, uris)), most=3) for uris in (old_uris, new_uris))
    run.lease.problem(
        run.get_key(new_uris[0]),
        f"The move is ambiguous: the same content has left {old} and appeared at {new}. "
        "No asset was moved, so labels and sets stay with the old ones.",
    )


def _report_missing_twins(run: IndexRun) -> None:
    """Name the missing assets whose content an earlier run has indexed elsewhere, as a copy."""
    job = run.lease.job
    for uri, twin in fetch_all(
        """
        SELECT lost.uri, twins.uri FROM assets_asset AS lost JOIN (
            SELECT metadata #>> '{asset,sha256}' AS digest, min(uri) AS uri FROM assets_asset
            WHERE project_id = %s AND deleted_at IS NULL AND NOT metadata -> 'asset' ? 'missing'
                AND created_by_change IS DISTINCT FROM %s
            GROUP BY 1
        ) AS twins ON twins.digest = lost.metadata #>> '{asset,sha256}'
        WHERE lost.project_id = %s AND lost.uri >= %s AND lost.uri < %s AND lost.deleted_at IS NULL
            AND lost.metadata -> 'asset' ? 'missing'
        ORDER BY lost.uri LIMIT %s
        """,
        [run.project.pk, job.change_key, run.project.pk, *get_uri_range(run.folder), MAX_PROBLEMS_IN_ERROR],
    ):
        reason = f"It is missing, and its copy {run.shorten(twin)} is an asset of its own, so a move is ambiguous."
        run.lease.problem(run.get_key(uri), f"{reason} Its labels and sets stay with it.")


def _update_coco_ids(run: IndexRun) -> None:
    """Give the stored ids of COCO files the addresses that their images are about to get."""
    if not run.lease.job.held_files.exclude(asset_id=None).exists():
        return
    for coco_ids in run.project.coco_ids.iterator(1):
        statement = """
            SELECT asset.uri, held.uri
            FROM assets_asset AS asset JOIN indexing_heldfile AS held ON held.asset_id = asset.id
            WHERE held.job_id = %s AND asset.project_id = %s AND asset.uri = ANY(%s::text[])
        """
        if moved := dict(fetch_all(statement, [run.lease.job.pk, run.project.pk, list(coco_ids.images.values())])):
            coco_ids.images = {image_id: moved.get(uri, uri) for image_id, uri in coco_ids.images.items()}
            coco_ids.save(update_fields=["images"])


def _invalidate_label_files(run: IndexRun) -> None:
    """Have the multi-asset files read again that hold one of the names which the moving assets have at present."""
    execute(
        """
        UPDATE indexing_companion SET context = '' WHERE id IN (
            SELECT file.id FROM indexing_companion AS file, unnest(file.name_keys) AS key
            WHERE file.project_id = %s AND key IN (
                SELECT name_key FROM assets_asset AS asset JOIN indexing_heldfile AS held ON held.asset_id = asset.id
                WHERE held.job_id = %s
            )
        )
        """,
        [run.project.pk, run.lease.job.pk],
    )


def _move_assets(run: IndexRun, files: list[HeldFile]) -> None:
    by_id = {file.asset_id: file for file in files if file.asset_id}
    _vacate(run, files)
    moving = Asset.including_trash.filter(pk__in=by_id).values_list("pk", "source__uri", "uri")
    originals = [_Original(*row) for row in moving]
    changes = []
    for asset_id, _, old_uri in originals:
        change = _load_change(by_id[asset_id])
        change.uri, change.move_to = old_uri, change.uri
        changes.append(change)
    written = write_assets(run.project, changes, run.lease.job.pk, run.is_gone)
    _release_label_files(run, originals)
    run.lease.count(moved=len(changes), annotations=written.annotations)


def _vacate(run: IndexRun, files: list[HeldFile]) -> None:
    """Give the assets that still have these files' URIs a hidden address, at which they count as missing.

    Those that have moved too, as in a swap, go on from there when their turn comes.
    """
    arriving = {file.uri: file.asset_id for file in files}
    rows = Asset.including_trash.filter(project=run.project, uri__in=arriving).values_list("pk", "uri")
    occupants = {asset_id: uri for asset_id, uri in rows if asset_id != arriving[uri]}
    if not occupants:
        return
    moving = set(run.lease.job.held_files.filter(asset_id__in=occupants).values_list("asset_id", flat=True))
    changes = []
    for asset_id, uri in occupants.items():
        hidden = f"{get_folder(uri)}.replaced-{asset_id}-{uri.rpartition('/')[2][-100:]}"
        changes.append(AssetChange(uri, move_to=hidden, properties={"missing": True}))
        if asset_id not in moving:
            reason = f"Another asset's file was moved over it. It is missing, and is kept as {run.get_key(hidden)}."
            run.lease.problem(run.get_key(uri), reason)
    write_assets(run.project, changes)


def _release_label_files(run: IndexRun, originals: list[_Original]) -> None:
    """Free the moved assets' labels from their files, so that whichever file names them now takes over.

    No scan of this folder would notice that the files at an old place outside it are gone, so that is checked here.
    """
    ids = [old.asset_id for old in originals]
    imported = Labels.objects.filter(asset__in=ids, imported_from__gt=0)
    if roots := {old.root for old in originals if not old.uri.startswith(run.folder)}:
        related = Q(asset_id__in=ids) | Q(pk__in=list(imported.values_list("imported_from", flat=True)))
        uris = run.project.auxiliary_files.filter(related).values_list("uri", flat=True)
        addresses = [(root, uri) for uri in uris for root in roots if storage.contains(root, uri)]
        run.project.auxiliary_files.filter(uri__in=_find_vanished(run, addresses)).delete()
    imported.update(imported_from=0)


def _write_other_files(run: IndexRun, files: list[HeldFile]) -> None:
    written = write_assets(run.project, list(map(_load_change, files)), run.lease.job.pk, run.is_gone)
    unchanged = len(files) - written.added - written.updated
    run.lease.count(added=written.added, updated=written.updated, unchanged=unchanged, annotations=written.annotations)


def _load_change(file: HeldFile) -> AssetChange:
    change = AssetChange.from_payload(jsontext.loads(file.change))
    change.metadata_is_old = False  # That was true of the asset that had the address before.
    return change
