"""The client's calls that evaluate predictions, and the `Evaluation` that they return."""

import difflib
import json
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from scenebox import display
from scenebox.clients.jobs import run_job
from scenebox.clients.label_errors import FixingCalls
from scenebox.clients.results import Comparison, Confusion, Curves, EvaluationNote, Metrics, Slice, WeakSlice
from scenebox.clients.runs import wait_for_records
from scenebox.clients.transport import Transport
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput, SceneBoxWarning, name_some
from scenebox.outcomes import objects_query

_METRICS_PER_ROW = 6


class Evaluation(FixingCalls):
    """Predictions that were scored against labels. Both sides are frozen, so no figure ever changes.

    Each method's `query` narrows it to the assets that matched when they were frozen. A metric runs from 0 to 1, and
    is None where there is nothing to measure, such as `APs` without small objects. docs/evaluation.md has the details.

    Attributes:
        name: The name by which `evaluation` and queries find it.
        task: `"detection"`, `"instances"`, `"keypoints"`, `"semantic"` or `"classification"`.
        set_id: The set or version that was evaluated.
        predictions: The label source that was scored.
        ground_truth: The label source that it was scored against.
        run: The name of the run that wrote the predictions, or None.
        assets: The number of assets that were scored.
        metrics: The task's metrics by name. For detection and instances, they are COCO's twelve.
        classes: The classes that either side has.
        unseen_count: The number of assets that were left out, because the model never saw them.
        unknown_classes: The number of predictions of each class that the labels lack.
        class_map: The mapping of predicted classes that was used.
        suggested_class_map: The label that each of `unknown_classes` seems to stand for, if there is one.
        leaked_count: The number of assets that were in the run's training data, or have a duplicate or their
            sequence there.
        leaked_query: A query for those, or None if there is none.
        leak_notes: Sentences on what that check had to guess, or could not tell.
        notes: A `{"kind", "count", "text"}` dict for each thing that was left out or assumed.
        warnings: The sentences with which `evaluate` warned.
    """

    def __init__(self, transport: Transport, details: dict[str, Any]) -> None:
        self._transport = transport
        self.id: int = details["id"]
        self.name: str = details["name"]
        self.task: str = details["task"]
        self.set_id: str = details["set_id"]
        self.predictions: str = details["predictions"]
        self.ground_truth: str = details["ground_truth"]
        self.run: str | None = details["run"] or None
        self.created_at: str = details["created_at"]
        self.assets: int = details["assets"]
        self.metrics: Metrics = details["metrics"]
        self.classes: list[str] = details["classes"]
        self.unseen_count: int = details["unseen_count"]
        self.unknown_classes: dict[str, int] = details["unknown_classes"]
        self.class_map: dict[str, str | None] = details["class_map"]
        self.suggested_class_map: dict[str, str] = details["suggested_class_map"]
        self.leaked_count: int = details["leaked_count"]
        self.leaked_query: str | None = details["leaked_query"] or None  # The empty query would match everything.
        self.leak_notes: list[str] = details["leak_notes"]
        self.notes: list[EvaluationNote] = details["notes"]
        self.warnings: list[str] = details["warnings"]

    def __repr__(self) -> str:
        metric, value = next(iter(self.metrics.items()))
        return f"<Evaluation {self.name!r} of {self.assets:,} assets: {metric} {value and round(value, 4)}>"

    def _repr_html_(self) -> str:
        about = {"Task": self.task, "Set": self.set_id, "Assets": self.assets, "Predictions": self.predictions}
        about |= {"Against": self.ground_truth, "Run": self.run}
        names, values = list(self.metrics), list(self.metrics.values())
        starts = range(0, len(names), _METRICS_PER_ROW)
        metrics = [display.table(names[at:][:_METRICS_PER_ROW], [values[at:][:_METRICS_PER_ROW]], 1) for at in starts]
        more = display.facts({"Try": "per_class, weak_slices(), confusion(), label_errors(), compare(other)"})
        warned = display.list_warnings(self.warnings)
        return display.card(f"Evaluation “{self.name}”", display.facts(about), *metrics, warned, more)

    @cached_property
    def per_class(self) -> dict[str, Metrics]:
        """Return each class's metrics, and its counts of `labels`, `tp`, `fp` and `fn`."""
        return self.summary()["per_class"]

    def slice(self, query: str) -> Metrics:
        """Return the metrics of the matching assets, as an evaluation of only those would give them.

        Args:
            query: Look only at the assets that matched this query when they were frozen.
        """
        return self.summary(query)["metrics"]

    def summary(self, query: str = "") -> Slice:
        """Return the number of matching `assets`, with their `metrics` and `per_class`.

        Args:
            query: Look only at the assets that matched this query when they were frozen.
        """
        return self._ask("slice", query=query)

    def by(self, field: str, query: str = "") -> dict[Any, Metrics]:
        """Return the metrics for each value of a field, such as `"weather"` or `"object.label"`.

        Numbers and dates with many values are cut into ranges, such as `"20 to 40"`. None has the assets without a
        value. Beyond the 1,000 commonest values, a warning says how many are left out.

        Args:
            field: The field as a query spells it, such as `"weather"` or `"camera.lens"`.
            query: Look only at the assets that matched this query when they were frozen.
        """
        found = self._ask("by", field=field, query=query)
        if found["left_out"]:
            message = f"{field} has {found['left_out']:,} rarer values, which are left out. Ask for those with slice."
            warnings.warn(SceneBoxWarning(message), stacklevel=2)
        values = [group["value"] for group in found["groups"]]
        if len(set(values)) < len(values):  # Python takes True for 1, and a field may hold both.
            values = [json.dumps(value) for value in values]
        return {value: group["metrics"] for value, group in zip(values, found["groups"], strict=True)}

    def weak_slices(self, limit: int = 10, query: str = "") -> list[WeakSlice]:
        """Return the slices that do worse than chance explains, the worst first. All fields are tried.

        Each has its number of `assets`, their `metrics`, the `field` and `value`, and a `query` for those assets.
        `condition` is the same query for the whole project, which finds more data of that kind.

        Args:
            limit: The maximum number of results.
            query: Look only at the assets that matched this query when they were frozen.
        """
        return self._ask("weak-slices", limit=limit, query=query)["slices"]

    def confusion(self, query: str = "", confidence: float | None = None) -> Confusion:
        """Return the confusion matrix, of the predictions with at least this confidence.

        `matrix[actual][predicted]` follows `classes`. Its last row has the predictions without a label, and its last
        column the labels without a prediction. `cells` lists the same counts by name, without the zeros.

        Args:
            query: Look only at the assets that matched this query when they were frozen.
            confidence: Leave out the predictions below this.
        """
        found = self._ask("confusion", query=query, confidence=confidence)
        indexes = {name: index for index, name in enumerate([*found["classes"], None])}
        matrix = [[0] * len(indexes) for _ in indexes]
        for cell in found["cells"]:
            matrix[indexes[cell["actual"]]][indexes[cell["predicted"]]] = cell["count"]
        return found | {"matrix": matrix}

    def curves(self, query: str = "", label: str | None = None) -> Curves:
        """Return two curves at IoU 0.5, of one class or of all, and the `best_confidence` by F1.

        `precision_recall` has lists of `recall` and `precision`. `confidence` has a list of thresholds under that
        name, with the `precision`, `recall`, `F1`, `tp`, `fp` and `fn` at each.

        Args:
            query: Look only at the assets that matched this query when they were frozen.
            label: One class. By default all count.
        """
        return self._ask("curves", query=query, label=label)

    def error_types(self, query: str = "", confidence: float | None = None, label: str | None = None) -> dict[str, int]:
        """Count the errors of `class`, `place`, `duplicate` and `background`, and the labels that were `missed`.

        Args:
            query: Look only at the assets that matched this query when they were frozen.
            confidence: Leave out the predictions below this.
            label: One class. By default all count.
        """
        return self._ask("error-types", query=query, confidence=confidence, label=label)

    def query(
        self,
        outcome: str | None = None,
        label: str | None = None,
        error: str | None = None,
        confidence: float | None = None,
    ) -> str:
        """Return query text for some of the objects, which any call that takes a query accepts.

        Args:
            outcome: `"tp"`, `"fp"` or `"fn"`, at IoU 0.5. By default, all three.
            label: One class.
            error: One of the `error_types`.
            confidence: Leave out the predictions below it. The labels that only they found are then `"fn"`.
        """
        if label is not None and str(label) not in self.classes:
            names = difflib.get_close_matches(str(label), self.classes) or self.classes
            raise InvalidInput(f"The evaluation {self.name!r} has no class {label!r}. It has: {name_some(names)}.")
        return objects_query(self.name, outcome, label, error, confidence)

    def compare(self, other: "Evaluation | str", query: str = "") -> Comparison:
        """Return by how much this evaluation is better than a baseline, on the assets that both have.

        Each entry of `metrics` and `per_class` has this evaluation's `value`, the `baseline`, their `difference`, and
        its 95% interval from `low` to `high`. `fixed` is a query for the labels that only the baseline missed, and
        `broke` for those that only it found. `new_false_alarms` and `gone_false_alarms` are queries for the false
        alarms that only one side has, and `edited_labels` and `lost_labels` for the labels that differ.

        Args:
            other: The baseline, or its name.
            query: Compare only on these assets.
        """
        baseline = other if isinstance(other, Evaluation) else _find(self._transport, other)
        found = self._ask("compare", baseline=baseline.id, query=query)
        if others := found["only_here"] + found["only_baseline"]:
            message = f"They are compared on the {found['assets']:,} assets that both have, and not on {others:,} more."
            warnings.warn(SceneBoxWarning(message), stacklevel=2)
        if found["changed_labels"]:
            message = f"{found['changed_labels']:,} labels differ between the two, which moves the figures too."
            warnings.warn(SceneBoxWarning(message), stacklevel=2)
        return found

    def _ask(self, question: str, **request: Any) -> Any:
        return self._transport.call("POST", f"evaluations/{self.id}/{question}/", request)


