"""The part of a set's page that is about its versions: committing, packing, shards and exports."""

from django.http import HttpResponse

from curation.accounts.access import Access
from curation.core.pages import ProjectRequest, project_page
from curation.sets.forms import chosen_label_sources
from curation.sets.lookup import find_set, find_version, is_version_reference
from curation.sets.snippets import build_set_snippets
from streaming.eviction import start_eviction
from streaming.services import pack_or_build, start_commit_and_pack

_SHARDS_LISTED = 1_000
_MAX_MESSAGE_CHARACTERS = 10_000


@project_page(Access.WRITE)
def pack(request: ProjectRequest, set_id: str) -> HttpResponse:
    """Of a version or, after a commit, of a set."""
    user = request.caller.user
    if is_version_reference(set_id):
        version = find_version(request.project, set_id)
        pack_or_build(version, user)
        return request.redirect("set", version.asset_set.slug)
    asset_set, message = find_set(request.project, set_id), request.text("message")[:_MAX_MESSAGE_CHARACTERS]
    start_commit_and_pack(asset_set, user, message, chosen_label_sources(request))
    return request.redirect("set", asset_set.slug)


@project_page(Access.READ)
def version_details(request: ProjectRequest, set_id: str) -> HttpResponse:
    version = find_version(request.project, set_id)
    packs = [
        (each, list(each.entries.order_by("position").values("shard__size", "shard__samples")[:_SHARDS_LISTED]))
        for each in version.snapshot.packs.filter(evicted=False)
    ]
    largest = max((shard["shard__size"] for _, shards in packs for shard in shards), default=1)
    context = {
        "version": version,
        "packs": packs,
        "largest": largest,
        "snippets": build_set_snippets(request, str(version)),
    }
    return request.render("streaming/_version.html", **context)


@project_page(Access.ADMINISTER)
def evict(request: ProjectRequest, set_id: str) -> HttpResponse:
    return request.redirect("job", start_eviction(find_version(request.project, set_id), request.caller.user).pk)
