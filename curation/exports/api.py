"""The API for exports."""

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.assets.signed_urls import UrlSigner
from curation.core.api import ApiView
from curation.exports.archives import delete_exports
from curation.exports.serializers import DeletedExportsSerializer, ExportPartSerializer, ExportSerializer
from curation.exports.services import ExportOptions, SetIds, find_part, get_part_ids, name_splits, start_export
from curation.jobs.serializers import JobSerializer, job_started
from curation.jobs.services import find_job


class Exports(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=ExportSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Export a set or version, or several as the splits of one dataset.

        For a `set_id` that has changed, the job is a commit: ask again with its `result.version`. With `splits` or
        `skip_missing`, one job commits and exports.
        """
        body = self.body(ExportSerializer)
        set_ids: SetIds = name_splits(body.pop("splits").items()) if "splits" in body else {None: body.pop("set_id")}
        commits_apart = None in set_ids and not body["skip_missing"]
        return job_started(start_export(self.project, self.caller.user, set_ids, ExportOptions(**body), commits_apart))


class ExportPart(ApiView):
    access = {"get": Access.READ}

    @extend_schema(responses=ExportPartSerializer)
    def get(self, request: Request, project: str, job_id: int, number: int) -> Response:
        """Return an expiring URL of one of the export's ZIP archives, counting from 0.

        Unpack all archives into one folder. They are kept for a day.
        """
        job = find_job(self.project, job_id)
        url = UrlSigner(request.build_absolute_uri("/")).stored(find_part(job, number).key)
        return Response(ExportPartSerializer({"url": url, "parts": len(get_part_ids(job))}).data)


class DeleteExports(ApiView):
    access = {"post": Access.ADMINISTER}
    audit_actions = {"post": "Delete the archives of finished exports"}

    @extend_schema(request=None, responses=DeletedExportsSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Delete the archives of finished exports from the store, before their day is over."""
        return Response(DeletedExportsSerializer({"deleted": delete_exports(self.project)}).data)


urlpatterns = [
    path("exports/delete/", DeleteExports.as_view()),
    path("exports/", Exports.as_view()),
    path("exports/<int:job_id>/parts/<int:number>/", ExportPart.as_view()),
]
