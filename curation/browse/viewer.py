"""Gathers what the viewer shows of one asset: its shapes, its annotations and its fields."""

import json
from collections import Counter
from typing import Any

from django.http import HttpResponse
from django_htmx.http import trigger_client_event

from curation.accounts.access import Access
from curation.accounts.models import Project
from curation.assets import previews
from curation.assets.fields import DIGEST_FIELDS, OWN_KEY, format_path
from curation.assets.label_sources import LABELS, get_prediction_sources, list_sources_of_kind
from curation.assets.models import Asset
from curation.assets.previews import FrozenAsset
from curation.assets.signed_urls import UrlSigner
from curation.browse.fields import flatten_metadata
from curation.browse.forms import QueryForm
from curation.browse.logs import log_context
from curation.browse.outcomes import explain_outcome, list_outcome_objects, tally_objects
from curation.browse.overlays import OverlayRenderer, format_caption, highlight_class, shape_attributes, without_hidden
from curation.browse.palette import Palette
from curation.browse.versions import describe_asset
from curation.core.formatting import format_value
from curation.core.pages import ProjectRequest
from curation.core.parsing import VALUE_KINDS
from curation.core.sections import SECTIONS
from curation.formats.annotations import GEOMETRY_KEY_BY_TYPE
from curation.formats.point_clouds import MAX_POINTS_SHOWN, get_top_view
from curation.query.evaluations import find_outcome_objects
from curation.query.language.filters import get_evaluation_name, shows_predictions
from curation.query.services import find_matching_objects
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import Conflict, NotFound, QueryError, SceneBoxError
from scenebox.geometry import Annotation
from scenebox.outcomes import in_evaluation
from scenebox.videos import get_frame_number

BOX_FIELDS = ("x", "y", "width", "height")
GEOMETRY_KEYS = tuple(filter(None, GEOMETRY_KEY_BY_TYPE.values()))
_MAX_DRAWN = 20_000
_MAX_LISTED = 300
_MAX_FIELDS = 500
_UNLISTED_FACTS = ("tags", "view", "topics", "damage", *DIGEST_FIELDS)


def get_geometry(annotation: Annotation) -> dict[str, Any]:
    return {key: annotation[key] for key in GEOMETRY_KEYS if key in annotation}


