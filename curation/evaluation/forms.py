"""The input of the Models page, of an evaluation's page and of the queue of label errors."""

from typing import Any

from django import forms

from curation.core.forms import MAX_SAFE_INTEGER, ApiField, ListField, PageForm, QueryField
from curation.evaluation import engine
from curation.evaluation.links import SUBJECTS
from curation.evaluation.serializers import EvaluateSerializer
from scenebox.errors import InvalidInput


class _IdField(forms.IntegerField):
    def __init__(self, **options: Any) -> None:
        super().__init__(required=False, min_value=1, max_value=MAX_SAFE_INTEGER, **options)


class _NameField(forms.CharField):
    """Holds the name of a class or field as it is, or None if it is blank."""

    def __init__(self, **options: Any) -> None:
        super().__init__(required=False, strip=False, empty_value=None, **options)


def _build_choice_field(values: tuple[str, ...], **options: Any) -> forms.ChoiceField:
    return forms.ChoiceField(choices={value: value for value in values}, **options)


class ClassMapForm(PageForm):
    """Reads what is to be evaluated, and the rows of its `class_map`. A row without a label keeps its class's name."""

    set_id = ApiField(EvaluateSerializer, "set_id", label="Set")
    predictions = ApiField(EvaluateSerializer, "predictions")
    ground_truth = ApiField(EvaluateSerializer, "ground_truth")
    predicted = ListField()
    mapped = forms.Field(required=False, widget=forms.MultipleHiddenInput)
    dropped = ListField()

    def validated_data(self) -> dict[str, Any]:
        data = super().validated_data()
        names, labels, dropped = data.pop("predicted"), data.pop("mapped") or [], data.pop("dropped")
        if len(names) != len(labels):
            raise InvalidInput("Each predicted class needs one field for its label. Reload the page.")
        renamed = {name: label for name, label in zip(names, labels, strict=True) if label.strip()}
        return data | {"class_map": renamed | dict.fromkeys(dropped)}


class EvaluateDialogForm(PageForm):
    """Reads what the dialog starts with: the settings of an evaluation or a job, or a set or predictions."""

    again = _IdField()
    job = _IdField()
    set_id = forms.CharField(label="Set", required=False)
    predictions = _NameField()


class EvaluateForm(ClassMapForm):
    task = ApiField(EvaluateSerializer, "task")
    name = ApiField(EvaluateSerializer, "name")
    ignore_unlabelled = ApiField(EvaluateSerializer, "ignore_unlabelled")
    sigmas = forms.CharField(required=False)

    def clean_sigmas(self) -> list[float] | None:
        return ApiField(EvaluateSerializer, "sigmas").clean(self.cleaned_data["sigmas"].replace(",", " ").split())


class PollForm(PageForm):
    """Reads the jobs that were still running when the Models page was drawn."""

    active = ListField(_IdField())


class SliceForm(PageForm):
    q = QueryField()


class ThresholdForm(SliceForm):
    """Reads a class and a confidence. Without a confidence, every prediction counts."""

    label = _NameField(label="Class")
    confidence = forms.FloatField(required=False)


class ReportForm(ThresholdForm):
    """Reads the address of an evaluation's page, which its parts get too."""

    by = _NameField(label="Field")
    order = forms.CharField(required=False, initial="-labels")
    find = forms.CharField(label="Search", required=False, max_length=500)
    all_classes = forms.BooleanField(required=False)
    all_values = forms.BooleanField(required=False)
    whole_matrix = forms.BooleanField(required=False)


class GridLinkForm(ThresholdForm):
    """Reads which of an evaluation's figures was clicked."""

    show = _build_choice_field(SUBJECTS)
    actual = _NameField()
    predicted = _NameField()
    kind = _build_choice_field(engine.LABEL_ERROR_KINDS, required=False)
    figure = forms.CharField(required=False)
    baseline = _IdField()
    of_baseline = forms.BooleanField(required=False)
    as_assets = forms.BooleanField(required=False)


class ComparisonForm(SliceForm):
    """Reads two evaluations. Of two that were ticked in a list, and so come as `chosen`, the older is the baseline."""

    evaluation = _IdField()
    baseline = _IdField()
    chosen = ListField(_IdField())

    def validated_data(self) -> dict[str, Any]:
        data = super().validated_data()
        if chosen := sorted(set(data["chosen"])):
            if len(chosen) != 2:
                raise InvalidInput("Choose two evaluations to compare.")
            data["baseline"], data["evaluation"] = chosen
        return data


class QueueForm(SliceForm):
    """Reads a place in the queue: the error `at` a key, or else the first open one `after` a key or from the start."""

    kind = _build_choice_field(engine.LABEL_ERROR_KINDS, required=False)
    at = forms.CharField(required=False)
    after = forms.CharField(required=False)
    last = forms.CharField(required=False, help_text="The error that has just been decided on.")


class DecisionForm(QueueForm):
    key = forms.CharField()
    verdict = _build_choice_field(("accept", "dismiss", "reopen"))
