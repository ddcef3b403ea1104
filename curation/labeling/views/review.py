"""The page that shows one result beside what it would replace."""

from collections import Counter
from typing import Any

from django.http import HttpResponse
from django.utils.safestring import mark_safe

from curation.accounts.access import Access
from curation.assets.catalogue import class_list
from curation.assets.services import find_asset
from curation.browse.overlays import OverlayRenderer, Palette
from curation.core.formatting import format_value
from curation.core.pages import ProjectRequest, project_page
from curation.labeling.merging import differences
from curation.labeling.models import TO_REVIEW, Item, Round
from curation.labeling.progress import counts_of, find_round
from curation.labeling.review import Case, Decision, cases_of, review
from scenebox.errors import Conflict, NotFound
from scenebox.geometry import Annotation

_MOST_DRAWN, _MOST_LISTED = 5_000, 40


@project_page(Access.READ)
def next_review(request: ProjectRequest, number: int) -> HttpResponse:
    return _go_on(request, find_round(request.project, number), after=0)


@project_page(Access.READ)
def review_page(request: ProjectRequest, number: int, asset_id: str) -> HttpResponse:
    case = _case(request, number, asset_id)
    item, round_ = case.item, case.round
    returned = round_.items.filter(state__in=Item.RETURNED).values_list("asset_id", flat=True)
    verdicts = [verdict for verdict in Item.Verdict.values if not case.obstacle(verdict)]
    return request.render(
        "labeling/review.html",
        round=round_,
        item=item,
        case=case,
        facts=item.asset.properties,
        sides=_sides(case, Palette(list(dict.fromkeys(class_list(request.project) + round_.schema.shape_labels)))),
        counts=counts_of([round_])[round_.pk],
        earlier=returned.filter(asset_id__lt=item.asset_id).order_by("asset_id").last(),
        later=returned.filter(asset_id__gt=item.asset_id).order_by("asset_id").first(),
        verdicts=verdicts,
        obstacle=case.obstacle(Item.Verdict.ACCEPTED),
        warning=next((case.warning(verdict) for verdict in verdicts if verdict != item.verdict), ""),
    )


@project_page(Access.WRITE)
def decide(request: ProjectRequest, number: int, asset_id: str) -> HttpResponse:
    """The page has shown any warning, and `seen` proves that there is no newer one."""
    case = _case(request, number, asset_id)
    decision = Decision(request.text("verdict"), request.text("comment"), force=True)
    for reason in review(
        case.round, request.caller.user, [case.item.asset_id], decision, request.text("seen")
    ).values():
        raise Conflict(reason)
    return _go_on(request, case.round, after=case.item.asset_id)


def _case(request: ProjectRequest, number: int, asset_id: str) -> Case:
    round_ = find_round(request.project, number)
    if found := cases_of(round_, [find_asset(request.project, asset_id).pk]):
        return found[0]
    raise NotFound(f"{round_} has no asset {asset_id}.")


def _go_on(request: ProjectRequest, round_: Round, after: int) -> HttpResponse:
    waiting = round_.items.filter(TO_REVIEW).order_by("asset_id").values_list("asset_id", flat=True)
    if following := waiting.filter(asset_id__gt=after).first() or waiting.first():
        return request.redirect("review", round_.number, following)
    return request.redirect("round", round_.number)


def _sides(case: Case, palette: Palette) -> list[dict[str, Any]]:
    """Once it is merged, the left side still shows what the target had before."""
    is_merged = case.item.verdict == Item.Verdict.ACCEPTED and case.item.replaced
    before = (case.item.replaced or {})["annotations"] if is_merged else case.before
    after = case.before if is_merged else None if case.result is None else case.after
    gone, new = differences(before or [], after or []) if after is not None else (set(), set())
    return [_side(case, palette, before, gone), _side(case, palette, after, new)]


def _side(case: Case, palette: Palette, annotations: list[Annotation] | None, differing: set[int]) -> dict[str, Any]:
    painter = OverlayRenderer(palette, with_captions=True)
    size = case.item.asset.properties.get("width", 0), case.item.asset.properties.get("height", 0)
    shapes = [
        painter.shape({"id": place} | annotation, size, "match" if place in differing else "")
        for place, annotation in enumerate((annotations or [])[:_MOST_DRAWN])
        if "bbox" in annotation
    ]
    asked = [attribute.name for attribute in case.round.schema.attributes]
    counted = Counter(
        (each["label"], each["type"], _answers(each, asked), place in differing)
        for place, each in enumerate(annotations or [])
    )
    chips = [
        {"label": label, "colour": palette[label], "type": kind, "answers": answers, "differs": differs, "count": count}
        for (label, kind, answers, differs), count in sorted(counted.items(), key=lambda pair: not pair[0][-1])
    ]
    side = {"shapes": mark_safe("".join(shapes)), "chips": chips[:_MOST_LISTED], "unlisted": len(chips[_MOST_LISTED:])}
    return side | {"has_looked": annotations is not None, "count": len(annotations or []), "differing": len(differing)}


def _answers(annotation: Annotation, asked: list[str]) -> str:
    given = annotation["attributes"]
    return ", ".join(f"{name}: {format_value(given[name])}" for name in asked if given.get(name, False) is not False)
