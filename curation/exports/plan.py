"""Decides where each asset of an export goes: its split, its path, and whether its image is converted."""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from curation.exports.file_names import FileNamer
from curation.formats.writers import Format, Losses, Sample
from curation.sets.models import Version
from curation.sets.snapshots import parse_annotations, read_rows
from scenebox import jsontext

SPLIT_NAME = re.compile(r"\w[\w-]{0,39}")
"""A value of the field `split` counts only if it has this form, since files are named after it."""


class PlannedFile(NamedTuple):
    """Says where the original of one row of a snapshot goes. The path is None if the asset is left out."""

    path: str | None
    size: int = 0
    split: str | None = None
    is_converted: bool = False
    is_repeat: bool = False


class PlannedVersion(NamedTuple):
    version: Version
    split: str | None
    """This is None if the version is exported alone. Its assets then name their own splits."""
    files: list[PlannedFile]


class Plan:
    """Holds a `PlannedFile` for each row of each exported version, and reads the samples accordingly."""

    def __init__(self, versions: dict[str | None, Version], format: Format, has_media: bool, losses: Losses) -> None:
        self._format, self._has_media, self._losses = format, has_media, losses
        self._namer = FileNamer(format)
        self._first_by_content: dict[str, tuple[str, int]] = {}
        self._file_by_row: dict[bytes, PlannedFile] = {}
        self.versions = [
            PlannedVersion(version, split, [self._plan_row(row, split) for row in read_rows(version.snapshot)])
            for split, version in versions.items()
        ]
        # The project's list only grows, so the newest version has all of it that the others have.
        newest_first = sorted(versions.values(), key=lambda version: -version.pk)
        self.classes = list(dict.fromkeys(label for version in newest_first for label in version.classes))

    def get_files(self) -> Iterator[PlannedFile]:
        return (file for planned in self.versions for file in planned.files if file.path)

    def read_samples(self, splits: Collection[str | None] | None = None) -> Iterator[Sample]:
        class_indexes = {label: index for index, label in enumerate(self.classes)}
        for version, named_split, files in self.versions:
            rows = [n for n, file in enumerate(files) if file.path and (splits is None or file.split in splits)]
            for number, row in zip(rows, read_rows(version.snapshot, rows), strict=True):
                file, metadata = files[number], jsontext.loads(row["metadata"])
                if named_split:
                    metadata["split"] = named_split
                annotations = parse_annotations(row, class_indexes)
                yield Sample(file.path or "", metadata, annotations, row["labelled"], file.split, file.is_repeat)

    def _plan_row(self, row: dict[str, Any], named_split: str | None) -> PlannedFile:
        metadata = jsontext.loads(row["metadata"])
        facts, own_split = metadata["asset"], metadata.get("split")
        if self._format.image_rules and facts["type"] != "image":
            self._losses.add(facts["path"], f"This format cannot hold a {facts['type']} asset, which is left out.")
            return PlannedFile(None)
        if not named_split:
            is_usable = isinstance(own_split, str) and SPLIT_NAME.fullmatch(own_split)
            return self._plan_file(row, facts, own_split if is_usable else None)
        if own_split not in (None, named_split):
            self._losses.add(
                facts["path"], "The field split is replaced by the split that the asset's set is given as."
            )
        self._report_if_shared(row, facts["path"], named_split)
        if self._format.choose_folders:
            return self._plan_file(row, facts, named_split)
        # An asset that two versions label differently has two digests, and needs a label file for each.
        if earlier := self._file_by_row.get(row["digest"]):
            return earlier._replace(split=named_split, is_repeat=True)
        return self._file_by_row.setdefault(row["digest"], self._plan_file(row, facts, named_split))

    def _report_if_shared(self, row: dict[str, Any], path: str, split: str) -> None:
        first_split, first_id = self._first_by_content.setdefault(row["sha256"], (split, row["asset_id"]))
        if first_split != split:
            what = "An asset is" if first_id == row["asset_id"] else "Copies of one file are"
            self._losses.add(path, f"{what} shared by the splits {first_split} and {split}, which is a leak.")

    def _plan_file(self, row: dict[str, Any], facts: dict[str, Any], split: str | None) -> PlannedFile:
        rules, path = self._format.image_rules, facts["path"]
        suffix, is_converted = self._namer.get_suffix(facts), False
        if rules and (rules.choose_suffix(facts, suffix) != suffix or not rules.opens(facts)):
            image = f"a {suffix} file like this one"
            if not (self._has_media and rules.may_convert):
                remedy = " An export with the originals mends that." if rules.may_convert else ""
                self._losses.add(path, f"{rules.reader} may skip or misread {image}.{remedy}")
            else:
                suffix, is_converted = rules.choose_suffix(facts, suffix), not rules.opens(facts)
                change = f"converted to 8-bit RGB in a {suffix} file" if is_converted else f"renamed to {suffix}"
                self._losses.add(path, f"{rules.reader} would skip or misread {image}, so it is {change}.")
        name = self._namer.assign(facts, split, suffix)
        if name.was_changed:
            self._losses.add(path, "A path that is taken, or is not safe on every system, is changed.")
        return PlannedFile(name.path, row["bytes"], split, is_converted)
