"""The steps of the jobs that import an uploaded file of metadata or annotations."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from django.db import transaction

from curation.assets.catalogue import extend_classes
from curation.assets.changes import AssetChange
from curation.assets.filenames import name_key
from curation.assets.label_sources import claim_label_source, get_prediction_sources
from curation.assets.models import Labels
from curation.assets.store import expire_temporary_files
from curation.core.batching import in_batches, in_weighed_batches
from curation.formats.annotations import clean_name
from curation.formats.readers import class_lists, coco, registry, yolo
from curation.formats.readers.base import InputFile, ParsedFile, ReadOptions
from curation.formats.readers.label_signs import describe_unread_content
from curation.formats.readers.table_files import read_metadata_file
from curation.formats.readers.table_records import NoKeyColumn
from curation.indexing.asset_records import (
    ASSETS_PER_WRITE,
    BOXES_PER_WRITE,
    AssetRecords,
    find_column_renames,
    group_by_asset,
    limit_notes,
    rename_columns,
    weigh_change,
    write_valid_changes,
)
from curation.indexing.coco_results import IdMap, build_id_map, parse_results, save_id_map
from curation.indexing.finder import AssetFinder, fetch_candidates, get_priority_penalty, pair_files
from curation.indexing.folders import get_folder
from curation.indexing.matching import NO_ASSET, Candidate, Match, NoMatch, get_asset_name, pair_foreign_files
from curation.indexing.neighbours import Neighbours, UploadSurroundings
from curation.indexing.predictions import count_removed_annotations
from curation.indexing.uploads import Upload, open_upload
from curation.indexing.yolo_configs import ConfigFile, ConfigFinder
from curation.jobs.lease import Lease, job_step
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput, name_some

_PREVIEWED_ASSETS = 5
_PREVIEWED_ANNOTATIONS = 20
_FILES_PER_BATCH = 500
_ACCEPTED_FORMATS = {
    "coco": ("coco", "coco_results"),
    "voc": ("voc", "splits"),
    "yolo": ("yolo", "splits"),
    "cvat": ("cvat",),
    "csv": ("csv", "celeba"),
    "jsonl": ("json", "sidecar"),
    "parquet": ("parquet",),
    "xlsx": ("xlsx", "xlsm", "xlsb", "xls"),
}
"""This maps each format that a user can ask for to the formats of the parsed files that belong to it."""
_ACCEPTED_SUFFIXES = {"coco": (".json",), "voc": (".xml", ".txt"), "yolo": (".txt",), "cvat": (".xml",)}
_NAMED_AS_READ = ("yolo", "coco_results", "masks", "mot", "class_list")
"""The readers of these formats are given the user's names for numbered classes."""


@job_step("import_metadata")
def import_metadata(lease: Lease) -> None:
    notes: list[str] = []
    with open_upload(lease.project, lease.params["upload"], unpack=False) as upload:
        finder = AssetFinder(lease.project, upload.name)
        name = upload.name.rpartition("/")[2]
        options = ReadOptions.from_params(lease.params)
        try:
            path = upload.shorten(upload.name)
            file = InputFile(path, upload.read(upload.name), notes, options, count_matches=finder.count_found)
            if file.suffix == ".json" and coco.may_be_coco(file.data, min_keys=4):
                parsed = coco.read_fields(file)
            else:
                parsed = read_metadata_file(file, lease.params["key"])
        except InvalidInput as error:
            raise InvalidInput(f"{name}: {error}") from None
    if parsed.format == "splits" and class_lists.READER.claims(file):
        notes.append("What follows the name in each line is not read. import_annotations reads classes there.")
    del file
    parsed, matches = finder.find_assets(parsed, notes)
    groups, unmatched = group_by_asset(parsed, matches, notes)
    if all(match is NO_ASSET for match in matches):
        raise _build_error(f"No row of {name} names an indexed file", [(name, note) for note in limit_notes(notes)])
    renames = find_column_renames(lease.project, parsed)
    lease.conclude(formats=[parsed.format], key=parsed.key, unmatched=unmatched)
    changes = (rename_columns(group.build_change(parsed, None, notes), renames) for group in groups)
    _write_changes(lease, changes, len(groups))
    lease.add_problems((name, note) for note in limit_notes(notes))


