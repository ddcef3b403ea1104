"""The pages for signing in, for a user's profile and tokens, for the server's users and for a project's members."""

import functools
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.contrib import auth, messages
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.models import User
from django.contrib.auth.views import LoginView
from django.core.paginator import Paginator
from django.db.models import Prefetch
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.http.response import HttpResponseBase
from django.shortcuts import redirect, render, resolve_url
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_http_methods, require_POST, require_safe
from django_htmx.http import HttpResponseClientRedirect, HttpResponseClientRefresh

from curation.accounts import audit, invitations, passwords, services, sso, users
from curation.accounts.access import Access, Caller, signed_in_user
from curation.accounts.forms import (
    GroupRoleForm,
    InvitationForm,
    NewAccountForm,
    NewMemberForm,
    NewPasswordForm,
    OldPasswordForm,
    ProjectForm,
    RoleForm,
    TokenForm,
    UserForm,
    UserSearchForm,
)
from curation.accounts.models import Identity, Membership
from curation.core.pages import ProjectRequest, View, by_flag, project_page, refusal_response
from curation.core.slots import without_slot
from scenebox.errors import InvalidInput, PermissionDenied, SceneBoxError

_USERS_PER_PAGE = 50
_SIGN_ON_KEY = "single sign-on"


def _account_page(attempt: str, for_administrators: bool = False) -> Callable[[View], View]:
    """Show a view's errors in the form that was sent, as `project_page` does for a project's pages.

    `attempt` is what the audit log says was tried. `for_administrators` means those of the whole server.
    """

    def decorate(view: View) -> View:
        @functools.wraps(view)
        def answer(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
            audit.name_attempt(attempt)
            try:
                if for_administrators and not Caller(signed_in_user(request)).is_administrator:
                    raise PermissionDenied("Only an administrator of the whole server may do this.")
                return view(request, **arguments)
            except SceneBoxError as error:
                if request.headers.get("HX-Request"):
                    return refusal_response(error)
                raise

        return answer

    return decorate


def _go_to(request: HttpRequest, place: str, *arguments: Any) -> HttpResponse:
    """Send the whole browser window to a route or an address, also when htmx made the request."""
    url = resolve_url(place, *arguments)
    return HttpResponseClientRedirect(url) if request.headers.get("HX-Request") else redirect(url)


def _sign_in(request: HttpRequest, user: User) -> None:
    auth.login(request, user, "django.contrib.auth.backends.ModelBackend")


@require_safe
def home(request: HttpRequest) -> HttpResponse:
    """Send the user to the grid of their oldest project."""
    project = Caller(signed_in_user(request)).projects().order_by("pk").first()
    return redirect("explore", project.name) if project else render(request, "accounts/no_project.html")


@require_http_methods(["GET", "HEAD", "POST"])
@_account_page("make a project", for_administrators=True)
def new_project(request: HttpRequest) -> HttpResponse:
    if request.method != "POST":
        return render(request, "accounts/new_project.html")
    project = services.create_project(**ProjectForm(request.POST).validated_data())
    return _go_to(request, "explore", project.name)


class SignInView(LoginView):
    template_name = "accounts/sign_in.html"

    def get_context_data(self, **context: Any) -> dict[str, Any]:
        return super().get_context_data(provider=settings.SCENEBOX_OIDC, **context)


@login_not_required
@require_GET
@never_cache
def sign_in_with_link(request: HttpRequest, code: str) -> HttpResponse:
    """Sign in with a link that works once. A user who is signed in already may follow a used link."""
    if user := services.redeem_sign_in_code(code):
        _sign_in(request, user)
        if next_url := _get_next_url(request):
            return HttpResponseRedirect(next_url)
        if user.is_superuser and passwords.needs_first_password(user):
            return redirect("welcome")
    elif not request.user.is_authenticated:
        messages.error(request, "This sign-in link has been used or has expired.")
        return redirect("sign-in")
    return redirect("home")


@require_safe
def welcome(request: HttpRequest) -> HttpResponse:
    """Ask for a first password."""
    if not passwords.needs_first_password(signed_in_user(request)):
        return redirect("home")
    return render(request, "accounts/welcome.html")


@login_not_required
@require_GET
@never_cache
def start_sign_on(request: HttpRequest) -> HttpResponse:
    """Send the browser to the provider. This is a link, since the security policy lets no form leave the server."""
    return _go_to_provider(request, {"next": _get_next_url(request)})


def _get_next_url(request: HttpRequest) -> str:
    """Return the page to show after signing in. It is empty unless that is one of this server's."""
    next_url = request.GET.get("next", "")
    is_ours = next_url.startswith("/") and url_has_allowed_host_and_scheme(next_url, allowed_hosts=None)
    return next_url if is_ours else ""


@require_POST
@_account_page("switch to single sign-on")
def connect_sign_on(request: HttpRequest) -> HttpResponse:
    """Begin to switch the user's account to single sign-on."""
    _check_old_password(request)
    return _go_to_provider(request, {"connects": request.user.pk})


def _go_to_provider(request: HttpRequest, purpose: dict[str, Any]) -> HttpResponse:
    request.session[_SIGN_ON_KEY] = purpose
    try:
        with without_slot():  # A provider that hangs must not hold up other pages.
            url = sso.start(request)
    except SceneBoxError as error:
        return _report_failed_sign_on(request, request.session.pop(_SIGN_ON_KEY), error)
    return _go_to(request, url)


@login_not_required
@require_GET
@never_cache
def finish_sign_on(request: HttpRequest) -> HttpResponse:
    """Take the browser back from the provider."""
    purpose = request.session.pop(_SIGN_ON_KEY, {})
    is_connecting = request.user.is_authenticated and purpose.get("connects") == request.user.pk
    try:
        with without_slot():
            person = sso.finish(request)
        if is_connecting:
            sso.connect(user := signed_in_user(request), person)
            auth.update_session_auth_hash(request, user)
            messages.success(request, f"From now on you sign in with {sso.get_provider().name}.")
        else:
            _sign_in(request, sso.sign_in(person))
    except SceneBoxError as error:
        return _report_failed_sign_on(request, purpose, error)
    request.session.set_expiry(sso.SESSION_LIFETIME)
    return redirect("profile") if is_connecting else redirect(purpose.get("next") or "home")


def _report_failed_sign_on(request: HttpRequest, purpose: dict[str, Any], error: SceneBoxError) -> HttpResponse:
    messages.error(request, str(error))
    if "connects" in purpose:
        return _go_to(request, "profile")
    return redirect(reverse("sign-in", query={"next": purpose["next"]} if purpose.get("next") else None))


@require_safe
def profile(request: HttpRequest) -> HttpResponse:
    user = signed_in_user(request)
    context = {
        "memberships": user.memberships.filter(project__deleted_at=None).select_related("project").order_by("project"),
        "has_password": passwords.has_password(user),
        "identity": Identity.objects.filter(user=user).first(),
        "provider": settings.SCENEBOX_OIDC,
        "is_connected": sso.is_connected(user),
    }
    return render(request, "accounts/profile.html", context)


@require_POST
@_account_page("change their password")
def change_password(request: HttpRequest) -> HttpResponse:
    user = signed_in_user(request)
    is_first = not passwords.has_password(user)
    _check_old_password(request)
    passwords.change_password(user, NewPasswordForm(request.POST).validated_data()["new_password1"])
    auth.update_session_auth_hash(request, user)
    if is_first:
        messages.success(request, f"Your password is set. From now on, sign in with it as {user}.")
    else:
        messages.success(request, "Your password was changed, and your other browsers were signed out.")
    return _go_to(request, "home" if "from_welcome" in request.POST else "profile")


def _check_old_password(request: HttpRequest) -> None:
    """Raise unless the request holds the user's password, if they have one. Guesses count as wrong sign-ins do."""
    user = signed_in_user(request)
    if not passwords.has_password(user):
        return
    password = OldPasswordForm(request.POST).validated_data()["old_password"]
    if auth.authenticate(request, username=user.get_username(), password=password) == user:
        return
    # Without its flag, the middleware of django-axes does not put a whole page in the place of this message.
    if vars(request).pop("axes_locked_out", False):
        raise PermissionDenied("That was a wrong password too often. Try again in 15 minutes.")
    raise InvalidInput("That is not your current password.")


@login_not_required
@require_http_methods(["GET", "HEAD", "POST"])
@never_cache
@_account_page("use a reset link")
def reset_password(request: HttpRequest, code: str) -> HttpResponse:
    """Ask for a new password. Only sending one uses the link up, so a chat program's preview does not."""
    account = passwords.find_reset(code).user
    if request.method != "POST":
        context = {"account": account, "is_connected": Identity.objects.filter(user=account).exists()}
        return render(request, "accounts/reset_password.html", context)
    user = passwords.reset_password(code, NewPasswordForm(request.POST).validated_data()["new_password1"])
    _sign_in(request, user)
    messages.success(request, f"Your password is set. From now on, sign in with it as {user}.")
    return _go_to(request, "home")


@login_not_required
@require_http_methods(["GET", "HEAD", "POST"])
@never_cache
@_account_page("accept an invitation")
def accept_invitation(request: HttpRequest, code: str) -> HttpResponse:
    """Offer to join a project, as the user who is signed in or with a new account."""
    invitation = invitations.find_invitation(code)
    user = signed_in_user(request) if request.user.is_authenticated else None
    if request.method != "POST":
        role = invitations.find_sufficient_role(invitation, user) if user else None
        context = {"invitation": invitation, "role": role, "provider": settings.SCENEBOX_OIDC}
        return render(request, "accounts/invitation.html", context)
    if user:
        project = invitations.accept(code, user)
    else:
        form = NewAccountForm(request.POST).validated_data()
        user, project = invitations.accept_with_new_account(code, form["username"], form["new_password1"])
        _sign_in(request, user)
    return _go_to(request, "explore", project.name)


@require_safe
@_account_page("list the users", for_administrators=True)
def user_list(request: HttpRequest) -> HttpResponse:
    form = UserSearchForm(request.GET).validated_data()
    found = User.objects.filter(username__icontains=form["typed"]).select_related("identity").order_by("username")
    memberships = Membership.objects.filter(project__deleted_at=None).select_related("project").order_by("project")
    found = found.prefetch_related(Prefetch("memberships", memberships))
    page = Paginator(found, _USERS_PER_PAGE).get_page(form["page"])
    return render(request, "accounts/users.html", {"page": page, "search": form["typed"]})


@require_POST
@_account_page("change a user", for_administrators=True)
def update_user(request: HttpRequest) -> HttpResponse:
    changes = UserForm(request.POST).validated_data()
    user = users.find_user(changes.pop("username"))
    users.update_user(user, **changes)
    is_locked_out = user == request.user and not (user.is_superuser and user.is_active)
    return _go_to(request, "home") if is_locked_out else HttpResponseClientRefresh()


@require_POST
@_account_page("delete a user", for_administrators=True)
def delete_user(request: HttpRequest) -> HttpResponse:
    user = users.find_user(UserForm(request.POST).validated_data()["username"])
    messages.success(request, users.delete_user(user))
    return _go_to(request, "sign-in" if user == request.user else "users")


@require_POST
@never_cache
@_account_page("make a reset link", for_administrators=True)
def make_reset_link(request: HttpRequest) -> HttpResponse:
    user = users.find_user(UserForm(request.POST).validated_data()["username"])
    link = request.build_absolute_uri(passwords.issue_reset_link(user, signed_in_user(request)))
    return render(request, "accounts/_reset_link.html", {"account": user, "link": link})


@project_page(Access.READ)
def member_list(request: ProjectRequest) -> HttpResponse:
    project = request.project
    return request.render(
        "accounts/members.html",
        memberships=project.memberships.select_related("user").order_by("user__username"),
        invitations=invitations.open_invitations().filter(project=project).order_by("pk"),
        group_roles=project.group_roles.order_by("group"),
        roles=Membership.Role.choices,
        provider=settings.SCENEBOX_OIDC,
    )


@project_page(Access.ADMINISTER)
def add_member(request: ProjectRequest) -> HttpResponse:
    services.add_member(request.project, request.caller, **request.validate(NewMemberForm))
    return request.redirect("members")


@project_page(Access.ADMINISTER, purpose=by_flag("role", "Set a user's role", "Remove a member"))
def set_role(request: ProjectRequest) -> HttpResponse:
    form = request.validate(RoleForm)
    member = request.project.memberships.filter(user=users.find_user(form["username"]))
    was_from_groups = member.filter(from_groups=True).exists()
    services.set_role(request.project, request.caller, **form)
    if was_from_groups:
        messages.warning(request.http, f"The role of {form['username']} no longer follows their groups.")
    elif not form["role"] and (kept := member.first()):
        messages.warning(request.http, f"{form['username']} is still a member through a group, as {kept.role}.")
    return _back_to_members(request)


@project_page(Access.ADMINISTER, purpose=by_flag("role", "Set a group's role", "Remove a group"))
def set_group_role(request: ProjectRequest) -> HttpResponse:
    services.set_group_role(request.project, request.caller, **request.validate(GroupRoleForm))
    return _back_to_members(request)


def _back_to_members(request: ProjectRequest) -> HttpResponse:
    is_still_member = request.caller.projects().filter(pk=request.project.pk).exists()
    return request.redirect("members") if is_still_member else HttpResponseClientRedirect("/")


@never_cache
@project_page(Access.ADMINISTER)
def invite(request: ProjectRequest) -> HttpResponse:
    """Make an invitation, and show its link this once."""
    invitation, path = invitations.invite(request.project, request.caller.user, **request.validate(InvitationForm))
    link = request.http.build_absolute_uri(path)
    return request.render("accounts/_new_invitation.html", invitation=invitation, link=link)


@project_page(Access.ADMINISTER)
def withdraw_invitation(request: ProjectRequest, invitation_id: int) -> HttpResponse:
    invitations.withdraw(request.project, invitation_id)
    return request.redirect("members")


@require_safe
def token_list(request: HttpRequest) -> HttpResponse:
    tokens = signed_in_user(request).api_tokens.filter(revoked=False).order_by("-pk")
    return render(request, "accounts/tokens.html", {"tokens": tokens})


@require_POST
@never_cache
def make_token(request: HttpRequest) -> HttpResponse:
    """Make a personal token, and show its secret this once."""
    audit.name_attempt("make a token")
    try:
        secret = services.create_personal_token(signed_in_user(request), **TokenForm(request.POST).validated_data())
    except SceneBoxError as error:
        return refusal_response(error)
    return render(request, "accounts/_new_token.html", {"secret": secret})


@require_POST
def revoke_token(request: HttpRequest, token_id: int) -> HttpResponse:
    services.revoke_token(signed_in_user(request), token_id)
    return HttpResponseClientRefresh()
