"""Frames from a real server: their storage, filters, draws, smaller copies, lineage and snippet."""

import html
import json
import re
from collections import Counter

import pytest

from scenebox import InvalidInput, NotFound, SceneBoxWarning
from scenebox.loader import LeftOut, StreamableSet, project_points
from tests.support.frames import (
    POINT,
    get_place,
    list_places,
    make_annotations,
    make_calibration,
    make_file,
    measure_miss,
)
from tests.support.images import write_image

SENSORS = ["front", "lidar"]


@pytest.fixture(scope="module")
def sec(server, tmp_path_factory):
    """Return a project that these tests share. Its set `s` has two drives, and `loose` has a plain picture."""
    sec, folder = server.new_project("frames"), tmp_path_factory.mktemp("frames")
    for sequence, step, sensor in list_places({"a": range(6), "b": range(6, 9)}, SENSORS):
        path = folder / sequence / sensor / f"{step}.{'bin' if sensor == 'lidar' else 'png'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(make_file(sensor, step))
        [annotation] = make_annotations(sensor, step)
        shape = {name: annotation[name] for name in ("label", "bbox", "cuboid") if name in annotation}
        path.with_suffix(".json").write_text(json.dumps({"annotations": [shape], "weight": step % 2}))
    for sequence in "ab":
        drive = {"calibration": {sensor: make_calibration(sensor) for sensor in SENSORS}}
        (folder / sequence / "drive.json").write_text(json.dumps(drive))
    sec.index(folder, sensors="{sequence}/{sensor}/{step}.*", set_id="s")
    sec.index(write_image(tmp_path_factory.mktemp("loose") / "cat.jpg").parent, set_id="loose")
    return sec


@pytest.fixture(scope="module")
def s(sec):
    return sec.get_streamable_set("s", unit="frame")


def list_steps(stream, **options):
    return [get_place(each)[1] for _, metadata, _ in stream.batches(4, **options) for each in metadata["front"]]


@pytest.mark.slow
def test_frames_are_read_from_the_media_of_single_assets(sec, s):
    assert list_steps(s) == list(range(9))
    before = sec.storage()
    assert len(sec.get_streamable_set("s")) == 18 and sec.storage() == before
    with pytest.raises(InvalidInput, match="loose@v1 has none"):
        sec.get_streamable_set("loose", unit="frame")


@pytest.mark.slow
def test_windows_of_a_filtered_stream_stop_at_its_gaps(s, sec, tmp_path):
    filtered = s.filter('asset.step != 2 and not (asset.step = 8 and asset.sensor = "lidar")')
    filtered.save_manifest(tmp_path / "saved")
    for stream in (filtered, StreamableSet.from_manifest(tmp_path / "saved", sec.public_key())):
        assert (len(stream), stream.left_out) == (7, LeftOut(frames=1))
        with pytest.warns(SceneBoxWarning, match="1 frame that lacks"):
            [(_, metadata, _)] = stream.batches(9, window=[-1, 0])
        assert [[get_place(each)[1] for each in pair] for pair in metadata["lidar"]] == [[0, 1], [3, 4], [4, 5], [6, 7]]
    assert filtered.get(s[3][1]["front"]["asset"]["id"])[1] == s[3][1]
    with pytest.raises(NotFound):
        filtered.get(s[8][1]["front"]["asset"]["id"])
    assert list_steps(s.filter('frame(object(label = "b" and type = "cuboid"))')) == [0, 3, 6]
    assert list_steps(s.filter("asset.step > 100")) == []


def test_frames_are_drawn_by_the_classes_and_fields_of_their_own_step(sec, s):
    assert sorted(list_steps(s.balanced(epoch_size=12), shuffle=True)) == [0, 0, 1, 2, 3, 3, 4, 5, 6, 6, 7, 8]
    assert Counter(list_steps(s.weighted("weight", epoch_size=36))) == {1: 9, 3: 9, 5: 9, 7: 9}
    [(_, metadata, _)] = s.balanced(epoch_size=12).batches(12, window=[-1, 0], sensors=["lidar"])
    assert Counter(get_place(own)[1] for _, own in metadata["lidar"]) == {3: 6, 1: 1, 2: 1, 4: 1, 5: 1, 7: 1, 8: 1}
    only = sec.get_streamable_set("s", unit="frame", classes={"rare": ["b"]})
    assert [[each["label"] for each in only[step][2]["lidar"]] for step in (2, 3)] == [[], ["rare"]]


@pytest.mark.slow
@pytest.mark.parametrize("size", [pytest.param(None, marks=pytest.mark.long), (36, 64)])
def test_smaller_copies_and_crops_have_intrinsics_of_their_own(sec, size):
    frames = sec.get_streamable_set("s", unit="frame", short_side=24)
    images, metadata, _ = next(iter(frames.batches(2, image_size=size)))
    assert images["front"].shape[2:] == (size or (24, 32))
    assert measure_miss(images["front"][0], metadata["front"][0]) < 0.2
    single = sec.get_streamable_set("s", long_side=32).filter('asset.sensor = "front"')
    [image], [facts], _ = next(iter(single.batches(1, image_size=size)))
    assert measure_miss(image, facts) < 0.2
    with pytest.warns(SceneBoxWarning, match="no box"):
        crops = sec.get_streamable_set("s", unit="object")
    [image], [facts], _ = next(iter(crops.batches(1, image_size=size)))
    assert project_points([POINT], facts)[0] == pytest.approx([image.shape[2] / 2, image.shape[1] / 2])


def test_a_run_records_the_sensors_and_the_window_and_the_sets_page_offers_frames(server, sec, s, monkeypatch):
    monkeypatch.setenv("SCENEBOX_TOKEN", server.token)
    run = sec.start_run("bev")
    s.batches(2, run=run, sensors=["lidar"], window=[-1, 0])
    assert run.wait_until_recorded()
    [record] = sec.runs()
    [loader] = record["loaders"]
    assert (loader["samples"], loader["inputs"][0]["unit"]) == (7, "frame")
    assert loader["options"].items() >= {"sensors": ["lidar"], "window": [-1, 0], "edges": "drop"}.items()

    browser = server.browser()

    def find_snippets(path):
        page = browser.get(f"{server.url}/projects/{sec.project}/{path}/").text
        snippets = map(html.unescape, re.findall(r"<pre[^>]*><code>(.*?)</code>", page, re.DOTALL))
        return [snippet for snippet in snippets if re.search("unit=.frame", snippet)]

    [remade], [offered] = find_snippets(f"runs/{record['id']}"), find_snippets("sets/s")
    exec(remade, names := {})
    assert len(names["loader"].dataset) == 7
    exec(offered, names)
    assert list(names["images"]) == SENSORS and not find_snippets("sets/loose")
