"""The API for dashboards and their charts."""

from dataclasses import replace
from typing import Any

from django.db import transaction
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.core.api import ApiView
from curation.dashboards import serializers, services
from curation.dashboards.defaults import default_charts
from curation.dashboards.downloads import write_chart
from curation.dashboards.models import Chart, Dashboard
from curation.dashboards.scope import Scope


class _DashboardView(ApiView):
    def dashboard(self) -> Dashboard:
        return services.find_dashboard(self.project, self.kwargs["dashboard_id"])

    def describe(self, dashboards: Dashboard | list[Dashboard]) -> Any:
        many = isinstance(dashboards, list)
        return serializers.DashboardSerializer(dashboards, many=many, context={"request": self.request}).data


class Dashboards(_DashboardView):
    access = {"get": Access.READ, "post": Access.WRITE}
    audit_actions = {"post": "Make a dashboard"}

    @extend_schema(operation_id="dashboards_list", responses=serializers.DashboardSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """List the project's dashboards with their charts."""
        dashboards = self.project.dashboards.select_related("created_by").prefetch_related("charts")
        return self.paginate_with(dashboards, self.describe)

    @extend_schema(request=serializers.NewDashboardSerializer, responses={201: serializers.DashboardSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Save a dashboard for all members of the project."""
        body = self.body(serializers.NewDashboardSerializer)
        name, given = body.pop("name"), body.pop("charts", None)
        scope = Scope(**body)
        scope.check(self.project)
        charts = default_charts(self.project, scope.series()[0]) if given is None else [Chart(**each) for each in given]
        dashboard = services.create_dashboard(self.project, self.caller.user, name, scope, charts)
        return Response(self.describe(dashboard), status=201)


class DashboardDetail(_DashboardView):
    access = {"patch": Access.WRITE, "delete": Access.WRITE}
    audit_actions = {"patch": "Change a dashboard", "delete": "Delete a dashboard"}

    @extend_schema(request=serializers.DashboardChangeSerializer, responses=serializers.DashboardSerializer)
    def patch(self, request: Request, project: str, dashboard_id: int) -> Response:
        """Rename a dashboard, or change what it counts."""
        dashboard, body = self.dashboard(), self.body(serializers.DashboardChangeSerializer)
        name = body.pop("name", dashboard.name)
        services.update_dashboard(dashboard, name, replace(Scope.from_dashboard(dashboard), **body))
        return Response(self.describe(dashboard))

    @extend_schema(responses={204: None})
    def delete(self, request: Request, project: str, dashboard_id: int) -> Response:
        """Delete a dashboard for good."""
        services.delete_dashboard(self.dashboard())
        return Response(status=204)


class Charts(_DashboardView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Add a chart"}

    @extend_schema(request=serializers.ChartSettingsSerializer, responses={201: serializers.ChartSerializer})
    def post(self, request: Request, project: str, dashboard_id: int) -> Response:
        """Add a chart as the dashboard's last one."""
        chart = Chart(**self.body(serializers.ChartSettingsSerializer))
        services.add_chart(self.dashboard(), chart)
        return Response(serializers.ChartSerializer(chart).data, status=201)


class ChartDetail(_DashboardView):
    access = {"patch": Access.WRITE, "delete": Access.WRITE}
    audit_actions = {"patch": "Change a chart", "delete": "Remove a chart"}

    @extend_schema(request=serializers.ChartChangeSerializer, responses=serializers.ChartSerializer)
    def patch(self, request: Request, project: str, dashboard_id: int, chart_id: int) -> Response:
        """Edit, resize or move a chart."""
        dashboard, settings = self.dashboard(), self.body(serializers.ChartChangeSerializer)
        position = settings.pop("position", None)
        with transaction.atomic():
            if settings:
                services.edit_chart(dashboard, chart_id, **settings)
            if position is not None:
                services.set_chart_position(dashboard, chart_id, position)
        return Response(serializers.ChartSerializer(services.find_chart(dashboard, chart_id)).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, project: str, dashboard_id: int, chart_id: int) -> Response:
        """Remove a chart from its dashboard."""
        dashboard = self.dashboard()
        services.remove_chart(dashboard, services.find_chart(dashboard, chart_id).pk)
        return Response(status=204)


class ChartFile(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=serializers.ChartFileRequestSerializer, responses=serializers.ChartFileSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Draw any chart as an SVG picture, or give its figures as a CSV table."""
        body = self.body(serializers.ChartFileRequestSerializer)
        chart, format = Chart(**body.pop("chart")), body.pop("file_format")
        return Response({"content": write_chart(self.project, chart, Scope(**body), format).decode()})


urlpatterns = [
    path("dashboards/", Dashboards.as_view()),
    path("dashboards/<int:dashboard_id>/", DashboardDetail.as_view()),
    path("dashboards/<int:dashboard_id>/charts/", Charts.as_view()),
    path("dashboards/<int:dashboard_id>/charts/<int:chart_id>/", ChartDetail.as_view()),
    path("chart-file/", ChartFile.as_view()),
]
