"""The base classes and helpers that the admin pages of all apps share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.utils import unquote
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.utils.text import get_text_list

from curation.accounts import audit
from curation.accounts.models import Project
from curation.core.causes import Cause, RequestNotes, caused_by, current_cause
from curation.core.readable import readable
from scenebox.errors import SceneBoxError

Row = TypeVar("Row", bound=Model)
MAX_DELETED_AT_ONCE = 100


class ReadOnlyAdmin(admin.ModelAdmin):
    """Shows rows that only service functions may write."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


class DeletingAdmin(admin.ModelAdmin):
    """Deletes by a service, in place of Django's cascade, after a page that says what will happen."""

    deletion_consequence = "This cannot be undone."

    def delete_row(self, request: HttpRequest, row: Any) -> str:
        """Call the service, and return a message for the user."""
        raise NotImplementedError

    def describe_deletion(self, row: Any) -> dict[str, Any]:
        """Return what `admin/confirm_deletion.html` shows of one row."""
        return {}

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return True

    def get_actions(self, request: HttpRequest) -> dict[str, Any]:
        actions = super().get_actions(request)
        if "delete_selected" in actions:
            actions["delete_selected"] = (DeletingAdmin.delete_selected, *actions["delete_selected"][1:])
        return actions

    def delete_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> HttpResponse:
        if (row := self.get_object(request, unquote(object_id))) is None:
            raise Http404
        if not self.has_delete_permission(request, row):
            raise PermissionDenied
        return self._confirm_or_delete(request, [row])

    def delete_selected(self, request: HttpRequest, queryset: QuerySet) -> HttpResponse | None:
        rows = list(queryset[: MAX_DELETED_AT_ONCE + 1])
        if len(rows) > MAX_DELETED_AT_ONCE:
            messages.error(request, f"Select at most {MAX_DELETED_AT_ONCE} to delete at once.")
            return None
        return self._confirm_or_delete(request, rows)

    def _confirm_or_delete(self, request: HttpRequest, rows: list[Any]) -> HttpResponse:
        if request.POST.get("post"):
            act_on_each(request, rows, lambda row: self.delete_row(request, row), "delete")
            return redirect(f"admin:{self.opts.app_label}_{self.opts.model_name}_changelist")
        context = {
            **self.admin_site.each_context(request),
            "title": f"Delete {f'this {self.opts.verbose_name}' if len(rows) == 1 else 'these'}?",
            "opts": self.opts,
            "consequence": self.deletion_consequence,
            "deletions": [{"row": row} | self.describe_deletion(row) for row in rows],
        }
        return TemplateResponse(request, "admin/confirm_deletion.html", context)


def act_on_each(request: HttpRequest, rows: Iterable[Row], action: Callable[[Row], str], verb: str = "") -> None:
    """Run an action on each row, and show the message that it returns. A refusal does not stop the other rows.

    `verb` names the action in the audit log, and is by default the name of the list's action.
    """
    for row in rows:
        # The rows may be of different projects, so each gets a change of its own in the history.
        with caused_by(Cause(current_cause().action, request.user, request=replace(_get_notes()))):
            describe_request(verb or request.POST["action"], row)
            try:
                messages.success(request, readable(action(row)))
            except SceneBoxError as error:
                audit.record_refusal(_get_project(row), error)
                messages.error(request, readable(f"“{getattr(row, 'title', row)}”: {error}"))


@contextmanager
def refusals_as_form_errors(form: forms.BaseForm, field: str | None) -> Iterator[None]:
    """Turn a `SceneBoxError` that the block raises into an error of the form's field, and an entry in the audit log."""
    try:
        yield
    except SceneBoxError as error:
        audit.note_refusal(error)
        form.add_error(field, str(error))


def describe_request(verb: str, row: Model) -> None:
    """Tell the audit log what the admin is about to do to a row."""
    notes, noun = _get_notes(), row._meta.verbose_name
    notes.action, notes.fields = f"{verb.capitalize()} a {noun} in the admin", {"name": str(row)}
    notes.project, notes.has_entry = _get_project(row), False
    audit.name_attempt("{} the {} “{}”", verb, noun, row)


def list_changes(form: forms.BaseForm, leave_out: Iterable[str] = ()) -> str:
    """Name the fields that a form changes, as in "name and API key"."""
    labels = [str(form[name].label) for name in form.changed_data if name not in leave_out]
    return str(get_text_list([label if label[:2].isupper() else label.lower() for label in labels], "and"))


def _get_notes() -> RequestNotes:
    notes = current_cause().request
    assert notes, "The admin runs inside a request."
    return notes


def _get_project(row: Model) -> Project | None:
    project = row if isinstance(row, Project) else getattr(row, "project", None)
    return project if project and project.pk else None


class Audited(admin.ModelAdmin):
    """Shows a service's refusal in the form, and enters in the audit log what is saved or deleted without a service.

    The admin site mixes this into every admin class.
    """

    def changeform_view(self, request: HttpRequest, object_id: str | None = None, *arguments: Any, **more: Any) -> Any:
        if request.method == "POST" and object_id is None:
            self._describe_addition(request)
        try:
            return super().changeform_view(request, object_id, *arguments, **more)
        except SceneBoxError as error:
            if request.method != "POST" or "refusal" in vars(request):
                raise
            # All that the form had saved is rolled back. `get_form` now makes it invalid, so it is shown again.
            vars(request)["refusal"] = error
            audit.note_refusal(error)
            return self.changeform_view(request, object_id, *arguments, **more)

    def _describe_addition(self, request: HttpRequest) -> None:
        notes, project_id = _get_notes(), request.POST.get("project", "")
        if project_id.isascii() and project_id.isdigit():
            notes.project = Project.objects.filter(pk=project_id[:18]).first()
        notes.action = f"Add a {self.opts.verbose_name} in the admin"
        audit.name_attempt("add a new {}", self.opts.verbose_name)

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **options: Any) -> Any:
        form_class = super().get_form(request, obj, change=change, **options)
        if (error := vars(request).get("refusal")) is None:
            return form_class

        def full_clean(form: forms.ModelForm) -> None:
            form_class.full_clean(form)
            form.add_error(None, readable(error))

        return type(form_class.__name__, (form_class,), {"full_clean": full_clean})

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        row = super().get_object(request, object_id, from_field)
        if row and request.method == "POST":
            describe_request("delete" if request.path.endswith("/delete/") else "change", row)
        return row

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        notes, noun = _get_notes(), self.opts.verbose_name
        notes.has_entry = False  # The form may have tried a service out, and rolled it back.
        super().save_model(request, obj, form, change)
        if notes.has_entry or getattr(self, "saves_by_services", False):
            return
        if not change:
            audit.record(_get_project(obj), "added the {} “{}”", noun, obj)
        elif changes := list_changes(form):
            audit.record(_get_project(obj), "changed the {} of the {} “{}”", changes, noun, obj)

    @transaction.atomic
    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        describe_request("delete", obj)
        super().delete_model(request, obj)
        audit.record(_get_project(obj), "deleted the {} “{}”", self.opts.verbose_name, obj)

    @transaction.atomic
    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        for row in queryset:
            self.delete_model(request, row)
