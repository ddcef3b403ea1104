"""The phases of indexing for files that describe many assets: COCO, CVAT, tables and split lists.

They are read one after another, so that it is always the same file that wins an image which two of them label.
"""

import functools
import hashlib
import re
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
from django.db import transaction
from django.db.models import Q, QuerySet
from django.db.models.functions import Substr

from curation.assets.catalogue import extend_classes
from curation.assets.changes import AssetChange
from curation.assets.label_sources import get_prediction_sources
from curation.assets.models import Asset
from curation.core.batching import in_batches, in_weighed_batches
from curation.core.sql import fetch_all, id_array
from curation.formats.annotations import clean_name
from curation.formats.readers import coco, registry, ros_metadata, yolo
from curation.formats.readers.base import SINGLE_ASSET_RANK, TABLE_RANK, InputFile, ParsedFile, Record
from curation.formats.readers.label_signs import describe_unread_labels
from curation.formats.readers.table_files import read_metadata_file
from curation.formats.readers.table_records import NoKeyColumn
from curation.indexing.asset_records import (
    ASSETS_PER_WRITE,
    BOXES_PER_WRITE,
    AssetRecords,
    find_column_renames,
    group_by_asset,
    rename_columns,
)
from curation.indexing.coco_results import build_id_map, parse_results, save_id_map
from curation.indexing.finder import AssetFinder, get_priority_penalty
from curation.indexing.folders import build_suffix_pattern, get_dataset_folder, get_folder, get_uri_range
from curation.indexing.index_run import IndexRun, LabelOwner, ReadResult, has_auxiliary_files
from curation.indexing.models import AuxiliaryFile
from curation.indexing.neighbours import Neighbours, SourceSurroundings
from curation.indexing.yolo_configs import read_configs
from curation.jobs.lease import Lease, job_step
from scenebox import jsontext
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput, Unavailable

_FILES_PER_BATCH = 64
_MAX_ATTEMPTS_PER_FILE = 3
_MAX_NOTES_WITHOUT_ANY_MATCH = 3
_RESULTS_NAME = re.compile("pred|result|detection", re.IGNORECASE)
_UNREAD_MASK = (
    "It looks like a mask, but no indexed image is named like it, and no label file that is used names it. "
    'If it is a photo, index it with include, such as "masks/*.png".'
)
_UNREAD_SEGMENTS = (
    "Its panoptic segments are not read, since no JSON file that is used names it. Where another file labels the image "
    "too, give the panoptic one to import_annotations with a label_source of its own."
)
_HAS_CONTEXT = Q(name_keys__isnull=False) | Q(neighbours__isnull=False)
_KEEP_BOTH_HINT = "To have both, give this one to import_annotations with another label_source."


@job_step("read_label_listings", has_auxiliary_files)
def read_label_files(lease: Lease) -> None:
    """Read YOLO's configs and the JSON and XML files. COCO results wait until the ids of all COCO files are known."""
    run = IndexRun(lease)
    read_configs(run)
    files = _get_unpaired_files(run).filter(uri__iregex=r"\.(json|xml)$").exclude(format=AuxiliaryFile.RESULTS)
    _FileReader(run).read_all(files)


@job_step("read_other_listings", has_auxiliary_files)
def read_remaining_files(lease: Lease) -> None:
    """Read tables, lists and COCO results.

    This runs after the single-asset files, whose labels count before a table's.
    """
    run = IndexRun(lease)
    # Masks that have no image are left out. A reader can use them only as another file's neighbours.
    suffixes = set(registry.get_suffixes()) - set(yolo.CONFIG_SUFFIXES)
    is_bag_metadata = Q(uri__endswith=f"/{ros_metadata.FILE_NAME}")
    files = _get_unpaired_files(run).filter(Q(uri__iregex=build_suffix_pattern(suffixes)) | is_bag_metadata)
    _FileReader(run, reads_results=True).read_all(files)
    for file in _get_unpaired_files(run).filter(_HAS_CONTEXT, read_by_job=lease.job.pk).iterator():
        run.project.auxiliary_files.filter(pk=file.pk).update(context=_build_context(run, file))
    masks = _get_unpaired_files(run).filter(format="", uri__iregex=build_suffix_pattern(registry.get_media_suffixes()))
    for some, problem in ((masks.filter(uri__iregex="panoptic[^/]*/[^/]*$"), _UNREAD_SEGMENTS), (masks, _UNREAD_MASK)):
        some.update(format=AuxiliaryFile.NOTHING, problems=[problem], has_base=True, read_with=run.stamp)


