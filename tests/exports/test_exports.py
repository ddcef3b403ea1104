"""Exporting sets through the client and the command line, and importing the result again."""

import csv
import json
import subprocess

import pyarrow.parquet as parquet
import pytest
import yaml
from pycocotools.coco import COCO

from scenebox import IntegrityError, InvalidInput
from scenebox.errors import Conflict
from scenebox.geometry import decode_mask
from tests.support.images import by_path, fields_by_path, reasons, write_image
from tests.support.media import sweep
from tests.support.server import SCENEBOX, server_environment

SHAPES = [
    {
        "label": "Bär <1>",
        "bbox": [1.25, 2.1, 10.333333, 7],
        "confidence": 0.5,
        "attributes": {"pose": "sitting", "id": "007"},
    },
    {"label": "no", "polygons": [[[1, 1], [20.5, 1], [9, 13]]]},
    {"label": "crowd", "mask": {"size": [24, 32], "counts": [30, 5, 733]}, "iscrowd": 1},
    {"label": "pose", "keypoints": [[3, 4, 2], [9, 12, 1]]},
    {"label": "lane", "points": [[0, 0], [5, 9]]},
    {"label": "day"},
]
FIELDS = {
    "formula": "=cmd|' /C calc'!A0",
    "@handle": "\t-1 ",
    "code": "12",
    "flag": "true",
    "quoted": "'x'",
    "listy": "[1]",
    "empty": "",
    "number": -1e-7,
    "big": 2**70,
    "yes": True,
    "camera": {"lens": ["wide", 3]},
    "annotations": "mine",
    "split": "val",
}
GEOMETRY = ("label", "type", "bbox", "polygons", "mask", "keypoints", "points", "confidence")


@pytest.fixture
def scenes(sec, tmp_path):
    """Create the set "scenes", with a labelled, an empty and an unlabelled image. Return a path to export it to."""
    source = tmp_path / "source"
    paths = [write_image(source / name, seed) for seed, name in enumerate(["a/1.jpg", "b/1.jpg", "b/é 2.png"])]
    sec.add_source(source)
    records = [{"metadata": FIELDS, "annotations": SHAPES}, {"annotations": [], "metadata": {"code": 12}}, {}]
    sec.add_assets({"uri": path, **record} for path, record in zip(paths, records, strict=True))
    sec.create_set("scenes", query="")
    return tmp_path / "out"


def get_geometry(asset, source="ground_truth", keys=GEOMETRY):
    return [{key: a.get(key) for key in keys} for a in asset["annotations"] if a["source"] == source]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "kept", "boxed"),
    [("coco", 4, 5), ("yolo", 2, 5), ("voc", 1, 5), ("csv", 6, 6), ("jsonl", 6, 6), ("parquet", 6, 6)],
)
def test_export_then_import_gives_the_same_geometry(server, sec, scenes, format, kept, boxed):
    report = sec.export_set("scenes", format, scenes)
    assert (report.version, report.added, report.annotations) == ("scenes@v1", 3, boxed)
    for shape in ("classification", "polyline"):
        assert (f"cannot hold a {shape}" in reasons(report)) == (kept < 6)
    original = get_geometry(by_path(sec)["a/1.jpg"])

    sec.import_annotations(scenes, label_source="back")
    fresh = server.new_project(f"{sec.project}-fresh")
    assert fresh.index(scenes).problems == []
    for client, source in ((sec, "back"), (fresh, "ground_truth")):
        [asset] = client.search(f'object(source = "{source}")')
        assert asset["metadata"]["asset"]["path"].endswith("a/1.jpg")
        assert get_geometry(asset, source)[:kept] == original[:kept]
        assert [found["bbox"] for found in get_geometry(asset, source)] == [found["bbox"] for found in original[:boxed]]
        assert (client.count(f'labelled("{source}")'), asset["metadata"]["split"]) == (2, "val")
    digests = [{asset["metadata"]["asset"]["sha256"] for asset in client.search()} for client in (sec, fresh)]
    assert digests[0] == digests[1]
    if kept == 6:
        imported = {path.removeprefix("media/"): fields for path, fields in fields_by_path(fresh).items()}
        assert imported == fields_by_path(sec)


