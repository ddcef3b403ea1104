"""The forms of the pages for duplicates, similarity search and the map. On each, `q` is the grid's filter."""

from typing import Any

import numpy as np
from django import forms

from curation.browse.forms import QueryForm
from curation.core.forms import MAX_SAFE_INTEGER, ApiField, PageNumberForm
from curation.enrichment.serializers import (
    ComputeSerializer,
    DiverseSerializer,
    EnrichSerializer,
    InSpaceSerializer,
    KeepBestSerializer,
    VectorsSerializer,
)
from scenebox.errors import InvalidInput

RESULT_LIMITS = (24, 60, 120, 300)
_DEFAULT_RESULT_LIMIT = 60
_MAX_CORNERS = 500
_MAX_COORDINATE = 1e6


class DuplicatesForm(QueryForm, PageNumberForm):
    """Reads the filter, and which page of its duplicate groups to show."""


class EnrichForm(QueryForm):
    enricher = ApiField(EnrichSerializer, "enrichers")
    force = ApiField(EnrichSerializer, "force")


class KeepBestForm(QueryForm):
    name = ApiField(KeepBestSerializer, "name")
    keep = forms.CharField(required=False)

    def clean_keep(self) -> list[str]:
        return self.cleaned_data["keep"].split()


class SpaceForm(QueryForm):
    """Reads the filter and the name of the embeddings, which may be left out."""

    embeddings = ApiField(InSpaceSerializer, "embeddings")


class SimilarForm(SpaceForm):
    """Reads what to search for: a `text`, or else the id of an example in `like`."""

    text = forms.CharField(required=False)
    like = forms.CharField(label="Example", required=False)
    limit = forms.IntegerField(required=False, initial=_DEFAULT_RESULT_LIMIT, min_value=1, max_value=max(RESULT_LIMITS))


class ComputeForm(QueryForm):
    model = ApiField(ComputeSerializer, "model")


class UploadForm(QueryForm):
    name = ApiField(VectorsSerializer, "name")
    file = forms.FileField(error_messages={"required": "Choose a file."})


class PickDiverseForm(SpaceForm):
    name = ApiField(DiverseSerializer, "name")
    count = ApiField(DiverseSerializer, "count", label="How many")


class MapForm(SpaceForm):
    colour = forms.CharField(required=False, strip=False)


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
