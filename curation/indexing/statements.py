"""Turns what a file says into changes of assets, and writes them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from curation.accounts.models import Project
from curation.assets.changes import AssetChange, clean_metadata
from curation.assets.writes import WriteResult, write_assets
from curation.formats.annotations import get_bounds_warnings
from curation.formats.readers.base import ParsedFile, Record, convert_parse_errors
from curation.indexing.matching import Candidate, Found
from scenebox import jsontext
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput, name_some
from scenebox.geometry import Annotation

ASSETS_PER_WRITE = 500
MOST_NOTES_PER_FILE = 1_000
_RANKS = {"coco": 10, "cvat": 20, "voc": 30, "yolo": 40, "sidecar": 50}
LAST_RANK = 60


def rank_of(format: str) -> int:
    """Where two files label one asset, the format that can hold more wins."""
    return _RANKS.get(format, LAST_RANK)


@dataclass
class Said:
    """All that one file says of one asset."""

    asset: Candidate
    records: list[Record]

    def change(self, listing: ParsedFile, label_source: str | None, notes: list[str]) -> AssetChange:
        """Without a label source, labels are left out."""
        own_notes: list[str] = []
        change = AssetChange(self.asset.uri)
        try:
            with convert_parse_errors():
                change.metadata = clean_metadata(self._metadata(own_notes), own_notes, self.asset.uri)
                annotations = self._annotations(listing, own_notes) if label_source else None
            if label_source and annotations is not None and len(listing.label_sources) > 1:
                notes.append(
                    f"It holds the label sources {name_some(listing.label_sources)}. Only {label_source} is read."
                )
                annotations = [annotation for annotation in annotations if annotation["source"] == label_source] or None
            if label_source and annotations is not None:
                change.labels = {label_source: [annotation | {"source": label_source} for annotation in annotations]}
        except InvalidInput as error:
            own_notes.append(str(error))
        if label_source in (None, GROUND_TRUTH) and self.records[0].split:
            change.defaults = clean_metadata({"split": self.records[0].split}, own_notes, self.asset.uri)
        start = f"{self.records[0]}: " if self.records[0].name else ""
        notes += [start + note for note in dict.fromkeys(own_notes)]
        return change

    def _metadata(self, notes: list[str]) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        disputed = set()
        for statement in self.records:
            for name, value in statement.metadata().items():
                if merged.setdefault(name, value) is not value and repr(merged[name]) != repr(value):
                    disputed.add(name)
        if disputed:
            others = name_some([statement.location.lower() for statement in self.records[1:]], most=3)
            notes.append(
                f"The rows are ambiguous: {others} name the same file with other values of "
                f"{name_some(sorted(disputed), most=5)}. Those fields are left out."
            )
        return {name: value for name, value in merged.items() if name not in disputed}

    def _annotations(self, listing: ParsedFile, notes: list[str]) -> list[Annotation] | None:
        size, declared = self.asset.size, self.records[0].size
        lists = [statement.labels(size or declared, notes) for statement in self.records if statement.labels]
        if not (given := [annotations for annotations in lists if annotations is not None]):
            return None
        if len(given) > 1:
            given = list({jsontext.dumps(annotations): annotations for annotations in given}.values())
        if len(given) > 1:
            notes.append("It is listed more than once, and gets the annotations of each record.")
        annotations = [annotation for of_record in given for annotation in of_record]
        if size and declared and size != declared:
            notes.append(
                "It is declared as {}x{}, but upright it is {}x{}. Its coordinates are kept as written.".format(
                    *declared, *size
                )
            )
        elif size:
            notes += get_bounds_warnings(annotations, size)
        return annotations


def group_by_asset(listing: ParsedFile, found: Sequence[Found], notes: list[str]) -> tuple[list[Said], int]:
    """Also counts the statements that have no asset."""
    said: dict[int, Said] = {}
    unmatched = 0
    for statement, asset in zip(listing.records, found, strict=True):
        if isinstance(asset, Candidate):
            said.setdefault(asset.id, Said(asset, [])).records.append(statement)
        elif not statement.is_optional:
            notes.append(f"{statement}: {asset}")
            unmatched += 1
    return list(said.values()), unmatched


def write_what_fits(
    project: Project, changes: Sequence[AssetChange], job_id: int, refused: dict[str, str]
) -> Iterator[WriteResult]:
    """A change that passes a limit is entered in `refused`, by URI, and stops no other."""
    changes = [change for change in changes if change.metadata or change.labels or change.defaults or change.withdraw]
    try:
        result = write_assets(project, changes, job_id) if changes else WriteResult([])
    except InvalidInput as error:
        if len(changes) == 1:
            refused[changes[0].uri] = str(error)
        else:
            yield from write_what_fits(project, changes[: len(changes) // 2], job_id, refused)
            yield from write_what_fits(project, changes[len(changes) // 2 :], job_id, refused)
    else:
        yield result


def shortened(notes: Iterable[str]) -> list[str]:
    distinct = list(dict.fromkeys(notes))
    more = len(distinct) - MOST_NOTES_PER_FILE
    return distinct[:MOST_NOTES_PER_FILE] + ([f"There are {more:,} more problems in this file."] if more > 0 else [])


def in_known_spelling(project: Project, listing: ParsedFile) -> dict[str, str]:
    """For each column such as `Weather`, the field `weather` that the project has instead."""
    if listing.format != "csv" or not listing.records:
        return {}
    top_level = project.fields.filter(scope="metadata", count__gt=0).exclude(path__contains=".")
    known = {path.strip("`") for path in top_level.values_list("path", flat=True)}
    by_lower_case = {name.lower(): name for name in sorted(known - {"asset"})}
    columns = set(listing.columns)
    spellings = {name: by_lower_case.get(name.lower(), name) for name in columns - known}
    taken = [*spellings.values(), *(columns & known)]
    return {name: other for name, other in spellings.items() if other != name and taken.count(other) == 1}


def respelled(change: AssetChange, spellings: dict[str, str]) -> AssetChange:
    if spellings:
        change.metadata = {spellings.get(name, name): value for name, value in change.metadata.items()}
    return change
