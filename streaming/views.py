"""The pages that pack a version, list and evict its shards, and show what takes the space in the store."""

from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from curation.accounts.access import Access, Caller
from curation.assets.signed_urls import read_grant
from curation.core.causes import current_cause
from curation.core.pages import ProjectRequest, by_flag, project_page
from curation.jobs.models import Job
from curation.limits.quotas import get_quota, set_quota
from curation.sets.forms import CommitForm
from curation.sets.lookup import find_set, find_version, is_version_reference
from curation.sets.models import Version
from curation.sets.snippets import build_set_snippets
from scenebox.errors import NotFound, error_from_json
from streaming import usage
from streaming.eviction import start_eviction, start_freeing
from streaming.forms import GIGABYTE, QuotaForm
from streaming.manifests import signed_manifest
from streaming.models import SigningKey
from streaming.services import get_or_start_pack, get_or_start_shards, start_commit_and_pack

_SHARDS_LISTED = 1_000
_VERSIONS_PER_PAGE = 50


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
    job = start_commit_and_pack(asset_set, user, data["message"], data["label_sources"])
    return request.redirect("set", asset_set.slug, commit=job.pk)


@project_page(Access.READ)
def version_details(request: ProjectRequest, set_id: str) -> HttpResponse:
    version = find_version(request.project, set_id)
    packs = []
    for version_pack in version.snapshot.packs.filter(evicted=False):
        entries = version_pack.entries.order_by("position").values("shard__size", "shard__samples")
        packs.append((version_pack, list(entries[:_SHARDS_LISTED])))
    largest = max((shard["shard__size"] for _, shards in packs for shard in shards), default=1)
    return request.render(
        "streaming/_version.html",
        version=version,
        plans=usage.describe_plans(version.snapshot.plans.all()),
        packs=packs,
        largest=largest,
        snippets=build_set_snippets(request, str(version), version),
    )


@project_page(Access.ADMINISTER)
def evict(request: ProjectRequest, set_id: str) -> HttpResponse:
    return request.redirect("job", start_eviction(find_version(request.project, set_id), request.caller.user).pk)


@project_page(Access.READ)
def storage_page(request: ProjectRequest) -> HttpResponse:
    sizes = usage.measure_storage(request.project)
    snapshots = request.paginate(usage.get_packed_snapshots(request.project), _VERSIONS_PER_PAGE)
    quota = get_quota(request.project)
    return request.render(
        "streaming/storage.html",
        quota=quota,
        quota_gigabytes="" if quota is None else f"{quota / GIGABYTE:.9f}".rstrip("0").rstrip("."),
        nearly_full=(quota or 0) * 9 // 10,
        room=(quota or 0) - sum(sizes.values()),
        has_temporary_files=sizes["temporary"] > 0,
        kinds=[(kind, sizes[name]) for name, kind in usage.KINDS.items()],
        total=sum(sizes.values()),
        spare=usage.measure_spare(request.project),
        snapshots=snapshots,
        packed=usage.describe_snapshots(list(snapshots)),
    )


@project_page(Access.ADMINISTER, purpose=by_flag("gigabytes", "Set the storage quota", "Lift the storage quota"))
def change_quota(request: ProjectRequest) -> HttpResponse:
    set_quota(request.caller, request.project, request.validate(QuotaForm)["size"])
    return request.redirect("storage")


@project_page(Access.ADMINISTER)
def free_storage(request: ProjectRequest) -> HttpResponse:
    return request.redirect("job", start_freeing(request.project, request.caller.user).pk)


@login_not_required
@csrf_exempt
@require_POST
def granted_shards(request: HttpRequest, grant: str, name: str) -> HttpResponse:
    """Give the holder of a saved manifest that of the version's self-contained shards, or the id of their job.

    The grant acts for the user and the token that got the manifest. A caller that waits passes the id back, to learn
    of a failure.
    """
    target = read_grant(grant, name, kinds=["version"])
    version = Version.objects.filter(pk=target["version"]).first()
    key = SigningKey.objects.filter(pk=target["signing_key"]).first()
    user = User.objects.filter(pk=target["user"], is_active=True).first()
    if not (version and key and user):
        raise NotFound("The version, the key or the user of this manifest is gone.")
    project = Caller(user).project(version.project.name, Access.READ)
    cause = current_cause()
    cause.author, cause.token = user, user.api_tokens.filter(pk=target.get("token") or 0).first()
    job_id = request.GET.get("job", "")
    if job_id.isascii() and job_id.isdigit():
        job = project.jobs.filter(pk=int(job_id[:18]), kind="pack", params__version=version.pk).first()
        if job and job.error:
            raise error_from_json(job.error)
    pack = get_or_start_shards(version, user, target["compression"])
    if isinstance(pack, Job):
        return JsonResponse({"manifest": None, "job": pack.pk})
    return JsonResponse({"manifest": signed_manifest(version, pack, request.build_absolute_uri("/"), key), "job": None})
