"""X."""

from collections import Counter
from typing import Any

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpResponse
from django.utils.safestring import mark_safe

from curation.accounts.access import Access
from curation.assets.catalogue import class_list, label_sources
from curation.assets.services import find_asset
from curation.browse.overlays import OverlayRenderer, Palette
from curation.core.formatting import format_value
from curation.core.pages import ProjectRequest, project_page
from curation.jobs.models import Job
from curation.jobs.results import job_context
from curation.labeling import schemas, services
from curation.labeling.jobs import CANCEL, POLL, REVIEW, SEND
from curation.labeling.models import TO_REVIEW, Item, Round, VendorAccount
from curation.labeling.progress import count_items, find_round, get_items, get_rounds
from curation.labeling.review import Decision, ReviewCase, apply_decision, diff_annotations, get_review_cases
from curation.labeling.schemas import MAX_CLASSES, SHAPE_TYPES
from curation.labeling.vendor_session import build_webhook_url
from curation.labeling.vendors import VENDORS
from curation.query.facets import get_facets
from curation.query.language.parser import literal
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import Conflict, NotFound, SceneBoxError
from scenebox.geometry import Annotation

_ROUNDS_PER_PAGE, _ITEMS_PER_PAGE = 20, 50
_FILTERS = {"total": "All", "to_review": "To review", **dict(Item.Verdict.choices), **dict(Item.State.choices)}
_MAX_DRAWN, _MAX_LISTED = 5_000, 40


@project_page(Access.READ)
def round_list(request: ProjectRequest) -> HttpResponse:
    page = Paginator(get_rounds(request.project).order_by("-number"), _ROUNDS_PER_PAGE).get_page(
        request.data.get("page")
    )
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
    """The whole page or, for htmx, the part that changes."""
    round_, only = find_round(request.project, number), request.text("only") or "total"
    counts, items = count_items([round_])[round_.pk], get_items(round_, only).order_by("asset_id")
    return request.render(
        f"labeling/{'_round' if request.targets('round') else 'round'}.html",
        round=round_,
        counts=_add_returned_count(counts),
        only=only,
        filters=[(name, title, counts[name]) for name, title in _FILTERS.items() if counts[name] or name == only],
        page=Paginator(items, _ITEMS_PER_PAGE).get_page(request.data.get("page")),
        acceptable=get_items(round_, "to_review").filter(state__in=Item.WITH_RESULT).count(),
        next_rounds=round_.next_rounds.order_by("number"),
        is_busy=any(job and job.is_active for job in (round_.job, round_.poll_job)),
        results_query=f"labelled({literal(round_.source)})",
    )


@project_page(Access.WRITE, "GET")
def send_dialog(request: ProjectRequest, set_id: str) -> HttpResponse:
    reference, selection = services.select_assets(request.project, set_id)
    sources, round_sources = (
        label_sources(request.project),
        set(request.project.rounds.values_list("source", flat=True)),
    )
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
    chosen = (
        services.find_account(request.project, request.text("account")),
        services.find_schema(request.project, request.text("schema")),
    )
    sent = services.send_set(request.caller.user, set_id, *chosen, request.text("prelabels"), request.text("target"))
    return _redirect_to_round(request, sent)


@project_page(Access.WRITE)
def poll(request: ProjectRequest, number: int) -> HttpResponse:
    services.request_poll(round_ := find_round(request.project, number), request.caller.user)
    return _redirect_to_round(request, round_)


@project_page(Access.WRITE)
def cancel(request: ProjectRequest, number: int) -> HttpResponse:
    return _redirect_to_round(
        request,
        services.cancel_round(find_round(request.project, number), request.caller.user, "force" in request.data),
    )


@project_page(Access.WRITE)
def revoke_links(request: ProjectRequest, number: int) -> HttpResponse:
    services.set_links_revoked(round_ := find_round(request.project, number), request.text("revoked") == "true")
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
    case = _find_case(request, number, asset_id)
    item, round_ = case.item, case.round
    returned = round_.items.filter(state__in=Item.RETURNED).values_list("asset_id", flat=True)
    verdicts = [verdict for verdict in Item.Verdict.values if not case.get_blocker(verdict)]
    return request.render(
        "labeling/review.html",
        round=round_,
        item=item,
        case=case,
        facts=item.asset.properties,
        sides=_build_sides(
            case, Palette(list(dict.fromkeys(class_list(request.project) + round_.schema.shape_labels)))
        ),
        counts=count_items([round_])[round_.pk],
        earlier=returned.filter(asset_id__lt=item.asset_id).order_by("asset_id").last(),
        later=returned.filter(asset_id__gt=item.asset_id).order_by("asset_id").first(),
        verdicts=verdicts,
        blocker=case.get_blocker(Item.Verdict.ACCEPTED),
        warning=next((case.get_warning(verdict) for verdict in verdicts if verdict != item.verdict), ""),
    )


@project_page(Access.WRITE)
def decide(request: ProjectRequest, number: int, asset_id: str) -> HttpResponse:
    """The page has shown any warning, and `seen` proves that there is no newer one."""
    case = _find_case(request, number, asset_id)
    decision = Decision(request.text("verdict"), request.text("comment"), force=True)
    for reason in apply_decision(
        case.round, request.caller.user, [case.item.asset_id], decision, request.text("seen")
    ).values():
        raise Conflict(reason)
    return _redirect_to_next_item(request, case.round, after=case.item.asset_id)


def _find_case(request: ProjectRequest, number: int, asset_id: str) -> ReviewCase:
    round_ = find_round(request.project, number)
    if found := get_review_cases(round_, [find_asset(request.project, asset_id).pk]):
        return found[0]
    raise NotFound(f"{round_} has no asset {asset_id}.")


