"""Parts that the admin pages of all apps share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from django import forms
from django.contrib import admin, messages
from django.contrib.auth.models import User
from django.http import HttpRequest

from scenebox.errors import SceneBoxError

Row = TypeVar("Row")


class ReadOnlyAdmin(admin.ModelAdmin):
    """For rows that only service functions may write."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


def act_on_each(request: HttpRequest, rows: Iterable[Row], action: Callable[[Row], str]) -> None:
    """Shows what the action says of each row. One that is refused does not stop the others."""
    for row in rows:
        try:
            messages.success(request, action(row))
        except SceneBoxError as error:
            messages.error(request, f"{row}: {error}")


@contextmanager
def refusals_as_form_errors(form: forms.BaseForm, field: str | None) -> Iterator[None]:
    try:
        yield
    except SceneBoxError as error:
        form.add_error(field, str(error))


def user_of(request: HttpRequest) -> User:
    """The middleware has turned away everybody who is not signed in."""
    return cast(User, request.user)
