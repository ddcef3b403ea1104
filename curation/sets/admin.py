"""The admin's pages for sets and versions."""

import re
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import format_html, format_html_join

from curation.accounts.access import signed_in_user
from curation.assets.catalogue import label_sources
from curation.core.admin import ReadOnlyAdmin, act_on_each, refusals_as_form_errors
from curation.core.formatting import format_count
from curation.core.readable import readable
from curation.query.services import count_assets, find_page
from curation.query.sql.compiler import compile_query
from curation.sets import services
from curation.sets.forms import CommitForm
from curation.sets.lookup import members_query
from curation.sets.members import add_members, remove_members
from curation.sets.models import AssetSet, Version
from scenebox.errors import Conflict, QueryError

_MEMBERS_SHOWN = 20
_VERSIONS_SHOWN = 10
_ID_LIST = re.compile(r"[0-9][0-9,\s]*")


def _build_members_field(label: str) -> forms.CharField:
    help_text = "A query, or asset ids with commas between them."
    return forms.CharField(label=label, required=False, widget=forms.Textarea({"rows": 2}), help_text=help_text)


def _choose_assets(text: str) -> dict[str, Any]:
    return {"ids": re.findall("[0-9]+", text)} if _ID_LIST.fullmatch(text) else {"query": text}


class SetForm(forms.ModelForm):
    # The model's own `locked` is not editable, so that only the service writes it.
    is_locked = forms.BooleanField(label="Locked", required=False, help_text="Fixes its name, members and query.")
    add = _build_members_field("Add assets")
    remove = _build_members_field("Remove assets")

    class Meta:
        model = AssetSet
        fields = ["project", "name", "query", "live"]
        widgets = {"query": forms.Textarea({"rows": 3})}
        help_texts = {"query": 'For example: object(label = "car"). Leave it empty for every asset.'}

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.initial = {**self.initial, "is_locked": self.instance.locked}
        # A page that has been open for a while must not take back what others have changed meanwhile.
        for name in self.fields.keys() & {"name", "query", "is_locked"}:
            self.fields[name].show_hidden_initial = not self.is_bound or f"initial-{name}" in self.data

    def clean(self) -> None:
        data = self.cleaned_data
        is_new = self.instance.pk is None
        project = data.get("project") if is_new else self.instance.project
        if project and "name" in data and (is_new or "name" in self.changed_data):
            with refusals_as_form_errors(self, "name"):
                services.get_available_slug(project, data["name"], None if is_new else self.instance)
        if project and "query" in data and (is_new or "query" in self.changed_data):
            with refusals_as_form_errors(self, "query"):
                compile_query(project, data["query"], within_set=self.instance.slug or "(new)")
        for name in ("add", "remove"):
            if project and data.get(name) and (query := _choose_assets(data[name]).get("query")):
                with refusals_as_form_errors(self, name):
                    compile_query(project, query)


class StateFilter(admin.SimpleListFilter):
    """Leaves SceneBox's own hidden sets out of the list, unless they are asked for."""

    title = parameter_name = "state"
    _CONDITIONS: dict[str, dict[str, Any]] = {
        "used": {"hidden": False, "deleted_at": None},
        "trash": {"deleted_at__isnull": False},
        "hidden": {"hidden": True},
        "all": {},
    }

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("used", "In use"), ("trash", "In the trash"), ("hidden", "SceneBox’s own")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[AssetSet]) -> QuerySet[AssetSet]:
        return queryset.filter(**self._CONDITIONS.get(self.value() or "", {"hidden": False}))


