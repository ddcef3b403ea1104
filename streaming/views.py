"""The pages that pack a version, list its shards and evict them."""

from django.http import HttpResponse

from curation.accounts.access import Access
from curation.core.pages import ProjectRequest, project_page
from curation.sets.forms import CommitForm
from curation.sets.lookup import find_set, find_version, is_version_reference
from curation.sets.snippets import build_set_snippets
from streaming.eviction import start_eviction
from streaming.services import get_or_start_pack, start_commit_and_pack

_SHARDS_LISTED = 1_000


@project_page(Access.WRITE)
def pack(request: ProjectRequest, set_id: str) -> HttpResponse:
    """Pack a version, or commit a set and then pack it."""
    user = request.caller.user
    if is_version_reference(set_id):
        version = find_version(request.project, set_id)
        get_or_start_pack(version, user)
        return request.redirect("set", version.asset_set.slug)
    asset_set = find_set(request.project, set_id)
    data = request.validate(CommitForm)
    start_commit_and_pack(asset_set, user, data["message"], data["label_sources"])
    return request.redirect("set", asset_set.slug)


@project_page(Access.READ)
def version_details(request: ProjectRequest, set_id: str) -> HttpResponse:
    version = find_version(request.project, set_id)
    packs = []
    for version_pack in version.snapshot.packs.filter(evicted=False):
        entries = version_pack.entries.order_by("position").values("shard__size", "shard__samples")
        packs.append((version_pack, list(entries[:_SHARDS_LISTED])))
    largest = max((shard["shard__size"] for _, shards in packs for shard in shards), default=1)
    snippets = build_set_snippets(request, str(version))
    return request.render("streaming/_version.html", version=version, packs=packs, largest=largest, snippets=snippets)


@project_page(Access.ADMINISTER)
def evict(request: ProjectRequest, set_id: str) -> HttpResponse:
    return request.redirect("job", start_eviction(find_version(request.project, set_id), request.caller.user).pk)
