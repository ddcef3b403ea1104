"""A dashboard's figures as Python."""

from collections.abc import Sequence

from curation.dashboards.models import Chart
from curation.dashboards.scope import Series
from curation.query.language.parser import literal

_FIELDS_OF_KIND = {"classes": ["object.label"], "sizes": ["object.height", "object.width"]}


def dashboard_snippet(sides: list[Series], charts: Sequence[Chart]) -> str:
    lines = [f"for query in {[side.query for side in sides]!r}:", '    print("assets", sec.count(query))']
    for chart in charts:
        fields, arguments = chart.fields or _FIELDS_OF_KIND.get(chart.kind, []), "query"
        if not fields or any(name.startswith("object.") for name in fields):
            objects = f"object({f'source = {literal(chart.label_source)}' * bool(chart.label_source)})"
            arguments = f'(query and query + " and ") + {objects!r}, unit="object"'
        if len(fields) == 2:
            call = f"breakdown({fields[0]!r}, {fields[1]!r}, {arguments})"
        elif chart.kind in ("histogram", "time"):
            call = f"histogram({fields[0]!r}, {arguments})"
        else:
            call = f"facets({fields!r}, {arguments})" if fields else f"count({arguments})"
        lines.append(f"    print({str(chart) if fields else 'objects'!r}, sec.{call})")
    return "\n".join(lines)
