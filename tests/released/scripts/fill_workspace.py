"""Fills the default project with a team's work, and reports what a later version must find there."""

import json
from pathlib import Path

import numpy as np

from scenebox.clients import SceneEngineClient

LOADER = {"batch_size": 4, "shuffle": True, "seed": 3, "decode": "bytes"}
PACKS = {"train@v1": "none", "train@v2": "gzip"}
QUERIES = ('object(label = "cat" and width > 8)', 'weather = "rain"', 'in_set("rainy") or in_set("train-b")')


def main(source, vendor):
    """`source` holds twelve labelled images."""
    sec, vendor = SceneEngineClient(), json.loads(vendor)
    sec.index(source, set_id="train")
    ids = [asset["id"] for asset in sec.search(sort="asset.name")]
    sec.get_streamable_set("train", compression=PACKS["train@v1"])
    table = Path(source).with_name("weather.csv")
    table.write_text("file,weather\n" + "".join(f"{number:04}.jpg,rain\n" for number in range(4)))
    sec.import_metadata(table)
    table.unlink()
    prediction = {"label": "cat", "bbox": [1, 1, 5, 5], "confidence": 0.5, "source": "model"}
    sec.add_assets([{"uri": Path(source, "0000.jpg"), "annotations": [prediction]}])
    sec.enrich('weather = "rain"')
    sec.get_streamable_set("train", compression=PACKS["train@v2"])
    sec.create_set("rainy", 'weather = "rain"', live=True)
    sec.split_set("train", {"a": 0.5, "b": 0.5})
    sec.add_embeddings(ids, np.random.default_rng(0).normal(size=(12, 4)))
    sec.schedule_index(source, minutes=60 * 24 * 365)

    sec.add_vendor_account("vendor", "scale", vendor["key"], vendor["url"])
    sec.save_label_schema("bears", {"box": ["bear"]}, [{"name": "pose", "choices": ["sitting", "standing"]}])
    labeling_round = sec.send_for_labeling("rainy", "vendor", "bears", prelabels="model").poll()
    labeling_round.accept([next(labeling_round.items("to_review"))["asset_id"]])

    loader = sec.get_streamable_set("train@v2", compression=PACKS["train@v2"]).batches(**LOADER)
    next(batches := iter(loader))
    return {
        "ids": ids,
        "loader_state": loader.state_dict(),
        "rest_of_epoch": streamed_ids(batches),
        "orders": stream_packs(sec),
        "contents": read_contents(sec, ids),
    }


def stream_packs(sec):
    """Return the ids of each pack in the order of a shuffled epoch."""
    packs = {version: sec.get_streamable_set(version, compression=kind) for version, kind in PACKS.items()}
    return {version: streamed_ids(pack.batches(**LOADER)) for version, pack in packs.items()}


def streamed_ids(batches):
    return [metadata["asset"]["id"] for batch in batches for metadata in batch[1]]


def read_contents(sec, ids):
    """Return what the project holds, without addresses, which a restore may change."""
    assets = list(sec.search())
    for asset in assets:
        del asset["metadata"]["asset"]["uri"]
    return {
        "assets": assets,
        "counts": [sec.count(query) for query in QUERIES],
        "sets": {name: sec.assets_in_set(name) for name in ("train", "train@v1", "rainy", "train-a", "train-b")},
        "versions": [[version["id"], version["created_at"]] for version in sec.versions("train")],
        "similar": [match["id"] for match in sec.similar(asset_id=ids[0], limit=5)],
        "schedules": [schedule["minutes"] for schedule in sec.schedules()],
        "items": [[item["asset_id"], item["state"], item["verdict"]] for item in sec.labeling_round(1).items()],
        "public_key": sec.public_key(),
    }
