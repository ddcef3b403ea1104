"""Streams of clips, from a real server, against a decode of each video from its start."""

import copy
import html
import itertools
import pickle
import warnings
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

from scenebox import InvalidInput, LoaderError, SceneBoxWarning
from scenebox.loader import StreamableSet, clip_batching, mix, order, sources
from tests.support.images import write_image
from tests.support.media import decode_whole_video, write_moving_video

OPEN_GROUPS = {"x264-params": "keyint=10:scenecut=0:bframes=3:b-adapt=0:open-gop=1"}
LENGTHS = {"long.mp4": 200, "turned.mp4": 20, "plain.mts": 33, "exact.mkv": 4, "short.mp4": 3}
# Each video has a classification, a car on every seventh frame, and a person on frame 5.
KINDS = {"long.mp4": "town", "turned.mp4": "town", "plain.mts": "road", "exact.mkv": "road", "short.mp4": "road"}


def list_annotations(name):
    boxes = [("car", frame) for frame in range(0, LENGTHS[name], 7)] + [("person", 5)]
    shapes = [{"label": label, "bbox": [4, 8, 16, 12], "attributes": {"frame": frame}} for label, frame in boxes]
    return [{"label": KINDS[name]}, *shapes]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    for name, frames in LENGTHS.items():
        write_moving_video(folder / name, options=OPEN_GROUPS, frames=frames, rotation=90 * (name == "turned.mp4"))
    write_image(folder / "photo.png", 0)
    return folder


@pytest.fixture(scope="module")
def pixels(folder):
    return {name: decode_whole_video(folder / name) for name in LENGTHS}


@pytest.fixture(scope="module")
def sec(server, folder):
    sec = server.new_project("clips")
    sec.add_source(folder)
    videos = [
        {"uri": folder / name, "metadata": {"kind": kind, "weight": int(kind == "road")}}
        | {"annotations": list_annotations(name)}
        for name, kind in KINDS.items()
    ]
    sec.add_assets([*videos, {"uri": folder / "photo.png", "annotations": [{"label": "car", "bbox": [1, 1, 4, 4]}]}])
    sec.create_set("s", "")
    return sec


@pytest.fixture(autouse=True)
def _ignore_left_out():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", 'unit="clip" leaves out part|balanced.. never draws')
        yield


@pytest.fixture(scope="module")
def clips(sec):
    with pytest.warns(SceneBoxWarning, match=r"fewer than 4 frames \(1\) and assets that are no videos \(1\)"):
        return sec.get_streamable_set("s", unit="clip", clip_frames=4, clip_stride=3)


def list_expected(length=4, stride=3, names=LENGTHS):
    return sorted((name, start) for name in names for start in range(0, LENGTHS[name] - length + 1, stride))


def get_place(metadata):
    return metadata["asset"]["name"], metadata["asset"]["sampled_frames"][0]


def list_places(batches):
    return [get_place(entry) for _, metadata, _ in batches for entry in metadata]


def list_samples(loader):
    return [sample for batch in loader for sample in zip(*batch, strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"shuffle": True, "num_workers": 2}])
