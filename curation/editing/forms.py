"""The forms that edit tags, fields, single annotations and classes."""

from typing import Any

from django import forms

from curation.accounts.models import Project
from curation.core.forms import ListField, PageForm, QueryField
from curation.core.parsing import VALUE_KINDS, parse_value
from curation.editing.objects import ObjectEdit, build_attribute_edit, build_object_tag_edit, build_relabel_edit
from curation.editing.services import Edit, field_edit, parse_user_field, tag_edit
from curation.formats.annotations import MAX_NAME_CHARACTERS, normalize_label
from curation.query.language.fields import Catalogue
from curation.query.language.tree import Path
from scenebox.constants import GROUND_TRUTH


class TagSelectionForm(PageForm):
    """Adds or removes comma-separated tags. The result is under `edit`."""

    tags = forms.CharField(required=False)
    remove = forms.BooleanField(required=False)

    def validated_data(self) -> dict[str, Any]:
        data = super().validated_data()
        return {"edit": tag_edit(data["tags"], data["remove"])}


class TagAssetForm(PageForm):
    """Adds comma-separated tags, or removes the one tag in `remove`. The result is under `edit`."""

    tags = forms.CharField(required=False)
    # A tag that came through the API may hold commas, so this one is taken exactly as it is.
    remove = forms.CharField(required=False, strip=False)

    def validated_data(self) -> dict[str, Any]:
        data = super().validated_data()
        return {"edit": Edit("untag", [data["remove"]]) if "remove" in self.data else tag_edit(data["tags"])}


class FieldForm(PageForm):
    """Sets or removes one field. The result is under `edit`."""

    field = forms.CharField(required=False)
    value = forms.CharField(required=False, strip=False)
    kind = forms.ChoiceField(label="Type", choices=VALUE_KINDS, required=False, initial="auto")
    remove = forms.BooleanField(required=False)
    in_object = False

    def __init__(self, *arguments: Any, project: Project) -> None:
        super().__init__(*arguments)
        self._project = project

    def validated_data(self) -> dict[str, Any]:
        data = super().validated_data()
        if data["remove"]:
            return {"edit": self.build_edit(data["field"], None, remove=True)}
        value = parse_value(data["value"], data["kind"], self._existing_types(data["field"]))
        return {"edit": self.build_edit(data["field"], value, remove=False)}

    def build_edit(self, name: str, value: Any, remove: bool) -> Edit | ObjectEdit:
        return (build_attribute_edit if self.in_object else field_edit)(name, value, remove)

    def _existing_types(self, name: str) -> set[str]:
        field = Catalogue(self._project).field(Path(parse_user_field(name), 0), self.in_object)
        return {*field.types, "list"} if field.list_depth else set(field.types)


class AttributeForm(FieldForm):
    """Sets or removes one attribute of objects."""

    in_object = True


class TagObjectsForm(TagSelectionForm):
    def validated_data(self) -> dict[str, Any]:
        edit = super().validated_data()["edit"]
        return {"edit": build_object_tag_edit(edit.names, remove=edit.action == "untag")}


class RelabelForm(PageForm):
    label = forms.CharField(label="New class")

    def validated_data(self) -> dict[str, Any]:
        return {"edit": build_relabel_edit(super().validated_data()["label"])}


class FieldConfirmationForm(PageForm):
    """Says whether the user meant to add a field, and whether they have agreed to lose values."""

    is_new = forms.BooleanField(required=False)
    confirmed = forms.BooleanField(required=False)
    seen = forms.CharField(required=False)

    def clean_seen(self) -> Any:
        """Return the text that the viewer showed of the value, or None. It comes as JSON, since it may be empty."""
        return parse_value(self.cleaned_data["seen"] or "null", "json")


class ClassListForm(PageForm):
    """Chooses a label source, the assets on which it is counted, and a text that the classes' names contain."""

    label_source = forms.CharField(required=False, strip=False, initial=GROUND_TRUTH)
    q = QueryField()
    name = forms.CharField(required=False, max_length=MAX_NAME_CHARACTERS)


class RenameClassesForm(ClassListForm):
    """Gives the classes in `labels` one `name`. `count` is the number of their annotations that the user was told."""

    labels = ListField(label="Classes", required=True, error_messages={"required": "Choose at least one."})
    count = forms.IntegerField(required=False, min_value=0)

    def clean_name(self) -> str:
        return normalize_label(self.cleaned_data["name"])
