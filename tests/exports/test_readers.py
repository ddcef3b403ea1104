"""Exports are loaded by the programs that they are made for. `make test-exports` installs those."""

import json
import os
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.support import needs
from tests.support.images import by_path, picture, reasons, write_image

pytestmark = pytest.mark.long

SCRIPT = Path(__file__).with_name("scripts") / "load_export.py"
SIZE = (40, 20)
TRIANGLE = [[4, 2], [20, 2], [4, 18]]
SHAPES = [
    {"label": "cup", "bbox": [30, 5, 24, 10], "confidence": 0.5, "difficult": True},
    {"label": "mat", "polygons": [TRIANGLE]},
    {"label": "mat", "mask": {"size": [20, 40], "counts": [500, 5, 15, 5, 275]}},
    {"label": "arm", "bbox": [2, 2, 30, 10], "keypoints": [[4, 4, 2], [60, 4, 2]]},
]
ODD_IMAGES = {
    "jfif.jfif": "JPEG",
    "jpe.jpe": "JPEG",
    "upper.JPG": "JPEG",
    "avif.avif": "AVIF",
    "jp2.jp2": "JPEG2000",
    "ppm.ppm": "PPM",
    "gif.gif": "GIF",
    "disguised.jpg": "GIF",
    "my_test/png.png": "PNG",
    "train/tiff.tif": "TIFF",
    "images/é webp.webp": "WEBP",
}


