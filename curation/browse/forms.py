"""The parameters of the grid, its sidebar, its selection and the viewer."""

from typing import Any

from django import forms

from curation.assets.services import is_valid_id
from curation.browse.serializers import MAX_FACETS, MODES, ViewNameSerializer, ViewOptionsSerializer
from curation.browse.sidebar import MAX_VALUES_SHOWN, VALUES_SHOWN, FilterEdit, Listing
from curation.core.forms import MAX_SAFE_INTEGER, ApiField, ListField, PageForm, QueryField
from curation.formats.values import storable_text
from curation.query.serializers import CountRequestSerializer
from scenebox.errors import InvalidInput

MAX_SELECTED_IDS = 5_000
_MAX_SEARCH_CHARACTERS = 1_000


def _choices(*values: str) -> dict[str, str]:
    return {value: value for value in values}


class VersionForm(PageForm):
    """Reads the version that is shown instead of today's assets. It is empty if there is none."""

    version = ApiField(CountRequestSerializer, "version")


class EvaluationForm(VersionForm):
    """Reads the evaluation whose objects are shown instead of the annotations. It is empty if there is none."""

    evaluation = forms.CharField(required=False, strip=False)


class QueryForm(VersionForm):
    q = QueryField()


class CandidatesForm(QueryForm):
    """Reads the query, and the lasso and the kind of tiles that narrow it."""

    mode = forms.ChoiceField(choices=_choices(*MODES), required=False)
    lasso = ApiField(ViewOptionsSerializer, "lasso")


class ViewForm(CandidatesForm):
    """Reads the part of the grid's address that decides its results. `f` is None if the address names no fields."""

    sort = forms.CharField(required=False, strip=False)
    sensor = ApiField(ViewOptionsSerializer, "sensor")
    at = forms.IntegerField(label="Position", required=False, initial=0, min_value=0, max_value=MAX_SAFE_INTEGER)
    f = ListField(label="Fields")
    text = ApiField(ViewOptionsSerializer, "text")
    like = ApiField(ViewOptionsSerializer, "like", label="Example")
    image = ApiField(ViewOptionsSerializer, "image")
    limit = ApiField(ViewOptionsSerializer, "limit")
    embeddings = ApiField(ViewOptionsSerializer, "embeddings")
    duplicates = ApiField(ViewOptionsSerializer, "duplicates")
    panel = ApiField(ViewOptionsSerializer, "panel")
    colour = ApiField(ViewOptionsSerializer, "colour")

    def clean_f(self) -> tuple[str, ...] | None:
        if "f" not in self.data:
            return None
        fields = tuple(dict.fromkeys(self.cleaned_data["f"]))
        if len(fields) > MAX_FACETS:
            raise InvalidInput(f"The sidebar holds at most {MAX_FACETS} fields. Remove one first.")
        return fields


class ViewNameForm(PageForm):
    name = ApiField(ViewNameSerializer, "name")


class SaveViewForm(ViewNameForm, ViewForm):
    """Reads a name and the grid's address. `options` has the parameters that are set, but for `q` and `version`."""

    replace = forms.BooleanField(required=False)
    size = ApiField(ViewOptionsSerializer, "size")
    plain = ApiField(ViewOptionsSerializer, "plain")

    def validated_data(self) -> dict[str, Any]:
        data = super().validated_data()
        options = {name: data[name] for name in ViewOptionsSerializer().get_fields() if data[name]}
        if data["f"] is not None:
            options["f"] = list(data["f"])
        return data | {"version": data["version"] or "", "options": options}


class CursorForm(PageForm):
    cursor = forms.CharField(required=False)


class FilterEditForm(PageForm):
    """Reads a click in the sidebar. `edit` is a `FilterEdit`, or None if the request holds no click."""

    edit = forms.ChoiceField(
        choices=_choices("toggle", "exclude", "missing", "range", "clear", "predictions"), required=False
    )
    field = forms.CharField(required=False, strip=False)
    value = forms.CharField(required=False, strip=False)
    start = forms.CharField(required=False)
    end = forms.CharField(required=False)

    def validated_data(self) -> dict[str, Any]:
        data = super().validated_data()
        if not data["edit"]:
            return {"edit": None}
        return {"edit": FilterEdit(data["edit"], data["field"], data["value"], data["start"], data["end"])}


