"""The pictures, points and videos that pages load."""

from django.http import HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.utils.cache import patch_cache_control

from curation.accounts.access import Access
from curation.assets import playback, previews
from curation.assets.links import UrlSigner
from curation.assets.models import Asset
from curation.assets.services import describe_assets, find_asset
from curation.browse.pages import Visit, project_page
from curation.formats.crops import crop_around
from curation.jobs.services import find_job
from scenebox.errors import JobFailed, NotFound


@project_page(Access.READ)
def thumbnail(visit: Visit, asset_id: str) -> HttpResponse:
    return _cached(visit, previews.thumbnail(find_asset(visit.project, asset_id)), "image/jpeg")


@project_page(Access.READ)
def crop(visit: Visit, asset_id: str, annotation_id: str) -> HttpResponse:
    asset = find_asset(visit.project, asset_id)
    for annotation in describe_assets([asset.pk])[0]["annotations"]:
        if annotation["id"] == annotation_id and (part := crop_around(annotation, asset.facts)):
            return _cached(visit, previews.cropped(asset, part), "image/jpeg")
    raise NotFound("The asset has no such object.")


@project_page(Access.READ)
def picture(visit: Visit, asset_id: str) -> HttpResponse:
    return _cached(visit, *previews.picture(_asset_of_type(visit, asset_id, "image")))


@project_page(Access.READ)
def points(visit: Visit, asset_id: str) -> HttpResponse:
    return _cached(visit, previews.points(_asset_of_type(visit, asset_id, "lidar")), "application/octet-stream")


@project_page(Access.READ)
def original(visit: Visit, asset_id: str) -> HttpResponse:
    return redirect(signer_for(visit).original(find_asset(visit.project, asset_id)))


@project_page(Access.READ, "POST")
def playable(visit: Visit, asset_id: str) -> HttpResponse:
    """The `url` of a copy that browsers play, or the `job` that makes it, with which to ask again."""
    asset = _asset_of_type(visit, asset_id, "video")
    if key := playback.playable_key(asset):
        return JsonResponse({"url": signer_for(visit).stored(key)})
    job_id = visit.number("job")
    job = find_job(visit.project, job_id) if job_id else playback.start_converting(asset, visit.caller.user)
    if job.error:
        raise JobFailed(job.error["message"])
    return JsonResponse({"job": job.pk, "share": job.done / (job.total or 1)})


def signer_for(visit: Visit) -> UrlSigner:
    return UrlSigner(visit.request.build_absolute_uri("/"))


def _asset_of_type(visit: Visit, asset_id: str, wanted: str) -> Asset:
    asset = find_asset(visit.project, asset_id)
    if asset.facts["type"] != wanted:
        raise NotFound(f"The asset {asset_id} is of type {asset.facts['type']}, not {wanted}.")
    return asset


def _cached(visit: Visit, content: bytes, content_type: str) -> HttpResponse:
    """`v` holds the original's digest, so another file has another URL."""
    response = HttpResponse(content, content_type=content_type)
    patch_cache_control(response, private=True, max_age=86_400 if visit.given.get("v") else 0)
    return response
