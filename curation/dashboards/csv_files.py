"""Writes a chart's figures as a CSV file that a spreadsheet opens safely."""

import csv
import io
from collections.abc import Iterator
from typing import Any

from curation.core.readable import readable_field
from curation.core.spreadsheets import format_spreadsheet_cell
from curation.dashboards.charts import Drawing
from curation.dashboards.models import Chart
from curation.dashboards.scope import Series
from curation.query.language.filters import Filter

MAX_VALUES = 2_000
"""A file has rows for this many values of a bar chart, which is more than the chart has bars."""
Row = list[Any]


def write_csv(chart: Chart, drawing: Drawing, all_series: list[Series]) -> bytes:
    """Return a row for each mark. Text that could be taken for a formula or a number gets an apostrophe."""
    rows = _list_counts(drawing) if drawing.template == "counts" else _list_marks(chart, drawing, all_series)
    text = io.StringIO(newline="")
    csv.writer(text).writerows(map(format_spreadsheet_cell, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")  # With a byte-order mark, Excel takes the file for UTF-8.


def _list_counts(drawing: Drawing) -> Iterator[Row]:
    for index, (series, figures) in enumerate(drawing.context["figures_by_series"]):
        if not index:
            yield ["set", *(figure.name.lower() for figure in figures)]
        yield [series.name, *(figure.value for figure in figures)]


def _list_marks(chart: Chart, drawing: Drawing, all_series: list[Series]) -> Iterator[Row]:
    """A field with bins takes two columns, for their edges. The row for a missing value leaves its cells empty."""
    names = [readable_field(name) for name in chart.fields] or Chart.BUILT_IN_FIELDS[chart.kind]
    are_binned = [any(mark.filters[axis].filter.bounds for mark in drawing.marks) for axis in range(len(names))]
    columns = [
        column
        for name, is_binned in zip(names, are_binned, strict=True)
        for column in ([f"{name} from", f"{name} below"] if is_binned else [name])
    ]
    yield ["set", *columns, f"{drawing.context['unit']}s", "share"]
    for mark in sorted(drawing.marks, key=lambda mark: mark.series_index):
        buckets = zip(mark.filters, are_binned, strict=True)
        cells = [cell for (_, bucket), is_binned in buckets for cell in _list_cells(bucket, is_binned)]
        share = round(mark.count / (drawing.context["totals"][mark.series_index] or 1), 9)
        yield [all_series[mark.series_index].name, *cells, mark.count, share]
    if unlisted := drawing.context.get("unlisted"):
        yield [f"At least {unlisted:,} rarer values are left out."]


def _list_cells(bucket: Filter, is_binned: bool) -> Row:
    if is_binned:
        return [dict(bucket.bounds).get(operator) for operator in (">=", "<")]
    return [bucket.values[0] if bucket.values else None]
