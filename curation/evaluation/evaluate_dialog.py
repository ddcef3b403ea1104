"""Fills in the dialog that starts an evaluation: its choices, and a mapping for classes that are named differently."""

import re
from typing import Any

from curation.accounts.models import Project
from curation.assets.catalogue import class_list
from curation.assets.label_sources import LABELS, PREDICTIONS, list_sources_of_kind
from curation.browse.fields import MAX_CHOICES
from curation.editing.classes import ClassScope
from curation.evaluation import engine, wording
from curation.evaluation.jobs import EVALUATE
from curation.evaluation.services import get_evaluation, list_evaluations
from curation.jobs.models import Job
from curation.jobs.services import find_job
from curation.query.language.filters import all_of
from curation.query.language.parser import literal
from curation.query.services import count_assets
from curation.sets.lookup import members_query
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput, NotFound

Settings = dict[str, Any]
MAX_MAPPING_ROWS = 200
"""Each row sends up to three fields, and Django refuses a form with more than 1,000."""
_HELD_OUT = re.compile(r"val|test")
_KEPT_SETTINGS = ("task", "predictions", "ground_truth", "class_map", "options")


def find_evaluate_job(project: Project, job_id: int) -> Job:
    job = find_job(project, job_id)
    if job.kind != EVALUATE.name:
        raise NotFound(f"The job {job_id} is not an evaluation.")
    return job


def prepare_dialog(project: Project, asked: Settings) -> dict[str, Any]:
    """Return the dialog's choices, and the `settings` that it starts with. `asked` is from `EvaluateDialogForm`."""
    labels, predictions = (list_sources_of_kind(project, kind) for kind in (LABELS, PREDICTIONS))
    sets = dict(project.sets.listed().order_by("name").values_list("slug", "name")[:MAX_CHOICES])
    versions = project.versions.filter(asset_set__hidden=False).select_related("asset_set").order_by("-pk")
    references = sets | {str(version): str(version) for version in versions[:MAX_CHOICES]}
    # Predictions that were imported without a kind count as labels, and can be evaluated all the same.
    candidates = predictions + [name for name in labels if name != GROUND_TRUTH]
    if not (references and candidates):
        return {"has_sets": bool(references), "has_predictions": bool(candidates)}
    settings = _choose_defaults(project, sets or references, predictions or candidates) | _recall(project, asked)
    settings |= {name: asked[name] for name in ("set_id", "predictions") if asked[name]}
    settings.setdefault("task", _guess_task(project, settings["predictions"]))
    return {
        "settings": settings,
        "references": references | {settings["set_id"]: references.get(settings["set_id"], settings["set_id"])},
        "prediction_sources": list(dict.fromkeys([*candidates, settings["predictions"]])),
        "label_sources": list(dict.fromkeys([*labels, *predictions, settings["ground_truth"]])),
        "tasks": wording.TASKS,
        **compare_classes(project, settings),
    }


def _choose_defaults(project: Project, references: dict[str, str], predictions: list[str]) -> Settings:
    """Prefer the set that was evaluated last or is named like a held-out one, and the newest predictions."""
    last = list_evaluations(project).filter(reference__in=references).values_list("reference", flat=True).first()
    reference = last or next(filter(_HELD_OUT.search, references), next(iter(references)))
    newest = project.label_sources.filter(name__in=predictions).order_by("pk").values_list("name", flat=True).last()
    return {"set_id": reference, "predictions": newest or predictions[0], "ground_truth": GROUND_TRUTH, "class_map": {}}


def _recall(project: Project, asked: Settings) -> Settings:
    """Return the settings of the evaluation that is to be repeated, or of the job that failed."""
    if asked["again"]:
        earlier = get_evaluation(project, asked["again"])
        class_map = earlier.class_map | earlier.suggested_class_map
        settings = {name: getattr(earlier, name) for name in _KEPT_SETTINGS}
        return settings | {"set_id": earlier.reference, "class_map": class_map}
    if asked["job"]:
        params = find_evaluate_job(project, asked["job"]).params
        rows, pk = (project.versions, params["version"]) if "version" in params else (project.sets, params["set"])
        subject = rows.filter(pk=pk).first()
        return params["fields"] | {"name": params["name"]} | ({"set_id": str(subject)} if subject else {})
    return {}


def _guess_task(project: Project, predictions: str) -> str:
    has_shapes = count_assets(project, f'object(source = {literal(predictions)} and type != "classification")')
    return "detection" if has_shapes else "classification"


def compare_classes(project: Project, settings: Settings) -> dict[str, Any]:
    """Return how much of the set the model saw, and a row for each predicted class that needs or has a mapping."""
    members, predictions, class_map = members_query(settings["set_id"]), settings["predictions"], settings["class_map"]
    try:
        asset_count = count_assets(project, members)
        seen_count = count_assets(project, all_of(members, f"labelled({literal(predictions)})"))
        predicted = ClassScope(project, predictions, members).count_annotations()
        labelled = ClassScope(project, settings["ground_truth"], members).count_annotations()
    except (InvalidInput, NotFound) as error:
        return {"error": error}
    known = dict.fromkeys([*labelled, *class_list(project)])
    by_spelling = {engine.normalize_class_name(name): name for name in reversed(known)}
    rows = [
        {
            "name": name,
            "count": count,
            "label": class_map.get(name, by_spelling.get(engine.normalize_class_name(name))) or "",
            "is_dropped": class_map.get(name, name) is None,
        }
        for name, count in predicted.items()
        if name not in known or name in class_map
    ]
    rows.sort(key=lambda row: not (row["label"] or row["is_dropped"]))
    return {
        "asset_count": asset_count,
        "seen_count": seen_count,
        "mapping": rows[:MAX_MAPPING_ROWS],
        "unlisted": max(len(rows) - MAX_MAPPING_ROWS, 0),
        "known_classes": sorted(known) if rows else [],
    }
