"""One asset up close, and the edits that are made there."""

import json
from collections import Counter
from typing import Any

from django.http import HttpResponse
from django.utils.html import format_html
from django.utils.safestring import mark_safe
from django_htmx.http import trigger_client_event

from curation.accounts.access import Access
from curation.assets import playback, previews
from curation.assets.fields import OWN_KEY, spell_path
from curation.assets.ledger import class_list
from curation.assets.models import Asset
from curation.assets.services import describe_assets, find_asset
from curation.browse.fields import leaves
from curation.browse.forms import field_edit_of
from curation.browse.media import signer_for
from curation.browse.overlays import Painter, Palette, caption_of, corners_of, shape_facts
from curation.browse.pages import Visit, project_page
from curation.browse.wording import shown_value
from curation.editing import labels
from curation.editing.edits import Edit, apply_edit, tag_edit
from curation.editing.typed_values import KINDS, typed_number, typed_value
from curation.formats.clouds import POINTS_SHOWN, middle_of, view_of
from curation.query.search import picked_objects
from scenebox.errors import Conflict, QueryError, SceneBoxError
from scenebox.geometry import Annotation

_MOST_DRAWN, _MOST_LISTED, _MOST_FIELDS = 20_000, 300, 500
_BOX_FIELDS = ("x", "y", "width", "height")


@project_page(Access.READ)
def viewer(visit: Visit, asset_id: str) -> HttpResponse:
    asset = find_asset(visit.project, asset_id)
    if not visit.request.headers.get("HX-Request"):
        return visit.go_to("explore", q=f'asset.id = "{asset.pk}"', asset=asset.pk)
    context = _context(visit, asset)
    if asset.facts["type"] == "video" and "failure" not in context:
        key, signer = playback.playable_key(asset), signer_for(visit)
        context |= {"video_url": signer.stored(key) if key else signer.original(asset), "is_copy": bool(key)}
    return visit.render("browse/viewer/_viewer.html", **context)


@project_page(Access.READ)
def annotation_details(visit: Visit, asset_id: str, annotation_id: str) -> HttpResponse:
    asset = find_asset(visit.project, asset_id)
    annotations = describe_assets([asset.pk])[0]["annotations"]
    annotation = next((each for each in annotations if each["id"] == annotation_id), None)
    if annotation is None:
        raise Conflict("This annotation has been changed or deleted meanwhile.")
    return visit.render(
        "browse/viewer/_annotation.html",
        asset=asset,
        annotation=annotation,
        box=dict(zip(_BOX_FIELDS, (repr(n).removesuffix(".0") for n in annotation.get("bbox", [])), strict=False)),
        attributes=_rows(annotation["attributes"] | annotation.get("cuboid", {})),
        classes=dict.fromkeys([*class_list(visit.project)[:2_000], *(each["label"] for each in annotations[:2_000])]),
    )


@project_page(Access.WRITE)
def edit_tags(visit: Visit, asset_id: str) -> HttpResponse:
    is_removal = "remove" in visit.given
    return _edit(visit, asset_id, Edit("untag", [visit.text("remove")]) if is_removal else tag_edit(visit.text("tags")))


@project_page(Access.WRITE)
def edit_field(visit: Visit, asset_id: str) -> HttpResponse:
    return _edit(visit, asset_id, field_edit_of(visit))


@project_page(Access.WRITE)
def edit_annotation(visit: Visit, asset_id: str, annotation_id: str) -> HttpResponse:
    asset = find_asset(visit.project, asset_id)
    if "remove" in visit.given:
        deleted, place = labels.delete_annotation(asset, annotation_id)
        return _edited(visit, asset, deleted={"label": deleted["label"], "json": json.dumps(deleted), "place": place})
    box = [typed_number(visit.text(name)) for name in _BOX_FIELDS] if "x" in visit.given else None
    labels.fix_annotation(asset, annotation_id, visit.text("label"), box)
    return _edited(visit, asset)


@project_page(Access.WRITE)
def restore_annotation(visit: Visit, asset_id: str) -> HttpResponse:
    asset = find_asset(visit.project, asset_id)
    labels.restore_annotation(asset, typed_value(visit.text("annotation"), "json"), visit.number("place"))
    return _edited(visit, asset)


def _edit(visit: Visit, asset_id: str, edit: Edit) -> HttpResponse:
    asset = find_asset(visit.project, asset_id)
    apply_edit(visit.project, [asset.pk], edit)
    return _edited(visit, asset)


def _edited(visit: Visit, asset: Asset, **more: Any) -> HttpResponse:
    """Leaves the picture alone, so that the zoom and a video's place stay."""
    response = visit.render("browse/viewer/_edited.html", **_context(visit, asset), **more)
    return trigger_client_event(response, "data-changed")


def _context(visit: Visit, asset: Asset) -> dict[str, Any]:
    [found] = describe_assets([asset.pk])
    metadata, annotations, classes = found["metadata"], found["annotations"], class_list(visit.project)
    context: dict[str, Any] = {"asset": asset, "kinds": KINDS, "points_shown": POINTS_SHOWN}
    facts = asset.facts | metadata.pop(OWN_KEY)
    try:
        facts = previews.current_facts(asset) | facts
        if facts["type"] == "video":
            with previews.opened_original(asset):  # The browser reads it directly, so a change is noticed here.
                pass
    except SceneBoxError as error:
        context["failure"] = error
    try:
        picked = picked_objects(visit.project, visit.text("q"), [asset.pk])
    except QueryError:
        picked = None

    def standing(annotation: Annotation) -> str:
        return "" if picked is None else "match" if (asset.pk, annotation["id"]) in picked else "other"

    palette, ranked = Palette(classes), sorted(annotations, key=standing)
    listed = [
        {"caption": caption_of(each), "colour": palette[each["label"]], "facts": shape_facts(each)} | each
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
        "fields": _rows(metadata),
        "own_fields": _rows({name: value for name, value in facts.items() if name not in ("tags", "view")}),
    }


def _shapes(facts: dict[str, Any], annotations: list[tuple[str, Annotation]], palette: Palette) -> str:
    painter = Painter(palette, with_captions=True)
    if "width" in facts:
        # Small shapes come last, where a click reaches them.
        flat = sorted(((how, each) for how, each in annotations if "bbox" in each), key=lambda pair: -_area(pair[1]))
        return mark_safe("".join(painter.shape(each, (facts["width"], facts["height"]), how) for how, each in flat))
    cuboids = []
    for how, each in annotations:
        if "cuboid" in each:  # The browser projects the corners.
            corners = json.dumps((corners_of(each) - middle_of(facts)).tolist())
            parts = format_html('<path class="edge" data-corners="{}"/><text>{}</text>', corners, caption_of(each))
            cuboids.append(painter.group(each, how, [parts]))
    return mark_safe("".join(cuboids))


def _area(annotation: Annotation) -> float:
    return annotation["bbox"][2] * annotation["bbox"][3]


def _rows(document: dict[str, Any]) -> dict[str, Any]:
    rows = [
        {
            "name": spell_path(keys),
            "shown": value if isinstance(value, str) and value.strip() else shown_value(value),
            "typed": value if isinstance(value, str) else json.dumps(value, ensure_ascii=False),
            "kind": "text" if isinstance(value, str) else "number" if type(value) in (int, float) else "json",
        }
        for keys, value in leaves(document)
    ]
    return {"rows": rows[:_MOST_FIELDS], "unlisted": max(0, len(rows) - _MOST_FIELDS)}
