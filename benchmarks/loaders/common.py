"""The task that every loader is given, and the decoding that "tuned" peers share with ours."""

import io
import json
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import torch
from PIL import Image

from scenebox.loader import pixels
from scenebox.loader.pytorch.tensors import Tensors

BATCH_SIZE = 32
Batch = tuple[torch.Tensor, list[Any], list[Any]]
_PLAIN_JPEG = {"format": "jpg", "orientation": 1, "mode": "RGB"}


@dataclass
class Task:
    folder: str
    """On the link's server, it is the bucket of the same name."""
    url: str
    scratch: str
    workers: int
    size: tuple[int, int] | None
    augment: bool

    @property
    def bucket(self) -> str:
        return Path(self.folder).name

    def names_in(self, part: str, pattern: str = "*") -> list[str]:
        return sorted(str(path.relative_to(self.folder)) for path in Path(self.folder, part).rglob(pattern))

    def urls_in(self, part: str, pattern: str = "*") -> list[str]:
        return [f"{self.url}/{self.bucket}/{name}" for name in self.names_in(part, pattern)]

    def stock_image(self, image: Image.Image) -> torch.Tensor:
        if self.augment:
            return crop_and_flip(image)
        return to_tensor(image.resize(self.size[::-1], Image.Resampling.BILINEAR) if self.size else image)

    def stock_sample(self, media: bytes, document: bytes) -> tuple[torch.Tensor, Any]:
        return self.stock_image(Image.open(io.BytesIO(media)).convert("RGB")), json.loads(document)

    def tuned_batch(self, samples: list[tuple[bytes, bytes]]) -> tuple[torch.Tensor, list[bytes]]:
        """Decodes straight into the shared memory that DataLoader sends, and leaves the JSON unparsed for the trip."""
        documents = [document for _, document in samples]
        if self.augment:
            images = [crop_and_flip(pixels.decode_pil(media, _PLAIN_JPEG, None)) for media, _ in samples]
            return torch.utils.data.default_collate(images), documents
        batch = None
        for number, (media, _) in enumerate(samples):
            rgbx = pixels.decode_rgbx(media, _PLAIN_JPEG)
            rgbx = Tensors().resize(rgbx, self.size) if self.size else rgbx
            if batch is None:
                storage = torch.UntypedStorage._new_shared(len(samples) * 3 * rgbx.shape[0] * rgbx.shape[1])
                batch = torch.empty(0, dtype=torch.uint8).set_(storage).view(len(samples), 3, *rgbx.shape[:2])
            pixels.split_planes(rgbx, batch.numpy()[number])
        return batch, documents


def to_tensor(image: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def crop_and_flip(image: Image.Image) -> torch.Tensor:
    left, top = random.randint(0, image.width - 224), random.randint(0, image.height - 224)
    image = image.crop((left, top, left + 224, top + 224))
    return to_tensor(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else image)


def stock_batch(samples: list[tuple[torch.Tensor, Any]]) -> tuple[torch.Tensor, list[Any]]:
    return torch.utils.data.default_collate([image for image, _ in samples]), [document for _, document in samples]


def delivered(batches: Iterable[tuple[torch.Tensor, list[Any]]]) -> Iterator[Batch]:
    for images, documents in batches:
        parsed = [orjson.loads(document) if isinstance(document, bytes) else document for document in documents]
        yield images, [document["metadata"] for document in parsed], [document["annotations"] for document in parsed]
