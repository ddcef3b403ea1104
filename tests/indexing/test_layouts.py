"""KITTI, nuScenes, MOT and plain folders become drives, and stay right as their files change."""

import json
import shutil
import zlib

import numpy as np
import pytest

from curation.assets.fields import DRIVE_FIELDS
from curation.assets.label_sources import get_prediction_sources
from curation.assets.revisions import current_revision
from curation.formats.readers import registry
from curation.indexing.layouts import kitti, steps
from scenebox.errors import InvalidInput
from scenebox.sensors import cuboid_corners
from scenebox_web.demo.nuscenes import write_nuscenes
from tests.support import needs
from tests.support.drives import get_drive, write_kitti
from tests.support.images import write_coco, write_image, write_text
from tests.support.media import sweep

PATTERN = "{sequence}/{sensor}/{step}.*"
SWEEP, IMAGE = "training/velodyne/000000.bin", "training/image_2/000000.png"
CHANGES = ("added", "updated", "annotations")
IDENTITY = np.eye(4).tolist()


def small_drive(**options):
    return get_drive(steps=3, cameras=1, **options)


def placed(index, key):
    return {name: value for name, value in index.get(key).properties.items() if name in DRIVE_FIELDS}


def places(index):
    """Return the sequence, sensor and step of each asset that has a file, by its path."""
    fields = (asset.properties for asset in index.project.assets.all())
    return {own["path"]: tuple(map(own.get, DRIVE_FIELDS[:3])) for own in fields if "missing" not in own}


def sequences(index):
    return {sequence for sequence, _, _ in places(index).values()}


def outcomes(index):
    return {(row["folder"], row["suffix"], row["outcome"]): row["count"] for row in index.job.result["files"]}


def assert_problems(index, *expected):
    """Each expected problem is a path and some words of its reason."""
    assert len(index.problems) == len(expected), index.problems
    for path, words in expected:
        assert any(path == found and words in reason for found, reason in index.problems), index.problems


def assert_settled(index, **options):
    problems, revision = index.problems, current_revision(index.project)
    assert (index(**options), index.counts(*CHANGES), index.problems) == ([], (0, 0, 0), problems)
    assert current_revision(index.project) == revision


def assert_cuboids(annotations, objects):
    found = sorted((each["cuboid"] for each in annotations), key=lambda cuboid: cuboid["center"])
    truth = sorted((each.cuboid for each in objects), key=lambda cuboid: list(cuboid["center"]))
    np.testing.assert_allclose(list(map(cuboid_corners, found)), list(map(cuboid_corners, truth)), atol=1e-3)


def write_files(index, *keys):
    for key in keys:
        seed = zlib.crc32(key.encode())
        if key.endswith(".bin"):
            write_text(index.source / key, "").write_bytes(bytes(sweep(seed=seed)))
        else:
            write_image(index.source / key, seed)


def edit_table(folder, table, change):
    path = folder / f"{table}.json"
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def get_sweep_key(drive, step):
    return f"samples/LIDAR_TOP/{drive.name}__LIDAR_TOP__{drive.frames[step].timestamps['LIDAR_TOP'] // 1_000}.pcd.bin"


@pytest.mark.slow
def test_the_sample_layouts_give_their_figures(index):
    index.source = (needs.shared_data() / "drive-layouts").resolve()
    index()
    t4 = {path: place for path, place in places(index).items() if path.startswith("t4")}
    sensors = ("CAM_BACK", "CAM_FRONT", "LIDAR_TOP")
    assert sorted(t4.values()) == [("minimal_test_scene", sensor, step) for sensor in sensors for step in range(3)]
    cuboids = [each for path in sorted(t4) for each in index.annotations(path) if each["type"] == "cuboid"]
    assert (len(cuboids), len({each["attributes"]["track_id"] for each in cuboids})) == (4, 3)
    assert cuboids[0]["cuboid"] == {"center": [10, 5, -1], "size": [2, 4.5, 1.8], "rotation": [0, 0, 0]}
    assert (cuboids[0]["attributes"]["states"], cuboids[0]["attributes"]["visibility"]) == (["moving"], "full")
    car, *others = index.annotations("t4-nuscenes-schema/data/CAM_FRONT/001.jpg")
    assert (car["bbox"], car["mask"]["counts"][:2], len(others)) == ([100, 100, 100, 50], [100 * 600 + 100, 150], 2)
    assert car["attributes"]["track_id"] == cuboids[0]["attributes"]["track_id"]
    image = "datumaro-mot/mot_seq/img1/000001.jpg"
    assert placed(index, image) == {"sequence": "mot_seq", "sensor": "camera", "step": 0}
    assert index.asset(image)[1] == [("label_2", [0, 4, 4, 8])]
    assert {path.split("/")[1] for path, _ in index.problems} == {"mot_seq_with_seqinfo"}  # It has no images.
    assert_settled(index)


