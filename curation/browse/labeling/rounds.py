"""The list of rounds, a round's page, and sending."""

from django.core.paginator import Paginator
from django.http import HttpResponse

from curation.accounts.access import Access
from curation.assets.catalogue import label_sources
from curation.browse.pages import Visit, project_page
from curation.labeling import rounds
from curation.labeling.accounts import find_account
from curation.labeling.cancelling import cancel_round
from curation.labeling.models import Item, Round
from curation.labeling.polling import request_poll
from curation.labeling.progress import counts_of, find_round, items_of, rounds_of
from curation.labeling.review import Decision, start_review
from curation.labeling.saved import find_schema
from curation.query.sql import literal
from scenebox.constants import GROUND_TRUTH

_ROUNDS_PER_PAGE, _ITEMS_PER_PAGE = 20, 50
_FILTERS = {"total": "All", "to_review": "To review", **dict(Item.Verdict.choices), **dict(Item.State.choices)}


@project_page(Access.READ)
def round_list(visit: Visit) -> HttpResponse:
    page = Paginator(rounds_of(visit.project).order_by("-number"), _ROUNDS_PER_PAGE).get_page(visit.given.get("page"))
    counts = counts_of(page)
    return visit.render(
        "browse/labeling/list.html",
        page=page,
        rows=[(each, _with_returned(counts[each.pk])) for each in page],
        accounts=visit.project.vendor_accounts.order_by("name"),
        schemas=visit.project.label_schemas.order_by("name"),
    )


@project_page(Access.READ)
def round_page(visit: Visit, number: int) -> HttpResponse:
    """The whole page or, for htmx, the part that changes."""
    round_, only = find_round(visit.project, number), visit.text("only") or "total"
    counts, items = counts_of([round_])[round_.pk], items_of(round_, only).order_by("asset_id")
    return visit.render(
        f"browse/labeling/{'_round' if visit.wants('round') else 'round'}.html",
        round=round_,
        counts=_with_returned(counts),
        only=only,
        filters=[(name, title, counts[name]) for name, title in _FILTERS.items() if counts[name] or name == only],
        page=Paginator(items, _ITEMS_PER_PAGE).get_page(visit.given.get("page")),
        acceptable=items_of(round_, "to_review").filter(state__in=Item.WITH_RESULT).count(),
        next_rounds=round_.next_rounds.order_by("number"),
        is_busy=any(job and job.is_active for job in (round_.job, round_.poll_job)),
        results_query=f"labelled({literal(round_.source)})",
    )


@project_page(Access.WRITE, "GET")
def send_dialog(visit: Visit, set_id: str) -> HttpResponse:
    reference, choice = rounds.choose_from_set(visit.project, set_id)
    sources, of_rounds = label_sources(visit.project), set(visit.project.rounds.values_list("source", flat=True))
    return visit.render(
        "browse/labeling/_send.html",
        reference=reference,
        choice=choice,
        accounts=visit.project.vendor_accounts.order_by("name"),
        schemas=visit.project.label_schemas.order_by("name"),
        latest=visit.project.rounds.order_by("number").last(),
        label_sources=sources,
        targets=[name for name in dict.fromkeys([GROUND_TRUTH, *sources]) if name not in of_rounds],
    )


@project_page(Access.WRITE)
def send(visit: Visit, set_id: str) -> HttpResponse:
    chosen = find_account(visit.project, visit.text("account")), find_schema(visit.project, visit.text("schema"))
    sent = rounds.send_set(visit.caller.user, set_id, *chosen, visit.text("prelabels"), visit.text("target"))
    return _show(visit, sent)


@project_page(Access.WRITE)
def poll(visit: Visit, number: int) -> HttpResponse:
    request_poll(round_ := find_round(visit.project, number), visit.caller.user)
    return _show(visit, round_)


@project_page(Access.WRITE)
def cancel(visit: Visit, number: int) -> HttpResponse:
    return _show(visit, cancel_round(find_round(visit.project, number), visit.caller.user, "force" in visit.given))


@project_page(Access.WRITE)
def revoke_links(visit: Visit, number: int) -> HttpResponse:
    rounds.set_links_revoked(round_ := find_round(visit.project, number), visit.text("revoked") == "true")
    return _show(visit, round_)


@project_page(Access.WRITE)
def accept_all(visit: Visit, number: int) -> HttpResponse:
    job = start_review(find_round(visit.project, number), visit.caller.user, None, Decision(Item.Verdict.ACCEPTED))
    return visit.go_to("job", job.pk)


@project_page(Access.WRITE)
def resend(visit: Visit, number: int) -> HttpResponse:
    return _show(visit, rounds.resend_rejects(find_round(visit.project, number), visit.caller.user))


def _show(visit: Visit, round_: Round) -> HttpResponse:
    return visit.go_to("round", round_.number)


def _with_returned(counts: dict[str, int]) -> dict[str, int]:
    return counts | {"returned": sum(counts[state] for state in Item.RETURNED)}
