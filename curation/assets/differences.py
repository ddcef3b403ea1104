"""Finds the differences between two states of an asset, and applies them to a third.

The history stores them, an undo applies them backwards, and a re-index applies those between a file's old and new
content. They are found in a *document*, which holds all that people can change about an asset:

    {"metadata": {...}, "tags": {TAG: true}, "labels": {SOURCE: {ANNOTATION_ID: {...}}}, "trashed": false}

There an annotation has the keys `label`, `confidence`, `attributes` and `geometry`, so that two people can change
two of them without a clash. The history also stores differences with the path `["order", SOURCE]`, whose values are
lists of annotation ids.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NotRequired, TypedDict

from scenebox import jsontext
from scenebox.geometry import Annotation

Document = dict[str, Any]
ABSENT: Any = object()
"""This stands for a key that is not there, which differs from one that holds null."""
_OUTSIDE_GEOMETRY = ("id", "source", "label", "confidence", "attributes")


class Difference(TypedDict):
    """One value that differs between two documents. It lacks `before` if it was added, and `after` if removed."""

    path: list[str]
    before: NotRequired[Any]
    after: NotRequired[Any]
    index: NotRequired[int]
    """An added or removed key has this position among its siblings."""
    label: NotRequired[str]
    """A difference inside an annotation names its class, for display."""
    is_overwritten: NotRequired[bool]
    """A later change has written this value too, so an undo leaves it alone."""


def is_same(first: Any, second: Any) -> bool:
    """Compare two JSON values as text, because Python takes True for 1."""
    if first is second:
        return True
    if first is ABSENT or second is ABSENT:
        return False
    return jsontext.dumps(first, sort_keys=True) == jsontext.dumps(second, sort_keys=True)


def annotations_to_document(annotations: Iterable[Annotation]) -> Document:
    """Return one label source's annotations by id, in the form that a document holds."""
    return {
        annotation["id"]: {
            "label": annotation["label"],
            "confidence": annotation["confidence"],
            "attributes": annotation["attributes"],
            "geometry": {key: value for key, value in annotation.items() if key not in _OUTSIDE_GEOMETRY},
        }
        for annotation in annotations
    }


def annotations_from_document(source: str, by_id: Document) -> list[Annotation]:
    """Return the stored form of what `annotations_to_document` made."""
    return [
        {
            "id": annotation_id,
            "label": entry["label"],
            "source": source,
            "confidence": entry["confidence"],
            "attributes": entry["attributes"],
            **entry["geometry"],
        }
        for annotation_id, entry in by_id.items()
    ]


def find_differences(before: Document, after: Document, path: Sequence[str] = ()) -> list[Difference]:
    """Return the smallest values that differ. A list, or an annotation's geometry, differs as a whole."""
    differences: list[Difference] = []
    is_annotation = len(path) == 3 and path[0] == "labels"
    for index, (key, old) in enumerate(before.items()):
        new = after.get(key, ABSENT)
        if new is ABSENT:
            differences.append({"path": [*path, key], "before": old, "index": index})
        elif is_same(old, new):
            continue
        elif isinstance(old, dict) and isinstance(new, dict) and not (is_annotation and key == "geometry"):
            differences += find_differences(old, new, [*path, key])
        else:
            differences.append({"path": [*path, key], "before": old, "after": new})
    for index, (key, new) in enumerate(after.items()):
        if key not in before:
            differences.append({"path": [*path, key], "after": new, "index": index})
    if is_annotation:
        for difference in differences:
            difference["label"] = after["label"]
    return differences


def find_order_differences(before: Document, after: Document) -> list[Difference]:
    """Return a difference for each label source in which the annotations that stay have changed places."""
    differences: list[Difference] = []
    for source, old in before["labels"].items():
        new = after["labels"].get(source, {})
        if [key for key in old if key in new] != [key for key in new if key in old]:
            differences.append({"path": ["order", source], "before": list(old), "after": list(new)})
    return differences


