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


def write_notes(
    task: str, needs: str, objects: Objects, classes: list[str], is_known: np.ndarray, counts: Counter[str]
) -> list[dict[str, Any]]:
    """Return a note for each kind that applies. `counts` has those that the objects cannot tell."""
    is_unusable, is_dropped = objects.reason == Reason.UNUSABLE, objects.reason == Reason.DROPPED_CLASS
    is_offered = objects.is_prediction & ~is_unusable & ~is_dropped & (objects.reason != Reason.NOT_TOP)
    has_labels = np.bincount(objects.label[~objects.is_prediction & ~is_unusable], minlength=len(classes)) > 0
    by_class = {
        kind: {classes[label]: count for label, count in Counter(objects.label[chosen].tolist()).most_common()}
        for kind, chosen in {
            "unknown_classes": is_offered & ~is_known[objects.label],
            "absent_classes": is_offered & (is_known & ~has_labels)[objects.label],
            "dropped_classes": is_dropped,
        }.items()
    }
    totals = {
        **counts,
        **{kind: sum(each.values()) for kind, each in by_class.items()},
        "unusable_labels": (is_unusable & ~objects.is_prediction).sum(),
        "unusable_predictions": (is_unusable & objects.is_prediction).sum(),
        "bad_areas": (objects.reason == Reason.SIZE).sum(),
        "over_limit": (objects.reason == Reason.OVER_LIMIT).sum(),
    }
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
