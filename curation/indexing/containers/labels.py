"""Turns what a container says of one sample, in other members or in its row, into a record."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from curation.formats.annotations import clean_annotations, normalize_label
from curation.formats.readers import registry, sidecars, yolo
from curation.formats.readers.base import AnnotationLoader, InputFile, ReadOptions, Record, Size, convert_parse_errors
from curation.formats.readers.image_folders import ClassLabels, read_row
from curation.formats.readers.label_maps import find_label_map
from curation.indexing.containers.samples import CLASS_SUFFIXES, LabelFile
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation


class SampleRecord:
    """Collects the fields and labels of one sample. Its classes add to its shapes, which come from one file only."""

    def __init__(self, notes: list[str]) -> None:
        self._notes = notes
        self._fields: list[Callable[[], dict[str, Any]]] = []
        self._loaders: list[AnnotationLoader] = []
        self._shapes: list[tuple[int, str, Record]] = []
        self.class_names: list[str] = []

    def add_row(self, row: dict[str, Any], class_labels: ClassLabels, owns_labels: bool, options: ReadOptions) -> None:
        """Read the cells of a Parquet file's row. Those of a converted WebDataset have their class in `cls`."""
        if "cls" in row and "label" not in row:
            row = {"label" if name == "cls" else name: value for name, value in row.items()}
            class_labels = {"label": class_labels.get("cls", []), **class_labels}
        fields, labels = read_row(row, class_labels, options)
        self._fields.append(fields.copy)
        if labels and owns_labels:
            self._loaders.append(labels)
            self.class_names = [name for path, names in class_labels.items() if _gives_labels(path) for name in names]
        elif labels:
            self._notes.append(
                "Its row has several images. The row's labels go only to a single one in the first column."
            )

    def add_file(self, member: LabelFile, file: InputFile) -> None:
        """Read a member with the readers of loose files. A faulty one adds a note."""
        try:
            with convert_parse_errors():
                if file.suffix in CLASS_SUFFIXES:
                    self._add_class_file(member, file)
                else:
                    self._add_other_file(member, file)
        except InvalidInput as error:
            file.notes.append(str(error))

    def build(self, split: str | None) -> Record:
        shapes = sorted(self._shapes, key=lambda entry: entry[:2])
        self._notes += [
            f"It is labelled by its {shapes[0][1]} and its {kind}. The first is used." for _, kind, _ in shapes[1:]
        ]
        loaders = [*self._loaders, *(record.labels for _, _, record in shapes[:1] if record.labels)]
        size = shapes[0][2].size if shapes else None
        return Record("", partial(_load_all, loaders) if loaders else None, self._merge_fields, split, size)

    def _add_class_file(self, member: LabelFile, file: InputFile) -> None:
        text = file.text.strip()
        if not text or "\n" in text:
            raise InvalidInput("It must hold one class, as a number or a name.")
        value = int(text) if text.removeprefix("-").isdecimal() else text
        if member.field:
            self._fields.append({member.field: value}.copy)
        elif isinstance(value, str):
            self._add_class({"label": normalize_label(value)})
        elif value >= 0:  # Test sets give -1 where the class is withheld.
            label_map = find_label_map(file)
            if label_map.names and str(value) not in label_map.names:
                file.notes.append(f"{label_map.path} has no name for the class {value}, so its label is that number.")
            self.class_names = label_map.classes
            self._add_class({"label": label_map.names.get(str(value), str(value)), "category_id": value})

    def _add_class(self, annotation: dict[str, Any]) -> None:
        self._loaders.append(lambda size, notes: clean_annotations([annotation], notes))

    def _add_other_file(self, member: LabelFile, file: InputFile) -> None:
        if file.suffix == ".txt" and yolo.looks_like_labels(file.text) and (names := find_label_map(file).names):
            file.yolo_config = yolo.YoloConfig({key: name for key, name in names.items() if key.isdecimal()})
        parsed = registry.read_file(file)
        if parsed is None:
            raise InvalidInput("No reader takes it as the labels or metadata of one file.")
        [record] = parsed.records
        if record.labels and member.is_shared:
            file.notes.append("Its sample has several images, and its shapes go only to one that is named like it.")
        elif record.labels:
            self._shapes.append((parsed.rank, member.kind, record))
            self.class_names = self.class_names or parsed.classes
        fields = record.metadata()
        if member.field and parsed.format == sidecars.READER.name:
            fields = {member.field: fields["caption"] if file.suffix == ".txt" else fields}
        self._fields.append(fields.copy)

    def _merge_fields(self) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for get_fields in self._fields:
            for name, value in get_fields().items():
                if merged.setdefault(name, value) != value:
                    self._notes.append(f"Two of its files give the field {name!r}. The first by name is used.")
        return merged


def _gives_labels(column_path: str) -> bool:
    return column_path.partition(".")[0] in ("label", "labels", "objects")


def _load_all(loaders: Sequence[AnnotationLoader], size: Size | None, notes: list[str]) -> list[Annotation] | None:
    groups = [group for load in loaders if (group := load(size, notes)) is not None]
    return [annotation for group in groups for annotation in group] if groups else None
