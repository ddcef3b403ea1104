"""Writes one chart as a file."""

from django.utils.text import Truncator

from curation.accounts.models import Project
from curation.core.readable import readable_title
from curation.dashboards import csv_files, svg_files
from curation.dashboards.charts import ChartBuilder, Drawing
from curation.dashboards.models import Chart
from curation.dashboards.scope import Scope

CONTENT_TYPES = {"svg": "image/svg+xml", "csv": "text/csv; charset=utf-8"}
_MAX_QUERY_SHOWN = 300


def write_chart(project: Project, chart: Chart, scope: Scope, format: str) -> bytes:
    """Return a chart as an SVG picture, or its figures as a CSV table."""
    scope.check(project)
    all_series, sources = scope.series(), scope.get_source_filter(project)
    max_bars = csv_files.MAX_VALUES if format == "csv" else None
    drawing = ChartBuilder(project, chart, all_series, "", sources, max_bars).draw()
    if format == "csv":
        return csv_files.write_csv(chart, drawing, all_series)
    return svg_files.draw_svg(chart, drawing, all_series, _describe_scope(project, scope, chart, drawing))


def _describe_scope(project: Project, scope: Scope, chart: Chart, drawing: Drawing) -> str:
    """Say what a picture counts, since it is seen without its dashboard."""
    parts = [project.name, " against ".join(series.name for series in scope.series())]
    if scope.query.strip():
        parts.append(f"where {Truncator(readable_title(scope.query)).chars(_MAX_QUERY_SHOWN)}")
    sources = [chart.label_source] if chart.label_source else scope.get_counted_sources(project)
    if sources and drawing.context["unit"] == "object":
        parts.append(f"annotations of {', '.join(sources)}")
    return " · ".join(parts)
