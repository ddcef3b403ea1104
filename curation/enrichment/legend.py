"""Colours the points of the map by the values of a field."""

from dataclasses import dataclass

import numpy as np

from curation.accounts.models import Project
from curation.browse.palette import Palette
from curation.core.formatting import format_value
from curation.query.engine import Unit
from curation.query.field_values import get_field, read_field_values, read_object_values
from curation.query.keys import Members
from curation.query.language.fields import BUILT_IN

_CATEGORY_COLOURS = ("#4269d0", "#e8930c", "#e5484d", "#30a46c", "#a463f2", "#12a5b8", "#e961b0", "#9c6b4e", "#8fb115")
_RAMP_COLOURS = ("#5b47b8", "#3d6fd1", "#1f9bc2", "#1fb58f", "#7cc242", "#d9b310", "#f07f1a")
_MAX_CLASSES = 100
_OTHER_COLOUR = "#8b93a1"
_MISSING_COLOUR = "#8b93a155"


@dataclass(frozen=True)
class LegendEntry:
    name: str
    colour: str
    count: int


@dataclass(frozen=True)
class Legend:
    """Holds the legend's entries, and for each point the index of its entry."""

    entries: list[LegendEntry]
    indices: np.ndarray


def build_legend(project: Project, field_name: str, members: Members, unit: Unit) -> Legend:
    """Give colours to the field's commonest values, or to ranges of a continuous one. "Other" and "Missing" come last.

    A point with several values takes the rarest that has a colour. Without a field, all points have one colour.
    Classes have the colours that they have on tiles.
    """
    if not field_name:
        return Legend([LegendEntry("", _CATEGORY_COLOURS[0], members.size)], np.zeros(members.size, int))
    field = get_field(project, field_name)
    if unit == "object":
        column = read_object_values(field, members)
    else:
        column = read_field_values(field, members.asset_ids, label_source=None)
    palette: tuple[str, ...]
    if column.is_continuous:
        palette = _RAMP_COLOURS
        column = column.binned(len(palette))
        codes = np.arange(len(column.values))
    else:
        palette = _CATEGORY_COLOURS
        value_counts = np.bincount(column.codes, minlength=len(column.values))
        codes = np.argsort(-value_counts, kind="stable")
        if field.scope == BUILT_IN and field.keys == ("label",):
            class_colours = Palette(project)
            palette = tuple(class_colours[column.values[code]] for code in codes[:_MAX_CLASSES])
    coloured_codes = codes[: len(palette)]

    other_index, missing_index = len(coloured_codes), len(coloured_codes) + 1
    indices = np.full(members.size, missing_index)
    indices[column.rows] = other_index
    for index, code in enumerate(coloured_codes):
        indices[column.rows[column.codes == code]] = index

    names = [*(format_value(column.values[code]) for code in coloured_codes), "Other", "Missing"]
    if field == get_field(project, "object.label"):
        class_colours = Palette(project)
        palette = tuple(class_colours[str(column.values[code])] for code in coloured_codes)
    colours = [*palette[: len(coloured_codes)], _OTHER_COLOUR, _MISSING_COLOUR]
    counts = np.bincount(indices, minlength=len(names)).tolist()
    return Legend([LegendEntry(*entry) for entry in zip(names, colours, counts, strict=True)], indices)
