"""Single sign-on through OpenID Connect. Authlib speaks the protocol, and this module finds the user.

A user is known by the provider's issuer and subject alone. Names and mail addresses can often be edited at the
provider, so matching by them would let one person take another's account.
"""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import requests
from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.http import HttpRequest
from django.urls import reverse

from curation.accounts import audit
from curation.accounts.groups import update_groups
from curation.accounts.models import Identity, server_administrators
from curation.accounts.sso_settings import Provider
from curation.accounts.users import create_user
from curation.formats.values import storable_text
from scenebox.errors import Conflict, NotFound, PermissionDenied, SceneBoxError, Unavailable

logger = logging.getLogger(__name__)

SESSION_LIFETIME = timedelta(hours=12)
"""Groups are read at each sign-in, so this is how long a browser may keep a role that the provider has taken."""
_TIMEOUT_SECONDS = 5
_MAX_REASON_CHARACTERS = 200


@dataclass(frozen=True)
class Person:
    """What the provider says of whoever has signed in there."""

    subject: str
    name: str
    groups: frozenset[str]


def get_provider() -> Provider:
    if settings.SCENEBOX_OIDC is None:
        raise NotFound("Single sign-on is not set up on this server.")
    return settings.SCENEBOX_OIDC


def check_provider() -> None:
    """Raise unless the provider publishes its endpoints and keys."""
    with _provider_client() as client:
        client.fetch_jwk_set()


def start(request: HttpRequest) -> str:
    """Return the provider's address at which to sign in. The session keeps the state, nonce and PKCE verifier."""
    with _provider_client() as client:
        return client.authorize_redirect(request, request.build_absolute_uri(reverse("sso-callback"))).url


def finish(request: HttpRequest) -> Person:
    """Check the provider's answer to `start`, and return whom it names."""
    with _provider_client() as client:
        token = client.authorize_access_token(request)
        if "userinfo" not in token:
            raise Unavailable("The provider sent no ID token. Allow this client the scope “openid” there.")
        claims = dict(token["userinfo"])
        # Some providers put groups and names only into the ID token, and others only behind this endpoint.
        if "userinfo_endpoint" in client.server_metadata:
            claims = dict(client.userinfo(token=token)) | claims
    name = str(claims.get("preferred_username") or claims.get("email") or claims["sub"])
    groups = _read_groups(claims, get_provider().groups_claim)
    return Person(storable_text(str(claims["sub"])), re.sub(r"[^\w.@+-]+", "-", name)[:150].strip("_.@+-"), groups)


def _read_groups(claims: Mapping[str, Any], name: str) -> frozenset[str]:
    """Return the groups in a claim. Its name may hold dots itself, or be a path such as `realm_access.roles`."""
    found: Any = claims
    for key in [name] if name in claims else name.split("."):
        found = found.get(key) if isinstance(found, dict) else None
    if name in claims.get("_claim_names", ()):
        logger.warning("The provider left out the groups of a user who has too many. Have it send fewer.")
    values = found if isinstance(found, list) else [found]
    return frozenset(storable_text(str(value)) for value in values if isinstance(value, str | int))


@contextmanager
def _provider_client() -> Iterator[Any]:
    """Yield a client of the provider, and turn its failures into errors that say what to do."""
    # Most processes never sign anybody in, and so are spared these imports.
    from authlib.common.errors import AuthlibBaseError
    from authlib.integrations.base_client.errors import MismatchingStateError
    from authlib.integrations.django_client import OAuth
    from joserfc.errors import JoseError

    provider = get_provider()
    options = {"scope": provider.scopes, "code_challenge_method": "S256", "default_timeout": _TIMEOUT_SECONDS}
    client = OAuth().register(
        "provider",
        client_id=provider.client_id,
        client_secret=provider.client_secret,
        server_metadata_url=f"{provider.issuer}/.well-known/openid-configuration",
        client_kwargs=options,
    )
    try:
        yield client
    except MismatchingStateError:
        raise PermissionDenied("This sign-in has expired, or began in another browser. Try again.") from None
    except (AuthlibBaseError, JoseError) as error:
        reason = storable_text(str(error))[:_MAX_REASON_CHARACTERS].rstrip(".: ")
        logger.warning("Single sign-on was refused: %r", reason)
        raise PermissionDenied(f"Single sign-on was refused ({reason}).") from None
    except (requests.RequestException, RuntimeError) as error:  # Authlib's RuntimeError means a missing endpoint.
        logger.warning("The single sign-on provider did not answer: %s", error)
        raise Unavailable(
            f"The provider at {provider.issuer} did not answer as OpenID Connect asks. Try again, or have an "
            "administrator check SCENEBOX_OIDC_ISSUER and the server's log."
        ) from None


