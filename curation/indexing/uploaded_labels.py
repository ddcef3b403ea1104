"""Finds the annotations in an upload, and the assets that they are for."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from curation.assets.changes import AssetChange
from curation.assets.filenames import name_key
from curation.assets.models import Labels
from curation.core.batching import in_batches
from curation.formats.annotations import clean_name
from curation.formats.readers import coco, yolo
from curation.formats.readers.auxiliary_files import (
    SINGLE_ASSET_SUFFIXES,
    read_multi_asset_file,
    read_single_asset_file,
)
from curation.formats.readers.base import ParsedFile
from curation.formats.readers.table_records import NoKeyColumn
from curation.indexing import pairing, results
from curation.indexing.configs import Configs, PlacedConfig
from curation.indexing.finder import NameFinder, candidates_named, handicap, pair_files
from curation.indexing.folders import folder_of
from curation.indexing.matching import NO_ASSET, Candidate, Found
from curation.indexing.statements import Said, group_by_asset, shortened
from curation.indexing.uploads import Upload
from curation.jobs.lease import Lease
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput

_FORMATS_READ_AS = {
    "coco": ("coco", "coco_results"),
    "voc": ("voc", "splits"),
    "yolo": ("yolo", "splits"),
    "cvat": ("cvat",),
    "csv": ("csv", "celeba"),
    "jsonl": ("json", "sidecar"),
    "parquet": ("parquet",),
}
_SUFFIXES_OF = {"coco": (".json",), "voc": (".xml", ".txt"), "yolo": (".txt",), "cvat": (".xml",)}


class UploadedLabels:
    """As in a source, COCO and CVAT files count before those for single assets, and those before tables."""

    def __init__(self, lease: Lease, upload: Upload) -> None:
        self._project, self._upload, self._check = lease.project, upload, lease.check
        self._label_source, self._is_dry = lease.params["label_source"], lease.params["dry_run"]
        self._format = lease.params["format"]
        self._notes: dict[str, list[str]] = defaultdict(list)
        self._labelled_by: dict[int, str] = {}
        self._coco_ids: list[tuple[dict[str, str], dict[str, str]]] = []
        self.classes: list[str] = []
        self.formats: set[str] = set()
        self.unmatched = 0
        self.has_found_assets = False

    def problems(self) -> Iterator[tuple[str, str]]:
        return ((self._upload.shown(path), note) for path, notes in self._notes.items() for note in shortened(notes))

    def changes(self) -> Iterator[AssetChange]:
        configs = list(self._configs())
        taken = {placed.uri for placed in configs}
        paths = [
            p for p in self._upload.paths if p not in taken and p.lower().endswith(_SUFFIXES_OF.get(self._format, ""))
        ]
        paired = self._paired([path for path in paths if path.lower().endswith(SINGLE_ASSET_SUFFIXES)])
        unpaired = [path for path in paths if path not in paired and not path.lower().endswith((".yaml", ".yml"))]
        unpaired.sort(key=lambda path: handicap(self._project, path, ""))
        early = {path for path in unpaired if path.lower().endswith((".json", ".xml"))}
        of_results = [path for path in unpaired if path in early and self._holds_results(path)]
        is_truth = self._label_source == GROUND_TRUTH
        for path in unpaired:
            if path in early and path not in of_results:
                yield from self._of_listing(path, only_for_ids=bool(of_results) and not is_truth)
        for path in of_results:
            if is_truth and len(paired) + len(early) > len(of_results):
                self._notes[path].append("These are a model's results. Import them with a label_source of their own.")
            else:
                yield from self._of_listing(path)
        own = Configs(configs)
        for batch in in_batches(sorted(paired, key=lambda path: not path.lower().endswith(".xml")), 500):
            indexed = Configs.around(
                self._project, [a.uri for path in batch if isinstance(a := paired[path], Candidate)]
            )
            for path in batch:
                yield from self._of_one_asset(path, paired[path], own, indexed)
        for path in unpaired:
            if path not in early:
                yield from self._of_listing(path)

    @contextmanager
    def _noting_faults(self, path: str) -> Iterator[list[str]]:
        self._check()
        notes: list[str] = []
        try:
            yield notes
        except InvalidInput as error:
            notes.append(str(error))
        if notes:
            self._notes[path] += notes

    def _configs(self) -> Iterator[PlacedConfig]:
        for path in filter(yolo.may_be_config, self._upload.paths):
            with self._noting_faults(path) as notes:
                if config := yolo.read_config(path, self._upload.read(path), notes):
                    yield PlacedConfig(path, config, [folder_of(path)])

    def _holds_results(self, path: str) -> bool:
        try:
            return path.lower().endswith(".json") and coco.may_be_results(self._upload.read(path))
        except InvalidInput:
            return False

    def _paired(self, paths: list[str]) -> dict[str, Found]:
        """The user's folder may be the very one that was indexed. If not, the ends of the paths decide."""
        if not paths:
            return {}
        in_place = [found for batch in in_batches(paths, 500) for found in pair_files(self._project, batch)]
        found = in_place
        if any(isinstance(result, str) for result in in_place):
            namesakes = candidates_named(self._project, {name_key(pairing.asset_name_of(path)) for path in paths})
            taken = set(in_place)
            found = [
                here if isinstance(here, Candidate) or (isinstance(there, Candidate) and there in taken) else there
                for here, there in zip(in_place, pairing.pair_from_elsewhere(paths, namesakes), strict=True)
            ]
        return {path: result for path, result in zip(paths, found, strict=True) if result is not NO_ASSET}

    def _of_one_asset(self, path: str, asset: Found, own: Configs, indexed: Configs) -> Iterator[AssetChange]:
        with self._noting_faults(path) as notes:
            config = None
            if path.lower().endswith(".txt") and isinstance(asset, Candidate):
                config = self._config_for(path, asset, own, indexed)
            listing = read_single_asset_file(self._upload.shown(path), self._upload.read(path), config, notes)
            if listing is None:
                yield from self._of_listing(path)
            elif self._is_wanted(listing):
                yield from self._changes(path, listing, [asset], notes)

    def _config_for(self, path: str, asset: Candidate, own: Configs, indexed: Configs) -> yolo.YoloConfig | None:
        if (config := own.for_labels(path)) is None:
            return indexed.for_labels(asset.uri)
        with suppress(InvalidInput):
            if (other := indexed.for_labels(asset.uri)) and other.names != config.names:
                self._notes[own.uri_of(config)] = [
                    "Its class names are used, and differ from those in the images' source."
                ]
        return config

    def _of_listing(self, path: str, only_for_ids: bool = False) -> Iterator[AssetChange]:
        """With result files in the upload, the other COCO files only tell what the ids mean."""
        finder = NameFinder(self._project, path)
        with self._noting_faults(path) as notes:
            listing = self._listing(path, finder, notes)
            if listing is None or not self._is_wanted(listing):
                return
            listing, found = finder.assets_of(listing, notes)
            if listing.format == "coco":
                self._coco_ids.append(results.ids_of(listing, found))
                if not self._is_dry:
                    results.remember_ids(self._project, path, listing, found)
                if only_for_ids:
                    return
            yield from self._changes(path, listing, found, notes)

    def _listing(self, path: str, finder: NameFinder, notes: list[str]) -> ParsedFile | None:
        data, is_text = self._upload.read(path), path.lower().endswith(".txt")
        if not is_text and coco.may_be_results(data):
            return results.results_listing(self._project, path, data, notes, self._coco_ids)
        try:
            listing = read_multi_asset_file(self._upload.shown(path), data, finder.count_found, notes)
        except NoKeyColumn:
            return None
        if listing is None and is_text and yolo.has_label_rows(data):
            self.unmatched += 1
            notes.append(NO_ASSET)
        return listing

    def _is_wanted(self, listing: ParsedFile) -> bool:
        has_labels = listing.format in ("splits", "coco") or any(statement.labels for statement in listing.records)
        return has_labels and listing.format in _FORMATS_READ_AS.get(self._format, [listing.format])

    def _changes(self, path: str, listing: ParsedFile, found: list[Found], notes: list[str]) -> Iterator[AssetChange]:
        said, unmatched = group_by_asset(listing, found, notes)
        self.unmatched += unmatched
        if listing.format != "splits":
            self.formats.add(listing.format)
            self.has_found_assets |= any(result is not NO_ASSET for result in found)
        if said:
            known = set(self.classes)
            self.classes += [clean_name(label, "label") for label in listing.classes if label not in known]
        if listing.format == "coco_results" and (older := self._count_older(listing, said)):
            notes.append(f"{older:,} images that it does not name keep their earlier {self._label_source} annotations.")
        lost_to: Counter[str] = Counter()
        for one in said:
            if listing.format == "splits":
                yield one.change(listing, None, notes)
            elif (winner := self._labelled_by.get(one.asset.id, path)) != path:
                lost_to[winner] += 1
            elif change := self._labels_of(one, listing, notes):
                self._labelled_by[one.asset.id] = path
                yield change
        if lost_to:
            other = self._upload.shown(lost_to.most_common(1)[0][0])
            notes.append(
                f"{lost_to.total():,} of its images are labelled by other files too, such as {other}, which are used."
            )

    def _count_older(self, listing: ParsedFile, said: list[Said]) -> int:
        """Results do not say which images the model saw and found empty."""
        others = set(listing.coco_ids.values()) - {one.asset.uri for one in said}
        labels = Labels.objects.filter(asset__project=self._project, asset__uri__in=others, source=self._label_source)
        return labels.exclude(annotations=[]).count()

    def _labels_of(self, one: Said, listing: ParsedFile, notes: list[str]) -> AssetChange | None:
        change = one.change(listing, self._label_source, notes)
        change.metadata = {}
        return change if change.labels else None
