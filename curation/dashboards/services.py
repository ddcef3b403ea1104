"""Saves and changes dashboards."""

from collections.abc import Iterable, Sequence
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction

from curation.accounts import audit
from curation.accounts.models import Project
from curation.dashboards.charts import resolve_chart_fields
from curation.dashboards.models import Chart, Dashboard
from curation.dashboards.scope import Scope
from curation.sets.references import Redirect, rewrites_references
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput, NotFound

MAX_NAME_CHARACTERS = 200
MAX_CHARTS = 50


def find_dashboard(project: Project, dashboard_id: int) -> Dashboard:
    dashboard = project.dashboards.filter(pk=dashboard_id).first()
    if dashboard is None:
        raise NotFound(f"The project has no dashboard {dashboard_id}. It may have been deleted.")
    return dashboard


@transaction.atomic
def create_dashboard(
    project: Project, user: User | None, name: str, scope: Scope, charts: Sequence[Chart]
) -> Dashboard:
    """Save a new dashboard with copies of these charts."""
    dashboard = Dashboard(project=project, created_by=user)
    _save_dashboard(dashboard, name, scope)
    for chart in charts:
        _append_chart(dashboard, Chart(**chart.settings))
    audit.record(project, "made the dashboard “{}”", dashboard)
    return dashboard


@transaction.atomic
def update_dashboard(dashboard: Dashboard, name: str, scope: Scope) -> None:
    old_name, old_scope = dashboard.name, Scope.from_dashboard(dashboard)
    _save_dashboard(dashboard, name, scope)
    if dashboard.name != old_name:
        audit.record(dashboard.project, "renamed the dashboard “{}” to “{}”", old_name, dashboard)
    if Scope.from_dashboard(dashboard) != old_scope:
        audit.record(dashboard.project, "changed what the dashboard “{}” counts", dashboard)


def _save_dashboard(dashboard: Dashboard, name: str, scope: Scope) -> None:
    name = name.strip()
    if not 0 < len(name) <= MAX_NAME_CHARACTERS:
        raise InvalidInput(f"A dashboard needs a name of at most {MAX_NAME_CHARACTERS} characters.")
    scope.check(dashboard.project)
    dashboard.name = name
    dashboard.set_id = scope.set_id
    dashboard.query = scope.query
    dashboard.compared_id = scope.compared_id
    counted = scope.get_counted_sources(dashboard.project)
    dashboard.label_sources = list(dict.fromkeys([*scope.label_sources, *counted])) or [GROUND_TRUTH]
    dashboard.save()


@rewrites_references
def _rewrite_scopes(project: Project, redirect: Redirect) -> None:
    for saved in project.dashboards.values("pk", "set_id", "query", "compared_id"):
        scope = {
            "set_id": redirect.rewrite_reference(saved["set_id"]),
            "query": redirect.rewrite_query(saved["query"]),
            "compared_id": redirect.rewrite_reference(saved["compared_id"]),
        }
        if not scope.items() <= saved.items():
            project.dashboards.filter(**saved).update(**scope)


@transaction.atomic
def delete_dashboard(dashboard: Dashboard) -> None:
    dashboard.delete()
    audit.record(dashboard.project, "deleted the dashboard “{}”", dashboard)


@transaction.atomic
def add_chart(dashboard: Dashboard, chart: Chart) -> None:
    """Save a chart as the dashboard's last one. Raise `InvalidInput` if it could not be drawn."""
    _append_chart(dashboard, chart)
    audit.record(dashboard.project, "added the chart “{}” to the dashboard “{}”", chart, dashboard)


def _append_chart(dashboard: Dashboard, chart: Chart) -> None:
    resolve_chart_fields(dashboard.project, chart, Scope.from_dashboard(dashboard).series())
    charts = _lock_charts(dashboard)
    if len(charts) >= MAX_CHARTS:
        raise InvalidInput(f"A dashboard holds at most {MAX_CHARTS} charts.")
    chart.dashboard = dashboard
    chart.position = charts[-1].position + 1 if charts else 0
    chart.save()


def find_chart(dashboard: Dashboard, chart_id: int) -> Chart:
    return _pick_chart(dashboard.charts.filter(pk=chart_id), chart_id)


@transaction.atomic
def edit_chart(dashboard: Dashboard, chart_id: int, **settings: Any) -> None:
    """Change some of `Chart.SETTINGS`. A chart whose field has gone can still be given a title or a size."""
    chart = _pick_chart(_lock_charts(dashboard), chart_id)
    counted = chart.kind, chart.fields
    for name, value in settings.items():
        setattr(chart, name, value)
    if (chart.kind, chart.fields) != counted:
        resolve_chart_fields(dashboard.project, chart, Scope.from_dashboard(dashboard).series())
    chart.save(update_fields=list(settings))
    audit.record(dashboard.project, "edited the chart “{}” on the dashboard “{}”", chart, dashboard)


@transaction.atomic
def remove_chart(dashboard: Dashboard, chart_id: int) -> None:
    if chart := dashboard.charts.filter(pk=chart_id).first():
        chart.delete()
        audit.record(dashboard.project, "removed the chart “{}” from the dashboard “{}”", chart, dashboard)


@transaction.atomic
def move_chart(dashboard: Dashboard, chart_id: int, step: int) -> None:
    """Move a chart `step` positions later, or earlier if that is negative. It stops at either end."""
    charts = _lock_charts(dashboard)
    index = charts.index(_pick_chart(charts, chart_id))
    charts.insert(max(0, index + step), charts.pop(index))
    _save_order(dashboard, charts)


@transaction.atomic
def set_chart_position(dashboard: Dashboard, chart_id: int, position: int) -> None:
    """Move a chart to a position that counts from 0. One past the end puts it last."""
    charts = _lock_charts(dashboard)
    move_chart(dashboard, chart_id, position - charts.index(_pick_chart(charts, chart_id)))


@transaction.atomic
def place_chart(dashboard: Dashboard, chart_id: int, before_id: int | None) -> None:
    """Put a chart in front of another, or last. Unlike a position, that survives what others have moved meanwhile."""
    charts = _lock_charts(dashboard)
    chart = _pick_chart(charts, chart_id)
    if before_id != chart_id:
        charts.remove(chart)
        charts.insert(len(charts) if before_id is None else charts.index(_pick_chart(charts, before_id)), chart)
        _save_order(dashboard, charts)


def _save_order(dashboard: Dashboard, charts: list[Chart]) -> None:
    for position, chart in enumerate(charts):
        chart.position = position
    Chart.objects.bulk_update(charts, ["position"])
    audit.record(dashboard.project, "rearranged the dashboard “{}”", dashboard)


def _pick_chart(charts: Iterable[Chart], chart_id: int) -> Chart:
    for chart in charts:
        if chart.pk == chart_id:
            return chart
    raise NotFound("The dashboard has no such chart. It may have been removed meanwhile.")


def _lock_charts(dashboard: Dashboard) -> list[Chart]:
    """Lock the dashboard until the transaction ends, and return its charts."""
    if not Dashboard.objects.select_for_update().filter(pk=dashboard.pk).values("pk"):
        raise NotFound("The dashboard has been deleted.")
    return list(dashboard.charts.all())