@pytest.mark.slow
def test_kitti_follows_its_files_and_keeps_edits(index, monkeypatch):
    monkeypatch.setattr(kitti, "_FRAMES_PER_CHUNK", 2)
    drive, root = small_drive(), index.source / "training"
    write_kitti(index.source, drive)
    write_text(index.source / "ImageSets/val.txt", "000001\n")
    index()
    assert (index.problems, {outcome for _, _, outcome in outcomes(index)}) == ([], {"asset", "read"})
    assert places(index)[SWEEP] == ("training/000000", "velodyne", 0)
    assert [index.fields(f"training/image_2/00000{n}.png")["split"] for n in (0, 1)] == ["training", "val"]
    first = drive.frames[0]
    seen = [each for each in first.objects if each.track in first.pixel_owners["CAM_FRONT"]]
    assert_cuboids(index.annotations(SWEEP), seen)
    *boxes, ignored = index.annotations(IMAGE)
    assert (len(boxes), ignored["label"], ignored["attributes"]) == (len(seen), "DontCare", {"ignored": True})
    assert_settled(index)

    index.relabel(SWEEP, "Car", "Van")
    before, labels = index.annotations(SWEEP)[0], index.labels(SWEEP)
    lines = (root / "calib/000000.txt").read_text().splitlines()
    cells = lines[5].split()
    lines[5] = " ".join([*cells[:-1], str(float(cells[-1]) + 0.05)])
    write_text(root / "calib/000000.txt", "\n".join(lines))
    assert index() == ["ImageSets/val.txt", "training/calib/000000.txt", "training/label_2/000000.txt"]
    after = index.annotations(SWEEP)[0]
    assert np.linalg.norm(np.subtract(after["cuboid"]["center"], before["cuboid"]["center"])) == pytest.approx(
        0.05, 1e-3
    )
    assert ("Van" in labels, index.labels(SWEEP), after["id"], index.conflicts()) == (True, labels, before["id"], [])

    (root / "calib/000000.txt").unlink()
    write_text(root / "calib/000001.txt", "P2: 1 2 3")
    index()
    assert (placed(index, IMAGE).keys(), index.labels(SWEEP)) == ({"sequence", "sensor", "step"}, labels)
    assert_problems(
        index,
        (SWEEP, "No file in calib"),
        ("training/calib/000001.txt", "no line for R0_rect"),
        ("training/calib/000001.txt", "P2 must be a 3×4"),
        *((f"training/label_2/00000{n}.txt", "needs R0_rect") for n in (0, 1)),
    )
    assert outcomes(index)["training/calib/", ".txt", "skipped"] == 1
    for folder in ("calib", "label_2"):
        shutil.rmtree(root / folder)
    index()
    assert (sequences(index), index.project.datasets.count(), index.labels(SWEEP)) == ({None}, 0, labels)


@pytest.mark.long
def test_kitti_in_separate_archives_with_results_and_a_test_set(index, tmp_path):
    made = write_kitti(tmp_path / "made", small_drive()) / "training"
    for part in ("image_2", "velodyne", "calib", "label_2"):
        for split in ("training", "testing")[: 1 if part == "label_2" else 2]:
            shutil.copytree(made / part, index.source / f"data_object_{part}" / split / part)
    write_text(index.source / "testing/results/data/000000.txt", "Car -1 -1 -10 1 2 9 8 1.5 1.6 4 2 1.7 20 0 0.75")
    write_text(index.source / "testing/results/data/000001.txt", "")
    index()
    assert (index.problems, len(sequences(index)), get_prediction_sources(index.project)) == ([], 6, {"results"})
    [found] = index.annotations("data_object_velodyne/testing/velodyne/000000.bin")
    assert (found["source"], found["confidence"], found["type"]) == ("results", 0.75, "cuboid")
    unlabelled = index.get("data_object_image_2/testing/image_2/000002.png")
    assert (unlabelled.labels.count(), len(unlabelled.properties["calibration"])) == (0, 2)
    assert index.annotations("data_object_image_2/training/image_2/000000.png")


