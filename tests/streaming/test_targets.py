"""Targets, raw pixels and the advice on sizes, for the crops and the smaller copies that a real server streams."""

import numpy as np
import pytest
from PIL import Image

from scenebox import InvalidInput, LoaderError
from tests.support.media import write_video
from tests.support.scenes import scene


@pytest.fixture(scope="module")
def sec(server, tmp_path_factory):
    """Return a project with a scene in the set `scene`, a large depth map in `depth` and a video in `video`."""
    folder = tmp_path_factory.mktemp("targets")
    media, _, annotations = scene(0)
    (folder / "scene.png").write_bytes(media)
    Image.fromarray(np.arange(800 * 800).reshape(800, 800).astype(np.uint16)).save(folder / "depth.png")
    write_video(folder / "video.mp4", frames=2)
    labels = {"scene.png": annotations, "depth.png": [{"label": "a", "bbox": [1, 2, 700, 600]}]}
    labels["video.mp4"] = [{"label": "b"}]
    sec = server.new_project("targets")
    sec.add_source(folder)
    for name, annotations in labels.items():
        sec.create_set(name.partition(".")[0], ids=sec.add_assets([{"uri": folder / name, "annotations": annotations}]))
    return sec


def read(stream, **options):
    return [(image, target) for [image], _, [target] in stream.batches(**options)]


@pytest.mark.slow
@pytest.mark.parametrize("augment", [None, lambda *sample: sample])
def test_a_crops_target_is_in_the_crops_own_pixels(sec, augment):
    crops = sec.get_streamable_set("scene", unit="object")
    for _, target in read(crops, target="instances", image_size=(10, 12), augment=augment):
        assert target["boxes"].tolist() == [[0, 0, 12, 10]] and target["masks"].sum() == 120
    assert [target["keypoints"].tolist() for _, target in read(crops, target="keypoints", augment=augment)] == [
        [[[6, 6], [22, 14]]],
        [[[6, 6], [30, 18]]],
    ]
    assert [index for _, index in read(crops, target="class", augment=augment)] == [0, 1]
    assert [each[0]["bbox"][0] for _, each in read(crops, image_size=5, augment=augment)] == [4, 52]


def test_the_targets_of_smaller_copies_match_their_pixels(sec):
    copies = sec.get_streamable_set("scene", short_side=32)
    for options in ({}, {"image_size": (64, 96)}, {"augment": lambda *sample: sample}):
        [(image, classes)] = read(copies, target="semantic", **options)
        assert np.array_equal(image[:2] > 127, [classes == 0, classes == 1])


def test_raw_crops_keep_their_depth(sec):
    [(image, _)] = read(sec.get_streamable_set("depth", unit="object"), decode="raw")
    assert (image.dtype, image.shape, image[0, 0, 0]) == (np.uint16, (1, 600, 700), 2 * 800 + 1)


def test_copies_are_not_suggested_for_crops_or_for_copies(sec):
    def suggest(**options):
        loader = sec.get_streamable_set("depth", **options).batches(image_size=28)
        list(loader)
        return loader.stats.suggested_short_side

    assert (suggest(), suggest(unit="object"), suggest(short_side=600)) == (32, None, None)


@pytest.mark.slow
def test_a_video_has_classes_and_no_geometry(sec):
    videos = sec.get_streamable_set("video")
    [(clip, index)] = read(videos, target="class", video_frames=2)
    assert (len(clip), videos.classes[index]) == (2, "b")
    with pytest.raises(InvalidInput, match=r"video.mp4.*only images"):
        read(videos, target="detection")
    with pytest.raises(LoaderError, match="augment takes only images"):
        read(videos, augment=lambda *sample: sample)
