"""Writes what SceneBox stores into a folder of fixtures: `python -m tests.stored.make_fixture FOLDER [COMMIT]`.

Make a new folder, such as tests/stored/v3, when a format's version rises. Files that exist are never replaced. The
workspace, a second and fuller backup, is made by the code of COMMIT if one is given, and else by the checkout's.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np

from tests.released import workspace
from tests.released.annotators import PromptVendor
from tests.released.releases import TODAY, unpack_release
from tests.support.images import write_coco, write_images
from tests.support.media import write_video
from tests.support.server import Server, run

WORK = Path("/tmp/scenebox-fixture")
LOADER = {"batch_size": 4, "shuffle": True, "seed": 3, "decode": "bytes"}
VENDOR_URL, VENDOR_KEY = "http://127.0.0.1:9", "the-key-of-no-vendor"


def fill(sec):
    paths = write_images(WORK / "source", 12)
    write_coco(
        WORK / "source" / "labels.json", {path.name: [{"bbox": [1, 2, 3 + n, 4]}] for n, path in enumerate(paths)}
    )
    write_video(WORK / "source" / "clip.mp4", frames=2)
    sec.index(WORK / "source")
    sec.create_set("train", 'asset.type = "image"')
    ids = sec.assets_in_set("train")
    sec.get_streamable_set("train", compression="none")
    sec.update_metadata(ids[0], {"weather": "rain", "größe": [1, 2.5], "camera": {"lens": "wide"}})
    sec.get_streamable_set("train", compression="gzip")
    sec.extract_frames("", fps=None, set_id="frames")
    sec.commit_set("frames")
    sec.create_set("rainy", 'weather = "rain"', live=True)
    sec.split_set("train", {"a": 0.5, "b": 0.5})
    sec.add_embeddings(ids, np.random.default_rng(0).normal(size=(12, 4)))
    sec.save_label_schema("cats", {"box": ["cat"]})
    sec.add_vendor_account("vendor", "cvat", VENDOR_KEY, VENDOR_URL)


def contents(sec):
    """Return what the project holds, without addresses, which a restore may change."""
    assets = list(sec.search())
    for asset in assets:
        del asset["metadata"]["asset"]["uri"]
    nearest = sec.similar(asset_id=assets[0]["id"], query='in_set("train")', limit=5)
    return {
        "assets": assets,
        "sets": {name: sec.assets_in_set(name) for name in ("train@v1", "rainy", "frames", "train-a", "train-b")},
        "changed": sec.diff_versions("train@v1", "train@v2").metadata_changed,
        "similar": [match["id"] for match in nearest],
        "schemas": [schema["name"] for schema in sec.label_schemas()],
        "public_key": sec.public_key(),
    }


def ids_in(batches):
    return [entry["asset"]["id"] for _, metadata, _ in batches for entry in metadata]


def write_formats(folder):
    """Write a backup whose originals are gone, a manifest and a loader's state."""
    with Server(WORK / "data") as server:
        fill(sec := server.client())
        streamable_set = sec.get_streamable_set("train@v2", compression="gzip")
        streamable_set.save_manifest(folder / "manifest.jws")
        loader = streamable_set.pytorch_dataloader(**LOADER)
        next(batches := iter(loader))
        (folder / "loader-state.json").write_text(json.dumps(loader.state_dict()))
        expected = contents(sec) | {"rest_of_epoch": ids_in(batches)}
        (folder / "expected.json").write_text(json.dumps(expected))
        run("backup", folder / "backup.zip", "--data-dir", server.data_dir).check_returncode()


def write_workspace(folder, code):
    """Write a backup with users, a dashboard, a schedule, a labeling round and unfinished jobs."""
    with PromptVendor() as vendor, code.server(WORK / "workspace") as server:
        (folder / "workspace.json").write_text(json.dumps(workspace.fill(code, server, vendor)))
        code.run_command("backup", folder / "workspace.zip", "--data-dir", server.data_dir)


def main(folder, commit=None):
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    folder = Path(folder).resolve()
    folder.mkdir(exist_ok=True)
    WORK.mkdir()
    try:
        if not (folder / "backup.zip").exists():
            write_formats(folder)
        if not (folder / "workspace.zip").exists():
            write_workspace(folder, unpack_release(commit, WORK / "release") if commit else TODAY)
    finally:
        shutil.rmtree(WORK)


if __name__ == "__main__":
    main(*sys.argv[1:])
