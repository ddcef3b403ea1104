"""The pages of a project's members and its audit log, and of a user's own tokens."""

from django.core.paginator import Paginator
from django.db.models import Q, TextField
from django.db.models.functions import Cast
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST, require_safe
from django_htmx.http import HttpResponseClientRedirect, HttpResponseClientRefresh

from curation.accounts import audit, members
from curation.accounts.access import Access
from curation.accounts.admin_tools import user_of
from curation.accounts.models import Membership
from curation.browse.pages import Visit, project_page, refusal_of
from scenebox.errors import SceneBoxError

_ENTRIES_PER_PAGE = 50


@project_page(Access.READ)
def member_list(visit: Visit) -> HttpResponse:
    rows = visit.project.memberships.select_related("user").order_by("user__username")
    return visit.render("browse/team/members.html", memberships=rows, roles=Membership.Role.choices)


@project_page(Access.ADMINISTER)
def set_role(visit: Visit) -> HttpResponse:
    members.set_role(visit.project, visit.caller, visit.text("username"), visit.text("role") or None)
    is_still_in = visit.caller.projects().filter(pk=visit.project.pk).exists()
    return visit.go_to("members") if is_still_in else HttpResponseClientRedirect("/")


@project_page(Access.ADMINISTER, "GET")
def audit_log(visit: Visit) -> HttpResponse:
    entries = visit.project.audit_entries.order_by("-pk")
    if typed := visit.text("typed").strip():
        holds_it = Q(user__icontains=typed) | Q(action__icontains=typed) | Q(text__icontains=typed)
        entries = entries.alias(text=Cast("details", TextField())).filter(holds_it)
    page = Paginator(entries, _ENTRIES_PER_PAGE).get_page(visit.given.get("page"))
    return visit.render("browse/team/audit.html", page=page, typed=typed)


@require_safe
def token_list(request: HttpRequest) -> HttpResponse:
    tokens = user_of(request).api_tokens.filter(revoked=False).order_by("-pk")
    return render(request, "browse/team/tokens.html", {"tokens": tokens})


@require_POST
@never_cache
def make_token(request: HttpRequest) -> HttpResponse:
    given, days = request.POST, request.POST.get("days", "")
    lifetime = None if days == "never" else int(days) if days.isascii() and days.isdigit() and len(days) < 9 else 0
    try:
        secret = members.new_personal_token(user_of(request), given.get("name", ""), "read_only" in given, lifetime)
    except SceneBoxError as error:
        return refusal_of(error)
    audit.record(None, user_of(request), "Make a token", given.dict())
    return render(request, "browse/team/_new_token.html", {"secret": secret})


@require_POST
def revoke_token(request: HttpRequest, token_id: int) -> HttpResponse:
    token = members.revoke_token(user_of(request), token_id)
    audit.record(None, user_of(request), "Revoke a token", {"name": token.name})
    return HttpResponseClientRefresh()
