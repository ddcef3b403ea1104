"""The forms of the dialogs that split, sample and combine sets, and that look for leaks."""

import re

from django import forms

from curation.core.forms import ApiField, PageForm
from curation.splits.serializers import (
    CombinationSerializer,
    GroupBySerializer,
    LeaksSerializer,
    SampleSerializer,
    SplitSerializer,
)
from curation.splits.splitting import MAX_PARTS
from scenebox.errors import InvalidInput

# A comma before a digit is a decimal comma, and so separates nothing.
_PART_SEPARATOR = re.compile(r"[;\n/]|,(?![0-9])")
_NAME_AND_RATIO = re.compile(r"(?P<name>.*[^\s:=])[\s:=]+(?P<ratio>[0-9]*[.,]?[0-9]+)\s*%?")
_ONLY_NUMBERS = re.compile(r"[0-9.,%\s/:;+–-]+")
_NUMBER_SEPARATOR = re.compile(r"[%\s/:;+–-]+|,(?![0-9])")
_USUAL_NAMES = ("train", "val", "test")
_EXAMPLES = "as in “80/20” or “train 70, val 15, test 15”"


def parse_ratios(text: str) -> dict[str, float]:
    """Return the ratio of each part from a text such as `80/20`, `train 80, val 20` or `train: 0.8; val: 0.2`."""
    text = text.replace("\ufeff", "")
    is_bare = _ONLY_NUMBERS.fullmatch(text) and not _has_numbers_as_names(text)
    ratios = _parse_named_ratios(_name_parts(text) if is_bare else text)
    if not 2 <= len(ratios) <= MAX_PARTS:
        raise InvalidInput(f"Give 2 to {MAX_PARTS} parts with their shares, {_EXAMPLES}.")
    return ratios


def _has_numbers_as_names(text: str) -> bool:
    """Return whether the text is like `2023 80, 2024 20`, whose parts are named after years or folds."""
    parts = [part.strip() for part in _PART_SEPARATOR.split(text) if part.strip()]
    return len(parts) > 1 and all(map(_NAME_AND_RATIO.fullmatch, parts))


def _name_parts(text: str) -> str:
    """Put the usual names in front of bare shares."""
    shares = list(filter(None, _NUMBER_SEPARATOR.split(text)))
    if len(shares) == 1:
        shares = shares[0].split(",")
    if len(shares) > len(_USUAL_NAMES):
        raise InvalidInput("With more than three parts, give each a name, as in “a 25, b 25, c 25, d 25”.")
    return "; ".join(f"{name} {share}" for name, share in zip(_USUAL_NAMES, shares, strict=False))


def _parse_named_ratios(text: str) -> dict[str, float]:
    ratios: dict[str, float] = {}
    for part in _PART_SEPARATOR.split(text):
        part = part.strip()
        if not part:
            continue
        match = _NAME_AND_RATIO.fullmatch(part)
        if not match or match["name"] in ratios:
            raise InvalidInput(f"Give each part once, with its share, {_EXAMPLES}, not “{part[:40]}”.")
        ratios[match["name"]] = float(match["ratio"].replace(",", "."))
    return ratios


class _GroupingForm(PageForm):
    # A hidden "false" precedes the checkbox, so that a request without this field gets the default.
    by_sequence = ApiField(GroupBySerializer, "by_sequence", widget=forms.TextInput)


class SplitForm(_GroupingForm):
    ratios = forms.CharField(label="Parts", max_length=2_000)
    group_by = ApiField(SplitSerializer, "group_by", label="Keep together")
    stratify_by = ApiField(SplitSerializer, "stratify_by")
    seed = ApiField(SplitSerializer, "seed")
    label_source = ApiField(SplitSerializer, "label_source")

    def clean_ratios(self) -> dict[str, float]:
        return parse_ratios(self.cleaned_data["ratios"])


class LeakReportForm(_GroupingForm):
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
