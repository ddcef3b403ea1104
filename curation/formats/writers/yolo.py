"""Ultralytics' layout. A class's number is its place in the project's class list."""

from collections import defaultdict

import yaml

from curation.formats.media import without_media_suffix
from curation.formats.writers.base import Export, Sample, plain_number, user_attributes
from scenebox.geometry import Annotation

_SPLIT_KEYS = {"tra": "train", "val": "val", "tes": "test"}


def write(export: Export, rows: str | None = None) -> None:
    """`rows` makes every row a "box" or a "polygon". Without it, each annotation keeps its own kind."""
    numbers = {label: number for number, label in enumerate(export.classes)}
    splits = defaultdict(list)
    first_with: dict[bool, Sample] = {}
    for sample in export.samples():
        splits[sample.split].append(sample.file)
        lines = []
        for annotation in export.shapes(sample, "YOLO"):
            values = _fractions(export, sample, annotation, rows)
            first_with.setdefault(len(values) > 4, sample)
            if user_attributes(annotation).keys() - {"iscrowd"} or annotation["attributes"].get("iscrowd"):
                export.lose(sample, "YOLO cannot hold an annotation's attributes.")
            if annotation["confidence"] is not None:
                export.lose(sample, "A confidence is written as a last column, which trainers do not take.")
                values.append(annotation["confidence"])
            lines.append(" ".join([str(numbers[annotation["label"]]), *(plain_number(v, 12) for v in values)]) + "\n")
        if sample.labelled:
            export.write(f"labels/{without_media_suffix(sample.file)}.txt", "".join(lines))
        else:
            export.lose(sample, "An unlabelled image has no label file, and trainers take it for background.")
    if len(first_with) > 1:
        export.lose(first_with[True], "Boxes and polygons are mixed. To train, export as yolo-boxes or yolo-polygons.")
    config = _write_splits(export, splits) | {"names": dict(enumerate(export.classes))}
    export.write("data.yaml", yaml.safe_dump(config, allow_unicode=True, sort_keys=False))


def _write_splits(export: Export, splits: dict[str | None, list[str]]) -> dict[str, object]:
    """Trainers need `train` and `val`. A set without splits is meant for one of them, and is given as both."""
    if splits.keys() <= {None}:
        return {"train": "images", "val": "images"}
    lists: dict[str, list[str]] = {"train": [], "val": []}
    for split, files in splits.items():
        name = f"{split or 'unassigned'}.txt"
        export.write(name, "".join(f"./images/{file}\n" for file in sorted(files)))
        if key := _SPLIT_KEYS.get((split or "train")[:3].lower()):
            lists.setdefault(key, []).append(name)
    return {key: names[0] if len(names) == 1 else sorted(names) for key, names in lists.items()}


def _fractions(export: Export, sample: Sample, annotation: Annotation, rows: str | None) -> list[float]:
    x, y, width, height = annotation["bbox"]
    outlines = [outline for outline in annotation.get("polygons", []) if len(outline) >= 3]
    if outlines and rows != "box":
        if len(outlines) > 1:
            export.lose(sample, "YOLO cannot hold a polygon of several parts, which are joined by lines of no width.")
        points = _joined(outlines)
    elif rows == "polygon":
        points = [[x, y], [x + width, y], [x + width, y + height], [x, y + height]]
    else:
        points = [[x + width / 2, y + height / 2], [width, height]]
    if annotation["type"] != ("polygon" if outlines and rows != "box" else "box"):
        export.lose(sample, f"These rows cannot hold a {annotation['type']}, which is written as its box.")
    return [value for x, y in points for value in (x / sample.facts["width"], y / sample.facts["height"])]


def _joined(outlines: list[list[list[float]]]) -> list[list[float]]:
    """Goes out to each further part, round it, and back the same way."""
    first, *others = outlines
    return [
        *first,
        *(point for outline in others for point in (first[0], *outline, outline[0])),
        *first[: bool(others)],
    ]
