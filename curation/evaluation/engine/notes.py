"""Tells the user of everything that an evaluation left out, or scored under an assumption."""

from collections import Counter
from typing import Any

import numpy as np

from curation.evaluation.engine.overlaps import DEFAULT_SIGMA
from curation.evaluation.engine.result import Objects, Reason, get_detection_limit
from scenebox.errors import name_some

# Each sentence puts its count after a colon, so that it reads well for one as for many.
LEFT_OUT = {
    "unseen_images": "Images that the model never saw are left out: {count:,}.",
    "unlabelled_images": "Images without labels are left out: {count:,}.",
    "several_labels": "Images that are labelled with several classes are left out: {count:,}.",
}
_TEXTS = LEFT_OUT | {
    "unknown_classes": "Predictions of classes that the labels lack {fate}: {count:,} ({names}).",
    "absent_classes": "Predictions of classes with no label on these images count as wrong: {count:,} ({names}).",
    "dropped_classes": "Predictions that the class mapping drops are not scored: {count:,} ({names}).",
    "unusable_labels": "Labels with no {needs} are not scored: {count:,}.",
    "unusable_predictions": "Predictions with no {needs} are not scored: {count:,}.",
    "bad_areas": "Annotations whose area is negative or over 10,000,000,000 are not scored: {count:,}.",
    "no_confidence": "Predictions without a confidence are scored as if it were 1: {count:,}.",
    "over_limit": "Predictions past the {limit} most confident of their image and class are not scored: {count:,}.",
    "default_sigmas": "Labels without COCO's 17 keypoints are scored with a sigma of {sigma} for each: {count:,}.",
    "other_skeleton": "Predictions with another number of keypoints than their labels cannot be hits: {count:,}.",
    "unlabelled_pixels": "Images on which predictions cover unlabelled pixels, which counts against them: {count:,}.",
}


def find_offered(objects: Objects) -> np.ndarray:
    """Return the predictions that the task would score if the labels had their classes."""
    return objects.is_prediction & ~np.isin(objects.reason, (Reason.UNUSABLE, Reason.DROPPED_CLASS, Reason.NOT_TOP))


def find_unscored(objects: Objects) -> dict[str, np.ndarray]:
    """Return a mask of the objects for each kind of note that follows from why they are ignored."""
    is_unusable = objects.reason == Reason.UNUSABLE
    return {
        "dropped_classes": objects.reason == Reason.DROPPED_CLASS,
        "unusable_labels": is_unusable & ~objects.is_prediction,
        "unusable_predictions": is_unusable & objects.is_prediction,
        "bad_areas": objects.reason == Reason.SIZE,
        "over_limit": objects.reason == Reason.OVER_LIMIT,
    }


def write_notes(
    task: str, needs: str, objects: Objects, classes: list[str], is_known: np.ndarray, counts: Counter[str]
) -> list[dict[str, Any]]:
    """Return a note for each kind that applies. `counts` has those that the objects cannot tell."""
    masks, is_offered = find_unscored(objects), find_offered(objects)
    is_usable_label = ~objects.is_prediction & ~masks["unusable_labels"]
    has_labels = np.bincount(objects.label[is_usable_label], minlength=len(classes)) > 0
    masks["unknown_classes"] = is_offered & ~is_known[objects.label]
    masks["absent_classes"] = is_offered & (is_known & ~has_labels)[objects.label]
    by_class = {
        kind: {classes[label]: count for label, count in Counter(objects.label[masks[kind]].tolist()).most_common()}
        for kind in ("unknown_classes", "absent_classes", "dropped_classes")
    }
    totals = {**counts, **{kind: mask.sum() for kind, mask in masks.items()}}
    if task == "semantic":
        totals.pop("no_confidence", None)  # No metric of semantic masks depends on confidences.
    words = {
        "fate": "count as wrong" if task == "classification" else "are not scored",
        "needs": needs,
        "limit": get_detection_limit(task),
        "sigma": DEFAULT_SIGMA,
    }
    notes = []
    for kind, text in _TEXTS.items():
        if count := int(totals.get(kind, 0)):
            names = name_some(list(by_class.get(kind, ())))
            note = {"kind": kind, "count": count, "text": text.format(count=count, names=names, **words)}
            notes.append(note | {"classes": by_class[kind]} if kind in by_class else note)
    return notes
