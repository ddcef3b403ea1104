"""The assets and filters of the query benchmark. FiftyOne's environment imports this, so it must not use SceneBox."""

import random
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

LABELS = ("person", "car", "bicycle", "dog", "bear", "sign", "truck", "bus")
FILTERS = {
    "none": "",
    "rare equality": 'city = "city 4321"',
    "broad equality": 'weather = "clear"',
    "range": 'speed >= 20 and speed < 90 and taken >= "2024-04-01"',
    "or/not": '(weather = "rain" or night = true) and not scene = "highway"',
    "same object": 'object(label = "car" and occluded = true and confidence > 0.3)',
}
SIDEBAR = ["weather", "scene", "city", "camera.lens", "night", "lanes", "hazards", "speed", "taken", "object.label"]
SORT = "-speed"
VALUES_PER_FACET = 50
PAGE = 100
_NEW_YEAR = datetime(2024, 1, 1, tzinfo=UTC)


def build_uri(root: Path | str, number: int) -> str:
    return f"{root}/{number // 1_000:04}/{number:07}.jpg"


def build_record(number: int, edition: int = 0) -> dict[str, Any]:
    """Return the 20 attributes and 3 annotations of the asset with this number. Each edition has other values.

    Nearly every `speed`, `taken` and `serial` is distinct.
    """
    rng = random.Random(number << 16 | edition)
    metadata = {
        "weather": rng.choices(["clear", "cloudy", "rain", "fog", "snow"], [50, 25, 15, 5, 5])[0],
        "scene": rng.choice(["highway", "town", "suburb", "tunnel", "yard", "car park"]),
        "city": f"city {rng.randrange(5_000)}",
        "camera": {"lens": rng.choice(["wide", "narrow", "fisheye"])},
        "night": rng.random() < 0.3,
        "lanes": rng.randint(1, 6),
        "hazards": rng.sample(["glare", "ice", "works", "animal", "queue", "spray"], rng.randrange(4)),
        "speed": rng.uniform(0, 130),
        "taken": (_NEW_YEAR + timedelta(seconds=rng.randrange(365 * 86_400))).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "serial": f"{rng.getrandbits(64):016x}",
        "side": ("left", "right")[number % 2],
        "drive": f"drive {number // 1_000}",
        "vehicle": rng.randrange(40),
        "temperature": round(rng.gauss(12, 9), 1),
        "heading": rng.randrange(360),
        "exposure": round(rng.expovariate(0.2), 3),
        "wipers": rng.random() < 0.2,
        "reviewed": rng.random() < 0.6,
        "firmware": f"4.{rng.randrange(12)}",
        "edition": edition,
    }
    annotations = [
        {
            "label": rng.choice(LABELS),
            "bbox": [round(rng.uniform(1, 300), 2) for _ in range(4)],
            "confidence": round(rng.random(), 4),
            "attributes": {"occluded": rng.random() < 0.4},
        }
        for _ in range(3)
    ]
    return {"metadata": metadata, "annotations": annotations}