@pytest.mark.long
def test_conversions_in_kittis_folders_keep_their_place(index):
    write_kitti(index.source, small_drive())
    write_coco(index.source / "training/coco.json", {"image_2/000000.png": [{"bbox": [1, 2, 3, 4]}]})
    index()
    assert index.labels(IMAGE) == ["cat"]
    assert_problems(index, ("training/label_2/000000.txt", "training/coco.json, whose labels are used"))
    (index.source / "training/coco.json").unlink()
    index()
    assert ("DontCare" in index.labels(IMAGE), index.problems) == (True, [])

    write_kitti(index.source / "yolo", small_drive(seed=1))
    for path in (index.source / "yolo/training/label_2").iterdir():
        write_text(path, "7 0.5 0.5 0.2 0.2")
    index()
    assert (index.labels(f"yolo/{IMAGE}"), placed(index, f"yolo/{IMAGE}")["sequence"]) == (
        ["7"],
        "yolo/training/000000",
    )


@pytest.mark.slow
def test_kittis_other_datasets_are_grouped_by_a_pattern_and_their_files_are_reported(index):
    projection, raw = "7.2e+02 0 6.0e+02 0 0 7.2e+02 1.7e+02 0 0 0 1 0", "raw/day/drive_0001_sync"
    calibration = f"P0: {projection}\nP2: {projection}\nR_rect 1 0 0 0 1 0 0 0 1\n"
    fix = " ".join(["49.015 8.434 116.43 0.035 0.009 -2.608", *["0.25"] * 19, "4 10 4 4 0"])
    texts = {
        "tracking/training/calib/0000.txt": calibration,
        "tracking/training/label_02/0000.txt": "0 0 Van 0 0 -1.79 2 1 4 2 2.0 1.8 4.4 -4.5 1.8 13.4 -2.1\n" * 2,
        "tracking/training/oxts/0000.txt": fix,
        "odometry/sequences/00/calib.txt": calibration,
        "odometry/poses/00.txt": "1.0e+00 9.0e-12 2.3e-10 5.5e-17 9.0e-12 1.0e+00 2.3e-10 0 2.3e-10 2.3e-10 1 0",
        "raw/day/calib_cam_to_cam.txt": f"calib_time: 09-Jan-2012 13:57:47\nP_rect_02: {projection}",
        "raw/day/calib_velo_to_cam.txt": "calib_time: 15-Mar-2012 11:37:16\nR: 1 0 0 0 1 0 0 0 1\nT: 0 0 0",
        f"{raw}/oxts/data/0000000000.txt": fix,
        f"{raw}/tracklet_labels.xml": "<boost_serialization><tracklets/></boost_serialization>",
    }
    for key, text in texts.items():
        write_text(index.source / key, text)
    layouts = {
        "tracking": ("{sensor}/{sequence}/{step}.*", "training/{}/0000/000000", "0000"),
        "odometry": (PATTERN, "sequences/00/{}/000000", "00"),
        "raw": ("{sequence}/{sensor}/data/{step}.*", "day/drive_0001_sync/{}/data/0000000000", "drive_0001_sync"),
    }
    reported = set()
    for folder, (pattern, path, sequence) in layouts.items():
        keys = {name: f"{folder}/{path.format(name)}.{end}" for name, end in (("image_2", "png"), ("velodyne", "bin"))}
        write_files(index, *keys.values())
        index(folder, sensors=pattern)
        reported |= {key for key in texts for found, _ in index.problems if f"/{key}".endswith(f"/{found}")}
        for sensor, key in keys.items():
            assert placed(index, key) == {"sequence": sequence, "sensor": sensor, "step": 0}
            assert (index.fields(key).keys() - {"split"}, index.get(key).labels.count()) == (set(), 0)
    assert reported == texts.keys()


