"""Makes, changes and deletes users, and sees to it that the server keeps an administrator."""

from collections.abc import Iterable
from contextlib import suppress

from axes.utils import reset as lift_lockouts
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction

from curation.accounts import audit
from curation.accounts.models import Identity, pass_to_administrator, server_administrators
from scenebox.errors import Conflict, InvalidInput, NotFound

OWNER_NAME = "admin"
"""The first administrator's name. Commands act on it by default, so nobody may choose it for themselves."""


def find_user(username: str) -> User:
    name = User.normalize_username(username.strip())
    if "\0" in name or (user := User.objects.filter(username=name).first()) is None:
        raise NotFound(f"There is no user {name[:150]!r}. An invitation lets somebody make an account.")
    return user


def create_user(username: str) -> User:
    """Make a user without a password, under a name that they or their provider chose."""
    name = _clean_name(username)
    taken = Conflict(f"The user name “{name}” is taken.")
    if name.casefold() == OWNER_NAME or User.objects.filter(username__iexact=name).exists():
        raise taken
    try:
        with transaction.atomic():
            return User.objects.create_user(name)
    except IntegrityError:
        raise taken from None


def _clean_name(username: str) -> str:
    name = User.normalize_username(username.strip())
    with suppress(ValidationError):
        User(username=name).clean_fields(exclude=["password"])
        if name[0].isalnum():
            return name
    raise InvalidInput("A user name has up to 150 letters, digits and @ . + - _, and starts with a letter or digit.")


@transaction.atomic
def check_administrator_remains(leaving: Iterable[User]) -> None:
    """Raise `Conflict` if these are all of the server's administrators.

    The administrators stay locked until the caller's transaction ends, so the last two cannot leave at once.
    """
    administrators = set(server_administrators().select_for_update(no_key=True))
    if administrators and administrators <= set(leaving):
        raise Conflict("The server would be left without an administrator. Make somebody else one first.")


@transaction.atomic
def update_user(user: User, *, is_administrator: bool | None = None, is_active: bool | None = None) -> None:
    """Give or take the administration of the server, and switch the user on or off. None leaves a thing as it is."""
    if is_administrator is False or is_active is False:
        audit.name_attempt("switch off {}" if is_active is False else "end the administration of {}", user)
        check_administrator_remains([user])
    stored = _lock(user)
    if is_administrator is not None and is_administrator != stored.is_superuser:
        set_administrator(user, is_administrator)
        Identity.objects.filter(user=user).update(administers_by_group=False)
        if is_administrator:
            audit.record(None, "made {} an administrator of the server", user)
        else:
            audit.record(None, "took the administration of the server from {}", user)
    if is_active is not None and is_active != stored.is_active:
        user.is_active = is_active
        user.save(update_fields=["is_active"])
        audit.record(None, "switched on the user {}" if is_active else "switched off the user {}", user)


def set_administrator(user: User, is_administrator: bool) -> None:
    """Write the flags. The caller has checked that an administrator remains, and writes the audit log."""
    user.is_superuser = user.is_staff = is_administrator
    user.save(update_fields=["is_superuser", "is_staff"])


@transaction.atomic
def delete_user(user: User) -> str:
    """Delete a user with their tokens and roles, and return a sentence that says what became of their schedules."""
    audit.name_attempt("delete the user {}", user)
    check_administrator_remains([user])
    stored, name = _lock(user), user.get_username()
    if inherited := _describe_inherited(stored):
        if (heir := server_administrators().exclude(pk=user.pk).first()) is None:
            raise Conflict(f"The server has no administrator to take over the {inherited} of {name}.")
        audit.record(None, "deleted the user {}, whose {} passed to {}", name, inherited, heir)
        inherited = f" Their {inherited} passed to {heir}."
    else:
        audit.record(None, "deleted the user {}", name)
    stored.delete()
    return f"The user {name} was deleted.{inherited}"


def _describe_inherited(user: User) -> str:
    """Name the user's rows that would pass to an administrator, as in "2 schedules"."""
    parts = []
    for relation in User._meta.related_objects:
        if relation.on_delete is pass_to_administrator:
            options = relation.field.model._meta
            if count := relation.field.model._base_manager.filter(**{relation.field.name: user}).count():
                parts.append(f"{count:,} {options.verbose_name_plural}" if count > 1 else str(options.verbose_name))
    return " and ".join(parts)


@transaction.atomic
def restore_administrator(username: str) -> User:
    """Make this user an active administrator of the server, whatever became of them. A missing one is made."""
    try:
        user = find_user(username)
    except NotFound:
        user = User.objects.create_user(_clean_name(username))
        audit.record(None, "made the user {}", user)
    update_user(user, is_administrator=True, is_active=True)
    Identity.objects.filter(user=user).update(administers_by_group=False)
    lift_lockouts(username=user.get_username())
    return user


def _lock(user: User) -> User:
    """Return the user as the database has them now, locked until the transaction ends."""
    if (stored := User.objects.select_for_update(no_key=True).filter(pk=user.pk).first()) is None:
        raise NotFound(f"The user {user} has been deleted.")
    return stored