@job_step("import_annotations")
def import_annotations(lease: Lease) -> None:
    with open_upload(
        lease.project, lease.params["upload"], unpack=True, only_masks=lease.params["format"] == "masks"
    ) as upload:
        reader = _AnnotationReader(lease, upload)
        # The number of files is a fair guess at the number of assets, unless there is only one.
        total = len(upload.paths) if len(upload.paths) > 1 else 0
        _write_changes(lease, reader.iter_changes(), total, reader.classes)
        if not reader.has_found_assets:
            name = upload.name.rpartition("/")[2]
            format = "" if lease.params["format"] == "auto" else f"{lease.params['format']} "
            raise _build_error(f"{name} has no {format}annotations for indexed files", list(reader.iter_problems()))
    lease.conclude(formats=sorted(reader.formats), unmatched=reader.unmatched)
    lease.add_problems(reader.iter_problems())


@job_step("drop_upload")
def drop_upload(lease: Lease) -> None:
    """Let the upload expire, except after a dry run: it can then be imported for real."""
    if not lease.params["dry_run"]:
        expire_temporary_files(lease.project, [lease.params["upload"]])


def _build_error(summary: str, problems: list[tuple[str, str]]) -> InvalidInput:
    examples = name_some([f"{path}: {reason.rstrip('.')}" for path, reason in problems[:3]], len(problems))
    details = {"problems": [{"path": path, "reason": reason} for path, reason in problems[:1_000]]}
    message = f"{summary}. {examples}." if examples else f"{summary}."
    return InvalidInput(message.strip(), details)


def _write_changes(lease: Lease, changes: Iterable[AssetChange], total: int, classes: list[str] | None = None) -> None:
    """Write the changes in batches, and put the counts and a preview into the job's result.

    A dry run makes the same writes and rolls each back, so its counts are the real ones. `classes` may grow while
    `changes` is being consumed.
    """
    is_dry_run = lease.params["dry_run"]
    # An attempt that was cut off has committed some changes, which now change nothing and so would not be counted.
    counts = {name: lease.job.result.get(name, 0) for name in ("updated", "annotations", "removed_annotations")}
    label_source, kind = lease.params.get("label_source", ""), lease.params.get("kind")
    touched: set[str] = set()
    fields: dict[str, None] = {}
    preview: list[dict[str, Any]] = []
    refused: dict[str, str] = {}
    lease.progress(total=total - lease.job.total, done=-lease.job.done)
    for batch in in_weighed_batches(changes, ASSETS_PER_WRITE, weigh_change, BOXES_PER_WRITE):
        if kind and not is_dry_run:
            claim_label_source(lease.project, label_source, kind)
        if classes and not is_dry_run and label_source not in get_prediction_sources(lease.project):
            extend_classes(lease.project, classes)
        with transaction.atomic():
            for written in write_valid_changes(lease.project, batch, lease.job.pk, refused):
                counts["updated"] += written.updated_first_time
                counts["annotations"] += written.annotations
                for differences in written.differences.values():
                    counts["removed_annotations"] += count_removed_annotations(differences, label_source)
            lease.progress(done=len(batch) if total else 0)
            if is_dry_run:
                transaction.set_rollback(True)
            else:
                lease.conclude(**counts)
                lease.checkpoint(None)
        lease.check()
        touched.update(change.uri for change in batch)
        fields |= {name: None for change in batch for name in change.metadata}
        preview += map(_build_preview_entry, batch[: _PREVIEWED_ASSETS - len(preview)])
    lease.add_problems(refused.items())
    lease.conclude(
        **counts, unchanged=max(0, len(touched) - counts["updated"]), fields=list(fields)[:1_000], preview=preview
    )


