"""The part of a set's page that is about its versions: committing, packing, shards and exports."""

from typing import Any

from django.core.paginator import Paginator
from django.db.models import Prefetch, Q
from django.http import HttpResponse

from curation.accounts.access import Access
from curation.assets.catalogue import label_sources
from curation.assets.ledger import current_revision
from curation.browse import snippets
from curation.browse.forms import EXPORT_CHOICES, chosen_label_sources, export_options
from curation.browse.pages import Visit, project_page
from curation.exports.services import start_commit_and_export, start_export
from curation.query.search import count_assets
from curation.sets.lookup import find_set, find_version, names_a_version, query_for
from curation.sets.models import AssetSet
from curation.versions.verifying import start_verifying
from streaming.eviction import start_eviction
from streaming.models import Pack
from streaming.services import pack_or_build, start_commit_and_pack

_VERSIONS_PER_PAGE = 20
_SHARDS_LISTED = 1_000
_MAX_MESSAGE_CHARACTERS = 10_000


def versions_context(visit: Visit, asset_set: AssetSet) -> dict[str, Any]:
    newest_first = asset_set.versions.order_by("-number").select_related("snapshot", "created_by")
    page = Paginator(
        newest_first.prefetch_related(Prefetch("snapshot__packs", Pack.objects.filter(evicted=False))),
        _VERSIONS_PER_PAGE,
    )
    versions, newest = page.get_page(visit.given.get("page")), newest_first.first()
    commits = Q(kind__in=["commit", "commit_and_pack"], params__set=asset_set.pk)
    packs = Q(kind="pack", params__version__in=[version.pk for version in versions])
    return {
        "versions": versions,
        "newest": newest,
        "may_have_changed": newest and newest.checked_revision != current_revision(visit.project),
        "job": visit.project.jobs.filter(commits | packs).order_by("pk").last(),
        "snippets": snippets.of_set(visit, str(newest or asset_set)),
        "label_sources": label_sources(visit.project),
    }


@project_page(Access.WRITE)
def pack(visit: Visit, set_id: str) -> HttpResponse:
    """Of a version or, after a commit, of a set."""
    user = visit.caller.user
    if names_a_version(set_id):
        version = find_version(visit.project, set_id)
        pack_or_build(version, user)
        return visit.go_to("set", version.asset_set.slug)
    asset_set, message = find_set(visit.project, set_id), visit.text("message")[:_MAX_MESSAGE_CHARACTERS]
    start_commit_and_pack(asset_set, user, message, chosen_label_sources(visit))
    return visit.go_to("set", asset_set.slug)


@project_page(Access.READ)
def version_details(visit: Visit, set_id: str) -> HttpResponse:
    version = find_version(visit.project, set_id)
    packs = [
        (each, list(each.entries.order_by("position").values("shard__size", "shard__samples")[:_SHARDS_LISTED]))
        for each in version.snapshot.packs.filter(evicted=False)
    ]
    largest = max((shard["shard__size"] for _, shards in packs for shard in shards), default=1)
    context = {"version": version, "packs": packs, "largest": largest, "snippets": snippets.of_set(visit, str(version))}
    return visit.render("browse/sets/_version.html", **context)


@project_page(Access.READ)
def export_dialog(visit: Visit, set_id: str) -> HttpResponse:
    return visit.render(
        "browse/actions/export.html",
        count=count_assets(visit.project, query_for(set_id)),
        address=visit.url("export-set", set_id),
        formats=EXPORT_CHOICES,
        label_sources=[] if names_a_version(set_id) else label_sources(visit.project),
    )


@project_page(Access.READ, "POST")
def export(visit: Visit, set_id: str) -> HttpResponse:
    (format, media, sources), user = export_options(visit), visit.caller.user
    if names_a_version(set_id):
        job = start_export(find_version(visit.project, set_id), user, format, media)
    else:
        job = start_commit_and_export(find_set(visit.project, set_id), user, format, media, sources)
    return visit.render("browse/jobs/_dialog.html", job=job)


@project_page(Access.READ, "POST")
def verify(visit: Visit, set_id: str) -> HttpResponse:
    return visit.go_to("job", start_verifying(find_version(visit.project, set_id), visit.caller.user).pk)


@project_page(Access.ADMINISTER)
def evict(visit: Visit, set_id: str) -> HttpResponse:
    return visit.go_to("job", start_eviction(find_version(visit.project, set_id), visit.caller.user).pk)
