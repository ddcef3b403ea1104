"""A short video and a lidar sweep of a street. Each function returns the annotations of what it wrote."""

import math
from pathlib import Path

import av
import numpy as np

from scenebox.geometry import Annotation
from scenebox_web.demo.pictures import draw_scene
from scenebox_web.demo.scenes import HEIGHT, WIDTH, Scene, Thing

_FRAMES, _RATE = 36, 12
_SIZES = {"car": (4.4, 1.9, 1.5), "person": (0.6, 0.6, 1.75)}
_GROUND, _RANGE = -1.7, 30


def write_clip(path: Path, scene: Scene) -> list[Annotation]:
    annotations = []
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libvpx", _RATE, {"deadline": "realtime"}, width=WIDTH, height=HEIGHT)
        stream.bit_rate = 900_000
        for frame in range(_FRAMES):
            car = Thing("car", (8 + 10 * frame, HEIGHT - 85, 120, 58), {"colour": "red"})
            scene.things = [car]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(draw_scene(scene)), "rgb24")))
            annotations.append({"label": "car", "bbox": car.box, "attributes": car.attributes | {"frame": frame}})
        container.mux(stream.encode())
    return annotations


def write_sweep(path: Path, seed: int) -> list[Annotation]:
    """In KITTI's layout: rings on the ground, two walls, and points on each cuboid's faces."""
    chance, annotations = np.random.default_rng(seed), []
    turns, radii = np.meshgrid(np.linspace(0, math.tau, 900), np.geomspace(3, _RANGE, 32))
    ground = np.stack([radii * np.cos(turns), radii * np.sin(turns), np.full_like(turns, _GROUND)], -1).reshape(-1, 3)
    along, up = (grid.ravel() for grid in np.meshgrid(np.linspace(-26, 26, 420), np.linspace(_GROUND, 3, 14)))
    parts = [ground[np.abs(ground[:, 1]) < 14], *(np.stack([along, along * 0 + side, up], -1) for side in (-14, 14))]
    for number, label in enumerate(["car"] * 5 + ["person"] * 2):
        size, yaw = np.array(_SIZES[label]), round(chance.normal(0, 0.2), 2)
        center = [number * 6.5 - 20, round(chance.choice([-1, 1]) * chance.uniform(4, 10), 1), _GROUND + size[2] / 2]
        on_faces = chance.uniform(-1, 1, (700, 3))
        on_faces *= 0.47 * size / np.abs(on_faces).max(axis=1, keepdims=True)
        turn = np.array([[math.cos(yaw), math.sin(yaw), 0], [-math.sin(yaw), math.cos(yaw), 0], [0, 0, 1]])
        parts.append(on_faces @ turn + center)
        annotations.append({"label": label, "cuboid": {"center": center, "size": list(size), "rotation": [0, 0, yaw]}})
    points = np.concatenate(parts)
    points += chance.normal(0, 0.015, points.shape)
    np.column_stack([points, chance.random(len(points))]).astype("<f4").tofile(path)
    return annotations
