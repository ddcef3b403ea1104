"""The API that edits single annotations, one field of many assets, tags and classes."""

from typing import Any

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.assets.models import Asset
from curation.assets.services import find_asset
from curation.core.api import ApiView
from curation.editing import annotations, objects, serializers
from curation.editing.classes import ClassScope, start_rename
from curation.editing.jobs import start_edit
from curation.editing.services import Edit, build_tag_edit, field_edit, set_values
from curation.jobs.serializers import JobSerializer, job_started
from curation.sets.members import resolve_ids
from scenebox.geometry import Annotation


class Annotations(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Add an annotation"}

    @extend_schema(
        request=serializers.NewAnnotationSerializer, responses={201: serializers.WrittenAnnotationSerializer}
    )
    def post(self, request: Request, project: str, asset_id: str) -> Response:
        """Add one annotation to an asset, and leave its others as they are."""
        asset = find_asset(self.project, asset_id)
        notes: list[str] = []
        added = annotations.add_annotation(asset, self.body(serializers.NewAnnotationSerializer)["annotation"], notes)
        return _build_response(asset, added, notes, status=201)


class AnnotationDetail(ApiView):
    access = {"patch": Access.WRITE, "delete": Access.WRITE}
    audit_actions = {"patch": "Change an annotation", "delete": "Delete an annotation"}

    @extend_schema(request=serializers.AnnotationChangeSerializer, responses=serializers.WrittenAnnotationSerializer)
    def patch(self, request: Request, project: str, asset_id: str, annotation_id: str) -> Response:
        """Change some parts of an annotation. It keeps its id, and a new shape gets a box that fits it."""
        asset = find_asset(self.project, asset_id)
        changes = self.body(serializers.AnnotationChangeSerializer)["changes"]
        notes: list[str] = []
        return _build_response(asset, annotations.update_annotation(asset, annotation_id, changes, notes), notes)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, project: str, asset_id: str, annotation_id: str) -> Response:
        """Delete one annotation."""
        annotations.delete_annotation(find_asset(self.project, asset_id), annotation_id)
        return Response(status=204)


def _build_response(asset: Asset, annotation: Annotation, notes: list[str], status: int = 200) -> Response:
    problems = [{"path": asset.uri, "reason": note} for note in dict.fromkeys(notes)]
    return Response({"annotation": annotation, "problems": problems}, status=status)


class Values(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Set one field of many assets"}

    @extend_schema(request=serializers.ValuesSerializer, responses=serializers.ValuesWrittenSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Give each asset its own value of one metadata field. If any id is unknown, nothing is written."""
        return Response(vars(set_values(self.project, **self.body(serializers.ValuesSerializer))))


class _EditView(ApiView):
    def start_edit(self, body: dict[str, Any], edit: Edit) -> Response:
        ids = resolve_ids(self.project, body["query"], body["ids"]).tolist()
        return job_started(start_edit(self.project, self.caller.user, ids, edit))


class SetField(_EditView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Set a field of assets"}

    @extend_schema(request=serializers.AssetFieldValueSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Give a query's matches, or the assets with these ids, one value of a metadata field."""
        body = self.body(serializers.AssetFieldValueSerializer)
        return self.start_edit(body, field_edit(body["field"], body["value"]))


class RemoveField(_EditView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Remove a field of assets"}

    @extend_schema(request=serializers.AssetFieldSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Remove a metadata field from a query's matches, or from the assets with these ids."""
        body = self.body(serializers.AssetFieldSerializer)
        return self.start_edit(body, field_edit(body["field"], None, remove=True))


class _TagView(_EditView):
    def start(self, remove: bool) -> Response:
        body = self.body(serializers.TagsSerializer)
        return self.start_edit(body, build_tag_edit(body["tags"], remove))


class Tag(_TagView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Tag assets"}

    @extend_schema(request=serializers.TagsSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Add tags to a query's matches, or to the assets with these ids."""
        return self.start(remove=False)


class Untag(_TagView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Untag assets"}

    @extend_schema(request=serializers.TagsSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Remove tags from a query's matches, or from the assets with these ids."""
        return self.start(remove=True)


class _ObjectsView(ApiView):
    def start(self, body: dict[str, Any], edit: objects.ObjectEdit) -> Response:
        chosen = objects.resolve_objects(self.project, body["query"], body["ids"], body["exclude"])
        return job_started(objects.start_object_edit(self.project, self.caller.user, chosen, edit))


class RelabelObjects(_ObjectsView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Relabel objects"}

    @extend_schema(request=serializers.RelabelObjectsSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Give a query's matching objects, or those with these ids, another class."""
        body = self.body(serializers.RelabelObjectsSerializer)
        return self.start(body, objects.build_relabel_edit(body["label"]))


class DeleteObjects(_ObjectsView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Delete objects"}

    @extend_schema(request=serializers.ObjectsSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Delete a query's matching objects, or those with these ids. Their assets stay."""
        return self.start(self.body(serializers.ObjectsSerializer), objects.ObjectEdit("delete"))


class TagObjects(_ObjectsView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Tag objects"}

    @extend_schema(request=serializers.TagObjectsSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Add tags to the attribute `tags` of a query's matching objects, or of those with these ids."""
        body = self.body(serializers.TagObjectsSerializer)
        return self.start(body, objects.build_object_tag_edit(body["tags"]))


class UntagObjects(_ObjectsView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Untag objects"}

    @extend_schema(request=serializers.TagObjectsSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Remove tags from a query's matching objects, or from those with these ids."""
        body = self.body(serializers.TagObjectsSerializer)
        return self.start(body, objects.build_object_tag_edit(body["tags"], remove=True))


class SetObjectAttribute(_ObjectsView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Set an attribute of objects"}

    @extend_schema(request=serializers.ObjectAttributeSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Set or remove one attribute of a query's matching objects, or of those with these ids."""
        body = self.body(serializers.ObjectAttributeSerializer)
        value = body["value"]
        return self.start(body, objects.build_attribute_edit(body["attribute"], value, remove=value is None))


class RenameLabels(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Rename classes"}

    @extend_schema(request=serializers.RenameLabelsSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Rename or merge classes of one label source. Annotations keep their ids, and versions stay as they are."""
        body = self.body(serializers.RenameLabelsSerializer)
        scope = ClassScope(self.project, body["label_source"], body["query"])
        return job_started(start_rename(scope, self.caller.user, body["names"]))


urlpatterns = [
    path("assets/<str:asset_id>/annotations/", Annotations.as_view()),
    path("assets/<str:asset_id>/annotations/<str:annotation_id>/", AnnotationDetail.as_view()),
    path("values/", Values.as_view()),
    path("set-field/", SetField.as_view()),
    path("remove-field/", RemoveField.as_view()),
    path("tag/", Tag.as_view()),
    path("untag/", Untag.as_view()),
    path("relabel-objects/", RelabelObjects.as_view()),
    path("delete-objects/", DeleteObjects.as_view()),
    path("tag-objects/", TagObjects.as_view()),
    path("untag-objects/", UntagObjects.as_view()),
    path("set-attribute/", SetObjectAttribute.as_view()),
    path("rename-labels/", RenameLabels.as_view()),
]
