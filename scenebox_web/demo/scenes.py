"""Makes up what each scene holds, and where and when it was "taken"."""

import math
import random
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

WIDTH, HEIGHT = 512, 384
LABELS = ("bear", "car", "person", "tree", "ball", "pond", "lane")
VALIDATION_START = "2025-09-15"
COLOURS = {"red": "#d6453d", "blue": "#3569c9", "yellow": "#f0c634", "white": "#f4f4f0"}
_LABEL_WEIGHTS = {
    "backyard": (4, 1, 3, 2, 3),
    "street": (0.3, 7, 4, 0, 0.5),
    "beach": (0.5, 1, 5, 0, 4),
    "forest": (5, 0.3, 1, 5, 0.2),
}
_LOCATIONS = {
    "backyard": (49.33, -123.08),
    "street": (49.25, -123.1),
    "beach": (49.27, -123.2),
    "forest": (49.38, -122.97),
}
_SIZES = {
    "sitting": (0.9, 1.05),
    "standing": (1.15, 0.8),
    "car": (1.25, 0.6),
    "person": (0.5, 1.25),
    "ball": (0.36, 0.36),
}
_COLUMNS = 4
Box = tuple[float, float, float, float]


@dataclass
class SceneObject:
    label: str
    box: Box
    attributes: dict[str, Any]
    faces_left: bool = False


@dataclass
class Scene:
    metadata: dict[str, Any]
    horizon: int
    objects: list[SceneObject]
    """They are ordered from back to front."""
    seed: int


def generate_scene(seed: int, location: str | None = None) -> Scene:
    rng = random.Random(seed)
    location = location or rng.choices(list(_LOCATIONS), [4, 4, 2, 3])[0]
    day = int(rng.triangular(0, 365, 200))
    warmth = math.sin(math.pi * day / 365)
    weather = rng.choices(["clear", "cloudy", "rain", "snow"], [2 + 5 * warmth, 3, 2, 9 * max(0, 0.75 - warmth)])[0]
    light = rng.choices(["day", "dusk", "night"], [7, 2, 1])[0]
    hour = {"day": rng.uniform(8, 17), "dusk": rng.uniform(18, 20), "night": rng.uniform(21, 24)}[light]
    along = rng.gauss(0, 1)
    metadata = {
        "synthetic": True,
        "scene": location,
        "weather": weather,
        "light": light,
        "taken": f"{datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=day, hours=hour):%Y-%m-%dT%H:%M:%SZ}",
        "temperature": round(rng.gauss(-1 if weather == "snow" else 3 + 19 * warmth, 3), 1),
        "gps": {
            "latitude": round(_LOCATIONS[location][0] + 0.006 * along + rng.gauss(0, 0.008), 5),
            "longitude": round(_LOCATIONS[location][1] + 0.03 * along, 5),
        },
    }
    if rng.random() < 0.85:
        metadata["camera"] = {"lens": rng.choice(["wide", "standard"]), "serial": f"cam-{rng.randrange(40):02}"}
    horizon = rng.randint(150, 200)
    return Scene(metadata, horizon, _generate_objects(rng, location, horizon), seed)


def _generate_objects(rng: random.Random, location: str, horizon: int) -> list[SceneObject]:
    """Give each object a column of its own, so that none hides another."""
    objects, column_width = [], WIDTH // _COLUMNS
    count = rng.choices(range(_COLUMNS + 1), [1, 5, 8, 7, 4])[0]
    for column in rng.sample(range(_COLUMNS), count):
        label = rng.choices(LABELS[:5], _LABEL_WEIGHTS[location])[0]
        attributes = {"pose": rng.choice(["sitting", "standing"])} if label == "bear" else {}
        attributes |= {"colour": rng.choice(list(COLOURS))} if label in ("car", "ball", "person") else {}
        bottom = rng.randint(horizon + 55, HEIGHT - 10)
        unit = 42 + 58 * (bottom - horizon) / (HEIGHT - horizon)
        width, height = (round(unit * share) for share in _SIZES.get(attributes.get("pose", label), (1.05, 1.75)))
        box = (column * column_width + rng.randint(1, column_width - 1 - width), bottom - height, width, height)
        objects.append(SceneObject(label, box, attributes, faces_left=rng.random() < 0.5))
    return sorted(objects, key=lambda obj: obj.box[1] + obj.box[3])
