"""Makes projects, sets members' roles, and issues and checks tokens and sign-in links."""

import hashlib
import secrets
from datetime import timedelta

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.db.models import Q
from django.utils import timezone

from curation.accounts.access import Caller
from curation.accounts.models import ApiToken, Membership, Project, SignInLink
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
    except ValidationError as error:
        raise InvalidInput(f"{name[:120]!r} cannot name a project. {error.messages[0]}") from None
    except IntegrityError:
        raise Conflict(f"The project {name!r} exists already.") from None
    return project


@transaction.atomic
def set_role(project: Project, caller: Caller, username: str, role: str | None) -> None:
    """Give a user a role in the project. None takes the user out of it."""
    if role is not None and role not in Membership.Role.values:
        raise InvalidInput(f"The role must be one of {', '.join(Membership.Role.values)}.")
    name = User.normalize_username(username.strip())
    if "\0" in name or (user := User.objects.filter(username=name).first()) is None:
        raise NotFound(f"There is no user {name[:150]!r}. An administrator of the whole server adds users.")
    # Without this lock, the last two administrators could step down at the same moment.
    Project.objects.select_for_update(no_key=True).get(pk=project.pk)
    if role:
        project.memberships.update_or_create(user=user, defaults={"role": role})
    else:
        project.memberships.filter(user=user).delete()
    administrators = project.memberships.filter(role=Membership.Role.ADMINISTRATOR, user__is_active=True)
    if not (caller.is_administrator or administrators.exists()):
        raise Conflict("The project would be left without an administrator. Make somebody else one first.")


def first_administrator() -> User | None:
    return User.objects.filter(is_superuser=True, is_active=True).order_by("pk").first()


def issue_token(token: ApiToken) -> str:
    """Save the token and return its secret, which cannot be recovered afterwards."""
    secret = TOKEN_PREFIX + secrets.token_urlsafe(32)
    token.digest, token.start = _digest(secret), secret[:10]
    token.save()
    return secret


def find_token(secret: str) -> ApiToken | None:
    """Return the token with this secret, unless it has expired, is revoked or belongs to an inactive user."""
    unexpired = Q(expires_at=None) | Q(expires_at__gt=timezone.now())
    tokens = ApiToken.objects.filter(unexpired, digest=_digest(secret), revoked=False, user__is_active=True)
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


def revoke_token(user: User, token_id: int) -> ApiToken:
    if (token := user.api_tokens.filter(pk=token_id).first()) is None:
        raise NotFound(f"You have no token {token_id}.")
    token.revoked = True
    token.save(update_fields=["revoked"])
    return token


def issue_sign_in_code(user: User) -> str:
    """Return the secret part of a new sign-in link."""
    SignInLink.objects.filter(expires_at__lt=timezone.now()).delete()
    code = secrets.token_urlsafe(32)
    SignInLink.objects.create(user=user, digest=_digest(code), expires_at=timezone.now() + SIGN_IN_LINK_LIFETIME)
    return code


def redeem_sign_in_code(code: str) -> User | None:
    """Use up a sign-in code and return its user, or None if it is not valid."""
    links = SignInLink.objects.filter(digest=_digest(code), expires_at__gt=timezone.now(), user__is_active=True)
    link = links.first()
    if link is None:
        return None
    # Of two requests at once, only the one that deletes the row is let in.
    deleted, _ = links.delete()
    return link.user if deleted else None


def _digest(secret: str) -> str:
    """Hash a secret for storage. Secrets are 256 random bits, so a fast hash without salt is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
