"""The API for projects, members and the audit log."""

from django.db.models import F
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts import services
from curation.accounts.access import Access
from curation.accounts.serializers import AuditSerializer, MemberSerializer, ProjectSerializer
from curation.core.api import ApiView


class Projects(ApiView):
    access = {"get": Access.READ, "post": Access.ADMINISTER}
    audit_actions = {"post": "Make a project"}

    @extend_schema(responses=ProjectSerializer(many=True))
    def get(self, request: Request) -> Response:
        """List the projects that the caller may see."""
        return self.paginate(self.caller.projects(), ProjectSerializer)

    @extend_schema(request=ProjectSerializer, responses={201: ProjectSerializer})
    def post(self, request: Request) -> Response:
        """Make a project. Needs an administrator."""
        project = services.create_project(self.body(ProjectSerializer)["name"])
        return Response(ProjectSerializer(project).data, status=201)


class Members(ApiView):
    access = {"get": Access.READ, "post": Access.ADMINISTER}
    audit_actions = {"post": "Set a user's role"}

    @extend_schema(responses=MemberSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """List the project's members."""
        rows = self.project.memberships.annotate(username=F("user__username"))
        return self.paginate(rows, MemberSerializer)

    @extend_schema(request=MemberSerializer, responses={204: None})
    def post(self, request: Request, project: str) -> Response:
        """Set a user's role. Null takes them out of the project."""
        services.set_role(self.project, self.caller, **self.body(MemberSerializer))
        return Response(status=204)


class AuditLog(ApiView):
    access = {"get": Access.ADMINISTER}

    @extend_schema(responses=AuditSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """List who has changed what in the project, oldest first."""
        return self.paginate(self.project.audit_entries.all(), AuditSerializer)


urlpatterns = [
    path("projects/", Projects.as_view()),
    path("projects/<str:project>/members/", Members.as_view()),
    path("projects/<str:project>/audit-log/", AuditLog.as_view()),
]
