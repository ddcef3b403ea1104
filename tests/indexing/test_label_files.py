"""VOC, YOLO and CVAT, in a source and given to `import_annotations`."""

import shutil

import pytest

from scenebox import InvalidInput, NotFound
from scenebox.geometry import decode_mask
from tests.support.images import (
    by_path,
    fields_by_path,
    labels_by_path,
    reasons,
    voc_text,
    write_coco,
    write_image,
    write_text,
)
from tests.support.media import write_video

ROW = "0 0.5 0.5 0.25 0.5\n"


def test_yolo_rows_of_every_length(sec, tmp_path):
    for name in ("a", "empty", "unseen"):
        write_image(tmp_path / "images" / f"{name}.jpg")
    write_text(tmp_path / "classes.txt", "\ufeffcat\r\nno\r\n")
    rows = [ROW.strip(), "1 0,5 0,5 0,25 0,5 0,9", "", "0\t0 0 1 0 1 1", "1.0 0 0 1 0 1 1 5e-1", "7 .5 .5 2 2", "0 1 x"]
    write_text(tmp_path / "labels" / "a.txt", "\r\n".join(rows))
    write_text(tmp_path / "labels" / "empty.txt", "")
    report = sec.index(tmp_path)
    found = [(a["label"], a["type"], a["bbox"], a["confidence"]) for a in by_path(sec)["images/a.jpg"]["annotations"]]
    assert found == [
        ("cat", "box", [12, 6, 8, 12], None),
        ("no", "box", [12, 6, 8, 12], 0.9),
        ("cat", "polygon", [0, 0, 32, 24], None),
        ("no", "polygon", [0, 0, 32, 24], 0.5),
        ("7", "box", [-16, -12, 64, 48], None),
    ]
    assert all(words in reasons(report) for words in ("class 7 has no name", "Line 7 is left out", "reaches outside"))
    assert by_path(sec, 'not labelled("ground_truth")').keys() == {"images/unseen.jpg"}


def test_yolo_poses_are_not_taken_for_polygons(sec, tmp_path):
    write_image(tmp_path / "a.jpg")
    write_text(tmp_path / "data.yaml", "kpt_shape: [2, 3]\nnames: [person]")
    write_text(tmp_path / "a.txt", "0 0.5 0.5 1 1 0.5 0.5 2 0 0 0")
    sec.index(tmp_path)
    assert by_path(sec)["a.jpg"]["annotations"][0]["keypoints"] == [[16, 12, 2], [0, 0, 0]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "layout"),
    [
        ("path: sub\ntrain: images/a\nval: images/b\ntest: images/c\nnames: [no]", "sub/{kind}/{folder}"),
        ("train: ../a/images\nval: ../b/images\ntest: ../c/images\nnames:\n  0: no", "{folder}/{kind}"),
        ("path: C:\\sets\\mine\ntrain: [images/a]\nval: images/b\ntest: images/c\nnames: [no]", "{kind}/{folder}"),
    ],
)
def test_every_split_of_a_yolo_config_is_found(sec, tmp_path, config, layout):
    write_text(tmp_path / "data.yaml", config)
    for number, folder in enumerate("abc", 1):
        write_image(tmp_path / layout.format(kind="images", folder=folder) / "1.jpg")
        write_text(tmp_path / layout.format(kind="labels", folder=folder) / "1.txt", ROW * number)
    assert sec.index(tmp_path).problems == []
    for number, split in enumerate(["train", "val", "test"], 1):
        assert sec.count(f'split = "{split}" and objects(label = "no") = {number}') == 1


def test_a_label_file_never_lands_on_a_namesake(sec, tmp_path):
    for path in ("a/1.jpg", "a/1.png", "b/1.jpg", "images/val/2.jpg", "other/images/3.jpg"):
        write_image(tmp_path / path)
    for path in ("a/1.txt", "b/1.txt", "labels/train/2.txt", "labels/3.txt"):
        write_text(tmp_path / path, ROW)
    write_text(tmp_path / "obj.names", "cat")
    problems = {problem["path"]: problem["reason"] for problem in sec.index(tmp_path).problems}
    assert by_path(sec, "object()").keys() == {"b/1.jpg"}
    assert problems.keys() == {"a/1.txt", "labels/train/2.txt", "labels/3.txt"}
    assert "ambiguous" in problems["a/1.txt"]


def test_class_lists_that_disagree_label_nothing(sec, tmp_path):
    write_image(tmp_path / "a.jpg")
    for name, text in (("a.txt", ROW), ("classes.txt", "cat"), ("obj.names", "dog")):
        write_text(tmp_path / name, text)
    assert "name the classes differently" in reasons(sec.index(tmp_path))
    assert sec.count("object()") == 0
    (tmp_path / "classes.txt").unlink()
    sec.index(tmp_path)
    assert labels_by_path(sec) == {"a.jpg": ["dog"]}


