"""The pages that list, show and edit dashboards."""

from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

from django.contrib import messages
from django.db.models import Count
from django.http import HttpResponse
from django.utils.http import content_disposition_header
from django_htmx.http import HttpResponseClientRefresh

from curation.accounts.access import Access
from curation.browse.fields import MAX_CHOICES, field_choices
from curation.browse.versions import waits_for_versions
from curation.core.pages import ProjectRequest, by_choice, project_page
from curation.core.readable import readable
from curation.core.snippets import connect_snippet
from curation.dashboards import services
from curation.dashboards.charts import ChartBuilder, Drawing
from curation.dashboards.defaults import default_charts
from curation.dashboards.downloads import CONTENT_TYPES, write_chart
from curation.dashboards.forms import (
    ChartChangeForm,
    ChartChoiceForm,
    ChartForm,
    ChartSizeForm,
    DashboardChangeForm,
    DownloadForm,
    NewDashboardForm,
    ScopeForm,
)
from curation.dashboards.models import Chart, Dashboard
from curation.dashboards.scope import Scope
from curation.dashboards.snippets import build_dashboard_snippet
from curation.query.language.filters import QueryText
from curation.query.services import count_assets
from curation.query.versions import get_label_sources
from curation.sets.lookup import make_slug
from scenebox.errors import InvalidInput, NotFound

_PER_PAGE = 50
_MAX_FILE_NAME_CHARACTERS = 60


@project_page(Access.READ)
def dashboard_list(request: ProjectRequest) -> HttpResponse:
    dashboards = request.project.dashboards.select_related("created_by").annotate(chart_count=Count("charts"))
    return request.render("dashboards/list.html", page=request.paginate(dashboards.order_by("-pk"), _PER_PAGE))


@project_page(Access.READ)
@waits_for_versions
def dashboard_page(request: ProjectRequest, dashboard_id: int | None = None) -> HttpResponse:
    """Show a saved dashboard or the default one. The URL's parameters may point either at other assets."""
    dashboard = _find_optional_dashboard(request, dashboard_id)
    saved_scope = Scope.from_dashboard(dashboard) if dashboard else None
    scope = request.validate(ScopeForm, saved=saved_scope)["scope"]
    context: dict[str, Any] = {
        "dashboard": dashboard,
        "scope": scope,
        "references": _get_reference_choices(request, scope),
    }
    try:
        scope.check(request.project)
        all_series = scope.series()
        charts = _get_charts(request, dashboard, scope)
        context |= {
            "has_assets": any(
                count_assets(request.project, series.query, version=series.version) for series in all_series
            ),
            "charts": [(chart, urlencode(scope.parameters | chart.parameters, doseq=True)) for chart in charts],
            "snippets": {
                "Python": connect_snippet(request)
                + build_dashboard_snippet(all_series, charts, scope.get_source_filter(request.project))
            },
            "frozen_versions": [series.version for series in all_series if series.version],
            "is_changed": saved_scope is not None and scope != saved_scope,
            **_build_source_context(request, scope),
        }
    except (InvalidInput, NotFound) as error:
        context["error"] = error
    return request.render("dashboards/dashboard.html", **context)


@project_page(Access.READ)
def draw_chart(request: ProjectRequest) -> HttpResponse:
    """Return one chart as a fragment. If it cannot be drawn, the fragment says why."""
    try:
        chart = request.validate(ChartForm)["chart"]
        scope = request.validate(ScopeForm)["scope"]
        sources = scope.get_source_filter(request.project)
        drawing = ChartBuilder(request.project, chart, scope.series(), request.url("explore"), sources).draw()
    except InvalidInput as error:
        drawing = Drawing("empty", {"error": error})
    return request.render(f"dashboards/charts/{drawing.template}.html", **drawing.context)


@project_page(Access.READ)
def download_chart(request: ProjectRequest) -> HttpResponse:
    """Return one chart as an SVG picture, or its figures as a CSV table."""
    format = request.validate(DownloadForm)["format"]
    chart, scope = request.validate(ChartForm)["chart"], request.validate(ScopeForm)["scope"]
    content = write_chart(request.project, chart, scope, format)
    name = make_slug(str(chart))[:_MAX_FILE_NAME_CHARACTERS] or "chart"
    headers = {"Content-Disposition": content_disposition_header(True, f"{name}.{format}")}
    return HttpResponse(content, CONTENT_TYPES[format], headers=headers)


@project_page(Access.WRITE)
def create_dashboard(request: ProjectRequest) -> HttpResponse:
    data = request.validate(NewDashboardForm)
    scope = data["scope"]
    scope.check(request.project)
    charts = (
        [] if data["charts"] == "none" else _get_charts(request, _find_optional_dashboard(request, data["copy"]), scope)
    )
    dashboard = services.create_dashboard(request.project, request.caller.user, data["name"], scope, charts)
    return request.redirect("dashboard", dashboard.pk)


