"""Writes YOLO labels in Ultralytics' layout. A class's number is its position in the project's class list."""

from collections import defaultdict

import yaml

from curation.formats.media import without_media_suffix
from curation.formats.writers.base import Export, Sample, format_number, get_user_attributes
from scenebox.geometry import Annotation

_SPLIT_KEYS = {"tra": "train", "val": "val", "tes": "test"}


def write(export: Export, row_kind: str | None = None) -> None:
    """Write the labels. A `row_kind` of "box" or "polygon" makes all rows alike; without one, each keeps its kind."""
    class_numbers = {label: number for number, label in enumerate(export.classes)}
    splits = defaultdict(list)
    first_sample_by_kind: dict[str, Sample] = {}
    for sample in export.samples():
        splits[sample.split].append(sample.file)
        lines = []
        for annotation in export.take_shapes(sample, "YOLO"):
            values = _get_coordinates(export, sample, annotation, row_kind)
            first_sample_by_kind.setdefault("polygon" if len(values) > 4 else "box", sample)
            if get_user_attributes(annotation).keys() - {"iscrowd"} or annotation["attributes"].get("iscrowd"):
                export.report_loss(sample, "YOLO cannot hold an annotation's attributes.")
            if annotation["confidence"] is not None:
                export.report_loss(sample, "A confidence is written as a last column, which trainers do not take.")
                values.append(annotation["confidence"])
            cells = [str(class_numbers[annotation["label"]]), *(format_number(value, 12) for value in values)]
            lines.append(" ".join(cells) + "\n")
        if sample.labelled:
            export.write(f"labels/{without_media_suffix(sample.file)}.txt", "".join(lines))
        else:
            export.report_loss(sample, "An unlabelled image has no label file, and trainers take it for background.")
    if len(first_sample_by_kind) > 1:
        export.report_loss(
            first_sample_by_kind["polygon"],
            "Boxes and polygons are mixed. To train, export as yolo-boxes or yolo-polygons.",
        )
    config = _write_splits(export, splits) | {"names": dict(enumerate(export.classes))}
    export.write("data.yaml", yaml.safe_dump(config, allow_unicode=True, sort_keys=False))


def _write_splits(export: Export, splits: dict[str | None, list[str]]) -> dict[str, object]:
    """Write a list of images for each split, and return the entries of `data.yaml` that name the lists.

    Trainers need both `train` and `val`, so a set without splits is given as both.
    """
    if splits.keys() <= {None}:
        return {"train": "images", "val": "images"}
    lists: dict[str, list[str]] = {"train": [], "val": []}
    for split, files in splits.items():
        name = f"{split or 'unassigned'}.txt"
        export.write(name, "".join(f"./images/{file}\n" for file in sorted(files)))
        if key := _SPLIT_KEYS.get((split or "train")[:3].lower()):
            lists.setdefault(key, []).append(name)
    return {key: names[0] if len(names) == 1 else sorted(names) for key, names in lists.items()}


def _get_coordinates(export: Export, sample: Sample, annotation: Annotation, row_kind: str | None) -> list[float]:
    """Return the numbers of an annotation's row, as fractions of the image's width and height."""
    x, y, width, height = annotation["bbox"]
    outlines = [outline for outline in annotation.get("polygons", []) if len(outline) >= 3]
    keeps_polygon = bool(outlines) and row_kind != "box"
    if keeps_polygon:
        if len(outlines) > 1:
            export.report_loss(
                sample, "YOLO cannot hold a polygon of several parts, which are joined by lines of no width."
            )
        points = _join_outlines(outlines)
    elif row_kind == "polygon":
        points = [[x, y], [x + width, y], [x + width, y + height], [x, y + height]]
    else:
        points = [[x + width / 2, y + height / 2], [width, height]]
    if annotation["type"] != ("polygon" if keeps_polygon else "box"):
        export.report_loss(sample, f"These rows cannot hold a {annotation['type']}, which is written as its box.")
    return [value for x, y in points for value in (x / sample.facts["width"], y / sample.facts["height"])]


def _join_outlines(outlines: list[list[list[float]]]) -> list[list[float]]:
    """Join outlines into one, which goes from the first point to each further part, round it, and back."""
    first, *others = outlines
    points = list(first)
    for outline in others:
        points += [first[0], *outline, outline[0]]
    if others:
        points.append(first[0])
    return points
