"""The forms of the labeling pages. A field that the API also has takes its rule from the API's serializer.

The switches that act at a vendor avoid the checkbox widget, which would read any unknown text as true.
"""

from typing import Any

from django import forms

from curation.core.forms import ApiField, PageForm
from curation.labeling.progress import COUNTS
from curation.labeling.schemas import SHAPE_TYPES
from curation.labeling.serializers import (
    CancelSerializer,
    LabelSchemaSerializer,
    NewAccountSerializer,
    NewRoundSerializer,
    ReviewSerializer,
    RoundChangeSerializer,
)


class AccountChoiceForm(PageForm):
    """Reads which account a dialog is about, and whether to delete it. A blank name means a new account."""

    account = forms.CharField(required=False)
    remove = forms.BooleanField(required=False)


class AccountForm(PageForm):
    name = ApiField(NewAccountSerializer, "name")
    vendor = ApiField(NewAccountSerializer, "vendor", required=False)
    url = ApiField(NewAccountSerializer, "url", initial="", label="URL")
    secret = ApiField(NewAccountSerializer, "secret", label="API key")
    organization = ApiField(NewAccountSerializer, "organization", initial="")
    public_url = ApiField(NewAccountSerializer, "public_url", initial="", label="SceneBox's URL")
    webhook_secret = ApiField(NewAccountSerializer, "webhook_secret")


class SchemaChoiceForm(PageForm):
    """Reads which schema a dialog is about, and whether to delete it. A blank name means a new schema."""

    schema = forms.CharField(required=False)
    remove = forms.BooleanField(required=False)


class SchemaForm(PageForm):
    """Reads a schema's name, and the texts that `parse_schema_text` takes."""

    name = ApiField(LabelSchemaSerializer, "name")
    attributes = forms.CharField(required=False)
    instructions = ApiField(LabelSchemaSerializer, "instructions")

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        for kind, title in SHAPE_TYPES.items():
            self.fields[kind] = forms.CharField(label=title, required=False)


class SendForm(PageForm):
    account = ApiField(NewRoundSerializer, "account")
    schema = ApiField(NewRoundSerializer, "schema")
    prelabels = ApiField(NewRoundSerializer, "prelabels", initial="", label="Pre-labels")
    target = ApiField(NewRoundSerializer, "target", required=True)
    include_abandoned = ApiField(NewRoundSerializer, "include_abandoned", widget=forms.HiddenInput)


class ItemFilterForm(PageForm):
    only = forms.ChoiceField(choices=[(name, name) for name in COUNTS], required=False, initial="total")


class CancelForm(PageForm):
    force = ApiField(CancelSerializer, "force", widget=forms.HiddenInput)


class RevokeLinksForm(PageForm):
    revoked = ApiField(RoundChangeSerializer, "links_revoked", widget=forms.HiddenInput)


class DecisionForm(PageForm):
    """Reads a verdict on one item. `seen` is the `ReviewCase.token` of what the page showed."""

    verdict = ApiField(ReviewSerializer, "verdict")
    comment = ApiField(ReviewSerializer, "comment", initial="")
    seen = forms.CharField(required=False)
