"""Prepares a streaming workload. A real server packs it, and the peers get the very same samples.

A workload's folder has `images`, the server's `store`, the peers' `tars`, the `manifest` and the server's `key.pem`.
"""

import dataclasses
import random
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from benchmarks.common.images import LABELS, ImageSpec, write_images
from benchmarks.common.server import running_server
from scenebox.shards.manifest import PlanManifest, sign_manifest, verify_manifest
from scenebox.shards.writer import END_OF_TAR, tar_member

_MIN_SAMPLES_PER_PEER_SHARD = 62
_MAX_PEER_SHARDS = 32


def prepare_workload(folder: Path, spec: ImageSpec, count: int, photos: Path) -> None:
    """Fill the workload's folder, unless an earlier run has done so."""
    if (folder / "tars").exists():
        return
    paths = write_images(folder / "images", spec, count, photos)
    rng = random.Random(0)
    with running_server(folder.parent / "server", SCENEBOX_STORE=str(folder / "store")) as server:
        sec = server.new_project("benchmark")
        sec.add_source(folder / "images")
        sec.add_assets(build_record(path, spec, rng) for path in paths)
        streamable_set = sec.get_streamable_set(query="")
        streamable_set.save_manifest(folder / "manifest")
        (folder / "key.pem").write_text(sec.public_key())
        _write_peer_tars(folder, streamable_set.webdataset(), count)


def write_manifest_for_link(folder: Path, url: str, scratch: Path) -> None:
    """Copy the manifest into `scratch` with its URLs on the simulated link, and sign it again with a new key."""
    manifest = verify_manifest((folder / "manifest").read_text(), (folder / "key.pem").read_text())

    assert isinstance(manifest, PlanManifest)
    paths = {path.name: path for path in (folder / "store").rglob("*")}
    urls = {name: f"{url}/{paths[name].relative_to(folder.parent)}" for name in manifest.urls}
    moved = dataclasses.replace(manifest, urls=urls)
    key = Ed25519PrivateKey.generate()
    (scratch / "manifest").write_text(sign_manifest(moved, key))
    pem = key.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    (scratch / "key.pem").write_bytes(pem)


def build_record(path: Path, spec: ImageSpec, rng: random.Random) -> dict[str, Any]:
    """Return a record with one to five boxes, and with 40 yes-or-no attributes as CelebA has."""
    width, height = spec.size
    boxes = [
        {
            "label": rng.choice(LABELS),
            "bbox": [round(rng.uniform(1, side / 2), 2) for side in (width, height, width, height)],
        }
        for _ in range(rng.randint(1, 5))
    ]
    return {
        "uri": str(path),
        "metadata": {f"attribute_{n}": rng.random() < 0.3 for n in range(40)},
        "annotations": boxes,
    }


def _write_peer_tars(folder: Path, samples: Iterable[dict[str, Any]], count: int) -> None:
    """Write equal shards, in a number that every worker count divides, so that no peer's worker runs dry early."""
    unfinished = folder / "tars.new"
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir()
    shard_count = min(_MAX_PEER_SHARDS, count // _MIN_SAMPLES_PER_PEER_SHARD)
    for number, sample in enumerate(samples):
        with (unfinished / f"{number % shard_count:03}.tar").open("ab") as file:
            file.writelines(tar_member(f"{sample['__key__']}.{part}", sample[part]) for part in ("jpg", "json"))
    for path in unfinished.iterdir():
        with path.open("ab") as file:
            file.write(END_OF_TAR)
    unfinished.rename(folder / "tars")
