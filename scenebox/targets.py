"""Ready-made values for `annotation_transform`, which turn annotations into a training target."""

from typing import Any

import numpy as np

from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation, is_crowd

UNLABELLED = 255
"""With `target="semantic"`, a pixel that no shape covers has this value. Give it to the loss as `ignore_index`."""


def class_index(annotations: list[Annotation], default: int | None = None) -> int:
    """Return the index of the sample's one class. Shapes are considered only if it has no classification.

    Args:
        annotations: The sample's annotations, as the loader passes them.
        default: The index for a sample that has no label, or several different ones. `cross_entropy` ignores -100.
            Bind it with `functools.partial`.

    Raises:
        InvalidInput: The sample does not have exactly one label, and there is no `default`.
    """
    classifications = [annotation for annotation in annotations if annotation["type"] == "classification"]
    indexes = {annotation["label"]: annotation["label_index"] for annotation in classifications or annotations}
    if len(indexes) == 1:
        return indexes.popitem()[1]
    if default is None:
        raise InvalidInput(f"A class index needs exactly one label, and this asset has {sorted(indexes) or 'none'}.")
    return default


def detection_target(annotations: list[Annotation], label_offset: int = 0) -> dict[str, Any]:
    """Return the target that torchvision's detection models take. Boxes without area are left out, as they refuse them.

    Args:
        annotations: The sample's annotations, as the loader passes them.
        label_offset: A number to add to each label index. Pass 1 for models that keep label 0 for the background.

    Returns:
        A dict of the tensors `boxes` (each `[x1, y1, x2, y2]`), `labels`, `area` and `iscrowd`.
    """
    import torch

    boxed = [annotation for annotation in annotations if "bbox" in annotation and min(annotation["bbox"][2:]) > 0]
    boxes = np.array([annotation["bbox"] for annotation in boxed], np.float64).reshape(-1, 4)
    crowds = [is_crowd(annotation) for annotation in boxed]
    corners, sizes = boxes[:, :2], boxes[:, 2:]
    return {
        "boxes": torch.from_numpy(np.hstack([corners, corners + sizes])).float(),
        "labels": torch.tensor([annotation["label_index"] + label_offset for annotation in boxed], dtype=torch.int64),
        "area": torch.from_numpy(boxes[:, 2] * boxes[:, 3]).float(),
        "iscrowd": torch.tensor(crowds, dtype=torch.int64),
    }
