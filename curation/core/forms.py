"""The base of every page's form, and the fields that let a form use the API's rules."""

from typing import Any

from django import forms
from django.utils.text import capfirst
from rest_framework import exceptions, serializers

from scenebox.errors import InvalidInput

MAX_SAFE_INTEGER = 2**53
"""Larger whole numbers lose digits in JavaScript."""


class PageForm(forms.Form):
    """Validates the input of a page. An optional field that is left blank takes its `initial` value."""

    def validated_data(self) -> dict[str, Any]:
        """Return the cleaned values, or raise `InvalidInput` with a message that names each wrong field."""
        if not self.is_valid():
            problems = {name: " ".join(map(str, messages)) for name, messages in self.errors.items()}
            message = " ".join(self._describe_problem(name, problem) for name, problem in problems.items())
            raise InvalidInput(message, {"fields": problems})
        return self.cleaned_data

    def clean(self) -> dict[str, Any]:
        for name, value in self.cleaned_data.items():
            if value in (None, "") and name in self.fields and self.fields[name].initial is not None:
                self.cleaned_data[name] = self.fields[name].initial
        return self.cleaned_data

    def _describe_problem(self, name: str, problem: str) -> str:
        return f"{capfirst(self[name].label)}: {problem}" if name in self.fields else problem


class QueryField(forms.CharField):
    """Holds the text of a query. It is not trimmed, so that error positions match what was typed."""

    def __init__(self, *, label: str = "Query", required: bool = False, **options: Any) -> None:
        super().__init__(label=label, required=required, strip=False, **options)


class ListField(forms.Field):
    """Holds the values of a parameter that may be repeated, without the blank ones. `child` validates each."""

    widget = forms.MultipleHiddenInput

    def __init__(self, child: forms.Field | None = None, *, required: bool = False, **options: Any) -> None:
        super().__init__(required=required, **options)
        self.child = child or forms.CharField(strip=False)

    def to_python(self, value: Any) -> list[Any]:
        return [self.child.clean(item) for item in value or [] if item]


class ApiField(forms.Field):
    """Validates a value with a field of one of the API's serializers, so that the rule is written once.

    A blank value takes the serializer's default. With `required=False`, it is None where there is no default.
    """

    def __init__(self, serializer_class: type[serializers.Serializer], name: str, **options: Any) -> None:
        self.api_field = serializer_class().fields[name]
        if isinstance(self.api_field, serializers.ListField):
            options.setdefault("widget", forms.MultipleHiddenInput)
        elif isinstance(self.api_field, serializers.BooleanField):
            options.setdefault("widget", forms.CheckboxInput)
        options.setdefault("required", self.api_field.required)
        super().__init__(**options)

    def clean(self, value: Any) -> Any:
        if isinstance(value, list):
            value = [item for item in value if item]
        if value in self.empty_values or self._is_only_spaces(value):
            self.validate(None)
            return self._default()
        try:
            return self.api_field.run_validation(value)
        except exceptions.ValidationError as error:
            raise forms.ValidationError(_messages(error.detail)) from None

    def _is_only_spaces(self, value: Any) -> bool:
        return isinstance(value, str) and value.isspace() and getattr(self.api_field, "trim_whitespace", True)

    def _default(self) -> Any:
        if self.initial is not None:
            return self.initial
        try:
            return self.api_field.get_default()
        except serializers.SkipField:
            return None


class PageNumberForm(PageForm):
    """Reads which page of a long list is wanted."""

    page = forms.IntegerField(required=False, initial=1, min_value=1, max_value=MAX_SAFE_INTEGER)


def _messages(detail: Any) -> list[str]:
    """Flatten a serializer's errors, which are nested for lists."""
    if isinstance(detail, dict):
        detail = list(detail.values())
    if isinstance(detail, list):
        return [message for inner in detail for message in _messages(inner)]
    return [str(detail)]
