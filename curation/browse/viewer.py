"""One asset up close, and the edits that are made there."""

import json
from collections import Counter
from typing import Any

from django.http import HttpResponse
from django.utils.html import format_html
from django.utils.safestring import mark_safe
from django_htmx.http import trigger_client_event

from curation.assets import previews
from curation.assets.fields import OWN_KEY, spell_path
from curation.assets.ledger import class_list
from curation.assets.links import UrlSigner
from curation.assets.models import Asset
from curation.assets.services import describe_assets
from curation.browse.fields import flatten_metadata
from curation.browse.overlays import OverlayRenderer, Palette, cuboid_corners, format_caption, shape_attributes
from curation.core.formatting import format_value
from curation.core.pages import ProjectRequest
from curation.core.parsing import VALUE_KINDS
from curation.formats.clouds import POINTS_SHOWN, middle_of, view_of
from curation.query.search import picked_objects
from scenebox.errors import QueryError, SceneBoxError
from scenebox.geometry import Annotation

_MOST_DRAWN, _MOST_LISTED, _MOST_FIELDS = 20_000, 300, 500
BOX_FIELDS = ("x", "y", "width", "height")


def render_edited(request: ProjectRequest, asset: Asset, **more: Any) -> HttpResponse:
    """Leaves the picture alone, so that the zoom and a video's place stay."""
    response = request.render("browse/viewer/_edited.html", **viewer_context(request, asset), **more)
    return trigger_client_event(response, "data-changed")


def viewer_context(request: ProjectRequest, asset: Asset) -> dict[str, Any]:
    [found] = describe_assets([asset.pk])
    metadata, annotations, classes = found["metadata"], found["annotations"], class_list(request.project)
    context: dict[str, Any] = {"asset": asset, "kinds": VALUE_KINDS, "points_shown": POINTS_SHOWN}
    facts = asset.facts | metadata.pop(OWN_KEY)
    try:
        facts = previews.current_facts(asset) | facts
        if facts["type"] == "video":
            with previews.opened_original(asset):  # The browser reads it directly, so a change is noticed here.
                pass
    except SceneBoxError as error:
        context["failure"] = error
    try:
        picked = picked_objects(request.project, request.text("q"), [asset.pk])
    except QueryError:
        picked = None

    def standing(annotation: Annotation) -> str:
        return "" if picked is None else "match" if (asset.pk, annotation["id"]) in picked else "other"

    palette, ranked = Palette(classes), sorted(annotations, key=standing)
    listed = [
        {"caption": format_caption(each), "colour": palette[each["label"]], "facts": shape_attributes(each)} | each
        for each in ranked[:_MOST_LISTED]
    ]
    label_counts = Counter(each["label"] for each in annotations).most_common(_MOST_LISTED)
    confidences = [each["confidence"] for each in annotations if each["confidence"] is not None]
    return context | {
        "facts": facts,
        "shapes": _shapes(facts, [(standing(each), each) for each in ranked[:_MOST_DRAWN]], palette),
        "span": view_of(facts)[2],
        "annotations": listed,
        "annotation_count": len(annotations),
        "undrawn": max(0, len(annotations) - _MOST_DRAWN),
        "labels": [(label, count, palette[label]) for label, count in label_counts],
        "sources": sorted(Counter(each["source"] for each in annotations).items()),
        "top_confidence": max(1, *confidences) if confidences else None,
        "fields": field_rows(metadata),
        "own_fields": field_rows({name: value for name, value in facts.items() if name not in ("tags", "view")}),
    }


def _shapes(facts: dict[str, Any], annotations: list[tuple[str, Annotation]], palette: Palette) -> str:
    painter = OverlayRenderer(palette, with_captions=True)
    if "width" in facts:
        # Small shapes come last, where a click reaches them.
        flat = sorted(((how, each) for how, each in annotations if "bbox" in each), key=lambda pair: -_area(pair[1]))
        return mark_safe("".join(painter.shape(each, (facts["width"], facts["height"]), how) for how, each in flat))
    cuboids = []
    for how, each in annotations:
        if "cuboid" in each:  # The browser projects the corners.
            corners = json.dumps((cuboid_corners(each) - middle_of(facts)).tolist())
            parts = format_html('<path class="edge" data-corners="{}"/><text>{}</text>', corners, format_caption(each))
            cuboids.append(painter.group(each, how, [parts]))
    return mark_safe("".join(cuboids))


def _area(annotation: Annotation) -> float:
    return annotation["bbox"][2] * annotation["bbox"][3]


def field_rows(document: dict[str, Any]) -> dict[str, Any]:
    rows = [
        {
            "name": spell_path(keys),
            "shown": value if isinstance(value, str) and value.strip() else format_value(value),
            "typed": value if isinstance(value, str) else json.dumps(value, ensure_ascii=False),
            "kind": "text" if isinstance(value, str) else "number" if type(value) in (int, float) else "json",
        }
        for keys, value in flatten_metadata(document)
    ]
    return {"rows": rows[:_MOST_FIELDS], "unlisted": max(0, len(rows) - _MOST_FIELDS)}


def url_signer(request: ProjectRequest) -> UrlSigner:
    return UrlSigner(request.http.build_absolute_uri("/"))