def format_attribute(value: Any) -> str:
    """Return the text with which a value is edited."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def viewer_context(request: ProjectRequest, asset: Asset | FrozenAsset) -> dict[str, Any]:
    """Return the context of the viewer's templates. If the original cannot be shown, `failure` says why."""
    described = describe_asset(asset)
    metadata = described["metadata"]
    context: dict[str, Any] = {"asset": asset, "kinds": VALUE_KINDS, "points_shown": MAX_POINTS_SHOWN}
    context |= _version_context(asset)
    facts = asset.properties | metadata.pop(OWN_KEY)
    try:
        facts = previews.get_properties(asset) | facts
        if facts["type"] == "video" and isinstance(asset, Asset):
            # The browser reads a video directly, so this is the only chance to notice that it has changed.
            with previews.open_original(asset):
                pass
    except SceneBoxError as error:
        context["failure"] = error
    if "topics" in facts:
        context["log"] = log_context(facts)
        facts.pop("dropped", None)  # The list of topics says the same.

    palette = Palette(request.project)
    query = request.validate(QueryForm)["q"]
    picked = None
    prediction_sources: frozenset[str] = frozenset()
    if (objects := _picked_outcomes(request.project, query, asset.pk)) is not None:
        described["annotations"] = objects
        context |= _evaluation_context(request, get_evaluation_name(query) or "", asset.pk, objects)
    else:
        picked = _picked_annotations(request.project, query, asset)
        if isinstance(asset, Asset):
            prediction_sources = get_prediction_sources(request.project)
    are_predictions_shown = shows_predictions(query)
    annotations = without_hidden(described, frozenset() if are_predictions_shown else prediction_sources, picked)[
        "annotations"
    ]
    # The annotations that the query matches sort first, so that they survive the limits.
    ranked = [(highlight_class(picked, asset.pk, annotation), annotation) for annotation in annotations]
    ranked.sort(key=lambda pair: pair[0])
    label_counts = Counter(annotation["label"] for annotation in annotations).most_common(_MAX_LISTED)
    confidences = [annotation["confidence"] for annotation in annotations if annotation["confidence"] is not None]
    is_live = isinstance(asset, Asset) and objects is None
    if is_live and request.caller.access_to(request.project) >= Access.WRITE:
        drawn = [annotation for _, annotation in ranked[:_MAX_DRAWN]]
        context |= _editor_context(request.project, drawn, prediction_sources, palette)
    return context | {
        "facts": facts,
        "shapes": OverlayRenderer(palette, with_captions=True).shapes(facts, ranked[:_MAX_DRAWN]),
        "span": get_top_view(facts)[2],
        "annotations": [_annotation_row(annotation, palette) for _, annotation in ranked[:_MAX_LISTED]],
        "annotation_count": len(annotations),
        "prediction_count": sum(each["source"] in prediction_sources for each in described["annotations"]),
        "are_predictions_shown": are_predictions_shown,
        "undrawn": max(0, len(annotations) - _MAX_DRAWN),
        "labels": [(label, count, palette[label]) for label, count in label_counts],
        "sources": sorted(Counter(annotation["source"] for annotation in annotations).items()),
        "top_confidence": max(1, *confidences) if confidences else None,
        "fields": _field_table(metadata),
        "own_fields": _field_table({name: value for name, value in facts.items() if name not in _UNLISTED_FACTS}),
        "digests": _field_table({name: facts[name] for name in DIGEST_FIELDS if name in facts}),
    }


def annotation_context(request: ProjectRequest, asset: Asset | FrozenAsset, annotation_id: str) -> dict[str, Any]:
    """Return the context of one annotation's details, for those who cannot edit it."""
    annotations = describe_asset(asset)["annotations"]
    annotation = next((other for other in annotations if other["id"] == annotation_id), None)
    if annotation is None:
        raise Conflict("This annotation has been deleted meanwhile.")
    box = [repr(number).removesuffix(".0") for number in annotation.get("bbox", [])]
    return {
        **_version_context(asset),
        "asset": asset,
        "annotation": annotation,
        "box": dict(zip(BOX_FIELDS, box, strict=False)),
        "attributes": _field_table(annotation["attributes"] | annotation.get("cuboid", {})),
    }


def outcome_context(project: Project, evaluation: str, asset_id: int, annotation_id: str) -> dict[str, Any]:
    """Return the context of the details of one of an evaluation's objects, which cannot be edited."""
    for annotation in list_outcome_objects(project, evaluation, asset_id):
        if annotation["id"] == annotation_id:
            facts = {name: annotation[name] for name in ("confidence", "iou", "other_label")}
            return {
                "annotation": annotation,
                "explanation": explain_outcome(annotation),
                "facts": _field_table({name: value for name, value in facts.items() if value is not None}),
                "attributes": _field_table(annotation["attributes"]),
            }
    raise NotFound("The evaluation has no such object.")


def render_edited(request: ProjectRequest, asset: Asset, **context: Any) -> HttpResponse:
    """Respond to an edit with new details and shapes. The picture is left alone, so its zoom and time stay."""
    response = request.render("browse/viewer/_edited.html", **viewer_context(request, asset), **context)
    return trigger_client_event(response, "data-changed")


def list_shown_annotations(request: ProjectRequest, asset: Asset | FrozenAsset) -> list[Annotation]:
    """Return the asset's annotations, without the predictions that the grid's query neither shows nor picks."""
    query = request.validate(QueryForm)["q"]
    shows_all = isinstance(asset, FrozenAsset) or shows_predictions(query)
    hidden = frozenset() if shows_all else get_prediction_sources(request.project)
    picked = _picked_annotations(request.project, query, asset) if hidden else None
    return without_hidden(describe_asset(asset), hidden, picked)["annotations"]