class FacetValuesForm(CandidatesForm):
    field = forms.CharField(required=False, strip=False)
    containing = forms.CharField(label="Search", required=False, max_length=_MAX_SEARCH_CHARACTERS)
    limit = forms.IntegerField(required=False, initial=VALUES_SHOWN, min_value=1, max_value=MAX_VALUES_SHOWN)


class ListingsForm(PageForm):
    """Reads the lists of values that have been expanded or searched. Each is given as a field, a limit and a text."""

    lists = forms.JSONField(required=False)

    def clean_lists(self) -> dict[str, Listing]:
        listings = {}
        entries = self.cleaned_data["lists"] or []
        for entry in entries if isinstance(entries, list) else [None]:
            match entry:
                case [str(name), int(limit), str(text)] if 0 < limit <= MAX_VALUES_SHOWN:
                    listings[name] = Listing(int(limit), storable_text(text[:_MAX_SEARCH_CHARACTERS]).strip())
                case _:
                    raise InvalidInput(f"Each list needs a field, a limit of at most {MAX_VALUES_SHOWN}, and a text.")
        return listings


class FieldPickerForm(EvaluationForm):
    typed = forms.CharField(label="Search", required=False, max_length=500)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # The parameter's name is a keyword in Python, so the field cannot be declared above.
        self.fields["for"] = forms.ChoiceField(choices=_choices("sort", "sidebar"), required=False)


class _TileIdsForm(PageForm):
    """Reads lists of tiles' ids. By `unit`, they are assets' ids, `ASSET:ANNOTATION`, or the keys of `frames.py`."""

    unit = forms.ChoiceField(choices=_choices("asset", "object", "frame", "sequence"), required=False, initial="asset")

    def split_ids(self, name: str) -> list[str]:
        ids, unit = self.cleaned_data[name].split(), self.cleaned_data.get("unit") or "asset"
        if len(ids) > MAX_SELECTED_IDS:
            raise InvalidInput(f"At most {MAX_SELECTED_IDS:,} {unit}s can be picked one by one. Use a query for more.")
        if unit == "asset" and not all(map(is_valid_id, ids)):
            raise InvalidInput("The selection is damaged. Clear it, and select again.")
        return ids


class SelectionForm(QueryForm, _TileIdsForm):
    """Reads the grid's selection. `ids` are the selected ones or, with `all`, the exceptions to which `also` adds."""

    ids = forms.CharField(required=False)
    also = forms.CharField(required=False)
    all = forms.BooleanField(required=False)
    count = forms.IntegerField(required=False, min_value=0, max_value=MAX_SAFE_INTEGER)
    objects = forms.IntegerField(required=False, min_value=0, max_value=MAX_SAFE_INTEGER)

    def clean_ids(self) -> list[str]:
        return self.split_ids("ids")

    def clean_also(self) -> list[str]:
        return self.split_ids("also")


class SelectionStatusForm(_TileIdsForm):
    shown = QueryField()
    tiles = forms.CharField(required=False)

    def clean_tiles(self) -> list[str]:
        return self.split_ids("tiles")


class NeighbourForm(_TileIdsForm):
    """Reads the id of the tile from which the viewer steps, and the direction."""

    unit = forms.ChoiceField(choices=_choices("asset", "object"), required=False, initial="asset")
    tile = forms.CharField()
    backward = forms.BooleanField(required=False)

    def clean_tile(self) -> list[str]:
        return self.split_ids("tile")[:1]


class PreviewForm(PageForm):
    """Reads `v`, which holds the original's digest so that another file has another address."""

    v = forms.CharField(required=False)


class PlaybackForm(PageForm):
    job = forms.IntegerField(required=False, min_value=1, max_value=MAX_SAFE_INTEGER)