@pytest.mark.slow
def test_folders_that_were_indexed_without_layouts_gain_their_drives(index, monkeypatch):
    drive = small_drive()
    write_nuscenes(write_kitti(index.source, drive), drive)
    with monkeypatch.context() as earlier:
        earlier.setattr(steps, "_LAYOUTS", {})
        readers = [reader for reader in registry._get_readers_for(".txt") if reader.name != "kitti"]
        lookup = registry._get_readers_for
        earlier.setattr(registry, "_get_readers_for", lambda suffix: readers if suffix == ".txt" else lookup(suffix))
        index()
    assert (sequences(index), index.annotations(SWEEP)) == ({None}, [])
    index()
    assert (None in sequences(index), index.counts("added", "updated"), index.problems) == (False, (0, 12), [])
    assert index.annotations(SWEEP)
    assert_cuboids(index.annotations(get_sweep_key(drive, 1)), drive.frames[1].objects)
    assert_settled(index)


@pytest.mark.slow
def test_nuscenes_follows_its_tables_and_keeps_edits(index):
    drive, tables = small_drive(), index.source / "v1.0-mini"
    write_nuscenes(index.source, drive)
    key, frame = get_sweep_key(drive, 2), drive.frames[2]
    index()
    assert (index.problems, outcomes(index)["v1.0-mini/", ".json", "skipped"]) == ([], 1)
    assert index.fields(key) == {"scene_description": "A synthetic drive along a bend", "location": "synthetic"}
    assert_cuboids(index.annotations(key), frame.objects)
    [image] = [path for path, place in places(index).items() if place == (drive.name, "CAM_FRONT", 2)]
    fields, time = placed(index, image), frame.timestamps["CAM_FRONT"]
    assert (fields["timestamp"], fields["time_offset"]) == (time, time - frame.timestamps["LIDAR_TOP"])
    np.testing.assert_allclose(fields["pose"]["world_from_ego"], drive.world_from_ego(time), atol=1e-9)
    assert_settled(index)

    index.relabel(key, "vehicle.car", "van")
    labels = index.labels(key)
    edit_table(tables, "sample_annotation", lambda rows: [row | {"size": [*row["size"][:2], 9]} for row in rows])
    index()
    assert (index.labels(key), {each["cuboid"]["size"][2] for each in index.annotations(key)}) == (labels, {9})

    text = (tables / "sample_data.json").read_text()
    write_text(tables / "sample_data.json", text[:-50])
    index()
    assert_problems(index, ("v1.0-mini/sample_data.json", "cut off"))
    assert placed(index, image) == fields
    write_text(tables / "sample_data.json", text)
    write_text(tables / "sample_annotation.json", "[]")
    (tables / "ego_pose.json").unlink()
    index()
    assert (index.annotations(get_sweep_key(drive, 0)), "pose" in placed(index, image)) == ([], False)
    (tables / "sensor.json").unlink()
    index()
    assert_problems(index, ("v1.0-mini/", "need sensor.json"))
    assert sequences(index) == {None}


@pytest.mark.long
def test_lyft_with_sweeps_a_dropped_sample_and_absent_files(index):
    drive, tables = get_drive(steps=4, cameras=1), index.source / "train_data"
    write_nuscenes(index.source, drive)
    (index.source / "v1.0-mini").rename(tables)
    (index.source / "samples").rename(index.source / "train_samples")
    keys = [get_sweep_key(drive, step) for step in range(4)]
    (index.source / f"train_{keys[3]}").unlink()

    def change(row):
        return row | {"timestamp": row["timestamp"] + 0.5, "is_key_frame": row["filename"] != keys[2]}

    edit_table(tables, "sample_data", lambda rows: list(map(change, rows)))
    dropped = drive.frames[1].timestamps["LIDAR_TOP"] // 1_000
    edit_table(tables, "sample", lambda rows: [row for row in rows if row["timestamp"] != dropped])
    index()
    between = placed(index, f"train_{keys[2]}")
    assert between.keys() == {"sequence", "sensor", "timestamp", "calibration", "pose"}
    assert between["timestamp"] == drive.frames[2].timestamps["LIDAR_TOP"] + 500
    assert sorted(step for _, sensor, step in places(index).values() if sensor == "CAM_FRONT") == [0, 2, 3]
    assert_problems(
        index,
        ("train_data/sample_data.json", "1 of the files that it names are not indexed"),
        ("train_data/sample_data.json", "2 rows are left out"),
        ("train_data/sample_annotation.json", "16 rows are left out"),
    )