def test_each_clip_comes_once_with_its_own_frames_and_annotations(clips, pixels, options):
    samples = list_samples(clips.batches(8, channels_last=True, **options))
    assert sorted(get_place(metadata) for _, metadata, _ in samples) == list_expected()
    assert (len(clips), clips.left_out.assets) == (len(samples), 2)
    for frames, metadata, annotations in samples:
        name, start = get_place(metadata)
        assert np.array_equal(frames, pixels[name][start : start + 4])
        assert (metadata["asset"]["clip"], metadata["kind"]) == (start // 3, KINDS[name])
        assert metadata["asset"]["sampled_frames"] == list(range(start, start + 4))
        shapes = [(each["label"], each["attributes"]["frame"]) for each in list_annotations(name)[1:]]
        own = [(label, frame, frame - start) for label, frame in shapes if start <= frame < start + 4]
        found = [(each["label"], each["attributes"].get("frame"), each.get("frame_index")) for each in annotations]
        assert Counter(found) == Counter([(KINDS[name], None, None), *own])


@pytest.mark.long
def test_the_defaults_and_wide_strides_cut_as_documented_and_store_no_media(sec, clips):
    media_bytes = sec.storage()["media"]
    for options, expected in [({}, (16, 16)), ({"clip_frames": 1, "clip_stride": 50}, (1, 50))]:
        stream = sec.get_streamable_set("s", unit="clip", **options)
        assert sorted(list_places(stream.batches(8))) == list_expected(*expected)
    assert list(sec.get_streamable_set("s", unit="clip", clip_frames=201).batches()) == []
    assert sec.storage()["media"] == media_bytes > 0


def test_image_size_classes_and_targets_apply_to_the_clip(sec, pixels):
    stream = sec.get_streamable_set("s", unit="clip", clip_frames=4, classes={"thing": ["person"], "road": ["road"]})
    frames, metadata, annotations = next(iter(stream.pytorch_dataloader(100, image_size=(24, 16))))
    assert (frames.shape, frames.dtype) == ((len(stream), 4, 3, 24, 16), torch.uint8)
    places = list(map(get_place, metadata))
    for name, box in [("long.mp4", [1, 4, 4, 6]), ("turned.mp4", [4 / 3, 3, 16 / 3, 4.5])]:
        index = places.index((name, 4))
        [person] = annotations[index]
        assert (person["label"], person["label_index"], person["frame_index"]) == ("thing", 0, 1)
        assert person["bbox"] == pytest.approx(box)
        expected = Image.fromarray(pixels[name][5]).resize((16, 24), Image.Resampling.BILINEAR)
        assert np.array_equal(frames[index, 1].permute(1, 2, 0), expected)
    _, _, present = next(iter(stream.batches(100, target="multilabel")))
    assert present.tolist() == [[start == 4, KINDS[name] == "road"] for name, start in places]
    kinds = sec.get_streamable_set("s", unit="clip", clip_frames=4, classes=["town", "road", "car"])
    _, _, indexes = next(iter(kinds.batches(100, target="class", asset_transform=len)))
    assert indexes.tolist() == [KINDS[name] == "road" for name, _ in places]


def test_a_resize_that_leaves_the_boxes_behind_is_noticed_in_clips_and_still_taken_for_whole_videos(sec, clips):
    def halve(frames, *labels):
        return [each.reduce(2) for each in frames] if isinstance(frames, list) else frames[..., ::2, ::2], *labels

    for decode in ("tensor", "pil"):
        with pytest.warns(SceneBoxWarning, match="shapes stay where they were"):
            next(iter(clips.batches(2, decode=decode, transform=halve)))
    videos = sec.get_streamable_set("s").filter('asset.name = "exact.mkv"')
    with warnings.catch_warnings(action="error", category=SceneBoxWarning):
        [(frames, _, _)] = videos.batches(decode="tensor", video_frames=2, transform=halve)
    assert frames.shape == (1, 2, 3, 24, 32)


def test_positions_filters_and_saved_streams_give_the_same_clips(sec, clips, pixels, tmp_path):
    places = list_places(clips.batches(16))
    for position in (0, 31, -1):
        frames, metadata, _ = clips[position]
        name, start = places[position]
        assert get_place(metadata) == (name, start)
        assert np.array_equal(frames, pixels[name][start : start + 4]) and isinstance(frames[0], Image.Image)
    roads = clips.filter('kind = "road"')
    roads.save_manifest(tmp_path / "saved")
    expected = list_expected(names=["plain.mts", "exact.mkv"])
    for stream in (
        roads,
        StreamableSet.from_manifest(tmp_path / "saved", sec.public_key()),
        pickle.loads(pickle.dumps(roads)),
    ):
        assert sorted(list_places(stream.batches(16))) == expected


@pytest.mark.long
@pytest.mark.parametrize("is_mixed", [False, True])
def test_ranks_and_resuming_are_exact(clips, is_mixed, monkeypatch):
    stream = clips.filter('asset.name != "long.mp4"')
    if is_mixed:
        monkeypatch.setattr(sources, "WINDOW_BYTES", 1)
        stream = mix([stream.filter('kind = "town"'), stream.filter('kind = "road"')])
    whole = list_places(stream.batches(5, shuffle=True))
    loader = stream.batches(4, shuffle=True)
    for step, _ in enumerate(loader, 1):
        resumed = stream.batches(3, shuffle=True)
        resumed.load_state_dict(copy.deepcopy(loader.state_dict()))
        assert step == len(loader) or list_places(resumed) == whole[4 * step :]
    ranks = [stream.batches(4, shuffle=True, rank=rank, world_size=3, uneven="exact") for rank in range(3)]
    assert sorted(place for rank in ranks for place in list_places(rank)) == sorted(whole)
    assert len(set(whole)) == len(whole) == len(stream) == 17


def test_a_state_of_other_clips_is_refused(sec, clips):
    other = sec.get_streamable_set("s", unit="clip", clip_frames=4, clip_stride=2)
    with pytest.raises(InvalidInput, match="another stream"):
        other.batches().load_state_dict(clips.batches().state_dict())


@pytest.mark.long
def test_clips_are_balanced_by_their_own_labels_and_weighted_by_their_video(sec, clips):
    stream = sec.get_streamable_set("s", unit="clip", clip_frames=4, clip_stride=3, classes=["person", "road"])
    entries = stream.balanced()._source.versions[0].get_entries("label")
    samples = list_samples(stream.batches(50))
    own = {(item, each["label"]) for item, (_, _, annotations) in enumerate(samples) for each in annotations}
    assert sorted(zip(entries.items.tolist(), np.take(entries.values, entries.codes), strict=True)) == sorted(own)
    drawn = list_places(stream.balanced(epoch_size=6).batches(6))
    assert {("long.mp4", 3), ("turned.mp4", 3), ("plain.mts", 3)} <= set(drawn)
    assert Counter(KINDS[name] for name, _ in list_places(clips.balanced("kind", 20).batches(20))) == {
        "town": 10,
        "road": 10,
    }
    assert {KINDS[name] for name, _ in list_places(clips.weighted("weight", 11).batches(11))} == {"road"}


@pytest.mark.long
def test_a_video_is_not_fetched_or_indexed_again_for_each_clip(sec, folder, monkeypatch):
    for module in (order, sources):
        monkeypatch.setattr(module, "WINDOW_BYTES", 1_000)  # Every video is larger than a window now.
    monkeypatch.setattr(order, "_TINY_SET_BYTES", 0)
    indexed, make_index = [], clip_batching.VideoIndex
    monkeypatch.setattr(clip_batching, "VideoIndex", lambda data: indexed.append(len(data)) or make_index(data))
    stream = sec.get_streamable_set("s", unit="clip", clip_frames=1).filter('asset.name = "long.mp4"')
    size = (folder / "long.mp4").stat().st_size
    for each, most in [(stream, 1), (stream.balanced("kind"), 1), (mix([stream, stream], epoch_size=200), 6)]:
        loader = each.batches(25, shuffle=True)
        assert len(list_places(loader)) == 200
        assert size <= loader.stats.bytes_fetched < (most + 0.5) * size
    assert 3 <= len(indexed) <= 3 * 2 * 4  # Each of four threads may index each input's video.


def test_a_run_records_how_the_clips_were_cut(sec, clips, server):
    run = sec.start_run("clips")
    clips.batches(run=run)
    [recorded] = sec.runs()
    [record] = recorded["loaders"]
    assert record["inputs"][0].items() >= {"unit": "clip", "clip_frames": 4, "clip_stride": 3}.items()
    page = html.unescape(server.browser().get(f"{server.url}/projects/{sec.project}/runs/{recorded['id']}/").text)
    assert f"{len(clips)} clips of 4 frames, 3 apart" in page
    assert "unit='clip', clip_frames=4, clip_stride=3" in page


def test_frames_that_were_counted_and_do_not_decode(clips, monkeypatch):
    decode = clip_batching.VideoIndex.decode

    def end_at(last):
        def decode_less(self, data, numbers):
            return itertools.chain.from_iterable(decode(self, data, [min(number, last)]) for number in numbers)

        monkeypatch.setattr(clip_batching.VideoIndex, "decode", decode_less)

    stream = clips.filter('asset.name = "plain.mts"')
    end_at(28)
    with pytest.warns(SceneBoxWarning, match="repeat the last frame"):
        _, metadata, annotations = stream[-1]
    assert metadata["asset"]["sampled_frames"] == [27, 28, 28, 28]
    assert [each["frame_index"] for each in annotations if each["label"] == "car"] == [1, 2, 3]
    end_at(10)
    with pytest.raises(LoaderError, match=r"plain\.mts.*ends before frame 27 of 33"):
        stream[-1]


@pytest.mark.long
def test_a_shape_without_a_frame_is_left_out_with_a_warning(server, folder):
    sec = server.new_project("clips-without-frames")
    sec.add_source(folder)
    sec.add_assets([{"uri": folder / "exact.mkv", "annotations": [{"label": "car", "bbox": [1, 1, 4, 4]}]}])
    with pytest.warns(SceneBoxWarning, match="shapes that have no attribute `frame`"):
        assert sec.get_streamable_set(query="", unit="clip", clip_frames=4)[0][2] == []


def test_what_clips_cannot_do_is_refused_by_name(sec, clips):
    calls = {
        "clip_frames must be at least 1": lambda: sec.get_streamable_set("s", unit="clip", clip_frames=0),
        "clip_stride must be a whole number": lambda: sec.get_streamable_set("s", unit="clip", clip_stride=1.5),
        "may be at most": lambda: sec.get_streamable_set("s", unit="clip", clip_frames=10**30),
        'clip_stride need unit="clip"': lambda: sec.get_streamable_set("s", clip_frames=8),
        "short_side": lambda: sec.get_streamable_set("s", unit="clip", short_side=8),
        'target="detection"': lambda: clips.batches(target="detection"),
        "augment": lambda: clips.batches(augment=print),
        "video_frames": lambda: clips.batches(video_frames=2),
        'decode="bytes"': lambda: clips.batches(decode="bytes"),
        "window applies to frames": lambda: clips.batches(window=[0]),
        r'get\(\).*"clip"': lambda: clips.get("1"),
        r'webdataset\(\).*"clip"': clips.webdataset,
        r'shard_urls\(\).*"clip"': clips.shard_urls,
        r'mix\(\).*"clip"': lambda: mix([clips, sec.get_streamable_set("s")]),
    }
    for message, call in calls.items():
        with pytest.raises(InvalidInput, match=message):
            call()
