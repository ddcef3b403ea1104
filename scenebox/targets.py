"""Ready-made `annotation_transform`s that turn a sample's annotations into a training target."""

from typing import Any

import numpy as np

from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation


def class_index(annotations: list[Annotation], default: int | None = None) -> int:
    """The sample's one class. Classification annotations count before shapes.

    No label, or several different ones, is an error unless `default` is given; -100 is what
    `cross_entropy` ignores. Bind it with `functools.partial`.
    """
    chosen = [annotation for annotation in annotations if annotation["type"] == "classification"] or annotations
    indexes = {annotation["label"]: annotation["label_index"] for annotation in chosen}
    if len(indexes) == 1:
        return indexes.popitem()[1]
    if default is None:
        raise InvalidInput(f"A class index needs exactly one label, and this asset has {sorted(indexes) or 'none'}.")
    return default


def detection_target(annotations: list[Annotation], label_offset: int = 0) -> dict[str, Any]:
    """`boxes` as `[x1, y1, x2, y2]`, `labels`, `area` and `iscrowd`, as torchvision's detection models take them.

    Those models keep label 0 for the background, so give them `label_offset=1`. They also refuse boxes without
    area, which are therefore left out.
    """
    import torch

    boxed = [annotation for annotation in annotations if min(annotation.get("bbox", [0] * 4)[2:]) > 0]
    boxes = np.array([annotation["bbox"] for annotation in boxed], np.float64).reshape(-1, 4)
    crowds = [annotation["attributes"].get("iscrowd") in (1, "1") for annotation in boxed]
    return {
        "boxes": torch.from_numpy(np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])).float(),
        "labels": torch.tensor([annotation["label_index"] + label_offset for annotation in boxed], dtype=torch.int64),
        "area": torch.from_numpy(boxes[:, 2] * boxes[:, 3]).float(),
        "iscrowd": torch.tensor(crowds, dtype=torch.int64),
    }
