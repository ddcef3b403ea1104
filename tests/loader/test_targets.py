"""`target` and `augment` without torchvision. test_torchvision.py has them with it."""

import random
import warnings

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from scenebox import InvalidInput, LoaderError, SceneBoxWarning
from scenebox.geometry import decode_mask, encode_mask
from scenebox.loader.backend import NumpyBackend
from scenebox.loader.pytorch import collate
from scenebox.loader.targets import TargetBuilder
from scenebox.targets import class_index
from tests.support.scenes import annotation, empty_scene, scene, scenes


def pack(store, *annotation_lists):
    return store.pack([(*empty_scene(n, (8, 10))[:2], each) for n, each in enumerate(annotation_lists)])


def square(label_index, left, top, side):
    corners = [[left, top], [left + side, top], [left + side, top + side], [left, top + side]]
    return annotation(label_index, "polygon", bbox=[left, top, side, side], polygons=[corners])


def read_targets(stream, target, **options):
    """Return the one batch's targets, and the warnings of two epochs."""
    loader = stream.pytorch_dataloader(len(stream), target=target, **options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        [(_, _, targets), _] = [*loader, *loader]
    return targets, [str(each.message) for each in caught if each.category is SceneBoxWarning]


def as_lists(target):
    return {name: value.tolist() for name, value in target.items()}


def unchanged(image, target):
    return image, target


def mirror(image, target):
    boxes = target["boxes"].clone()
    boxes[:, [2, 0]] = image.shape[-1] - target["boxes"][:, [0, 2]]
    return image.flip(-1), target | {"boxes": boxes, "masks": target["masks"].flip(-1)}


def assert_shapes_coincide(image, target):
    for band, box, mask, area in zip(np.asarray(image), target["boxes"], target["masks"], target["area"], strict=False):
        rows, columns = np.nonzero(band > 127)
        assert np.allclose(box, [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], atol=0.51)
        assert np.asarray(mask)[band == 255].all() and not np.asarray(mask)[band == 0].any()
        assert area == mask.sum()
    assert len(target["boxes"]) == len(target["masks"]) == 2


def test_classes_are_one_tensor(store):
    tag = annotation(1, "classification")
    stream = pack(store, [square(0, 1, 1, 2)] * 2, [square(0, 1, 1, 2), tag])
    classes, _ = read_targets(stream, "class")
    assert (classes.dtype, classes.tolist()) == (torch.int64, [0, 1])
    present, _ = read_targets(pack(store, [], [tag], [square(0, 1, 1, 2), tag, tag]), "multilabel")
    assert (present.dtype, present.tolist()) == (torch.float32, [[0, 0], [0, 1], [1, 1]])


@pytest.mark.parametrize(
    ("annotations", "words"), [([], "none"), ([square(0, 1, 1, 2), square(1, 1, 1, 2)], r"\['a', 'b'\]")]
)
def test_a_sample_without_one_class_is_refused_by_name(store, annotations, words):
    with pytest.raises(InvalidInput, match=f"asset 1 .*{words}.*multilabel"):
        read_targets(pack(store, [square(0, 1, 1, 2)], annotations), "class")


@pytest.mark.parametrize("workers", [0, 2])
def test_boxes_are_cut_to_the_image_and_what_is_left_out_is_named_once(store, workers):
    boxes = [annotation(1, "box", bbox=box) for box in ([-2, 6, 5, 5], [1, 1, 0, 3], [4, 4, -2, 2], [11, 0, 2, 2])]
    crowd = square(0, 1, 2, 3) | {"attributes": {"iscrowd": "1"}}
    (full, empty, _), warned = read_targets(
        pack(store, [crowd, *boxes], [], [annotation(0, "classification"), *boxes]), "detection", num_workers=workers
    )
    assert as_lists(full) == {
        "boxes": [[1, 2, 4, 5], [0, 6, 3, 8]],
        "labels": [0, 1],
        "iscrowd": [1, 0],
        "area": [9, 6],
    }
    assert [(value.shape, value.dtype) for value in empty.values()] == [
        ((0, *value.shape[1:]), value.dtype) for value in full.values()
    ]
    assert len(warned) == 2 and "no area" in warned[0] and 'type = "classification"' in warned[1]


@pytest.mark.parametrize("target", ["instances", "semantic", "keypoints"])
def test_annotations_without_the_geometry_are_left_out_with_a_warning(store, target):
    misfit = annotation(0, "mask", bbox=[0, 0, 2, 2], mask=encode_mask(np.ones((10, 8))))
    [result], warned = read_targets(pack(store, [annotation(0, "box", bbox=[1, 1, 2, 2]), misfit]), target)
    assert (result == 255).all() if target == "semantic" else len(result["labels"]) == 0
    assert len(warned) == 2 and 'type = "box"' in warned[0] and "mask" in warned[1]


def test_keypoints_are_padded_and_those_outside_are_invisible(store):
    one = annotation(0, "keypoints", bbox=[3, 4, 0, 0], keypoints=[[3, 4, 2]])
    three = annotation(1, "keypoints", bbox=[1, 1, 20, 4], keypoints=[[1, 1, 1], [21, 5, 2], [0, 0, 0]])
    (target, empty), warned = read_targets(pack(store, [one, three], []), "keypoints", image_size=(8, 20))
    assert target["keypoints"].tolist() == [[[6, 4], [0, 0], [0, 0]], [[2, 1], [42, 5], [0, 0]]]
    assert target["visibility"].tolist() == [[2, 0, 0], [1, 0, 0]]
    assert (target["boxes"][0].tolist(), empty["keypoints"].shape, warned) == ([5, 3.5, 7, 4.5], (0, 0, 2), [])


def test_the_smaller_shape_wins_in_a_semantic_target(store):
    large, small = square(1, 0, 0, 6), square(0, 2, 2, 2)
    classes, _ = read_targets(pack(store, [large, small], [small, large], []), "semantic")
    expected = np.full((3, 8, 10), 255)
    expected[:2, :6, :6], expected[:2, 2:4, 2:4] = 1, 0
    assert classes.dtype == torch.int64 and np.array_equal(classes, expected)


def test_a_semantic_target_needs_one_size_and_room_for_255(store):
    stream = store.pack([scene(0), scene(1, (70, 100))])
    with pytest.raises(InvalidInput, match=r"\(64, 96\) and \(70, 100\). Give image_size"):
        read_targets(stream, "semantic")
    assert [classes.shape for _, _, classes in stream.batches(target="semantic")] == [(1, 64, 96), (1, 70, 100)]
    assert read_targets(stream, "semantic", image_size=9)[0].shape == (2, 9, 9)
    TargetBuilder("semantic", 255, NumpyBackend(), print)
    with pytest.raises(InvalidInput, match=r"has 256. .*classes="):
        TargetBuilder("semantic", 256, NumpyBackend(), print)


@pytest.mark.parametrize("augment", [None, mirror])
@pytest.mark.parametrize(
    ("workers", "context", "image_size"),
    [
        (0, None, None),
        (0, None, (100, 50)),
        (2, "fork", (32, 48)),
        pytest.param(1, "spawn", 40, marks=pytest.mark.slow),
    ],
)
def test_instances_coincide_with_their_pixels(store, workers, context, image_size, augment):
    if context == "spawn" and not augment:
        workers, context = 2, "fork"  # One start of an interpreter is enough.
    options = {"num_workers": workers, "multiprocessing_context": context, "image_size": image_size}
    loader = store.pack(scenes(4), renewable=False).pytorch_dataloader(
        2, target="instances", augment=augment, **options
    )
    for images, _, targets in loader:
        assert isinstance(images, torch.Tensor) and images.dtype == torch.uint8
        for image, target in zip(images, targets, strict=True):
            assert_shapes_coincide(image, target)
            assert (target["boxes"][0, 0] > target["boxes"][1, 0]) == bool(augment)


@pytest.mark.parametrize("target", ["class", "multilabel", "detection", "instances", "keypoints", "semantic"])
def test_every_kind_of_loader_gives_the_same_targets(store, target):
    samples = [
        (media, metadata, annotations[n % 2 :][:1]) for n, (media, metadata, annotations) in enumerate(scenes(3))
    ]
    stream = store.pack(samples)
    options = {"target": target, "image_size": (32, 48)}
    loaders = [
        stream.pytorch_dataloader(3, **options),
        stream.pytorch_dataloader(3, num_workers=1, **options),
        stream.pytorch_dataloader(3, augment=unchanged, **options),
        stream.pytorch_dataloader(3, collate_fn=collate, **options),
        torch.utils.data.DataLoader(stream.pytorch_dataset(**options), 3, collate_fn=collate),
        stream.batches(3, **options),
        stream.batches(3, num_workers=1, channels_last=True, augment=unchanged, **options),
    ]
    parts = [next(iter(loader))[2] for loader in loaders]
    results = [list(map(as_lists, part)) if isinstance(part, list) else part.tolist() for part in parts]
    assert all(result == results[0] for result in results) and results[0][0] != results[0][1]
    first_arrays = [part[0]["boxes"] if isinstance(part, list) else part for part in parts]
    assert list(map(type, first_arrays)) == [torch.Tensor] * 5 + [np.ndarray] * 2


@pytest.mark.parametrize("kind", ["pytorch_dataloader", "batches"])
def test_augment_runs_at_the_stored_size_and_its_floats_are_resized(store, kind):
    def to_floats(image, target):
        assert tuple(image.shape) == (3, 64, 96) and target["boxes"][0].tolist() == [4, 6, 32, 26]
        return image / 255 - 0.5, target

    stream = store.pack(scenes(1))
    [(images, _, [target])] = getattr(stream, kind)(target="detection", augment=to_floats, image_size=(16, 48))
    [(plain, _, _)] = getattr(stream, kind)(image_size=(16, 48))
    assert np.allclose(images, plain / 255 - 0.5, atol=0.005) and images.dtype == (plain / 255).dtype
    assert (target["boxes"][0].tolist(), target["area"][0]) == ([2, 1.5, 16, 6.5], 70)


def test_the_order_is_augment_then_image_size_then_the_transforms(store):
    seen = []

    def note(name):
        def function(image, *rest):
            seen.append((name, image.size if isinstance(image, Image.Image) else tuple(image.shape)))
            return (image, *rest) if rest else image

        return function

    functions = {name: note(name) for name in ("asset_transform", "transform", "augment")}
    [(_, _, [[_, scaled]])] = store.pack(scenes(1)).pytorch_dataloader(image_size=(32, 24), **functions)
    assert seen == [("augment", (3, 64, 96)), ("transform", (24, 32)), ("asset_transform", (24, 32))]
    assert scaled["bbox"] == [13, 15, 9, 12] and decode_mask(scaled["mask"]).sum() == 9 * 12


@pytest.mark.parametrize("decode", ["pil", "auto"])
def test_augment_may_return_a_pillow_image(store, decode):
    def flip(image, classes):
        picture = image if decode == "pil" else Image.fromarray(image.permute(1, 2, 0).numpy())
        return ImageOps.mirror(picture), classes.flip(-1)

    loader = store.pack(scenes(1)).pytorch_dataloader(
        target="semantic", augment=flip, decode=decode, image_size=(32, 48)
    )
    [([image], _, [classes])] = loader
    red = np.asarray(image)[..., 0] if decode == "pil" else image[0].numpy()
    assert np.array_equal(red > 127, classes == 0) and red[:, 24:].any()


def test_objects_that_augment_drops_by_their_labels_leave_every_array(store):
    def crop(image, target):
        kept = target["labels"] == 1
        return image[:, :, :70], target | {"labels": (target["labels"] + 1)[kept], "boxes": target["boxes"][kept]}

    [target], _ = read_targets(store.pack(scenes(1)), "keypoints", augment=crop)
    assert all(type(value) is torch.Tensor for value in target.values())
    assert as_lists(target) == {
        "boxes": [[52, 30, 88, 54]],
        "labels": [2],
        "iscrowd": [1],
        "keypoints": [[[58, 36], [82, 48]]],
        "visibility": [[2, 0]],
        "area": [36 * 24],
    }


def test_augment_is_seeded_for_each_sample(store):
    def draws(**options):
        loader = store.pack(scenes(4)).pytorch_dataloader(
            target="multilabel", augment=lambda image, _: (image, random.random() + torch.rand(1).item()), **options
        )
        return torch.cat([numbers for _ in range(2) for _, _, numbers in loader]).tolist()

    assert draws(batch_size=3) == draws(num_workers=2) and len({*draws(), *draws(seed=1)}) == 16


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"augment": lambda image, _: image}, r"must return \(image, target\)"),
        ({"augment": lambda image, target: (image[:, :9], target)}, r"size \(9, 96\), and masks for the size \(64, 96"),
        ({"augment": lambda image, target: (image.permute(1, 2, 0), target)}, r"\[C, H, W\]"),
        (
            {"augment": lambda image, target: (image, target | {"boxes": target["boxes"][:1]})},
            "'boxes': 1, 'labels': 2",
        ),
        ({"augment": lambda image, target: (image, [target])}, "as a dict"),
        ({"augment": lambda image, target: (image, target[:9]), "target": "semantic"}, r"shape \(9, 96\)"),
        ({"asset_transform": lambda image: image.resize((9, 9))}, "not its target"),
    ],
)
def test_an_image_and_a_target_that_disagree_are_never_delivered(store, options, words):
    with pytest.raises(LoaderError, match=f"asset 0 .*{words}"):
        list(store.pack(scenes(1)).pytorch_dataloader(**{"target": "instances"} | options))


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"augment": lambda image, annotations: (image[:, 9:], annotations)}, 1),
        ({"transform": lambda image, *rest: (image.resize((9, 9)), *rest)}, 1),
        ({"transform": lambda image, *rest: (np.array(image), *rest)}, 0),
        ({"transform": lambda image, *rest: (image.resize((9, 9)), *rest), "annotation_transform": len}, 0),
        ({"asset_transform": lambda image: image.resize((9, 9))}, 0),
    ],
)
def test_a_function_that_resizes_and_leaves_the_annotations_costs_a_warning(store, options, count):
    _, warned = read_targets(store.pack(scenes(2)), None, **options)
    assert len(warned) == count and all("shapes stay where they were" in message for message in warned)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "boxes"}, "target must be one of .*detection"),
        ({"target": "class", "annotation_transform": class_index}, "cannot go with"),
        ({"target": "detection", "transform": lambda *sample: sample}, "as augment"),
        ({"augment": "flip"}, "callable"),
        ({"augment": unchanged, "decode": "bytes"}, "no pixels"),
    ],
)
def test_contradictory_options_are_refused_at_once(store, options, words):
    with pytest.raises(InvalidInput, match=words):
        store.pack(scenes(1)).pytorch_dataloader(**options)


def test_tensorflow_refuses_targets_of_varying_length(store):
    with pytest.raises(InvalidInput, match="collate_fn that pads"):
        store.pack(scenes(1)).tensorflow_dataset(target="detection")
