"""The pages for labeling rounds, their review, and the setup of accounts and schemas."""

from collections import Counter
from typing import Any

from django.contrib import messages
from django.db import transaction
from django.http import HttpResponse
from django.utils.safestring import mark_safe

from curation.accounts.access import Access
from curation.assets.catalogue import class_list, label_sources
from curation.assets.services import describe_assets, find_asset
from curation.browse.overlays import OverlayRenderer
from curation.browse.palette import Palette
from curation.browse.selection import GridSelection, clear_selection, selection_dialog
from curation.browse.tiles import Tile, TileBuilder
from curation.core.causes import name_change
from curation.core.formatting import format_value
from curation.core.pages import ProjectRequest, by_choice, by_flag, project_page
from curation.jobs.models import Job
from curation.jobs.results import job_context
from curation.labeling import forms, services
from curation.labeling.jobs import CANCEL, POLL, REVIEW, SEND
from curation.labeling.models import TO_REVIEW, Item, Round, VendorAccount
from curation.labeling.progress import count_items, find_round, get_items, get_rounds
from curation.labeling.review import Decision, ReviewCase, apply_decision, diff_annotations, get_review_cases
from curation.labeling.schemas import MAX_CLASSES, SHAPE_TYPES, format_names, format_schema_text, parse_schema_text
from curation.labeling.vendor_session import build_webhook_url
from curation.labeling.vendors import VENDORS
from curation.query.facets import get_facets
from curation.query.language.parser import literal
from curation.sets.forms import NewSetForm, get_origin
from curation.sets.services import create_set
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import Conflict, NotFound, SceneBoxError
from scenebox.geometry import Annotation

_ROUNDS_PER_PAGE = 20
_ITEMS_PER_PAGE = 60
_FILTERS = {"total": "All", "to_review": "To review", **dict(Item.Verdict.choices), **dict(Item.State.choices)}
_MAX_DRAWN = 5_000
_MAX_LISTED = 40


@project_page(Access.READ)
def round_list(request: ProjectRequest) -> HttpResponse:
    page = request.paginate(get_rounds(request.project).order_by("-number"), _ROUNDS_PER_PAGE)
    counts = count_items(page)
    return request.render(
        "labeling/list.html",
        page=page,
        rows=[(each, _add_returned_count(counts[each.pk])) for each in page],
        accounts=request.project.vendor_accounts.order_by("name"),
        schemas=request.project.label_schemas.order_by("name"),
    )


@project_page(Access.READ)
def round_page(request: ProjectRequest, number: int) -> HttpResponse:
    """Render the whole page or, for htmx, only the part that changes."""
    round_ = find_round(request.project, number)
    only = request.validate(forms.ItemFilterForm)["only"]
    counts = count_items([round_])[round_.pk]
    page = request.paginate(get_items(round_, only).order_by("asset_id"), _ITEMS_PER_PAGE)
    return request.render(
        "labeling/_round.html" if request.targets("round") else "labeling/round.html",
        round=round_,
        counts=_add_returned_count(counts),
        only=only,
        filters=[(name, title, counts[name]) for name, title in _FILTERS.items() if counts[name] or name == only],
        page=page,
        rows=_pair_with_tiles(request, round_, list(page)),
        acceptable=get_items(round_, "to_review").filter(state__in=Item.WITH_RESULT).count(),
        next_rounds=round_.next_rounds.order_by("number"),
        is_busy=any(job and job.is_active for job in (round_.job, round_.poll_job)),
        results_query=f"labelled({literal(round_.source)})",
    )


def _pair_with_tiles(request: ProjectRequest, round_: Round, items: list[Item]) -> list[tuple[Item, Tile]]:
    """Return each item with its thumbnail, on which its result is drawn."""
    builder, pairs = TileBuilder(request), []
    for item, asset in zip(items, describe_assets([item.asset_id for item in items]), strict=True):
        result = [annotation for annotation in asset["annotations"] if annotation["source"] == round_.source]
        pairs.append((item, builder.asset_tile(asset | {"annotations": result})))
    return pairs


@selection_dialog("send", "labeling/_send_selection.html")
def send_selection_context(request: ProjectRequest, selection: GridSelection) -> dict[str, Any]:
    return {}