def _get_unpaired_files(run: IndexRun) -> QuerySet[AuxiliaryFile]:
    settled = [AuxiliaryFile.BROKEN, AuxiliaryFile.CONFIG, AuxiliaryFile.AMBIGUOUS, AuxiliaryFile.LINK]
    read_elsewhere = [AuxiliaryFile.CONTAINER, *AuxiliaryFile.OF_DATASETS]
    return run.get_auxiliary_files().filter(asset_id=None).exclude(format__in=[*settled, *read_elsewhere])


def _build_context(run: IndexRun, file: AuxiliaryFile) -> str:
    """Return a text that changes when an asset with one of the file's names arrives, or gains or loses another owner.

    The text is stored, so a change to its form makes the next run read every file again.
    """
    [counts] = fetch_all(
        """
        SELECT count(*), count(other.id)
        FROM assets_asset AS asset
        LEFT JOIN assets_labels AS labels ON labels.asset_id = asset.id AND labels.source = %s AND %s
        LEFT JOIN indexing_companion AS other ON other.id = labels.imported_from AND other.id <> %s
        WHERE asset.project_id = %s AND asset.uri >= %s AND asset.uri < %s
            AND asset.name_key IN (SELECT unnest(name_keys) FROM indexing_companion WHERE id = %s)
        """,
        [GROUND_TRUTH, file.rank is not None, file.pk, run.project.pk, *get_uri_range(file.scope), file.pk],
    )
    id_lists = run.project.coco_ids.count() if file.format == AuxiliaryFile.RESULTS else ""
    return f"{counts} {id_lists}{SourceSurroundings(run).summarize(file)}"


