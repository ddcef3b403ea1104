"""The API for sets, their members and their versions."""

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.core.api import ApiView
from curation.jobs.serializers import JobSerializer, job_started
from curation.query.services import find_page
from curation.sets import services
from curation.sets.lookup import find_set, find_set_or_version, members_query
from curation.sets.members import add_members, find_version_page, remove_members
from curation.sets.models import AssetSet, Version
from curation.sets.serializers import (
    CommitSerializer,
    MemberPageRequestSerializer,
    MemberPageSerializer,
    MembersChangedSerializer,
    MemberSelectionSerializer,
    NewSetSerializer,
    SetChangeSerializer,
    SetSerializer,
    VersionSerializer,
)


class Sets(ApiView):
    access = {"get": Access.READ, "post": Access.WRITE}
    audit_actions = {"post": "Make a static or live set"}

    @extend_schema(operation_id="sets_list", responses=SetSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """The project's sets."""
        return self.paginate(self.project.sets.listed(), SetSerializer)

    @extend_schema(request=NewSetSerializer, responses={201: SetSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Make a static or live set."""
        data = self.body(NewSetSerializer)
        origin = services.Origin(AssetSet.OriginKind.SCRIPT, data["query"] or "")
        asset_set = services.create_set(self.project, self.caller.user, **data, origin=origin)
        return Response(SetSerializer(asset_set).data, status=201)


class SetDetail(ApiView):
    access = {"get": Access.READ, "patch": Access.WRITE, "delete": Access.WRITE}
    audit_actions = {"patch": "Rename a set, and then lock or unlock it", "delete": "Delete a set"}

    @extend_schema(responses=SetSerializer)
    def get(self, request: Request, project: str, set_id: str) -> Response:
        """One set."""
        return Response(SetSerializer(find_set(self.project, set_id)).data)

    @extend_schema(request=SetChangeSerializer, responses=SetSerializer)
    def patch(self, request: Request, project: str, set_id: str) -> Response:
        """Rename a set, change a live one's query, and then lock or unlock it."""
        asset_set = find_set(self.project, set_id)
        data = self.body(SetChangeSerializer)
        if "name" in data:
            services.rename_set(asset_set, data["name"])
        if "query" in data:
            services.change_query(asset_set, data["query"])
        if "locked" in data:
            services.set_locked(asset_set, data["locked"])
        return Response(SetSerializer(asset_set).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, project: str, set_id: str) -> Response:
        """Move a set to the trash. Its assets and its versions stay."""
        services.delete_set(find_set(self.project, set_id))
        return Response(status=204)


class Members(ApiView):
    access = {"get": Access.READ}

    @extend_schema(parameters=[MemberPageRequestSerializer], responses=MemberPageSerializer)
    def get(self, request: Request, project: str, set_id: str) -> Response:
        """A page of the asset ids in a set or a version."""
        options = MemberPageRequestSerializer(data=request.query_params)
        options.is_valid(raise_exception=True)
        found = find_set_or_version(self.project, set_id)
        if isinstance(found, Version):
            page = find_version_page(found, **options.validated_data)
        else:
            page = find_page(self.project, members_query(found), **options.validated_data)
        return Response({"results": list(map(str, page.ids)), "next_cursor": page.next_cursor})


class AddMembers(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Add assets to a static set"}

    @extend_schema(request=MemberSelectionSerializer, responses=MembersChangedSerializer)
    def post(self, request: Request, project: str, set_id: str) -> Response:
        """Add assets to a static set."""
        changed = add_members(find_set(self.project, set_id), **self.body(MemberSelectionSerializer))
        return Response({"changed": changed})


class RemoveMembers(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Take assets out of a static set"}

    @extend_schema(request=MemberSelectionSerializer, responses=MembersChangedSerializer)
    def post(self, request: Request, project: str, set_id: str) -> Response:
        """Take assets out of a static set."""
        changed = remove_members(find_set(self.project, set_id), **self.body(MemberSelectionSerializer))
        return Response({"changed": changed})


class Versions(ApiView):
    access = {"get": Access.READ, "post": Access.WRITE}
    audit_actions = {"post": "Commit the set"}

    @extend_schema(responses=VersionSerializer(many=True))
    def get(self, request: Request, project: str, set_id: str) -> Response:
        """The versions of a set."""
        versions = find_set(self.project, set_id, or_deleted=True).versions
        return self.paginate(versions.select_related("snapshot", "created_by"), VersionSerializer)

    @extend_schema(request=CommitSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str, set_id: str) -> Response:
        """Commit the set. The job's `result.version` names the version."""
        return job_started(
            services.start_commit(find_set(self.project, set_id), self.caller.user, **self.body(CommitSerializer))
        )


urlpatterns = [
    path("sets/", Sets.as_view()),
    path("sets/<str:set_id>/", SetDetail.as_view()),
    path("sets/<str:set_id>/assets/", Members.as_view()),
    path("sets/<str:set_id>/add/", AddMembers.as_view()),
    path("sets/<str:set_id>/remove/", RemoveMembers.as_view()),
    path("sets/<str:set_id>/versions/", Versions.as_view()),
]
