from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.assets.signed_urls import UrlSigner
from curation.core.api import ApiView
from curation.exports.services import find_part, part_ids, start_export
from curation.jobs.api import JobView
from curation.jobs.models import Job
from curation.jobs.serializers import JobSerializer, job_started
from curation.sets.serializers import label_sources_field
from curation.sets.services import get_version_or_commit
from scenebox.constants import EXPORT_FORMATS


class ExportSerializer(serializers.Serializer):
    set_id = serializers.CharField(help_text="A set, or a version as name@v1.")
    format = serializers.ChoiceField(EXPORT_FORMATS)
    media = serializers.BooleanField(default=False)
    label_sources = label_sources_field()


class PartSerializer(serializers.Serializer):
    url = serializers.URLField()
    parts = serializers.IntegerField(help_text="How many the export has.")


class Exports(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=ExportSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Export a version. For a set that has changed, the job is a commit: ask again with its `result.version`."""
        given, user = self.body(ExportSerializer), self.caller.user
        version = get_version_or_commit(self.project, user, given["set_id"], None, given["label_sources"])
        if isinstance(version, Job):
            return job_started(version)
        return job_started(start_export(version, user, given["format"], given["media"]))


class ExportPart(JobView):
    access = {"get": Access.READ}

    @extend_schema(responses=PartSerializer)
    def get(self, request: Request, project: str, job_id: int, number: int) -> Response:
        """An expiring URL of one ZIP archive, counting from 0. Unpack all into one folder. They are kept for a day."""
        job = self.job()
        url = UrlSigner(request.build_absolute_uri("/")).stored(find_part(job, number).key)
        return Response({"url": url, "parts": len(part_ids(job))})


urlpatterns = [
    path("exports/", Exports.as_view()),
    path("exports/<int:job_id>/parts/<int:number>/", ExportPart.as_view()),
]
