"""The README and the docs are right: their snippets run, their queries match what they say, and their links work."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.support import needs
from tests.support.containers import jpeg, write_tar
from tests.support.drives import get_drive, get_topic, write_mcap
from tests.support.images import write_coco, write_image, write_text
from tests.support.media import write_video
from tests.support.rounds import CAR
from tests.support.vendors.base import KEY, Shape
from tests.support.vendors.segments import SegmentsDouble

DOCS = needs.CHECKOUT / "docs"
PAGES = sorted([*needs.CHECKOUT.glob("*.md"), *DOCS.rglob("*.md")])
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
_PAGES_WITH_MORE_PARTS = ("insight.md", "storage.md")
"""These need a large model, and Azurite."""
_PROJECT_COMMANDS = ("export", "count", "search")
_NOT_RUN = (
    "make ",
    "docker compose",
    "scenebox backup",
    "scenebox clean-up",
    "from torchvision",
    "from datasets",
    'scenebox.launch("pets',
)
"""Snippets with these commands need a whole installation or another Python, and have tests of their own."""


def read_blocks(page, *languages):
    """Return the language and the text of the page's code blocks in these languages. A query block names none."""
    return [(language, text) for language, text in _BLOCK.findall(page.read_text()) if language in languages]


def read_snippets(page):
    blocks = read_blocks(page, "python", "sh")
    return [(language, text) for language, text in blocks if not any(command in text for command in _NOT_RUN)]


@pytest.fixture(scope="module")
def drives(s3, tmp_path_factory):
    folder = tmp_path_factory.mktemp("drives")
    for drive in range(3, 8):
        for frame in (11, 12):
            write_image(folder / f"{drive}/front/{frame:04}.jpg", drive * frame)
    write_video(folder / "7" / "clip.mp4", frames=5)
    return s3.upload(folder, "drives")


@pytest.fixture
def namespace(sec, s3, drives, tmp_path, monkeypatch):
    """Make the assets, sets and files that the snippets name, and return the variables that they take for granted."""
    bear = {"label": "bear", "bbox": [2, 3, 10, 8], "pose": "sitting"}
    sec.add_source(drives, endpoint=s3.url, **s3.KEYS)
    sec.index(drives, path_pattern="{drive}/{camera}/{frame}.jpg")
    fields = {
        "weather": "rain",
        "speed": 40,
        "scene": "backyard",
        "split": "val",
        "taken": "2024-07-01",
        "Odd name": "x",
    }
    assets = [asset["metadata"]["asset"] for asset in sec.search()]
    ids = sec.add_assets(
        {"uri": asset["uri"], "metadata": fields | {"camera": {"lens": "wide"}}}
        | ({"annotations": [bear, bear | {"source": "model"}]} if asset["type"] == "image" else {})
        for asset in assets
    )
    for name in ("drives", "train", "val", "test"):
        sec.create_set(name, 'asset.type = "image"')
    for number in range(3):
        sec.update_metadata(ids[0], {"speed": number})
        for name in ("train", "val"):
            sec.commit_set(name)
    monkeypatch.chdir(tmp_path)
    shutil.make_archive("pets", "zip", write_image(tmp_path / "pets/cat.jpg", 99).parent)
    write_text(tmp_path / "drives.csv", "file,driver\n7/front/0012.jpg,Ada\n")
    write_text(tmp_path / "runs/predict/labels/7/front/0012.txt", "0 0.5 0.5 0.2 0.2 0.9\n")
    write_text(tmp_path / "runs/predict/labels/classes.txt", "bear\n")
    return {"sec": sec, "ids": ids, "vectors": np.random.default_rng(0).normal(size=(len(ids), 8))}


@pytest.fixture
def vendor():
    with SegmentsDouble() as running:
        yield running


