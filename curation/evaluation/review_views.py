"""The queue of likely label errors, which shows one at a time beside its suggestion."""

import json
from typing import Any

from django.http import HttpResponse
from django.utils.safestring import mark_safe

from curation.accounts.access import Access
from curation.assets.services import describe_assets
from curation.browse.overlays import OverlayRenderer
from curation.browse.palette import Palette
from curation.browse.versions import waits_for_versions
from curation.core.causes import name_change
from curation.core.pages import ProjectRequest, by_choice, project_page
from curation.evaluation import frozen, review, wording
from curation.evaluation.forms import DecisionForm, QueueForm
from curation.evaluation.links import GridLinks
from curation.evaluation.models import Evaluation
from curation.evaluation.services import get_evaluation
from curation.sets.lookup import get_set_by_slug
from scenebox.geometry import Annotation

_MAX_SHAPES = 500
_WEAK_SCORE = 0.3


@project_page(Access.READ)
@waits_for_versions
def queue(request: ProjectRequest, evaluation_id: int) -> HttpResponse:
    """Show one likely error or, if none is open from here on, what has been decided and what to do next."""
    evaluation, place = get_evaluation(request.project, evaluation_id), request.validate(QueueForm)
    query, kind = place["q"], place["kind"] or None
    keys = review.list_keys(evaluation, query, kind)
    last = review.find_error(evaluation, place["last"]) if place["last"] else None
    context = {"evaluation": evaluation, "query": query, "kind": kind, "kinds": wording.LABEL_ERROR_KINDS, "last": last}
    error = review.find_error(evaluation, place["at"]) if place["at"] else _find_next(evaluation, place)
    # Undoing concerns the error that is shown or, if that is still open, the one that was decided on last.
    decided = (each for each in (error, last) if each and each["state"] in (review.ACCEPTED, review.DISMISSED))
    if undoable := next(decided, None):
        context |= {"undoable": undoable, "reopening": json.dumps({"verdict": "reopen", "key": undoable["key"]})}
    if error is None:
        return request.render(
            "evaluation/queue_end.html",
            counts=review.count_errors(evaluation, query, kind),
            links=GridLinks.of(evaluation, query).where(kind=kind),
            earlier=place["after"] or (keys[-1] if keys else ""),
            set=get_set_by_slug(request.project, evaluation.reference.partition("@")[0]),
            **context,
        )
    keys = keys if error["key"] in keys else [error["key"]]
    index = keys.index(error["key"])
    return request.render(
        "evaluation/queue.html",
        error=error,
        title=wording.LABEL_ERROR_KINDS[error["kind"]],
        is_weak_hint=error["score"] <= _WEAK_SCORE,
        number=index + 1,
        total=len(keys),
        earlier=keys[index - 1] if index else "",
        later=keys[index + 1] if index + 1 < len(keys) else "",
        **_draw_sides(evaluation, error),
        **context,
    )


@project_page(
    Access.WRITE,
    purpose=by_choice("verdict", {"accept": "Accept a fix", "dismiss": "Dismiss a fix", "reopen": "Reopen a fix"}),
)
def decide(request: ProjectRequest, evaluation_id: int) -> HttpResponse:
    """Accept or dismiss an error and go on to the next open one, or take a dismissal back and return to that error."""
    evaluation, data = get_evaluation(request.project, evaluation_id), request.validate(DecisionForm)
    key, filters = data["key"], {"q": data["q"], "kind": data["kind"]}
    if data["verdict"] == "reopen":
        review.reopen(evaluation, key)
        return request.redirect("label-errors", evaluation.pk, at=key, **filters)
    name_change(f"Accept a suggestion of “{evaluation}”")
    (review.accept if data["verdict"] == "accept" else review.dismiss)(evaluation, key, request.caller.user)
    return request.redirect("label-errors", evaluation.pk, after=key, last=key, **filters)


def _find_next(evaluation: Evaluation, place: dict[str, Any]) -> review.LabelError | None:
    found = review.list_errors(evaluation, 1, place["q"], review.OPEN, place["kind"] or None, after=place["after"])
    return found[0] if found else None


def _draw_sides(evaluation: Evaluation, error: review.LabelError) -> dict[str, Any]:
    """Return the asset's facts, and its labels without and with the suggestion."""
    ids = [int(error["asset_id"])]
    # An open error is shown among today's labels, since another fix on the same picture may bear on it.
    [asset] = describe_assets(ids) if error["state"] == review.OPEN else frozen.read_assets(evaluation, ids)
    facts = asset["metadata"]["asset"]
    size = facts.get("width", 0), facts.get("height", 0)
    others = [
        each
        for each in asset["annotations"]
        if each["source"] == evaluation.ground_truth and each["id"] != error["annotation_id"] and "bbox" in each
    ]
    palette, sides = Palette(evaluation.project), []
    for subject in (error["annotation"], _apply_suggestion(error)):
        renderer = OverlayRenderer(palette, with_captions=True)
        highlighted = renderer.shape(subject, size, "match") if subject and "bbox" in subject else ""
        shapes = [renderer.shape(each, size, "other") for each in others[:_MAX_SHAPES]]
        colour = palette[subject["label"]] if subject else ""
        sides.append({"subject": subject, "colour": colour, "shapes": mark_safe("".join([*shapes, highlighted]))})
    return {"facts": facts, "sides": sides}


def _apply_suggestion(error: review.LabelError) -> Annotation | None:
    """Return the label as accepting would leave it, or None if it would be deleted."""
    changes = dict(error["suggestion"])
    if changes.pop("action") == "delete":
        return None
    new_label: Annotation = {"id": "", "type": "box", "source": "", "confidence": None, "attributes": {}}
    return (error["annotation"] or new_label) | changes
