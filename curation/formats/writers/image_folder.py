"""Writes a Hugging Face image folder: a folder for each split, with its images and a `metadata.parquet`.

`datasets` refuses splits whose columns differ in type. It would guess the types of JSON Lines split by split.
"""

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import yaml

from curation.formats.shapes import get_area
from curation.formats.writers.base import Export, Sample, get_user_attributes
from curation.formats.writers.tables import choose_arrow_fields, find_column_types, write_parquet_rows
from scenebox import jsontext
from scenebox.constants import MAX_EXPORT_SPLITS
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation, is_crowd

_TABLE = "metadata.parquet"
_SPLIT_WORDS = "train|training|validation|valid|dev|val|test|testing|eval|evaluation"
_TAKEN_FOR_SPLIT = re.compile(rf"(?:.*[-._ 0-9])?(?:{_SPLIT_WORDS})(?:[-._ 0-9].*)?|{_TABLE}")
_OWN_COLUMN = re.compile(r"images?|objects|labels?|(?:.*_)?file_names?", re.DOTALL)
_OBJECT_TYPES = {
    "bbox": pa.list_(pa.float64()),
    "category": pa.int64(),
    "label": pa.string(),
    "area": pa.float64(),
    "iscrowd": pa.int64(),
    "score": pa.float64(),
}


def choose_folders(split: str | None, folders: list[str]) -> list[str]:
    """Put an image in its split's folder. `datasets` would take any other folder with such a name for a split too."""
    return [_get_split_folder(split), *(folder for folder in folders if not _TAKEN_FOR_SPLIT.fullmatch(folder))]


def _get_split_folder(split: str | None) -> str:
    """Return a name that `datasets` allows for a split. It keeps "all" for itself."""
    name = re.sub(r"\W", "_", (split or "train").lower())
    return "all_" if name == "all" else name


def write(export: Export) -> None:
    splits_by_folder: dict[str, list[str | None]] = {}
    for split in export.splits:
        splits_by_folder.setdefault(_get_split_folder(split), []).append(split)
    if len(splits_by_folder) > MAX_EXPORT_SPLITS:
        raise InvalidInput(f"The field split has more than {MAX_EXPORT_SPLITS} values. Export the set as a table.")
    if None in export.splits and len(export.splits) > 1:
        export.report("The images without a split are put in train.")
    schema = _build_schema(export)
    for folder, splits in splits_by_folder.items():
        if not re.fullmatch(_SPLIT_WORDS, folder):
            export.report(f'load_dataset("imagefolder", data_dir=…) knows no split {folder}. load_dataset(path) does.')
        write_parquet_rows(export, f"{folder}/{_TABLE}", schema, _build_rows(export, splits, schema))
    data_files = [{"split": folder, "path": f"{folder}/**"} for folder in splits_by_folder]
    card = yaml.safe_dump({"configs": [{"config_name": "default", "data_files": data_files}]}, sort_keys=False)
    export.write("README.md", f"---\n{card}---\n")


def _get_fields(sample: Sample) -> dict[str, Any]:
    """Return the user's fields, with an underscore after any name that would be taken for one of our columns."""
    all_fields, fields = sample.fields, {}
    for name, value in all_fields.items():
        column = name
        while _OWN_COLUMN.fullmatch(column) or (column != name and column in all_fields):
            column += "_"
        if value is not None and not (name == "split" and sample.split):
            fields[column] = value
    return fields


def _get_classes(sample: Sample) -> list[int]:
    return sorted({each["label_index"] for each in sample.annotations if each["type"] == "classification"})