def annotate(vendor):
    for asset_id in vendor.asset_ids():
        vendor.submit(asset_id, [Shape("box", "bear", CAR.points, {"pose": "sitting"})])


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=pytest.mark.long if page.name in _PAGES_WITH_MORE_PARTS else ())
        for page in filter(read_snippets, PAGES)
        if page.parent.name != "guides" and page.name != "tutorial.md"  # They bring their own data.
    ],
)
def test_the_snippets_run(page, namespace, s3, server, drives, request, monkeypatch):
    """A page's snippets run in order. Only the addresses, secrets and ids that a reader would fill in are replaced."""
    sec = namespace["sec"]
    monkeypatch.setenv("SCENEBOX_URL", server.url)
    monkeypatch.setenv("SCENEBOX_TOKEN", server.token)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: Path.cwd() / name)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    replacements = {
        "s3://bucket/drives": drives,
        "http://127.0.0.1:8000": server.url,
        "projects/default": f"projects/{sec.project}",
        'project="default"': f'project="{sec.project}"',
        "SceneEngineClient()": f'SceneEngineClient(project="{sec.project}")',
        **{f"scenebox {name}": f"scenebox {name} --project {sec.project}" for name in _PROJECT_COMMANDS},
        "scenebox.launch()": "sec",
    }
    if page.name == "insight.md":
        needs.model("google/siglip-base-patch16-224")
    elif page.name == "streaming.md":
        for label in ("car", "bus"):
            sec.add_annotation(sec.assets_in_set("train")[0], {"label": label, "bbox": [1, 1, 5, 5]})
    elif page.name == "drives.md":
        log = write_mcap(Path("logs/night.mcap").absolute(), get_drive(steps=3))
        sec.add_source(log.parent)
        sec.index(log.parent)
        replacements["tolerance=0.03"] = "tolerance=0.06"  # This camera fires 45 ms after the lidar.
        replacements |= {"/cam/front/image_raw": get_topic("CAM_FRONT"), '"/points"': repr(get_topic("LIDAR_TOP"))}
    elif page.name == "storage.md":
        azure = request.getfixturevalue("azure")
        namespace |= {
            "KEY_ID": s3.KEYS["key_id"],
            "SECRET": s3.KEYS["secret"],
            "CONNECTION_STRING": azure.connection_string,
        }
        replacements |= {
            "https://s3.example.com": s3.url,
            "account/container": f"{azure.ACCOUNT}/{azure.new_container()}",
        }
    elif page.name == "labeling.md":  # A double stands in for Label Studio, which takes minutes to start.
        vendor = request.getfixturevalue("vendor")
        sec.create_set("bears", 'object(label = "bear")')
        ids = sec.assets_in_set("bears")
        namespace |= {"API_KEY": KEY, "annotate": lambda: annotate(vendor)}
        replacements["first.wait()"] = "annotate(); first.wait()"
        replacements |= {"label-studio": vendor.vendor, "https://studio.example.com": vendor.url}
        replacements |= {"https://scenebox.example.com": server.url, '["17", "23"]': repr(ids[:2])}

    for language, text in read_snippets(page):
        for example, real in replacements.items():
            text = text.replace(example, real)
        if language == "python":
            exec(compile(text, page.name, "exec"), namespace)
        else:
            printed = subprocess.run(["sh", "-e", "-c", text], check=True, stdout=subprocess.PIPE).stdout
            assert b'"error"' not in printed


@pytest.fixture
def follow_guide(sec, server, tmp_path, monkeypatch):
    """Return a function that runs a guide's snippets with `tmp_path` as /data, and returns their variables."""
    monkeypatch.setenv("SCENEBOX_URL", server.url)
    monkeypatch.setenv("SCENEBOX_TOKEN", server.token)
    for number, folder in enumerate(["train/cat", "train/dog"] * 3 + ["val/cat", "val/dog"]):
        write_image(tmp_path / "pets" / folder / f"{number}.jpg", number)

    def follow(name, **variables):
        variables["sec"] = sec
        for _, text in read_snippets(DOCS / "guides" / f"{name}.md"):
            text = text.replace("/data/", f"{tmp_path}/").replace("Client()", f"Client(project={sec.project!r})")
            exec(compile(text, name, "exec"), variables)
        return SimpleNamespace(**variables)

    return follow