@pytest.mark.slow
def test_pycocotools_reads_our_coco_and_results_on_it_come_back(sec, shared_data, tmp_path):
    sec.index(shared_data / "coco-subset")
    sec.create_set("val", query='split = "val"')
    sec.export_set("val", "coco", tmp_path / "val.json")
    ours, theirs = COCO(tmp_path / "val.json"), COCO(shared_data / "coco-subset/annotations/instances_val2017.json")

    def list_objects(coco):
        return sorted(
            (
                coco.imgs[a["image_id"]]["file_name"][-16:],
                coco.cats[a["category_id"]]["name"],
                a["bbox"],
                a["area"],
                a["iscrowd"],
                coco.annToMask(a).tobytes(),
            )
            for a in coco.anns.values()
        )

    assert (len(ours.imgs), list_objects(ours)) == (41, list_objects(theirs))
    crowds = [
        decode_mask(a["mask"]).sum()
        for asset in sec.search('in_set("val")')
        for a in asset["annotations"]
        if "mask" in a
    ]
    assert sorted(crowds) == [8_603, 32_885, 62_164]

    results = [
        {key: a[key] for key in ("image_id", "category_id", "bbox")} | {"score": 0.5} for a in ours.anns.values()
    ]
    (tmp_path / "results.json").write_text(json.dumps(results))
    assert sec.import_annotations(tmp_path / "results.json", label_source="model").problems == []
    for asset in sec.search('in_set("val")'):
        assert get_geometry(asset, "model", ("label", "bbox")) == get_geometry(asset, keys=("label", "bbox"))


@pytest.mark.slow
def test_class_ids_are_the_same_in_every_split_and_version(sec, tmp_path):
    sec.add_source(tmp_path)
    names = {}
    for name, labels in (("first", ["zebra"]), ("second", ["ant", "zebra"])):
        boxes = [{"label": label, "bbox": [1, 2, 3, 4]} for label in labels]
        sec.create_set(name, ids=sec.add_assets([{"uri": write_image(tmp_path / f"{name}.jpg"), "annotations": boxes}]))
        sec.export_set(name, "yolo", tmp_path / name, media=False)
        names[name] = yaml.safe_load((tmp_path / name / "data.yaml").read_text())["names"]
    assert names == {"first": {0: "zebra"}, "second": {0: "zebra", 1: "ant"}}
    sec.export_set("first@v1", "coco", tmp_path / "first.json")
    assert COCO(tmp_path / "first.json").cats[1]["name"] == "zebra"
    assert not (tmp_path / "first" / "images").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("format", "lengths"), [("yolo-boxes", {5}), ("yolo-polygons", {7, 9})])
def test_yolo_rows_can_all_be_of_one_kind(sec, scenes, format, lengths):
    sec.export_set("scenes", format, scenes)
    assert {len(row.split()) for row in (scenes / "labels/a/1.txt").read_text().splitlines()[1:]} == lengths


def test_no_cell_is_a_formula(sec, scenes):
    sec.export_set("scenes", "csv", file := scenes / "table.csv")
    cells = [cell for row in csv.reader(file.open(encoding="utf-8-sig", newline="")) for cell in row]
    assert "'" + FIELDS["formula"] in cells
    assert [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))] == ["-1e-07"]


def test_parquet_columns_keep_their_types(sec, scenes):
    sec.export_set("scenes", "parquet", file := scenes / "table.parquet")
    schema = parquet.read_schema(file)
    assert [str(schema.field(name).type) for name in ("number", "yes", "asset.width")] == ["double", "bool", "int64"]
    rows = parquet.read_table(file).to_pylist()
    assert max(len(row["asset.annotation_list"]) for row in rows) == len(SHAPES)
    for row in rows:
        typed = [each | {"attributes": json.loads(each["attributes"])} for each in row["asset.annotation_list"]]
        assert typed == [dict.fromkeys(typed[0]) | each for each in json.loads(row["asset.annotations"])]


