"""The list of rounds, a round's page, and sending."""

from typing import Any

from django.core.paginator import Paginator
from django.http import HttpResponse

from curation.accounts.access import Access
from curation.assets.catalogue import label_sources
from curation.core.pages import ProjectRequest, project_page
from curation.jobs.models import Job
from curation.jobs.results import job_context
from curation.labeling import rounds
from curation.labeling.accounts import find_account
from curation.labeling.cancelling import CANCEL, cancel_round
from curation.labeling.models import Item, Round
from curation.labeling.polling import POLL, request_poll
from curation.labeling.progress import counts_of, find_round, items_of, rounds_of
from curation.labeling.review import REVIEW, Decision, start_review
from curation.labeling.saved import find_schema
from curation.labeling.sending import SEND
from curation.query.language.parser import literal
from scenebox.constants import GROUND_TRUTH

_ROUNDS_PER_PAGE, _ITEMS_PER_PAGE = 20, 50
_FILTERS = {"total": "All", "to_review": "To review", **dict(Item.Verdict.choices), **dict(Item.State.choices)}


@project_page(Access.READ)
def round_list(request: ProjectRequest) -> HttpResponse:
    page = Paginator(rounds_of(request.project).order_by("-number"), _ROUNDS_PER_PAGE).get_page(
        request.data.get("page")
    )
    counts = counts_of(page)
    return request.render(
        "labeling/list.html",
        page=page,
        rows=[(each, _with_returned(counts[each.pk])) for each in page],
        accounts=request.project.vendor_accounts.order_by("name"),
        schemas=request.project.label_schemas.order_by("name"),
    )


@project_page(Access.READ)
def round_page(request: ProjectRequest, number: int) -> HttpResponse:
    """The whole page or, for htmx, the part that changes."""
    round_, only = find_round(request.project, number), request.text("only") or "total"
    counts, items = counts_of([round_])[round_.pk], items_of(round_, only).order_by("asset_id")
    return request.render(
        f"labeling/{'_round' if request.targets('round') else 'round'}.html",
        round=round_,
        counts=_with_returned(counts),
        only=only,
        filters=[(name, title, counts[name]) for name, title in _FILTERS.items() if counts[name] or name == only],
        page=Paginator(items, _ITEMS_PER_PAGE).get_page(request.data.get("page")),
        acceptable=items_of(round_, "to_review").filter(state__in=Item.WITH_RESULT).count(),
        next_rounds=round_.next_rounds.order_by("number"),
        is_busy=any(job and job.is_active for job in (round_.job, round_.poll_job)),
        results_query=f"labelled({literal(round_.source)})",
    )


@project_page(Access.WRITE, "GET")
def send_dialog(request: ProjectRequest, set_id: str) -> HttpResponse:
    reference, choice = rounds.choose_from_set(request.project, set_id)
    sources, of_rounds = label_sources(request.project), set(request.project.rounds.values_list("source", flat=True))
    return request.render(
        "labeling/_send.html",
        reference=reference,
        choice=choice,
        accounts=request.project.vendor_accounts.order_by("name"),
        schemas=request.project.label_schemas.order_by("name"),
        latest=request.project.rounds.order_by("number").last(),
        label_sources=sources,
        targets=[name for name in dict.fromkeys([GROUND_TRUTH, *sources]) if name not in of_rounds],
    )


@project_page(Access.WRITE)
def send(request: ProjectRequest, set_id: str) -> HttpResponse:
    chosen = (
        find_account(request.project, request.text("account")),
        find_schema(request.project, request.text("schema")),
    )
    sent = rounds.send_set(request.caller.user, set_id, *chosen, request.text("prelabels"), request.text("target"))
    return _show(request, sent)


@project_page(Access.WRITE)
def poll(request: ProjectRequest, number: int) -> HttpResponse:
    request_poll(round_ := find_round(request.project, number), request.caller.user)
    return _show(request, round_)


@project_page(Access.WRITE)
def cancel(request: ProjectRequest, number: int) -> HttpResponse:
    return _show(
        request, cancel_round(find_round(request.project, number), request.caller.user, "force" in request.data)
    )


@project_page(Access.WRITE)
def revoke_links(request: ProjectRequest, number: int) -> HttpResponse:
    rounds.set_links_revoked(round_ := find_round(request.project, number), request.text("revoked") == "true")
    return _show(request, round_)


@project_page(Access.WRITE)
def accept_all(request: ProjectRequest, number: int) -> HttpResponse:
    job = start_review(find_round(request.project, number), request.caller.user, None, Decision(Item.Verdict.ACCEPTED))
    return request.redirect("job", job.pk)


@project_page(Access.WRITE)
def resend(request: ProjectRequest, number: int) -> HttpResponse:
    return _show(request, rounds.resend_rejects(find_round(request.project, number), request.caller.user))


def _show(request: ProjectRequest, round_: Round) -> HttpResponse:
    return request.redirect("round", round_.number)


def _with_returned(counts: dict[str, int]) -> dict[str, int]:
    return counts | {"returned": sum(counts[state] for state in Item.RETURNED)}


@job_context(SEND, POLL, REVIEW, CANCEL)
def round_job_context(request: ProjectRequest, job: Job) -> dict[str, Any]:
    return {"round_number": request.project.rounds.get(pk=job.params["round"]).number}
