from typing import Any
from urllib.parse import urlencode

from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Count
from django.http import HttpResponse
from django_htmx.http import HttpResponseClientRefresh

from curation.accounts.access import Access
from curation.assets.catalogue import label_sources
from curation.browse.fields import MAX_CHOICES, field_choices
from curation.core.pages import ProjectRequest, project_page
from curation.core.snippets import connect_snippet
from curation.dashboards import services
from curation.dashboards.charts import ChartBuilder
from curation.dashboards.defaults import default_charts
from curation.dashboards.models import Chart, Dashboard
from curation.dashboards.scope import Scope
from curation.dashboards.snippets import dashboard_snippet
from curation.query.services import count_assets
from scenebox.errors import InvalidInput, NotFound

_PER_PAGE = 50


@project_page(Access.READ)
def dashboard_list(request: ProjectRequest) -> HttpResponse:
    saved = (
        request.project.dashboards.select_related("created_by").annotate(chart_count=Count("charts")).order_by("-pk")
    )
    return request.render("dashboards/list.html", page=Paginator(saved, _PER_PAGE).get_page(request.data.get("page")))


@project_page(Access.READ)
def dashboard_page(request: ProjectRequest, dashboard_id: int | None = None) -> HttpResponse:
    """A saved dashboard, or the default one. The URL may point either at other assets."""
    dashboard = _saved(request, dashboard_id)
    scope = _scope(request, dashboard)
    context: dict[str, Any] = {"dashboard": dashboard, "scope": scope, "references": _references(request, scope)}
    try:
        scope.check(request.project)
        sides = scope.series()
        charts = _charts(request, dashboard, scope)
        context |= {
            "sides": sides,
            "has_assets": any(count_assets(request.project, side.query) for side in sides),
            "charts": [(chart, urlencode(scope.parameters | chart.parameters, doseq=True)) for chart in charts],
            "snippets": {"Python": connect_snippet(request) + dashboard_snippet(sides, charts)},
            "is_changed": dashboard and scope != _saved_scope(dashboard),
        }
    except (InvalidInput, NotFound) as error:
        context["error"] = error
    return request.render("dashboards/dashboard.html", **context)


@project_page(Access.READ)
def chart(request: ProjectRequest) -> HttpResponse:
    try:
        drawing = ChartBuilder(
            request.project, _chart(request), _scope(request).series(), request.url("explore")
        ).draw()
    except InvalidInput as error:
        drawing = {"form": "empty", "error": error}
    return request.render(f"dashboards/charts/{drawing['form']}.html", **drawing)


@project_page(Access.WRITE)
def save_copy(request: ProjectRequest) -> HttpResponse:
    scope = _scope(request)
    scope.check(request.project)
    charts = (
        []
        if request.text("charts") == "none"
        else _charts(request, _saved(request, request.number("copy") or None), scope)
    )
    dashboard = services.create_dashboard(request.project, request.caller.user, request.text("name"), scope, charts)
    return request.redirect("dashboard", dashboard.pk)


@project_page(Access.WRITE)
def update(request: ProjectRequest, dashboard_id: int) -> HttpResponse:
    dashboard = services.find_dashboard(request.project, dashboard_id)
    services.update_dashboard(dashboard, request.text("name", dashboard.name), _scope(request, dashboard))
    return request.redirect("dashboard", dashboard.pk)


@project_page(Access.WRITE)
def delete(request: ProjectRequest, dashboard_id: int) -> HttpResponse:
    dashboard = services.find_dashboard(request.project, dashboard_id)
    services.delete_dashboard(dashboard)
    messages.success(request.http, f"Deleted the dashboard “{dashboard}”.")
    return request.redirect("dashboards")


@project_page(Access.WRITE, "GET")
def chart_dialog(request: ProjectRequest, dashboard_id: int) -> HttpResponse:
    return request.render(
        "dashboards/_add_chart.html",
        dashboard=services.find_dashboard(request.project, dashboard_id),
        kinds=Chart.Kind.choices,
        fields=field_choices(request.project, limit=MAX_CHOICES),
        label_sources=label_sources(request.project),
    )


@project_page(Access.WRITE)
def add_chart(request: ProjectRequest, dashboard_id: int) -> HttpResponse:
    services.add_chart(services.find_dashboard(request.project, dashboard_id), _chart(request))
    return HttpResponseClientRefresh()


@project_page(Access.WRITE)
def change_chart(request: ProjectRequest, dashboard_id: int, chart_id: int) -> HttpResponse:
    dashboard = services.find_dashboard(request.project, dashboard_id)
    if (change := request.text("change")) == "remove":
        services.remove_chart(dashboard, chart_id)
    else:
        services.move_chart(dashboard, chart_id, -1 if change == "earlier" else 1)
    return HttpResponseClientRefresh()


def _saved(request: ProjectRequest, dashboard_id: int | None) -> Dashboard | None:
    return None if dashboard_id is None else services.find_dashboard(request.project, dashboard_id)


def _saved_scope(dashboard: Dashboard) -> Scope:
    return Scope(dashboard.set_id, dashboard.query, dashboard.compared_id)


def _scope(request: ProjectRequest, dashboard: Dashboard | None = None) -> Scope:
    saved = _saved_scope(dashboard) if dashboard else Scope()
    return Scope(*(request.text(name, value).strip() for name, value in saved.parameters.items()))


def _charts(request: ProjectRequest, dashboard: Dashboard | None, scope: Scope) -> list[Chart]:
    return list(dashboard.charts.all()) if dashboard else default_charts(request.project, scope.series()[0])


def _chart(request: ProjectRequest) -> Chart:
    kind = request.text("kind")
    fields = [name.strip() for name in request.data.getlist("field") if name.strip()]
    return Chart(kind=kind, fields=fields[: Chart.FIELD_COUNTS.get(kind, 0)], label_source=request.text("label_source"))


def _references(request: ProjectRequest, scope: Scope) -> dict[str, str]:
    """The sets and versions to choose from, with their names."""
    project = request.project
    sets = project.sets.listed().order_by("name").values_list("slug", "name")[:MAX_CHOICES]
    versions = project.versions.filter(asset_set__hidden=False).select_related("asset_set").order_by("-pk")
    others = [*map(str, versions[:MAX_CHOICES]), *filter(None, (scope.set_id, scope.compared_id))]
    return (named := dict(sets)) | {reference: reference for reference in others if reference not in named}
