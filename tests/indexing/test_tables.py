"""Tables in sources and uploads, and the options that say how to read them."""

import json

import pytest

from curation.indexing.path_patterns import PathPattern
from scenebox import InvalidInput, SceneBoxWarning
from scenebox_web.cli.main import main
from tests.support.images import by_path, fields_by_path, labels_by_path, reasons, voc_text, write_image, write_text
from tests.support.workbooks import ods_bytes, xlsx_bytes

BOX = [10, 5, 30, 20]


def test_open_images_gets_its_names_when_the_descriptions_arrive(index):
    write_image(index.source / "images/00ab.jpg", size=(100, 50))
    boxes = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax\n00ab,xclick,/m/02p5f1q,1,0.1,0.4,0.1,0.5"
    write_text(index.source / "train-annotations-bbox.csv", boxes)
    index()
    assert index.asset("images/00ab.jpg")[1] == [("/m/02p5f1q", BOX)] and "labels are ids" in index.problems[0][1]
    write_text(index.source / "metadata/oidv7-class-descriptions.csv", '/m/02p5f1q,"Cup, small"\n/m/01,Indoors')
    write_text(index.source / "train-imagelabels.csv", "image_id,label_name,confidence\n00ab,/m/01,1")
    index()
    found = {(a["source"], a["label"], a["confidence"]) for a in index.annotations("images/00ab.jpg")}
    assert found == {("ground_truth", "Cup, small", None), ("image_labels", "Indoors", None)}
    assert (index.fields("images/00ab.jpg"), index.problems) == ({"split": "train"}, [])


def test_an_image_folder_gets_its_names_from_a_label_map(index):
    write_image(index.source / "train/a.jpg", size=(100, 50))
    row = {"file_name": "a.jpg", "objects": {"bbox": [BOX], "categories": [0]}}
    write_text(index.source / "train/metadata.jsonl", json.dumps(row))
    index()
    assert index.asset("train/a.jpg")[1] == [("0", BOX)] and "labels are their numbers" in index.problems[0][1]
    write_text(index.source / "id2label.json", '{"0": "cup"}')
    index()
    assert (index.labels("train/a.jpg"), index.fields("train/a.jpg"), index.problems) == (
        ["cup"],
        {"split": "train"},
        [],
    )


def test_a_second_run_with_options_answers_the_problems_of_the_first(index):
    for name in "abc":
        write_image(index.source / f"{name}.jpg")
    rows = "file,day,speed,place\na.jpg,01/02/2024,3,Москва\nb.jpg,,4,\nc.jpg,,fast,"
    write_text(index.source / "log.csv", rows, "cp1251")
    write_text(index.source / "a.xml", voc_text(("кот", 1, 1, 9, 9)), "cp1251")
    write_text(index.source / "b.json", '{"place": "Köln"}')
    index()
    for words in ("date_order=", "column_types=", "'Ìîñêâà'", "'êîò'"):
        assert words in str(index.problems).replace("\\", "")
    index(encoding="cp1251", date_order="dmy", column_types={"speed": "number"})
    assert [index.fields(f"{name}.jpg") for name in "abc"] == [
        {"day": "2024-02-01", "speed": 3, "place": "Москва"},
        {"speed": 4, "place": "Köln"},
        {"speed": None},
    ]
    assert index.labels("a.jpg") == ["кот"]
    assert [reason.partition(" does not fit")[0] for _, reason in index.problems] == ["Line 4: 'fast'"]


def test_workbooks_are_read_in_sources_and_uploads(sec, tmp_path):
    write_image(tmp_path / "source/a.jpg", size=(100, 50))
    (tmp_path / "source/meta.xlsx").write_bytes(xlsx_bytes({"Log": [["file", "weather"], ["a.jpg", "rain"]]}))
    assert sec.index(tmp_path / "source").problems == []
    (tmp_path / "laptop").mkdir()
    sheets = {"Log": [["File", "Weather"], ["a.jpg", "fog"]]}
    sheets["Boxes"] = [["file", "class", "x1", "y1", "x2", "y2"], ["a.jpg", "cup", 0.1, 0.1, 0.4, 0.5]]
    (upload := tmp_path / "laptop/both.ods").write_bytes(ods_bytes(sheets))
    assert fields_by_path(sec) == {"a.jpg": {"weather": "rain"}}
    sec.import_metadata(upload, sheet="Log")
    sec.import_annotations(upload.parent, format="ods")
    assert fields_by_path(sec) == {"a.jpg": {"weather": "fog"}}
    assert [annotation["bbox"] for annotation in by_path(sec)["a.jpg"]["annotations"]] == [BOX]


def test_options_reach_the_readers_from_the_client_the_command_and_schedules(sec, tmp_path, monkeypatch):
    write_image(tmp_path / "source/cam_1_0012.jpg", size=(100, 50))
    sec.index(tmp_path / "source", path_pattern="*_{frame:int}.jpg")
    table = write_text(tmp_path / "t.csv", "file:x\nshot:n:day\ncam_1_0012.jpg:007:1/2/2024")
    monkeypatch.setattr("scenebox_web.cli.client.create_client", lambda _: sec)
    flags = ["--delimiter", ":", "--header-row", "2", "--date-order", "mdy", "--column-type", "n=int", "--strict"]
    assert main(["import-metadata", str(table), *flags]) == 0
    assert fields_by_path(sec) == {"cam_1_0012.jpg": {"frame": 12, "n": 7, "day": "2024-01-02"}}
    boxes = write_text(tmp_path / "boxes.csv", "file,label,bbox\ncam_1_0012.jpg,кот,10 5 30 20", "cp1251")
    assert reasons(sec.import_annotations(boxes, encoding="cp1251", box_format="xywh")) == ""
    assert labels_by_path(sec) == {"cam_1_0012.jpg": ["кот"]}

    with pytest.warns(SceneBoxWarning, match='frame holds only numbers.*"3"') as caught:
        assert sec.count('frame >= "3"') == 0
    assert caught[0].filename == __file__
    with pytest.raises(InvalidInput, match="names no column with 'm'"):
        sec.import_metadata(table, delimiter=":", header_row=2, column_types={"m": "int"})
    for wrong in ({"encoding": "base64"}, {"delimiter": ";;"}, {"header_row": 0}, {"column_types": {"n": "real"}}):
        with pytest.raises(InvalidInput, match=next(iter(wrong))):
            sec.index(tmp_path / "source", **wrong)
    with pytest.raises(TypeError, match="date_format"):
        sec.index(tmp_path / "source", date_format="dmy")

    sec.schedule_index(tmp_path / "source", 60, delimiter="tab", column_types={"n": "int"})
    [schedule] = sec.schedules()
    assert (schedule["delimiter"], schedule["column_types"]) == ("\t", {"n": "int"})


def test_a_path_pattern_gives_numbers_only_where_it_says_so():
    pattern = PathPattern("{drive}/{camera}_{frame:int}_{time: int}.*")
    fields = {"drive": "007", "camera": "front_left", "frame": 12, "time": -5}
    assert pattern.extract_fields("x/007/front_left_0012_-5.jpg") == fields
    assert pattern.extract_fields("007/front_last_5.jpg") is None
    with pytest.raises(InvalidInput, match=r"Write \{frame:int\}"):
        PathPattern("{frame:04d}.jpg")