def test_voc_with_decimals_a_part_and_a_legacy_encoding(sec, tmp_path):
    write_image(tmp_path / "JPEGImages" / "a.jpg", size=(400, 300))
    part = voc_text(("head", 5, 6, 7, 8)).partition("<object>")[2].partition("</object>")[0]
    text = voc_text(("Bär", 10, 281.7, 30.1, 290), filename="renamed.jpg").replace(
        "</name>", f"</name><part>{part}</part>"
    )
    write_text(tmp_path / "Annotations" / "a.xml", '\n<?xml version="1.0" encoding="ISO-8859-1"?>' + text, "latin-1")
    assert sec.index(tmp_path).problems == []
    [found] = by_path(sec)["JPEGImages/a.jpg"]["annotations"]
    assert (found["label"], found["bbox"]) == ("Bär", [10, 281.7, 20.1, 8.3])
    assert found["attributes"] == {"parts": [{"label": "head", "bbox": [5, 6, 2, 2]}]}


@pytest.mark.slow
def test_small_files_cannot_grow_into_large_ones(sec, tmp_path):
    secret = write_text(tmp_path / "secret", "the secret")
    for name in "abcd":
        write_image(tmp_path / "source" / f"{name}.jpg")
    declaration = f'<!DOCTYPE annotation [<!ENTITY x SYSTEM "file://{secret}">]>'
    write_text(tmp_path / "source" / "a.xml", declaration + voc_text(("&x;", 1, 2, 3, 4)))
    aliases = "".join(f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 9)}]\n" for n in range(1, 12))
    write_text(tmp_path / "source" / "b.yaml", "k0: &k0 x\n" + aliases)
    write_text(tmp_path / "source" / "c.json", '{"a":' * 100 + "1" + "}" * 100)
    write_text(tmp_path / "source" / "d.json", '{"a": "' + "x" * 2**20 + '"}')
    report = sec.index(tmp_path / "source")
    expected = ["never expanded", "200,000 values", "32 levels", "1,048,576 characters"]
    assert [words in problem["reason"] for words, problem in zip(expected, report.problems, strict=True)] == [True] * 4
    assert list(fields_by_path(sec).values()) == [{}] * 4


def test_one_format_wins_where_several_label_an_image(sec, tmp_path):
    for name in "abc":
        write_image(tmp_path / f"{name}.jpg")
        write_text(tmp_path / f"{name}.txt", ROW)
    write_text(tmp_path / "classes.txt", "yolo")
    for name in "ab":
        write_text(tmp_path / f"{name}.xml", voc_text(("voc", 1, 2, 3, 4)))
    coco = write_coco(tmp_path / "labels.json", {"a.jpg": [{"bbox": [1, 2, 3, 4]}]}, {1: "coco"})
    report = sec.index(tmp_path)
    assert labels_by_path(sec) == {"a.jpg": ["coco"], "b.jpg": ["voc"], "c.jpg": ["yolo"]}
    assert (report.annotations, [problem["path"] for problem in report.problems]) == (3, ["a.txt", "a.xml", "b.txt"])
    coco.unlink()
    (tmp_path / "b.xml").unlink()
    sec.index(tmp_path)
    assert labels_by_path(sec) == {"a.jpg": ["voc"], "b.jpg": ["yolo"], "c.jpg": ["yolo"]}


