"""Times `extract_frames` on an MCAP of compressed images beside a bare loop, and at ten times the length."""

import hashlib
import itertools
import math
import os
import re
import shutil
import statistics
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from mcap.reader import NonSeekingReader
from mcap.writer import CompressionType, Writer
from rosbags.typesys import Stores, get_typestore

from benchmarks.common.cli import print_table, time_call
from benchmarks.common.images import IMAGE_SPECS, write_images
from benchmarks.common.server import WORKER_ROLES, RunningServer, running_server

FRAMES = 60
LONGER = 10
_CAMERAS = 6
_DISTINCT_IMAGES = 60
_START, _FRAME_PERIOD, _POSES_PER_FRAME = 1_700_000_000 * 10**9, 10**8, 5
_STORE = get_typestore(Stores.ROS2_HUMBLE)


def build_message(type_name: str, *fields: Any) -> Any:
    return _STORE.types[type_name.replace("/", "/msg/")](*fields)


def list_messages(jpegs: list[bytes], frames: int) -> Iterator[tuple[str, int, Any]]:
    """Yield the topic, time and content of each message of a vehicle that drives in a circle."""

    def build_header(time: int, frame_id: str) -> Any:
        return build_message(
            "std_msgs/Header", build_message("builtin_interfaces/Time", *divmod(time, 10**9)), frame_id
        )

    def build_transform(time: int, parent: str, child: str, radius: float, angle: float) -> Any:
        shift = build_message("geometry_msgs/Vector3", radius * math.cos(angle), radius * math.sin(angle), 0.0)
        turn = build_message("geometry_msgs/Quaternion", 0.0, 0.0, math.sin(angle / 2), math.cos(angle / 2))
        transform = build_message("geometry_msgs/Transform", shift, turn)
        return build_message("geometry_msgs/TransformStamped", build_header(time, parent), child, transform)

    width, height = IMAGE_SPECS["PHOTO"].size
    intrinsics = np.array([[1_000.0, 0, width / 2], [0, 1_000, height / 2], [0, 0, 1]])
    arrays = np.full(5, 0.01), intrinsics.ravel(), np.eye(3).ravel(), np.c_[intrinsics, np.zeros(3)].ravel()
    region = build_message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
    mounts = [build_transform(_START, "base_link", f"cam{n}_optical", 1, n) for n in range(_CAMERAS)]
    yield "/tf_static", _START, build_message("tf2_msgs/TFMessage", mounts)
    pictures = itertools.cycle(jpegs)
    for start in range(_START, _START + frames * _FRAME_PERIOD, _FRAME_PERIOD):
        for at in range(start, start + _FRAME_PERIOD, _FRAME_PERIOD // _POSES_PER_FRAME):
            pose = build_transform(at, "odom", "base_link", 100, (at - _START) / 1e10)
            yield "/tf", at, build_message("tf2_msgs/TFMessage", [pose])
        for camera in range(_CAMERAS):
            at = start + 3_000_000 + camera * 7_000_000
            header = build_header(at, f"cam{camera}_optical")
            info = build_message("sensor_msgs/CameraInfo", header, height, width, "plumb_bob", *arrays, 0, 0, region)
            yield f"/cam{camera}/camera_info", at, info
            image = build_message(
                "sensor_msgs/CompressedImage", header, "jpeg", np.frombuffer(next(pictures), np.uint8)
            )
            yield f"/cam{camera}/image/compressed", at, image


def write_log(path: Path, jpegs: list[bytes], frames: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    channels: dict[str, int] = {}
    with path.open("wb") as file:
        writer = Writer(file, compression=CompressionType.NONE)
        writer.start("ros2")
        for topic, at, message in list_messages(jpegs, frames):
            type_name = message.__msgtype__
            if topic not in channels:
                definition, _ = _STORE.generate_msgdef(type_name, ros_version=2)
                schema = writer.register_schema(type_name, "ros2msg", definition.encode())
                channels[topic] = writer.register_channel(topic, "cdr", schema)
            writer.add_message(channels[topic], at, bytes(_STORE.serialize_cdr(message, type_name)), at)
        writer.finish()


def copy_images(log: Path, folder: Path) -> None:
    """Read the log, and hash and write each of its JPEGs, without SceneBox."""
    folder.mkdir(parents=True)
    with log.open("rb") as file:
        messages = NonSeekingReader(file, validate_crcs=True).iter_messages(log_time_order=False)
        for number, (_, channel, message) in enumerate(messages):
            if channel.topic.endswith("compressed"):
                jpeg = memoryview(message.data)[message.data.index(b"\xff\xd8\xff") :]
                (folder / f"{number}-{hashlib.sha256(jpeg).hexdigest()}.jpg").write_bytes(jpeg)


def list_worker_folders(server: RunningServer) -> list[Path]:
    parents = [child for child in psutil.Process(server.process.pid).children() if WORKER_ROLES & set(child.cmdline())]
    return [Path(f"/proc/{each.pid}") for parent in parents for each in parent.children(recursive=True)]


def measure_extraction(log: Path, images: int, work: Path) -> tuple[float, int]:
    """Return the seconds that a fresh server takes, and the peak memory of its largest worker process."""
    with running_server(work / "server") as server:
        sec = server.new_project("benchmark")
        sec.index(log.parent)
        for folder in list_worker_folders(server):
            (folder / "clear_refs").write_text("5")  # This resets the peak to the present size.
        os.sync()
        started_at = time.perf_counter()
        report = sec.extract_frames("", fps=None)
        seconds = time.perf_counter() - started_at
        statuses = [(folder / "status").read_text() for folder in list_worker_folders(server)]
        assert not report.problems, report.problems
        assert report.added == sec.count("exists(asset.pose) and exists(asset.calibration.intrinsics)") == images
    shutil.rmtree(work / "server")
    return seconds, max(1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) for status in statuses)


def run(args: Namespace) -> None:
    work = args.work / "extraction"
    frames = max(2, round(FRAMES * args.scale))
    count = min(_DISTINCT_IMAGES, frames * _CAMERAS)
    jpegs = [path.read_bytes() for path in write_images(work / "photos", IMAGE_SPECS["PHOTO"], count, args.photos)]
    log, copies, rows = work / "log" / "drive.mcap", work / "copies", []
    for factor in (1, LONGER):
        write_log(log, jpegs, frames * factor)
        images, bare, synced, ours = frames * factor * _CAMERAS, [], [], []
        for _ in range(args.runs):
            shutil.rmtree(copies, ignore_errors=True)
            os.sync()
            bare.append(time_call(copy_images, log, copies))
            synced.append(bare[-1] + time_call(os.sync))
            shutil.rmtree(copies)
            ours.append(measure_extraction(log, images, work))
        timings = [seconds for seconds, _ in ours], bare, synced
        rates = [images / statistics.median(seconds) for seconds in timings]
        sizes = f"{factor}×", f"{images:,}", f"{log.stat().st_size / 1e6:,.0f}"
        baselines = [f"{rate:,.0f} ({rates[0] / rate:.0%})" for rate in rates[1:]]
        rows.append([*sizes, f"{rates[0]:,.0f}", *baselines, f"{max(peak for _, peak in ours) / 1e6:,.0f}"])
    log.unlink()
    print(f"Extracting 1920×1080 JPEGs of {statistics.mean(map(len, jpegs)) / 1e3:,.0f} KB from an MCAP\n")
    rate_columns = ["Images a second", "Bare loop (our share)", "Bare loop and sync (our share)"]
    print_table(["Length", "Images", "Log, MB", *rate_columns, "Peak memory, MB"], rows)
