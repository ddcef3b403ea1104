from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts import services
from curation.accounts.access import Access
from curation.accounts.rest import ApiView


class ProjectSerializer(serializers.Serializer):
    name = serializers.CharField()
    created_at = serializers.DateTimeField(read_only=True)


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


urlpatterns = [path("projects/", Projects.as_view())]
