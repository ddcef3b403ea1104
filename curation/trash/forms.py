"""The input of the pages that delete and restore."""

from typing import Any

from django import forms

from curation.core.forms import ApiField, PageForm
from curation.trash.serializers import ForceSerializer, LabelSourceNameSerializer


class LabelSourceForm(PageForm):
    name = ApiField(LabelSourceNameSerializer, "name", label="Label source")


class SchemaForm(PageForm):
    schema = forms.CharField(strip=False)


class ForceForm(PageForm):
    force = ApiField(ForceSerializer, "force")


class ProjectNameForm(ForceForm):
    """Confirms the deletion of a project by its typed name."""

    name = forms.CharField()

    def __init__(self, *arguments: Any, expected: str) -> None:
        super().__init__(*arguments)
        self._expected = expected

    def clean_name(self) -> str:
        if self.cleaned_data["name"] != self._expected:
            raise forms.ValidationError(f"Type “{self._expected}” to delete the project.")
        return self._expected
