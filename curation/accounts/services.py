import hashlib
import secrets
from datetime import timedelta

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.db.models import Q
from django.utils import timezone

from curation.accounts.models import ApiToken, Project, SignInLink
from scenebox.errors import Conflict, InvalidInput

TOKEN_PREFIX = "sbx_"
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


def first_administrator() -> User | None:
    return User.objects.filter(is_superuser=True, is_active=True).order_by("pk").first()


def issue_token(token: ApiToken) -> str:
    """Saves the token and returns its secret, which cannot be recovered afterwards."""
    secret = TOKEN_PREFIX + secrets.token_urlsafe(32)
    token.digest, token.start = _digest(secret), secret[:10]
    token.save()
    return secret


def find_token(secret: str) -> ApiToken | None:
    unexpired = Q(expires_at=None) | Q(expires_at__gt=timezone.now())
    tokens = ApiToken.objects.filter(unexpired, digest=_digest(secret), revoked=False, user__is_active=True)
    return tokens.select_related("user").first()


def issue_sign_in_code(user: User) -> str:
    SignInLink.objects.filter(expires_at__lt=timezone.now()).delete()
    code = secrets.token_urlsafe(32)
    SignInLink.objects.create(user=user, digest=_digest(code), expires_at=timezone.now() + SIGN_IN_LINK_LIFETIME)
    return code


def redeem_sign_in_code(code: str) -> User | None:
    links = SignInLink.objects.filter(digest=_digest(code), expires_at__gt=timezone.now(), user__is_active=True)
    link = links.first()
    # Of two requests at once, only the one that deletes the row is let in.
    return link.user if link and links.delete()[0] else None


def _digest(secret: str) -> str:
    """The secrets are 256 random bits, so a fast hash without salt is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
