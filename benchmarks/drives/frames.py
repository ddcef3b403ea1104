"""Streams frames of six cameras and a sweep over the near link, beside the same files as single assets."""

import itertools
import json
import random
import shutil
import tempfile
import time
import tracemalloc
from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import scenebox.loader.pytorch  # noqa: F401
from benchmarks.common.cli import print_table
from benchmarks.common.images import LABELS, ImageSpec, write_images
from benchmarks.common.links import LINKS, serving
from benchmarks.common.server import running_server
from benchmarks.streaming.data import write_manifest_for_link
from scenebox.loader import StreamableSet, readers
from scenebox.loader.columns import Entries, join_entries
from scenebox.loader.frames import FrameWindows, build_frame_table
from scenebox.loader.options import ExecutionOptions, FrameOptions

# The files have the sizes of nuScenes' own.
_CAMERA = ImageSpec((1600, 900), 150_000, (256, 704))
_POINTS = 34_720
_CUBOIDS = 35
_SENSORS = (*(f"camera_{number}" for number in range(6)), "lidar")
_FRAMES = 280
_STEPS_PER_SEQUENCE = 40
_DISTINCT_PICTURES = 60
_FRAMES_PER_BATCH = 4
_SHORT_SIDE = 396
_MANY_ASSETS = 1_000_000
_ROWS_PER_PART = 8_000


class _Case(NamedTuple):
    title: str
    folder: str
    is_as_if_large: bool = False


class _Epoch(NamedTuple):
    frames_per_second: float
    first_batch_seconds: float


_CASES = (
    _Case("Originals", "originals"),
    _Case("The same, read as a set of millions is", "originals", is_as_if_large=True),
    _Case(f"`short_side={_SHORT_SIDE}`", "copies"),
)


def run(args: Namespace) -> None:
    count = max(_FRAMES_PER_BATCH, round(_FRAMES * args.scale))
    folder = _prepare(args.work / f"frames-{count}", count, args.photos)
    epochs: dict[tuple[_Case, str], list[_Epoch]] = {key: [] for key in itertools.product(_CASES, ("asset", "frame"))}
    with serving(folder.parent, LINKS["near"]) as url:
        for path in filter(Path.is_file, (folder / "store").rglob("*")):
            path.read_bytes()  # The link must set the store's speed, and not this machine's disk.
        for _, (case, unit) in itertools.product(range(args.runs), epochs):
            epochs[case, unit].append(_time_epoch(folder, url, case, unit, count))
    rows = []
    for case in _CASES:
        assets, frames = np.array(epochs[case, "asset"]), np.array(epochs[case, "frame"])
        rates, waits = np.median([assets, frames], axis=1).T
        share = np.median(frames[:, 0] / assets[:, 0])
        rows.append([case.title, *map("{:,.1f}".format, rates), f"{share:.0%}", "{:.2f} / {:.2f}".format(*waits)])
    print_table([f"Frames/s, {count:,} frames", "As single assets", "As frames", "Share", "First batch (s)"], rows)
    _measure_grouping(round(_MANY_ASSETS * args.scale))


def _prepare(folder: Path, count: int, photos: Path) -> Path:
    """Have a real server pack the drives and their smaller copies, unless an earlier run has."""
    if (folder / "key.pem").exists():
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    _write_drives(folder / "drives", count, write_images(folder / "pictures", _CAMERA, _DISTINCT_PICTURES, photos))
    with running_server(folder / "server", SCENEBOX_STORE=str(folder / "store")) as server:
        sec = server.new_project("frames")
        sec.index(folder / "drives", sensors="{sequence}/{sensor}/{step}.*", set_id="drives")
        for name, short_side in {"originals": None, "copies": _SHORT_SIDE}.items():
            sec.get_streamable_set("drives", unit="frame", short_side=short_side).save_manifest(folder / name)
        (folder / "key.pem").write_text(sec.public_key())
    for name in ("drives", "server"):
        shutil.rmtree(folder / name, ignore_errors=True)
    return folder


