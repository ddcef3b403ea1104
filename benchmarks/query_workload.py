"""The assets and the questions of the query benchmark. FiftyOne's script reads them too, so it imports no SceneBox."""

import random
from datetime import UTC, datetime, timedelta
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


def record(number: int, edition: int = 0) -> dict[str, Any]:
    """20 attributes and 3 annotations. Nearly every `speed`, `taken` and `serial` is distinct."""
    chance = random.Random(number << 16 | edition)
    metadata = {
        "weather": chance.choices(["clear", "cloudy", "rain", "fog", "snow"], [50, 25, 15, 5, 5])[0],
        "scene": chance.choice(["highway", "town", "suburb", "tunnel", "yard", "car park"]),
        "city": f"city {chance.randrange(5_000)}",
        "camera": {"lens": chance.choice(["wide", "narrow", "fisheye"])},
        "night": chance.random() < 0.3,
        "lanes": chance.randint(1, 6),
        "hazards": chance.sample(["glare", "ice", "works", "animal", "queue", "spray"], chance.randrange(4)),
        "speed": chance.uniform(0, 130),
        "taken": (_NEW_YEAR + timedelta(seconds=chance.randrange(365 * 86_400))).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "serial": f"{chance.getrandbits(64):016x}",
        "side": ("left", "right")[number % 2],
        "drive": f"drive {number // 1_000}",
        "vehicle": chance.randrange(40),
        "temperature": round(chance.gauss(12, 9), 1),
        "heading": chance.randrange(360),
        "exposure": round(chance.expovariate(0.2), 3),
        "wipers": chance.random() < 0.2,
        "reviewed": chance.random() < 0.6,
        "firmware": f"4.{chance.randrange(12)}",
        "edition": edition,
    }
    annotations = [
        {
            "label": chance.choice(LABELS),
            "bbox": [round(chance.uniform(1, 300), 2) for _ in range(4)],
            "confidence": round(chance.random(), 4),
            "attributes": {"occluded": chance.random() < 0.4},
        }
        for _ in range(3)
    ]
    return {"metadata": metadata, "annotations": annotations}