class _FileReader:
    """Reads and applies the multi-asset files whose content or context has changed, in order of priority."""

    def __init__(self, run: IndexRun, reads_results: bool = False) -> None:
        self._run, self._reads_results = run, reads_results
        self._surroundings = SourceSurroundings(run)
        self._has_sidecars = functools.cache(self._check_for_sidecars)

    def read_all(self, files: QuerySet[AuxiliaryFile]) -> None:
        run = self._run
        waiting = files.exclude(read_by_job=run.lease.job.pk)
        waiting = waiting.exclude(~_HAS_CONTEXT, format=AuxiliaryFile.NOTHING, has_base=True, read_with=run.stamp)
        order = sorted((self._get_penalty(uri), uri, pk) for uri, pk in waiting.values_list("uri", "pk").iterator())
        for batch in in_batches(order, _FILES_PER_BATCH):
            rows = files.in_bulk([pk for _, _, pk in batch])
            contents = run.read_small_files([file for file in rows.values() if run.is_unread(file)])
            for penalty, _, pk in batch:
                run.lease.check()
                file = rows.get(pk)
                if file and (run.is_unread(file) or file.context != _build_context(run, file)):
                    # No variable holds the content here, so that `_process` can free it after parsing.
                    self._process(file, penalty, contents.pop(pk) if pk in contents else self._read_alone(file))
            run.lease.checkpoint(None)

    def _read_alone(self, file: AuxiliaryFile) -> ReadResult:
        """Read a file that may be large, and count the attempt in its row first.

        Otherwise a file that needs more memory than there is would kill each worker in turn, and fail the job.
        The mark holds the time at which the job last started, so that an attempt which was cancelled does not count.
        """
        mark = f"!{self._run.lease.job.started_at};"
        attempts = file.context.count(mark)
        if attempts >= _MAX_ATTEMPTS_PER_FILE:
            return InvalidInput("Workers stopped while reading it, probably for want of memory. Split it up.")
        row = self._run.project.auxiliary_files.filter(pk=file.pk)
        row.update(context=mark * (attempts + 1))
        try:
            return self._run.read(file)
        except Unavailable:
            row.update(context=mark * attempts)  # An outage of the storage says nothing about the file.
            raise

    def _get_penalty(self, uri: str) -> int:
        return get_priority_penalty(self._run.project, uri, get_dataset_folder(uri, self._run.source_root))

    def _check_for_sidecars(self, folder: str) -> bool:
        paired = self._run.get_auxiliary_files(folder).exclude(asset_id=None)
        return paired.annotate(name=Substr("uri", len(folder) + 1)).exclude(name__contains="/").exists()

    def _process(self, file: AuxiliaryFile, priority_penalty: int, content: ReadResult) -> None:
        """Parse and apply one file, and save the outcome in its row."""
        run = self._run
        notes: list[str] = []
        finder = AssetFinder(run.project, file.uri, run.source_root)
        neighbours = Neighbours(self._surroundings, run.get_key(file.uri))
        format = AuxiliaryFile.NOTHING
        parsed: ParsedFile | None
        try:
            if isinstance(content, Exception):
                if not isinstance(content, InvalidInput):
                    format = ""  # The content is not at fault, so the next run tries again.
                raise InvalidInput(str(content))
            if file.uri.lower().endswith(".json") and coco.may_be_results(content):
                format = AuxiliaryFile.RESULTS
                if not self._reads_results:
                    run.project.auxiliary_files.filter(pk=file.pk).update(format=format, context="")
                    return
                parsed = parse_results(run.project, file.uri, content, notes, run.options.encoding)
            else:
                parsed = self._parse(file, content, finder, neighbours, notes)
            misread = _read_as_metadata(run, file, content, parsed, finder)
            del content
            if parsed:
                format = parsed.format
                _apply_file(run, file, priority_penalty, parsed, misread, finder, notes)
        except InvalidInput as error:
            notes.append(str(error))
        run.mark_read(file, format, notes)
        has_names = bool(finder.name_keys) or format == AuxiliaryFile.RESULTS
        file.name_keys = list(finder.name_keys) if has_names else None
        file.scope, file.context, file.neighbours = finder.scope, "", neighbours.to_json()
        file.save(update_fields=[*run.READ_FIELDS, "scope", "name_keys", "context", "neighbours"])

    def _parse(
        self, file: AuxiliaryFile, content: bytes, finder: AssetFinder, neighbours: Neighbours, notes: list[str]
    ) -> ParsedFile | None:
        """Return the parsed file, or None if it does not describe assets."""
        path, options = self._run.get_key(file.uri), self._run.options
        given = InputFile(path, content, notes, options, neighbours, count_matches=finder.count_found)
        fault = ""
        try:
            if parsed := registry.read_file(given):
                return parsed
        except InvalidInput as error:
            names_nothing = isinstance(error, NoKeyColumn) and given.suffix in (".txt", ".json")
            if not (names_nothing or (given.suffix == ".txt" and not given.is_text)):
                raise
            fault = "" if names_nothing else str(error)
        # Sources are full of settings and notes, which are only counted.
        is_yolo = given.suffix == ".txt" and yolo.has_label_rows(content)
        if is_yolo or (given.suffix == ".json" and self._has_sidecars(get_folder(file.uri))):
            notes[:] = [str(registry.Unpaired())]
        else:
            suspicion = describe_unread_labels(given)
            notes[:] = [f"{suspicion} {fault}".strip()] if suspicion else []
        return None


def _read_as_metadata(
    run: IndexRun, file: AuxiliaryFile, content: bytes, parsed: ParsedFile | None, finder: AssetFinder
) -> dict[str, Record]:
    """Return, by name, the rows of a file of labels that a version without a history took for metadata."""
    if file.has_base or file.rank or not parsed or not any(record.labels for record in parsed.records):
        return {}
    if parsed.format in ("createml", "label_studio", "csv", "json", "parquet") and file.metadata_hashes:
        with suppress(InvalidInput):
            given = InputFile(run.get_key(file.uri), content, count_matches=finder.count_found)
            return {record.name: record for record in read_metadata_file(given, parsed.key).records}
    return {}


