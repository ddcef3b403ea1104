"""Makes synthetic labels and models for the engine's tests."""

import itertools
from types import SimpleNamespace

import numpy as np

from curation.evaluation.engine import Image
from curation.formats.annotations import clean_annotation

_ids = itertools.count()


def annotate(label, confidence=None, **keys):
    """Return an annotation in its stored form."""
    return clean_annotation({"label": label, "confidence": confidence, **keys}, []) | {"id": f"a{next(_ids)}"}


def box(label, bbox, confidence=None, **attributes):
    """Return a box in its stored form. It skips the checks of `annotate`, which are too slow for thousands."""
    keys = {"id": f"a{next(_ids)}", "type": "box", "label": label, "confidence": confidence, "attributes": attributes}
    return keys | {"bbox": [float(value) for value in bbox]}


def make_labels(rng, image_count, class_count=5):
    """Return each image's boxes. A few images are crowded, and some are empty."""
    return [
        [
            box(f"c{rng.integers(class_count)}", [*rng.uniform(0, 900, 2), *rng.uniform(20, 120, 2)])
            for _ in range(rng.negative_binomial(1, 0.2))
        ]
        for _ in range(image_count)
    ]


def detect(rng, labels, miss=0.1, jitter=0.03, confuse=0.01, class_count=5):
    """Return a model's predictions for one image. Images differ in difficulty, so their objects fail together."""
    miss = rng.beta(2 * miss, 2 * (1 - miss)) if miss else 0
    predictions = []
    for label in labels:
        if rng.random() >= miss:
            bbox = label["bbox"] + rng.normal(0, jitter, 4) * (label["bbox"][2:] * 2)
            name = f"c{rng.integers(class_count)}" if rng.random() < confuse else label["label"]
            predictions.append(box(name, bbox, rng.beta(6, 1.5)))
    for _ in range(rng.negative_binomial(0.5, 0.3)):
        bbox = [*rng.uniform(0, 900, 2), *rng.uniform(20, 120, 2)]
        predictions.append(box(f"c{rng.integers(class_count)}", bbox, rng.beta(1.5, 3)))
    return predictions


def detect_all(rng, labels, **model):
    return [Image(number, each, detect(rng, each, **model)) for number, each in enumerate(labels)]


def classified(actual, predicted):
    """Return images with these classes. A prediction is a name, None, or a dict of confidences by name."""
    guesses = [each if isinstance(each, dict) else {each: 0.9} if each else {} for each in predicted]
    return [
        Image(number, [annotate(label)], [annotate(*guess) for guess in each.items()])
        for number, (label, each) in enumerate(zip(actual, guesses, strict=True))
    ]


def field(values):
    """Return a field in which each image has a value, a list of them, or None."""
    lists = [each if isinstance(each, list) else [] if each is None else [each] for each in values]
    codes = {}
    entries = [(row, codes.setdefault((type(v), v), len(codes))) for row, each in enumerate(lists) for v in each]
    rows, numbers = np.array(entries, int).reshape(-1, 2).T
    return SimpleNamespace(rows=rows, codes=numbers, values=[value for _, value in codes])


def get_notes(result):
    return {note["kind"]: note["count"] for note in result.notes}
