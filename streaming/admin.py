"""Adds packing to the admin pages of sets and versions, whose app does not know about it."""

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.template.defaultfilters import filesizeformat

from curation.accounts.access import signed_in_user
from curation.core.admin import act_on_each
from curation.core.formatting import format_count
from curation.jobs.models import Job
from curation.sets.admin import SetAdmin, VersionAdmin, in_use, read_commit_form
from curation.sets.models import AssetSet, Version
from streaming.eviction import start_eviction
from streaming.services import get_or_start_pack, start_commit_and_pack

admin.site.unregister([AssetSet, Version])


@admin.register(AssetSet)
class PackableSetAdmin(SetAdmin):
    actions = [*SetAdmin.actions, "pack"]

    @admin.action(description="Pack for streaming")
    def pack(self, request: HttpRequest, sets: QuerySet[AssetSet]) -> None:
        def start(asset_set: AssetSet) -> str:
            start_commit_and_pack(in_use(asset_set), signed_in_user(request), **read_commit_form(request))
            return f"Started to commit and pack {asset_set}. See Jobs for progress."

        act_on_each(request, sets, start)


@admin.register(Version)
class PackableVersionAdmin(VersionAdmin):
    list_display = [*VersionAdmin.list_display, "packed"]
    actions = ["pack", "evict"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Version]:
        return super().get_queryset(request).prefetch_related("snapshot__packs", "snapshot__plans")

    def packed(self, version: Version) -> str:
        pack = version.snapshot.stored_pack
        return f"{format_count(pack.shard_count, 'shard')}, {filesizeformat(pack.size)}" if pack else "no"

    @admin.action(description="Pack for streaming")
    def pack(self, request: HttpRequest, versions: QuerySet[Version]) -> None:
        def start(version: Version) -> str:
            outcome = get_or_start_pack(version, signed_in_user(request))
            return f"Started “{outcome}”." if isinstance(outcome, Job) else f"{version} is packed already."

        act_on_each(request, versions, start)

    @admin.action(description="Evict the shards")
    def evict(self, request: HttpRequest, versions: QuerySet[Version]) -> None:
        act_on_each(request, versions, lambda version: f"Started “{start_eviction(version, signed_in_user(request))}”.")