def sign_in(person: Person) -> User:
    """Return the person's user, made if this is their first visit, with the roles that their groups have now."""
    try:
        return _admit(person)
    except SceneBoxError as error:
        audit.name_attempt("sign in as {} through single sign-on", person.name)
        audit.record_refusal(None, error)
        raise


def _admit(person: Person) -> User:
    provider = get_provider()
    with transaction.atomic():
        identity = _lock_identity(person)
        if identity is None and _is_allowed(person):
            identity = Identity(user=_create_user(person), issuer=provider.issuer, subject=person.subject)
            audit.record(None, "made their account through single sign-on", by=identity.user)
        # Somebody who is turned away loses their groups' roles all the same, since their tokens still work.
        if identity:
            update_groups(identity, person.groups if _is_allowed(person) else (), provider.administrator_groups)
    # The last administrator is let in, or else a group could leave nobody to administer the server.
    if identity is None or not (_is_allowed(person) or list(server_administrators()[:2]) == [identity.user]):
        raise _in_no_allowed_group(person)
    if not identity.user.is_active:
        raise PermissionDenied(f"The user {identity.user} is switched off. Ask an administrator.")
    return identity.user


@transaction.atomic
def connect(user: User, person: Person) -> None:
    """Let an existing user sign in as this person from now on, in place of their password."""
    provider = get_provider()
    if not _is_allowed(person):
        raise _in_no_allowed_group(person)
    if (other := _lock_identity(person)) and other.user != user:
        raise Conflict(f"That account at the provider belongs to the user {other.user}. Ask an administrator.")
    identity, _ = Identity.objects.update_or_create(
        user=user, defaults={"issuer": provider.issuer, "subject": person.subject}
    )
    # A password would go on working after the provider has closed the account.
    user.set_unusable_password()
    user.save(update_fields=["password"])
    audit.record(None, "switched their account to single sign-on, as {}", person.name, by=user)
    update_groups(identity, person.groups, provider.administrator_groups)


def is_connected(user: User) -> bool:
    """Return whether the user signs in through the provider that the server has now."""
    provider = settings.SCENEBOX_OIDC
    return provider is not None and Identity.objects.filter(user=user, issuer=provider.issuer).exists()


def _is_allowed(person: Person) -> bool:
    provider = get_provider()
    allowed = provider.allowed_groups
    return not allowed or not person.groups.isdisjoint(allowed | provider.administrator_groups)


def _in_no_allowed_group(person: Person) -> PermissionDenied:
    return PermissionDenied(f"{person.name} is in no group that may use this server. Ask an administrator.")


def _lock_identity(person: Person) -> Identity | None:
    # Whatever changes administrators locks them first. Keeping to that order avoids a deadlock.
    list(server_administrators().select_for_update(no_key=True))
    identities = Identity.objects.select_related("user").select_for_update(no_key=True)
    return identities.filter(issuer=get_provider().issuer, subject=person.subject).first()


def _create_user(person: Person) -> User:
    try:
        return create_user(person.name)
    except Conflict:
        raise Conflict(
            f"The user name “{person.name}” is taken. If that account is yours, sign in with its password and switch "
            "to single sign-on in your profile. Otherwise ask an administrator to rename it."
        ) from None
