"""Adds deleting to the admin pages of sets, versions, sources and projects, with what depends on each."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from curation.accounts.access import signed_in_user
from curation.accounts.admin import ProjectAdmin
from curation.accounts.models import Project
from curation.assets.models import Source
from curation.core.admin import DeletingAdmin
from curation.core.formatting import format_count
from curation.indexing.admin import SourceAdmin
from curation.indexing.browsing import is_in_store
from curation.runs.services import get_outside_users_of, get_users_of
from curation.sets.admin import in_use
from curation.sets.models import AssetSet, Version
from curation.sets.services import delete_set
from curation.trash import dependants
from curation.trash.forms import ProjectNameForm
from curation.trash.projects import delete_project
from curation.trash.sources import fetch_asset_ids, start_source_deletion
from curation.trash.versions import start_version_deletion
from streaming.admin import PackableSetAdmin, PackableVersionAdmin

admin.site.unregister([AssetSet, Version, Source, Project])


def _is_forced(request: HttpRequest, row: Version | Project) -> bool:
    return str(row.pk) in request.POST.getlist("force")


@admin.register(AssetSet)
class DeletableSetAdmin(DeletingAdmin, PackableSetAdmin):
    deletion_consequence = "No asset, version or file is deleted. You can restore a set from the trash."

    def has_delete_permission(self, request: HttpRequest, obj: AssetSet | None = None) -> bool:
        return not (obj and obj.deleted_at)

    def describe_deletion(self, row: AssetSet) -> dict[str, Any]:
        note = "It is locked, so it stays until you unlock it." if row.locked else ""
        return {"dependants": dependants.find_set_dependants(row), "note": note}

    def delete_row(self, request: HttpRequest, row: AssetSet) -> str:
        delete_set(in_use(row))
        return f"Moved the set “{row.title}” to the trash." if row.deleted_at else f"Deleted “{row.title}”."


@admin.register(Version)
class DeletableVersionAdmin(DeletingAdmin, PackableVersionAdmin):
    deletion_consequence = "Training that streams a deleted version fails. This cannot be undone."

    def describe_deletion(self, row: Version) -> dict[str, Any]:
        return {"dependants": dependants.find_version_dependants(row), "run_count": get_users_of(row).count()}

    def delete_row(self, request: HttpRequest, row: Version) -> str:
        return f"Started “{start_version_deletion(row, signed_in_user(request), _is_forced(request, row))}”."


@admin.register(Source)
class DeletableSourceAdmin(DeletingAdmin, SourceAdmin):
    def describe_deletion(self, row: Source) -> dict[str, Any]:
        ids = fetch_asset_ids(row)
        files = "Its files lie in the store and go too." if is_in_store(row.uri) else "Original files stay."
        note = f"It leaves the project with {format_count(len(ids))}, and with their labels and history. {files}"
        return {"dependants": dependants.find_source_dependants(row, ids), "note": note}

    def delete_row(self, request: HttpRequest, row: Source) -> str:
        return f"Started “{start_source_deletion(row, signed_in_user(request))}”."


@admin.register(Project)
class DeletableProjectAdmin(DeletingAdmin, ProjectAdmin):
    deletion_consequence = "A project goes with all its assets, labels and history. This cannot be undone."

    def describe_deletion(self, row: Project) -> dict[str, Any]:
        found = dependants.find_project_dependants(row)
        return {"dependants": found, "run_count": get_outside_users_of(row).count(), "asks_name": True}

    def delete_row(self, request: HttpRequest, row: Project) -> str:
        ProjectNameForm({"name": request.POST.get(f"name-{row.pk}")}, expected=row.name).validated_data()
        delete_project(row, force=_is_forced(request, row))
        return f"Deleted the project “{row}”."
