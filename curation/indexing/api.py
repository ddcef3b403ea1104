from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.assets.serializers import ProblemsSerializer
from curation.core.api import ApiView, QueryField
from curation.indexing import frames, imports, records
from curation.indexing.models import Schedule
from curation.indexing.schedules import end_schedule, save_schedule
from curation.indexing.services import start_index
from curation.indexing.uploads import save_upload
from curation.jobs.serializers import JobSerializer, job_started
from scenebox.constants import GROUND_TRUTH, IMPORT_FORMATS, MAX_RECORDS_PER_REQUEST
from scenebox.errors import InvalidInput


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


class UploadSerializer(serializers.Serializer):
    upload = serializers.UUIDField()


class ImportSerializer(UploadSerializer):
    dry_run = serializers.BooleanField(default=False, help_text="Report what would happen, and change nothing.")


class MetadataImportSerializer(ImportSerializer):
    key = serializers.CharField(default=None, allow_null=True, help_text="The column that names the assets.")
    encoding = serializers.CharField(default=None, allow_null=True, max_length=40)


class AnnotationImportSerializer(ImportSerializer):
    format = serializers.ChoiceField(IMPORT_FORMATS, default="auto")
    label_source = serializers.CharField(default=GROUND_TRUTH, trim_whitespace=False)


class FramesSerializer(serializers.Serializer):
    query = QueryField(default="")
    fps = serializers.FloatField(default=1.0, allow_null=True, help_text="Null for every frame.")
    format = serializers.ChoiceField(["jpg", "png"], default="jpg")
    set_id = serializers.CharField(default=None, allow_null=True, help_text="Add the frames to this set.")


class ScheduleSerializer(serializers.ModelSerializer):
    folder = serializers.CharField(trim_whitespace=False)

    class Meta:
        model = Schedule
        fields = ["id", "folder", "minutes", "set_id", "path_pattern", "next_run_at", "last_job", "last_error"]


class Index(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Index a folder or a prefix in a bucket"}

    @extend_schema(request=IndexSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Index a folder or a prefix in a bucket. The job's result holds the counts."""
        return job_started(start_index(self.project, self.caller, **self.body(IndexSerializer)))


class AddAssets(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Add or update assets by URI"}

    @extend_schema(request=RecordsSerializer, responses={200: AddedSerializer, 202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Add or update assets by URI. With `probe`, the ids are in the job's result."""
        given = self.body(RecordsSerializer)
        if given.pop("probe"):
            return job_started(records.start_adding(self.project, self.caller.user, **given))
        return Response(records.add_unprobed(self.project, **given))


class Uploads(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Send a file, or a ZIP archive of a folder, to be imported"}

    @extend_schema(
        request={"application/octet-stream": OpenApiTypes.BINARY},
        parameters=[OpenApiParameter("name", required=True, description="The file's path, or at least its name.")],
        responses={201: UploadSerializer},
    )
    def post(self, request: Request, project: str) -> Response:
        """Send a file, or a ZIP archive of a folder, to be imported. It is kept for a day."""
        if not 0 < len(name := request.query_params.get("name", "")) <= 2_000:
            raise InvalidInput("Give the file's name as ?name=, since its suffix tells the format.")
        length = int(request.META.get("CONTENT_LENGTH") or 0)
        return Response({"upload": str(save_upload(self.project, name, request.stream, length).pk)}, status=201)


class ImportMetadata(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Merge an uploaded table into the metadata of the assets that its rows name"}

    @extend_schema(request=MetadataImportSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Merge an uploaded table into the metadata of the assets that its rows name."""
        given = self.body(MetadataImportSerializer)
        return job_started(imports.start_import(imports.IMPORT_METADATA, self.project, self.caller.user, **given))


class ImportAnnotations(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Replace a label source's annotations on the assets that an upload names"}

    @extend_schema(request=AnnotationImportSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Replace a label source's annotations on the assets that an upload names."""
        given = self.body(AnnotationImportSerializer)
        return job_started(imports.start_import(imports.IMPORT_ANNOTATIONS, self.project, self.caller.user, **given))


class ExtractFrames(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Make image assets of the frames of the videos that match a query"}

    @extend_schema(request=FramesSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Make image assets of the frames of the videos that match a query."""
        return job_started(frames.start_extracting(self.project, self.caller.user, **self.body(FramesSerializer)))


class Schedules(ApiView):
    access = {"get": Access.READ, "post": Access.WRITE}
    audit_actions = {"post": "Index a folder now and then every so many minutes"}

    @extend_schema(responses=ScheduleSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """The folders that are indexed again and again."""
        return self.paginate(self.project.schedules.all(), ScheduleSerializer)

    @extend_schema(request=ScheduleSerializer, responses={201: ScheduleSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Index a folder now and then every so many minutes. This replaces the folder's schedule."""
        schedule = save_schedule(self.project, self.caller, **self.body(ScheduleSerializer))
        return Response(ScheduleSerializer(schedule).data, status=201)


class ScheduleDetail(ApiView):
    access = {"delete": Access.WRITE}
    audit_actions = {"delete": "End a schedule"}

    @extend_schema(responses={204: None})
    def delete(self, request: Request, project: str, schedule_id: int) -> Response:
        """End a schedule."""
        end_schedule(self.project, schedule_id)
        return Response(status=204)


urlpatterns = [
    path("index/", Index.as_view()),
    path("assets/", AddAssets.as_view()),
    path("uploads/", Uploads.as_view()),
    path("import-metadata/", ImportMetadata.as_view()),
    path("import-annotations/", ImportAnnotations.as_view()),
    path("extract-frames/", ExtractFrames.as_view()),
    path("schedules/", Schedules.as_view()),
    path("schedules/<int:schedule_id>/", ScheduleDetail.as_view()),
]
