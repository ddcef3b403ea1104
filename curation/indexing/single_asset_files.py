"""The phases of indexing for files that each describe one asset: VOC's XML, YOLO's rows, and sidecars.

Such a file is first paired with the asset that it is named after. A later phase reads it.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from django.db.models import Q, QuerySet

from curation.assets.catalogue import extend_classes
from curation.assets.changes import AssetChange
from curation.core.batching import in_batches
from curation.formats.readers import registry, sidecars
from curation.formats.readers.base import SINGLE_ASSET_RANK, InputFile, ParsedFile
from curation.formats.readers.yolo import YoloConfig, may_be_config
from curation.indexing.asset_records import AssetRecords
from curation.indexing.finder import fetch_candidates_by_id, pair_files
from curation.indexing.folders import build_suffix_pattern
from curation.indexing.index_run import (
    NAME_TAKEN_NOTE,
    IndexRun,
    LabelOwner,
    ReadResult,
    has_auxiliary_files,
    save_files,
)
from curation.indexing.matching import NO_ASSET, Candidate, NoMatch
from curation.indexing.models import AuxiliaryFile
from curation.indexing.neighbours import Neighbours, SourceSurroundings
from curation.indexing.yolo_configs import ConfigFinder
from curation.jobs.lease import Lease, job_step
from scenebox import jsontext
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput

_FILES_PER_CHUNK = 500
_MASKED_ASSETS_PER_CHUNK = 50
"""A chunk holds all its annotations at once, and those of one mask can take a megabyte."""


@job_step("plan_pairing", has_auxiliary_files)
def plan_pairing(lease: Lease) -> None:
    lease.spawn(pair_with_assets, list(_split_into_ranges(_get_pairable_files(IndexRun(lease)), "uri")))


@job_step("pair_companions")
def pair_with_assets(lease: Lease) -> None:
    """Record the asset of each file, without reading it. A file without an asset is left to the multi-asset phases."""
    run = IndexRun(lease)
    files = [file for file in _get_pairable_files(run).filter(uri__range=lease.payload) if not _is_class_list(file.uri)]
    changed = []
    for file, match in zip(files, pair_files(run.project, [file.uri for file in files]), strict=True):
        before = (file.asset_id, file.format, file.problems)
        asset_id = match.id if isinstance(match, Candidate) else None
        if asset_id and file.asset_id and asset_id != file.asset_id:
            # The format stays, since it tells the next phase that the content is unchanged.
            file.asset_id, file.context, file.has_base = asset_id, "", True
        elif asset_id != file.asset_id or (match is NO_ASSET and file.format == AuxiliaryFile.AMBIGUOUS):
            file.asset_id, file.format, file.problems = asset_id, "", []
        if isinstance(match, NoMatch) and match is not NO_ASSET:
            file.format, file.problems = AuxiliaryFile.AMBIGUOUS, [match.reason]
        if before != (file.asset_id, file.format, file.problems):
            changed.append(file)
    with lease.finishing():
        save_files(changed)


@job_step("plan_sidecars", has_auxiliary_files)
def plan_paired_reads(lease: Lease) -> None:
    """Spawn chunks by ranges of asset ids, so that one chunk sees all the files that compete for an asset."""
    paired = IndexRun(lease).get_auxiliary_files().exclude(asset_id=None)
    has_masks = paired.filter(uri__iregex=build_suffix_pattern(registry.get_media_suffixes())).exists()
    size = _MASKED_ASSETS_PER_CHUNK if has_masks else _FILES_PER_CHUNK
    lease.spawn(read_paired_files, list(_split_into_ranges(paired, "asset_id", size)))


@job_step("read_sidecars")
def read_paired_files(lease: Lease) -> None:
    """Read and apply the paired files whose content or context has changed."""
    run = IndexRun(lease)
    files = list(run.get_auxiliary_files().filter(asset_id__range=lease.payload).order_by("uri"))
    assets = fetch_candidates_by_id(run.project, {file.asset_id or 0 for file in files})
    asset_by_file = {file.pk: assets[file.asset_id or 0] for file in files}
    configs = ConfigFinder.load(run.project, [file.uri for file in files] + [asset.uri for asset in assets.values()])
    owners = run.fetch_label_owners(list(assets), GROUND_TRUTH)
    surroundings = SourceSurroundings(run)
    contexts = _ContextBuilder(configs, owners, surroundings)
    stale = [
        file for file in files if run.is_unread(file) or file.context != contexts.build(file, asset_by_file[file.pk])
    ]
    # A new file may take a mask's place, and the mask must then move to its spare label source in this same run.
    contested = {file.asset_id for file in stale if not file.format}
    stale += [file for file in files if file.format == "masks" and file.asset_id in contested and file not in stale]
    name_takers = run.fetch_name_takers(list(assets))

    contents = run.read_small_files(stale)
    changes: dict[int, AssetChange] = {}
    notes_by_file: dict[int, list[str]] = {file.pk: [] for file in stale}
    spare_sources: dict[int, str] = {}
    class_lists: dict[tuple[str, ...], None] = {}
    for file in stale:
        lease.check()
        asset, notes = asset_by_file[file.pk], notes_by_file[file.pk]
        content = contents.pop(file.pk) if file.pk in contents else run.read(file)
        is_unchanged = bool(file.format)
        was_metadata = not file.has_base and file.rank is None and bool(file.context)
        neighbours = Neighbours(surroundings, run.get_key(file.uri))
        if parsed := _parse_file(run, file, asset, content, configs, neighbours, notes):
            label_source = parsed.label_sources[0] if parsed.label_sources else GROUND_TRUTH
            change = changes[file.pk] = AssetRecords(asset, parsed.records).build_change(parsed, label_source, notes)
            change.imported, change.imported_from = True, file.pk
            change.metadata_is_old = is_unchanged and not file.has_base
            if is_unchanged and asset.id in name_takers:
                change.metadata_is_old = change.labels_are_old = True
                notes.append(NAME_TAKEN_NOTE)
            file.rank = parsed.rank if GROUND_TRUTH in change.labels else None
            spare_sources[file.pk] = parsed.spare_label_source
            class_lists[tuple(parsed.classes)] = None
        if was_metadata and (file.lists_many or file.format == "labelme") and isinstance(content, bytes):
            change = changes.setdefault(file.pk, AssetChange(asset.uri, imported=True, imported_from=file.pk))
            change.misread = _read_as_sidecar(file, content)
        file.neighbours = neighbours.to_json()
    with_labels = [file for file in stale if file.rank and file.pk in changes]
    for file in sorted(with_labels, key=lambda file: (file.rank, file.uri)):
        _claim_labels(run, file, changes[file.pk], owners, spare_sources[file.pk], notes_by_file[file.pk])
    if labels := [label for class_list in class_lists for label in class_list]:
        extend_classes(run.project, labels)

    with lease.finishing():
        refused = run.write(list(changes.values()))
        for file in stale:
            asset, notes = asset_by_file[file.pk], notes_by_file[file.pk]
            if asset.uri in refused:
                notes.append(refused[asset.uri])
            run.mark_read(file, file.format, notes)
            file.context = contexts.build(file, asset)
            if file.lists_many:  # Unpairing the file hands it to the next phase.
                file.asset_id, file.format, file.read_by_job = None, "", None
        save_files(stale)


def _get_pairable_files(run: IndexRun) -> QuerySet[AuxiliaryFile]:
    files = run.get_auxiliary_files().filter(uri__iregex=build_suffix_pattern(registry.get_single_asset_suffixes()))
    # Other readers or options may make something of a file that nothing was made of.
    is_outdated = Q(format=AuxiliaryFile.NOTHING) & ~Q(read_with=run.stamp)
    return files.filter(Q(lists_many=False) | is_outdated).exclude(
        format__in=[AuxiliaryFile.BROKEN, AuxiliaryFile.LINK, *AuxiliaryFile.OF_DATASETS]
    )


def _is_class_list(uri: str) -> bool:
    return uri.lower().endswith(".txt") and may_be_config(uri)


def _split_into_ranges(
    files: QuerySet[AuxiliaryFile], column: str, size: int = _FILES_PER_CHUNK
) -> Iterator[list[object]]:
    """Yield the first and last value of the column for each chunk."""
    values = files.order_by(column).values_list(column, flat=True).distinct()
    return ([batch[0], batch[-1]] for batch in in_batches(values.iterator(10_000), size))


def _find_config(file: AuxiliaryFile, asset: Candidate, configs: ConfigFinder) -> YoloConfig | None:
    return configs.find(file.uri, asset.uri) if file.uri.lower().endswith(".txt") else None


class _ContextBuilder:
    """Summarizes all besides its content that decides what a file does: its asset's size, owner and neighbours.

    The text is stored, so a change to its form makes the next run read every file again.
    """

    def __init__(self, configs: ConfigFinder, owners: dict[int, LabelOwner], surroundings: SourceSurroundings) -> None:
        self._configs, self._owners, self._surroundings = configs, owners, surroundings
        self._digests: dict[int, str] = {}

    def build(self, file: AuxiliaryFile, asset: Candidate) -> str:
        size = asset.size if file.rank else ""
        owner = self._owners.get(asset.id) if file.rank else None
        around = self._digest_class_names(file, asset) + self._surroundings.summarize(file)
        return f"{size} {owner.file_id if owner else None} {around}"

    def _digest_class_names(self, file: AuxiliaryFile, asset: Candidate) -> str:
        try:
            config = _find_config(file, asset, self._configs)
        except InvalidInput:
            return "disputed"
        if id(config) not in self._digests:
            content = jsontext.dumps([config.names, config.keypoint_shape] if config else None, sort_keys=True)
            self._digests[id(config)] = hashlib.sha256(content).hexdigest()[:16]
        return self._digests[id(config)]


def _parse_file(
    run: IndexRun,
    file: AuxiliaryFile,
    asset: Candidate,
    content: ReadResult,
    configs: ConfigFinder,
    neighbours: Neighbours,
    notes: list[str],
) -> ParsedFile | None:
    """Parse the file and set its row's format. Return None if it is faulty, or turns out to describe many assets."""
    file.format, file.rank = AuxiliaryFile.NOTHING, None
    if isinstance(content, Exception):
        if not isinstance(content, InvalidInput):
            file.format = ""  # The content is not at fault, so the next run tries again.
        notes.append(str(content))
        return None
    try:
        config = _find_config(file, asset, configs)
        parsed = registry.read_file(
            InputFile(
                run.get_key(file.uri), content, notes, run.options, neighbours, is_paired=True, yolo_config=config
            )
        )
    except InvalidInput as error:
        notes.append(str(error))
        return None
    file.lists_many = parsed is None
    file.format = parsed.format if parsed else ""
    return parsed


