"""Turns the records of a parsed file into changes to assets, and writes them. Indexing and imports share this."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from curation.accounts.models import Project
from curation.assets.changes import AssetChange, clean_metadata
from curation.assets.merging import FileCheck
from curation.assets.writes import WriteResult, write_assets
from curation.formats.annotations import get_bounds_warnings
from curation.formats.readers.base import ParsedFile, Record, convert_parse_errors
from curation.formats.readers.table_files import WORKBOOK_FORMATS
from curation.indexing.matching import Candidate, Match
from scenebox import jsontext
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput, name_some
from scenebox.geometry import Annotation

ASSETS_PER_WRITE = 500
BOXES_PER_WRITE = 10_000
_RUNS_PER_BOX = 50
MAX_NOTES_PER_FILE = 1_000


@dataclass
class AssetRecords:
    """All the records that one file has for one asset."""

    asset: Candidate
    records: list[Record]

    def weigh(self) -> int:
        """Return about how many boxes would take as much memory as the annotations will."""
        return sum(record.weight for record in self.records)

    def build_change(self, parsed: ParsedFile, label_source: str | None, notes: list[str]) -> AssetChange:
        """Return the change that the records ask for. Without a label source, it holds no labels.

        A faulty record raises nothing: it adds a sentence to `notes`.
        """
        first = self.records[0]
        asset_notes: list[str] = []
        change = AssetChange(self.asset.uri)
        try:
            with convert_parse_errors():
                change.metadata = clean_metadata(self._merge_metadata(asset_notes), asset_notes, self.asset.uri)
                annotations = self._merge_annotations(asset_notes) if label_source else None
            if label_source and annotations is not None and len(parsed.label_sources) > 1:
                notes.append(
                    f"It holds the label sources {name_some(parsed.label_sources)}. Only {label_source} is read."
                )
                annotations = [annotation for annotation in annotations if annotation["source"] == label_source] or None
            if label_source and annotations is not None:
                change.labels = {label_source: [annotation | {"source": label_source} for annotation in annotations]}
        except InvalidInput as error:
            asset_notes.append(str(error))
        if label_source in (None, GROUND_TRUTH) and first.split:
            change.defaults = clean_metadata({"split": first.split}, asset_notes, self.asset.uri)
        prefix = f"{first}: " if first.name else ""
        notes += [prefix + note for note in dict.fromkeys(asset_notes)]
        return change

    def _merge_metadata(self, notes: list[str]) -> dict[str, Any]:
        """Return the fields on which the records agree."""
        merged: dict[str, Any] = {}
        disputed = set()
        for record in self.records:
            for name, value in record.metadata().items():
                earlier = merged.setdefault(name, value)
                # Values are compared as text, because Python takes True for 1.
                if earlier is not value and repr(earlier) != repr(value):
                    disputed.add(name)
        if disputed:
            others = name_some([record.location.lower() for record in self.records[1:]], most=3)
            notes.append(
                f"The rows are ambiguous: {others} name the same file with other values of "
                f"{name_some(sorted(disputed), most=5)}. Those fields are left out."
            )
        return {name: value for name, value in merged.items() if name not in disputed}

    def _merge_annotations(self, notes: list[str]) -> list[Annotation] | None:
        """Return the annotations of all distinct records, or None if no record says anything about labels."""
        size, declared = self.asset.size, self.records[0].size
        loaded = [record.labels(size or declared, notes) for record in self.records if record.labels]
        groups = [group for group in loaded if group is not None]
        if not groups:
            return None
        if len(groups) > 1:
            groups = list({jsontext.dumps(group): group for group in groups}.values())
        if len(groups) > 1:
            notes.append("It is listed more than once, and gets the annotations of each record.")
        annotations = [annotation for group in groups for annotation in group]
        if size and declared and size != declared:
            notes.append(
                f"It is declared as {declared[0]}x{declared[1]}, but upright it is {size[0]}x{size[1]}. "
                "Its coordinates are kept as written."
            )
        elif size:
            notes += get_bounds_warnings(annotations, size)
        return annotations


def group_by_asset(parsed: ParsedFile, matches: Sequence[Match], notes: list[str]) -> tuple[list[AssetRecords], int]:
    """Return the records of each matched asset, and the number of records that have no asset."""
    groups: dict[int, AssetRecords] = {}
    unmatched = 0
    for record, match in zip(parsed.records, matches, strict=True):
        if isinstance(match, Candidate):
            groups.setdefault(match.id, AssetRecords(match, [])).records.append(record)
        elif not record.is_optional:
            notes.append(f"{record}: {match.reason}")
            unmatched += 1
    return list(groups.values()), unmatched


def weigh_change(change: AssetChange) -> int:
    """Return about how many boxes would take as much memory as the change's annotations."""
    annotations = [annotation for group in change.labels.values() for annotation in group]
    return (
        len(annotations) + sum(len(each["mask"]["counts"]) for each in annotations if "mask" in each) // _RUNS_PER_BOX
    )


def write_valid_changes(
    project: Project,
    changes: Sequence[AssetChange],
    job_id: int,
    refused: dict[str, str],
    is_gone: FileCheck = lambda _: False,
) -> Iterator[WriteResult]:
    """Write the changes, and yield the result of each write.

    A change that exceeds a limit stops no other. It is found by bisection, and its reason goes into `refused` by URI.
    """
    changes = [
        each
        for each in changes
        if each.metadata or each.labels or each.defaults or each.withdraw or each.misread or each.properties
    ]
    try:
        result = write_assets(project, changes, job_id, is_gone) if changes else WriteResult([])
    except InvalidInput as error:
        if len(changes) == 1:
            refused[changes[0].uri] = str(error)
        else:
            middle = len(changes) // 2
            yield from write_valid_changes(project, changes[:middle], job_id, refused, is_gone)
            yield from write_valid_changes(project, changes[middle:], job_id, refused, is_gone)
    else:
        yield result


def limit_notes(notes: Iterable[str]) -> list[str]:
    """Return one file's distinct notes, up to the limit, and then a note that counts the rest."""
    distinct = list(dict.fromkeys(notes))
    excess = len(distinct) - MAX_NOTES_PER_FILE
    if excess <= 0:
        return distinct
    return [*distinct[:MAX_NOTES_PER_FILE], f"There are {excess:,} more problems in this file."]


def find_column_renames(project: Project, parsed: ParsedFile) -> dict[str, str]:
    """Map each CSV or sheet column such as `Weather` to the field `weather`, if the project has only that spelling."""
    if parsed.format not in ("csv", *WORKBOOK_FORMATS) or not parsed.records:
        return {}
    top_level = project.fields.filter(scope="metadata", count__gt=0).exclude(path__contains=".")
    known = {path.strip("`") for path in top_level.values_list("path", flat=True)}
    by_lower_case = {name.lower(): name for name in sorted(known - {"asset"})}
    columns = set(parsed.columns)
    renames = {name: by_lower_case.get(name.lower(), name) for name in columns - known}
    targets = [*renames.values(), *(columns & known)]
    return {name: target for name, target in renames.items() if target != name and targets.count(target) == 1}


def rename_columns(change: AssetChange, renames: dict[str, str]) -> AssetChange:
    """Rename the change's metadata keys in place, and return the change."""
    if renames:
        change.metadata = {renames.get(name, name): value for name, value in change.metadata.items()}
    return change
