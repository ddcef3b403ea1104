from django.db.models import F
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts import members, services
from curation.accounts.access import Access
from curation.accounts.models import AuditEntry, Membership
from curation.accounts.rest import ApiView


class ProjectSerializer(serializers.Serializer):
    name = serializers.CharField()
    created_at = serializers.DateTimeField(read_only=True)


class MemberSerializer(serializers.Serializer):
    username = serializers.CharField()
    role = serializers.ChoiceField(Membership.Role.choices, allow_null=True)


class AuditSerializer(serializers.ModelSerializer):
    class Meta:
        model = AuditEntry
        fields = ["created_at", "user", "token", "action", "details"]


class Projects(ApiView):
    access = {"get": Access.READ, "post": Access.ADMINISTER}

    @extend_schema(responses=ProjectSerializer(many=True))
    def get(self, request: Request) -> Response:
        """The projects that the caller may see."""
        return self.page(self.caller.projects(), ProjectSerializer)

    @extend_schema(request=ProjectSerializer, responses={201: ProjectSerializer})
    def post(self, request: Request) -> Response:
        """Make a project. Needs an administrator."""
        project = services.create_project(self.body(ProjectSerializer)["name"])
        return Response(ProjectSerializer(project).data, status=201)


class Members(ApiView):
    access = {"get": Access.READ, "post": Access.ADMINISTER}

    @extend_schema(responses=MemberSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """The project's members."""
        rows = self.project.memberships.annotate(username=F("user__username"))
        return self.page(rows, MemberSerializer)

    @extend_schema(request=MemberSerializer, responses={204: None})
    def post(self, request: Request, project: str) -> Response:
        """Set a user's role. Null takes them out of the project."""
        members.set_role(self.project, self.caller, **self.body(MemberSerializer))
        return Response(status=204)


class AuditLog(ApiView):
    access = {"get": Access.ADMINISTER}

    @extend_schema(responses=AuditSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """Who has changed what in the project, oldest first."""
        return self.page(self.project.audit_entries.all(), AuditSerializer)


urlpatterns = [
    path("projects/", Projects.as_view()),
    path("projects/<str:project>/members/", Members.as_view()),
    path("projects/<str:project>/audit-log/", AuditLog.as_view()),
]