@project_page(Access.WRITE)
def update_dashboard(request: ProjectRequest, dashboard_id: int) -> HttpResponse:
    dashboard = services.find_dashboard(request.project, dashboard_id)
    data = request.validate(DashboardChangeForm, saved=Scope.from_dashboard(dashboard))
    services.update_dashboard(dashboard, dashboard.name if data["name"] is None else data["name"], data["scope"])
    return request.redirect("dashboard", dashboard.pk)


@project_page(Access.WRITE)
def delete_dashboard(request: ProjectRequest, dashboard_id: int) -> HttpResponse:
    dashboard = services.find_dashboard(request.project, dashboard_id)
    services.delete_dashboard(dashboard)
    messages.success(request.http, f"Deleted the dashboard “{dashboard}”.")
    return request.redirect("dashboards")


@project_page(Access.WRITE, "GET")
def chart_dialog(request: ProjectRequest, dashboard_id: int) -> HttpResponse:
    dashboard = services.find_dashboard(request.project, dashboard_id)
    version = Scope.from_dashboard(dashboard).series()[0].version
    chart_id = request.validate(ChartChoiceForm)["chart"]
    chart = services.find_chart(dashboard, chart_id) if chart_id else Chart(kind=Chart.Kind.BARS)
    sources = get_label_sources(request.project, version)
    return request.render(
        "dashboards/_chart_dialog.html",
        dashboard=dashboard,
        chart=chart,
        kinds=Chart.Kind.choices,
        widths=Chart.Width.choices,
        heights=Chart.Height.choices,
        fields=field_choices(request.project, limit=MAX_CHOICES, version=version),
        label_sources=list(dict.fromkeys(filter(None, [*sources, chart.label_source]))),
    )


@project_page(Access.WRITE)
def add_chart(request: ProjectRequest, dashboard_id: int) -> HttpResponse:
    dashboard = services.find_dashboard(request.project, dashboard_id)
    services.add_chart(dashboard, request.validate(ChartForm)["chart"])
    return HttpResponseClientRefresh()


@project_page(Access.WRITE, purpose=by_choice("change", {"remove": "Remove a chart"}))
def change_chart(request: ProjectRequest, dashboard_id: int, chart_id: int) -> HttpResponse:
    dashboard = services.find_dashboard(request.project, dashboard_id)
    data = request.validate(ChartChangeForm)
    match data["change"]:
        case "edit":
            services.edit_chart(dashboard, chart_id, **request.validate(ChartForm)["chart"].settings)
        case "resize":
            services.edit_chart(dashboard, chart_id, **request.validate(ChartSizeForm))
        case "move":
            services.place_chart(dashboard, chart_id, data["before"])
        case "remove":
            services.remove_chart(dashboard, chart_id)
        case direction:
            services.move_chart(dashboard, chart_id, -1 if direction == "earlier" else 1)
    return HttpResponseClientRefresh()


def _build_source_context(request: ProjectRequest, scope: Scope) -> dict[str, Any]:
    """Return the counted label sources, and the links that switch predictions and add the newer sources of labels."""
    project = request.project
    counted = scope.get_counted_sources(project)
    in_use, predictions = scope.get_sources(project)
    newer = [name for name in in_use if name not in counted and name not in predictions]
    widened = replace(scope, label_sources=(*scope.label_sources, *newer))
    context = {"counted_sources": counted, "newer_sources": newer, "widened": urlencode(widened.parameters, doseq=True)}
    if scope.shows_predictions or predictions.intersection(in_use):
        with suppress(InvalidInput):  # The switch cannot edit a query that has it inside another condition.
            switched = replace(scope, query=QueryText(scope.query).with_predictions(not scope.shows_predictions))
            context["switched"] = urlencode(switched.parameters, doseq=True)
    return context


def _find_optional_dashboard(request: ProjectRequest, dashboard_id: int | None) -> Dashboard | None:
    return None if dashboard_id is None else services.find_dashboard(request.project, dashboard_id)


def _get_charts(request: ProjectRequest, dashboard: Dashboard | None, scope: Scope) -> list[Chart]:
    return list(dashboard.charts.all()) if dashboard else default_charts(request.project, scope.series()[0])


def _get_reference_choices(request: ProjectRequest, scope: Scope) -> dict[str, str]:
    """Return the sets and versions to choose from, with their names. Those of the scope are always among them."""
    project = request.project
    choices = dict(project.sets.listed().order_by("name").values_list("slug", "name")[:MAX_CHOICES])
    versions = project.versions.filter(asset_set__hidden=False).select_related("asset_set").order_by("-pk")
    for reference in (*map(str, versions[:MAX_CHOICES]), scope.set_id, scope.compared_id):
        if reference:
            choices.setdefault(reference, readable(reference))
    return choices
