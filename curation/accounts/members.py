"""Who is in a project, and their personal tokens."""

from datetime import timedelta

from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from curation.accounts.access import Caller
from curation.accounts.models import ApiToken, Membership, Project
from curation.accounts.services import issue_token
from scenebox.errors import Conflict, InvalidInput, NotFound

MAX_TOKENS, MAX_TOKEN_DAYS = 100, 3_650


@transaction.atomic
def set_role(project: Project, caller: Caller, username: str, role: str | None) -> None:
    """None takes the user out of the project."""
    if role is not None and role not in Membership.Role.values:
        raise InvalidInput(f"The role must be one of {', '.join(Membership.Role.values)}.")
    name = User.normalize_username(username.strip())
    if "\0" in name or (user := User.objects.filter(username=name).first()) is None:
        raise NotFound(f"There is no user {name[:150]!r}. An administrator of the whole server adds users.")
    Project.objects.select_for_update(no_key=True).get(pk=project.pk)  # Or two could each step down for the other.
    if role:
        project.memberships.update_or_create(user=user, defaults={"role": role})
    else:
        project.memberships.filter(user=user).delete()
    administrators = project.memberships.filter(role=Membership.Role.ADMINISTRATOR, user__is_active=True)
    if not (caller.is_administrator or administrators.exists()):
        raise Conflict("The project would be left without an administrator. Make somebody else one first.")


def new_personal_token(user: User, name: str, read_only: bool, days: int | None) -> str:
    """Returns its secret."""
    if not (name := name.strip()) or len(name) > 100 or not name.isprintable():
        raise InvalidInput("Name the token with up to 100 characters.")
    if days is not None and not 1 <= days <= MAX_TOKEN_DAYS:
        raise InvalidInput(f"A token lasts from 1 to {MAX_TOKEN_DAYS:,} days, or for ever.")
    if user.api_tokens.filter(revoked=False).count() >= MAX_TOKENS:
        raise Conflict(f"You have {MAX_TOKENS} tokens. Revoke one first.")
    expires_at = None if days is None else timezone.now() + timedelta(days=days)
    return issue_token(ApiToken(user=user, name=name, read_only=read_only, expires_at=expires_at))


def revoke_token(user: User, token_id: int) -> ApiToken:
    if (token := user.api_tokens.filter(pk=token_id).first()) is None:
        raise NotFound(f"You have no token {token_id}.")
    token.revoked = True
    token.save(update_fields=["revoked"])
    return token
