"""Puts into words how an asset's file and annotations differ between two versions."""

from collections.abc import Iterator
from typing import Any

from curation.assets.annotation_ids import match_annotations
from curation.assets.differences import ABSENT, annotations_to_document, is_same
from curation.assets.fields import OWN_KEY
from curation.core.formatting import format_value
from scenebox.geometry import Annotation

Sample = dict[str, Any]


def describe_changes(before: Sample, after: Sample) -> list[str]:
    """Return a sentence for each change. A sample has `metadata`, `annotations`, and the sources in `labelled`."""
    sentences = list(_describe_file(before["metadata"][OWN_KEY], after["metadata"][OWN_KEY]))
    sources = sorted({*before["labelled"], *after["labelled"]})
    for source in sources:
        old, new = ([each for each in side["annotations"] if each["source"] == source] for side in (before, after))
        found = list(_describe_annotations(old, new))
        if not found and not is_same(old, new):
            found = ["The annotations are the same, but have another order or other ids."]
        elif not found and (source in before["labelled"]) != (source in after["labelled"]):
            found = [f"It {'now' if source in after['labelled'] else 'no longer'} counts as labelled, with no object."]
        sentences += [f"{source}: {sentence}" if len(sources) > 1 else sentence for sentence in found]
    return sentences


def _describe_file(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    if old.get("sha256") != new.get("sha256"):
        yield "The file has other content."
    elif "phash" in new and "phash" not in old:
        yield "The image has been measured."
    elif old.get("duplicate_group") != new.get("duplicate_group"):
        yield "Its group of duplicates has changed."


def _describe_annotations(old: list[Annotation], new: list[Annotation]) -> Iterator[str]:
    old_by_id = {annotation["id"]: annotation for annotation in old}
    matches = {index: annotation["id"] for index, annotation in enumerate(new) if annotation["id"] in old_by_id}
    # Labels that a script has replaced as a whole have new ids, so the rest is paired by content and overlap.
    match_annotations(new, old, matches)
    for index, annotation in enumerate(new):
        if index not in matches:
            yield f"The {_name(annotation)} was added."
        elif edits := list(_describe_edits(earlier := old_by_id.pop(matches[index]), annotation)):
            yield f"The {_name(earlier)} {', and '.join(edits)}."
    for annotation in old_by_id.values():
        yield f"The {_name(annotation)} was removed."


def _name(annotation: Annotation) -> str:
    noun = "set of points" if annotation["type"] == "keypoints" else annotation["type"]
    return f"{noun} “{annotation['label']}”"


def _describe_edits(before: Annotation, after: Annotation) -> Iterator[str]:
    [old], [new] = (annotations_to_document([annotation]).values() for annotation in (before, after))
    if old["label"] != new["label"]:
        yield f"became “{new['label']}”"
    if not is_same(old["geometry"], new["geometry"]):
        yield _describe_geometry(old["geometry"], new["geometry"])
    old_values, new_values = ({"confidence": side["confidence"]} | side["attributes"] for side in (old, new))
    for name in old_values | new_values:
        was, now = old_values.get(name, ABSENT), new_values.get(name, ABSENT)
        if now is ABSENT:
            yield f"lost its {name}"
        elif was is ABSENT:
            yield f"got the {name} {format_value(now)}"
        elif not is_same(was, now):
            yield f"changed its {name} from {format_value(was)} to {format_value(now)}"


def _describe_geometry(old: dict[str, Any], new: dict[str, Any]) -> str:
    if old["type"] != new["type"]:
        return f"changed its type to {new['type']}"
    if not (old.get("bbox") and new.get("bbox")):
        return "changed its position, size or rotation"
    (old_x, old_y, *old_size), (new_x, new_y, *new_size) = old["bbox"], new["bbox"]
    steps = [
        f"{_format_pixels(abs(step))} px {forwards if step > 0 else backwards}"
        for step, backwards, forwards in ((new_x - old_x, "left", "right"), (new_y - old_y, "up", "down"))
        if round(step, 2)
    ]
    old_text, new_text = (" × ".join(map(_format_pixels, size)) for size in (old_size, new_size))
    if old_text != new_text:
        return f"was {'resized' if new['type'] == 'box' else 'redrawn'} from {old_text} to {new_text} px"
    if steps:
        return f"moved {' and '.join(steps)}"
    return "moved by less than 0.01 px" if new["type"] == "box" else "was redrawn within the same bounds"


def _format_pixels(pixels: float) -> str:
    return f"{round(pixels, 2):,g}"