@pytest.mark.slow
def test_datasets_with_one_name_stay_apart_through_moves_and_the_trash(index):
    first, second = small_drive(name="scene"), small_drive(name="scene", seed=1)
    write_nuscenes(index.source / "a", first)
    index()
    for path in places(index):
        index.edit(path, trashed=True)
    write_nuscenes(index.source / "b", second)
    index()
    assert sequences(index) == {"b/scene"}
    assert_problems(index, ("b/v1.0-mini/", "have their folders in front: b/scene"))
    key = get_sweep_key(second, 0)
    index.relabel(f"b/{key}", "vehicle.car", "van")
    (index.source / "b").rename(index.source / "c")
    for folder in ("c", ""):
        index(folder)
        assert (sequences(index), "van" in index.labels(f"c/{key}"), index.problems) == ({"b/scene"}, True, [])
    assert (index.project.datasets.count(), placed(index, f"a/{get_sweep_key(first, 0)}")["sequence"]) == (2, "scene")


def test_mot_sequences(index):
    write_files(index, *(f"{folder}/00000{n}.jpg" for folder in ("a/s1/img1", "b/s1/frames") for n in (1, 2, 4)))
    write_text(index.source / "a/s1/gt/gt.txt", "2,7,1,2,3,4,1,-1,1")
    info = write_text(index.source / "b/s1/seqinfo.ini", "[Sequence]\r\nimDir=frames\r\nframeRate=12.5\r\n")
    index()
    assert index.annotations("a/s1/img1/000002.jpg")[0]["attributes"]["frame"] == 1
    assert placed(index, "a/s1/img1/000002.jpg") == {"sequence": "s1", "sensor": "camera", "step": 1}
    last = {"sequence": "b/s1", "sensor": "camera", "step": 3}
    assert placed(index, "b/s1/frames/000004.jpg") == last | {"timestamp": 240_000_000}
    assert outcomes(index)["b/s1/", ".ini", "read"] == 1
    write_text(info, "[Sequence]\nimDir=frames\nframeRate=fast")
    index()
    assert placed(index, "b/s1/frames/000004.jpg") == last
    assert_problems(index, ("b/s1/seqinfo.ini", "frameRate 'fast'"))


@pytest.mark.slow
def test_plain_folders_by_their_steps(index):
    keys = [f"{day}/run/{sensor}/{n:04}.jpg" for day in ("mon", "tue") for sensor in ("front", "rear") for n in (7, 8)]
    write_files(index, *keys, "mon/run/front/cover.jpg", "mon/run/rear/8.png")
    index()
    index(sensors=PATTERN)
    found = places(index)
    assert (found["mon/run/front/0007.jpg"], found["tue/run/rear/0008.jpg"]) == (
        ("run", "front", 7),
        ("tue/run", "rear", 8),
    )
    assert (found["mon/run/rear/8.png"], found["mon/run/front/cover.jpg"]) == (("run", "rear", None), (None,) * 3)
    assert_problems(
        index, ("mon/run/front/cover.jpg", "does not fit"), ("mon/run/rear/8.png", "Another file"), ("./", "tue/run")
    )
    index.problems = index.problems[1:]
    assert_settled(index, sensors=PATTERN)
    index()
    assert places(index) == found

    (index.source / "tue/run/front/0007.jpg").rename(index.source / "tue/run/front/0009.jpg")
    index(sensors=PATTERN)
    assert places(index)["tue/run/front/0009.jpg"] == ("tue/run", "front", 9)
    index(sensors="{sequence}/run/front/{step}.jpg")
    assert {place for path, place in places(index).items() if "rear" in path} == {(None,) * 3}
    assert places(index)["tue/run/front/0009.jpg"] == ("tue", "camera", 9)
    with pytest.raises(InvalidInput, match="needs either"):
        index(sensors="{sensor}/*")


