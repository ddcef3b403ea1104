"""Batches hold the right pixels, metadata and annotations, with and without transforms."""

import functools
import io
import pickle
import random
import time

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from curation.formats.images import read_image_info
from scenebox import InvalidInput, LoaderError
from scenebox.geometry import decode_mask, encode_mask
from scenebox.loader.pytorch import collate
from scenebox.targets import class_index, detection_target
from tests.support.images import encoded, picture, pillow_pixels
from tests.support.store import numbered_samples, numbers_in


def unlabelled(*files):
    return [(data, {"n": n}, []) for n, data in enumerate(files)]


def only_images(streamable_set, **options):
    return [np.asarray(image) for images, _, _ in streamable_set.pytorch_dataloader(**options) for image in images]


@pytest.mark.parametrize("gzip", [False, True])
def test_images_of_one_size_come_as_one_tensor_with_pillows_pixels(store, gzip):
    samples = list(numbered_samples(70))
    loader = store.pack(samples, per_shard=30, gzip=gzip).pytorch_dataloader(batch_size=32)
    batches = list(loader)  # All are kept, so a batch that was overwritten later would show.
    assert isinstance(loader, torch.utils.data.DataLoader)
    assert [tuple(images.shape) for images, _, _ in batches] == [(32, 3, 12, 16), (32, 3, 12, 16), (6, 3, 12, 16)]
    assert (len(loader), numbers_in(batches)) == (3, list(range(70)))
    assert all(images.dtype == torch.uint8 and images.is_contiguous() for images, _, _ in batches)
    expected = np.stack([pillow_pixels(io.BytesIO(media)) for media, _, _ in samples])
    assert np.array_equal(torch.cat([images for images, _, _ in batches]), expected)


@pytest.mark.parametrize(
    "take_last", [lambda images: images[-1], lambda images: images.numpy()[-1]], ids=["tensor", "array"]
)
def test_a_view_of_a_large_batch_outlives_the_reuse_of_other_batches(store, take_last):
    files = [encoded(picture(n % 7, (400, 300))) for n in range(7)]
    loader = store.pack(unlabelled(*(files[n % 7] for n in range(160)))).pytorch_dataloader(batch_size=4)
    kept = []
    addresses = set()
    for step, (images, metadata, _) in enumerate(loader):
        addresses.add(images.data_ptr())
        if step % 4 == 0:
            kept.append((take_last(images), metadata[-1]["n"]))
    assert len(addresses) < len(loader), "No memory was reused, so this shows nothing."
    assert all(np.array_equal(image, pillow_pixels(io.BytesIO(files[n % 7]))) for image, n in kept)


def test_a_version_of_mixed_sizes_gives_lists_even_where_a_batch_agrees(store):
    files = [encoded(picture(0, size)) for size in [(8, 8), (8, 8), (1, 1)]]
    batches = list(store.pack(unlabelled(*files)).pytorch_dataloader(batch_size=2))
    assert [[tuple(image.shape) for image in images] for images, _, _ in batches] == [[(3, 8, 8)] * 2, [(3, 1, 1)]]
    assert all(isinstance(images, list) for images, _, _ in batches)


