"""Gathers what an evaluation's page shows: its summary, and the parts that load beside it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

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
_NOTES_ON_IGNORED = ("unusable_labels", "unusable_predictions", "bad_areas", "over_limit")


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

    def describe_notes(self) -> Context:
        """Return what was not scored, with links to it. This is about the whole evaluation, whatever the query."""
        evaluation, links = self.evaluation, self.links.where(q="")
        notes, is_classifier = [], evaluation.task == Evaluation.Task.CLASSIFICATION
        for note in evaluation.notes:
            is_scored = note["kind"] == "absent_classes" or (note["kind"] == "unknown_classes" and is_classifier)
            outcome, counts = "ignored", note.get("classes", {})
            if is_scored:
                outcome, counts = "fp", {name: evaluation.per_class.get(name, {}).get("fp", 0) for name in counts}
            commonest = Counter(counts).most_common(_CLASSES_IN_NOTE)
            chips = [(name, count, links.where(label=name)[outcome]) for name, count in commonest if count]
            ignored_url = links["ignored"] if note["kind"] in _NOTES_ON_IGNORED else ""
            notes.append(note | {"chips": chips, "ignored_url": ignored_url})
        present = count_assets(evaluation.project, queries.assets_query(evaluation))
        return {"notes": notes, "gone_count": evaluation.asset_count - present}

    def summarize(self) -> Context:
        evaluation, summary = self.evaluation, analysis.get_slice(self.evaluation, self.query)
        metrics = {
            name: {
                "term": wording.describe_metric(evaluation.task, name),
                "value": value,
                "overall": evaluation.metrics[name],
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
            "totals": {"assets": summary["assets"], "labels": tp + fn, "predictions": tp + fp},
        }

    def list_weak_slices(self) -> Context:
        headline = self.evaluation.headline
        slices = [
            group | {"links": self.links.where(q=group["query"]), "figure": group["metrics"][headline]}
            for group in analysis.find_weak_slices(self.evaluation, query=self.query)
        ]
        overall = analysis.get_slice(self.evaluation, self.query)["metrics"][headline] if slices else None
        return {"slices": slices, "overall": overall, "headline": wording.get_title(headline)}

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
            rows.append(
                {"name": name, "links": links, "metrics": [figures[each] for each in metrics], "counts": counts}
            )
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
        rows = [
            group
            | {"links": self.links.where(q=group["query"]), "metrics": [group["metrics"][name] for name in metrics]}
            for group in table["groups"]
        ]
        return context | {"titles": list(map(wording.get_title, metrics)), "rows": rows, "left_out": table["left_out"]}

    def _choose_field(self, fields: list[str]) -> str:
        """Return the field that the table starts with, which is one that dashboards would chart too."""
        suggested = (field.name for field in suggested_fields(self.evaluation.project) if field.is_user_metadata)
        return next((name for name in suggested if name in fields), "object.label")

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


def _reverse(order: str) -> str:
    return order.removeprefix("-") if order.startswith("-") else f"-{order}"
