"""Gives the indexed demo what a team would have made by now: tags, sets, a dashboard and two evaluated models."""

import time
from contextlib import suppress
from pathlib import Path

from django.contrib.auth.models import User
from django.db import transaction

from curation.accounts.access import Caller
from curation.accounts.models import Project
from curation.accounts.services import first_administrator
from curation.assets.catalogue import extend_classes
from curation.assets.services import describe_assets
from curation.dashboards.defaults import default_charts
from curation.dashboards.scope import Scope
from curation.dashboards.services import create_dashboard
from curation.editing.services import apply_edit, tag_edit
from curation.evaluation.services import start_evaluation
from curation.indexing.predictions import add_predictions
from curation.jobs.models import Job
from curation.query.services import matching_ids
from curation.runs.services import record_version, start_run
from curation.sets.lookup import find_set, find_version
from curation.sets.services import create_set, start_commit
from scenebox.constants import DEFAULT_PROJECT
from scenebox.errors import Conflict
from scenebox_web.demo.scenes import LABELS, VALIDATION_START, generate_scene
from scenebox_web.demo.synthetic_models import MODELS

_IMAGES = 'synthetic = true and asset.type = "image"'
_PHOTOS = f'{_IMAGES} and asset.name matches "synthetic-[0-9][0-9][0-9].jpg"'
_LONGEST_WAIT = 60


def seed_project(folder: Path) -> None:
    """Seed the default project. A marker in the demo's folder keeps this from restoring what the user deleted."""
    marker = folder / "furnished"
    if marker.exists():
        return
    project, user = Project.objects.get(name=DEFAULT_PROJECT), first_administrator()
    with suppress(Conflict):  # The user has a set of one of these names.
        _add_sets(project, user)
        _add_models(project, user)
    marker.touch()


@transaction.atomic
def _add_sets(project: Project, user: User | None) -> None:
    extend_classes(project, LABELS)
    crowded_nights = matching_ids(project, f'{_IMAGES} and light = "night" and objects() >= 4')
    apply_edit(project, crowded_nights.tolist(), tag_edit("review"))
    labelled = f'{_IMAGES} and labelled("ground_truth")'
    create_set(project, user, "Demo train", f'{labelled} and taken < "{VALIDATION_START}"')
    create_set(project, user, "Demo validation", f'{labelled} and taken >= "{VALIDATION_START}"')
    create_set(project, user, "Demo bears", f'{_IMAGES} and object(label = "bear")', live=True)
    scope = Scope("demo-train", compared_id="demo-validation")
    create_dashboard(project, user, "Train against validation", scope, default_charts(project, scope.series()[0]))


def _add_models(project: Project, user: User | None) -> None:
    """Give each synthetic model its predictions, a run on the training set, and an evaluation."""
    job = start_commit(find_set(project, "demo-train"), user, "What the synthetic models pretend to be trained on")
    scenes = {
        asset["id"]: generate_scene(int(asset["metadata"]["asset"]["name"].removesuffix(".jpg").rpartition("-")[2]))
        for asset in describe_assets(matching_ids(project, _PHOTOS).tolist())
    }
    for model in MODELS:
        predictions = {asset_id: model.predict(scene) for asset_id, scene in scenes.items()}
        add_predictions(project, model.name, predictions, run=model.name)
    if user is None or not _wait_for(job):
        return
    version = find_version(project, job.result["version"])
    for seed, model in enumerate(MODELS):
        record_version(start_run(project, Caller(user), model.name)[0], user, version, seed)
        _wait_for(job)  # The first model must be evaluated first, since a comparison's baseline is the older one.
        job = start_evaluation(project, user, "demo-validation", model.name)


def _wait_for(job: Job) -> bool:
    """Return whether the job succeeds. Behind a long queue, the demo rather goes without what depends on it."""
    deadline = time.monotonic() + _LONGEST_WAIT
    while job.is_active and time.monotonic() < deadline:
        time.sleep(0.05)
        job.refresh_from_db()
    return job.state == Job.State.SUCCEEDED