@project_page(Access.WRITE)
def send_selection(request: ProjectRequest) -> HttpResponse:
    """Save the grid's selection as a set, and go on to the dialog that sends it."""
    name, selection = request.validate(NewSetForm)["name"], GridSelection.from_request(request)
    selection.confirm()
    with transaction.atomic():  # A selection that is too large for a round leaves no set behind.
        asset_set = create_set(
            request.project, request.caller.user, name, selection.query, origin=get_origin(selection)
        )
        return clear_selection(_render_send_dialog(request, asset_set.slug))


@project_page(Access.WRITE, "GET")
def send_dialog(request: ProjectRequest, set_id: str) -> HttpResponse:
    return _render_send_dialog(request, set_id)


def _render_send_dialog(request: ProjectRequest, set_id: str) -> HttpResponse:
    reference, selection = services.select_assets(request.project, set_id)
    sources = label_sources(request.project)
    round_sources = set(request.project.rounds.values_list("source", flat=True))
    return request.render(
        "labeling/_send.html",
        reference=reference,
        selection=selection,
        accounts=request.project.vendor_accounts.order_by("name"),
        schemas=request.project.label_schemas.order_by("name"),
        latest=request.project.rounds.order_by("number").last(),
        label_sources=sources,
        targets=[name for name in dict.fromkeys([GROUND_TRUTH, *sources]) if name not in round_sources],
    )


@project_page(Access.WRITE)
def send(request: ProjectRequest, set_id: str) -> HttpResponse:
    data = request.validate(forms.SendForm)
    account = services.find_account(request.project, data["account"])
    schema = services.find_schema(request.project, data["schema"])
    options = data["prelabels"], data["target"], data["include_abandoned"]
    round_ = services.send_set(request.caller.user, set_id, account, schema, *options)
    return _redirect_to_round(request, round_)


@project_page(Access.WRITE)
def poll(request: ProjectRequest, number: int) -> HttpResponse:
    round_ = find_round(request.project, number)
    services.request_poll(round_, request.caller.user)
    return _redirect_to_round(request, round_)


@project_page(Access.WRITE)
def cancel(request: ProjectRequest, number: int) -> HttpResponse:
    round_ = find_round(request.project, number)
    services.cancel_round(round_, request.caller.user, request.validate(forms.CancelForm)["force"])
    return _redirect_to_round(request, round_)


@project_page(Access.WRITE, purpose=by_flag("revoked", "Revoke a round's links", "Renew a round's links"))
def revoke_links(request: ProjectRequest, number: int) -> HttpResponse:
    round_ = find_round(request.project, number)
    services.set_links_revoked(round_, request.validate(forms.RevokeLinksForm)["revoked"])
    return _redirect_to_round(request, round_)


@project_page(Access.WRITE)
def accept_all(request: ProjectRequest, number: int) -> HttpResponse:
    job = services.start_review(
        find_round(request.project, number), request.caller.user, None, Decision(Item.Verdict.ACCEPTED)
    )
    return request.redirect("job", job.pk)


@project_page(Access.WRITE)
def resend(request: ProjectRequest, number: int) -> HttpResponse:
    return _redirect_to_round(
        request, services.resend_rejects(find_round(request.project, number), request.caller.user)
    )


def _redirect_to_round(request: ProjectRequest, round_: Round) -> HttpResponse:
    return request.redirect("round", round_.number)


@job_context(SEND, POLL, REVIEW, CANCEL)
def round_job_context(request: ProjectRequest, job: Job) -> dict[str, Any]:
    return {"round_number": request.project.rounds.get(pk=job.params["round"]).number}


def _add_returned_count(counts: dict[str, int]) -> dict[str, int]:
    return counts | {"returned": sum(counts[state] for state in Item.RETURNED)}


@project_page(Access.READ)
def next_review(request: ProjectRequest, number: int) -> HttpResponse:
    return _redirect_to_next_item(request, find_round(request.project, number), after=0)


