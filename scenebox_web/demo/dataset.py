"""Writes the demo's folder: images, videos and lidar sweeps, each with a sidecar, and a drive in nuScenes' layout."""

import json
import math
import shutil
from pathlib import Path
from typing import Any

import av
import numpy as np

from scenebox.geometry import Annotation
from scenebox_web.demo.drawing import build_annotations, draw_scene, draw_thermal_image
from scenebox_web.demo.drive import generate_drive
from scenebox_web.demo.labeller import Labeller
from scenebox_web.demo.nuscenes import write_nuscenes
from scenebox_web.demo.scenes import HEIGHT, WIDTH, Scene, SceneObject, generate_scene

_ASSET_COUNT = 240
_README = "Everything here is synthetic. SceneBox drew the scenes, and made up their labels, places and times.\n"
_README += "A few labels are wrong on purpose, and the snowy scenes of the first winter have none.\n"
_README += "The drive is made up too. It has only the layout of nuScenes, and none of its data.\n"
_DRIVE = "synthetic-drive"
_FRAMES, _RATE = 36, 12
_SIZES = {"car": (4.4, 1.9, 1.5), "person": (0.6, 0.6, 1.75)}
_GROUND, _RANGE = -1.7, 30


def write_dataset(folder: Path) -> Path:
    """Write the scenes into the folder, unless that exists, and return it. They are the same every time."""
    if folder.exists():
        return folder
    unfinished = _make_unfinished_folder(folder)
    (unfinished / "README.md").write_text(_README)
    labeller = Labeller()
    for number in range(_ASSET_COUNT):
        stem = unfinished / f"synthetic-{number:03}"
        # The rarer kinds come early, where the grid's first page shows them.
        scene = generate_scene(number, "street" if number in (8, 13, 40, 45) else None)
        annotations: list[Annotation] | None
        if number in (8, 40):
            annotations = _write_clip(stem.with_suffix(".webm"), scene)
        elif number in (13, 45):
            annotations = _write_sweep(stem.with_suffix(".bin"), number)
        elif number in (22, 50):
            draw_thermal_image(scene).save(stem.with_suffix(".tif"))
            annotations = build_annotations(scene)[: len(scene.objects)]
        else:
            draw_scene(scene).save(stem.with_suffix(".jpg"), quality=90)
            annotations = labeller.label(scene)
        stem.with_suffix(".json").write_text(json.dumps(_build_sidecar(scene, annotations)))
    return unfinished.rename(folder)


def add_drive(folder: Path) -> bool:
    """Write the drive into the demo's folder, and return whether that lacked it."""
    if (folder / _DRIVE).exists():
        return False
    unfinished = _make_unfinished_folder(folder)
    write_nuscenes(unfinished, generate_drive(steps=12, cameras=4, size=(480, 270), name=_DRIVE), categories={})
    unfinished.rename(folder / _DRIVE)
    return True


def _make_unfinished_folder(folder: Path) -> Path:
    unfinished = folder.with_name(folder.name + ".new")
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir(parents=True)
    return unfinished


def _build_sidecar(scene: Scene, annotations: list[Annotation] | None) -> dict[str, Any]:
    return scene.metadata | ({} if annotations is None else {"annotations": annotations})


def _write_clip(path: Path, scene: Scene) -> list[Annotation]:
    """Write a video of a car that drives through the scene, and return its annotations."""
    annotations = []
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libvpx", _RATE, {"deadline": "realtime"}, width=WIDTH, height=HEIGHT)
        stream.bit_rate = 900_000
        for frame in range(_FRAMES):
            car = SceneObject("car", (8 + 10 * frame, HEIGHT - 85, 120, 58), {"colour": "red"})
            scene.objects = [car]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(draw_scene(scene)), "rgb24")))
            annotations.append({"label": "car", "bbox": car.box, "attributes": car.attributes | {"frame": frame}})
        container.mux(stream.encode())
    return annotations


def _write_sweep(path: Path, seed: int) -> list[Annotation]:
    """Write a KITTI point cloud of the ground, two walls and some cuboids, and return its annotations."""
    rng, annotations = np.random.default_rng(seed), []
    angles, radii = np.meshgrid(np.linspace(0, math.tau, 900), np.geomspace(3, _RANGE, 32))
    ground = np.stack([radii * np.cos(angles), radii * np.sin(angles), np.full_like(angles, _GROUND)], -1).reshape(
        -1, 3
    )
    along, up = (grid.ravel() for grid in np.meshgrid(np.linspace(-26, 26, 420), np.linspace(_GROUND, 3, 14)))
    parts = [ground[np.abs(ground[:, 1]) < 14], *(np.stack([along, along * 0 + side, up], -1) for side in (-14, 14))]
    for number, label in enumerate(["car"] * 5 + ["person"] * 2):
        size, yaw = np.array(_SIZES[label]), round(rng.normal(0, 0.2), 2)
        center = [number * 6.5 - 20, round(rng.choice([-1, 1]) * rng.uniform(4, 10), 1), _GROUND + size[2] / 2]
        on_faces = rng.uniform(-1, 1, (700, 3))
        on_faces *= 0.47 * size / np.abs(on_faces).max(axis=1, keepdims=True)
        turn = np.array([[math.cos(yaw), math.sin(yaw), 0], [-math.sin(yaw), math.cos(yaw), 0], [0, 0, 1]])
        parts.append(on_faces @ turn + center)
        annotations.append({"label": label, "cuboid": {"center": center, "size": list(size), "rotation": [0, 0, yaw]}})
    points = np.concatenate(parts)
    points += rng.normal(0, 0.015, points.shape)
    np.column_stack([points, rng.random(len(points))]).astype("<f4").tofile(path)
    return annotations