@admin.register(AssetSet)
class SetAdmin(admin.ModelAdmin):
    form = SetForm
    list_display = ["set_name", "set_id", "project", "live", "locked", "in_trash", "created_at"]
    list_filter = ["project", StateFilter, "live", "locked"]
    list_select_related = ["project"]
    search_fields = ["name", "slug"]
    actions = ["commit", "lock", "unlock", "restore"]
    saves_by_services = True

    def view_on_site(self, asset_set: AssetSet) -> str:
        return asset_set.get_absolute_url()

    def has_change_permission(self, request: HttpRequest, obj: AssetSet | None = None) -> bool:
        return not (obj and (obj.hidden or obj.deleted_at))

    def get_fields(self, request: HttpRequest, obj: AssetSet | None = None) -> Any:
        if obj is None:
            return SetForm.Meta.fields
        if not self.has_change_permission(request, obj):
            return ["project", "set_name", "set_id", "live", "locked", "deleted_at", "newest_versions"]
        content = ["query", "assets"] if obj.live else ["assets", "add", "remove"]
        return ["project", "name", "slug", "live", *content, "is_locked", "newest_versions"]

    def get_readonly_fields(self, request: HttpRequest, obj: AssetSet | None = None) -> list[str]:
        shown = ["project", "set_name", "set_id", "slug", "live", "locked", "deleted_at", "assets", "newest_versions"]
        return shown if obj else []

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *arguments: Any, **more: Any) -> Any:
        if asset_set := context["original"]:
            context["label_sources"] = label_sources(asset_set.project)
        return super().render_change_form(request, context, *arguments, **more)

    @admin.display(description="Name", ordering="name")
    def set_name(self, asset_set: AssetSet) -> str:
        return asset_set.title

    @admin.display(description="Set id", ordering="slug")
    def set_id(self, asset_set: AssetSet) -> str:
        return readable(asset_set.slug)

    @admin.display(description="In the trash", ordering="deleted_at")
    def in_trash(self, asset_set: AssetSet) -> str:
        return f"since {asset_set.deleted_at:%d %b %Y}" if asset_set.deleted_at else ""

    def assets(self, asset_set: AssetSet) -> str:
        """Give the set's size, and its first members with their ids."""
        project, query = asset_set.project, members_query(asset_set)
        try:
            count, ids = count_assets(project, query), find_page(project, query, limit=_MEMBERS_SHOWN).ids
        except QueryError as error:
            return str(error)
        members = project.assets.filter(pk__in=ids).order_by("pk")
        rows = [(asset.get_absolute_url(), asset.title, str(asset.pk)) for asset in members]
        links = format_html_join(", ", '<a href="{}">{}</a> (id {})', rows)
        return format_html("{}{}{}{}", format_count(count), ": " * bool(rows), links, ", …" * (count > len(rows)))

    @admin.display(description="Versions")
    def newest_versions(self, asset_set: AssetSet) -> str:
        versions = asset_set.versions.select_related("project").order_by("-number")[:_VERSIONS_SHOWN]
        rows = [(version.get_absolute_url(), version.title) for version in versions]
        return format_html_join(", ", '<a href="{}">{}</a>', rows) or "None yet"

    def save_model(self, request: HttpRequest, obj: AssetSet, form: Any, change: bool) -> None:
        if change:
            self._edit(request, AssetSet.objects.get(pk=obj.pk), form)  # The form has written into `obj` already.
        else:
            created = services.create_set(obj.project, signed_in_user(request), obj.name, obj.query, live=obj.live)
            obj.pk, obj.slug = created.pk, created.slug

    def _edit(self, request: HttpRequest, asset_set: AssetSet, form: SetForm) -> None:
        """Unlock first and lock last, so that one form can do either together with an edit."""
        changes, reports = {name: form.cleaned_data[name] for name in form.changed_data}, []
        if changes.get("is_locked") is False:
            services.set_locked(asset_set, False)
        if "name" in changes:
            services.rename_set(asset_set, changes["name"])
        if "query" in changes:
            services.change_query(asset_set, changes["query"])
        if changes.get("add"):
            reports.append(f"Added {format_count(add_members(asset_set, **_choose_assets(changes['add'])))}.")
        if changes.get("remove"):
            reports.append(f"Removed {format_count(remove_members(asset_set, **_choose_assets(changes['remove'])))}.")
        if changes.get("is_locked"):
            services.set_locked(asset_set, True)
        if reports:
            messages.info(request, " ".join(reports))

    @admin.action(description="Commit a version")
    def commit(self, request: HttpRequest, sets: QuerySet[AssetSet]) -> None:
        def start(asset_set: AssetSet) -> str:
            job = services.start_commit(in_use(asset_set), signed_in_user(request), **read_commit_form(request))
            return f"Started “{job}”."

        act_on_each(request, sets, start)

    @admin.action(description="Lock")
    def lock(self, request: HttpRequest, sets: QuerySet[AssetSet]) -> None:
        act_on_each(request, sets, lambda asset_set: _set_locked(asset_set, True))

    @admin.action(description="Unlock")
    def unlock(self, request: HttpRequest, sets: QuerySet[AssetSet]) -> None:
        act_on_each(request, sets, lambda asset_set: _set_locked(asset_set, False))

    @admin.action(description="Restore from the trash")
    def restore(self, request: HttpRequest, sets: QuerySet[AssetSet]) -> None:
        act_on_each(request, sets, _restore)


def in_use(asset_set: AssetSet) -> AssetSet:
    """Return the set, unless it is in the trash. Pages never find such a set, but the admin lists it."""
    if asset_set.deleted_at:
        raise Conflict("It is in the trash. Restore it first.")
    return asset_set


def read_commit_form(request: HttpRequest) -> dict[str, Any]:
    """Return the message and the label sources from a set's page, or the defaults for an action on the list."""
    return CommitForm(request.POST).validated_data()


def _set_locked(asset_set: AssetSet, locked: bool) -> str:
    services.set_locked(in_use(asset_set), locked)
    return f"{'Locked' if locked else 'Unlocked'} “{asset_set.title}”."


def _restore(asset_set: AssetSet) -> str:
    if not asset_set.deleted_at:
        raise Conflict("It is not in the trash.")
    return f"Restored “{services.restore_set(asset_set).title}”."


@admin.register(Version)
class VersionAdmin(ReadOnlyAdmin):
    list_display = ["title", "project", "snapshot__asset_count", "label_sources", "message", "created_at"]
    list_filter = ["project"]
    list_select_related = ["asset_set", "project", "snapshot"]
    exclude = ["checked_revision", "checked_condition"]
