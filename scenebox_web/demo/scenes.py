"""Makes up what each scene holds, and where and when it was "taken"."""

import math
import random
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

WIDTH, HEIGHT = 512, 384
LABELS = ("bear", "car", "person", "tree", "ball", "pond", "lane")
COLOURS = {"red": "#d6453d", "blue": "#3569c9", "yellow": "#f0c634", "white": "#f4f4f0"}
_LABEL_WEIGHTS = {
    "backyard": (4, 1, 3, 2, 3),
    "street": (0.3, 7, 4, 0, 0.5),
    "beach": (0.5, 1, 5, 0, 4),
    "forest": (5, 0.3, 1, 5, 0.2),
}
_PLACES = {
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
class Thing:
    label: str
    box: Box
    attributes: dict[str, Any]
    faces_left: bool = False


@dataclass
class Scene:
    metadata: dict[str, Any]
    horizon: int
    things: list[Thing]
    """From back to front."""
    seed: int


def make_scene(seed: int, place: str | None = None) -> Scene:
    chance = random.Random(seed)
    place = place or chance.choices(list(_PLACES), [4, 4, 2, 3])[0]
    day = int(chance.triangular(0, 365, 200))
    warmth = math.sin(math.pi * day / 365)
    weather = chance.choices(["clear", "cloudy", "rain", "snow"], [2 + 5 * warmth, 3, 2, 9 * max(0, 0.75 - warmth)])[0]
    light = chance.choices(["day", "dusk", "night"], [7, 2, 1])[0]
    hour = {"day": chance.uniform(8, 17), "dusk": chance.uniform(18, 20), "night": chance.uniform(21, 24)}[light]
    along = chance.gauss(0, 1)
    metadata = {
        "synthetic": True,
        "scene": place,
        "weather": weather,
        "light": light,
        "taken": f"{datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=day, hours=hour):%Y-%m-%dT%H:%M:%SZ}",
        "temperature": round(chance.gauss(-1 if weather == "snow" else 3 + 19 * warmth, 3), 1),
        "gps": {
            "latitude": round(_PLACES[place][0] + 0.006 * along + chance.gauss(0, 0.008), 5),
            "longitude": round(_PLACES[place][1] + 0.03 * along, 5),
        },
    }
    if chance.random() < 0.85:
        metadata["camera"] = {"lens": chance.choice(["wide", "standard"]), "serial": f"cam-{chance.randrange(40):02}"}
    horizon = chance.randint(150, 200)
    return Scene(metadata, horizon, _things(chance, place, horizon), seed)


def _things(chance: random.Random, place: str, horizon: int) -> list[Thing]:
    """Each stands in a column of its own, so that none hides another."""
    things, room = [], WIDTH // _COLUMNS
    count = chance.choices(range(_COLUMNS + 1), [1, 5, 8, 7, 4])[0]
    for column in chance.sample(range(_COLUMNS), count):
        label = chance.choices(LABELS[:5], _LABEL_WEIGHTS[place])[0]
        attributes = {"pose": chance.choice(["sitting", "standing"])} if label == "bear" else {}
        attributes |= {"colour": chance.choice(list(COLOURS))} if label in ("car", "ball", "person") else {}
        bottom = chance.randint(horizon + 55, HEIGHT - 10)
        unit = 42 + 58 * (bottom - horizon) / (HEIGHT - horizon)
        width, height = (round(unit * share) for share in _SIZES.get(attributes.get("pose", label), (1.05, 1.75)))
        box = (column * room + chance.randint(1, room - 1 - width), bottom - height, width, height)
        things.append(Thing(label, box, attributes, faces_left=chance.random() < 0.5))
    return sorted(things, key=lambda thing: thing.box[1] + thing.box[3])
