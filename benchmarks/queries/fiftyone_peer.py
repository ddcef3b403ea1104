"""Times the query benchmark's requests in FiftyOne, in its own environment.

It takes the number of assets, the number of runs, and the path to which it writes the timings as JSON.
"""

import json
import sys
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import fiftyone as fo

from benchmarks.queries.workload import PAGE, SIDEBAR, VALUES_PER_FACET, build_record

# The filters are written for MongoDB, because FiftyOne's own expressions often cannot use an index.
FILTERS = {
    "none": {},
    "rare equality": {"city": "city 4321"},
    "broad equality": {"weather": "clear"},
    "range": {"speed": {"$gte": 20, "$lt": 90}, "taken": {"$gte": datetime(2024, 4, 1)}},
    "or/not": {"$or": [{"weather": "rain"}, {"night": True}], "scene": {"$ne": "highway"}},
    "same object": {"boxes.detections": {"$elemMatch": {"label": "car", "occluded": True, "confidence": {"$gt": 0.3}}}},
}
LABEL = "boxes.detections.label"


def build_sample(number: int) -> fo.Sample:
    record = build_record(number)
    fields = record["metadata"]
    fields["taken"] = datetime.fromisoformat(fields["taken"])
    fields["camera"] = fo.DynamicEmbeddedDocument(**fields["camera"])
    boxes = [
        fo.Detection(label=box["label"], bounding_box=box["bbox"], confidence=box["confidence"], **box["attributes"])
        for box in record["annotations"]
    ]
    return fo.Sample(f"/images/{number}.jpg", boxes=fo.Detections(detections=boxes), **fields)


def get_or_load_dataset(count: int) -> fo.Dataset:
    """Return the dataset of an earlier run, or else load a new one and index every field of the sidebar."""
    if fo.dataset_exists("benchmark"):
        dataset = fo.load_dataset("benchmark")
        if len(dataset) == count:
            return dataset
    dataset = fo.Dataset("benchmark", persistent=True, overwrite=True)
    dataset.add_sample_field("hazards", fo.ListField, subfield=fo.StringField)
    dataset.add_samples(map(build_sample, range(count)), progress=False)
    dataset.add_dynamic_sample_fields()
    for field in [*SIDEBAR[:-1], LABEL]:
        dataset.create_index(field)
    return dataset


def get_page(view: fo.DatasetView) -> tuple[int, list[Any]]:
    """Return the count and plain documents, as FiftyOne's App reads them. `Sample` objects would take longer."""
    return view.count(), list(view.limit(PAGE)._aggregate())


def get_sidebar(view: fo.DatasetView) -> list[Any]:
    def build_facet(field: str) -> fo.Aggregation:
        if field in ("speed", "taken"):
            return fo.HistogramValues(field, bins=20)
        return fo.CountValues(LABEL if field == "object.label" else field, _first=VALUES_PER_FACET, _asc=False)

    return view.aggregate(list(map(build_facet, SIDEBAR)))


def time_request(request: Callable[[fo.DatasetView], Any], view: fo.DatasetView, runs: int) -> list[float]:
    """Return the seconds of each run, after one that is not counted."""
    seconds = []
    for _ in range(runs + 1):
        started_at = time.perf_counter()
        request(view)
        seconds.append(time.perf_counter() - started_at)
    return seconds[1:]


def main() -> None:
    count, runs = map(int, sys.argv[1:3])
    dataset = get_or_load_dataset(count)
    results = {}
    for name, conditions in FILTERS.items():
        view = dataset.match(conditions) if conditions else dataset.view()
        results[name] = {
            "matches": view.count(),
            "page": time_request(get_page, view, runs),
            "sorted page": time_request(get_page, view.sort_by("speed", reverse=True), runs),
            "sidebar": time_request(get_sidebar, view, runs),
        }
    Path(sys.argv[3]).write_text(json.dumps({"version": fo.__version__, "filters": results}))


if __name__ == "__main__":
    main()
