"""Gives the indexed demo what a team would have made by now: predictions, tags, sets and a dashboard."""

import random
from contextlib import suppress
from pathlib import Path

from django.db import transaction

from curation.accounts.models import Project
from curation.accounts.services import first_administrator
from curation.assets.catalogue import extend_classes
from curation.assets.services import describe_assets
from curation.dashboards.defaults import default_charts
from curation.dashboards.scope import Scope
from curation.dashboards.services import create_dashboard
from curation.editing.services import apply_edit, tag_edit
from curation.indexing.services import add_unprobed
from curation.query.services import matching_ids
from curation.sets.services import create_set
from scenebox.constants import DEFAULT_PROJECT
from scenebox.errors import Conflict
from scenebox.geometry import Annotation
from scenebox_web.demo.scenes import LABELS

_IMAGES = 'synthetic = true and asset.type = "image"'


def seed_project(folder: Path) -> None:
    """Seed the default project. A marker in the demo's folder keeps this from restoring what the user deleted."""
    marker = folder / "furnished"
    if marker.exists():
        return
    project, user = Project.objects.get(name=DEFAULT_PROJECT), first_administrator()
    with suppress(Conflict), transaction.atomic():  # The user has a set of one of these names.
        extend_classes(project, LABELS)
        _add_predictions(project)
        apply_edit(
            project,
            matching_ids(project, f'{_IMAGES} and light = "night" and objects() >= 4').tolist(),
            tag_edit("review"),
        )
        create_set(project, user, "Demo train", f'{_IMAGES} and taken < "2025-09-15"')
        create_set(project, user, "Demo validation", f'{_IMAGES} and taken >= "2025-09-15"')
        create_set(project, user, "Demo bears", f'{_IMAGES} and object(label = "bear")', live=True)
        scope = Scope("demo-train", compared_id="demo-validation")
        create_dashboard(project, user, "Train against validation", scope, default_charts(project, scope.series()[0]))
    marker.touch()


def _add_predictions(project: Project) -> None:
    """Add predictions to every second image. No model runs: they are the true boxes with some noise."""
    rng = random.Random(0)

    def perturb(truth: Annotation) -> Annotation:
        return {
            "label": truth["label"] if rng.random() < 0.92 else rng.choice(LABELS[:3]),
            "bbox": [round(length + rng.uniform(-5, 5), 1) for length in truth["bbox"]],
            "confidence": round(rng.betavariate(4, 1.5), 2),
            "source": "synthetic_model",
        }

    records = [
        {"uri": asset["metadata"]["asset"]["uri"], "annotations": [perturb(each) for each in boxes]}
        for asset in describe_assets(matching_ids(project, _IMAGES).tolist()[::2])
        if (boxes := [each for each in asset["annotations"] if each["type"] == "box"])
    ]
    add_unprobed(project, records)
