"""Writes the Python code that fetches a dashboard's figures with the client."""

from collections.abc import Sequence

from curation.dashboards.aggregation import build_source_condition
from curation.dashboards.models import Chart
from curation.dashboards.scope import Series


def build_dashboard_snippet(
    all_series: list[Series], charts: Sequence[Chart], label_sources: list[str] | None = None
) -> str:
    """Return a loop that prints every chart's figures for each series. It expects a client named `sec`."""
    if any(series.version for series in all_series):
        loop = f"for query, version in {[(series.asset_query, series.version or None) for series in all_series]!r}:"
        options = ", version=version"
    else:
        loop = f"for query in {[series.asset_query for series in all_series]!r}:"
        options = ""
    lines = [loop, f'    print("assets", sec.count(query{options}))']
    for chart in charts:
        fields = chart.fields or [f"object.{name}" for name in Chart.BUILT_IN_FIELDS.get(chart.kind, [])]
        title = str(chart) if fields or chart.title else "objects"
        lines.append(f"    print({title!r}, sec.{_format_call(chart, fields, label_sources, options)})")
    return "\n".join(lines)


def _format_call(chart: Chart, fields: list[str], label_sources: list[str] | None, options: str) -> str:
    arguments = "query"
    if not fields or any(name.startswith("object.") for name in fields):
        objects = f"object({build_source_condition(chart, label_sources)})"
        arguments = f'(query and query + " and ") + {objects!r}, unit="object"'
    arguments += options
    if not fields:
        return f"count({arguments})"
    if len(fields) == 2:
        return f"breakdown({fields[0]!r}, {fields[1]!r}, {arguments})"
    if chart.kind in (Chart.Kind.HISTOGRAM, Chart.Kind.TIME):
        return f"histogram({fields[0]!r}, {arguments})"
    return f"facets({fields!r}, {arguments})"
