"""Frames and windows of them: which samples there are, what a batch holds, and that intrinsics fit the pixels."""

import json
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader

from scenebox import IntegrityError, InvalidInput, LoaderError, SceneBoxWarning
from scenebox.loader import LeftOut, StreamableSet, mix
from scenebox.loader.order import ShuffleConfig
from scenebox.loader.pytorch import collate
from scenebox.sensors import map_intrinsics
from scenebox.shards.reader import PADDING
from tests.support.frames import (
    INTRINSICS,
    MARK,
    SENSORS,
    get_place,
    list_places,
    make_frame_source,
    make_sample,
    measure_miss,
    pack_frames,
)
from tests.support.store import PUBLIC_KEY, FakeStore

pytestmark = [
    pytest.mark.filterwarnings("error::scenebox.SceneBoxWarning"),
    pytest.mark.filterwarnings("ignore:Some 16-bit images"),
]

STEPS = {"a": [0, 1, 2, 3, 5, 6, 7], "b": [8, 9, 10]}
FRAMES = [(name, step) for name, steps in STEPS.items() for step in steps]
CAMERA_AND_LIDAR = ["lidar", "front"]


@pytest.fixture(scope="module")
def shared_store():
    with FakeStore() as running:
        yield running


@pytest.fixture(scope="module")
def s(shared_store):
    return pack_frames(shared_store, list_places(STEPS))


@pytest.fixture(scope="module")
def cameras(shared_store):
    """Return a stream of two single, calibrated pictures."""
    return shared_store.pack([make_sample("a", 0, name) for name in ("front", "side")], version="cameras@v1")


def frames_in(batches):
    return [get_place(each)[:2] for _, metadata, _ in batches for each in metadata["front"]]


def windows_in(batches):
    return [tuple(get_place(each)[1] for each in window) for _, metadata, _ in batches for window in metadata["front"]]


@pytest.mark.slow
@given(
    st.lists(
        st.tuples(st.sampled_from("ab"), st.integers(-3, 12), st.sampled_from(["xy", "xy", "xyz", "x", "z"])),
        max_size=32,
        unique_by=lambda frame: frame[:2],
    ),
    st.sampled_from(["x", "yx", "xy"]),
    st.lists(st.integers(-3, 3), min_size=1, max_size=4, unique=True),
    st.sampled_from(["drop", "pad"]),
    st.builds(ShuffleConfig, st.booleans(), st.integers(0, 3), st.none() | st.integers(1, 20)),
    st.sampled_from([0, 2**70]),
)
def test_no_window_crosses_a_gap_or_a_sequence(frames, sensors, window, edges, config, first_step):
    places = [(name, first_step + step, sensor) for name, step, present in frames for sensor in present]
    places += [("a", None, "x"), (None, 1, "y")]
    complete = {(name, first_step + step) for name, step, present in frames if set(sensors) <= set(present)}

    def walk(name, step, offset):
        """Return the furthest step towards the offset that can be reached one complete frame at a time."""
        direction = 1 if offset > 0 else -1
        return (
            walk(name, step + direction, offset - direction)
            if offset and (name, step + direction) in complete
            else step
        )

    expected = []
    for name, step in sorted(complete):
        reached = [(walk(name, step, offset), walk(name, step, offset) != step + offset) for offset in window]
        if edges == "pad" or not any(is_padding for _, is_padding in reached):
            expected.append([((name, at, sensor), is_padding) for sensor in sensors for at, is_padding in reached])

    source = make_frame_source(places, sensors, window, edges, file_bytes=400_000)
    files = [
        (places[row], mark == PADDING)
        for each in source.windows(config, 0, 3, [(0, source.size)])
        for row, mark in zip(each.rows.tolist(), each.annotations.tolist(), strict=True)
    ]
    count = len(sensors) * len(window)
    samples = [files[start : start + count] for start in range(0, len(files), count)]
    assert sorted(samples) == sorted(expected) and (config.shuffle or samples == expected)
    assert source.size == len(expected)
    assert source.left_out == (len(frames) - len(complete), 2, len(complete) - len(expected))


def test_shuffled_frames_are_a_whole_permutation_that_is_the_same_in_every_release():
    places = list_places({"a": range(1_000)}, ["x"])
    source = make_frame_source(places, ["x"], [-1, 0], "pad", file_bytes=10**6)
    steps = np.concatenate([each.rows[1::2] for each in source.windows(ShuffleConfig(True), 0, 1, [(0, 1_000)])])
    assert np.count_nonzero(abs(np.diff(steps)) < 10) < 40
    assert steps[:4].tolist() == [63, 198, 837, 590]


