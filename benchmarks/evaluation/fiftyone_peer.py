"""Times one evaluation with mAP in FiftyOne, in its own environment.

It takes the number of images, and the path to which it writes the result as JSON.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import fiftyone as fo

from benchmarks.evaluation.workload import HEIGHT, WIDTH, build_image


def build_detections(annotations: list[dict[str, Any]]) -> fo.Detections:
    detections = [
        fo.Detection(
            label=each["label"],
            bounding_box=[value / side for value, side in zip(each["bbox"], (WIDTH, HEIGHT) * 2, strict=True)],
            confidence=each.get("confidence"),
        )
        for each in annotations
    ]
    return fo.Detections(detections=detections)


def build_sample(number: int) -> fo.Sample:
    """Return an image without its fields, since FiftyOne's evaluation does not freeze or read them."""
    _, labels, predictions = build_image(number)
    return fo.Sample(f"/images/{number}.jpg", truth=build_detections(labels), model=build_detections(predictions))


def main() -> None:
    dataset = fo.Dataset("evaluation", overwrite=True)
    dataset.add_samples(map(build_sample, range(int(sys.argv[1]))), progress=False)
    started_at = time.perf_counter()
    # With a key, FiftyOne records each object's outcome, as SceneBox does.
    results = dataset.evaluate_detections("model", "truth", eval_key="run", compute_mAP=True, progress=False)
    report = {"AP": results.mAP(), "seconds": time.perf_counter() - started_at, "version": fo.__version__}
    Path(sys.argv[2]).write_text(json.dumps(report))


if __name__ == "__main__":
    main()
