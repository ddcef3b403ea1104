from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from curation.accounts.access import Caller
from curation.accounts.admin_tools import act_on_each, refusals_as_form_errors, user_of
from curation.assets.models import Source
from curation.assets.sources import check_source
from curation.indexing.services import start_index


class SourceForm(forms.ModelForm):
    class Meta:
        model = Source
        fields = ["project", "uri"]
        widgets = {"uri": forms.TextInput({"size": 80})}

    def clean_uri(self) -> str | None:
        with refusals_as_form_errors(self, "uri"):
            return check_source(self.cleaned_data["uri"])
        return None


@admin.register(Source)
class SourceAdmin(admin.ModelAdmin):
    form = SourceForm
    list_display = ["uri", "project", "created_by", "created_at"]
    list_filter = ["project"]
    list_select_related = ["project", "created_by"]
    actions = ["index"]

    def has_change_permission(self, request: HttpRequest, obj: Source | None = None) -> bool:
        return False  # Its assets' addresses start with this one.

    def has_delete_permission(self, request: HttpRequest, obj: Source | None = None) -> bool:
        return obj is not None and not obj.assets.exists()

    def save_model(self, request: HttpRequest, obj: Source, form: Any, change: bool) -> None:
        obj.created_by = user_of(request)
        obj.save()

    @admin.action(description="Index")
    def index(self, request: HttpRequest, sources: QuerySet[Source]) -> None:
        caller = Caller(user_of(request))
        act_on_each(request, sources, lambda source: f"Started “{start_index(source.project, caller, source.uri)}”.")