def _write_drives(folder: Path, count: int, pictures: list[Path]) -> None:
    """Write calibrated drives with poses and cuboids. A few bytes after its end make each picture's file unique."""
    rng, choose = np.random.default_rng(0), random.Random(0).choice

    def make_transform() -> list[list[float]]:
        matrix = np.eye(4)
        rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
        matrix[:3] = np.column_stack([rotation * np.sign(np.linalg.det(rotation)), rng.normal(size=3)])
        return matrix.tolist()

    for first in range(0, count, _STEPS_PER_SEQUENCE):
        drive = folder / f"drive-{first}"
        places = list(itertools.product(range(min(_STEPS_PER_SEQUENCE, count - first)), _SENSORS))
        for step, sensor in places:
            path = drive / sensor / f"{step:03}"
            path.parent.mkdir(parents=True, exist_ok=True)
            if sensor != "lidar":
                path.with_suffix(".jpg").write_bytes(choose(pictures).read_bytes() + rng.bytes(8))
                continue
            points = rng.uniform(0, 50, (_POINTS, 5)).astype("<f4")
            points[:, 4] = np.arange(_POINTS) % 32
            path.with_suffix(".pcd.bin").write_bytes(points.tobytes())
            cuboids = [
                {name: rng.uniform(0.5, 3, 3).tolist() for name in ("center", "size", "rotation")}
                for _ in range(_CUBOIDS)
            ]
            annotations = [{"label": choose(LABELS), "cuboid": cuboid} for cuboid in cuboids]
            path.with_suffix(".json").write_text(json.dumps({"annotations": annotations}))
        calibration: dict[str, Any] = {sensor: {"ego_from_sensor": make_transform()} for sensor in _SENSORS}
        for sensor in _SENSORS[:-1]:
            calibration[sensor]["intrinsics"] = [[1266.4, 0, 816.3], [0, 1266.4, 491.5], [0, 0, 1]]
        poses = [{"step": step, "sensor": sensor, "world_from_ego": make_transform()} for step, sensor in places]
        (drive / "drive.json").write_text(json.dumps({"calibration": calibration, "frames": poses}))


def _time_epoch(folder: Path, url: str, case: _Case, unit: str, count: int) -> _Epoch:
    """Time a shuffled epoch, from opening the manifest."""
    saved = json.loads((folder / case.folder).read_text())
    version = saved["stream"]["version"]
    (folder / "manifest").write_text(version["manifest"])
    batch_size = _FRAMES_PER_BATCH * (len(_SENSORS) if unit == "asset" else 1)
    options = {"num_workers": ExecutionOptions(10**6).num_threads, "multiprocessing_context": "fork"}
    scattering = mock.patch.object(readers.PlanReader, "read", _read_apart) if case.is_as_if_large else nullcontext()
    with tempfile.TemporaryDirectory() as name, scattering:
        scratch = Path(name)
        write_manifest_for_link(folder, url, scratch)
        version |= {"manifest": (scratch / "manifest").read_text(), "unit": unit}
        (scratch / "saved").write_text(json.dumps(saved))
        ids, times = [], []
        started_at = time.perf_counter()
        stream = StreamableSet.from_manifest(scratch / "saved", (scratch / "key.pem").read_text())
        for _, metadata, _ in stream.pytorch_dataloader(batch_size, True, image_size=_CAMERA.delivered_size, **options):
            ids += [
                each["asset"]["id"] for part in ([metadata] if unit == "asset" else metadata.values()) for each in part
            ]
            times.append(time.perf_counter() - started_at)
    assert len(set(ids)) == len(ids) == count * len(_SENSORS), "The epoch lost or repeated a file."
    return _Epoch(count / times[-1], times[0])


_read = readers.PlanReader.read


def _read_apart(reader: readers.PlanReader, rows: np.ndarray) -> Iterator[readers.StoredSample]:
    """Read as from a set so large that only neighbouring rows share a block of documents, and none comes twice."""
    reads = []
    for neighbours in np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1):
        reader._documents.clear()
        reads.append(_read(reader, neighbours))
    return itertools.chain.from_iterable(reads)


def _measure_grouping(asset_count: int) -> None:
    """Print what a rank spends on finding the windows of a large set, once it has fetched the three columns."""
    frames, sensors = np.divmod(np.random.default_rng(0).permutation(asset_count), len(_SENSORS))
    sequences, steps = np.divmod(frames, _STEPS_PER_SEQUENCE)
    names = np.char.add("drive-", sequences.astype(str))
    columns = [_cut_into_parts(values) for values in (names, steps, np.array(_SENSORS)[sensors])]

    def group() -> tuple[Any, FrameWindows]:
        table = build_frame_table(*map(join_entries, columns))
        return table, FrameWindows(table, FrameOptions(_SENSORS, (-2, -1, 0)))

    started_at = time.perf_counter()
    group()
    seconds = time.perf_counter() - started_at
    tracemalloc.start()
    _kept = group()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    print(
        f"Grouping {asset_count:,} assets takes {seconds:.2f} s and {peak / 1e6:.0f} MB, and keeps {kept / 1e6:.0f} MB."
    )


def _cut_into_parts(column: np.ndarray) -> list[Entries]:
    parts = []
    for own in np.split(column, range(_ROWS_PER_PART, len(column), _ROWS_PER_PART)):
        values, codes = np.unique(own, return_inverse=True)
        rows = np.arange(len(own))
        parts.append(Entries(len(own), values.tolist(), rows, codes, np.zeros_like(rows), np.zeros(len(own), bool)))
    return parts