def test_plain_folders_by_their_times(index):
    start = 1_700_000_000_000
    sweeps = [f"run/top/{(start + ms) * 10**6 + 1}.bin" for ms in (0, 100, 200, 400)]
    images = [f"run/front/1700000000.{ms:03}.jpg" for ms in (20, 45, 170, 290, 410)]
    write_files(index, *sweeps, *images)
    index(sensors=PATTERN)
    assert [placed(index, key).get("step") for key in sweeps + images] == [0, 1, 2, 4, 0, None, 2, None, 4]
    fields = placed(index, images[2])
    assert (fields["timestamp"], fields["time_offset"]) == ((start + 170) * 10**6, -30_000_001)
    assert_problems(index, ("run/front/", "Of the 4, 1 have no file of front near enough. Of its 5 files, 2 are in no"))


@pytest.mark.long
def test_numbers_that_are_no_steps_are_reported_and_can_give_the_order(index):
    write_files(index, *(f"run/{sensor}/{n}.jpg" for sensor in "ab" for n in (5, 10, 15)))
    index(sensors=PATTERN)
    assert_problems(index, ("run/a/", "No two of its steps are neighbours"))
    index(sensors="{sequence}/{sensor}/{timestamp}.*")
    assert (placed(index, "run/b/15.jpg"), index.problems) == ({"sequence": "run", "sensor": "b", "step": 2}, [])


def test_a_drive_file_gives_calibration_and_poses_while_it_is_there(index):
    write_files(index, "run/front/01.jpg", "run/top/01.bin", "other/front/01.jpg")
    front = {"ego_from_sensor": IDENTITY, "intrinsics": [[9, 0, 4], [0, 9, 3], [0, 0, 1]]}
    rig = {"calibration": {"front": front, "rear": {}}, "frames": [{"step": 1, "timestamp": 3}]}
    write_text(index.source / "drive.json", json.dumps(rig))
    frames = [{"step": 1, "timestamp": 50, "world_from_ego": IDENTITY}, {"step": 1, "sensor": "front", "timestamp": 70}]
    own = write_text(index.source / "run/drive.json", json.dumps({"frames": frames}))
    index(sensors=PATTERN)
    calibrated = {"sequence": "run", "sensor": "front", "step": 1, "calibration": front}
    moving = {"timestamp": 70, "time_offset": 20, "pose": {"world_from_ego": IDENTITY}}
    assert placed(index, "run/front/01.jpg") == calibrated | moving
    assert placed(index, "other/front/01.jpg") == calibrated | {"sequence": "other"}
    assert_problems(index, ("drive.json", "these sensors: rear"), ("drive.json", "around several drives"))
    assert_settled(index, sensors=PATTERN)
    own.unlink()
    index(sensors=PATTERN)
    assert placed(index, "run/front/01.jpg") == calibrated


@pytest.mark.long
def test_a_known_layout_keeps_its_grouping_beside_a_pattern(index):
    write_kitti(index.source, small_drive())
    write_files(index, "run/front/1.jpg")
    index(sensors=PATTERN)
    assert (places(index)[IMAGE], index.problems) == (("training/000000", "image_2", 0), [])
    assert places(index)["run/front/1.jpg"] == ("run", "front", 1)
    assert_settled(index, sensors=PATTERN)


@pytest.mark.long
def test_two_folders_of_tables_share_files_that_lie_behind_a_link(index):
    drive, root = small_drive(), index.source / "nuscenes"
    write_nuscenes(root, drive)
    shutil.copytree(root / "v1.0-mini", root / "v1.0-trainval")
    (root / "samples").rename(index.source / "blobs")
    (root / "samples").symlink_to(index.source / "blobs")
    key = get_sweep_key(drive, 0).replace("samples", "blobs")
    index()
    assert (sequences(index), len(index.annotations(key))) == ({drive.name}, 8)
    assert_settled(index)
    shutil.rmtree(root / "v1.0-mini")
    index()
    assert (sequences(index), len(index.annotations(key)), index.problems) == ({drive.name}, 8, [])


@pytest.mark.long
def test_scores_in_label_2_are_predictions(index):
    folder = write_kitti(index.source, small_drive()) / "training/label_2"
    for number, text in enumerate(["", "Car -1 -1 -10 1 2 9 8 1.5 1.6 4 2 1.7 20 0 0.75", ""]):
        write_text(folder / f"00000{number}.txt", text)
    index()
    sources = {labels.source for asset in index.project.assets.all() for labels in asset.labels.all()}
    assert (sources, get_prediction_sources(index.project), index.problems) == ({"label_2"}, {"label_2"}, [])
