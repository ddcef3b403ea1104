"""Asks FiftyOne the query benchmark's questions, in its own environment. Writes the timings as JSON."""

import json
import sys
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import fiftyone as fo

from benchmarks.query_workload import PAGE, SIDEBAR, VALUES_PER_FACET, record

# As MongoDB filters, which can use indexes where FiftyOne's own expressions often cannot.
FILTERS = {
    "none": {},
    "rare equality": {"city": "city 4321"},
    "broad equality": {"weather": "clear"},
    "range": {"speed": {"$gte": 20, "$lt": 90}, "taken": {"$gte": datetime(2024, 4, 1)}},
    "or/not": {"$or": [{"weather": "rain"}, {"night": True}], "scene": {"$ne": "highway"}},
    "same object": {"boxes.detections": {"$elemMatch": {"label": "car", "occluded": True, "confidence": {"$gt": 0.3}}}},
}
LABEL = "boxes.detections.label"


def sample(number: int) -> fo.Sample:
    given = record(number)
    fields = given["metadata"]
    fields["taken"] = datetime.fromisoformat(fields["taken"])
    fields["camera"] = fo.DynamicEmbeddedDocument(**fields["camera"])
    boxes = [
        fo.Detection(label=box["label"], bounding_box=box["bbox"], confidence=box["confidence"], **box["attributes"])
        for box in given["annotations"]
    ]
    return fo.Sample(f"/images/{number}.jpg", boxes=fo.Detections(detections=boxes), **fields)


def dataset_of(count: int) -> fo.Dataset:
    if fo.dataset_exists("benchmark") and len(dataset := fo.load_dataset("benchmark")) == count:
        return dataset
    dataset = fo.Dataset("benchmark", persistent=True, overwrite=True)
    dataset.add_sample_field("hazards", fo.ListField, subfield=fo.StringField)
    dataset.add_samples(map(sample, range(count)), progress=False)
    dataset.add_dynamic_sample_fields()
    for field in [*SIDEBAR[:-1], LABEL]:
        dataset.create_index(field)
    return dataset


def page(view: fo.DatasetView) -> tuple[int, list[Any]]:
    """Plain documents, as its App reads them: making `Sample` objects would take longer."""
    return view.count(), list(view.limit(PAGE)._aggregate())


def sidebar(view: fo.DatasetView) -> list[Any]:
    def facet(field: str) -> fo.Aggregation:
        if field in ("speed", "taken"):
            return fo.HistogramValues(field, bins=20)
        return fo.CountValues(LABEL if field == "object.label" else field, _first=VALUES_PER_FACET, _asc=False)

    return view.aggregate(list(map(facet, SIDEBAR)))


def timings(ask: Callable[[fo.DatasetView], Any], view: fo.DatasetView, runs: int) -> list[float]:
    seconds = []
    for _ in range(runs + 1):
        started = time.perf_counter()
        ask(view)
        seconds.append(time.perf_counter() - started)
    return seconds[1:]


def main() -> None:
    count, runs = map(int, sys.argv[1:3])
    dataset = dataset_of(count)
    results = {}
    for name, conditions in FILTERS.items():
        view = dataset.match(conditions) if conditions else dataset.view()
        results[name] = {
            "matches": view.count(),
            "page": timings(page, view, runs),
            "sorted page": timings(page, view.sort_by("speed", reverse=True), runs),
            "sidebar": timings(sidebar, view, runs),
        }
    Path(sys.argv[3]).write_text(json.dumps({"version": fo.__version__, "filters": results}))


if __name__ == "__main__":
    main()
