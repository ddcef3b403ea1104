"""The API for indexing, adding assets, imports, frame extraction and schedules."""

from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.assets.label_sources import set_kind
from curation.core.api import ApiView
from curation.formats.readers.registry import get_suffixes
from curation.indexing import conflicts, services
from curation.indexing.browsing import browse_folder
from curation.indexing.jobs import IMPORT_ANNOTATIONS, IMPORT_METADATA
from curation.indexing.predictions import add_predictions, describe_label_sources
from curation.indexing.schedules import end_schedule, save_schedule
from curation.indexing.serializers import (
    AddedPredictionsSerializer,
    AddedSerializer,
    AddFilesSerializer,
    AnnotationImportSerializer,
    BrowseSerializer,
    ConflictSerializer,
    FolderPageSerializer,
    FramesSerializer,
    IndexSerializer,
    LabelSourceKindSerializer,
    LabelSourcesSerializer,
    MetadataImportSerializer,
    PredictionsSerializer,
    RecordsSerializer,
    ScheduleSerializer,
    SettlementSerializer,
    SuffixesSerializer,
    SurveyRequestSerializer,
    SurveySerializer,
    UploadSerializer,
)
from curation.indexing.uploads import save_upload
from curation.jobs.serializers import JobSerializer, job_started
from scenebox.errors import InvalidInput

_MAX_UPLOAD_NAME_CHARACTERS = 2_000


class Index(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Index a folder or a prefix in a bucket"}

    @extend_schema(request=IndexSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Index a folder or a prefix in a bucket. The job's result holds the counts."""
        return job_started(services.start_index(self.project, self.caller, **self.body(IndexSerializer)))


class Survey(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Test a folder"}

    @extend_schema(request=SurveyRequestSerializer, responses=SurveySerializer)
    def post(self, request: Request, project: str) -> Response:
        """Say what indexing would make of the first files of a folder or a prefix. Nothing is changed."""
        body = self.body(SurveyRequestSerializer)
        survey = services.survey_folder(self.project, self.caller, body["folder"], include=body["include"])
        return Response(SurveySerializer(survey).data)


class Browse(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Look into a folder"}

    @extend_schema(request=BrowseSerializer, responses=FolderPageSerializer)
    def post(self, request: Request, project: str) -> Response:
        """List what lies directly in a folder or a prefix that the caller could index. Nothing is changed."""
        body = self.body(BrowseSerializer)
        page = browse_folder(self.project, self.caller, body["folder"], body["cursor"])
        return Response(FolderPageSerializer(page).data)


class Conflicts(ApiView):
    access = {"get": Access.READ}

    @extend_schema(responses=ConflictSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """List the values that both a person and a source's file have changed."""
        rows = conflicts.get_open_conflicts(self.project).select_related("asset")
        return self.paginate_with(
            rows, lambda page: ConflictSerializer(conflicts.describe_conflicts(page), many=True).data
        )


class SettleConflicts(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Settle conflicts"}

    @extend_schema(request=SettlementSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Settle conflicts with the edited values or with the files'. The job's result has the number `settled`."""
        return job_started(conflicts.start_settling(self.project, self.caller.user, **self.body(SettlementSerializer)))


class AddAssets(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Add or update assets by URI"}

    @extend_schema(request=RecordsSerializer, responses={200: AddedSerializer, 202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Add or update assets by URI. With `probe`, the ids are in the job's result."""
        body = self.body(RecordsSerializer)
        if body.pop("probe"):
            return job_started(services.start_add_assets(self.project, self.caller.user, **body))
        return Response(services.add_unprobed(self.project, **body))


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
        name = request.query_params.get("name", "")
        if not 0 < len(name) <= _MAX_UPLOAD_NAME_CHARACTERS:
            raise InvalidInput("Give the file's name as ?name=, since its suffix tells the format.")
        length = int(request.META.get("CONTENT_LENGTH") or 0)
        return Response({"upload": str(save_upload(self.project, name, request.stream, length).pk)}, status=201)


class AddFiles(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Keep an upload's files in the store, and index them"}

    @extend_schema(request=AddFilesSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Keep an upload's files in the store, and index them. The job's result is that of indexing."""
        return job_started(services.start_adding_files(self.project, self.caller.user, **self.body(AddFilesSerializer)))


class LabelSuffixes(ApiView):
    access = {"get": Access.READ}

    @extend_schema(responses=SuffixesSerializer)
    def get(self, request: Request, project: str) -> Response:
        """List the suffixes that this server's readers of labels and metadata take."""
        return Response({"suffixes": get_suffixes()})


class ImportMetadata(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Merge an uploaded table into the metadata of the assets that its rows name"}

    @extend_schema(request=MetadataImportSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Merge an uploaded table into the metadata of the assets that its rows name."""
        body = self.body(MetadataImportSerializer)
        return job_started(services.start_import(IMPORT_METADATA, self.project, self.caller.user, **body))


class ImportAnnotations(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Replace a label source's annotations on the assets that an upload names"}

    @extend_schema(request=AnnotationImportSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Replace a label source's annotations on the assets that an upload names."""
        body = self.body(AnnotationImportSerializer)
        return job_started(services.start_import(IMPORT_ANNOTATIONS, self.project, self.caller.user, **body))


class Predictions(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Add predictions"}

    @extend_schema(request=PredictionsSerializer, responses=AddedPredictionsSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Replace one model's annotations on some assets. A label source of the kind `labels` is refused."""
        return Response(add_predictions(self.project, **self.body(PredictionsSerializer)))


class LabelSources(ApiView):
    access = {"get": Access.READ}

    @extend_schema(responses=LabelSourcesSerializer)
    def get(self, request: Request, project: str) -> Response:
        """List the label sources with their kinds and counts."""
        return Response(LabelSourcesSerializer({"results": describe_label_sources(self.project)}).data)


class LabelSourceKind(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Change the kind of a label source"}

    @extend_schema(request=LabelSourceKindSerializer, responses=LabelSourceKindSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Say whether a label source holds labels or predictions."""
        body = self.body(LabelSourceKindSerializer)
        set_kind(self.project, **body)
        return Response(body)


class ExtractFrames(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Make image assets of the frames of the videos that match a query"}

    @extend_schema(request=FramesSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Make assets of the frames of the videos and robot logs that match a query."""
        body = self.body(FramesSerializer)
        return job_started(services.start_frame_extraction(self.project, self.caller.user, **body))


class Schedules(ApiView):
    access = {"get": Access.READ, "post": Access.WRITE}
    audit_actions = {"post": "Index a folder now and then every so many minutes"}

    @extend_schema(responses=ScheduleSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """List the folders that are indexed at regular intervals."""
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
    path("browse/", Browse.as_view()),
    path("survey/", Survey.as_view()),
    path("conflicts/", Conflicts.as_view()),
    path("conflicts/settle/", SettleConflicts.as_view()),
    path("assets/", AddAssets.as_view()),
    path("uploads/", Uploads.as_view()),
    path("add-files/", AddFiles.as_view()),
    path("label-suffixes/", LabelSuffixes.as_view()),
    path("import-metadata/", ImportMetadata.as_view()),
    path("import-annotations/", ImportAnnotations.as_view()),
    path("predictions/", Predictions.as_view()),
    path("label-sources/", LabelSources.as_view()),
    path("label-sources/kind/", LabelSourceKind.as_view()),
    path("extract-frames/", ExtractFrames.as_view()),
    path("schedules/", Schedules.as_view()),
    path("schedules/<int:schedule_id>/", ScheduleDetail.as_view()),
]
