"""Gives annotations their ids.

A new annotation's id follows from its content, so importing the same labels again changes nothing. From then on the
id stays, however the annotation is edited. One that is drawn in the viewer brings a random id along.
"""

import hashlib
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Sequence

import numpy as np

from scenebox import jsontext
from scenebox.geometry import Annotation

_MIN_OVERLAP = 0.5
_MAX_PAIRS_COMPARED = 25_000_000
"""Past this many pairs of boxes, a box that a file has moved counts as one removed and one added."""
Matches = dict[int, str]
"""This maps the index of an incoming annotation to the id of the known annotation that it stands for."""


def assign_content_ids(
    asset_id: int, annotations: Sequence[Annotation], matches: Matches | None = None, taken: Collection[str] = ()
) -> list[Annotation]:
    """Return the annotations with ids. Those not in `matches` get one from their content that is not in `taken`."""
    matches = matches or {}
    used = {*taken, *matches.values()}
    occurrences: dict[bytes, int] = defaultdict(int)
    identified = []
    for index, annotation in enumerate(annotations):
        annotation_id = matches.get(index)
        if annotation_id is None:
            content = _content(annotation)
            while annotation_id is None or annotation_id in used:
                occurrences[content] += 1
                annotation_id = _short_digest(b"%d %d %b" % (asset_id, occurrences[content], content))
        identified.append(annotation | {"id": annotation_id})
    return identified


def keep_known_ids(asset_id: int, annotations: Sequence[Annotation], known: Sequence[Annotation]) -> list[Annotation]:
    """Return annotations that replace `known` ones. Each keeps the id that it names, or that of an equal one."""
    if not known:
        return assign_content_ids(asset_id, annotations)
    unclaimed = {annotation["id"] for annotation in known}
    matches: Matches = {}
    for index, annotation in enumerate(annotations):
        if annotation.get("id") in unclaimed:
            matches[index] = annotation["id"]
            unclaimed.remove(annotation["id"])
    _match_by_key(annotations, known, matches, _content)
    return assign_content_ids(asset_id, annotations, matches)


def match_annotations(annotations: Sequence[Annotation], known: Sequence[Annotation], matches: Matches) -> None:
    """Add to `matches` the known annotation that each of a file's annotations is, by content and then by overlap.

    A file's own ids are never trusted, because tools number their annotations anew on each export.
    """
    for key in (_content, _label_and_shape, _shape):
        _match_by_key(annotations, known, matches, key)
    _match_by_overlap(annotations, known, matches)


def labels_digest(annotations: Sequence[Annotation]) -> str:
    """Return a digest of the annotations' ids. It describes their content only if the ids follow from that."""
    return _short_digest("".join(annotation["id"] for annotation in annotations).encode())


def _match_by_key(
    annotations: Sequence[Annotation],
    known: Sequence[Annotation],
    matches: Matches,
    key: Callable[[Annotation], Hashable],
) -> None:
    if len(matches) == len(annotations):
        return
    candidates: dict[Hashable, deque[str]] = defaultdict(deque)
    for annotation in _unmatched(known, matches):
        candidates[key(annotation)].append(annotation["id"])
    for index, annotation in enumerate(annotations):
        if index not in matches and candidates and (ids := candidates.get(key(annotation))):
            matches[index] = ids.popleft()


def _match_by_overlap(annotations: Sequence[Annotation], known: Sequence[Annotation], matches: Matches) -> None:
    """Pair the remaining shapes of one type and video frame, those of one class and with most overlap first."""
    new = [(index, item) for index, item in enumerate(annotations) if index not in matches and _footprint(item)]
    old = [annotation for annotation in _unmatched(known, matches) if _footprint(annotation)]
    if not old or len(new) * len(old) > _MAX_PAIRS_COMPARED:
        return
    old_boxes = np.array([_footprint(annotation) for annotation in old], float)
    pairs = []
    for index, annotation in new:
        overlaps = intersection_over_union(np.array(_footprint(annotation), float), old_boxes)
        for position in np.flatnonzero(overlaps >= _MIN_OVERLAP):
            other = old[position]
            if (other["type"], _frame(other)) == (annotation["type"], _frame(annotation)):
                pairs.append((other["label"] != annotation["label"], -overlaps[position], index, other["id"]))
    claimed = set()
    for *_, index, annotation_id in sorted(pairs):
        if index not in matches and annotation_id not in claimed:
            matches[index] = annotation_id
            claimed.add(annotation_id)


def intersection_over_union(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    sides = np.minimum(box[:2] + box[2:], boxes[:, :2] + boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])
    intersection = sides.clip(min=0).prod(axis=1)
    union = box[2:].prod() + boxes[:, 2:].prod(axis=1) - intersection
    return np.divide(intersection, union, out=np.zeros(len(boxes)), where=union > 0)


def _footprint(annotation: Annotation) -> list[float] | None:
    """Return a shape's box, or a cuboid's box from above without its rotation. A classification has none."""
    if cuboid := annotation.get("cuboid"):
        (x, y, _), (length, width, _) = cuboid["center"], cuboid["size"]
        return [x - length / 2, y - width / 2, length, width]
    return annotation.get("bbox")


def _unmatched(known: Sequence[Annotation], matches: Matches) -> list[Annotation]:
    claimed = set(matches.values())
    return [annotation for annotation in known if annotation["id"] not in claimed]


def _content(annotation: Annotation) -> bytes:
    if "id" in annotation:
        annotation = {key: value for key, value in annotation.items() if key != "id"}
    return jsontext.dumps(annotation, sort_keys=True)


def _shape(annotation: Annotation) -> bytes:
    return _content(annotation | {"label": None, "confidence": None, "attributes": _frame(annotation)})


def _label_and_shape(annotation: Annotation) -> tuple[str, bytes]:
    return annotation["label"], _shape(annotation)


def _frame(annotation: Annotation) -> object:
    return annotation["attributes"].get("frame")


def _short_digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=10).hexdigest()