def _build_schema(export: Export) -> pa.Schema:
    """Choose the columns that all splits share. Class numbers get their names through the schema's metadata."""
    most_classes, has_objects, has_scores = 0, False, False

    def read_fields() -> Iterator[dict[str, Any]]:
        nonlocal most_classes, has_objects, has_scores
        for sample in export.samples():
            most_classes = max(most_classes, len(_get_classes(sample)))
            has_objects |= any("bbox" in each for each in sample.annotations)
            has_scores |= any("bbox" in each and each["confidence"] is not None for each in sample.annotations)
            yield _get_fields(sample)

    user_fields, metadata = choose_arrow_fields(dict(sorted(find_column_types(read_fields()).items())))
    fields = [("file_name", pa.string())]
    class_label = {"names": export.classes, "_type": "ClassLabel"}
    features: dict[str, Any] = {}
    if most_classes == 1:
        fields.append(("label", pa.int64()))
        features["label"] = class_label
    elif most_classes:
        fields.append(("labels", pa.list_(pa.int64())))
        features["labels"] = _describe_list(class_label)
    if has_objects:
        types = {name: type_ for name, type_ in _OBJECT_TYPES.items() if name != "score" or has_scores}
        fields.append(("objects", pa.struct({name: pa.list_(type_) for name, type_ in types.items()})))
        features["objects"] = {name: _describe_type(pa.list_(type_)) for name, type_ in types.items()}
        features["objects"]["category"] = _describe_list(class_label)
    return pa.schema(
        fields + user_fields, metadata | {b"huggingface": jsontext.dumps({"info": {"features": features}})}
    )


def _describe_list(feature: dict[str, Any]) -> dict[str, Any]:
    return {"feature": feature, "_type": "Sequence"}  # Versions before 4 do not know its newer name, List.


def _describe_type(type_: pa.DataType) -> dict[str, Any]:
    if pa.types.is_list(type_):
        return _describe_list(_describe_type(type_.value_type))
    return {"dtype": "float64" if type_ == pa.float64() else str(type_), "_type": "Value"}


def _build_rows(export: Export, splits: list[str | None], schema: pa.Schema) -> Iterator[dict[str, Any]]:
    for sample in export.samples(splits):
        if any(map(_OWN_COLUMN.fullmatch, sample.fields)):
            export.report_loss(sample, "A field that is named like one of the format's columns gets an underscore.")
        row = _get_fields(sample) | {"file_name": sample.file.partition("/")[2]}
        if sample.labelled:
            classes = _get_classes(sample)
            shapes = _take_annotations(export, sample)
            row |= {"label": next(iter(classes), None), "labels": classes, "objects": _build_objects(shapes)}
        elif {"label", "labels", "objects"} & set(schema.names):
            export.report_loss(sample, "An unlabelled image has None in place of its labels.")
        yield row


def _take_annotations(export: Export, sample: Sample) -> list[Annotation]:
    """Count the sample's annotations, report what the columns cannot hold of them, and return its 2D shapes."""
    export.report_mixed_sources(sample, "An image folder")
    for annotation in sample.annotations:
        kind = annotation["type"]
        if "bbox" not in annotation and kind != "classification":
            export.report_loss(sample, f"An image folder cannot hold a {kind}, which is left out.")
            continue
        export.annotation_count += 1
        if kind not in ("box", "classification"):
            export.report_loss(sample, f"An image folder cannot hold a {kind}, which is written as its box.")
        if get_user_attributes(annotation).keys() - {"iscrowd"}:
            export.report_loss(sample, "An image folder cannot hold an annotation's attributes.")
        if kind == "classification" and annotation["confidence"] is not None:
            export.report_loss(sample, "An image folder cannot hold a classification's confidence.")
    return [annotation for annotation in sample.annotations if "bbox" in annotation]


def _build_objects(shapes: list[Annotation]) -> dict[str, list[Any]]:
    return {
        "bbox": [shape["bbox"] for shape in shapes],
        "category": [shape["label_index"] for shape in shapes],
        "label": [shape["label"] for shape in shapes],
        "area": [float(get_area(shape)) for shape in shapes],
        "iscrowd": [int(is_crowd(shape)) for shape in shapes],
        "score": [shape["confidence"] for shape in shapes],
    }
