"""The base classes and helpers that the admin pages of all apps share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from django import forms
from django.contrib import admin, messages
from django.db import transaction
from django.db.models import Model
from django.http import HttpRequest
from django.utils.text import get_text_list

from curation.accounts import audit
from curation.accounts.models import Project
from curation.core.causes import Cause, RequestNotes, caused_by, current_cause
from curation.core.readable import readable
from scenebox.errors import Conflict, SceneBoxError

Row = TypeVar("Row", bound=Model)


class ReadOnlyAdmin(admin.ModelAdmin):
    """Shows rows that only service functions may write."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


def act_on_each(request: HttpRequest, rows: Iterable[Row], action: Callable[[Row], str]) -> None:
    """Run an action on each row, and show the message that it returns. A refusal does not stop the other rows."""
    verb = request.POST.get("action", "").removesuffix("_selected").replace("_", " ")
    for row in rows:
        # The rows may be of different projects, so each gets a change of its own in the history.
        with caused_by(Cause(current_cause().action, request.user, request=replace(_get_notes()))):
            describe_request(verb, row)
            try:
                messages.success(request, readable(action(row)))
            except SceneBoxError as error:
                audit.record_refusal(_get_project(row), error)
                messages.error(request, readable(f"{row}: {error}"))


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


def _get_notes() -> RequestNotes:
    notes = current_cause().request
    assert notes, "The admin runs inside a request."
    return notes


def _get_project(row: Model) -> Project | None:
    project = row if isinstance(row, Project) else getattr(row, "project", None)
    return project if project and project.pk else None


class Audited(admin.ModelAdmin):
    """Enters what the admin saves or deletes without a service. The admin site mixes it into every admin class."""

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        row = super().get_object(request, object_id, from_field)
        if row and request.method == "POST":
            describe_request("delete" if request.path.endswith("/delete/") else "change", row)
        return row

    def add_view(self, request: HttpRequest, *arguments: Any, **options: Any) -> Any:
        project_id = request.POST.get("project", "")
        if project_id.isascii() and project_id.isdigit():
            _get_notes().project = Project.objects.filter(pk=project_id[:18]).first()
        _get_notes().action = f"Add a {self.opts.verbose_name} in the admin"
        audit.name_attempt("add a new {}", self.opts.verbose_name)
        return super().add_view(request, *arguments, **options)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        _get_notes().has_entry = False  # A form may have tried a service out, and rolled it back.
        super().save_model(request, obj, form, change)

    def log_addition(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        if not _get_notes().has_entry:
            audit.record(_get_project(obj), "added the {} “{}”", self.opts.verbose_name, obj)
        return super().log_addition(request, obj, message)

    def log_change(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        parts = message if isinstance(message, list) else []
        fields = [name.lower() for part in parts for name in part.get("changed", {}).get("fields", [])]
        if fields and not _get_notes().has_entry:
            changed = get_text_list(fields, "and")
            audit.record(_get_project(obj), "changed the {} of the {} “{}”", changed, self.opts.verbose_name, obj)
        return super().log_change(request, obj, message)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        deleted, counts, lacking, protected = super().get_deleted_objects(objs, request)
        if protected and request.POST.get("post"):
            audit.note_refusal(Conflict("Something protects it, or still needs it."))
        return deleted, counts, lacking, protected

    @transaction.atomic
    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        describe_request("delete", obj)
        name, project = str(obj), None if isinstance(obj, Project) else _get_project(obj)
        super().delete_model(request, obj)
        if not _get_notes().has_entry:
            audit.record(project, "deleted the {} “{}”", self.opts.verbose_name, name)

    @transaction.atomic
    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        for row in queryset:
            self.delete_model(request, row)
