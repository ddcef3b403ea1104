"""Saves and changes dashboards."""

from collections.abc import Sequence
from dataclasses import asdict

from django.contrib.auth.models import User
from django.db import transaction

from curation.accounts.models import Project
from curation.dashboards.charts import fields_of
from curation.dashboards.models import Chart, Dashboard
from curation.dashboards.scope import Scope
from scenebox.errors import InvalidInput, NotFound

MAX_NAME_CHARACTERS = 200
MAX_CHARTS = 50


def find_dashboard(project: Project, dashboard_id: int) -> Dashboard:
    if dashboard := project.dashboards.filter(pk=dashboard_id).first():
        return dashboard
    raise NotFound(f"The project has no dashboard {dashboard_id}. It may have been deleted.")


@transaction.atomic
def create_dashboard(
    project: Project, user: User | None, name: str, scope: Scope, charts: Sequence[Chart]
) -> Dashboard:
    dashboard = Dashboard(project=project, created_by=user)
    update_dashboard(dashboard, name, scope)
    for chart in charts:
        add_chart(dashboard, Chart(kind=chart.kind, fields=chart.fields, label_source=chart.label_source))
    return dashboard


def update_dashboard(dashboard: Dashboard, name: str, scope: Scope) -> None:
    if not 0 < len(name := name.strip()) <= MAX_NAME_CHARACTERS:
        raise InvalidInput(f"A dashboard needs a name of at most {MAX_NAME_CHARACTERS} characters.")
    scope.check(dashboard.project)
    for attribute, value in (asdict(scope) | {"name": name}).items():
        setattr(dashboard, attribute, value)
    dashboard.save()


def delete_dashboard(dashboard: Dashboard) -> None:
    dashboard.delete()


@transaction.atomic
def add_chart(dashboard: Dashboard, chart: Chart) -> None:
    fields_of(dashboard.project, chart)
    charts = _locked_charts(dashboard)
    if len(charts) >= MAX_CHARTS:
        raise InvalidInput(f"A dashboard holds at most {MAX_CHARTS} charts.")
    chart.dashboard, chart.position = dashboard, charts[-1].position + 1 if charts else 0
    chart.save()


def remove_chart(dashboard: Dashboard, chart_id: int) -> None:
    dashboard.charts.filter(pk=chart_id).delete()


@transaction.atomic
def move_chart(dashboard: Dashboard, chart_id: int, step: int) -> None:
    charts = _locked_charts(dashboard)
    if (place := next((n for n, chart in enumerate(charts) if chart.pk == chart_id), None)) is None:
        raise NotFound("The chart has been removed meanwhile.")
    charts.insert(max(0, place + step), charts.pop(place))
    for position, chart in enumerate(charts):
        chart.position = position
    Chart.objects.bulk_update(charts, ["position"])


def _locked_charts(dashboard: Dashboard) -> list[Chart]:
    if not Dashboard.objects.select_for_update().filter(pk=dashboard.pk).values("pk"):
        raise NotFound("The dashboard has been deleted.")
    return list(dashboard.charts.all())
