"""The API for deleting and restoring."""

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.core.api import ApiView
from curation.history.undo import start_undo
from curation.jobs.serializers import JobSerializer, job_started
from curation.labeling.services import restore_schema
from curation.sets.lookup import find_deleted_set, find_version
from curation.sets.serializers import MemberSelectionSerializer, SetSerializer
from curation.sets.services import restore_set
from curation.trash import label_sources
from curation.trash.assets import get_trashed_assets, resolve_ids_to_move, start_move
from curation.trash.projects import delete_project
from curation.trash.serializers import (
    DeleteVersionSerializer,
    ForceSerializer,
    LabelSourceNameSerializer,
    RestoreAssetsSerializer,
    SchemaNameSerializer,
    SourceUriSerializer,
    TrashedAssetSerializer,
    TrashSerializer,
)
from curation.trash.services import get_trash, start_emptying
from curation.trash.sources import find_source, start_source_deletion
from curation.trash.versions import start_version_deletion
from scenebox.errors import NotFound

_SECONDS_FOR_REMOVAL = 10


class DeleteAssets(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Move assets to the trash"}

    @extend_schema(request=MemberSelectionSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Move assets to the trash. The job's `result.updated` counts them."""
        ids = resolve_ids_to_move(self.project, **self.body(MemberSelectionSerializer))
        return job_started(start_move(self.project, self.caller.user, ids, trashed=True))


class RestoreAssets(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Restore assets from the trash"}

    @extend_schema(request=RestoreAssetsSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Bring assets back from the trash. The job's `result.updated` counts them."""
        ids = resolve_ids_to_move(self.project, None, self.body(RestoreAssetsSerializer)["ids"])
        return job_started(start_move(self.project, self.caller.user, ids, trashed=False))


class TrashedAssets(ApiView):
    access = {"get": Access.READ}

    @extend_schema(responses=TrashedAssetSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """List the assets in the trash."""
        return self.paginate(get_trashed_assets(self.project).defer("metadata"), TrashedAssetSerializer)


class TrashContents(ApiView):
    access = {"get": Access.READ}

    @extend_schema(responses=TrashSerializer)
    def get(self, request: Request, project: str) -> Response:
        """Count the assets in the trash, and name all else that is there."""
        trash = get_trash(self.project)
        contents = {
            "assets": trash.assets.count(),
            "sets": list(trash.sets.values_list("slug", flat=True)),
            "label_sources": list(trash.label_sources.values_list("name", flat=True)),
            "label_schemas": list(trash.schemas.values_list("name", flat=True)),
        }
        return Response(contents)


class RestoreLabelSchema(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Restore a label schema from the trash"}

    @extend_schema(request=SchemaNameSerializer, responses=SchemaNameSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Bring back the label schema that was last deleted under a name. If that is taken, it gets a numbered one."""
        name = self.body(SchemaNameSerializer)["name"]
        if (deleted := get_trash(self.project).schemas.filter(name=name).first()) is None:
            raise NotFound(f"The trash has no label schema {name[:100]!r}.")
        return Response({"name": restore_schema(deleted).name})


class RestoreSet(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Restore a set from the trash"}

    @extend_schema(request=None, responses=SetSerializer)
    def post(self, request: Request, project: str, set_id: str) -> Response:
        """Bring a set back from the trash. It gets a new id if another set has taken its name."""
        return Response(SetSerializer(restore_set(find_deleted_set(self.project, set_id))).data)


class DeleteLabelSource(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Move a label source to the trash"}

    @extend_schema(request=LabelSourceNameSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Move a label source to the trash."""
        name = self.body(LabelSourceNameSerializer)["name"]
        return job_started(label_sources.start_label_source_deletion(self.project, self.caller.user, name))


class RestoreLabelSource(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Restore a label source from the trash"}

    @extend_schema(request=LabelSourceNameSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Bring a label source back from the trash. Labels that were written under its name since then stay."""
        deleted = label_sources.find_trashed_label_source(self.project, self.body(LabelSourceNameSerializer)["name"])
        return job_started(start_undo(deleted.change, self.caller.user))


class DeleteVersion(ApiView):
    access = {"post": Access.ADMINISTER}
    audit_actions = {"post": "Delete a version"}

    @extend_schema(request=DeleteVersionSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Delete a version for good, with the shards that no other version needs. This needs an administrator."""
        body = self.body(DeleteVersionSerializer)
        version = find_version(self.project, body["version"])
        return job_started(start_version_deletion(version, self.caller.user, body["force"]))


class DeleteSource(ApiView):
    access = {"post": Access.ADMINISTER}
    audit_actions = {"post": "Delete a source"}

    @extend_schema(request=SourceUriSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Delete a source and its assets for good. Its files stay. This needs an administrator."""
        source = find_source(self.project, self.body(SourceUriSerializer)["source"])
        return job_started(start_source_deletion(source, self.caller.user))


class EmptyTrash(ApiView):
    access = {"post": Access.ADMINISTER}
    audit_actions = {"post": "Empty the trash"}

    @extend_schema(request=None, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Remove what is in the trash for good. This needs an administrator.

        The job's `result.versions` and `result.shards` name those that still hold a purged asset.
        """
        return job_started(start_emptying(self.project, self.caller.user))


class ProjectDetail(ApiView):
    access = {"delete": Access.ADMINISTER}
    audit_actions = {"delete": "Delete a project"}

    @extend_schema(parameters=[ForceSerializer], responses={204: None})
    def delete(self, request: Request, project: str) -> Response:
        """Delete a project for good. A large one is gone at once too, and workers then free its space."""
        options = ForceSerializer(data=request.query_params.dict())
        options.is_valid(raise_exception=True)
        delete_project(self.project, _SECONDS_FOR_REMOVAL, options.validated_data["force"])
        return Response(status=204)


urlpatterns = [
    path("", ProjectDetail.as_view()),
    path("delete-assets/", DeleteAssets.as_view()),
    path("restore-assets/", RestoreAssets.as_view()),
    path("trashed-assets/", TrashedAssets.as_view()),
    path("sets/<str:set_id>/restore/", RestoreSet.as_view()),
    path("delete-label-source/", DeleteLabelSource.as_view()),
    path("restore-label-source/", RestoreLabelSource.as_view()),
    path("restore-label-schema/", RestoreLabelSchema.as_view()),
    path("trash/", TrashContents.as_view()),
    path("delete-version/", DeleteVersion.as_view()),
    path("delete-source/", DeleteSource.as_view()),
    path("empty-trash/", EmptyTrash.as_view()),
]
