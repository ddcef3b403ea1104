"""Validates what the dashboards' pages send."""

from dataclasses import replace
from typing import Any

from django import forms

from curation.core.forms import MAX_SAFE_INTEGER, ApiField, ListField, PageForm
from curation.dashboards.models import Chart
from curation.dashboards.scope import Scope
from curation.dashboards.services import MAX_NAME_CHARACTERS
from curation.query.serializers import QuerySerializer


class ScopeForm(PageForm):
    """Reads the assets that charts are about, as `scope`. A parameter that is absent keeps its value in `saved`."""

    set = forms.CharField(required=False)
    q = ApiField(QuerySerializer, "query", label="Query")
    compare = forms.CharField(required=False)
    source = ListField(label="Label sources")

    def __init__(self, *arguments: Any, saved: Scope | None = None) -> None:
        super().__init__(*arguments)
        self._saved = saved or Scope()

    def clean(self) -> dict[str, Any]:
        data = super().clean()
        attributes = {"set": "set_id", "q": "query", "compare": "compared_id"}
        changes = {attributes[name]: data[name].strip() for name in attributes if name in self.data and name in data}
        label_sources = tuple(dict.fromkeys(data.get("source") or self._saved.label_sources))
        return data | {"scope": replace(self._saved, label_sources=label_sources, **changes)}


class NewDashboardForm(ScopeForm):
    """Reads a new dashboard. It starts with the charts of the dashboard `copy`, with the default ones, or with none."""

    name = forms.CharField(required=False)
    charts = forms.ChoiceField(choices=[("default", "default"), ("none", "none")], required=False, initial="default")
    copy = forms.IntegerField(required=False, min_value=1, max_value=MAX_SAFE_INTEGER)


class DashboardChangeForm(ScopeForm):
    """Reads a change to a dashboard's name or scope. `name` is None if it was not sent."""

    name = forms.CharField(required=False)

    def clean_name(self) -> str | None:
        return self.cleaned_data["name"] if "name" in self.data else None


class ChartSizeForm(PageForm):
    width = forms.TypedChoiceField(
        choices=Chart.Width.choices, coerce=int, required=False, initial=Chart.Width.AUTOMATIC
    )
    height = forms.TypedChoiceField(
        choices=Chart.Height.choices, coerce=int, required=False, initial=Chart.Height.NORMAL
    )


class ChartForm(ChartSizeForm):
    """Reads an unsaved chart, as `chart`. Fields beyond the number that its kind takes are ignored."""

    kind = forms.ChoiceField(choices=Chart.Kind.choices)
    field = ListField(forms.CharField(required=False))
    label_source = forms.CharField(required=False, strip=False)
    title = forms.CharField(required=False, max_length=MAX_NAME_CHARACTERS)

    def clean(self) -> dict[str, Any]:
        data = super().clean()
        if self.errors:
            return data
        data["fields"] = [name for name in data["field"] if name][: Chart.FIELD_COUNTS.get(data["kind"], 0)]
        return data | {"chart": Chart(**{name: data[name] for name in Chart.SETTINGS})}


class ChartChoiceForm(PageForm):
    """Reads the saved chart that the dialog edits. Without one, it adds a chart."""

    chart = forms.IntegerField(required=False, min_value=1, max_value=MAX_SAFE_INTEGER)


class ChartChangeForm(PageForm):
    """Reads what is done to a saved chart. `move` puts it in front of the chart `before`, or else last."""

    change = forms.ChoiceField(
        choices={name: name for name in ("earlier", "later", "move", "resize", "edit", "remove")}
    )
    before = forms.IntegerField(required=False, min_value=1, max_value=MAX_SAFE_INTEGER)


class DownloadForm(PageForm):
    format = forms.ChoiceField(choices={"svg": "SVG", "csv": "CSV"})