@pytest.fixture
def load(tmp_path):
    """Return a function that loads exports. The readers send nothing, fetch nothing and keep their files here."""
    python, home = needs.trainers_python(), tmp_path / "home"
    (home / "Ultralytics").mkdir(parents=True)
    for font in ("Arial.ttf", "Arial.Unicode.ttf"):  # The dataset check downloads them unless they exist.
        (home / "Ultralytics" / font).touch()
    environment = {"PATH": os.environ["PATH"], "YOLO_AUTOINSTALL": "false", "PYTHONUTF8": "1"}
    environment |= dict.fromkeys(["HOME", "YOLO_CONFIG_DIR", "HF_HOME", "MPLCONFIGDIR"], str(home))
    environment |= dict.fromkeys(["YOLO_OFFLINE", "HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"], "1")

    def run(*tasks_and_folders):
        command = [python, SCRIPT, home / "found.json", *tasks_and_folders]
        done = subprocess.run(command, env=environment, cwd=home, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads((home / "found.json").read_text())

    return run


@pytest.fixture
def splits(sec, tmp_path):
    """Create a set of odd images with all kinds of shapes, and one whose only image has no objects."""
    source = tmp_path / "source"
    for seed, (name, format) in enumerate(ODD_IMAGES.items()):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        picture(seed, SIZE).save(source / name, format)
    Image.fromarray(np.linspace(0, 1, 800, dtype=np.float32).reshape(20, 40)).save(source / "float.tiff")
    bands = np.random.default_rng(0).integers(0, 4_096, (20, 40, 5), np.uint16)
    tifffile.imwrite(source / "bands.tif", bands, photometric="minisblack", planarconfig="contig")
    picture(97, SIZE).save(source / "profile.png", icc_profile=bytes(1_500_000))
    with tarfile.open(source / "shard.tar", "w") as shard:
        shard.add(write_image(tmp_path / "member.jpg", 96, SIZE), "member.jpg")
    write_image(source / "empty.jpg", 99, SIZE)
    assert sec.index(source).added == len(list(source.rglob("*.*")))
    assets = by_path(sec)
    uris = {path: asset["metadata"]["asset"]["uri"] for path, asset in assets.items()}
    empty = sec.add_assets([{"uri": uris.pop("empty.jpg"), "annotations": []}])
    fields = {"weather": "rain", "image": "mine", "raw_file_name": "x.raw", "camera": {"lens": 3}}
    odd = sec.add_assets(
        {"uri": uri, "annotations": [*SHAPES, {"label": "day"}], "metadata": fields} for uri in uris.values()
    )
    sets = {"train": sec.create_set("odd", ids=odd), "val": sec.create_set("empty", ids=empty)}
    return sets, {Path(path).stem for path in uris}


def test_ultralytics_loads_every_image_and_label(sec, splits, load, tmp_path):
    sets, stems = splits
    tasks = {"yolo-boxes": "detect", "yolo-polygons": "segment", "yolo-poses": "pose", "masks": "semantic"}
    for format in tasks:
        sec.export_set(sets, format, tmp_path / format)
    results = load(*(each for format, task in tasks.items() for each in (task, tmp_path / format)))
    for found in results:
        assert (found["train"].keys(), found["val"].keys()) == (stems, {"empty"})
        assert all(sample["size"] == [20, 40] and 60 < sample["mean"] < 190 for sample in found["train"].values())
    for found in results[:3]:
        for sample in found["train"].values():
            assert [found["names"][int(number)] for number in sample["classes"]] == ["cup", "mat", "mat", "arm"]
            boxes = [[35, 10, 10, 10], [12, 10, 16, 16], [26, 2.5, 2, 5], [17, 7, 30, 10]]
            assert np.allclose(np.multiply(sample["boxes"], SIZE * 2), boxes, atol=1e-3)
    _, polygons, poses, masks = (found["train"]["gif"] for found in results)
    assert np.allclose(np.multiply(polygons["polygons"][1], SIZE), TRIANGLE)
    assert np.allclose(np.multiply(poses["keypoints"][3], [*SIZE, 1]), [[4, 4, 2], [0, 0, 0]])
    assert [results[3]["names"][masks["mask"][y][x]] for x, y in ((6, 4), (25, 2), (39, 19))] == [
        "mat",
        "mat",
        "background",
    ]


def test_what_ultralytics_skips_was_reported(sec, load, tmp_path):
    sec.add_source(tmp_path)
    box = {"label": "cup", "bbox": [1, 1, 4, 4]}
    labels = {"fine": [box], "tiny": [box], "twice": [box, box], "scored": [box | {"confidence": 0.5}]}
    sec.add_assets(
        {"uri": write_image(tmp_path / f"{name}.jpg", seed, (9, 9) if name == "tiny" else SIZE), "annotations": boxes}
        for seed, (name, boxes) in enumerate(labels.items())
    )
    report = sec.export_set({"train": sec.create_set("all", ""), "test": "all"}, "yolo", tmp_path / "out")
    [found] = load("detect", tmp_path / "out")
    loaded = {name: len(sample["classes"]) for name, sample in found["val"].items()}
    assert loaded == {"fine": 1, "twice": 1}
    lost = {f"{name}.jpg" for name, boxes in labels.items() if loaded.get(name) != len(boxes)}
    assert {problem["path"] for problem in report.problems if "Ultralytics" in problem["reason"]} == lost | {"all; all"}


def test_ultralytics_loads_a_split_of_public_data(sec, shared_data, load, tmp_path):
    sec.index(shared_data / "coco-subset", set_id="all")
    with pytest.warns(UserWarning):
        parts = sec.split_set("all", {"train": 0.7, "val": 0.3})
    report = sec.export_set(parts, "yolo-polygons", tmp_path / "out")
    [found] = load("segment", tmp_path / "out")
    assert {split: len(found[split]) for split in parts} == parts.counts
    assert not found["train"].keys() & found["val"].keys()
    polygons = sum(len(sample["polygons"]) for split in parts for sample in found[split].values())
    assert polygons == report.annotations == sec.count(unit="object")


def test_torchvision_loads_every_image_and_box(sec, splits, load, tmp_path):
    sets, stems = splits
    sec.add_assets_to_set("odd", ids=sec.add_assets([{"uri": write_image(tmp_path / "source" / "unlabelled.jpg", 98)}]))
    report = sec.export_set(sets, "voc", tmp_path / "out/VOCdevkit/VOC2012")
    assert "An unlabelled image has no XML file" in reasons(report)
    [found] = load("voc", tmp_path / "out")
    assert [found[split].keys() for split in found] == [stems, {"empty"}, stems | {"empty"}]
    for sample in found["train"].values():
        assert 60 < sample["mean"] < 190
        assert [int(each["difficult"]) for each in sample["objects"]] == [1, 0, 0, 0]
        assert list(map(int, sample["objects"][1]["bndbox"].values())) == [4, 2, 20, 18]


def test_datasets_loads_every_image_and_label(sec, splits, load, tmp_path):
    sets, stems = splits
    sec.export_set(sets, "imagefolder", tmp_path / "both")
    sec.export_set("odd", "imagefolder", tmp_path / "one")
    report = sec.export_set({"day-time": "odd", "all": "empty"}, "imagefolder", tmp_path / "named")
    assert "knows no split day_time" in reasons(report)
    both, one, named = load(
        "imagefolder", tmp_path / "both", "imagefolder", tmp_path / "one", "card", tmp_path / "named"
    )
    assert (both["validation"]["empty"]["objects"]["bbox"], named["all_"].keys()) == ([], {"empty"})
    assert one.keys() == {"features", "train"}
    for found, split in ((both, "train"), (one, "train"), (named, "day_time")):
        assert found[split].keys() == stems
        names = found["features"]["objects"]["category"]["feature"]["names"]
        for row in found[split].values():
            assert (row["image"], row["weather"], row["image_"]) == ([40, 20], "rain", "mine")
            assert found["features"]["label"]["names"][row["label"]] == "day"
            assert [names[number] for number in row["objects"]["category"]] == ["cup", "mat", "mat", "arm"]
            assert (row["objects"]["bbox"][0], row["objects"]["score"][:2]) == ([30, 5, 24, 10], [0.5, None])
