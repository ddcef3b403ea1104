"""The API for saved views and contact sheets."""

from typing import Any

from django.urls import path, reverse
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.browse import services
from curation.browse.contact_sheet import build_contact_sheet
from curation.browse.models import SavedView
from curation.browse.serializers import (
    ContactSheetRequestSerializer,
    ContactSheetSerializer,
    NewViewSerializer,
    SavedViewSerializer,
    ViewNameSerializer,
)
from curation.browse.view_state import ViewState
from curation.core.api import ApiView
from curation.core.pages import ProjectRequest


def _describe(request: Request, view: SavedView) -> dict[str, Any]:
    described = {name: getattr(view, name) for name in ("id", "name", "query", "version", "created_by", "created_at")}
    url = request.build_absolute_uri(reverse("saved-view", args=[view.project.name, view.pk]))
    return SavedViewSerializer(view.options | described | {"url": url}).data


class SavedViews(ApiView):
    access = {"get": Access.READ, "post": Access.WRITE}
    audit_actions = {"post": "Save a view of the grid"}

    @extend_schema(operation_id="views_list", responses=SavedViewSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """List the project's saved views."""
        views = self.project.saved_views.select_related("created_by")
        return self.paginate_with(views, lambda page: [_describe(request, view) for view in page])

    @extend_schema(request=NewViewSerializer, responses={201: SavedViewSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Save a view of the grid under a name."""
        options = dict(self.body(NewViewSerializer))
        given = {name: options.pop(name) for name in ("name", "query", "version", "replace")}
        view = services.save_view(self.project, self.caller.user, options=options, **given)
        return Response(_describe(request, view), status=201)


class SavedViewDetail(ApiView):
    access = {"get": Access.READ, "patch": Access.WRITE, "delete": Access.WRITE}
    audit_actions = {"patch": "Rename a saved view", "delete": "Delete a saved view"}

    @extend_schema(responses=SavedViewSerializer)
    def get(self, request: Request, project: str, view_id: int) -> Response:
        """Describe one saved view."""
        return Response(_describe(request, services.find_view(self.project, view_id)))

    @extend_schema(request=ViewNameSerializer, responses=SavedViewSerializer)
    def patch(self, request: Request, project: str, view_id: int) -> Response:
        """Rename a saved view."""
        view = services.find_view(self.project, view_id)
        services.rename_view(view, self.body(ViewNameSerializer)["name"])
        return Response(_describe(request, view))

    @extend_schema(responses={204: None})
    def delete(self, request: Request, project: str, view_id: int) -> Response:
        """Delete a saved view. Its assets stay."""
        services.delete_view(services.find_view(self.project, view_id))
        return Response(status=204)


class ContactSheet(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=ContactSheetRequestSerializer, responses=ContactSheetSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Return the grid's first tiles for a query, with their pictures and the shapes of their annotations."""
        body = self.body(ContactSheetRequestSerializer)
        view = ViewState(body["query"], body["sort"], body["unit"], version=body["version"] or "")
        return Response(build_contact_sheet(ProjectRequest(request, self.caller, self.project), view, body["limit"]))


urlpatterns = [
    path("contact-sheet/", ContactSheet.as_view()),
    path("views/", SavedViews.as_view()),
    path("views/<int:view_id>/", SavedViewDetail.as_view()),
]
