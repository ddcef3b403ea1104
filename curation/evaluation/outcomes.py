"""Stores an evaluation's objects with their outcomes, and tells the query language where they are."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from curation.accounts.models import Project
from curation.core.batching import in_batches
from curation.core.sql import copy_rows, execute, id_arrays, jsonb_text
from curation.evaluation import engine
from curation.evaluation.engine.result import Outcome, Reason
from curation.evaluation.models import Evaluation
from curation.evaluation.outcome_models import Outcomes
from curation.formats.shapes import bounding_box
from curation.query.engine import POSITION_BITS
from curation.query.language import tree
from curation.query.language.fields import suggest_names
from curation.query.language.filters import list_evaluation_names
from curation.query.language.parser import did_you_mean
from curation.sets.references import EvaluationRedirect, apply_redirect
from scenebox.errors import NotFound
from scenebox.geometry import Annotation

TABLE = Outcomes._meta.db_table
_DELETED = "(deleted) "
_MAX_NAMES_COMPARED = 5_000
_ASSETS_PER_COPY = 5_000
_TEXTS = ("error", "reason", "other_label")
_NUMBERS = ("iou", "rival_confidence", "near_confidence")


def save_outcomes(evaluation: Evaluation, result: engine.Result, images: Iterable[engine.Image]) -> None:
    """Store the objects of the scored images, which may come in any order. Call it where the evaluation is saved."""
    columns = engine.outcomes(result)
    for batch in in_batches(_encode_images(columns, images), _ASSETS_PER_COPY):
        rows = ((evaluation.pk, asset_id, text) for asset_id, text in batch)
        copy_rows(f"{TABLE} (evaluation_id, asset_id, annotations)", rows)
    for ids in id_arrays(result.asset_ids):
        # The locks make a purge wait for these rows, and so delete them. One that came first is made up for.
        execute("SELECT FROM assets_asset WHERE id = ANY(%s::bigint[]) ORDER BY id FOR KEY SHARE", [ids])
        execute(
            f"""
            DELETE FROM {TABLE} WHERE evaluation_id = %s AND asset_id = ANY(ARRAY(
                SELECT unnest(%s::bigint[]) EXCEPT SELECT id FROM assets_asset WHERE id = ANY(%s::bigint[])
            ))
            """,
            [evaluation.pk, ids, ids],
        )


def _encode_images(columns: dict[str, np.ndarray], images: Iterable[engine.Image]) -> Iterator[tuple[int, str]]:
    for image in images:
        start, stop = columns["asset_id"].searchsorted([image.id, image.id + 1])
        yield image.id, jsonb_text(_join(image, {name: each[start:stop].tolist() for name, each in columns.items()}))


def _join(image: engine.Image, columns: dict[str, list[Any]]) -> list[Annotation]:
    """Return an image's annotations with the engine's columns as further keys. Those without a value are left out."""
    objects: list[Annotation] = []
    merged: list[Annotation] = []
    sides = (image.labels or [], image.predictions or [])
    for row, (is_prediction, outcome) in enumerate(zip(columns["is_prediction"], columns["outcome"], strict=True)):
        if outcome == "tp" and not is_prediction:
            continue
        annotation = sides[is_prediction][columns["position"][row]]
        confidence = columns["confidence"][row]
        found = annotation | {"label": columns["label"][row], "outcome": outcome}
        found["confidence"] = confidence if is_prediction and not math.isnan(confidence) else None
        if outcome == "tp" or not is_prediction:
            found["truth_id"] = columns["other_id"][row] if is_prediction else annotation["id"]
        for name in _TEXTS:
            if (text := columns[name][row]) is not None:
                found[name] = text
        for name in _NUMBERS:
            if not math.isnan(number := columns[name][row]):
                found[name] = number
        (merged if found.get("reason") == "merged" else objects).append(found)
    if merged:
        _add_parts(objects, merged)
    return objects


def _add_parts(objects: list[Annotation], merged: list[Annotation]) -> None:
    """In a semantic evaluation, one object stands for all shapes of its class. Give it the others to show."""
    scored = {(each["source"], each["label"]): each for each in objects if each["outcome"] != "ignored"}
    for part in merged:
        if whole := scored.get((part["source"], part["label"])):
            shape = {key: part[key] for key in ("type", "bbox", "mask", "polygons") if key in part}
            whole.setdefault("parts", []).append(shape)
            boxes = (whole["bbox"], part["bbox"])
            whole["bbox"] = bounding_box([[x + w * far, y + h * far] for x, y, w, h in boxes for far in (0, 1)])


def to_object_ids(result: engine.Result, chosen: np.ndarray) -> np.ndarray:
    """Return the ascending ids by which queries know the stored objects that stand for a mask of the result's rows."""
    objects = result.objects
    is_found_label = ~objects.is_prediction & (objects.outcome == Outcome.TP)
    is_stored = ~is_found_label & (objects.reason != Reason.MERGED)
    is_wanted = chosen & is_stored
    is_wanted[objects.other[chosen & is_found_label]] = True
    stored_before = np.cumsum(is_stored) - is_stored
    images = objects.image[is_wanted]
    return result.asset_ids[images] << POSITION_BITS | (stored_before[is_wanted] - stored_before[result.starts[images]])


def disown_queries(evaluation: Evaluation) -> None:
    """Keep the saved queries that name a deleted evaluation from following a later one that takes its name."""
    apply_redirect(evaluation.project, EvaluationRedirect(evaluation.name, _DELETED + evaluation.name))


def find_dependants(evaluation: Evaluation) -> dict[str, list[Any]]:
    """Return the live `sets` and the `dashboards` whose queries name the evaluation."""
    project = evaluation.project
    saved: dict[str, Iterable[Any]] = {
        "sets": project.sets.listed().filter(live=True).order_by("name"),
        "dashboards": project.dashboards.order_by("name"),
    }
    return {
        kind: [each for each in rows if evaluation.name in list_evaluation_names(each.query)]
        for kind, rows in saved.items()
    }


def resolve_outcomes(project: Project, name: str) -> tree.StoredOutcomes:
    """Tell the query language where the objects of the evaluation in `in_evaluation(…)` are."""
    if row := project.evaluations.filter(name=name).values_list("pk", "created_at").first():
        return tree.StoredOutcomes(TABLE, row[0], f"{row[1]:%Y%m%d%H%M%S%f}")
    raise explain_unknown_name(project, name)


def explain_unknown_name(project: Project, name: str) -> NotFound:
    if name.startswith(_DELETED):
        return NotFound(f"The evaluation that was called {name.removeprefix(_DELETED)[:200]!r} has been deleted.")
    suggestions = suggest_names(name, search_names(project, "", _MAX_NAMES_COMPARED))
    message = f"The project has no evaluation {name[:200]!r}.{did_you_mean(suggestions)}"
    return NotFound(message, {"suggestions": suggestions})


def search_names(project: Project, text: str, limit: int) -> list[str]:
    """Return the names of the evaluations that contain the text, the newest first."""
    return list(project.evaluations.filter(name__icontains=text).order_by("-pk").values_list("name", flat=True)[:limit])
