"""The job that runs a Hugging Face detector or classifier on images, and writes what it finds as predictions."""

from typing import Any

import numpy as np

from curation.accounts.access import Access, Caller
from curation.accounts.models import Project
from curation.assets.catalogue import label_sources
from curation.assets.changes import AssetChange, parse_annotations
from curation.assets.label_sources import PREDICTIONS, check_kind, claim_label_source
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.core.formatting import format_count
from curation.enrichment.extra import get_predictor
from curation.enrichment.images import find_image_ids, read_images
from curation.enrichment.services import normalize_model_name
from curation.formats.annotations import clean_name
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_shared_job
from curation.query.language.parser import literal
from curation.query.services import count_assets, matching_ids
from curation.runs.models import ModelUse
from scenebox.errors import Conflict, InvalidInput

_IMAGES_PER_CHUNK = 16
_MAX_SIDE = 2_048
"""Models shrink their input further, most detectors to at most 1,333 pixels."""


def start_predicting(
    project: Project,
    caller: Caller,
    model: str,
    query: str = "",
    label_source: str | None = None,
    min_confidence: float | None = None,
    run: str | None = None,
) -> Job:
    """Start the job. A model's first use in a project needs an administrator, as it does for embeddings."""
    model = normalize_model_name(model)
    if not (project.model_uses.filter(model=model).exists() or project.spaces.filter(model=model).exists()):
        caller.require(Access.ADMINISTER, project)
    count_assets(project, query)  # This refuses a faulty query.
    name = clean_name(model.rpartition("/")[2] if label_source is None else label_source, "label source")
    check_kind(project, name, PREDICTIONS)
    # Folders of checkpoints often have equal names, and a name that nobody chose must not replace another's work.
    last_use = _get_last_use(project, name)
    if label_source is None and name in label_sources(project) and (last_use is None or last_use.model != model):
        raise Conflict(f"The label source {name} holds other predictions. Name a label source, even that one.")
    params = {"model": model, "query": query, "label_source": name, "min_confidence": min_confidence, "run": run or ""}
    # A folder of checkpoints may change at any time.
    return start_shared_job(PREDICT, project, caller.user, f"Predict “{name}” with {model}", params, revision=None)


def _get_last_use(project: Project, label_source: str) -> ModelUse | None:
    return project.model_uses.filter(label_source=label_source).order_by("pk").last()


@job_step("plan_predicting")
def plan_predicting(lease: Lease) -> None:
    """Load the model, so that a wrong one fails before anything is written, and spawn chunks for the images."""
    project, model, name = lease.project, lease.params["model"], lease.params["label_source"]
    revision = get_predictor(model, "").revision
    ids = find_image_ids(project, lease.params["query"])
    if others := count_assets(project, lease.params["query"]) - len(ids):
        lease.problem(name, f"The model sees only images, so {format_count(others, 'other asset')} got no predictions.")
    last_use = _get_last_use(project, name)
    is_same_model = last_use is not None and (last_use.model, last_use.revision) == (model, revision)
    if len(ids) and not is_same_model and name in label_sources(project):
        earlier = matching_ids(project, f"labelled({literal(name)})")
        if count := len(np.setdiff1d(earlier, ids)):
            lease.problem(name, f"It still has another model's predictions on {format_count(count)} outside the query.")
    # Each chunk names the revision, so that all workers run the same weights.
    chunks = ({"ids": batch, "revision": revision} for batch in in_batches(ids.tolist(), _IMAGES_PER_CHUNK))
    with lease.finishing():
        if len(ids) and not is_same_model:
            project.model_uses.create(model=model, revision=revision, label_source=name)
        lease.spawn(predict_images, chunks)
        lease.progress(total=len(ids))
        lease.count(updated=0, unchanged=0, annotations=0)
        lease.conclude(label_source=name, revision=revision)


@job_step("predict_images")
def predict_images(lease: Lease) -> None:
    name, ids = lease.params["label_source"], lease.payload["ids"]
    predictor = get_predictor(lease.params["model"], lease.payload["revision"])
    found: dict[int, tuple[str, list[dict[str, Any]]]] = {}
    for properties, image in read_images(lease, ids, _MAX_SIDE):
        size = properties["width"], properties["height"]
        try:
            annotations = parse_annotations(predictor.predict(image, size, lease.params["min_confidence"]), [])
        except InvalidInput as error:
            lease.problem(properties["uri"], str(error))
        else:
            found[int(properties["id"])] = properties["sha256"], [each | {"source": name} for each in annotations]
    with lease.finishing():
        if found:
            _write_predictions(lease, found)
        lease.progress(done=len(ids))


def _write_predictions(lease: Lease, found: dict[int, tuple[str, list[dict[str, Any]]]]) -> None:
    """Write each asset's annotations, unless its file is no longer the one with that digest."""
    project, name = lease.project, lease.params["label_source"]
    claim_label_source(project, name, PREDICTIONS, lease.params["run"])  # Its kind may have changed meanwhile.
    assets = project.assets.filter(pk__in=found).select_for_update(no_key=True).order_by("pk")
    changes = []
    for asset_id, uri, current_digest in assets.values_list("pk", "uri", "metadata__asset__sha256"):
        digest, annotations = found[asset_id]
        if digest == current_digest:
            changes.append(AssetChange(uri, labels={name: annotations}))
        else:
            lease.problem(uri, "The file was replaced while the model ran. Predict again.")
    written = write_assets(project, changes)
    lease.count(updated=written.updated, unchanged=len(changes) - written.updated, annotations=written.annotations)


PREDICT = JobKind(
    "predict", phases=(plan_predicting,), spawned=(predict_images,), result_template="runs/results/predict.html"
)
