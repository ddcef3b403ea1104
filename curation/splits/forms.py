"""The forms of the dialogs that split, sample and combine sets, and that look for leaks."""

import re

from django import forms

from curation.core.forms import ApiField, PageForm
from curation.splits.serializers import CombinationSerializer, LeaksSerializer, SampleSerializer, SplitSerializer
from scenebox.errors import InvalidInput

# A comma before a digit is a decimal comma, and so separates nothing.
_PART_SEPARATOR = re.compile(r"[;\n/]|,(?![0-9])")
_NAME_AND_RATIO = re.compile(r"(?P<name>.*[^\s:=])[\s:=]+(?P<ratio>[0-9]*[.,]?[0-9]+)\s*%?")


def parse_ratios(text: str) -> dict[str, float]:
    """Return the ratio of each part from a text such as `train 80, val 20` or `train: 0.8; val: 0.2`."""
    ratios: dict[str, float] = {}
    for part in _PART_SEPARATOR.split(text.replace("\ufeff", "")):
        part = part.strip()
        if not part:
            continue
        match = _NAME_AND_RATIO.fullmatch(part)
        if not match or match["name"] in ratios:
            raise InvalidInput(f"Give each part once, with its share, as in “train 80, val 20”, not “{part[:40]}”.")
        ratios[match["name"]] = float(match["ratio"].replace(",", "."))
    return ratios


class SplitForm(PageForm):
    ratios = forms.CharField(label="Parts", max_length=2_000)
    group_by = ApiField(SplitSerializer, "group_by", label="Keep together")
    stratify_by = ApiField(SplitSerializer, "stratify_by")
    seed = ApiField(SplitSerializer, "seed")
    label_source = ApiField(SplitSerializer, "label_source")

    def clean_ratios(self) -> dict[str, float]:
        return parse_ratios(self.cleaned_data["ratios"])


class LeakReportForm(PageForm):
    """Reads the set from which assets may have leaked into the set in the page's address."""

    other = ApiField(LeaksSerializer, "first", label="From the set")
    group_by = ApiField(LeaksSerializer, "group_by")


class SampleForm(PageForm):
    name = ApiField(SampleSerializer, "name")
    count = ApiField(SampleSerializer, "count", label="How many")
    seed = ApiField(SampleSerializer, "seed")
    balance_by = ApiField(SampleSerializer, "balance_by")


class CombinationForm(PageForm):
    name = ApiField(CombinationSerializer, "name")
    operation = ApiField(CombinationSerializer, "operation")
    other = forms.CharField(label="The other set")
    live = ApiField(CombinationSerializer, "live")
