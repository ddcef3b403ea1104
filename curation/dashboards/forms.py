"""Validates what the dashboards' pages send."""

from dataclasses import replace
from typing import Any

from django import forms

from curation.core.forms import MAX_SAFE_INTEGER, ApiField, ListField, PageForm
from curation.dashboards.models import Chart
from curation.dashboards.scope import Scope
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


class ChartForm(PageForm):
    """Reads an unsaved chart, as `chart`. Fields beyond the number that its kind takes are ignored."""

    kind = forms.ChoiceField(choices=Chart.Kind.choices)
    field = ListField(forms.CharField(required=False))
    label_source = forms.CharField(required=False, strip=False)

    def clean(self) -> dict[str, Any]:
        data = super().clean()
        if self.errors:
            return data
        names = [name for name in data["field"] if name]
        field_count = Chart.FIELD_COUNTS.get(data["kind"], 0)
        return data | {"chart": Chart(kind=data["kind"], fields=names[:field_count], label_source=data["label_source"])}


class ChartChangeForm(PageForm):
    """Reads whether a saved chart is to be moved or removed."""

    change = forms.ChoiceField(choices=[("earlier", "earlier"), ("later", "later"), ("remove", "remove")])