def _read_as_sidecar(file: AuxiliaryFile, content: bytes) -> dict[str, Any] | None:
    """Return the fields that versions without a history made of a JSON file of labels, such as LabelMe's."""
    if file.uri.lower().endswith(".json"):
        with suppress(InvalidInput):
            return sidecars.read_file(InputFile(file.uri, content)).records[0].metadata()
    return None


def _claim_labels(
    run: IndexRun,
    file: AuxiliaryFile,
    change: AssetChange,
    owners: dict[int, LabelOwner],
    spare_source: str,
    notes: list[str],
) -> None:
    """Make the file the owner of its asset's labels or, if a better file is, move or drop those of its change."""
    claim = LabelOwner(file.rank or 0, file.uri, file.pk)
    owner = owners.get(file.asset_id or 0)
    if owner and owner.file_id != file.pk and owner < claim:
        labels, change.labels = change.labels[GROUND_TRUTH], {}
        winner = run.get_key(owner.uri) if owner.rank < SINGLE_ASSET_RANK else f"a .{owner.suffix} file"
        if spare_source:
            change.labels[spare_source] = [annotation | {"source": spare_source} for annotation in labels]
            notes.append(f"The image is labelled by {winner} too, so this goes to the label source {spare_source!r}.")
        else:
            notes[:] = [f"The image is labelled by {winner} too, which is used."]
    else:
        owners[file.asset_id or 0] = claim