@pytest.mark.parametrize("config", [ShuffleConfig(False), ShuffleConfig(True, shuffle_buffer=100)])
def test_neighbouring_windows_share_their_files_in_order_and_in_a_shuffle_buffer(config):
    source = make_frame_source(list_places({"a": range(600)}, ["x"]), ["x"], range(-3, 1), file_bytes=2 * 10**6)
    assert sum(len(set(each.rows.tolist())) for each in source.windows(config, 0, 1, [(0, source.size)])) < 1.5 * 600


@pytest.mark.parametrize("workers", [0, 2])
def test_a_batch_has_dicts_by_sensor(s, workers):
    assert (len(s), s.sensors, s.left_out) == (10, SENSORS, LeftOut(0, 0, 0))
    loader = s.pytorch_dataloader(4, num_workers=workers, decode="raw")
    batches = list(loader)
    assert frames_in(batches) == FRAMES and len(loader) == 3 and loader.stats.samples == 10
    images, metadata, annotations = batches[1]
    assert list(images) == list(metadata) == list(annotations) == SENSORS
    assert [tuple(images[name].shape) for name in ("front", "side")] == [(4, 1, 48, 64), (4, 1, 56, 40)]
    assert images["depth"].dtype == torch.uint16 and images["depth"][0, 0, 12, 8].item() == 65_535
    for name in SENSORS:
        assert list(map(get_place, metadata[name])) == [(*frame, name) for frame in FRAMES[4:8]]
    assert images["side"][:, 0, 0, 0].tolist() == [5, 6, 7, 8]
    assert [len(cloud) for cloud in images["lidar"]] == [15, 16, 17, 18]
    assert [each["cuboid"]["center"][0] for [each] in annotations["lidar"]] == [5, 6, 7, 8]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_window_is_a_further_axis_whose_padding_is_marked(s, workers):
    options = {"sensors": CAMERA_AND_LIDAR, "window": [-2, -1, 0], "num_workers": workers}
    loader = s.pytorch_dataloader(3, **options)
    assert windows_in(loader) == [(0, 1, 2), (1, 2, 3), (5, 6, 7), (8, 9, 10)]
    assert (len(loader), len(loader.dataset), loader.left_out) == (2, 4, LeftOut(edges=6))
    [(images, metadata, annotations)] = s.pytorch_dataloader(10, edges="pad", **options)
    assert list(images) == CAMERA_AND_LIDAR and images["front"].shape == (10, 3, 3, 48, 64)
    assert images["front"][3:8, :, 0, 0, 0].tolist() == [[1, 2, 3], [5, 5, 5], [5, 5, 6], [5, 6, 7], [8, 8, 8]]
    assert [each["asset"]["is_padding"] for each in metadata["lidar"][5]] == [True, False, False]
    assert [len(cloud) for cloud in images["lidar"][5]] == [15, 15, 16]
    assert [each["cuboid"]["center"][0] for [each] in annotations["lidar"][5]] == [5, 5, 6]


def test_what_is_left_out_is_counted_with_one_warning(store):
    places = [place for place in list_places(STEPS) if place not in [("a", 1, "lidar"), ("b", 8, "side")]]
    stream = pack_frames(store, [*places, ("a", None, "lidar")])
    assert (len(stream), stream.left_out) == (8, LeftOut(frames=2, assets=1))
    with pytest.warns(SceneBoxWarning, match="1 frame that lacks one of 'lidar'; 'front', and 1 asset that") as caught:
        loader = stream.batches(2, sensors=CAMERA_AND_LIDAR, window=[-1, 0])
        assert windows_in(loader) == windows_in(loader) == [(2, 3), (5, 6), (6, 7), (8, 9), (9, 10)]
    assert [each.filename for each in caught] == [__file__] and loader.left_out == LeftOut(1, 1, 4)


def test_sets_that_give_no_frames_say_why(store):
    with pytest.raises(InvalidInput, match="both step 1 of the sensor 'front' in the sequence 'a'"):
        pack_frames(store, [*list_places(STEPS), ("a", 1, "front")])
    with pytest.raises(InvalidInput, match="needs assets with a sequence, a step and a sensor"):
        pack_frames(store, [("a", None, "front")])
    two_vehicles = pack_frames(store, [("a", 0, "front"), ("b", 0, "side")])
    with pytest.raises(InvalidInput, match=r"No frame of s@v1 has all of 'front'; 'side'\. Choose"):
        two_vehicles.batches()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sensors": "front"}, "sensors must be a list"),
        ({"sensors": {"front", "side"}}, "sensors must be a list"),
        ({"sensors": ["front", "front"]}, "distinct names"),
        ({"sensors": []}, "sensors must be a list"),
        ({"sensors": ["back"]}, "has no sensor 'back'.*'depth'; 'front'"),
        ({"window": 3}, "window must be a list"),
        ({"window": [0, 0]}, "distinct steps"),
        ({"window": [0.5]}, "whole number"),
        ({"window": range(10**12)}, "may have 1,000 steps"),
        ({"window": [2**63]}, "may have 1,000 steps"),
        ({"window": [-4, 0]}, "No run of steps"),
        ({"window": [0], "edges": "wrap"}, "edges must be one of"),
        ({"edges": "pad"}, "needs one"),
        ({"transform": print, "asset_transform": print}, "a whole frame and asset_transform one asset"),
    ],
)
def test_bad_options_are_refused(s, options, words):
    with pytest.raises(InvalidInput, match=words):
        s.batches(**options)


