"""Checks targets under torchvision's own transforms and models, on the samples of tests/support/scenes.py.

It reports how each check ended, so that one start of the interpreter serves them all.
"""

import contextlib
import functools
import traceback
import warnings

import pytest
import torch
from harness import open_set, report
from torchvision import transforms, tv_tensors
from torchvision.models import ResNet18_Weights, detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.transforms import v2

from scenebox import InvalidInput, SceneBoxWarning
from scenebox.loader.pytorch import collate, vision
from scenebox.targets import detection_target

FLIP = v2.RandomHorizontalFlip(1.0)
MOVES = {
    "flips": [FLIP, v2.RandomVerticalFlip()],
    "crop": [v2.RandomCrop((40, 44))],
    "resized crop": [v2.RandomResizedCrop((80, 80), scale=(0.3, 1))],
    "quarter turn": [v2.RandomRotation((90, 90), expand=True)],
    "rotation": [v2.RandomRotation(40)],
    "whole rotation": [v2.RandomRotation(180, expand=True), v2.RandomCrop(60)],
    "crop and pad": [v2.RandomCrop((40, 44)), v2.Pad(30)],
    "zoom out": [v2.RandomZoomOut(side_range=(1, 1.5), p=1), v2.RandomAffine(0, (0.2, 0.2))],
    "larger crop": [v2.CenterCrop(110), v2.RandomPerspective(0.2, p=1)],
}
KEEP_NO_RECTANGLE = ("rotation", "whole rotation", "larger crop")
TO_FLOATS = v2.ToDtype(torch.float32, scale=True)


def read(batch_size=3, **options):
    """Return each sample's image and third part."""
    loader = open_set().pytorch_dataloader(batch_size, **options)
    return [sample for images, _, targets in loader for sample in zip(images, targets, strict=True)]


def grow(region):
    return torch.nn.functional.max_pool2d(region[None].float(), 5, 1, 2)[0].bool()


def assert_same_region(drawn, labelled):
    """Check that the regions differ only along their edges, which are interpolated in the image."""
    assert (
        not (drawn & ~grow(labelled) & ~grow(~drawn)).any() and not (labelled & ~grow(drawn) & ~grow(~labelled)).any()
    )
    assert (drawn ^ labelled).sum() <= 0.12 * drawn.sum() + 0.02 * drawn.numel()


def check_boxes_and_masks_coincide_with_their_pixels():
    dropped = 0
    for name, moves in MOVES.items():
        for size in (None, (72, 120)):
            augment = v2.Compose([v2.ToImage(), *moves, v2.SanitizeBoundingBoxes(), TO_FLOATS])
            for image, target in read(target="instances", augment=augment, image_size=size)[:-1]:
                assert type(target["boxes"]) is tv_tensors.BoundingBoxes and type(target["masks"]) is tv_tensors.Mask
                assert target["boxes"].canvas_size == image.shape[1:] == (size or image.shape[1:])
                assert torch.equal(target["iscrowd"], target["labels"]), name
                assert torch.equal(target["area"], target["masks"].sum((1, 2)).float())
                dropped += 2 - len(target["labels"])
                for label, box, mask in zip(target["labels"], target["boxes"], target["masks"], strict=True):
                    drawn = image[label] > 0.5
                    assert_same_region(drawn, mask.bool())
                    if drawn.any():
                        rows, columns = drawn.nonzero().T
                        slack = torch.stack([columns.min(), rows.min(), -columns.max() - 1, -rows.max() - 1])
                        slack = slack - box * torch.tensor([1, 1, -1, -1])
                        assert slack.min() > -2 and (name in KEEP_NO_RECTANGLE or slack.max() < 2), (name, slack)
    assert dropped > 0


def check_visible_keypoints_lie_on_their_marks():
    visibilities = []
    for name, moves in MOVES.items():
        augment = v2.Compose([*moves, v2.SanitizeBoundingBoxes()])
        for image, target in read(target="keypoints", augment=augment, image_size=(96, 144))[:-1]:
            assert type(target["keypoints"]) is tv_tensors.KeyPoints and target["keypoints"].canvas_size == (96, 144)
            for label, points, flags in zip(target["labels"], target["keypoints"], target["visibility"], strict=True):
                assert flags[1] in (0, 1 + label)
                visibilities += flags.tolist()
                for x, y in points[flags > 0].long().clamp(min=0).tolist():
                    around = image[:, max(0, y - 2) : y + 3, max(0, x - 2) : x + 3].amax((1, 2))
                    assert around[2] > 127 and around[label] > 127, name
    assert set(visibilities) == {0, 1, 2}


def check_a_torchvision_that_puts_keypoints_on_the_edge_is_refused():
    crop = v2.functional.crop
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vision, "_moves_keypoints", vision._moves_keypoints.__wrapped__)
        patch.setattr(v2.functional, "crop", lambda *args, **box: v2.functional.clamp_keypoints(crop(*args, **box)))
        with pytest.raises(InvalidInput, match=r"version 0\.24"):
            read(target="keypoints")


