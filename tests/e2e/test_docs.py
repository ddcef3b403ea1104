"""Runs every snippet of the README and the docs, in the order of its page, on data that has what it names."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import needs
from tests.support.images import write_image, write_text
from tests.support.media import write_video
from tests.support.rounds import CAR
from tests.support.vendors.base import KEY, Shape
from tests.support.vendors.segments import SegmentsDouble

PAGES = [needs.CHECKOUT / "README.md", *sorted((needs.CHECKOUT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
_NOT_RUN = ("make ", "docker compose", "scenebox backup", "scenebox clean-up")
"""These start or need a whole installation, and have tests of their own."""


def blocks_of(page):
    found = _BLOCK.findall(page.read_text())
    return [
        (kind, text)
        for kind, text in found
        if kind in ("python", "sh", "") and not any(map(text.__contains__, _NOT_RUN))
    ]


@pytest.fixture(scope="module")
def drives(s3, tmp_path_factory):
    folder = tmp_path_factory.mktemp("drives")
    for drive in range(3, 8):
        for frame in (11, 12):
            write_image(folder / f"{drive}/front/{frame:04}.jpg", drive * frame)
    write_video(folder / "7" / "clip.mp4", frames=5)
    return s3.upload(folder, "drives")


@pytest.fixture
def world(s3_sec, drives, tmp_path, monkeypatch):
    sec, bear = s3_sec, {"label": "bear", "bbox": [2, 3, 10, 8], "pose": "sitting"}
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
        {"uri": facts["uri"], "metadata": fields | {"camera": {"lens": "wide"}}}
        | ({"annotations": [bear, bear | {"source": "model"}]} if facts["type"] == "image" else {})
        for facts in assets
    )
    for name in ("drives", "train", "val", "test"):
        sec.create_set(name, 'asset.type = "image"')
    for number in range(3):
        sec.update_metadata(ids[0], {"speed": number})
        for name in ("train", "val"):
            sec.commit_set(name)
    monkeypatch.chdir(tmp_path)
    write_text(tmp_path / "drives.csv", "file,driver\n7/front/0012.jpg,Ada\n")
    write_text(tmp_path / "runs/predict/labels/7/front/0012.txt", "0 0.5 0.5 0.2 0.2 0.9\n")
    write_text(tmp_path / "runs/predict/labels/classes.txt", "bear\n")
    return {"sec": sec, "ids": ids, "vectors": np.random.default_rng(0).normal(size=(len(ids), 8))}


def annotate(vendor):
    for asset_id in vendor.asset_ids():
        vendor.submit(asset_id, [Shape("box", "bear", CAR.points, {"pose": "sitting"})])


@pytest.mark.parametrize("page", list(filter(blocks_of, PAGES)), ids=lambda page: page.name)
def test_the_snippets_run(page, world, s3, s3_server, drives, request, monkeypatch):
    """Only the addresses, secrets and ids that a reader would fill in are replaced."""
    sec = world["sec"]
    monkeypatch.setenv("SCENEBOX_URL", s3_server.url)
    monkeypatch.setenv("SCENEBOX_TOKEN", s3_server.token)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    filled_in = {
        "s3://bucket/drives": drives,
        "http://127.0.0.1:8000": s3_server.url,
        "projects/default": f"projects/{sec.project}",
        'project="default"': f'project="{sec.project}"',
        "SceneEngineClient()": f'SceneEngineClient(project="{sec.project}")',
        "scenebox export": f"scenebox export --project {sec.project}",
    }
    if page.name == "insight.md":
        needs.model("google/siglip-base-patch16-224")
    elif page.name == "storage.md":
        azure = request.getfixturevalue("azure")
        world |= {
            "KEY_ID": s3.KEYS["key_id"],
            "SECRET": s3.KEYS["secret"],
            "CONNECTION_STRING": azure.connection_string,
        }
        filled_in |= {"https://s3.example.com": s3.url, "account/container": f"{azure.ACCOUNT}/{azure.new_container()}"}
    elif page.name == "labeling.md":  # Label Studio itself takes minutes to start.
        vendor = SegmentsDouble().__enter__()
        request.addfinalizer(lambda: vendor.__exit__(None, None, None))
        sec.create_set("bears", 'object(label = "bear")')
        ids = sec.assets_in_set("bears")
        world |= {"API_KEY": KEY, "annotate": lambda: annotate(vendor)}
        filled_in["first.wait()"] = "annotate(); first.wait()"
        filled_in |= {"label-studio": vendor.vendor, "https://studio.example.com": vendor.url}
        filled_in |= {"https://scenebox.example.com": s3_server.url, '["17", "23"]': repr(ids[:2])}

    for kind, text in blocks_of(page):
        for example, real in filled_in.items():
            text = text.replace(example, real)
        if kind == "python":
            exec(compile(text, page.name, "exec"), world)
        elif kind == "sh":
            printed = subprocess.run(["sh", "-e", "-c", text], check=True, stdout=subprocess.PIPE).stdout
            assert b'"error"' not in printed
        else:
            assert sum(map(sec.count, text.splitlines())) > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_pages_and_headings_that_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
