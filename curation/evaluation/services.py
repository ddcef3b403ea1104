"""Starts, finds and deletes evaluations. Bad input is refused here, before any job exists."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet

from curation.accounts import audit
from curation.accounts.models import Project
from curation.assets.revisions import current_revision
from curation.assets.store import lock_store_for_deletion
from curation.evaluation import files, frozen
from curation.evaluation.jobs import EVALUATE, count_purged, refuse_taken_name
from curation.evaluation.models import Evaluation
from curation.evaluation.outcomes import disown_queries, explain_unknown_name
from curation.formats.annotations import clean_name
from curation.jobs.models import Job
from curation.jobs.services import start_job, start_shared_job
from curation.query.services import count_assets
from curation.sets.lookup import find_set_or_version, members_query
from curation.sets.models import AssetSet, Version
from curation.sets.services import validate_label_sources
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import Conflict, IntegrityError, InvalidInput, NotFound, name_some

MAX_ASSETS = 500_000
_MAX_MAPPED_CLASSES = 100_000


def start_evaluation(
    project: Project,
    user: User | None,
    set_id: str,
    predictions: str,
    ground_truth: str = GROUND_TRUTH,
    task: str = Evaluation.Task.DETECTION,
    name: str | None = None,
    class_map: Mapping[str, str | None] | None = None,
    sigmas: Sequence[float] | None = None,
    ignore_unlabelled: bool = False,
) -> Job:
    """Start the job that evaluates a set or version. Its result has the evaluation's `id`, and its name."""
    if task not in Evaluation.Task.values:
        raise InvalidInput(f"There is no task {task[:40]!r}. The tasks are {', '.join(Evaluation.Task.values)}.")
    subject = find_set_or_version(project, set_id)
    _check_sources(subject, predictions, ground_truth)
    _check_size(subject)
    fields = {
        "task": task,
        "predictions": predictions,
        "ground_truth": ground_truth,
        "class_map": _clean_class_map(class_map or {}),
        "options": _clean_options(task, sigmas, ignore_unlabelled),
    }
    params = {
        "version" if isinstance(subject, Version) else "set": subject.pk,
        "name": _check_name(project, name) if name else "",
        "fields": fields,
    }
    title = f"Evaluate {predictions} on {subject}"
    if name:  # Only one request can have the name, so there is nothing to share.
        return start_job(EVALUATE, project, user, title, params)
    return start_shared_job(EVALUATE, project, user, title, params, current_revision(project))


def _check_sources(subject: AssetSet | Version, predictions: str, ground_truth: str) -> None:
    validate_label_sources(subject.project, [predictions, ground_truth])
    if predictions == ground_truth:
        raise InvalidInput(f"{predictions} cannot be evaluated against itself. Name the source of the predictions.")
    if isinstance(subject, Version) and ground_truth not in subject.label_sources:
        raise InvalidInput(
            f"{subject} does not hold the label source {ground_truth}. It holds: {name_some(subject.label_sources)}."
        )


def _clean_class_map(class_map: Mapping[str, str | None]) -> dict[str, str | None]:
    if len(class_map) > _MAX_MAPPED_CLASSES:
        raise InvalidInput(f"A class map takes at most {_MAX_MAPPED_CLASSES:,} classes.")
    return {
        clean_name(name, "predicted class"): None if label is None else clean_name(label, "label")
        for name, label in class_map.items()
    }


def _clean_options(task: str, sigmas: Sequence[float] | None, ignore_unlabelled: bool) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if sigmas is not None:
        if task != Evaluation.Task.KEYPOINTS or not sigmas or not all(0 < sigma <= 1 for sigma in sigmas):
            raise InvalidInput("sigmas go with the task 'keypoints': a number above 0 and up to 1 for each keypoint.")
        options["sigmas"] = list(sigmas)
    if ignore_unlabelled:
        if task != Evaluation.Task.SEMANTIC:
            raise InvalidInput("ignore_unlabelled goes with the task 'semantic'.")
        options["ignore_unlabelled"] = True
    return options


def _check_name(project: Project, name: str) -> str:
    refuse_taken_name(project, clean_name(name, "name"))
    if project.jobs.filter(kind=EVALUATE.name, state__in=Job.ACTIVE, params__name=name).exists():
        raise Conflict(f"An evaluation called {name!r} is being made now. Choose another name.")
    return name


def _check_size(subject: AssetSet | Version) -> None:
    if isinstance(subject, Version):
        count = subject.snapshot.asset_count
    else:
        count = count_assets(subject.project, members_query(subject))
    if not count:
        raise InvalidInput(f"{subject} has no assets, so there is nothing to evaluate.")
    if count > MAX_ASSETS:
        raise InvalidInput(f"{subject} has {count:,} assets. An evaluation takes {MAX_ASSETS:,}, so use a sample.")


def list_evaluations(project: Project) -> QuerySet[Evaluation]:
    """Return the project's evaluations, the newest first."""
    return project.evaluations.select_related("created_by").defer("per_class_json").order_by("-pk")


def find_evaluation(project: Project, name: str) -> Evaluation:
    if evaluation := project.evaluations.filter(name=name).first():
        return evaluation
    raise explain_unknown_name(project, name)


def get_evaluation(project: Project, evaluation_id: int) -> Evaluation:
    if evaluation := project.evaluations.filter(pk=evaluation_id).first():
        return evaluation
    raise NotFound(f"The project has no evaluation {evaluation_id}. It may have been deleted.")


def delete_evaluation(evaluation: Evaluation) -> None:
    """Delete an evaluation for good. The row goes before the files, so that a crash leaves at most unused files."""
    with transaction.atomic():
        lock_store_for_deletion(evaluation.project_id)
        if Evaluation.objects.filter(pk=evaluation.pk).delete()[0]:
            disown_queries(evaluation)
            audit.record(evaluation.project, "deleted the evaluation “{}”", evaluation.name)
        transaction.on_commit(lambda: files.delete_unused_files(evaluation), robust=True)


def update_purged_counts(project: Project) -> list[Evaluation]:
    """Count each evaluation's assets that have been deleted for good, and return the evaluations that hold any."""
    evaluations = list(list_evaluations(project))
    for evaluation in evaluations:
        with suppress(IntegrityError):  # A file that is lost holds nothing.
            evaluation.purged_count = count_purged(frozen.read_ids(evaluation))
            project.evaluations.filter(pk=evaluation.pk).update(purged_count=evaluation.purged_count)
    return [evaluation for evaluation in evaluations if evaluation.purged_count]
