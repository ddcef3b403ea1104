"""Prepares a streaming workload. A real server packs it, and the peers get the very same samples.

A workload's folder has `images`, the server's `store`, the peers' `tars`, the `manifest` and the server's `key.pem`.
The same images as a release packs them, and their smaller copies, each have such a folder beside it, without `images`.
"""

import dataclasses
import json
import math
import random
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from benchmarks.common.images import IMAGE_SPECS, LABELS, ImageSpec, write_images
from benchmarks.common.releases import DEFAULT_RELEASE, unpack_release
from benchmarks.common.server import running_server
from scenebox.clients import SceneEngineClient
from scenebox.loader import StreamableSet
from scenebox.shards.manifest import PlanManifest, sign_manifest, verify_manifest
from scenebox.shards.writer import END_OF_TAR, tar_member

SHORT_SIDE = 256
_MIN_SAMPLES_PER_PEER_SHARD = 62
_MAX_PEER_SHARDS = 32
_URL_LIFETIME_SECONDS = 86_400


@dataclass(frozen=True)
class Workload:
    """A number of images of one kind. Each `prepare_` method returns a folder, and fills it if no earlier run has."""

    images: str
    count: int
    work: Path
    photos: Path

    @property
    def spec(self) -> ImageSpec:
        return IMAGE_SPECS[self.images]

    def prepare_originals(self) -> Path:
        folder = self._folder()
        if not (folder / "tars").exists():
            with self._indexed_project(folder) as sec:
                self._save(folder, sec, sec.get_streamable_set(query=""))
        return folder

    def prepare_release(self) -> Path:
        """Have the release's own server pack the images into self-contained shards."""
        folder = self._folder(f"-{DEFAULT_RELEASE}")
        if not (folder / "key.pem").exists():
            with self._indexed_project(folder, unpack_release(DEFAULT_RELEASE, self.work)) as sec:
                _save_manifest(folder, sec, sec.get_streamable_set(query=""))
        return folder

    def prepare_copies(self) -> Path:
        """Have the server store smaller copies. The folder also gets `cost.json`, with their cost and their loss."""
        folder = self._folder(f"-{SHORT_SIDE}")
        if not (folder / "tars").exists():
            with self._indexed_project(folder) as sec:
                originals, copies, cost = _make_copies(folder, sec)
                loss = _measure_loss(originals, copies, self.spec.delivered_size)
                (folder / "cost.json").write_text(json.dumps(cost | loss))
                self._save(folder, sec, copies)
        return folder

    def time_copies_again(self) -> None:
        """Make the copies once more in an empty store, and keep only the new cost."""
        path = self.prepare_copies() / "cost.json"
        scratch = self._folder("-timing")
        with self._indexed_project(scratch) as sec:
            *_, cost = _make_copies(scratch, sec)
        shutil.rmtree(scratch)
        path.write_text(json.dumps(json.loads(path.read_text()) | cost))

    def _folder(self, suffix: str = "") -> Path:
        return self.work / f"{self.images.lower()}-{self.count}{suffix}"

    @contextmanager
    def _indexed_project(self, folder: Path, code: Path | None = None) -> Iterator[SceneEngineClient]:
        """Yield a client of a new server that has indexed the images, and whose empty store is in this folder."""
        images = self._folder() / "images"
        paths = write_images(images, self.spec, self.count, self.photos)
        rng = random.Random(0)
        shutil.rmtree(folder / "store", ignore_errors=True)
        folder.mkdir(exist_ok=True)
        with running_server(self.work / "server", code=code, SCENEBOX_STORE=str(folder / "store")) as server:
            sec = server.new_project("benchmark")
            sec.add_source(images)
            sec.add_assets(build_record(path, self.spec, rng) for path in paths)
            yield sec

    def _save(self, folder: Path, sec: SceneEngineClient, streamable_set: StreamableSet) -> None:
        _save_manifest(folder, sec, streamable_set)
        _write_peer_tars(folder, streamable_set.webdataset(), self.count)


def _save_manifest(folder: Path, sec: SceneEngineClient, streamable_set: StreamableSet) -> None:
    streamable_set.save_manifest(folder / "manifest")
    (folder / "key.pem").write_text(sec.public_key())


def _make_copies(folder: Path, sec: SceneEngineClient) -> tuple[StreamableSet, StreamableSet, dict[str, float]]:
    """Return a stream of the originals, one of their copies, and what each took to pack in seconds and in bytes."""
    cost = {}
    streams = []
    for name, options in {"originals": {}, "copies": {"short_side": SHORT_SIDE}}.items():
        bytes_before = _count_bytes(folder / "store")
        started_at = time.perf_counter()
        streams.append(sec.get_streamable_set(query="", **options))
        cost[f"{name}_seconds"] = time.perf_counter() - started_at
        cost[f"{name}_bytes"] = _count_bytes(folder / "store") - bytes_before
    return *streams, cost


def _count_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _measure_loss(originals: StreamableSet, copies: StreamableSet, size: tuple[int, int] | None) -> dict[str, float]:
    """Return the PSNR of the pixels that the copies deliver against those of the originals, over all and at worst."""

    def iter_images(streamable_set: StreamableSet) -> Iterator[tuple[str, np.ndarray]]:
        for images, metadata, _ in streamable_set.pytorch_dataloader(32, image_size=size):
            yield from zip((entry["asset"]["id"] for entry in metadata), images.numpy(), strict=True)

    # The two streams may have different orders.
    expected = dict(iter_images(originals))
    errors = [np.square(image - expected.pop(asset_id).astype(float)).mean() for asset_id, image in iter_images(copies)]
    assert not expected, "The copies lack some samples."
    return {"psnr": 10 * math.log10(255**2 / np.mean(errors)), "worst_psnr": 10 * math.log10(255**2 / max(errors))}


def write_manifest_for_link(folder: Path, url: str, scratch: Path) -> None:
    """Copy the manifest into `scratch` with its URLs on the simulated link, and sign it again with a new key."""
    manifest = verify_manifest((folder / "manifest").read_text(), (folder / "key.pem").read_text())
    urls = {path.name: f"{url}/{path.relative_to(folder.parent)}" for path in (folder / "store").rglob("*")}
    if isinstance(manifest, PlanManifest):
        changes: dict[str, Any] = {"urls": {name: urls[name] for name in manifest.urls}}
    else:
        index, *shards = (dataclasses.replace(file, url=urls[file.name]) for file in [manifest.index, *manifest.shards])
        changes = {"index": index, "shards": shards}
    moved = dataclasses.replace(manifest, expires_at=int(time.time()) + _URL_LIFETIME_SECONDS, **changes)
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
    shard_count = max(1, min(_MAX_PEER_SHARDS, count // _MIN_SAMPLES_PER_PEER_SHARD))
    for number, sample in enumerate(samples):
        with (unfinished / f"{number % shard_count:03}.tar").open("ab") as file:
            file.writelines(tar_member(f"{sample['__key__']}.{part}", sample[part]) for part in ("jpg", "json"))
    for path in unfinished.iterdir():
        with path.open("ab") as file:
            file.write(END_OF_TAR)
    unfinished.rename(folder / "tars")