def _apply_file(
    run: IndexRun,
    file: AuxiliaryFile,
    priority_penalty: int,
    parsed: ParsedFile,
    misread: dict[str, Record],
    finder: AssetFinder,
    notes: list[str],
) -> None:
    """Write what a parsed file says to its assets, and remember that for the next run."""
    rank = parsed.rank
    parsed, matches = finder.find_assets(parsed, notes)
    if parsed.format == "coco":
        save_id_map(run.project, file.uri, build_id_map(parsed, matches))
    unmatched_notes: list[str] = []
    groups, unmatched = group_by_asset(parsed, matches, unmatched_notes)
    if not groups and unmatched > _MAX_NOTES_WITHOUT_ANY_MATCH:
        notes.append(f"None of the {unmatched:,} files that it names is there.")
        del unmatched_notes[_MAX_NOTES_WITHOUT_ANY_MATCH:]
    notes += unmatched_notes

    label_source = _choose_label_source(run, file, parsed)
    file.rank = None
    if label_source == GROUND_TRUTH and any(record.labels for record in parsed.records):
        file.rank = rank + priority_penalty
    file.save(update_fields=["rank"])

    old_hashes = dict(np.frombuffer(file.metadata_hashes or b"", "<i8").reshape(-1, 2).tolist())
    is_unchanged = file.format not in ("", AuxiliaryFile.RESULTS)
    spare_source, no_fields = _to_label_source(parsed.spare_label_source) or None, _hash_metadata({})
    kept_count = 0
    lost_to: Counter[str] = Counter()
    renames = find_column_renames(run.project, parsed)
    if any(group.records[0].labels for group in groups) and label_source not in get_prediction_sources(run.project):
        extend_classes(run.project, (clean_name(label, "label") for label in parsed.classes))
    for batch in in_weighed_batches(groups, ASSETS_PER_WRITE, AssetRecords.weigh, BOXES_PER_WRITE):
        better_owners = _find_better_owners(run, file, batch)
        lost_to.update(_describe_owner(run, owner) for owner in better_owners.values())
        name_takers = run.fetch_name_takers([group.asset.id for group in batch]) if is_unchanged else set()
        kept_count += len(name_takers)
        changes = {}
        for group in batch:
            has_lost = group.asset.id in better_owners
            source = spare_source if has_lost else label_source
            change = rename_columns(group.build_change(parsed, source, notes), renames)
            if (row := misread.get(group.records[0].name)) and old_hashes.get(group.asset.id, no_fields) != no_fields:
                change.misread = row.metadata()
            change.imported, change.imported_from = True, file.pk
            if has_lost:
                change.defaults = {}
            change.metadata_is_old = change.labels_are_old = group.asset.id in name_takers
            changes[group.asset.id] = change
        writes = [*_recover_bases(changes, old_hashes), *changes.values()]
        with transaction.atomic():
            notes += [f"{run.get_key(uri)}: {reason}" for uri, reason in run.write(writes).items()]
            run.lease.checkpoint(None)
    for owner, count in lost_to.items():
        result = (
            f"so these labels go to the label source {spare_source!r}."
            if spare_source
            else f"which is used. {_KEEP_BOTH_HINT}"
        )
        notes.append(f"{count:,} of its images are labelled by {owner} too, {result}")
    if kept_count:
        notes.append(
            f"{kept_count:,} of its images have taken other assets' names, and keep their own labels and fields."
        )
    old_ids = {*old_hashes, *np.frombuffer(file.packed_asset_ids or b"", "<i8").tolist()}
    new_ids = [group.asset.id for group in groups]
    with transaction.atomic():
        _release_assets(run, file, old_ids.difference(new_ids), is_unchanged, notes)
        file.packed_asset_ids, file.metadata_hashes = np.array(new_ids, "<i8").tobytes(), None
        file.save(update_fields=["packed_asset_ids", "metadata_hashes"])
        run.lease.checkpoint(None)


