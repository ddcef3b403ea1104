"""Fills a project with labels and a model's predictions, whose outcomes are known."""

import warnings
from contextlib import contextmanager

from scenebox.errors import SceneBoxWarning

CAT = {"label": "cat", "bbox": [2, 2, 10, 10]}
DOG = {"label": "dog", "bbox": [18, 8, 12, 12]}


def found(annotation, confidence=0.9, **changes):
    return annotation | {"confidence": confidence} | changes


def add_images(sec, folder, images):
    """Add the set "val" and the predictions "model", and return the ids. No image file is written.

    Each image is its metadata, labels and predictions. None stands for a source that has not looked at it.
    """
    sec.add_source(folder)
    records = [
        {"uri": str(folder / f"{number:04}.jpg"), "metadata": metadata}
        | ({} if labels is None else {"annotations": labels})
        for number, (metadata, labels, _) in enumerate(images)
    ]
    ids = sec.add_assets(records, probe=False)
    sec.add_predictions(
        "model", {id_: image[2] for id_, image in zip(ids, images, strict=True) if image[2] is not None}
    )
    sec.create_set("val", ids=ids)
    return ids


def day_and_night(count=4):
    """Return images of a cat and a dog. Every second one is of the night, when the model misses the dog."""
    day = {"light": "day"}, [CAT, DOG], [found(CAT), found(DOG, 0.8)]
    night = {"light": "night"}, [CAT, DOG], [found(CAT)]
    return [night if number % 2 else day for number in range(count)]


@contextmanager
def ignoring_warnings():
    with warnings.catch_warnings(action="ignore", category=SceneBoxWarning):
        yield