def url_signer(request: ProjectRequest) -> UrlSigner:
    return UrlSigner(request.http.build_absolute_uri("/"))


def _version_context(asset: Asset | FrozenAsset) -> dict[str, Any]:
    """Return what makes the templates name an asset's version, and offer no edits."""
    return {"version": asset.version, "may_write": False} if isinstance(asset, FrozenAsset) else {}


def _editor_context(
    project: Project, annotations: list[Annotation], prediction_sources: frozenset[str], palette: Palette
) -> dict[str, Any]:
    """Return the annotations as the editor's scripts take them, and the label sources that new ones can go into."""
    records = [
        {
            **{key: annotation[key] for key in ("id", "label", "source", "type", "confidence")},
            "geometry": get_geometry(annotation),
            "attributes": {name: format_attribute(value) for name, value in annotation["attributes"].items()},
            "frame": get_frame_number(annotation),
            "colour": palette[annotation["label"]],
            "isPrediction": annotation["source"] in prediction_sources,
        }
        for annotation in annotations
    ]
    # A new label belongs beside the asset's others. Alone in another source, it would say that they are not there.
    used = {each["source"] for each in annotations if each["confidence"] is None} - prediction_sources
    return {
        "has_editor": True,
        "has_annotation_links": bool(SECTIONS["annotation"]),
        "box_fields": BOX_FIELDS,
        "records": json.dumps(records, separators=(",", ":")),
        "target_sources": dict.fromkeys([GROUND_TRUTH, *list_sources_of_kind(project, LABELS)]),
        "target_source": min(used) if used and GROUND_TRUTH not in used else GROUND_TRUTH,
    }


def _evaluation_context(request: ProjectRequest, name: str, asset_id: int, objects: list[Annotation]) -> dict[str, Any]:
    only_this = f'asset.id = "{asset_id}"'
    return {
        "evaluation": name,
        "tallies": tally_objects(objects),
        "all_outcomes_url": request.url("explore", q=f"{in_evaluation(name)} and {only_this}", asset=asset_id),
        "labels_url": request.url("explore", q=only_this, asset=asset_id),
    }


def _picked_outcomes(project: Project, query: str, asset_id: int) -> list[Annotation] | None:
    """Return the objects that the grid's query matches, if it is about an evaluation and has no mistake."""
    try:
        objects = find_outcome_objects(project, query, [asset_id])
    except QueryError:
        return None
    return None if objects is None else objects[asset_id]


def _picked_annotations(project: Project, query: str, asset: Asset | FrozenAsset) -> set[tuple[int, str]] | None:
    """Return the annotations that the grid's query matches. A query with a mistake must not block the viewer."""
    try:
        return find_matching_objects(
            project, query, [asset.pk], asset.version if isinstance(asset, FrozenAsset) else ""
        )
    except QueryError:
        return None


def _annotation_row(annotation: Annotation, palette: Palette) -> dict[str, Any]:
    return annotation | {
        "caption": format_caption(annotation),
        "colour": palette.get_colour(annotation),
        "explanation": explain_outcome(annotation) if "outcome" in annotation else "",
        "html_attributes": shape_attributes(annotation),
    }


def _field_table(document: dict[str, Any]) -> dict[str, Any]:
    """Return a row for each value, with the text to show and the text and kind that its editor starts with."""
    rows = [
        {
            "name": format_path(keys),
            "shown": value if isinstance(value, str) and value.strip() else format_value(value),
            "editable": format_attribute(value),
            "kind": _value_kind(value),
        }
        for keys, value in flatten_metadata(document)
    ]
    return {"rows": rows[:_MAX_FIELDS], "unlisted": max(0, len(rows) - _MAX_FIELDS)}


def _value_kind(value: Any) -> str:
    if isinstance(value, str):
        return "text"
    return "number" if type(value) in (int, float) else "json"
