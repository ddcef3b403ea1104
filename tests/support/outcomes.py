"""Makes evaluations of synthetic scenes in the test's own process."""

import random
from contextlib import nullcontext
from unittest import mock

from curation.assets.label_sources import PREDICTIONS, claim_label_source
from curation.evaluation.services import start_evaluation
from curation.jobs import runner
from curation.jobs.scheduling import claim_chunk
from curation.sets.services import create_set
from tests.support.queries import add_records

CLASSES = ("car", "bear", 'odd "one" \\')
MODELS = ("old", "new")


def random_scene(rng):
    """Return a record with a few labels, and with what two sloppy models make of them."""
    labels = [
        {"label": rng.choice(CLASSES), "bbox": [40 * place, 5, 30, 30], "pose": rng.choice("ab"), "iou": 7}
        for place in range(rng.randrange(5))
    ]
    if rng.random() < 0.15:
        labels.append({"label": "car", "bbox": [0, 100, 200, 50], "iscrowd": 1})
    predictions = []
    for model in MODELS:
        for target in [*labels, *labels, {"label": "bear", "bbox": [0, 300, 30, 30]}]:
            if rng.random() < 0.5:
                x, *rest = target["bbox"]
                label = target["label"] if rng.random() < 0.7 else rng.choice(CLASSES)
                box = [x + rng.choice([0, 0, 2, 15]), *rest]
                predictions.append(
                    {"label": label, "bbox": box, "confidence": rng.randrange(1, 10) / 10, "source": model}
                )
    metadata = {"speed": rng.randrange(6), "weather": rng.sample(["rain", "fog", "sun"], rng.randrange(3))}
    return {"metadata": metadata, "annotations": labels + predictions, "label_sources": ["ground_truth", *MODELS]}


def add_scenes(project, records):
    """Add the records, and a static set "val" of them. Return their ids."""
    for model in MODELS:
        claim_label_source(project, model, PREDICTIONS)
    ids = add_records(project, enumerate(records))
    create_set(project, None, "val", ids=list(map(str, ids)))
    return ids


def add_random_scenes(project, count):
    rng = random.Random(0)
    return add_scenes(project, [random_scene(rng) for _ in range(count)])


def run_jobs():
    # The test's transaction has begun, and rolling it back is much quicker than flushing the database.
    with mock.patch("curation.evaluation.capture.repeatable_read", nullcontext):
        while chunk := claim_chunk():
            runner.run_chunk(chunk)


def evaluate(project, model, name=None, **options):
    job = start_evaluation(project, None, "val", model, name=name or model, **options)
    run_jobs()
    job.refresh_from_db()
    assert job.state == "succeeded", job.error
    return project.evaluations.get(pk=job.result["id"])