@project_page(Access.READ)
def review_page(request: ProjectRequest, number: int, asset_id: str) -> HttpResponse:
    """Show one result beside the labels that it would replace."""
    case = _find_case(request, number, asset_id)
    item = case.item
    round_ = case.round
    returned_ids = round_.items.filter(state__in=Item.RETURNED).order_by("asset_id").values_list("asset_id", flat=True)
    verdicts = [verdict for verdict in Item.Verdict.values if not case.get_blocker(verdict)]
    return request.render(
        "labeling/review.html",
        round=round_,
        item=item,
        case=case,
        properties=item.asset.properties,
        sides=_build_sides(case, Palette(request.project)),
        counts=count_items([round_])[round_.pk],
        earlier=returned_ids.filter(asset_id__lt=item.asset_id).last(),
        later=returned_ids.filter(asset_id__gt=item.asset_id).first(),
        verdicts=verdicts,
        blocker=case.get_blocker(Item.Verdict.ACCEPTED),
        warning=next((case.get_warning(verdict) for verdict in verdicts if verdict != item.verdict), ""),
    )


@project_page(
    Access.WRITE, purpose=by_choice("verdict", {"accepted": "Accept a result", "rejected": "Reject a result"})
)
def decide(request: ProjectRequest, number: int, asset_id: str) -> HttpResponse:
    case = _find_case(request, number, asset_id)
    data = request.validate(forms.DecisionForm)
    # Forcing is safe, because the page has shown any warning and `seen` proves that there is no newer one.
    decision = Decision(data["verdict"], data["comment"], force=True)
    verb = "Accept" if decision.verdict == Item.Verdict.ACCEPTED else "Reject"
    name_change(f"{verb} {case.item.asset.properties['name']} of labeling round {case.round.number}")
    skipped = apply_decision(case.round, request.caller.user, [case.item.asset_id], decision, data["seen"])
    if skipped:
        raise Conflict(skipped[case.item.asset.uri])
    return _redirect_to_next_item(request, case.round, after=case.item.asset_id)


def _find_case(request: ProjectRequest, number: int, asset_id: str) -> ReviewCase:
    round_ = find_round(request.project, number)
    if found := get_review_cases(round_, [find_asset(request.project, asset_id, or_trashed=True).pk]):
        return found[0]
    raise NotFound(f"{round_} has no asset {asset_id}.")


def _redirect_to_next_item(request: ProjectRequest, round_: Round, after: int) -> HttpResponse:
    """Go to the next item that waits for review, wrapping around, or to the round if none is left."""
    waiting = round_.items.filter(TO_REVIEW).order_by("asset_id").values_list("asset_id", flat=True)
    if following := waiting.filter(asset_id__gt=after).first() or waiting.first():
        return request.redirect("review", round_.number, following)
    return request.redirect("round", round_.number)


def _build_sides(case: ReviewCase, palette: Palette) -> list[dict[str, Any]]:
    """Return the context of the review page's "Before" and "After" pictures."""
    after: list[Annotation] | None
    if case.item.verdict == Item.Verdict.ACCEPTED and case.item.replaced:
        # The result is merged already, so the target's present labels are the "After".
        before = case.item.replaced["annotations"]
        after = case.before
    else:
        before = case.before
        after = None if case.result is None else case.after
    removed, added = (set(), set()) if after is None else diff_annotations(before or [], after)
    return [_build_side(case, palette, before, removed), _build_side(case, palette, after, added)]


def _build_side(
    case: ReviewCase, palette: Palette, annotations: list[Annotation] | None, differing: set[int]
) -> dict[str, Any]:
    """Return the context of one picture. `differing` holds the indexes of the annotations to highlight."""
    is_labelled = annotations is not None
    annotations = annotations or []
    renderer = OverlayRenderer(palette, with_captions=True)
    size = case.item.asset.properties.get("width", 0), case.item.asset.properties.get("height", 0)
    shapes = [
        renderer.shape({"id": index} | annotation, size, "match" if index in differing else "")
        for index, annotation in enumerate(annotations[:_MAX_DRAWN])
        if "bbox" in annotation
    ]
    names = [attribute.name for attribute in case.round.schema.attributes]
    groups = Counter(
        (annotation["label"], annotation["type"], _format_attributes(annotation, names), index in differing)
        for index, annotation in enumerate(annotations)
    )
    chips: list[dict[str, Any]] = [
        {"label": label, "colour": palette[label], "type": kind, "answers": answers, "differs": differs, "count": count}
        for (label, kind, answers, differs), count in groups.items()
    ]
    chips.sort(key=lambda chip: not chip["differs"])
    return {
        "shapes": mark_safe("".join(shapes)),
        "chips": chips[:_MAX_LISTED],
        "unlisted": len(chips[_MAX_LISTED:]),
        "is_labelled": is_labelled,
        "count": len(annotations),
        "differing": len(differing),
    }


