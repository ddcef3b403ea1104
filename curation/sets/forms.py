"""The forms of the pages for sets, and of the dialogs that put the grid's selection into a set."""

from typing import Any

from django import forms

from curation.browse.selection import GridSelection
from curation.core.forms import MAX_SAFE_INTEGER, ApiField, PageForm, QueryField
from curation.core.pages import ProjectRequest
from curation.query.language.filters import all_of
from curation.sets.lookup import members_query
from curation.sets.models import AssetSet
from curation.sets.serializers import CommitSerializer, NewSetSerializer, SetChangeSerializer
from curation.sets.services import Origin
from scenebox.constants import GROUND_TRUTH


class LabelSourcesForm(PageForm):
    """Reads the checkboxes of `sets/_label_sources.html`, and gives the chosen names as `label_sources`."""

    offers_label_sources = forms.BooleanField(required=False)
    label_source = ApiField(CommitSerializer, "label_sources", initial=[])

    def clean(self) -> dict[str, Any]:
        data = super().clean()
        checked = list(data.pop("label_source", []))
        # A project without labels offers no checkboxes, which differs from a user who has cleared them all.
        data["label_sources"] = checked if data.pop("offers_label_sources") else [GROUND_TRUTH]
        return data


class CommitForm(LabelSourcesForm):
    """Describes the version to commit."""

    message = ApiField(CommitSerializer, "message")


class SetListForm(PageForm):
    name = forms.CharField(label="Search", required=False)
    deleted = forms.BooleanField(required=False)


class SetPageForm(PageForm):
    """Reads the id of the job that the user has just started to commit the set."""

    commit = forms.IntegerField(required=False, min_value=1, max_value=MAX_SAFE_INTEGER)


class NewSetForm(PageForm):
    name = ApiField(NewSetSerializer, "name")
    kind = forms.ChoiceField(choices={"static": "Static", "live": "Live"}, required=False, initial="static")


class RenameForm(PageForm):
    name = ApiField(SetChangeSerializer, "name", required=True)


class SetQueryForm(PageForm):
    q = QueryField()


class LockForm(PageForm):
    locked = forms.TypedChoiceField(choices={"true": "Lock", "false": "Unlock"}, coerce=lambda text: text == "true")


class TargetSetForm(PageForm):
    """Reads the set that the grid's selection is added to or removed from."""

    set = forms.CharField()


def chosen_label_sources(request: ProjectRequest) -> list[str]:
    return request.validate(LabelSourcesForm)["label_sources"]


def get_origin(selection: GridSelection) -> Origin:
    """Return the origin of a set that is saved from the grid."""
    kind = AssetSet.OriginKind.GRID if selection.is_whole_query else AssetSet.OriginKind.SELECTION
    return Origin(kind, all_of(members_query(selection.version) if selection.version else "", selection.grid_query))
