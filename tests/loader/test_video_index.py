"""Frames that are decoded from a key frame are those that a decode from the start gives, in every kind of video."""

import random

import numpy as np
import pytest

from scenebox import video_index
from scenebox.video_index import VideoIndex
from scenebox.videos import upright_frame
from tests.support.media import decode_whole_video, write_moving_video

X264 = "keyint=10:min-keyint=10:scenecut=0:bframes=3:b-adapt=0"
CLOSED, OPEN = {"x264-params": X264}, {"x264-params": f"{X264}:open-gop=1"}
B_FRAMES = {"g": "10", "bf": "2"}
VIDEOS = {
    "b-frames.mp4": {"options": CLOSED},
    "open.mp4": {"options": OPEN},
    "open.mkv": {"options": OPEN},
    "open.ts": {"options": OPEN},
    "open.flv": {"options": OPEN},
    "fragments.mp4": {"options": OPEN, "muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "no-cues.mkv": {"options": OPEN, "muxer": {"live": "1"}},
    "variable-rate.mp4": {"options": OPEN, "times": [n + n * n // 20 for n in range(60)]},
    "turned.mp4": {"options": CLOSED, "rotation": 90},
    "edit-list.mp4": {"options": OPEN, "times": list(range(-7, 53))},
    "hevc.mp4": {"codec": "libx265", "options": {"x265-params": f"{X264}:open-gop=1:log-level=none:pools=none"}},
    "vp8.webm": {"codec": "libvpx", "options": {"g": "10", "deadline": "realtime"}},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "10", "deadline": "realtime"}},
    "mjpeg.avi": {"codec": "mjpeg"},
    "mpeg4.avi": {"codec": "mpeg4", "options": {"g": "10"}},
    "mpeg2.ts": {"codec": "mpeg2video", "options": B_FRAMES},
}
# The packets of these do not tell their frames' numbers.
UNTIMED_VIDEOS = {
    "open.avi": {"options": OPEN},
    "b-frames.avi": {"codec": "mpeg4", "options": B_FRAMES},
    "mpeg2.mpg": {"codec": "mpeg2video", "options": B_FRAMES | {"qmax": "2"}},
    "raw.m2v": {"codec": "mpeg2video", "options": B_FRAMES},
    "wmv2.wmv": {"codec": "wmv2", "options": {"g": "10"}},
}


@pytest.fixture
def decoded(monkeypatch):
    """Return a list that gets an entry for each frame that an index decodes."""
    decoded, decode_packets = [], video_index._decode_packets

    def count(packets, serial):
        for frame in decode_packets(packets, serial):
            decoded.append(frame.pts)
            yield frame

    monkeypatch.setattr(video_index, "_decode_packets", count)
    return decoded


def check_clips(path, count=12):
    """Compare clips in a random order with a decode from the start, and return the index and the number of frames."""
    whole, data = decode_whole_video(path), memoryview(path.read_bytes())
    index, rng = VideoIndex(data), random.Random(0)
    clips = [range(start, start + rng.randint(1, 6)) for start in rng.sample(range(len(whole) - 5), count)]
    for numbers in [*clips, range(0, len(whole), max(7, len(whole) // 8)), [len(whole) - 1], [0]]:
        found, frames = zip(*index.decode(data, numbers), strict=True)
        assert found == tuple(numbers)
        assert np.array_equal([upright_frame(frame) for frame in frames], whole[list(numbers)]), numbers
    return index, len(whole)


@pytest.mark.parametrize("name", VIDEOS)
def test_a_clip_is_exact_and_costs_only_its_own_group(name, tmp_path, decoded):
    path = write_moving_video(tmp_path / name, **VIDEOS[name])
    _, frames = check_clips(path)
    assert frames == (53 if name == "edit-list.mp4" else 60)
    data = memoryview(path.read_bytes())
    decoded.clear()
    list(VideoIndex(data).decode(data, range(45, 48)))
    assert len(decoded) <= 18


@pytest.mark.parametrize("name", UNTIMED_VIDEOS)
def test_without_times_the_way_to_a_key_frame_is_decoded_once(name, tmp_path, decoded):
    path = write_moving_video(tmp_path / name, **UNTIMED_VIDEOS[name])
    index, _ = check_clips(path)
    decoded.clear()
    list(index.decode(memoryview(path.read_bytes()), range(55, 58)))
    assert len(decoded) <= 30


def test_recordings_that_were_cut_or_joined_are_exact(tmp_path):
    data = write_moving_video(tmp_path / "open.ts", options=OPEN).read_bytes()
    (tmp_path / "cut.ts").write_bytes(data[len(data) // 188 // 4 * 188 :])
    assert 30 <= check_clips(tmp_path / "cut.ts")[1] < 60
    (tmp_path / "joined.ts").write_bytes(data + write_moving_video(tmp_path / "other.ts", options=OPEN).read_bytes())
    assert check_clips(tmp_path / "joined.ts")[1] == 120


def test_a_packet_that_is_only_marked_as_a_key_frame_is_not_decoded_from(tmp_path):
    check_clips(write_moving_video(tmp_path / "refresh.mp4", options={"x264-params": "keyint=10:intra-refresh=1"}))
    data = write_moving_video(tmp_path / "marked.mp4", options=CLOSED).read_bytes()
    assert data.count(b"stss") == 1
    (tmp_path / "all-marked.mp4").write_bytes(data.replace(b"stss", b"free"))
    check_clips(tmp_path / "all-marked.mp4")


def test_a_container_that_cannot_seek_is_read_through_without_decoding(tmp_path, monkeypatch, decoded):
    monkeypatch.setattr(video_index, "_seek", lambda *_: None)
    path = write_moving_video(tmp_path / "open.mp4", options=OPEN)
    index, _ = check_clips(path)
    decoded.clear()
    list(index.decode(memoryview(path.read_bytes()), [55]))
    assert len(decoded) <= 10


def test_an_order_that_the_decoder_belies_is_given_up(tmp_path, monkeypatch):
    scan = video_index._scan_packets

    def miscount(container, stream):
        keys, order = scan(container, stream)
        order[41:44] = order[41:44][::-1]
        return keys, order

    monkeypatch.setattr(video_index, "_scan_packets", miscount)
    index, _ = check_clips(write_moving_video(tmp_path / "closed.mp4", options=CLOSED))
    assert index._layout.order is None


def test_the_last_frame_stands_in_past_the_end(tmp_path):
    data = memoryview(write_moving_video(tmp_path / "closed.mp4", options=CLOSED).read_bytes())
    assert [number for number, _ in VideoIndex(data).decode(data, range(58, 62))] == [58, 59, 59, 59]
    assert [number for number, _ in VideoIndex(data).decode(data, [3, 70])] == [3, 59]


@pytest.mark.long
def test_real_videos_are_exact(shared_data):
    paths = [path for path in (shared_data / "videos").rglob("*") if path.suffix in (".mp4", ".AVI")]
    assert sorted(check_clips(path, count=4)[1] for path in paths) == [39, 41, 221, 377, 1189]
