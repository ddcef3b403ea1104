"""The job that freezes both sides of an evaluation, and scores them."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from curation.accounts.models import Project
from curation.assets.catalogue import class_list
from curation.assets.label_sources import get_prediction_sources
from curation.assets.store import lock_store
from curation.core.sql import advisory_lock, fetch_all, id_arrays
from curation.evaluation import engine, files, frozen
from curation.evaluation.capture import Capture, capture, find_replaced_assets
from curation.evaluation.label_errors import inherit_dismissals
from curation.evaluation.models import Evaluation
from curation.evaluation.outcomes import save_outcomes
from curation.evaluation.queries import objects_query
from curation.jobs.lease import Lease, job_step
from curation.jobs.registry import JobKind
from curation.query.columnar.versions import VersionNotReady
from curation.runs.overlap import find_training_overlap
from curation.runs.services import get_run_of_source
from curation.sets.lookup import get_job_set, get_job_version, members_query
from curation.sets.members import get_or_create_picked_set
from curation.sets.models import AssetSet, Version
from curation.sets.snapshots import are_stored
from scenebox import jsontext
from scenebox.errors import Conflict, InvalidInput, QueryError

MAX_ANNOTATIONS = 10_000_000
_ASSETS_PER_REPORT = 1_000


@job_step("evaluate")
def evaluate(lease: Lease) -> None:
    """Store the files first, and then everything else in one transaction. A cut-off run leaves only unused files."""
    project, params = lease.project, lease.params
    subject = get_job_version(lease) if "version" in params else get_job_set(lease)
    evaluation = Evaluation(
        project=project, reference=str(subject), created_by=lease.job.created_by, **params["fields"]
    )
    with capture(subject, evaluation.ground_truth, evaluation.predictions) as captured:
        ids, video_ids = _choose_assets(captured, evaluation)
        result = engine.evaluate(
            _follow(lease, captured.read_images(ids), len(ids)),
            evaluation.task,
            class_map=evaluation.class_map,
            classes=class_list(project),
            **evaluation.options,
        )
        lease.check()
        _write_files(evaluation, captured, result)
        _add_figures(evaluation, result)
        _add_notes(evaluation, result, subject, video_ids)
        with lease.finishing():
            advisory_lock(f"evaluation names {project.pk}")
            evaluation.name = params["name"] or _choose_name(evaluation)
            refuse_taken_name(project, evaluation.name)
            evaluation.purged_count = count_purged(result.asset_ids)
            evaluation.save()
            save_outcomes(evaluation, result, captured.read_images(result.asset_ids))
            inherit_dismissals(evaluation, result)
            lock_store(project.pk)  # Commits wait for this lock, so it is taken after the slow writes.
            if not are_stored(files.get_keys(evaluation)):
                # An equal evaluation has been deleted meanwhile, and took the files along.
                _write_files(evaluation, captured, result)
                evaluation.save(update_fields=["assets_digest", "result_digest"])
            lease.conclude(evaluation=evaluation.name, id=evaluation.pk, warnings=evaluation.warnings)
            first_queries = ["object()", objects_query(evaluation)]
            lease.spawn(fill_cache, [{"evaluation": evaluation.pk, "query": query} for query in first_queries])


@job_step("fill_cache")
def fill_cache(lease: Lease) -> None:
    """Run a first query, which converts frozen content for the query cache, so that no user has to wait for that."""
    # A worker on a machine of its own may have no room for a cache. A deleted evaluation makes the query fail.
    with suppress(OSError, QueryError):
        while evaluation := lease.project.evaluations.filter(pk=lease.payload["evaluation"]).first():
            lease.check()
            with suppress(VersionNotReady):
                frozen.select_ids(evaluation, lease.payload["query"])
                return


def refuse_taken_name(project: Project, name: str) -> None:
    if project.evaluations.filter(name=name).exists():
        raise Conflict(f"There is an evaluation called {name!r} already. Choose another name, or delete that one.")


def count_purged(ids: np.ndarray) -> int:
    """Return how many of the assets have been deleted for good."""
    statement = "SELECT count(*) FROM assets_asset WHERE id = ANY(%s::bigint[])"
    return len(ids) - sum(fetch_all(statement, [batch])[0][0] for batch in id_arrays(ids))


def _choose_assets(captured: Capture, evaluation: Evaluation) -> tuple[np.ndarray, np.ndarray]:
    """Return the ascending ids of the assets to score, and those of the videos that the task cannot take."""
    ids, is_video = captured.list_assets()
    is_video &= evaluation.task != Evaluation.Task.CLASSIFICATION
    if not len(ids):
        raise InvalidInput(f"{evaluation.reference} has no assets, so there is nothing to evaluate.")
    if is_video.all():
        raise InvalidInput(f"{evaluation.reference} has only videos. Evaluate the frames that extract_frames makes.")
    return np.sort(ids[~is_video]), ids[is_video]


def _follow(lease: Lease, images: Iterable[engine.Image], total: int) -> Iterator[engine.Image]:
    """Pass the images on while showing progress, and stop at the limit."""
    annotation_count = 0
    for done, image in enumerate(images):
        if done % _ASSETS_PER_REPORT == 0:
            lease.report(done, total)
        annotation_count += len(image.labels or ()) + len(image.predictions or ())
        if annotation_count > MAX_ANNOTATIONS:
            raise InvalidInput(
                f"An evaluation takes at most {MAX_ANNOTATIONS:,} labels and predictions. "
                "Evaluate a sample of the set, or leave out the predictions of the lowest confidence."
            )
        yield image
    lease.report(total, total)


def _write_files(evaluation: Evaluation, captured: Capture, result: engine.Result) -> None:
    evaluation.assets_digest = files.write_assets(evaluation.project_id, captured.read_batches(result.asset_ids))
    evaluation.result_digest = files.write_result(evaluation.project_id, result)


def _add_figures(evaluation: Evaluation, result: engine.Result) -> None:
    summary, counts = engine.summarize(result), engine.counts(result)
    evaluation.asset_count = summary["assets"]
    evaluation.label_count = counts["tp"] + counts["fn"]
    evaluation.prediction_count = counts["tp"] + counts["fp"]
    evaluation.metrics_json = jsontext.dumps(summary["metrics"]).decode()
    evaluation.per_class_json = jsontext.dumps(summary["per_class"]).decode()
    evaluation.classes = list(result.classes)


def _add_notes(
    evaluation: Evaluation, result: engine.Result, subject: AssetSet | Version, video_ids: np.ndarray
) -> None:
    """Record what a reader of the figures should know."""
    project = evaluation.project
    notes: list[dict[str, Any]] = [dict(note) for note in result.notes]
    for note in notes:
        if note["kind"] in result.left_out:
            note["query"] = members_query(get_or_create_picked_set(project, result.left_out[note["kind"]]))
    if len(video_ids):
        text = f"Videos are left out, since shapes are matched within one picture: {len(video_ids):,}."
        query = members_query(get_or_create_picked_set(project, video_ids))
        notes.append({"kind": "videos", "count": len(video_ids), "text": text, "query": query})
    if evaluation.ground_truth in get_prediction_sources(project):
        text = f"The labels come from {evaluation.ground_truth}, which is a source of predictions."
        notes.append({"kind": "predictions_as_labels", "count": evaluation.label_count, "text": text})
    version = subject if isinstance(subject, Version) else None
    if version and evaluation.predictions not in version.label_sources:
        notes += _note_replaced_assets(version, result.asset_ids)
    if run := get_run_of_source(project, evaluation.predictions, version):
        evaluation.run = run.name
        evaluation.overlap = find_training_overlap(run, result.asset_ids, version).as_json()
    elif version and (later := get_run_of_source(project, evaluation.predictions)):
        text = (
            f"The predictions in {version} are older than those of the run “{later}”, so the assets were not compared "
            "with its training data."
        )
        notes.append({"kind": "older_predictions", "count": evaluation.prediction_count, "text": text})
    evaluation.notes = notes
    evaluation.suggested_class_map = engine.suggest_class_map(result)


def _note_replaced_assets(version: Version, scored_ids: np.ndarray) -> list[dict[str, Any]]:
    """Return a note if today's predictions may be of other pictures than the version's labels are."""
    if not len(ids := np.intersect1d(find_replaced_assets(version), scored_ids)):
        return []
    text = (
        f"Images whose files have changed since {version} are scored with today's predictions, which may be of another "
        f"picture: {len(ids):,}."
    )
    query = members_query(get_or_create_picked_set(version.project, ids))
    return [{"kind": "replaced_images", "count": len(ids), "text": text, "query": query}]


def _choose_name(evaluation: Evaluation) -> str:
    """Return a name such as "detector-3 on val", with a number if that is taken."""
    stem = f"{evaluation.predictions} on {evaluation.reference}"
    if evaluation.task != Evaluation.Task.DETECTION:
        stem += f", {evaluation.task}"
    taken = set(evaluation.project.evaluations.filter(name__startswith=stem).values_list("name", flat=True))
    names = itertools.chain([stem], (f"{stem} ({number})" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)


EVALUATE = JobKind(
    "evaluate",
    phases=(evaluate,),
    spawned=(fill_cache,),
    retry_from_start=False,
    result_template="evaluation/results/evaluate.html",
)
