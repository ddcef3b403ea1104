"""The benchmark's synthetic labels and predictions. FiftyOne's environment imports this, so it has no SceneBox."""

import random
from typing import Any, NamedTuple

from benchmarks.queries.workload import build_record

WIDTH, HEIGHT = 640, 480
CLASSES = [f"class {number}" for number in range(80)]
PREDICTIONS_PER_IMAGE = 20
_LABEL_COUNTS = (1, 4, 7, 10, 13)
_CLASS_WEIGHTS = [1 / (rank + 1) for rank in range(len(CLASSES))]


class Image(NamedTuple):
    metadata: dict[str, Any]
    labels: list[dict[str, Any]]
    predictions: list[dict[str, Any]]


def build_image(number: int) -> Image:
    """Return an image with 20 fields, 20 predictions and on average 7 labels. The model misses more in fog."""
    rng = random.Random(number)
    metadata = build_record(number)["metadata"]
    labels = [_draw_box(rng) for _ in range(_LABEL_COUNTS[number % len(_LABEL_COUNTS)])]
    predictions = []
    for label in labels:
        if rng.random() < (0.6 if metadata["weather"] == "fog" else 0.9):
            name = label["label"] if rng.random() < 0.92 else rng.choice(CLASSES)
            predictions.append({"label": name, "bbox": _shift(rng, label, 0.06), "confidence": rng.uniform(0.3, 1)})
    while len(predictions) < PREDICTIONS_PER_IMAGE:
        label = rng.choice(labels)
        box = label | {"bbox": _shift(rng, label, 0.25)} if rng.random() < 0.4 else _draw_box(rng)
        predictions.append(box | {"confidence": rng.uniform(0.01, 0.5)})
    return Image(metadata, labels, predictions)


def _draw_box(rng: random.Random) -> dict[str, Any]:
    width, height = (12 * 25 ** rng.random() for _ in range(2))
    box = [rng.uniform(0, WIDTH - width), rng.uniform(0, HEIGHT - height), width, height]
    return {"label": rng.choices(CLASSES, _CLASS_WEIGHTS)[0], "bbox": [round(value, 2) for value in box]}


def _shift(rng: random.Random, label: dict[str, Any], share: float) -> list[float]:
    x, y, width, height = label["bbox"]
    corner = [x + rng.gauss(0, share) * width, y + rng.gauss(0, share) * height]
    return [round(value, 2) for value in [*corner, *(side * rng.lognormvariate(0, share) for side in (width, height))]]
