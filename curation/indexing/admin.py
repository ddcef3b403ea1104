"""The admin site's pages for sources and schedules."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest

from curation.accounts.access import Caller, signed_in_user
from curation.assets.models import Asset, Source
from curation.assets.sources import open_candidate_source
from curation.core.admin import act_on_each, refusals_as_form_errors
from curation.indexing.models import Schedule
from curation.indexing.path_patterns import PathPattern
from curation.indexing.schedules import save_schedule
from curation.indexing.services import start_index
from curation.sets.services import get_or_create_static_set


class SourceForm(forms.ModelForm):
    class Meta:
        model = Source
        fields = ["project", "uri"]
        widgets = {"uri": forms.TextInput({"size": 80})}

    def clean_uri(self) -> str | None:
        return _clean_folder_field(self, "uri")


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

    def has_change_permission(self, request: HttpRequest, obj: Source | None = None) -> bool:
        return False  # The addresses of the source's assets start with its own, so it cannot change.

    def has_delete_permission(self, request: HttpRequest, obj: Source | None = None) -> bool:
        return obj is not None and not Asset.including_trash.filter(project=obj.project, source=obj).exists()

    def save_model(self, request: HttpRequest, obj: Source, form: Any, change: bool) -> None:
        obj.created_by = signed_in_user(request)
        obj.save()

    @admin.action(description="Index")
    def index(self, request: HttpRequest, sources: QuerySet[Source]) -> None:
        caller = Caller(signed_in_user(request))
        act_on_each(request, sources, lambda source: f"Started “{start_index(source.project, caller, source.uri)}”.")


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
class ScheduleAdmin(admin.ModelAdmin):
    form = ScheduleForm
    list_display = ["folder", "project", "minutes", "next_run_at", "last_job", "last_error"]
    list_filter = ["project"]
    list_select_related = ["project", "last_job"]

    def get_readonly_fields(self, request: HttpRequest, obj: Schedule | None = None) -> list[str]:
        return ["project", "folder"] if obj else []

    def save_model(self, request: HttpRequest, obj: Schedule, form: Any, change: bool) -> None:
        caller = Caller(signed_in_user(request))
        obj.pk = save_schedule(
            obj.project, caller, obj.folder, obj.minutes, obj.set_id, obj.path_pattern, obj.include, **obj.options
        ).pk
