"""Writes generated drives in the layout and schema of nuScenes."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from scenebox_web.demo.drive import LIDAR, Drive, Frame, TrackedObject

CATEGORIES = {"car": "vehicle.car", "person": "human.pedestrian.adult"}
_ATTRIBUTES = {"car": ("vehicle.parked", "vehicle.moving"), "person": ("pedestrian.standing", "pedestrian.moving")}
_Row = dict[str, Any]
_Tables = defaultdict[str, list[_Row]]


def write_nuscenes(folder: Path, *drives: Drive, categories: Mapping[str, str] = CATEGORIES) -> Path:
    """Write each drive as a scene, and return the folder. A label that `categories` lacks is its own category."""
    tables: _Tables = defaultdict(list)
    for label, attributes in _ATTRIBUTES.items():
        tables["category"].append({"token": make_token(label), "name": categories.get(label, label), "description": ""})
        tables["attribute"] += [{"token": make_token(name), "name": name, "description": ""} for name in attributes]
    for channel in dict.fromkeys(channel for drive in drives for channel in drive.sensors):
        modality = "lidar" if channel == LIDAR else "camera"
        tables["sensor"].append({"token": make_token(channel), "channel": channel, "modality": modality})
    for drive in drives:
        _add_scene(tables, drive)
        for channel in drive.sensors:
            _add_sensor(tables, drive, channel, folder)
        for track in zip(*(frame.objects for frame in drive.frames), strict=True):
            _add_instance(tables, drive, track)
    logs = [log["token"] for log in tables["log"]]
    tables["map"] = [{"token": make_token("map"), "log_tokens": logs, "category": "semantic_prior", "filename": ""}]
    tables["visibility"] = []
    (folder / "v1.0-mini").mkdir(parents=True, exist_ok=True)
    for name, rows in tables.items():
        (folder / "v1.0-mini" / f"{name}.json").write_text(json.dumps(rows, indent=0))
    return folder


def make_token(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _add_scene(tables: _Tables, drive: Drive) -> None:
    scene, log = make_token(drive.name, "scene"), make_token(drive.name, "log")
    date = f"{datetime.fromtimestamp(drive.start // 10**9, UTC):%Y-%m-%d}"
    tables["log"].append(
        {"token": log, "logfile": drive.name, "vehicle": "synthetic", "date_captured": date, "location": "synthetic"}
    )
    samples = [
        {"token": _make_sample_token(drive, frame), "timestamp": frame.timestamps[LIDAR] // 1_000, "scene_token": scene}
        for frame in drive.frames
    ]
    tables["sample"] += _link(samples)
    tables["scene"].append(
        {
            "token": scene,
            "name": drive.name,
            "description": "A synthetic drive along a bend",
            "log_token": log,
            "nbr_samples": len(samples),
            "first_sample_token": samples[0]["token"],
            "last_sample_token": samples[-1]["token"],
        }
    )


def _add_sensor(tables: _Tables, drive: Drive, channel: str, folder: Path) -> None:
    """Write one sensor's files, and add its calibration and its records with their poses."""
    sensor, calibration = drive.sensors[channel], make_token(drive.name, channel)
    tables["calibrated_sensor"].append(
        {
            "token": calibration,
            "sensor_token": make_token(channel),
            **_describe_pose(sensor.ego_from_sensor),
            "camera_intrinsic": [] if sensor.intrinsics is None else sensor.intrinsics.tolist(),
        }
    )
    (folder / "samples" / channel).mkdir(parents=True, exist_ok=True)
    records = []
    for frame in drive.frames:
        token, timestamp = make_token(drive.name, channel, frame.step), frame.timestamps[channel]
        name = f"samples/{channel}/{drive.name}__{channel}__{timestamp // 1_000}"
        if channel == LIDAR:
            file = {"filename": f"{name}.pcd.bin", "fileformat": "pcd", "width": 0, "height": 0}
            frame.points.tofile(folder / f"{name}.pcd.bin")
        else:
            picture = Image.fromarray(frame.pictures[channel])
            file = {"filename": f"{name}.jpg", "fileformat": "jpg", "width": picture.width, "height": picture.height}
            picture.save(folder / f"{name}.jpg", quality=92)
        stamped = {"token": token, "timestamp": timestamp // 1_000}
        tables["ego_pose"].append(stamped | _describe_pose(drive.world_from_ego(timestamp)))
        links = {"ego_pose_token": token, "calibrated_sensor_token": calibration}
        records.append(
            stamped | file | links | {"sample_token": _make_sample_token(drive, frame), "is_key_frame": True}
        )
    tables["sample_data"] += _link(records)


def _add_instance(tables: _Tables, drive: Drive, track: tuple[TrackedObject, ...]) -> None:
    instance = make_token(drive.name, "instance", track[0].track)
    annotations = [
        {
            "token": make_token(instance, frame.step),
            "sample_token": _make_sample_token(drive, frame),
            "instance_token": instance,
            "attribute_tokens": [make_token(_ATTRIBUTES[tracked.label][tracked.is_moving])],
            "visibility_token": "",
            **_describe_pose(tracked.world_from_object),
            "size": [tracked.size[1], tracked.size[0], tracked.size[2]],
            "num_lidar_pts": len(tracked.points),
            "num_radar_pts": 0,
        }
        for frame, tracked in zip(drive.frames, track, strict=True)
    ]
    tables["sample_annotation"] += _link(annotations)
    tables["instance"].append(
        {
            "token": instance,
            "category_token": make_token(track[0].label),
            "nbr_annotations": len(annotations),
            "first_annotation_token": annotations[0]["token"],
            "last_annotation_token": annotations[-1]["token"],
        }
    )


def _make_sample_token(drive: Drive, frame: Frame) -> str:
    return make_token(drive.name, "sample", frame.step)


def _describe_pose(matrix: np.ndarray) -> _Row:
    x, y, z, w = Rotation.from_matrix(matrix[:3, :3]).as_quat().tolist()
    return {"translation": matrix[:3, 3].tolist(), "rotation": [w, x, y, z]}


def _link(rows: list[_Row]) -> list[_Row]:
    """Return the rows with the tokens of their neighbours, and sorted by token, since the schema promises no order."""
    tokens = ["", *(row["token"] for row in rows), ""]
    linked = [row | {"prev": tokens[number], "next": tokens[number + 2]} for number, row in enumerate(rows)]
    return sorted(linked, key=lambda row: row["token"])
