"""The parameters of the pages for versions."""

from typing import Any

from django import forms

from curation.core.forms import ApiField, PageForm
from curation.versions.serializers import PairSerializer

CHANGE_TITLES = {
    "relabelled": "Relabelled",
    "added": "Added",
    "removed": "Removed",
    "metadata_changed": "Metadata changed",
    "media_changed": "File changed",
}


class ChangesForm(PageForm):
    """Reads the version to compare with, and the kind of change to show."""

    only = forms.ChoiceField(choices=CHANGE_TITLES, required=False)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # The parameter's name is a keyword in Python, so the field cannot be declared above.
        self.fields["from"] = ApiField(PairSerializer, "old", label="Compare with", required=False)


class PictureForm(PageForm):
    """Reads whether the full image is wanted, and `v`, which is the original's digest."""

    full = forms.BooleanField(required=False)
    v = forms.CharField(required=False)