def test_the_guide_from_fiftyone_brings_labels_fields_and_predictions(follow_guide, tmp_path):
    """The files are laid out as FiftyOne 1.22 exports them."""
    cat, dog = {"bbox": [2, 3, 10, 8]}, {"bbox": [4, 4, 9, 9], "category_id": 2}
    for number in range(2):
        write_image(tmp_path / f"animals/data/{number}.jpg", number)
    write_coco(tmp_path / "animals/labels.json", {"0.jpg": [cat], "1.jpg": [cat, dog]})
    write_text(tmp_path / "animals/fields.csv", "filepath,weather\n0.jpg,rain\n1.jpg,sun\n")
    write_coco(tmp_path / "model.json", {"0.jpg": [cat | {"score": 0.9}], "1.jpg": [cat | {"score": 0.8}]})
    found = follow_guide("from-fiftyone")
    assert (found.report.problems, found.rainy_cats) == ([], 1)
    assert found.evaluation.metrics["AP"] == pytest.approx(0.5)


def test_the_guide_from_imagefolder_streams_the_folders_as_classes(follow_guide):
    found = follow_guide("from-imagefolder", transform=lambda image: np.asarray(image.resize((8, 8))))
    assert found.images.shape == (6, 8, 8, 3)
    assert found.labels.tolist() == [["cat", "dog"].index(each["label"]) for each in found.metadata]


def test_the_guide_from_webdataset_streams_the_tars_in_both_ways(follow_guide, tmp_path):
    members = {"a.jpg": jpeg(0), "a.cls": "1", "b.jpg": jpeg(1), "b.cls": "0"}
    write_tar(tmp_path / "shards/train-000.tar", members)
    write_text(tmp_path / "shards/classnames.txt", "cat\ndog\n")
    found = follow_guide("from-webdataset")
    names = [each["asset"]["name"] for each in found.metadata]
    assert dict(zip(names, found.labels.tolist(), strict=True)) == {"a.jpg": 1, "b.jpg": 0}
    assert found.label == {"a.jpg": "dog", "b.jpg": "cat"}[found.document["metadata"]["asset"]["name"]]


def test_the_guide_to_cleaning_leaves_out_broken_dark_and_repeated_images(follow_guide, tmp_path):
    cats = tmp_path / "pets/train/cat"
    shutil.copy(cats / "0.jpg", cats / "copy.jpg")
    write_photo(cats / "black.jpg")
    write_text(cats / "broken.jpg", "<html>")
    found = follow_guide("clean-and-split")
    assert found.problem["path"].endswith("broken.jpg")
    assert found.split.counts == {"train": 6, "val": 2}


def test_the_guide_to_training_elsewhere_resumes_at_its_checkpoint(follow_guide):
    found = follow_guide("train-elsewhere")
    assert (found.version, len(found.labels)) == ("train@v1", 6)
    assert list(found.loader) == []  # The checkpoint is from the epoch's last batch.


def make_objects(count, label="car", height=31, **attributes):
    return [{"label": label, "bbox": [number, 0, 5, height], **attributes} for number in range(count)]


def write_photo(path, size=(32, 24), latitude=None):
    """Write an image. With a latitude, its GPS position lies north or south of the Eiffel Tower."""
    exif = Image.Exif()
    if latitude:
        exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (latitude, 0, 0), 3: "E", 4: (2.294, 0, 0)}
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size).save(path, exif=exif)
    return path