def check_what_is_padded_or_turned_into_view_is_unlabelled():
    types = {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64}
    for moves in MOVES.values():
        inner = v2.Compose(moves)
        for augment in (v2.Compose([inner, v2.ToDtype(types)]), lambda *sample, inner=inner: inner(*sample)):
            [(images, _, classes)] = open_set().pytorch_dataloader(9, target="semantic", augment=augment, image_size=80)
            assert (type(classes), classes.dtype, classes.shape) == (tv_tensors.Mask, torch.int64, (7, 80, 80))
            assert classes.unique().tolist() == [0, 1, 255] and (classes[-1] == 255).all()
            for image, mask in zip(images, classes, strict=True):
                for label in (0, 1):
                    assert_same_region(image[label] > 127, mask == label)


def check_other_formats_and_pillow_images_are_resized_too():
    [(_, plain), *_] = read(target="detection", image_size=(32, 24))
    augment = v2.Compose([v2.ToPILImage(), v2.ConvertBoundingBoxFormat("CXCYWH")])
    [(image, target), *_] = read(target="detection", image_size=(32, 24), augment=augment)
    assert (image.shape, target["boxes"].format.name) == ((3, 32, 24), "CXCYWH")
    assert torch.equal(v2.ConvertBoundingBoxFormat("XYXY")(target["boxes"]), plain["boxes"])
    assert torch.equal(target["area"], plain["area"])
    [(_, pure), *_] = read(target="detection", image_size=(32, 24), augment=v2.ToPureTensor())
    assert type(pure["boxes"]) is torch.Tensor and torch.equal(pure["boxes"], plain["boxes"])


def check_a_canvas_that_a_rotation_rounds_otherwise_takes_the_images_size():
    differing = 0
    for angle in range(1, 90, 4):
        turn = v2.RandomRotation((angle, angle), expand=True)
        for (image, target), stored in zip(
            read(target="keypoints", augment=turn), read(target="keypoints"), strict=True
        ):
            assert target["boxes"].canvas_size == target["keypoints"].canvas_size == image.shape[1:]
            differing += turn(*stored)[1]["boxes"].canvas_size != image.shape[1:]
    assert differing, "torchvision's sizes agree by themselves, so this shows nothing."


def check_depth_maps_keep_their_values():
    [(stored, _, _)] = open_set(1).pytorch_dataloader(decode="raw")
    [(moved, _, _)] = open_set(1).pytorch_dataloader(decode="raw", augment=v2.Compose([FLIP, v2.Resize((2, 3))]))
    assert moved.dtype == torch.uint16 and torch.equal(moved.int(), stored.int().flip(-1))


def check_types_and_values_survive_workers_and_pinning():
    def describe(samples):
        return [
            [image.tolist(), *((type(part), vars(part), part.tolist()) for part in target.values())]
            for image, target in samples
        ]

    options = {"target": "keypoints", "augment": v2.Compose(MOVES["resized crop"]), "image_size": 20}
    expected = describe(read(**options))
    for context in ("fork", "spawn"):
        assert describe(read(num_workers=1, multiprocessing_context=context, **options)) == expected
    plain = {"target": "instances", "image_size": 20}
    assert describe(read(num_workers=2, multiprocessing_context="fork", **plain)) == describe(read(**plain))
    dataset = open_set().pytorch_dataset(**options)
    loader = torch.utils.data.DataLoader(dataset, 9, collate_fn=collate, num_workers=1, multiprocessing_context="fork")
    [(images, _, targets)] = loader
    assert describe(zip(images, targets, strict=True)) == expected
    pinned = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: True)
        patch.setattr(torch.cuda, "current_device", lambda: 0)
        patch.setattr(torch.cuda, "device", lambda _: contextlib.nullcontext())
        # Like the real method, this one returns a plain tensor.
        patch.setattr(torch.Tensor, "pin_memory", lambda self: pinned.append(self) or self.as_subclass(torch.Tensor))
        assert describe(read(pin_memory=True, **options)) == expected
    assert any(isinstance(tensor, tv_tensors.KeyPoints) for tensor in pinned)


def check_detection_models_take_the_targets():
    backbone = torch.nn.Conv2d(3, 4, 8, stride=8)
    backbone.out_channels = 4
    small = {"min_size": 64, "max_size": 96, "box_batch_size_per_image": 4}
    small["rpn_anchor_generator"] = AnchorGenerator(((16, 32),), ((1.0,),))
    models = {
        "instances": detection.MaskRCNN(backbone, 3, **small),
        "keypoints": detection.KeypointRCNN(
            backbone, 3, num_keypoints=2, keypoint_head=torch.nn.Conv2d(4, 512, 1), **small
        ),
    }
    for kind, model in models.items():
        images, targets = zip(*read(target=kind, augment=v2.Compose([FLIP, TO_FLOATS]))[-2:], strict=True)
        for target in targets:
            target["labels"] += 1
            if kind == "keypoints":
                target["keypoints"] = torch.cat([target["keypoints"], target["visibility"][..., None]], dim=-1)
        losses = model(images, targets)
        assert len(losses) == 5 and all(loss.isfinite() for loss in losses.values())