def test_calls_that_do_not_fit_the_unit_are_refused_by_name(s, cameras):
    for call in (s.webdataset, s.shard_urls, s.tensorflow_dataset, lambda: mix([cameras, s])):
        with pytest.raises(InvalidInput, match='unit="frame"'):
            call()
    for name, value in {"sensors": ["front"], "window": [0]}.items():
        with pytest.raises(InvalidInput, match=f"{name} applies to frames"):
            cameras.pytorch_dataset(**{name: value})


def test_an_epoch_resumes_after_any_batch_on_another_world_size(s):
    options = {"shuffle": True, "sensors": ["front"], "window": [-1, 0], "edges": "pad", "uneven": "exact"}
    whole = sorted(windows_in(s.batches(3, **options)))
    for steps in range(1, 4):
        loaders = [s.batches(2, rank=rank, world_size=2, **options) for rank in range(2)]
        seen = windows_in(next(loader) for loader in loaders for _ in range(steps))
        state = json.loads(json.dumps(loaders[0].state_dict()))
        for rank in range(3):
            resumed = s.batches(1, rank=rank, world_size=3, **options)
            resumed.load_state_dict(state)
            seen += windows_in(resumed)
        assert sorted(seen) == whole and len(whole) == 10
    assert state["frames"] == {"sensors": ["front"], "window": [-1, 0], "edges": "pad"}
    for change in ({"sensors": ["side"]}, {"window": [0, 1]}, {"edges": "drop"}):
        other = s.batches(**options | change)
        with pytest.raises(InvalidInput, match=r"of frames with sensors=\['front'\], window=\[-1, 0\], edges='pad'"):
            other.load_state_dict(state)
        # A client that knows nothing of frames goes by this.
        assert other.state_dict()["snapshot"] != state["snapshot"]


def test_single_frames_saved_streams_and_mixes(s, shared_store, tmp_path):
    images, metadata, annotations = s[-1]
    assert (images["side"].size, images["lidar"].shape) == ((40, 56), (20, 4))
    assert get_place(metadata["front"]) == ("b", 10, "front") and annotations["front"][0]["bbox"] == MARK
    other = pack_frames(shared_store, list_places({"c": [20, 21]}, CAMERA_AND_LIDAR), version="t@v1")
    mix([s, other], weights=[1, 1], epoch_size=14).save_manifest(tmp_path / "saved")
    mixed = StreamableSet.from_manifest(tmp_path / "saved", PUBLIC_KEY)
    for call in (mixed.batches, lambda: mixed[0]):
        with pytest.raises(InvalidInput, match="sensors="):
            call()
    windows = Counter(windows_in(mixed.batches(4, shuffle=True, sensors=CAMERA_AND_LIDAR, window=[-1, 0])))
    assert windows == {(20, 21): 7} | {(step - 1, step): 1 for step in (1, 2, 3, 6, 7, 9, 10)}


def test_a_damaged_file_of_a_frame_is_noticed(store):
    stream = pack_frames(store, list_places({"a": [0]}))
    store.fault = lambda request: "corrupt"
    with pytest.raises(IntegrityError):
        list(stream.batches())


def test_targets_are_made_for_cameras_and_other_sensors_keep_their_annotations(s):
    options = {"sensors": CAMERA_AND_LIDAR, "window": [-1, 0], "image_size": (24, 16)}
    images, _, targets = next(iter(s.batches(3, target="detection", **options)))
    assert images["front"].shape == (3, 2, 3, 24, 16) and images["lidar"][0][0].shape == (10, 4)
    assert targets["front"][2][1]["boxes"].tolist() == [[2, 6, 4, 10]] and "cuboid" in targets["lidar"][2][1][0]
    assert next(iter(s.batches(3, target="class", **options)))[2]["front"].tolist() == [[1, 0], [0, 0], [0, 1]]