def _choose_label_source(run: IndexRun, file: AuxiliaryFile, parsed: ParsedFile) -> str:
    """Return the label source for the file's labels. Predictions get one named like their file, never ground truth."""
    *_, folder, name = file.uri.split("/")
    holds_predictions = parsed.holds_predictions or (parsed.is_all_scored and _RESULTS_NAME.search(name))
    if not holds_predictions:
        return parsed.label_sources[0] if len(parsed.label_sources) == 1 else GROUND_TRUTH
    stem = name.rpartition(".")[0]
    if run.project.auxiliary_files.filter(uri__endswith=f"/{name}").exclude(pk=file.pk).exists():
        stem = f"{folder}/{stem}"
    return _to_label_source(stem) or "predictions"


def _to_label_source(name: str) -> str:
    """Return a file's name as that of a label source of its own, or "" if it cannot be one."""
    return "" if name.strip() == GROUND_TRUTH else "_".join(name.split())[-200:]


def _find_better_owners(run: IndexRun, file: AuxiliaryFile, batch: list[AssetRecords]) -> dict[int, LabelOwner]:
    """Return, by asset id, the other files whose labels win against this file's."""
    if not file.rank:
        return {}
    claim = LabelOwner(file.rank, file.uri, file.pk)
    owners = run.fetch_label_owners([group.asset.id for group in batch], GROUND_TRUTH)
    return {asset_id: owner for asset_id, owner in owners.items() if owner.file_id != file.pk and owner < claim}


def _describe_owner(run: IndexRun, owner: LabelOwner) -> str:
    is_single_asset_file = SINGLE_ASSET_RANK <= owner.rank < TABLE_RANK
    return f"their own .{owner.suffix} files" if is_single_asset_file else run.get_key(owner.uri)


def _recover_bases(changes: dict[int, AssetChange], old_hashes: dict[int, int]) -> list[AssetChange]:
    """Work out what a file said before bases were kept, from the hash that was stored for each asset.

    A change with that hash is marked as old. If instead the asset's own values have it, nobody has edited them, and
    one of the returned changes makes them the base.
    """
    differing = {}
    for asset_id in changes.keys() & old_hashes.keys():
        if _hash_metadata(changes[asset_id].metadata) == old_hashes[asset_id]:
            changes[asset_id].metadata_is_old = True
        else:
            differing[asset_id] = changes[asset_id]
    bases = []
    for asset_id, metadata in Asset.including_trash.filter(pk__in=differing).values_list("pk", "metadata"):
        change = differing[asset_id]
        values = {key: metadata[key] for key in change.metadata if key in metadata}
        if _hash_metadata(values) == old_hashes[asset_id]:
            base = AssetChange(change.uri, metadata=values, metadata_is_old=True)
            base.imported, base.imported_from = True, change.imported_from
            bases.append(base)
    return bases


def _hash_metadata(metadata: dict[str, Any]) -> int:
    digest = hashlib.blake2b(jsontext.dumps(metadata, sort_keys=True), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def _release_assets(
    run: IndexRun, file: AuxiliaryFile, asset_ids: set[int], is_unchanged: bool, notes: list[str]
) -> None:
    """Give up the assets that the file no longer names.

    If the file has changed, they keep its labels. If it has not, its names now mean other assets, so these had its
    labels by mistake and lose them.
    """
    rows = fetch_all(
        """
        UPDATE assets_labels AS labels SET imported_from = 0 FROM assets_asset AS asset
        WHERE asset.id = ANY(%s::bigint[]) AND labels.asset_id = asset.id AND imported_from = %s
        RETURNING asset.uri, labels.source
        """,
        [id_array(asset_ids), file.pk],
    )
    if rows and not is_unchanged:
        notes.append(f"{len(rows):,} assets are no longer in it. They keep the labels that it gave them.")
        return
    changes = (
        AssetChange(uri, remove=["split"], imported=True, imported_from=file.pk, withdraw=[source])
        for uri, source in rows
    )
    for batch in in_batches(changes, ASSETS_PER_WRITE):
        run.write(batch)