def get_label_sources(differences: Iterable[Difference]) -> set[str]:
    """Return the label sources that the differences are about."""
    return {difference["path"][1] for difference in differences if difference["path"][0] in ("labels", "order")}


def reverse_difference(difference: Difference) -> Difference:
    """Return the difference that leads from `after` back to `before`."""
    swapped = {"before": "after", "after": "before"}
    return {swapped.get(key, key): value for key, value in difference.items()}  # type: ignore[return-value]


def describe_path(difference: Difference) -> str:
    """Return words for what a difference is about, such as "the class of a “car” annotation"."""
    match difference["path"]:
        case ["metadata", *keys]:
            return f"the field {'.'.join(keys)}"
        case ["tags", tag]:
            return f"the tag “{tag}”"
        case ["order", source]:
            return f"the order of the annotations of {source}"
        case ["labels", source]:
            return f"the annotations of {source}"
        case ["labels", source, _]:
            annotation = difference.get("before") or difference["after"]
            return f"a “{annotation['label']}” annotation of {source}"
        case ["labels", source, _, part, *keys]:
            name = {"label": "class", "geometry": "shape", "attributes": f"attribute {'.'.join(keys)}"}.get(part, part)
            return f"the {name} of a “{difference['label']}” annotation of {source}"
    return "whether it is in the trash"


def get_value(document: Document, path: Sequence[str]) -> Any:
    """Return the value at a path, or `ABSENT`."""
    value: Any = document
    for key in path:
        if not isinstance(value, dict) or key not in value:
            return ABSENT
        value = value[key]
    return value


def apply_differences(
    document: Document, differences: Iterable[Difference], force: bool = False
) -> tuple[Document, list[Difference]]:
    """Return a copy of the document with the differences applied, and those that clashed and were left out.

    A difference clashes where the document holds neither its `before` nor its `after`. With `force` it is applied
    anyway, unless it lies inside an annotation that is gone.
    """
    document = jsontext.loads(jsontext.dumps(document))
    clashes = []
    added: dict[tuple[str, ...], dict[str, int]] = defaultdict(dict)
    orders = {}
    for difference in differences:
        *parent_path, key = difference["path"]
        if parent_path == ["order"]:
            orders[key] = difference["after"]
            continue
        current, wanted = get_value(document, difference["path"]), difference.get("after", ABSENT)
        if is_same(current, wanted):
            continue
        parent = _make_parents(document, parent_path) if force else get_value(document, parent_path)
        if not isinstance(parent, dict) or not (force or is_same(current, difference.get("before", ABSENT))):
            clashes.append(difference)
        elif wanted is ABSENT:
            del parent[key]
        else:
            parent[key] = wanted
            if current is ABSENT and "index" in difference:
                added[tuple(parent_path)][key] = difference["index"]
    for path, indexes in added.items():
        _move_to_indexes(get_value(document, path), indexes)
    for source, ids in orders.items():
        if source in document["labels"]:
            document["labels"][source] = _sort_by_ids(document["labels"][source], ids)
    return document, clashes


def _sort_by_ids(by_id: Document, ids: list[str]) -> Document:
    """Put the annotations that `ids` names into that order. The others keep their positions."""
    named = set(ids)
    ordered = (key for key in ids if key in by_id)
    keys = [next(ordered) if key in named else key for key in by_id]
    return {key: by_id[key] for key in keys}


def _make_parents(document: Document, path: list[str]) -> Any:
    """Return the object at a path, creating it if needed. An annotation cannot be made from one of its parts."""
    if path[:1] == ["labels"] and len(path) >= 3:
        return get_value(document, path)
    for key in path:
        if not isinstance(document.get(key), dict):
            document[key] = {}
        document = document[key]
    return document


def _move_to_indexes(parent: Document, indexes: dict[str, int]) -> None:
    """Put added keys where they once were, so that an undo also restores the order of annotations and tags."""
    keys = [key for key in parent if key not in indexes]
    for key in sorted(indexes, key=indexes.__getitem__):
        keys.insert(indexes[key], key)
    for key in keys:
        parent[key] = parent.pop(key)
