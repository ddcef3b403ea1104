"""`loader.stats` suggests smaller copies where large images are shrunk, and nowhere else."""

import numpy as np
import pytest
import torch
from PIL import Image

from scenebox.loader.size_advice import ShortSideAdvisor
from tests.support.images import encoded


def shrink(image):
    return image.resize((112, 84))


@pytest.mark.parametrize(
    ("options", "side"),
    [
        ({"image_size": 224}, 256),
        ({"image_size": 224, "num_workers": 1}, 256),
        ({"image_size": 224, "collate_fn": len, "num_workers": 1}, 256),
        ({"asset_transform": shrink}, 96),
        ({"asset_transform": lambda image: np.array(shrink(image)), "image_size": 500}, 96),
        ({"asset_transform": shrink, "collate_fn": lambda samples: {"n": 1, "pixels": [samples[0][0]]}}, 96),
        ({"augment": lambda image, target: (image[:, ::4, ::4], target), "target": "multilabel"}, 192),
        ({}, None),
        ({"image_size": (480, 640)}, None),
        ({"asset_transform": np.array}, None),
        ({"asset_transform": lambda _: np.zeros((20, 30))}, None),
    ],
)
def test_the_stats_suggest_a_side_that_fits_the_delivered_size(store, options, side):
    loader = store.pack([(encoded(Image.new("RGB", (800, 600))), {}, [])] * 5).pytorch_dataloader(5, **options)
    list(loader)
    assert loader.stats.suggested_short_side == side
    assert f"short_side={side}" in str(loader.stats) if side else "short_side" not in str(loader.stats)


class AttributeDict(dict):
    __getattr__ = dict.get


class Batch:
    def shape(self):
        return 1, 3, 8, 8


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize(
    "make",
    [
        lambda _: AttributeDict(n=1),
        lambda _: Batch(),
        lambda _: torch.nested.nested_tensor([torch.zeros(3, 8, 8), torch.zeros(3, 9, 9)]),
        lambda _: torch.nested.nested_tensor([torch.zeros(8, 8), torch.zeros(9, 8)], layout=torch.jagged),
    ],
    ids=["attribute dict", "method", "nested", "jagged"],
)
def test_images_and_batches_may_be_of_types_that_have_no_plain_shape(store, make):
    stream = store.pack([(encoded(Image.new("RGB", (800, 600))), {}, [])])
    loader = stream.pytorch_dataloader(asset_transform=make, collate_fn=make)
    assert [type(batch) for batch in loader] == [type(make(None))] and loader.stats.suggested_short_side is None


@pytest.mark.parametrize(
    ("originals", "delivered", "side"),
    [
        ([(200, 200)], (16, 16), None),
        ([(1_080, 1_920)], (280, 500), 352),
        ([(1_080, 1_920), (1_920, 1_080)], (280, 500), 576),
        ([(1_080, 1_920), (20, 2_000)], (224, 224), 256),
        ([(1_080, 1_920), (100, 100)], (224, 224), 256),
    ],
    ids=["small", "wide", "also tall", "a strip", "some small"],
)
def test_the_side_is_large_enough_for_every_image(originals, delivered, side):
    advisor = ShortSideAdvisor()
    for original in originals:
        advisor.add(original, delivered)
    assert advisor.suggestion == side
