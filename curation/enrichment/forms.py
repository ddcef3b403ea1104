"""The forms of the panels for duplicates, similarity search and the map. On each, `q` is the grid's query."""

from typing import Any

import numpy as np
from django import forms

from curation.browse.forms import QueryForm
from curation.browse.serializers import ViewOptionsSerializer
from curation.core.forms import MAX_SAFE_INTEGER, ApiField, PageForm, QueryField
from curation.enrichment.serializers import (
    ComputeSerializer,
    DiverseSerializer,
    EnrichSerializer,
    InSpaceSerializer,
    KeepBestSerializer,
    VectorsSerializer,
)
from scenebox.errors import InvalidInput

_MAX_CORNERS = 500
_MAX_COORDINATE = 1e6


class PanelLinkForm(PageForm):
    """Reads the parameters that a link to a panel passes on to the grid."""

    q = QueryField()
    text = ApiField(ViewOptionsSerializer, "text")
    like = ApiField(ViewOptionsSerializer, "like", label="Example")
    limit = ApiField(ViewOptionsSerializer, "limit")
    embeddings = ApiField(ViewOptionsSerializer, "embeddings")
    colour = ApiField(ViewOptionsSerializer, "colour")


class ShownForm(PageForm):
    """Reads the query that matches exactly what the grid shows."""

    shown = QueryField()


class KeepBestDialogForm(ShownForm):
    """Also reads the query among whose matches the grid has found its duplicates."""

    within = QueryField()


class QueryImageForm(PageForm):
    file = forms.FileField(error_messages={"required": "Choose an image."})


class EnrichForm(QueryForm):
    enricher = ApiField(EnrichSerializer, "enrichers")
    force = ApiField(EnrichSerializer, "force")


class KeepBestForm(QueryForm):
    name = ApiField(KeepBestSerializer, "name")
    keep = forms.CharField(required=False)

    def clean_keep(self) -> list[str]:
        return self.cleaned_data["keep"].split()


class SpaceForm(QueryForm):
    """Reads the query, the name of the embeddings, which may be left out, and whether they are of objects."""

    embeddings = ApiField(InSpaceSerializer, "embeddings")
    unit = ApiField(InSpaceSerializer, "unit")


class ComputeForm(QueryForm):
    model = ApiField(ComputeSerializer, "model")
    unit = ApiField(ComputeSerializer, "unit")


class UploadForm(QueryForm):
    name = ApiField(VectorsSerializer, "name")
    unit = ApiField(VectorsSerializer, "unit")
    file = forms.FileField(error_messages={"required": "Choose a file."})


class PickDiverseForm(SpaceForm):
    name = ApiField(DiverseSerializer, "name")
    count = ApiField(DiverseSerializer, "count", label="How many")


class OutlineForm(SpaceForm):
    """Reads a lasso's `outline`, written as `x y x y …`, and adds it as the array `corners`.

    `stamp` identifies the map on which the outline was drawn.
    """

    stamp = forms.CharField(required=False)
    outline = forms.CharField(required=False)

    def validated_data(self) -> dict[str, Any]:
        data = super().validated_data()
        return data | {"corners": _parse_outline(data["outline"])}


class LassoForm(OutlineForm):
    grid = forms.BooleanField(required=False)


class SaveLassoForm(OutlineForm):
    """Reads the new set's name, and the number of assets that the user saw inside the outline."""

    name = forms.CharField()
    count = forms.IntegerField(min_value=0, max_value=MAX_SAFE_INTEGER)


def _parse_outline(text: str) -> np.ndarray:
    error = InvalidInput(f"An outline has 3 to {_MAX_CORNERS} corners.")
    numbers = text.split()
    if not 2 * 3 <= len(numbers) <= 2 * _MAX_CORNERS:
        raise error
    try:
        corners = np.array(numbers, float).reshape(-1, 2)
    except ValueError:
        raise error from None
    if not (np.abs(corners) < _MAX_COORDINATE).all():
        raise error
    return corners
