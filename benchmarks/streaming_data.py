"""Prepares a streaming workload: a real server packs it, and the peers get the very same samples."""

import dataclasses
import random
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from benchmarks import workloads
from benchmarks.harness import running_server
from scenebox.shards.manifest import StoredFile, sign_manifest, verify_manifest
from scenebox.shards.writer import END_OF_TAR, tar_member

_SAMPLES_PER_PEER_SHARD_AT_LEAST, _MOST_PEER_SHARDS = 62, 32


def prepare(folder: Path, shape: workloads.Shape, count: int, photos: Path) -> None:
    if (folder / "tars").exists():
        return
    paths = workloads.write_images(folder / "images", shape, count, photos)
    chance = random.Random(0)
    with running_server(folder.parent / "server", SCENEBOX_STORE=str(folder / "store")) as server:
        sec = server.new_project("benchmark")
        sec.add_source(folder / "images")
        sec.add_assets(workloads.record_for(path, shape, chance) for path in paths)
        streamable_set = sec.get_streamable_set(query="")
        streamable_set.save_manifest(folder / "manifest")
        (folder / "key.pem").write_text(sec.public_key())
        _write_peer_tars(folder, streamable_set.webdataset(), count)


def write_manifest_for_link(folder: Path, url: str, scratch: Path) -> None:
    """The server's manifest with its URLs on the shaped link, signed again with a key of our own."""
    manifest = verify_manifest((folder / "manifest").read_text(), (folder / "key.pem").read_text())

    def on_link(file: StoredFile) -> StoredFile:
        [path] = (folder / "store").rglob(file.name)
        return dataclasses.replace(file, url=f"{url}/{path.relative_to(folder.parent)}")

    key = Ed25519PrivateKey.generate()
    moved = dataclasses.replace(manifest, index=on_link(manifest.index), shards=list(map(on_link, manifest.shards)))
    (scratch / "manifest").write_text(sign_manifest(moved, key))
    pem = key.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    (scratch / "key.pem").write_bytes(pem)


def _write_peer_tars(folder: Path, samples: Iterable[dict[str, Any]], count: int) -> None:
    """Equal shards, in a number that any worker count tried divides, so that no peer's worker runs dry early."""
    unfinished = folder / "tars.new"
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir()
    shards = min(_MOST_PEER_SHARDS, count // _SAMPLES_PER_PEER_SHARD_AT_LEAST)
    for number, sample in enumerate(samples):
        with (unfinished / f"{number % shards:03}.tar").open("ab") as file:
            file.writelines(tar_member(f"{sample['__key__']}.{part}", sample[part]) for part in ("jpg", "json"))
    for path in unfinished.iterdir():
        with path.open("ab") as file:
            file.write(END_OF_TAR)
    unfinished.rename(folder / "tars")