class EvaluationCalls:
    """The methods of `SceneEngineClient` that evaluate a model's predictions."""

    _transport: Transport

    def evaluate(
        self,
        set_id: str,
        predictions: str,
        ground_truth: str = GROUND_TRUTH,
        task: str = "detection",
        name: str | None = None,
        class_map: Mapping[str, str | None] | None = None,
        sigmas: Sequence[float] | None = None,
        ignore_unlabelled: bool = False,
    ) -> Evaluation:
        """Freeze a set's labels, predictions and metadata, and score the predictions. It makes no version.

        A `SceneBoxWarning` names whatever was left out, and assets that the model's run has trained on.

        Args:
            set_id: A set, or a version. A version gives the labels and metadata, and the predictions if it has them.
            predictions: The label source to score.
            ground_truth: The label source to score it against.
            task: `"detection"`, `"instances"`, `"keypoints"`, `"semantic"` or `"classification"`.
            name: A name that no other evaluation has. The default is like `"detector-3 on val"`.
            class_map: The labels' name for each predicted class that has another. None leaves a class out.
            sigmas: For keypoints, each one's tolerance in COCO's OKS. The default is COCO's, for 17 of them.
            ignore_unlabelled: For semantic masks, leave out the pixels without a label. They are background otherwise.
        """
        request = {
            "set_id": set_id,
            "predictions": predictions,
            "ground_truth": ground_truth,
            "task": task,
            "name": name,
            "class_map": class_map,
            "sigmas": sigmas,
            "ignore_unlabelled": ignore_unlabelled,
        }
        wait_for_records(self._transport)  # The check against the training data needs this process's last records.
        evaluation_id = run_job(self._transport, "evaluations/", request)["result"]["id"]
        evaluation = Evaluation(self._transport, self._transport.call("GET", f"evaluations/{evaluation_id}/"))
        for message in evaluation.warnings:
            warnings.warn(SceneBoxWarning(message), stacklevel=2)
        return evaluation

    def evaluations(self) -> list[Evaluation]:
        """Return the project's evaluations, oldest first."""
        return [Evaluation(self._transport, details) for details in self._transport.pages("evaluations/")]

    def evaluation(self, name: str) -> Evaluation:
        """Return the evaluation with this name, or raise `NotFound`.

        Args:
            name: The evaluation's name.
        """
        return _find(self._transport, name)

    def delete_evaluation(self, name: Evaluation | str) -> None:
        """Delete an evaluation, given as itself or by its name, for good. The labels and predictions stay.

        Args:
            name: The evaluation, or its name.
        """
        evaluation = name if isinstance(name, Evaluation) else self.evaluation(name)
        self._transport.call("DELETE", f"evaluations/{evaluation.id}/", repeatable=False)


def _find(transport: Transport, name: str) -> Evaluation:
    return Evaluation(transport, next(transport.pages("evaluations/", name=name)))
