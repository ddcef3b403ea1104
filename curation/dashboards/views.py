from typing import Any
from urllib.parse import urlencode

from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Count
from django.http import HttpResponse
from django_htmx.http import HttpResponseClientRefresh

from curation.accounts.access import Access
from curation.assets.catalogue import label_sources
from curation.browse.fields import MOST_OFFERED, offered_fields
from curation.browse.pages import Visit, project_page
from curation.browse.snippets import connect
from curation.dashboards import services
from curation.dashboards.defaults import default_charts
from curation.dashboards.drawing import Draughtsman
from curation.dashboards.models import Chart, Dashboard
from curation.dashboards.scope import Scope
from curation.dashboards.snippets import dashboard_snippet
from curation.query.search import count_assets
from scenebox.errors import InvalidInput, NotFound

_PER_PAGE = 50


@project_page(Access.READ)
def dashboard_list(visit: Visit) -> HttpResponse:
    saved = visit.project.dashboards.select_related("created_by").annotate(chart_count=Count("charts")).order_by("-pk")
    return visit.render("dashboards/list.html", page=Paginator(saved, _PER_PAGE).get_page(visit.given.get("page")))


@project_page(Access.READ)
def dashboard_page(visit: Visit, dashboard_id: int | None = None) -> HttpResponse:
    """A saved dashboard, or the default one. The URL may point either at other assets."""
    dashboard = _saved(visit, dashboard_id)
    scope = _scope(visit, dashboard)
    context: dict[str, Any] = {"dashboard": dashboard, "scope": scope, "references": _references(visit, scope)}
    try:
        scope.check(visit.project)
        sides = scope.sides()
        charts = _charts(visit, dashboard, scope)
        context |= {
            "sides": sides,
            "has_assets": any(count_assets(visit.project, side.query) for side in sides),
            "charts": [(chart, urlencode(scope.parameters | chart.parameters, doseq=True)) for chart in charts],
            "snippets": {"Python": connect(visit) + dashboard_snippet(sides, charts)},
            "is_changed": dashboard and scope != _saved_scope(dashboard),
        }
    except (InvalidInput, NotFound) as error:
        context["error"] = error
    return visit.render("dashboards/dashboard.html", **context)


@project_page(Access.READ)
def chart(visit: Visit) -> HttpResponse:
    try:
        drawing = Draughtsman(visit.project, _chart(visit), _scope(visit).sides(), visit.url("explore")).draw()
    except InvalidInput as error:
        drawing = {"form": "empty", "error": error}
    return visit.render(f"dashboards/charts/{drawing['form']}.html", **drawing)


@project_page(Access.WRITE)
def save_copy(visit: Visit) -> HttpResponse:
    scope = _scope(visit)
    scope.check(visit.project)
    charts = (
        [] if visit.text("charts") == "none" else _charts(visit, _saved(visit, visit.number("copy") or None), scope)
    )
    dashboard = services.create_dashboard(visit.project, visit.caller.user, visit.text("name"), scope, charts)
    return visit.go_to("dashboard", dashboard.pk)


@project_page(Access.WRITE)
def update(visit: Visit, dashboard_id: int) -> HttpResponse:
    dashboard = services.find_dashboard(visit.project, dashboard_id)
    services.update_dashboard(dashboard, visit.text("name", dashboard.name), _scope(visit, dashboard))
    return visit.go_to("dashboard", dashboard.pk)


@project_page(Access.WRITE)
def delete(visit: Visit, dashboard_id: int) -> HttpResponse:
    dashboard = services.find_dashboard(visit.project, dashboard_id)
    services.delete_dashboard(dashboard)
    messages.success(visit.request, f"Deleted the dashboard “{dashboard}”.")
    return visit.go_to("dashboards")


@project_page(Access.WRITE, "GET")
def chart_dialog(visit: Visit, dashboard_id: int) -> HttpResponse:
    return visit.render(
        "dashboards/_add_chart.html",
        dashboard=services.find_dashboard(visit.project, dashboard_id),
        kinds=Chart.Kind.choices,
        fields=offered_fields(visit.project, limit=MOST_OFFERED),
        label_sources=label_sources(visit.project),
    )


@project_page(Access.WRITE)
def add_chart(visit: Visit, dashboard_id: int) -> HttpResponse:
    services.add_chart(services.find_dashboard(visit.project, dashboard_id), _chart(visit))
    return HttpResponseClientRefresh()


@project_page(Access.WRITE)
def change_chart(visit: Visit, dashboard_id: int, chart_id: int) -> HttpResponse:
    dashboard = services.find_dashboard(visit.project, dashboard_id)
    if (change := visit.text("change")) == "remove":
        services.remove_chart(dashboard, chart_id)
    else:
        services.move_chart(dashboard, chart_id, -1 if change == "earlier" else 1)
    return HttpResponseClientRefresh()


def _saved(visit: Visit, dashboard_id: int | None) -> Dashboard | None:
    return None if dashboard_id is None else services.find_dashboard(visit.project, dashboard_id)


def _saved_scope(dashboard: Dashboard) -> Scope:
    return Scope(dashboard.set_id, dashboard.query, dashboard.compared_id)


def _scope(visit: Visit, dashboard: Dashboard | None = None) -> Scope:
    saved = _saved_scope(dashboard) if dashboard else Scope()
    return Scope(*(visit.text(name, value).strip() for name, value in saved.parameters.items()))


def _charts(visit: Visit, dashboard: Dashboard | None, scope: Scope) -> list[Chart]:
    return list(dashboard.charts.all()) if dashboard else default_charts(visit.project, scope.sides()[0])


def _chart(visit: Visit) -> Chart:
    kind = visit.text("kind")
    fields = [name.strip() for name in visit.given.getlist("field") if name.strip()]
    return Chart(kind=kind, fields=fields[: Chart.FIELD_COUNTS.get(kind, 0)], label_source=visit.text("label_source"))


def _references(visit: Visit, scope: Scope) -> dict[str, str]:
    """The sets and versions to choose from, with their names."""
    project = visit.project
    sets = project.sets.listed().order_by("name").values_list("slug", "name")[:MOST_OFFERED]
    versions = project.versions.filter(asset_set__hidden=False).select_related("asset_set").order_by("-pk")
    others = [*map(str, versions[:MOST_OFFERED]), *filter(None, (scope.set_id, scope.compared_id))]
    return (named := dict(sets)) | {reference: reference for reference in others if reference not in named}