TRACK = """<annotations><meta><task><size>20</size></task><source>clip.mp4</source></meta><track id="4" label="car">
<box frame="0" outside="0" xtl="0" ytl="0" xbr="10" ybr="10"/>
<box frame="3" outside="1" xtl="6" ytl="0" xbr="16" ybr="10"/>
</track></annotations>"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["annotations.xml", "clip.xml"])
def test_a_cvat_track_covers_its_frames_counting_from_zero(sec, tmp_path, name):
    write_video(tmp_path / "clip.mp4")
    write_text(tmp_path / name, TRACK)
    assert sec.index(tmp_path).problems == []
    found = [(a["attributes"]["frame"], a["bbox"][0]) for a in by_path(sec)["clip.mp4"]["annotations"]]
    assert found == [(0, 0), (1, 2), (2, 4)]
    sec.extract_frames(fps=None)
    frames = sec.search('asset.type = "image" and object(track_id = 4)', sort="asset.frame")
    assert [asset["metadata"]["asset"]["frame"] for asset in frames] == [0, 1, 2]


def test_cvats_other_shapes(sec, tmp_path):
    write_image(tmp_path / "a.jpg")
    shapes = """<tag label="day"/><mask label="m" rle="1, 2, 3" left="4" top="5" width="3" height="2"/>
    <box label="b" xtl="10" ytl="10" xbr="18" ybr="12" rotation="90"/>
    <ellipse label="e" cx="9" cy="9" rx="4" ry="2"/>"""
    write_text(
        tmp_path / "all.xml", f'<annotations><image name="a.jpg" width="32" height="24">{shapes}</image></annotations>'
    )
    assert sec.index(tmp_path).problems == []
    tag, mask, turned, ellipse = by_path(sec)["a.jpg"]["annotations"]
    assert (tag["type"], turned["bbox"], ellipse["bbox"]) == ("classification", [13, 7, 2, 8], [5, 7, 8, 4])
    assert [axis.tolist() for axis in decode_mask(mask["mask"]).nonzero()] == [[5, 5], [5, 6]]


def test_folder_names_become_classes_when_asked(sec, tmp_path):
    for path in ("val/cat/1.jpg", "val/train/1.jpg", "train/cat/1.jpg"):
        write_image(tmp_path / path)
    sec.index(tmp_path)
    assert (sec.count('asset.folder = "cat"'), sec.count("object()")) == (2, 0)
    sec.add_assets([{"uri": tmp_path / "train/cat/1.jpg", "annotations": [{"label": "mine"}]}])
    sec.index(tmp_path, path_pattern="{label}/*")
    assert labels_by_path(sec) == {"val/cat/1.jpg": ["cat"], "val/train/1.jpg": ["train"], "train/cat/1.jpg": ["mine"]}
    assert sec.count('split = "val" and label in ("cat", "train")') == 2


@pytest.fixture
def indexed(sec, tmp_path):
    for path in ("images/train/1.jpg", "images/val/1.jpg", "images/val/2.jpg"):
        write_image(tmp_path / "server" / path)
    sec.index(tmp_path / "server")
    return tmp_path / "laptop" / "work"


@pytest.mark.slow
@pytest.mark.parametrize("given", ["", "labels", "archive"])
def test_importing_again_replaces_that_source_and_doubles_nothing(sec, indexed, given):
    write_text(indexed / "data.yaml", "names: [cat, dog]")
    write_text(indexed / "labels" / "train" / "1.txt", ROW * 2)
    write_text(indexed / "labels" / "val" / "1.txt", "1" + ROW[1:])
    write_text(indexed / "labels" / "val" / "9.txt", ROW)

    def run(**options):
        path = shutil.make_archive(indexed, "zip", indexed) if given == "archive" else indexed / given
        return sec.import_annotations(path, **options)

    trial = run(dry_run=True)
    assert (trial.updated, trial.annotations, trial.unmatched, trial.formats) == (2, 3, 1, ["yolo"])
    assert sec.count("object()") == 0
    assert (run().annotations, run(label_source="model").annotations, run().unchanged) == (3, 3, 2)
    write_text(indexed / "labels" / "train" / "1.txt", "")
    assert run().updated == 1
    assert labels_by_path(sec) == {
        "images/train/1.jpg": ["cat"] * 2,
        "images/val/1.jpg": ["dog"] * 2,
        "images/val/2.jpg": [],
    }
    assert sec.count('object(source = "ground_truth")') == 1


def test_an_import_that_finds_no_image_is_an_error(sec, indexed):
    with pytest.raises(InvalidInput, match="no annotations") as error:
        sec.import_annotations(write_text(indexed / "labels" / "train" / "9.txt", ROW).parent)
    assert error.value.problems[0]["path"].endswith("9.txt")
    with pytest.raises(InvalidInput, match="no coco annotations"):
        sec.import_annotations(write_text(indexed / "2.xml", voc_text(("cat", 1, 2, 3, 4))), format="coco")
    with pytest.raises(InvalidInput, match="Not valid XML"):
        sec.import_annotations(write_text(indexed / "cut.xml", "<annotation><object>"))
    with pytest.raises(NotFound, match="on this machine"):
        sec.import_annotations(indexed / "absent")
    assert "not in train" in reasons(sec.import_annotations(write_text(indexed / "train" / "2.txt", ROW)))
    assert sec.count("object()") == 0


def test_a_videos_tracks_do_not_land_on_another_videos_frames(sec, tmp_path):
    write_image(tmp_path / "source" / "other" / "frame_000000.png")
    sec.index(tmp_path / "source")
    with pytest.raises(InvalidInput, match=r"clip\.mp4"):
        sec.import_annotations(write_text(tmp_path / "work" / "tracks.xml", TRACK))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labels", "images"), [("YOLOLabels", "JPEGImages"), ("labels_v2", "images"), ("labels/val2017", "images/val")]
)
def test_label_folders_may_be_indexed_after_their_images(sec, tmp_path, labels, images):
    write_image(tmp_path / images / "1.jpg")
    write_text(tmp_path / labels / "1.txt", ROW)
    sec.index(tmp_path / images)
    assert sec.index(tmp_path / labels).annotations == 1


def test_rows_of_other_tools_are_refused_and_an_odd_config_stops_nothing(sec, tmp_path):
    rows = {"a": "person 0.5 0.5 0.2 0.2", "b": "0 0.5 0.5 0.2 0.2 0.5 0.5 2", "c": ROW}
    for name, row in rows.items():
        write_image(tmp_path / f"{name}.jpg")
        write_text(tmp_path / f"{name}.txt", row)
    write_text(tmp_path / "data.yaml", 'path: "D:\\01_data"\nnames: [cat]')
    assert [problem["path"] for problem in sec.index(tmp_path).problems] == ["a.txt", "b.txt"]
    assert labels_by_path(sec) == {"a.jpg": [], "b.jpg": [], "c.jpg": ["cat"]}