def _find_own_fields(parsed: ParsedFile) -> list[str]:
    """Return the fields that a file of labels gives beside them, except those that COCO's exporters add by habit."""
    if parsed.format not in ("coco", "labelme", "createml", "label_studio"):
        return []
    names = {name[:80] for record in parsed.records for name in record.metadata()}
    return sorted(names.difference(coco.USUAL_IMAGE_FIELDS))


def _build_preview_entry(change: AssetChange) -> dict[str, Any]:
    annotations = [annotation for group in change.labels.values() for annotation in group]
    metadata = change.defaults | change.metadata
    return {"uri": change.uri, "metadata": metadata, "annotations": annotations[:_PREVIEWED_ANNOTATIONS]}


class _AnnotationReader:
    """Finds the annotations in an upload, and the assets that they are for.

    The public attributes fill up while `iter_changes` is being consumed.
    """

    def __init__(self, lease: Lease, upload: Upload) -> None:
        self._lease, self._project, self._upload = lease, lease.project, upload
        self._label_source, self._format = lease.params["label_source"], lease.params["format"]
        self._class_names: dict[str, str] = lease.params.get("classes") or {}
        self._surroundings = UploadSurroundings(upload, ReadOptions.from_params(lease.params))
        self._notes: dict[str, list[str]] = defaultdict(list)
        self._owner_by_asset: dict[int, str] = {}
        self._id_maps: list[IdMap] = []
        self.classes: list[str] = []
        self.formats: set[str] = set()
        self.unmatched = 0
        self.has_found_assets = False

    def iter_problems(self) -> Iterator[tuple[str, str]]:
        for path, notes in self._notes.items():
            yield from ((self._upload.shorten(path), note) for note in limit_notes(notes))

    def iter_changes(self) -> Iterator[AssetChange]:
        """Yield the changes in the order in which files win: COCO and CVAT, then single-asset files, then tables."""
        configs = list(self._read_configs())
        config_paths = {file.uri for file in configs}
        suffixes = _ACCEPTED_SUFFIXES.get(self._format, "")
        paths = [path for path in self._upload.paths if path not in config_paths and path.lower().endswith(suffixes)]
        paired = self._pair([path for path in paths if path.lower().endswith(registry.get_single_asset_suffixes())])
        unpaired = [path for path in paths if path not in paired and not path.lower().endswith((".yaml", ".yml"))]
        unpaired.sort(key=lambda path: get_priority_penalty(self._project, path, ""))
        label_files = [path for path in unpaired if path.lower().endswith((".json", ".xml"))]
        tables = [path for path in unpaired if not path.lower().endswith((".json", ".xml"))]

        yield from self._read_label_files(label_files, len(paired))
        yield from self._read_paired_files(paired, ConfigFinder(configs))
        for path in tables:
            yield from self._read_multi_asset_file(path)

    def _read_label_files(self, paths: list[str], paired_count: int) -> Iterator[AssetChange]:
        """Read the JSON and XML files. If some are a model's results, the label source decides which are imported."""
        results = [path for path in paths if self._holds_results(path)]
        is_ground_truth = self._label_source == GROUND_TRUTH
        for path in paths:
            if path not in results:
                yield from self._read_multi_asset_file(path, only_for_ids=bool(results) and not is_ground_truth)
        for path in results:
            if is_ground_truth and paired_count + len(paths) > len(results):
                self._notes[path].append("These are a model's results. Import them with a label_source of their own.")
            else:
                yield from self._read_multi_asset_file(path)

    def _read_paired_files(self, paired: dict[str, Match], uploaded_configs: ConfigFinder) -> Iterator[AssetChange]:
        xml_first = sorted(paired, key=lambda path: not path.lower().endswith(".xml"))
        for batch in in_batches(xml_first, _FILES_PER_BATCH):
            uris = [match.uri for match in map(paired.get, batch) if isinstance(match, Candidate)]
            indexed_configs = ConfigFinder.load(self._project, uris)
            for path in batch:
                yield from self._read_single_asset_file(path, paired[path], uploaded_configs, indexed_configs)

    @contextmanager
    def _collect_notes(self, path: str) -> Iterator[list[str]]:
        """Give the block a list for the file's notes. An `InvalidInput` ends only the block, and becomes a note."""
        self._lease.check()
        notes: list[str] = []
        try:
            yield notes
        except InvalidInput as error:
            notes.append(str(error))
        if notes:
            self._notes[path] += notes

    def _open(self, path: str, notes: list[str]) -> InputFile:
        short_path, options = self._upload.shorten(path), self._surroundings.options
        return InputFile(
            short_path,
            self._upload.read(path),
            notes,
            options,
            Neighbours(self._surroundings, short_path),
            class_names=self._class_names,
        )

    def _read_configs(self) -> Iterator[ConfigFile]:
        for path in filter(yolo.may_be_config, self._upload.paths):
            with self._collect_notes(path) as notes:
                if config := yolo.read_config(
                    path, self._upload.read(path), notes, self._surroundings.options.encoding
                ):
                    yield ConfigFile(path, config, [get_folder(path)])

    def _holds_results(self, path: str) -> bool:
        try:
            return path.lower().endswith(".json") and coco.may_be_results(self._upload.read(path))
        except InvalidInput:
            return False

    def _pair(self, paths: list[str]) -> dict[str, Match]:
        """Return the match of each file that is named like some asset.

        The uploaded folder may be the very one that was indexed. Where it is not, the ends of the paths decide.
        """
        matches = [match for batch in in_batches(paths, _FILES_PER_BATCH) for match in pair_files(self._project, batch)]
        if any(isinstance(match, NoMatch) for match in matches):
            located = list(map(registry.locate_asset, paths))
            candidates = fetch_candidates(self._project, {name_key(get_asset_name(path)) for path in located})
            taken = {match for match in matches if isinstance(match, Candidate)}
            for index, by_ending in enumerate(pair_foreign_files(located, candidates)):
                if isinstance(matches[index], NoMatch) and by_ending not in taken:
                    matches[index] = by_ending
        return {path: match for path, match in zip(paths, matches, strict=True) if match is not NO_ASSET}

    def _read_single_asset_file(
        self, path: str, match: Match, uploaded_configs: ConfigFinder, indexed_configs: ConfigFinder
    ) -> Iterator[AssetChange]:
        with self._collect_notes(path) as notes:
            config = None
            if path.lower().endswith(".txt") and isinstance(match, Candidate):
                config = self._choose_config(path, match, uploaded_configs, indexed_configs)
            parsed = registry.read_file(replace(self._open(path, notes), is_paired=True, yolo_config=config))
            if parsed is None:
                yield from self._read_multi_asset_file(path)
            elif self._is_wanted(parsed):
                yield from self._build_changes(path, parsed, [match], notes)

    def _choose_config(
        self, path: str, asset: Candidate, uploaded: ConfigFinder, indexed: ConfigFinder
    ) -> yolo.YoloConfig | None:
        """Return the upload's own config for the file, or else the one in the asset's source. Given names win."""
        config = uploaded.find(path)
        if self._class_names:
            with suppress(InvalidInput):
                config = config or indexed.find(asset.uri)
            return replace(config or yolo.YoloConfig(), names=self._class_names)
        if config is None:
            return indexed.find(asset.uri)
        with suppress(InvalidInput):
            other = indexed.find(asset.uri)
            if other and other.names != config.names:
                note = "Its class names are used, and differ from those in the images' source."
                self._notes[uploaded.get_uri(config)] = [note]
        return config

    def _read_multi_asset_file(self, path: str, only_for_ids: bool = False) -> Iterator[AssetChange]:
        """Yield the file's changes. With `only_for_ids`, a COCO file only tells what the ids in result files mean."""
        finder = AssetFinder(self._project, path)
        with self._collect_notes(path) as notes:
            parsed = self._parse_multi_asset_file(path, finder, notes)
            if parsed is None or not self._is_wanted(parsed):
                return
            parsed, matches = finder.find_assets(parsed, notes)
            if parsed.format == "coco":
                id_map = build_id_map(parsed, matches)
                self._id_maps.append(id_map)
                if not self._lease.params["dry_run"]:
                    save_id_map(self._project, path, id_map)
                if only_for_ids:
                    return
            yield from self._build_changes(path, parsed, matches, notes)

    def _parse_multi_asset_file(self, path: str, finder: AssetFinder, notes: list[str]) -> ParsedFile | None:
        file = replace(self._open(path, notes), count_matches=finder.count_found)
        data, is_text = file.data, file.suffix == ".txt"
        if not is_text and coco.may_be_results(data):
            return parse_results(
                self._project, path, data, notes, file.options.encoding, self._id_maps, self._class_names
            )
        try:
            parsed = registry.read_file(file)
        except NoKeyColumn:
            parsed = None
        if parsed is None and is_text and yolo.has_label_rows(data):
            self.unmatched += 1
            notes.append(NO_ASSET.reason)
        elif parsed is None and (suspicion := describe_unread_content(file)):
            notes.append(suspicion)
        return parsed

    def _is_wanted(self, parsed: ParsedFile) -> bool:
        accepted = [parsed.format] if self._format == "auto" else _ACCEPTED_FORMATS.get(self._format, [self._format])
        has_labels = parsed.format in ("splits", "coco") or any(record.labels for record in parsed.records)
        return has_labels and parsed.format in accepted

    def _build_changes(
        self, path: str, parsed: ParsedFile, matches: list[Match], notes: list[str]
    ) -> Iterator[AssetChange]:
        """Yield a change for each of the file's assets that no earlier file of the upload has labelled."""
        groups, unmatched = group_by_asset(parsed, matches, notes)
        self.unmatched += unmatched
        class_names = {} if parsed.format in _NAMED_AS_READ else self._class_names
        if fields := _find_own_fields(parsed):
            notes.append(f"Only its labels are imported, and not these fields: {name_some(fields)}.")
        if parsed.format != "splits":
            self.formats.add(parsed.format)
            self.has_found_assets |= any(match is not NO_ASSET for match in matches)
        if groups:
            known = set(self.classes)
            names = [class_names.get(name, name) for name in parsed.classes]
            self.classes += [clean_name(label, "label") for label in names if label not in known]
        if parsed.format == "coco_results" and (kept := self._count_kept_labels(parsed, groups)):
            notes.append(f"{kept:,} images that it does not name keep their earlier {self._label_source} annotations.")
        lost_to: Counter[str] = Counter()
        for group in groups:
            owner = self._owner_by_asset.get(group.asset.id, path)
            if parsed.format == "splits":
                yield group.build_change(parsed, None, notes)
            elif owner != path:
                lost_to[owner] += 1
            else:
                change = group.build_change(parsed, self._label_source, notes)
                change.metadata = {}
                for annotation in change.labels.get(self._label_source, []) if class_names else ():
                    annotation["label"] = class_names.get(annotation["label"], annotation["label"])
                if change.labels:
                    self._owner_by_asset[group.asset.id] = path
                    yield change
        if lost_to:
            other = self._upload.shorten(lost_to.most_common(1)[0][0])
            notes.append(
                f"{lost_to.total():,} of its images are labelled by other files too, such as {other}, which are used."
            )

    def _count_kept_labels(self, parsed: ParsedFile, groups: list[AssetRecords]) -> int:
        """Count the images that keep earlier annotations, since results do not say which images had no detection."""
        others = set(parsed.coco_ids.values()) - {group.asset.uri for group in groups}
        labels = Labels.objects.filter(asset__project=self._project, asset__uri__in=others, source=self._label_source)
        return labels.exclude(annotations=[]).count()
