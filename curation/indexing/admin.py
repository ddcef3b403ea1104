"""The admin site's pages for sources and schedules."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest

from curation.accounts.access import Caller, signed_in_user
from curation.assets.models import Source
from curation.assets.sources import open_candidate_source, register_source
from curation.core.admin import DeletingAdmin, act_on_each, refusals_as_form_errors
from curation.indexing.browsing import is_in_store
from curation.indexing.models import Schedule
from curation.indexing.path_patterns import PathPattern
from curation.indexing.schedules import end_schedule, save_schedule
from curation.indexing.services import start_index
from curation.sets.services import get_or_create_static_set
from curation.storage import CREDENTIAL_FIELDS, is_bucket
from scenebox.errors import Conflict


class SourceForm(forms.ModelForm):
    secret = forms.CharField(
        required=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="It is never shown again, so give it anew with any change.",
    )

    class Meta:
        model = Source
        fields = ["project", "uri", "endpoint", "public_endpoint", "region", "key_id"]
        widgets = {name: forms.TextInput({"size": 60}) for name in fields[1:]}

    def clean(self) -> None:
        self.login = {name: self.cleaned_data[name] for name in CREDENTIAL_FIELDS if self.cleaned_data.get(name)}
        if self.instance.pk and self.has_changed() and not self.login:
            raise forms.ValidationError("Give an endpoint, keys, or both.")


def _clean_folder_field(form: forms.ModelForm, field: str) -> str | None:
    """Return the canonical address of the folder in a field, after checking that it can be listed."""
    if project := form.cleaned_data.get("project"):
        with refusals_as_form_errors(form, field):
            return open_candidate_source(project, form.cleaned_data[field], None).root
    return None


@admin.register(Source)
class SourceAdmin(admin.ModelAdmin):
    form = SourceForm
    list_display = ["uri", "project", "created_by", "created_at"]
    list_filter = ["project"]
    list_select_related = ["project", "created_by"]
    actions = ["index"]
    saves_by_services = True

    def get_fields(self, request: HttpRequest, obj: Source | None = None) -> Any:
        return ["project", "uri", *(CREDENTIAL_FIELDS if obj is None or _takes_login(obj) else [])]

    def get_readonly_fields(self, request: HttpRequest, obj: Source | None = None) -> list[str]:
        return ["project", "uri"] if obj else []  # The addresses of the source's assets start with its own.

    def save_model(self, request: HttpRequest, obj: Source, form: Any, change: bool) -> None:
        if form.has_changed():
            known = set(obj.project.sources.values_list("pk", flat=True))
            source = register_source(obj.project, obj.uri, signed_in_user(request), form.login)
            if not change and source.pk in known:
                raise Conflict(f"The project has the source {source} already.")
            obj.pk, obj.uri = source.pk, source.uri

    @admin.action(description="Index")
    def index(self, request: HttpRequest, sources: QuerySet[Source]) -> None:
        caller = Caller(signed_in_user(request))
        act_on_each(request, sources, lambda source: f"Started “{start_index(source.project, caller, source.uri)}”.")


def _takes_login(source: Source) -> bool:
    return is_bucket(source.uri) and not is_in_store(source.uri)


class ScheduleForm(forms.ModelForm):
    class Meta:
        model = Schedule
        fields = ["project", "folder", "minutes", "set_id", "path_pattern", "include"]
        widgets = {"folder": forms.TextInput({"size": 80})}

    def clean_folder(self) -> str | None:
        return _clean_folder_field(self, "folder")

    def clean(self) -> dict[str, Any]:
        data = super().clean() or {}
        with refusals_as_form_errors(self, "path_pattern"):
            if data.get("path_pattern"):
                PathPattern(data["path_pattern"])
        with refusals_as_form_errors(self, "set_id"), transaction.atomic():
            if data.get("set_id") and (project := data.get("project") or getattr(self.instance, "project", None)):
                get_or_create_static_set(project, None, data["set_id"])
                transaction.set_rollback(True)  # This only checks that the set could be used.
        return data


@admin.register(Schedule)
class ScheduleAdmin(DeletingAdmin):
    form = ScheduleForm
    list_display = ["folder", "project", "minutes", "next_run_at", "last_job", "last_error"]
    list_filter = ["project"]
    list_select_related = ["project", "last_job"]
    deletion_consequence = "The folder is no longer indexed by itself. Its assets stay."

    def get_readonly_fields(self, request: HttpRequest, obj: Schedule | None = None) -> list[str]:
        return ["project", "folder"] if obj else []

    def save_model(self, request: HttpRequest, obj: Schedule, form: Any, change: bool) -> None:
        caller = Caller(signed_in_user(request))
        obj.pk = save_schedule(
            obj.project, caller, obj.folder, obj.minutes, obj.set_id, obj.path_pattern, obj.include, **obj.options
        ).pk

    def delete_row(self, request: HttpRequest, row: Schedule) -> str:
        end_schedule(row.project, row.pk)
        return f"Ended the schedule of {row.folder}."
