"""Gathers what an evaluation's page shows: its summary, and the parts that load beside it."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.utils.html import escape, format_html
from django.utils.safestring import SafeString

from curation.browse.fields import suggested_fields
from curation.evaluation import analysis, charts, queries, review, wording
from curation.evaluation.links import GridLinks
from curation.evaluation.models import Evaluation
from curation.query.services import count_assets
from scenebox.errors import InvalidInput, NotFound

Context = dict[str, Any]
_ROWS_AT_FIRST = 12
_MAX_ROWS = 1_000
_CLASSES_IN_NOTE = 20


@dataclass(frozen=True)
class Report:
    """An evaluation as its page's address narrows it. `choices` is what `ReportForm` has read there."""

    evaluation: Evaluation
    choices: dict[str, Any]

    @property
    def query(self) -> str:
        return self.choices["q"]

    @cached_property
    def links(self) -> GridLinks:
        return GridLinks.of(self.evaluation, self.query)

    @cached_property
    def overall_links(self) -> GridLinks:
        return self.links.where(q="")

    def describe_notes(self) -> Context:
        """Return what was not scored, with links to it. This is about the whole evaluation, whatever the query."""
        evaluation, links = self.evaluation, self.overall_links
        notes = []
        for note in evaluation.notes:
            commonest = Counter(note.get("classes", {})).most_common(_CLASSES_IN_NOTE)
            chips = [(name, count, links.where(label=name).for_figure(note["kind"])) for name, count in commonest]
            if "query" in note:
                url = queries.grid_url(evaluation.project, note["query"], objects=False)
            else:
                url = links[note["kind"]] if note["kind"] == "unlabelled_pixels" else links.for_figure(note["kind"])
            count = f": {note['count']:,}"
            text = f"{note['text'].partition(count)[0]}{count}." if chips else note["text"]  # The chips name them.
            notes.append({"text": _link_numbers(text, {count: url}), "chips": chips})
        present = count_assets(evaluation.project, queries.assets_query(evaluation))
        return {"notes": notes, "gone_count": evaluation.asset_count - present, **self._describe_overlap()}

    def _describe_overlap(self) -> Context:
        """Return the sentences about the run's training data, in which each count of assets is a link."""
        evaluation = self.evaluation
        overlap = evaluation.overlap or {"warnings": [], "notes": []}
        urls = {
            phrase: queries.grid_url(evaluation.project, query, objects=False)
            if query
            else self.overall_links["assets"]
            for phrase, query in overlap.get("phrases", {}).items()
        }
        return {f"overlap_{key}": [_link_numbers(text, urls) for text in overlap[key]] for key in ("warnings", "notes")}

    def summarize(self) -> Context:
        evaluation, summary = self.evaluation, analysis.get_slice(self.evaluation, self.query)
        metrics = {
            name: {
                "term": wording.describe_metric(evaluation.task, name),
                "value": value,
                "url": self.links.for_figure(name),
                "overall": evaluation.metrics[name],
                "overall_url": self.overall_links.for_figure(name),
            }
            for name, value in summary["metrics"].items()
        }
        main_metrics = [metrics.pop(name) for name in wording.MAIN_METRICS[evaluation.task]]
        tp, fp, fn = (sum(row[key] for row in summary["per_class"].values()) for key in ("tp", "fp", "fn"))
        # A few models give percentages or logits.
        least, *_, most = analysis.get_curves(evaluation)["confidence"]["confidence"]
        return {
            "slider": {"min": least, "max": most, "step": (most - least) / 100},
            "main_metrics": main_metrics,
            "other_metrics": list(metrics.values()),
            "overall_links": self.overall_links,
            "totals": {"assets": summary["assets"], "labels": tp + fn, "predictions": tp + fp},
        }

    def list_weak_slices(self) -> Context:
        headline = self.evaluation.headline
        groups = analysis.find_weak_slices(self.evaluation, query=self.query)
        slices = [self._link_group(group, [headline]) for group in groups]
        overall = analysis.get_slice(self.evaluation, self.query)["metrics"][headline] if slices else None
        context = {"slices": slices, "headline": wording.get_title(headline)}
        return context | {"overall": overall, "overall_url": self.links.for_figure(headline)}

    def _link_group(self, group: Context, metrics: Sequence[str]) -> Context:
        """Return a slice with its `links`, and with the value and link of each of these `metrics`."""
        links = self.links.where(q=group["query"])
        values = [(group["metrics"][name], links.for_figure(name)) for name in metrics]
        return group | {"links": links, "metrics": values}

    def count_label_errors(self) -> Context:
        return {"counts": review.count_errors(self.evaluation, self.query)}

    def tabulate_classes(self) -> Context:
        metrics = wording.CLASS_METRICS[self.evaluation.task]
        columns = {"class": "Class"} | {name: wording.get_title(name) for name in metrics} | wording.COUNTS
        order, search = self.choices["order"], self.choices["find"].casefold()
        key, sign = order.removeprefix("-"), -1 if order.startswith("-") else 1
        if key not in columns:
            raise InvalidInput(f"The classes can be ordered by {', '.join(columns)}, and not by {key[:40]!r}.")
        per_class = analysis.get_slice(self.evaluation, self.query)["per_class"]
        names = sorted((name for name in per_class if search in name.casefold()), key=str.casefold)
        if key == "class":
            names = names[::sign]
        else:
            names.sort(key=lambda name: (per_class[name][key] is None, sign * (per_class[name][key] or 0)))
        rows = []
        for name in names[: _MAX_ROWS if self.choices["all_classes"] else _ROWS_AT_FIRST]:
            figures, links = per_class[name], self.links.where(label=name)
            counts = [(figures[subject], links[subject]) for subject in wording.COUNTS]
            values = [(figures[metric], links.for_figure(metric)) for metric in metrics]
            rows.append({"name": name, "metrics": values, "counts": counts})
        # A first click brings the worst classes up: those with low metrics, or with many errors.
        first_orders = {name: f"-{name}" if name in wording.COUNTS else name for name in columns}
        headings = [
            {"title": title, "is_chosen": name == key, "order": _reverse(order) if name == key else first_orders[name]}
            for name, title in columns.items()
        ]
        return {"headings": headings, "rows": rows, "total": len(names), "is_descending": sign < 0}

    def tabulate_field(self) -> Context:
        evaluation, fields = self.evaluation, analysis.list_fields(self.evaluation)
        field = self.choices["by"] or self._choose_field(fields)
        context = {"field": field, "fields": list(dict.fromkeys([*fields, field]))}
        try:
            table = analysis.get_by_field(
                evaluation, field, self.query, _MAX_ROWS if self.choices["all_values"] else _ROWS_AT_FIRST
            )
        except (InvalidInput, NotFound) as error:
            return context | {"error": error}
        metrics = wording.MAIN_METRICS[evaluation.task][:2]
        rows = [self._link_group(group, metrics) for group in table["groups"]]
        return context | {"titles": list(map(wording.get_title, metrics)), "rows": rows, "left_out": table["left_out"]}

    def _choose_field(self, fields: list[str]) -> str:
        """Return the field that the table starts with: one that dashboards would chart, and that has several values."""
        suggested = (field.name for field in suggested_fields(self.evaluation.project) if field.is_user_metadata)
        candidates = [name for name in suggested if name in fields]
        return analysis.find_varied_field(self.evaluation, candidates) or "object.label"

    def draw_threshold(self) -> Context:
        """Return the counts, curves and error types of the chosen class at the chosen confidence."""
        evaluation, label, confidence = self.evaluation, self.choices["label"], self.choices["confidence"]
        links = self.links.where(label=label, confidence=confidence)
        counts = analysis.get_counts(evaluation, self.query, confidence, label)
        curves = analysis.get_curves(evaluation, self.query, label)
        context = {"links": links, "counts": counts, **charts.draw_curves(curves, counts, confidence)}
        if evaluation.task != Evaluation.Task.CLASSIFICATION:  # A classifier's errors are all of one type.
            errors = analysis.get_error_types(evaluation, self.query, confidence, label)
            most = max(errors.values()) or 1
            context["errors"] = [
                {"term": term, "count": errors[name], "size": round(100 * errors[name] / most, 1), "url": links[name]}
                for name, term in wording.ERROR_TYPES.items()
            ]
        return context

    def draw_confusion(self) -> Context:
        confidence = self.choices["confidence"]
        confusion = analysis.get_confusion(self.evaluation, self.query, confidence)
        links = self.links.where(confidence=confidence)
        return charts.draw_confusion(confusion, links, self.choices["label"], self.choices["whole_matrix"])

    def build_snippet(self) -> str:
        """Return Python that gives the page's figures. Names go in through `repr`, so none can become code."""
        return (
            f"ev = sec.evaluation({self.evaluation.name!r})\n"
            f"query = {self.query!r}\n"
            "print(ev.slice(query))\n"
            "for weak in ev.weak_slices(query=query):\n"
            '    print(weak["query"], weak["metrics"])\n'
            f"print(ev.error_types(query, confidence={self.choices['confidence']!r}, label={self.choices['label']!r}))"
        )


PARTS: dict[str, Callable[[Report], Context]] = {
    "weak-slices": Report.list_weak_slices,
    "label-errors": Report.count_label_errors,
    "classes": Report.tabulate_classes,
    "field": Report.tabulate_field,
    "threshold": Report.draw_threshold,
    "confusion": Report.draw_confusion,
}
"""Each part has a template of its name in `evaluation/parts`."""


def _link_numbers(text: str, urls: dict[str, str]) -> str:
    """Return a sentence as HTML. `urls` has phrases with one number each, and where that number leads."""
    places = {}
    for phrase, url in urls.items():
        number = re.search(r"\d+(,\d{3})*", phrase)
        if number and (start := text.find(phrase)) >= 0:
            places[start + number.start(), start + number.end()] = url
    html, done = SafeString(), 0
    for (start, stop), url in sorted(places.items()):
        html += format_html('{}<a href="{}">{}</a>', text[done:start], url, text[start:stop])
        done = stop
    return html + escape(text[done:])


def _reverse(order: str) -> str:
    return order.removeprefix("-") if order.startswith("-") else f"-{order}"
