"""The pages for signing in, for a project's members and audit log, and for a user's own tokens."""

from django.contrib import auth, messages
from django.contrib.auth.decorators import login_not_required
from django.db.models import Q, TextField
from django.db.models.functions import Cast
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_POST, require_safe
from django_htmx.http import HttpResponseClientRedirect, HttpResponseClientRefresh

from curation.accounts import services
from curation.accounts.access import Access, Caller, signed_in_user
from curation.accounts.forms import AuditFilterForm, RoleForm, TokenForm
from curation.accounts.models import Membership
from curation.core.pages import ProjectRequest, project_page, refusal_response
from scenebox.errors import SceneBoxError

_ENTRIES_PER_PAGE = 50


@require_safe
def home(request: HttpRequest) -> HttpResponse:
    """Send the user to the grid of their oldest project."""
    project = Caller(signed_in_user(request)).projects().order_by("pk").first()
    return redirect("explore", project.name) if project else render(request, "accounts/no_project.html")


@login_not_required
@require_GET
@never_cache
def sign_in_with_link(request: HttpRequest, code: str) -> HttpResponse:
    """Sign in with a link that works once. A user who is signed in already may follow a used link."""
    if user := services.redeem_sign_in_code(code):
        auth.login(request, user, "django.contrib.auth.backends.ModelBackend")
    elif not request.user.is_authenticated:
        messages.error(request, "This sign-in link has been used or has expired.")
        return redirect("sign-in")
    return redirect("home")


@project_page(Access.READ)
def member_list(request: ProjectRequest) -> HttpResponse:
    memberships = request.project.memberships.select_related("user").order_by("user__username")
    return request.render("accounts/members.html", memberships=memberships, roles=Membership.Role.choices)


@project_page(Access.ADMINISTER)
def set_role(request: ProjectRequest) -> HttpResponse:
    services.set_role(request.project, request.caller, **request.validate(RoleForm))
    is_still_member = request.caller.projects().filter(pk=request.project.pk).exists()
    return request.redirect("members") if is_still_member else HttpResponseClientRedirect("/")


@project_page(Access.ADMINISTER, "GET")
def audit_log(request: ProjectRequest) -> HttpResponse:
    entries = request.project.audit_entries.order_by("-pk")
    search = request.validate(AuditFilterForm)["typed"]
    if search:
        matches = Q(user__icontains=search) | Q(action__icontains=search) | Q(text__icontains=search)
        entries = entries.alias(text=Cast("details", TextField())).filter(matches)
    return request.render("accounts/audit.html", page=request.paginate(entries, _ENTRIES_PER_PAGE), search=search)


@require_safe
def token_list(request: HttpRequest) -> HttpResponse:
    tokens = signed_in_user(request).api_tokens.filter(revoked=False).order_by("-pk")
    return render(request, "accounts/tokens.html", {"tokens": tokens})


@require_POST
@never_cache
def make_token(request: HttpRequest) -> HttpResponse:
    """Make a personal token, and show its secret this once."""
    user = signed_in_user(request)
    try:
        secret = services.create_personal_token(user, **TokenForm(request.POST).validated_data())
    except SceneBoxError as error:
        return refusal_response(error)
    return render(request, "accounts/_new_token.html", {"secret": secret})


@require_POST
def revoke_token(request: HttpRequest, token_id: int) -> HttpResponse:
    services.revoke_token(signed_in_user(request), token_id)
    return HttpResponseClientRefresh()
