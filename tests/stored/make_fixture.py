"""Writes what this release stores into a new folder: `python -m tests.stored.make_fixture tests/stored/v2`.

Run it when a format's version rises. The folders of earlier releases stay as they are.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np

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
    """Without addresses, which a restore may change."""
    assets = list(sec.search())
    for asset in assets:
        del asset["metadata"]["asset"]["uri"]
    return {
        "assets": assets,
        "sets": {name: sec.assets_in_set(name) for name in ("train@v1", "rainy", "frames", "train-a", "train-b")},
        "changed": sec.diff_versions("train@v1", "train@v2").metadata_changed,
        "similar": [each["id"] for each in sec.similar(asset_id=assets[0]["id"], query='in_set("train")', limit=5)],
        "schemas": [schema["name"] for schema in sec.label_schemas()],
        "public_key": sec.public_key(),
    }


def ids_in(batches):
    return [each["asset"]["id"] for _, metadata, _ in batches for each in metadata]


def main(folder):
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    WORK.mkdir()
    folder.mkdir()
    try:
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
    finally:
        shutil.rmtree(WORK)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
