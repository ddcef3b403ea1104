"""Parts that the admin pages of all apps share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.http import HttpRequest

from curation.accounts import audit
from curation.accounts.access import signed_in_user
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


class Audited(admin.ModelAdmin):
    """The site puts it in front of every admin class."""

    def log_addition(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        audit.record_admin_change(signed_in_user(request), "Add", obj, message)
        return super().log_addition(request, obj, message)

    def log_change(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        audit.record_admin_change(signed_in_user(request), "Change", obj, message)
        return super().log_change(request, obj, message)

    def log_deletions(self, request: HttpRequest, queryset: Any) -> Any:
        for row in queryset:
            audit.record_admin_change(signed_in_user(request), "Delete", row)
        return super().log_deletions(request, queryset)

    def response_action(self, request: HttpRequest, queryset: Any, *arguments: Any, **options: Any) -> Any:
        if (action := request.POST.get("action", "")) in self.get_actions(request).keys() - {"delete_selected"}:
            is_all = request.POST.get("select_across") == "1"
            for row in queryset if is_all else queryset.filter(pk__in=request.POST.getlist(ACTION_CHECKBOX_NAME)):
                audit.record_admin_change(signed_in_user(request), action.replace("_", " ").capitalize(), row)
        return super().response_action(request, queryset, *arguments, **options)