SITTING_BEAR = make_objects(1, "bear", pose="sitting")
JUNE = {"taken": "2024-06-01", "Odd name": "axe"}
# Each query of the docs has assets that match it, and for each of its conditions an asset that fails that one alone.
ASSETS = {
    "fast-in-rain": {"metadata": {"weather": "rain", "speed": 31}},
    "slow-in-rain": {"metadata": {"weather": "rain", "speed": 30}},
    "fast-in-snow": {"metadata": {"weather": "snow", "speed": 31}},
    "sitting-bear": {"metadata": {"scene": "backyard"}, "annotations": SITTING_BEAR},
    "bear-in-forest": {"metadata": {"scene": "forest"}, "annotations": SITTING_BEAR},
    "bear-and-sitting-dog": {
        "metadata": {"scene": "backyard"},
        "annotations": make_objects(1, "bear", pose="standing") + make_objects(1, "dog", pose="sitting"),
    },
    "three-low-cars": {"annotations": make_objects(3)},
    "two-low-cars": {"annotations": make_objects(2) + make_objects(1, height=32) + make_objects(1, "bus")},
    "wide": {"metadata": {"camera": {"lens": "wide"}}},
    "fisheye": {"metadata": {"camera": {"lens": "fisheye"}, "reviewer": None}},
    "tele": {"metadata": {"camera": {"lens": "tele"}}},
    "reviewed": {"metadata": {"camera": {"lens": "wide"}, "reviewer": "Ada"}},
    "drives/2024-06/june": {"metadata": JUNE},
    "drives/2023-06/misfiled": {"metadata": JUNE},
    "drives/2024-06/may": {"metadata": JUNE | {"taken": "2024-05-31"}},
    "drives/2024-06/capital": {"metadata": JUNE | {"Odd name": "aXe"}},
    "flat-in-portrait": {"annotations": make_objects(1, height=4)},
    "square-in-portrait": {"annotations": make_objects(1, height=5)},
    "flat-in-landscape": {"annotations": make_objects(1, height=4)},
    "near": {"metadata": {"gps": {"lat": 48.862, "lon": 2.294}}},
    "far": {"metadata": {"gps": {"lat": 48.863, "lon": 2.294}}},
    **{name: {} for name in ("only-in-v1", "only-in-v2", "also-in-test", "added-after-v2")},
}
PHOTOS = {
    "flat-in-portrait": {"size": (24, 32)},
    "square-in-portrait": {"size": (24, 32)},
    "near": {"latitude": 48.875},
    "far": {"latitude": 48.877},
}
ANSWERS = {
    "asset.height > asset.width and object(width > height)": {"flat-in-portrait"},
    "distance(48.858, 2.294) < 2 km": {"near"},
    "distance(gps.lat, gps.lon, 48.858, 2.294) <= 500": {"near"},
    'weather = "rain" and speed > 30': {"fast-in-rain"},
    'scene = "backyard" and object(label = "bear" and pose = "sitting")': {"sitting-bear"},
    'objects(label = "car" and height < 32) >= 3': {"three-low-cars"},
    'camera.lens in ("wide", "fisheye") and not exists(reviewer)': {"wide", "fisheye"},
    'asset.path matches "drives/2024-*" and taken >= "2024-06-01" and `Odd name` contains "x"': {"drives/2024-06/june"},
    'in_set("train@v2") and not in_set("test") and not labelled("ground_truth")': {"only-in-v2"},
}


def test_each_documented_query_finds_exactly_its_known_answer(sec, tmp_path):
    sec.add_source(tmp_path)
    paths = {name: write_photo(tmp_path / f"{name}.jpg", **PHOTOS.get(name, {})) for name in ASSETS}
    records = [{"uri": paths[name], **record} for name, record in ASSETS.items()]
    ids = dict(zip(ASSETS, sec.add_assets(records), strict=True))
    sec.create_set("test", ids=[ids["also-in-test"]])
    sec.create_set("train", ids=[ids["only-in-v1"]])
    sec.commit_set("train")
    sec.remove_assets_from_set("train", ids=[ids["only-in-v1"]])
    sec.add_assets_to_set("train", ids=[ids[name] for name in ("only-in-v2", "also-in-test", "sitting-bear")])
    assert sec.commit_set("train") == "train@v2"
    sec.add_assets_to_set("train", ids=[ids["added-after-v2"]])

    names = {asset_id: name for name, asset_id in ids.items()}
    queries = [line for page in PAGES for _, text in read_blocks(page, "") for line in text.splitlines()]
    assert set(queries) == ANSWERS.keys(), "A block without a language holds queries, and each needs an answer here."
    assert {query: {names[asset["id"]] for asset in sec.search(query)} for query in queries} == ANSWERS


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_pages_and_headings_that_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