def test_names_that_clash_or_are_unsafe_get_files_of_their_own(sec, tmp_path):
    names = ["a/1.jpg", "a/1.png", "a/CON.jpg", "a/x:y\\z.jpg", "images/a/1.jpg"]
    for seed, name in enumerate(names):
        write_image(tmp_path / "source" / name, seed)
    (tmp_path / "source" / "cloud.bin").write_bytes(sweep().tobytes())
    sec.index(tmp_path / "source", set_id="all")
    report = sec.export_set("all", "yolo", tmp_path / "out")
    files = list((tmp_path / "out" / "images").rglob("*.*"))
    assert len({file.stem for file in files}) == len({file.read_bytes() for file in files}) == report.added == 5
    assert "cannot hold a lidar asset" in reasons(report)


@pytest.mark.slow
def test_a_failed_export_leaves_nothing_and_an_earlier_one_is_not_merged(sec, scenes, tmp_path):
    sec.export_set("scenes", "voc", scenes)
    sec.export_set("scenes", "YOLO", scenes)
    assert not (scenes / "Annotations").exists()
    (scenes / "data.yaml").write_text("edited")
    with pytest.raises(Conflict, match="was edited"):
        sec.export_set("scenes", "yolo", scenes)
    sec.export_set("scenes", "yolo", scenes, overwrite=True)
    mine = write_image(scenes / "images" / "mine.jpg")
    with pytest.raises(Conflict, match="no export wrote: images/mine"):
        sec.export_set("scenes", "yolo", scenes, overwrite=True)
    assert mine.exists()
    with pytest.raises(InvalidInput, match="one of coco"):
        sec.export_set("scenes", "tfrecord", scenes)
    write_image(tmp_path / "source" / "a" / "1.jpg", seed=9)
    with pytest.raises(IntegrityError, match=r"1\.jpg.*has changed"):
        sec.export_set("scenes", "coco", tmp_path / "other")
    assert not (tmp_path / "other").exists()


@pytest.mark.long
def test_an_export_passes_through_a_store_in_a_bucket(s3_sec, tmp_path):
    image = write_image(tmp_path / "source" / "a.jpg")
    s3_sec.index(image.parent, set_id="all")
    (tmp_path / "w.csv").write_text("file,w\na.jpg,rain")
    s3_sec.import_metadata(tmp_path / "w.csv")
    s3_sec.export_set("all", "jsonl", tmp_path / "out")
    assert json.loads((tmp_path / "out" / "assets.jsonl").read_text())["metadata"]["w"] == "rain"
    assert (tmp_path / "out" / "media" / "a.jpg").read_bytes() == image.read_bytes()


@pytest.mark.slow
def test_the_commands_export_and_import(server, sec, scenes):
    def run(*arguments):
        environment = server_environment(SCENEBOX_URL=server.url, SCENEBOX_TOKEN=server.token)
        command = [*SCENEBOX, *map(str, arguments), "--project", sec.project]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    code, output = run("export", "scenes", "coco", scenes, "--no-media", "--strict")
    assert code == 3
    assert "Exported scenes@v1" in output
    assert [path.name for path in scenes.glob("[!.]*")] == ["annotations.json"]
    assert "Would import coco: 2 updated" in run("import-annotations", scenes, "--label-source", "x", "--dry-run")[1]
    assert run("export", "scenes", "csv", scenes / "t.csv")[0] == 0
    assert "0 updated, 3 unchanged" in run("import-metadata", scenes / "t.csv")[1]
    assert run("export", "nothing", "csv", scenes)[0] == 1
    assert "Exported scenes@v1, scenes@v1" in run("export", "train=scenes,val=scenes@v1", "csv", scenes / "t.csv")[1]