def check_transforms_that_would_leave_shapes_behind_are_refused():
    for options in [
        {"transform": v2.Compose([v2.ToImage(), FLIP])},
        {"transform": v2.RandomApply([v2.RandomRotation(9)], 0.1), "annotation_transform": detection_target},
        {"transform": v2.Resize(9), "collate_fn": list},
        {"transform": FLIP, "num_workers": 1, "multiprocessing_context": "fork"},
        {"augment": FLIP},
        {"augment": lambda *sample: FLIP(*sample)},
        {"asset_transform": transforms.Compose([transforms.RandomHorizontalFlip()]), "target": "detection"},
    ]:
        with pytest.raises(InvalidInput, match="augment="):
            next(iter(open_set().pytorch_dataloader(**options)))
    with pytest.raises(InvalidInput, match="NumPy"):
        open_set().batches(target="detection", augment=FLIP)


def check_those_that_may_do_so_cost_one_warning():
    for options in [
        {"transform": lambda *sample: FLIP(*sample)},
        {"transform": FLIP, "annotation_transform": lambda annotations: [each["bbox"] for each in annotations]},
        {"asset_transform": FLIP, "annotation_transform": detection_target},
    ]:
        with pytest.warns(SceneBoxWarning, match="RandomHorizontalFlip.*augment=") as caught:
            assert len(read(**options)) == 7
        assert len(caught) == 1


def to_boxes(image, metadata, annotations):
    boxes = torch.tensor([each["bbox"] for each in annotations]).reshape(-1, 4)
    return image, metadata, {"boxes": tv_tensors.BoundingBoxes(boxes, format="XYWH", canvas_size=(64, 96))}


def check_pipelines_that_were_right_still_run():
    colours = v2.Compose([v2.ToImage(), v2.ColorJitter(0.3), v2.Resize((64, 96)), v2.RandomVerticalFlip(0), TO_FLOATS])
    assert read(transform=colours)[0][1][0]["bbox"] == [4, 6, 28, 20]
    assert read(transform=v2.Compose([to_boxes, FLIP]))[0][1]["boxes"][0].tolist() == [64, 6, 28, 20]
    flipped = v2.Compose([v2.ToImage(), FLIP])
    expected = read()[0][0].flip(-1)
    for options in [
        {"transform": flipped, "annotation_transform": len},
        {"asset_transform": flipped, "annotation_transform": len},
        {"asset_transform": flipped, "target": "multilabel"},
        {"augment": flipped, "target": "multilabel"},
    ]:
        assert torch.equal(read(**options)[0][0], expected)
    assert read(asset_transform=transforms.Compose([transforms.Resize(8), transforms.ToTensor()]))[0][0].shape[1] == 8


def check_intrinsics_follow_resizes_and_are_taken_out_after_other_moves():
    def read_intrinsics(**options):
        [(_, [metadata], _)] = open_set(2).pytorch_dataloader(1, **{"target": "class"} | options)
        return metadata["asset"]["calibration"].get("intrinsics")

    halved = pytest.approx([25, 0, 8, 0, 20, 6.5, 0, 0, 1])
    for options in [
        {"augment": v2.Compose([v2.ColorJitter(0.5), TO_FLOATS]), "image_size": (24, 32)},
        {"augment": v2.RandomResize(60, 90), "image_size": (24, 32)},
        {"asset_transform": transforms.Compose([transforms.Resize(24), transforms.ToTensor()])},
    ]:
        assert [number for row in read_intrinsics(**options) for number in row] == halved
    for option in ("augment", "asset_transform"):
        with pytest.warns(SceneBoxWarning, match=f"{option} has RandomHorizontalFlip.*intrinsics are taken out"):
            assert read_intrinsics(**{option: v2.Compose([FLIP])}) is None
    with pytest.warns(SceneBoxWarning, match="changes the picture's size.*intrinsics are taken out"):
        assert read_intrinsics(asset_transform=ResNet18_Weights.DEFAULT.transforms()) is None
    with pytest.warns(SceneBoxWarning, match="transform has RandomHorizontalFlip, and leaves some intrinsics"):
        assert read_intrinsics(target=None, transform=lambda image, metadata, _: (FLIP(image), metadata, 0))


def run(check):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", SceneBoxWarning)
            check()
    except (Exception, pytest.fail.Exception):
        return traceback.format_exc()
    return None


if __name__ == "__main__":
    torch.set_num_threads(1)
    open_set = functools.cache(open_set)
    report({name: run(check) for name, check in dict(globals()).items() if name.startswith("check_")})