@pytest.mark.parametrize("has_opencv", [True, False])
def test_every_mode_and_format_decodes_to_the_right_rgb(store, monkeypatch, has_opencv):
    if not has_opencv:
        monkeypatch.setattr("scenebox.loader.decoding.split_with_opencv", None)
    rgb = picture(1, (40, 24))
    palette = rgb.quantize(16)
    files = [encoded(rgb.convert(mode), "PNG") for mode in ("RGBA", "LA", "L", "1")]
    files += [encoded(rgb.convert(mode)) for mode in ("CMYK", "L")] + [encoded(palette, "PNG", transparency=0)]
    files += [encoded(picture(2, size), "PNG") for size in ((1, 1), (1, 5), (5, 1), (3, 3))]
    files += [encoded(rgb, progressive=True), encoded(rgb, subsampling=0), encoded(rgb, keep_rgb=True)]
    files += [encoded(rgb, kind) for kind in ("WEBP", "TIFF", "BMP", "GIF")] + [encoded(rgb)[:-2] + b"\0\0\xff\xd9"]
    for orientation in range(2, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        files += [encoded(rgb, kind, exif=exif) for kind in ("JPEG", "PNG", "WEBP", "TIFF")]
    streamable_set = store.pack(unlabelled(*files))
    for data, tensor, pil in zip(
        files, only_images(streamable_set), only_images(streamable_set, decode="pil"), strict=True
    ):
        assert np.array_equal(tensor, pillow_pixels(io.BytesIO(data)))
        assert np.array_equal(tensor, pil.transpose(2, 0, 1))
    assert [images[0] for images, _, _ in streamable_set.pytorch_dataloader(decode="bytes")] == files


@pytest.mark.slow
def test_real_photos_and_pngs_decode_upright(store, shared_data):
    paths = [
        *sorted(shared_data.glob("exif-orientation/*.jpg")),
        *sorted(shared_data.glob("camera-gps/*/*.[jJ][pP][gG]")),
    ]
    paths += sorted(shared_data.glob("pngsuite/png/[!x]*.png"))
    assert len(paths) == 18 + 7 + 161
    decoded = only_images(store.pack(unlabelled(*(path.read_bytes() for path in paths))))
    for path, pixels in zip(paths, decoded, strict=True):
        image = Image.open(path)
        if image.mode.startswith("I"):
            assert np.array_equal(pixels[0], np.asarray(image) >> 8), path
        else:
            image = ImageOps.exif_transpose(image).convert("RGBA")
            assert np.array_equal(pixels, np.asarray(image)[..., :3].transpose(2, 0, 1)), path


@pytest.mark.parametrize("decode", ["tensor", "pil"])
def test_image_size_stretches_pixels_and_every_geometry_alike(store, decode):
    image = picture(0, (200, 100))
    region = np.zeros((100, 200), bool)
    region[20:60, 40:120] = True
    shapes = {"bbox": [40, 20, 80, 40], "polygons": [[[40, 20], [120, 60]]], "points": [[40, 20]]}
    shapes |= {"label": "a", "keypoints": [[120, 60, 2]], "mask": encode_mask(region)}
    streamable_set = store.pack([(encoded(image, "PNG"), {}, [shapes])])
    [(images, _, [[scaled]])] = streamable_set.pytorch_dataloader(image_size=(50, 25), decode=decode)

    pixels = images[0].permute(1, 2, 0).numpy() if decode == "tensor" else np.asarray(images[0])
    assert np.abs(pixels.astype(int) - image.resize((25, 50), Image.Resampling.BILINEAR)).max() <= 1
    assert np.array_equal(decode_mask(scaled.pop("mask")), region[1::2, 4::8])
    assert scaled == {
        "label": "a",
        "label_index": 0,
        "bbox": [5, 10, 10, 20],
        "polygons": [[[5, 10], [15, 30]]],
        "points": [[5, 10]],
        "keypoints": [[15, 30, 2]],
    }


def flip(image, metadata, annotations):
    x, y, width, height = annotations[0]["bbox"]
    return ImageOps.mirror(image), metadata, [annotations[0] | {"bbox": [image.width - x - width, y, width, height]}]


def to_tensor(image):
    assert (type(image), image.mode) == (Image.Image, "RGB")
    return torch.from_numpy(np.array(image)).permute(2, 0, 1).to(torch.bfloat16)


def get_number(metadata):
    return metadata["n"]


@pytest.mark.parametrize(
    ("workers", "context"),
    [
        (0, None),
        (2, "fork"),
        pytest.param(2, "spawn", marks=pytest.mark.slow),
        pytest.param(1, "forkserver", marks=pytest.mark.slow),
    ],
)
def test_transforms_run_in_order_and_their_results_are_stacked(store, workers, context):
    samples = list(numbered_samples(10))
    loader = store.pack(samples).pytorch_dataloader(
        batch_size=4,
        num_workers=workers,
        multiprocessing_context=context,
        transform=flip,
        asset_transform=to_tensor,
        metadata_transform=get_number,
        annotation_transform=detection_target,
    )
    images, numbers, targets = zip(*loader, strict=True)
    expected = np.stack([pillow_pixels(io.BytesIO(media))[..., ::-1] for media, _, _ in samples])
    assert images[0].dtype == torch.bfloat16
    assert np.array_equal(torch.cat(images).float(), expected)
    assert torch.cat(numbers).tolist() == list(range(10))
    assert targets[0][1]["boxes"].tolist() == [[10, 3, 14, 9]]


def test_collate_fn_gets_the_samples(store):
    loader = store.pack(numbered_samples(5)).pytorch_dataloader(3, collate_fn=lambda s: [m["n"] for _, m, _ in s])
    assert list(loader) == [[0, 1, 2], [3, 4]]


def test_targets_cope_with_empty_images():
    target = detection_target([{"label": "a", "label_index": 0, "type": "classification", "attributes": {}}])
    assert (target["boxes"].shape, target["labels"].shape, target["labels"].dtype) == ((0, 4), (0,), torch.int64)
    crowd = {"label": "b", "label_index": 1, "type": "mask", "bbox": [1, 2, 3, 4], "attributes": {"iscrowd": 1}}
    target = detection_target([crowd, crowd | {"bbox": [1, 1, 0, 0]}], label_offset=1)
    assert {name: value.tolist() for name, value in target.items()} == {
        "boxes": [[1, 2, 4, 6]],
        "labels": [2],
        "area": [12],
        "iscrowd": [1],
    }
    assert (class_index([crowd, crowd]), class_index([], default=-100)) == (1, -100)
    with pytest.raises(InvalidInput, match=r"\['b', 'c'\]"):
        class_index([crowd, crowd | {"label": "c"}])


MODULE_GENERATOR = np.random.default_rng(0)


class Noisy:
    """A transform that draws from every kind of generator: global, its module's, and its own."""

    def __init__(self):
        self.held = [random.Random(0), torch.Generator()]

    def __call__(self, _):
        draws = [random.random(), np.random.rand(), torch.rand(1, dtype=torch.float64), MODULE_GENERATOR.random()]
        draws += [self.held[0].random(), torch.rand(1, generator=self.held[1], dtype=torch.float64)]
        return np.array(list(map(float, draws)))


def test_random_transforms_differ_by_sample_and_epoch_and_repeat_by_seed(store):
    streamable_set = store.pack(numbered_samples(12))

    def draws(**options):
        loader = streamable_set.pytorch_dataloader(asset_transform=Noisy(), **options)
        return torch.cat([images for _ in range(2) for images, _, _ in loader])

    state_before = random.getstate(), torch.get_rng_state().tolist()
    reference = draws(batch_size=5)
    assert (random.getstate(), torch.get_rng_state().tolist()) == state_before
    assert len(reference.unique()) == 2 * 12 * 6
    assert torch.equal(reference, draws(batch_size=3, num_workers=2))
    assert torch.equal(reference, draws(batch_size=3, num_workers=2, persistent_workers=True))
    assert not (reference == draws(seed=1)).any()


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("persistent", [False, True])
def test_the_dataset_works_in_a_plain_dataloader_with_a_new_order_each_epoch(store, workers, persistent):
    streamable_set = store.pack(numbered_samples(41))
    orders = []
    for rank in range(2):
        dataset = streamable_set.pytorch_dataset(shuffle=True, rank=rank, world_size=2, uneven="exact")
        options = {"num_workers": workers, "persistent_workers": persistent and workers > 0}
        loader = torch.utils.data.DataLoader(dataset, 4, collate_fn=collate, **options)
        orders.append([numbers_in(loader) for _ in range(3)])
        dataset.set_epoch(1)
        assert numbers_in(loader) == orders[-1][1]
        assert len(dataset) == 21 - rank
    assert [sorted(one + other) for one, other in zip(*orders, strict=True)] == [list(range(41))] * 3
    assert len({tuple(order) for order in orders[0]}) == 3


@pytest.mark.parametrize("context", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_a_dataset_that_has_been_read_can_go_to_workers_and_its_loaders_length_is_true(store, context):
    dataset = store.pack(numbered_samples(42), renewable=False).pytorch_dataset(batch_size=4)
    next(iter(dataset))
    loader = torch.utils.data.DataLoader(dataset, 4, num_workers=2, collate_fn=collate, multiprocessing_context=context)
    batches = list(loader)
    assert (len(batches), sorted(numbers_in(batches))) == (len(loader), list(range(42)))


def test_ranks_that_start_from_one_copy_of_a_dataset_share_it_exactly(store, monkeypatch):
    original = store.pack(numbered_samples(30), renewable=False).pytorch_dataset(shuffle=True)
    shares = []
    copies = [pickle.loads(pickle.dumps(original)) for _ in range(2)]
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank, dataset in enumerate(copies):
        monkeypatch.setenv("RANK", str(rank))
        shares += [metadata["n"] for _, metadata, _ in dataset]
    assert sorted(shares) == list(range(30))


def test_a_column_of_one_row_comes_back_from_a_worker(store):
    options = {"num_workers": 1, "annotation_transform": lambda _: {"labels": torch.arange(5)[None][:, 4]}}
    [(_, _, [target])] = store.pack(numbered_samples(1)).pytorch_dataloader(**options)
    assert target["labels"].tolist() == [4]


def test_numpy_batches_match_and_need_no_torch(store, run_script):
    streamable_set = store.pack(numbered_samples(20))
    [(tensor, *rest)] = streamable_set.pytorch_dataloader(20, shuffle=True)
    array, *same = next(streamable_set.batches(20, shuffle=True))
    assert isinstance(array, np.ndarray) and np.array_equal(array, tensor) and same == rest
    assert np.array_equal(next(streamable_set.batches(20, True, channels_last=True))[0], tensor.permute(0, 2, 3, 1))
    [result] = run_script("one_epoch.py", streamable_set, loader={"batch_size": 3, "image_size": [5, 5]})
    assert (result["seen"], result["imported_torch"]) == (20, False)


@pytest.mark.slow
def test_stats_name_what_the_loop_waits_for(store):
    streamable_set = store.pack(numbered_samples(12))

    def bottleneck(pause=0, **options):
        loader = streamable_set.pytorch_dataloader(4, **options)
        for _ in loader:
            time.sleep(pause)
        assert (loader.stats.samples, loader.stats.batches) == (12, 3)
        return loader.stats.bottleneck

    assert bottleneck(pause=0.2) == "user"
    assert bottleneck(metadata_transform=lambda _: time.sleep(0.05)) == "transform"
    assert bottleneck(metadata_transform=lambda _: time.sleep(0.1), num_workers=1) == "transform"
    store.fault = lambda _: time.sleep(0.5)
    assert bottleneck() == "network"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"batch_size": 0}, "at least 1"),
        ({"batch_size": None}, "pytorch_dataset"),
        ({"num_workers": -1}, "at least 0"),
        ({"sampler": [1, 2]}, "shards by itself"),
        ({"generator": torch.Generator()}, "takes a seed"),
        ({"rank": 2, "world_size": 2}, "world size is 2"),
        ({"world_size": 2}, "no rank is known"),
        ({"uneven": "exact", "drop_last": True}, "drop_last"),
        ({"decode": "numpy"}, "decode must be one of"),
        ({"decode": "bytes", "image_size": (8, 8)}, "original file"),
        ({"image_size": (1, 2, 3)}, "height, width"),
        ({"cache_limit": 5}, "needs a cache_dir"),
        ({"cache_dir": "unused", "cache_limit": "lots"}, "50GB"),
        ({"asset_transform": lambda x: x, "num_workers": 1, "multiprocessing_context": "spawn"}, "top level"),
    ],
)
def test_arguments_that_cannot_be_honoured_are_refused_with_a_reason(store, options, words):
    with pytest.raises(InvalidInput, match=words):
        list(store.pack(numbered_samples(2)).pytorch_dataloader(**options))


def test_an_image_that_decodes_to_another_size_than_indexed_is_an_error(store):
    media = encoded(picture(0))
    streamable_set = store.pack([(media, {"asset": read_image_info(media) | {"width": 5}}, [])])
    with pytest.raises(LoaderError, match=r"asset 0 \(/images/0.jpg\).*32x24"):
        list(streamable_set.pytorch_dataloader())


def test_pin_memory_pins_where_there_is_a_gpu_and_warns_elsewhere(store):
    make_loader = functools.partial(store.pack(numbered_samples(4)).pytorch_dataloader, 2, pin_memory=True)
    if not torch.cuda.is_available():
        with pytest.warns(UserWarning, match="no CUDA device"):
            assert numbers_in(make_loader()) == [0, 1, 2, 3]
        return
    for workers in (0, 2):
        for images, _, targets in make_loader(num_workers=workers, annotation_transform=detection_target):
            assert images.is_pinned() and targets[0]["boxes"].is_pinned()
    assert all(images.is_pinned() for images, _, _ in make_loader())