def _format_attributes(annotation: Annotation, names: list[str]) -> str:
    """Describe the named attributes, except those that are missing or unticked."""
    values = annotation["attributes"]
    return ", ".join(f"{name}: {format_value(values[name])}" for name in names if values.get(name, False) is not False)


@project_page(Access.ADMINISTER, "GET")
def account_dialog(request: ProjectRequest) -> HttpResponse:
    account = _find_or_build_account(request, request.validate(forms.AccountChoiceForm)["account"])
    return request.render(
        "labeling/_account.html",
        account=account,
        vendors=VENDORS,
        own_url=request.http.build_absolute_uri("/").rstrip("/"),
        webhook_url=build_webhook_url(account) if account.pk else None,
    )


@project_page(Access.ADMINISTER, purpose=by_flag("remove", "Delete a vendor account", "Save a vendor account"))
def save_account(request: ProjectRequest) -> HttpResponse:
    """Delete an account, or save and test it. One that fails the test stays saved, since the vendor may be down."""
    choice = request.validate(forms.AccountChoiceForm)
    account = _find_or_build_account(request, choice["account"])
    if choice["remove"] and account.pk:
        services.delete_account(account)
        return request.redirect("labeling")
    data = request.validate(forms.AccountForm)
    for name in ("name", "url", "organization", "public_url"):
        setattr(account, name, data[name])
    account.vendor = account.vendor or data["vendor"]
    services.save_account(account, data["secret"], data["webhook_secret"], request.http.build_absolute_uri("/"))
    return _test_and_redirect(request, account)


@project_page(Access.ADMINISTER)
def test_account(request: ProjectRequest) -> HttpResponse:
    name = request.validate(forms.AccountChoiceForm)["account"]
    return _test_and_redirect(request, services.find_account(request.project, name))


@project_page(Access.WRITE, "GET")
def schema_dialog(request: ProjectRequest) -> HttpResponse:
    """Show a schema's form. A new schema starts with boxes for the project's classes."""
    name = request.validate(forms.SchemaChoiceForm)["schema"]
    saved = services.find_schema(request.project, name) if name else None
    texts = format_schema_text(saved.schema) if saved else {"box": format_names(_list_project_classes(request))}
    kinds = [(kind, title, texts.get(kind, "")) for kind, title in SHAPE_TYPES.items()]
    return request.render("labeling/_schema.html", schema=saved, kinds=kinds, texts=texts)


@project_page(Access.WRITE, purpose=by_flag("remove", "Delete a label schema", "Save a label schema"))
def save_schema(request: ProjectRequest) -> HttpResponse:
    """Delete or save a schema. Under another name it is saved as a copy, which must not replace a third schema."""
    choice = request.validate(forms.SchemaChoiceForm)
    if choice["remove"]:
        services.delete_schema(services.find_schema(request.project, choice["schema"]))
        messages.success(request.http, f"Moved the label schema “{choice['schema']}” to the trash.")
        return request.redirect("labeling")
    data = request.validate(forms.SchemaForm)
    name = services.clean_display_name(data["name"], "schema")
    if name != choice["schema"] and request.project.label_schemas.filter(name=name).exists():
        raise Conflict(f"The project has a label schema named “{name}” already.")
    services.save_schema(request.project, name, parse_schema_text(data))
    return request.redirect("labeling")


def _list_project_classes(request: ProjectRequest) -> list[str]:
    """Return the class list, and then the labels in use that no import has declared and no version holds."""
    used = get_facets(request.project, ["object.label"], "", MAX_CLASSES)["object.label"]["values"]
    return list(dict.fromkeys([*class_list(request.project), *(each["value"] for each in used)]))[:MAX_CLASSES]


def _find_or_build_account(request: ProjectRequest, name: str) -> VendorAccount:
    return services.find_account(request.project, name) if name else VendorAccount(project=request.project)


def _test_and_redirect(request: ProjectRequest, account: VendorAccount) -> HttpResponse:
    try:
        messages.success(request.http, services.check_account(account))
    except SceneBoxError as error:
        messages.error(request.http, f"The account “{account}” does not work. {error}")
    return request.redirect("labeling")
