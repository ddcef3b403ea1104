from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.accounts.rest import ApiView
from curation.assets.api import ProblemsSerializer
from curation.indexing import records
from curation.indexing.services import start_index
from curation.jobs.api import JobSerializer, job_started
from scenebox.constants import MAX_RECORDS_PER_REQUEST


class IndexSerializer(serializers.Serializer):
    set_id = serializers.CharField(default=None, allow_null=True)
    path_pattern = serializers.CharField(default=None, allow_null=True, max_length=1_000)

    def get_fields(self) -> dict[str, serializers.Field]:
        # Every serializer has an attribute called `source`, so this field cannot be declared in the class.
        return super().get_fields() | {"source": serializers.CharField(trim_whitespace=False)}


class RecordsSerializer(serializers.Serializer):
    records = serializers.ListField(
        max_length=MAX_RECORDS_PER_REQUEST,
        help_text="Objects of uri, metadata, annotations and label_sources.",
    )
    probe = serializers.BooleanField(default=True, help_text="Read each file now, in a job.")
    first_number = serializers.IntegerField(default=0, help_text="What messages should call the first record.")


class AddedSerializer(ProblemsSerializer):
    ids = serializers.ListField(child=serializers.CharField(allow_null=True))


class Index(ApiView):
    access = {"post": Access.WRITE}

    @extend_schema(request=IndexSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Index a folder or S3 prefix. The job's result holds the counts."""
        return job_started(start_index(self.project, self.caller, **self.body(IndexSerializer)))


class AddAssets(ApiView):
    access = {"post": Access.WRITE}

    @extend_schema(request=RecordsSerializer, responses={200: AddedSerializer, 202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Add or update assets by URI. With `probe`, the ids are in the job's result."""
        given = self.body(RecordsSerializer)
        if given.pop("probe"):
            return job_started(records.start_adding(self.project, self.caller.user, **given))
        return Response(records.add_unprobed(self.project, **given))


urlpatterns = [path("index/", Index.as_view()), path("assets/", AddAssets.as_view())]
