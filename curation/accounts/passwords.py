"""Sets passwords, and issues the links with which a user chooses a new one."""

import secrets
from datetime import timedelta

from axes.utils import reset as lift_lockouts
from django.contrib.auth.models import User
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from curation.accounts import audit
from curation.accounts.encryption import digest
from curation.accounts.models import Identity, PasswordReset, SignInLink, server_administrators
from curation.accounts.services import delete_expired_links
from scenebox.errors import Conflict, InvalidInput, NotFound, PermissionDenied

RESET_LINK_LIFETIME = timedelta(hours=24)


def has_password(user: User) -> bool:
    return bool(user.password) and user.has_usable_password()


def needs_first_password(user: User) -> bool:
    """Return whether only a link can sign this user in."""
    return not has_password(user) and not Identity.objects.filter(user=user).exists()


def store_password(user: User, password: str) -> None:
    """Check a password against the server's rules, and store it. This ends the user's sessions."""
    try:
        validate_password(password, user)
    except ValidationError as error:
        raise InvalidInput(" ".join(error.messages)) from None
    user.set_password(password)
    user.save(update_fields=["password"])


@transaction.atomic
def change_password(user: User, password: str) -> None:
    """Set the password of a user who has shown their old one, if they have one."""
    is_first = not has_password(user)
    if is_first and not needs_first_password(user):
        # A password would go on working after the provider has closed the account.
        raise Conflict("You sign in through single sign-on, so your password is kept there.")
    store_password(user, password)
    audit.record(None, "set their first password" if is_first else "changed their password", by=user)


@transaction.atomic
def issue_reset_link(user: User, issuer: User | None) -> str:
    """Return the path of a link that sets the user's password once, and end any earlier one.

    Whoever holds the link has the account, in all of its projects. So `issuer` must administer the whole server, or be
    None for a command on it.
    """
    audit.name_attempt("make a reset link for {}", user)
    if issuer and not server_administrators().filter(pk=issuer.pk).exists():
        raise PermissionDenied("Only an administrator of the whole server may make a reset link.")
    if not user.is_active:
        raise Conflict(f"{user} is switched off. Switch them on first.")
    delete_expired_links()
    code = secrets.token_urlsafe(32)
    link = {
        "digest": digest(code),
        "password_digest": digest(user.password),
        "created_by": issuer,
        "expires_at": timezone.now() + RESET_LINK_LIFETIME,
    }
    PasswordReset.objects.update_or_create(user=user, defaults=link)
    audit.record(None, "made a reset link for {}", user)
    return reverse("reset-password", args=[code])


def find_reset(code: str) -> PasswordReset:
    """Return the link with this code. It works only while its issuer still administers the server."""
    is_backed = Q(created_by=None) | Q(created_by__in=server_administrators())
    links = PasswordReset.objects.filter(is_backed, expires_at__gt=timezone.now(), user__is_active=True)
    link = links.select_related("user").filter(digest=digest(code)).first()
    if link is None or link.password_digest != digest(link.user.password):
        raise NotFound("This reset link has been used or has expired. Ask an administrator for a new one.")
    return link


@transaction.atomic
def reset_password(code: str, password: str) -> User:
    """Use up a reset link. The account then opens with this password, and no longer through single sign-on."""
    User.objects.select_for_update(no_key=True).get(pk=find_reset(code).user_id)
    link = find_reset(code)  # Another request may have used it while this one waited for the lock.
    user = link.user
    store_password(user, password)
    link.delete()
    SignInLink.objects.filter(user=user).delete()
    lift_lockouts(username=user.get_username())
    audit.record(None, "chose a password with a reset link", by=user)
    if Identity.objects.filter(user=user).delete()[0]:
        user.memberships.update(from_groups=False)
        audit.record(None, "left single sign-on, and kept the roles from their groups", by=user)
    return user
