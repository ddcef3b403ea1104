"""Makes projects, sets members' roles, and issues and checks tokens and sign-in links."""

import secrets
from datetime import timedelta

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.db.models import Q
from django.utils import timezone

from curation.accounts import audit, groups
from curation.accounts.access import Caller
from curation.accounts.encryption import digest
from curation.accounts.models import (
    ApiToken,
    Invitation,
    Membership,
    PasswordReset,
    Project,
    SignInLink,
    server_administrators,
)
from curation.accounts.users import find_user
from scenebox.errors import Conflict, InvalidInput, NotFound

TOKEN_PREFIX = "sbx_"
MAX_TOKENS = 100
MAX_TOKEN_DAYS = 3_650
SIGN_IN_LINK_LIFETIME = timedelta(hours=24)


def create_project(name: str) -> Project:
    project = Project(name=name)
    try:
        project.clean_fields()
        with transaction.atomic():
            project.save()
            audit.record(project, "made the project {}", project.name)
    except ValidationError as error:
        raise InvalidInput(f"{name[:120]!r} cannot name a project. {error.messages[0]}") from None
    except IntegrityError:
        raise Conflict(f"The project {name!r} exists already.") from None
    return project


@transaction.atomic
def add_member(project: Project, caller: Caller, username: str, role: str) -> None:
    """Add a user to the project. One who is a member already keeps their role, and the call says so."""
    user = find_user(username)
    audit.name_attempt("add {} to the project", user)
    project.lock_members()
    if member := project.memberships.filter(user=user).first():
        raise Conflict(f"{user} is a member already, as {member.role}. Change the role in the list.")
    set_role(project, caller, username, role)


@transaction.atomic
def set_role(project: Project, caller: Caller, username: str, role: str | None) -> None:
    """Give a user a role in the project. None takes it away, which leaves them any role that their groups have."""
    _check_role(role)
    user = find_user(username)
    if role:
        audit.name_attempt("give {} the role {}", user, role)
    else:
        audit.name_attempt("remove {} from the project", user)
    project.lock_members()
    member = project.memberships.filter(user=user).first()
    if role:
        project.memberships.update_or_create(user=user, defaults={"role": role, "from_groups": False})
        if member is None:
            audit.record(project, "added {} to the project as {}", user, role)
        elif member.role == role:
            audit.record(project, "confirmed the role of {} as {}", user, role)
        else:
            audit.record(project, "changed the role of {} from {} to {}", user, member.role, role)
    elif member and member.from_groups:
        raise Conflict(f"{user} is a member through a group. Take them out of it at the provider, or remove the group.")
    elif member:
        member.delete()
        audit.record(project, "removed {} from the project", user, action="Remove a member")
        groups.apply_group_roles(project, User.objects.filter(pk=user.pk))
    _check_project_keeps_administrator(project, caller)


@transaction.atomic
def set_group_role(project: Project, caller: Caller, group: str, role: str | None) -> None:
    """Give the members of a group at the provider a role in the project, at once. None takes it away."""
    _check_role(role)
    project.lock_members()
    if role:
        audit.name_attempt("give the group “{}” the role {}", group, role)
        project.group_roles.update_or_create(group=group, defaults={"role": role})
        audit.record(project, "gave the group “{}” the role {}", group, role)
    else:
        audit.name_attempt("remove the group “{}” from the project", group)
        if not project.group_roles.filter(group=group).delete()[0]:
            raise NotFound(f"The group {group!r} has no role in the project.")
        audit.record(project, "removed the group “{}” from the project", group, action="Remove a group")
    groups.apply_group_roles(project, User.objects.filter(identity__groups__contains=[group]))
    _check_project_keeps_administrator(project, caller)


def _check_role(role: str | None) -> None:
    if role is not None and role not in Membership.Role.values:
        raise InvalidInput(f"The role must be one of {', '.join(Membership.Role.values)}.")


def _check_project_keeps_administrator(project: Project, caller: Caller) -> None:
    """Raise if the project has no administrator left. The server's may leave it so, since they can still reach it."""
    administrators = project.memberships.filter(role=Membership.Role.ADMINISTRATOR, user__is_active=True)
    if not (caller.is_administrator or administrators.exists()):
        raise Conflict("The project would be left without an administrator. Make somebody else one first.")


def first_administrator() -> User | None:
    return server_administrators().first()


@transaction.atomic
def issue_token(token: ApiToken) -> str:
    """Save the token and return its secret, which cannot be recovered afterwards."""
    secret = TOKEN_PREFIX + secrets.token_urlsafe(32)
    token.digest, token.start = digest(secret), secret[:10]
    token.save()
    audit.record_token(token, "made")
    return secret


def find_token(secret: str) -> ApiToken | None:
    """Return the token with this secret, unless it has expired, is revoked or belongs to an inactive user."""
    unexpired = Q(expires_at=None) | Q(expires_at__gt=timezone.now())
    tokens = ApiToken.objects.filter(unexpired, digest=digest(secret), revoked=False, user__is_active=True)
    return tokens.select_related("user").first()


def create_personal_token(user: User, name: str, read_only: bool, days: int | None) -> str:
    """Make a token that lasts `days`, or for ever with None, and return its secret."""
    name = name.strip()
    if not name or len(name) > 100 or not name.isprintable():
        raise InvalidInput("Name the token with up to 100 characters.")
    if days is not None and not 1 <= days <= MAX_TOKEN_DAYS:
        raise InvalidInput(f"A token lasts from 1 to {MAX_TOKEN_DAYS:,} days, or for ever.")
    if user.api_tokens.filter(revoked=False).count() >= MAX_TOKENS:
        raise Conflict(f"You have {MAX_TOKENS} tokens. Revoke one first.")
    expires_at = None if days is None else timezone.now() + timedelta(days=days)
    return issue_token(ApiToken(user=user, name=name, read_only=read_only, expires_at=expires_at))


@transaction.atomic
def revoke_token(user: User, token_id: int) -> ApiToken:
    if (token := user.api_tokens.filter(pk=token_id).first()) is None:
        raise NotFound(f"You have no token {token_id}.")
    token.revoked = True
    token.save(update_fields=["revoked"])
    audit.record_token(token, "revoked")
    return token


@transaction.atomic
def issue_sign_in_code(user: User) -> str:
    """Return the secret part of a new sign-in link."""
    delete_expired_links()
    code = secrets.token_urlsafe(32)
    SignInLink.objects.create(user=user, digest=digest(code), expires_at=timezone.now() + SIGN_IN_LINK_LIFETIME)
    audit.record(None, "made a sign-in link for {}", user, action="Make a sign-in link")
    return code


@transaction.atomic
def redeem_sign_in_code(code: str) -> User | None:
    """Use up a sign-in code and return its user, or None if it is not valid."""
    links = SignInLink.objects.filter(digest=digest(code), expires_at__gt=timezone.now(), user__is_active=True)
    link = links.first()
    if link is None:
        return None
    # Of two requests at once, only the one that deletes the row is let in.
    if not links.delete()[0]:
        return None
    audit.record(None, "signed in with a link", action="Sign in with a link", by=link.user)
    return link.user


def delete_expired_links() -> None:
    for model in (SignInLink, Invitation, PasswordReset):
        model.objects.filter(expires_at__lt=timezone.now()).delete()