def _redirect_to_next_item(request: ProjectRequest, round_: Round, after: int) -> HttpResponse:
    waiting = round_.items.filter(TO_REVIEW).order_by("asset_id").values_list("asset_id", flat=True)
    if following := waiting.filter(asset_id__gt=after).first() or waiting.first():
        return request.redirect("review", round_.number, following)
    return request.redirect("round", round_.number)


def _build_sides(case: ReviewCase, palette: Palette) -> list[dict[str, Any]]:
    """Once it is merged, the left side still shows what the target had before."""
    is_merged = case.item.verdict == Item.Verdict.ACCEPTED and case.item.replaced
    before = (case.item.replaced or {})["annotations"] if is_merged else case.before
    after = case.before if is_merged else None if case.result is None else case.after
    gone, new = diff_annotations(before or [], after or []) if after is not None else (set(), set())
    return [_build_side(case, palette, before, gone), _build_side(case, palette, after, new)]


def _build_side(
    case: ReviewCase, palette: Palette, annotations: list[Annotation] | None, differing: set[int]
) -> dict[str, Any]:
    renderer = OverlayRenderer(palette, with_captions=True)
    size = case.item.asset.properties.get("width", 0), case.item.asset.properties.get("height", 0)
    shapes = [
        renderer.shape({"id": index} | annotation, size, "match" if index in differing else "")
        for index, annotation in enumerate((annotations or [])[:_MAX_DRAWN])
        if "bbox" in annotation
    ]
    asked = [attribute.name for attribute in case.round.schema.attributes]
    counted = Counter(
        (each["label"], each["type"], _format_attributes(each, asked), index in differing)
        for index, each in enumerate(annotations or [])
    )
    chips = [
        {"label": label, "colour": palette[label], "type": kind, "answers": answers, "differs": differs, "count": count}
        for (label, kind, answers, differs), count in sorted(counted.items(), key=lambda pair: not pair[0][-1])
    ]
    side = {"shapes": mark_safe("".join(shapes)), "chips": chips[:_MAX_LISTED], "unlisted": len(chips[_MAX_LISTED:])}
    return side | {"has_looked": annotations is not None, "count": len(annotations or []), "differing": len(differing)}


def _format_attributes(annotation: Annotation, asked: list[str]) -> str:
    values = annotation["attributes"]
    return ", ".join(f"{name}: {format_value(values[name])}" for name in asked if values.get(name, False) is not False)


@project_page(Access.ADMINISTER, "GET")
def account_dialog(request: ProjectRequest) -> HttpResponse:
    account = _find_or_build_account(request)
    context = {"account": account, "vendors": VENDORS, "own_url": request.http.build_absolute_uri("/").rstrip("/")}
    return request.render("labeling/_account.html", **context, webhook_url=account.pk and build_webhook_url(account))


@project_page(Access.ADMINISTER)
def save_account(request: ProjectRequest) -> HttpResponse:
    """It is tested at once. One that fails is saved all the same, since the vendor may only be down."""
    account = _find_or_build_account(request)
    if "remove" in request.data and account.pk:
        services.delete_account(account)
        return request.redirect("labeling")
    for name in ("name", "url", "organization", "public_url"):
        setattr(account, name, request.text(name))
    account.vendor = account.vendor or request.text("vendor")
    own_url = request.http.build_absolute_uri("/")
    return _test_and_redirect(
        request, services.save_account(account, request.text("secret"), request.text("webhook_secret"), own_url)
    )


@project_page(Access.ADMINISTER)
def test_account(request: ProjectRequest) -> HttpResponse:
    return _test_and_redirect(request, services.find_account(request.project, request.text("account")))


@project_page(Access.WRITE, "GET")
def schema_dialog(request: ProjectRequest) -> HttpResponse:
    """A new schema starts with boxes for the project's classes."""
    schema = services.find_schema(request.project, name) if (name := request.text("schema")) else None
    texts = (
        schemas.format_schema_text(schema.schema)
        if schema
        else {"box": schemas.format_names(_list_project_classes(request))}
    )
    kinds = [(kind, title, texts.get(kind, "")) for kind, title in SHAPE_TYPES.items()]
    return request.render("labeling/_schema.html", schema=schema, kinds=kinds, texts=texts)


@project_page(Access.WRITE)
def save_schema(request: ProjectRequest) -> HttpResponse:
    if "remove" in request.data:
        services.find_schema(request.project, request.text("schema")).delete()
        return request.redirect("labeling")
    name = services.clean_display_name(request.text("name"), "schema")
    if name != request.text("schema") and request.project.label_schemas.filter(name=name).exists():
        raise Conflict(f"The project has a label schema named “{name}” already.")
    services.save_schema(request.project, name, schemas.parse_schema_text(request.data))
    return request.redirect("labeling")


def _list_project_classes(request: ProjectRequest) -> list[str]:
    """The class list lacks labels that no import has declared and no version holds."""
    used = get_facets(request.project, ["object.label"], "", MAX_CLASSES)["object.label"]["values"]
    return list(dict.fromkeys([*class_list(request.project), *(each["value"] for each in used)]))[:MAX_CLASSES]


def _find_or_build_account(request: ProjectRequest) -> VendorAccount:
    name = request.text("account")
    return services.find_account(request.project, name) if name else VendorAccount(project=request.project)


def _test_and_redirect(request: ProjectRequest, account: VendorAccount) -> HttpResponse:
    try:
        messages.success(request.http, services.check_account(account))
    except SceneBoxError as error:
        messages.error(request.http, f"The account “{account}” does not work. {error}")
    return request.redirect("labeling")
