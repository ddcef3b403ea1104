"""The admin's pages for sets and versions."""

from collections.abc import Iterable
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from curation.accounts.access import signed_in_user
from curation.core.admin import ReadOnlyAdmin, act_on_each, refusals_as_form_errors
from curation.query.services import count_assets
from curation.query.sql.compiler import compile_query
from curation.sets import services
from curation.sets.lookup import members_query
from curation.sets.models import AssetSet, Version
from scenebox.errors import QueryError


class SetForm(forms.ModelForm):
    class Meta:
        model = AssetSet
        fields = ["project", "name", "query", "live"]
        widgets = {"query": forms.Textarea({"rows": 3})}
        help_texts = {"query": 'For example: object(label = "car"). Leave it empty for every asset.'}

    def clean(self) -> None:
        data = self.cleaned_data
        is_new = self.instance.pk is None
        project = data.get("project") if is_new else self.instance.project
        if project and is_new and "name" in data:
            with refusals_as_form_errors(self, "name"):
                services.get_available_slug(project, data["name"])
        if project and "query" in data:
            with refusals_as_form_errors(self, "query"):
                compile_query(project, data["query"], within_set=self.instance.slug or "(new)")


@admin.register(AssetSet)
class SetAdmin(admin.ModelAdmin):
    form = SetForm
    list_display = ["name", "slug", "project", "live", "query", "created_at", "deleted_at"]
    list_filter = ["project", "live", "hidden"]
    list_select_related = ["project"]
    search_fields = ["name", "slug"]
    actions = ["commit"]

    def get_readonly_fields(self, request: HttpRequest, obj: AssetSet | None = None) -> list[str]:
        if obj is None:
            return []
        fields = ["project", "name", "slug", "live", "assets"]
        can_edit_query = obj.live and not (obj.hidden or obj.locked or obj.deleted_at)
        return fields if can_edit_query else [*fields, "query"]

    def assets(self, asset_set: AssetSet) -> str:
        try:
            return f"{count_assets(asset_set.project, members_query(asset_set)):,}"
        except QueryError as error:
            return str(error)

    def save_model(self, request: HttpRequest, obj: AssetSet, form: Any, change: bool) -> None:
        if not change:
            created = services.create_set(obj.project, signed_in_user(request), obj.name, obj.query, live=obj.live)
            obj.pk, obj.slug = created.pk, created.slug
        elif "query" in form.changed_data:
            services.change_query(obj, obj.query)

    def has_delete_permission(self, request: HttpRequest, obj: AssetSet | None = None) -> bool:
        return not (obj and (obj.locked or obj.deleted_at)) and super().has_delete_permission(request, obj)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """List only the sets, since they go to the trash and no other row is deleted with them."""
        refused = [str(asset_set) for asset_set in objs if asset_set.locked or asset_set.deleted_at]
        descriptions = [f"{asset_set}, which can be restored from its project's trash" for asset_set in objs]
        return descriptions, {"sets": len(descriptions)}, set(), refused

    def delete_model(self, request: HttpRequest, obj: AssetSet) -> None:
        services.delete_set(obj)

    def delete_queryset(self, request: HttpRequest, queryset: Iterable[AssetSet]) -> None:
        for asset_set in queryset:
            services.delete_set(asset_set)

    @admin.action(description="Commit a version")
    def commit(self, request: HttpRequest, sets: QuerySet[AssetSet]) -> None:
        user = signed_in_user(request)
        act_on_each(request, sets, lambda asset_set: f"Started “{services.start_commit(asset_set, user)}”.")


@admin.register(Version)
class VersionAdmin(ReadOnlyAdmin):
    list_display = ["__str__", "project", "snapshot__asset_count", "label_sources", "message", "created_at"]
    list_filter = ["project"]
    list_select_related = ["asset_set", "project", "snapshot"]
    exclude = ["checked_revision", "checked_condition"]