def add_noise(image, target):
    return image + np.random.randint(100), target


def halve_front(images, metadata, annotations):
    calibration = metadata["front"]["asset"]["calibration"]
    calibration["intrinsics"] = map_intrinsics(calibration["intrinsics"], (0.5, 0.5))
    return images | {"front": np.array(images["front"].resize((32, 24))).transpose(2, 0, 1)}, metadata, 1


@pytest.mark.parametrize("context", [None, "fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_transforms_get_whole_frames_or_single_assets(s, context):
    workers = {"num_workers": 1, "multiprocessing_context": context} if context else {}
    options = {"sensors": CAMERA_AND_LIDAR, **workers}
    [(images, metadata, labels)] = s.batches(10, window=[-1, 0], annotation_transform=len, **options)
    assert images["front"].shape == (7, 2, 3, 48, 64) and labels["lidar"].tolist() == [[1, 1]] * 7
    if context == "spawn":  # Such a worker cannot import the functions of a test.
        return
    [(images, metadata, labels)] = s.batches(10, transform=halve_front, **options)
    assert images["front"].shape == (10, 3, 24, 32) and len(images["lidar"][9]) == 20 and labels.tolist() == [1] * 10
    assert measure_miss(images["front"][0], metadata["front"][0]) < 0.1
    with pytest.warns(SceneBoxWarning, match="augment is a function that the loader does not know"):
        [(images, _, _)] = s.batches(10, window=[-1, 0], augment=add_noise, **options)
    corners = images["front"][:, :, 0, 0, 0]
    assert (np.diff(corners) == 1).all() and len(set(corners[:, 1] - [1, 2, 3, 6, 7, 9, 10])) > 3
    with pytest.raises(LoaderError, match=r"on the frame of asset \d+ .*ZeroDivisionError"):
        list(s.batches(transform=lambda *frame: 1 / 0, **options))


def test_a_dataset_yields_frames_that_collate_as_batches_do(s):
    options = {"sensors": CAMERA_AND_LIDAR, "window": [-1, 0]}
    dataset = s.pytorch_dataset(batch_size=4, **options)
    assert len(dataset) == 7 and next(iter(dataset))[0]["front"].shape == (2, 3, 48, 64)
    for own, plain in zip(s.pytorch_dataloader(4, **options), DataLoader(dataset, 4, collate_fn=collate), strict=True):
        assert torch.equal(own[0]["front"], plain[0]["front"]) and own[1:] == plain[1:]
        assert torch.equal(own[0]["lidar"][2][1], plain[0]["lidar"][2][1])


@pytest.mark.parametrize("options", [{}, {"decode": "pil"}, {"decode": "raw"}, {"num_workers": 1}])
@pytest.mark.parametrize("size", [None, (12, 32), (112, 80)])
def test_image_size_scales_the_intrinsics_of_frames_and_of_single_assets(s, cameras, size, options):
    images, metadata, _ = next(iter(s.pytorch_dataloader(1, image_size=size, sensors=["front", "depth"], **options)))
    [(pictures, facts, _)] = cameras.pytorch_dataloader(2, image_size=size, **options)
    pairs = [(images[name][0], metadata[name][0]) for name in images] + list(zip(pictures, facts, strict=True))
    # The nearest pixels of a raw image may lie up to half of one away.
    assert max(measure_miss(*pair) for pair in pairs) < (0.51 if options.get("decode") == "raw" else 0.15)
    assert (facts[0]["asset"]["width"], facts[0]["asset"]["sensor"]) == (64, "front")


def mirror(image):
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)


@pytest.mark.parametrize(
    ("options", "words", "is_kept"),
    [
        ({"augment": lambda image, target: (image[..., ::-1], target)}, "augment .* taken out", False),
        ({"asset_transform": lambda image: image.crop((4, 4, 30, 30))}, "asset_transform .* taken out", False),
        ({"asset_transform": mirror}, "right only if it has moved no pixel", True),
        ({"asset_transform": len, "decode": "bytes"}, "right only if it has moved no pixel", True),
        ({"transform": lambda image, metadata, _: (image.reduce(2), metadata, 0)}, "and not its intrinsics", True),
    ],
)
def test_functions_that_may_move_pixels_never_leave_the_intrinsics_stale_without_a_word(
    cameras, options, words, is_kept
):
    with pytest.warns(SceneBoxWarning, match=words) as caught:
        [(_, metadata, _)] = cameras.batches(2, **options)
    assert len(caught) == 1
    assert [each["asset"]["calibration"].get("intrinsics") for each in metadata] == [
        INTRINSICS if is_kept else None
    ] * 2
