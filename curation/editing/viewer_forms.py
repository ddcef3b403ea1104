"""The forms of the viewer's edits of single annotations."""

from typing import Any

from django import forms

from curation.browse.viewer import BOX_FIELDS, GEOMETRY_KEYS
from curation.core.forms import MAX_SAFE_INTEGER, PageForm
from curation.core.parsing import VALUE_KINDS, parse_number, parse_value
from curation.editing.viewer_edits import AttributeEdit
from curation.formats.annotations import MAX_NAME_CHARACTERS
from scenebox.constants import GROUND_TRUTH

_ID_CHARACTERS = 20
_MAX_FRAME = 2**31 - 1


class ObjectField(forms.CharField):
    """Holds a JSON object, whose keys may be those of `types`. It is None if it is left blank."""

    def __init__(self, types: dict[str, Any]) -> None:
        super().__init__(required=False)
        self._types = types

    def clean(self, value: Any) -> dict[str, Any] | None:
        if not (text := super().clean(value)):
            return None
        parsed = parse_value(text, "json")
        if isinstance(parsed, dict) and all(isinstance(parsed[key], self._types.get(key, ())) for key in parsed):
            return parsed
        raise forms.ValidationError(f"It must be an object with any of {', '.join(self._types)}.")


class EditForm(PageForm):
    """Reads an edit's random `key`, its `age` in seconds, the picture's `digest`, and what was shown."""

    key = forms.UUIDField()
    age = forms.IntegerField(required=False)
    digest = forms.CharField(required=False)
    seen = ObjectField({"label": str, "geometry": dict, "attributes": dict})

    def clean_seen(self) -> dict[str, Any]:
        seen = self.cleaned_data["seen"] or {}
        if not all(isinstance(text, str) for text in seen.get("attributes", {}).values()):
            raise forms.ValidationError("Attributes must be given as the text that was shown.")
        return seen


class NewLabelForm(EditForm):
    """Reads where a new label goes. Its id, which is under `new_id`, is the start of the edit's key."""

    label_source = forms.CharField(required=False, strip=False, initial=GROUND_TRUTH)

    def validated_data(self) -> dict[str, Any]:
        data = super().validated_data()
        return data | {"new_id": data["key"].hex[:_ID_CHARACTERS]}


class AddForm(NewLabelForm):
    label = forms.CharField()
    geometry = ObjectField(dict.fromkeys(GEOMETRY_KEYS, list | dict))
    frame = forms.IntegerField(required=False, min_value=0, max_value=_MAX_FRAME)


class ChangeForm(EditForm):
    """Reads a new label, new geometry, or one attribute in `field`. What is not given is None."""

    label = forms.CharField(required=False)
    geometry = ObjectField(dict.fromkeys(GEOMETRY_KEYS, list | dict))
    field = forms.CharField(label="Attribute", required=False, strip=False, max_length=MAX_NAME_CHARACTERS)
    value = forms.CharField(required=False, strip=False)
    kind = forms.ChoiceField(label="Type", choices=VALUE_KINDS, required=False, initial="auto")
    remove = forms.BooleanField(required=False)

    def validated_data(self) -> dict[str, Any]:
        data = super().validated_data()
        attribute = AttributeEdit(data["field"], None if data["remove"] else data["value"], data["kind"])
        return data | {
            "label": data["label"] if "label" in self.data else None,
            "attribute": attribute if "field" in self.data else None,
        }


class AnnotationForm(PageForm):
    """Corrects or deletes an annotation. `bbox` is None unless the form holds a box."""

    label = forms.CharField(required=False)
    x = forms.CharField(required=False)
    y = forms.CharField(required=False)
    width = forms.CharField(required=False)
    height = forms.CharField(required=False)
    remove = forms.BooleanField(required=False)

    def validated_data(self) -> dict[str, Any]:
        data = super().validated_data()
        has_box = "x" in self.data and not data["remove"]
        return data | {"bbox": [parse_number(data[name]) for name in BOX_FIELDS] if has_box else None}


class RestoreAnnotationForm(PageForm):
    """Carries a deleted annotation as JSON, and the index that it had."""

    annotation = forms.CharField()
    place = forms.IntegerField(required=False, initial=0, min_value=0, max_value=MAX_SAFE_INTEGER)

    def clean_annotation(self) -> Any:
        return parse_value(self.cleaned_data["annotation"], "json")
