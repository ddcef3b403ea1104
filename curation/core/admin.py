"""The base classes and helpers that the admin pages of all apps share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.http import HttpRequest

from curation.accounts import audit
from curation.accounts.access import signed_in_user
from curation.core.causes import Cause, caused_by, current_cause
from scenebox.errors import SceneBoxError

Row = TypeVar("Row")


class ReadOnlyAdmin(admin.ModelAdmin):
    """Shows rows that only service functions may write."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


def act_on_each(request: HttpRequest, rows: Iterable[Row], action: Callable[[Row], str]) -> None:
    """Run an action on each row, and show the message that it returns. An error does not stop the other rows."""
    for row in rows:
        try:
            # The rows may be of different projects, so each gets a change of its own in the history.
            with caused_by(Cause(current_cause().action, request.user)):
                messages.success(request, action(row))
        except SceneBoxError as error:
            messages.error(request, f"{row}: {error}")


@contextmanager
def refusals_as_form_errors(form: forms.BaseForm, field: str | None) -> Iterator[None]:
    """Turn a `SceneBoxError` that the block raises into an error of the form's field."""
    try:
        yield
    except SceneBoxError as error:
        form.add_error(field, str(error))


class Audited(admin.ModelAdmin):
    """Enters the admin's changes in the audit log. The admin site mixes it into every admin class."""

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
        action = request.POST.get("action", "")
        # Deletions are entered by `log_deletions`, once the user has confirmed them.
        if action != "delete_selected" and action in self.get_actions(request):
            rows = queryset
            if request.POST.get("select_across") != "1":
                rows = queryset.filter(pk__in=request.POST.getlist(ACTION_CHECKBOX_NAME))
            for row in rows:
                audit.record_admin_change(signed_in_user(request), action.replace("_", " ").capitalize(), row)
        return super().response_action(request, queryset, *arguments, **options)
