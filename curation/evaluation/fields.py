"""The fields by which an evaluation is sliced: their frozen values, and the query text for a group of those."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from curation.assets.fields import OWN_KEY
from curation.assets.models import Field
from curation.core.formatting import format_bin_edge, format_range, format_value
from curation.evaluation.frozen import FrozenCatalogue
from curation.query.columnar.encoding import Dictionary
from curation.query.field_values import FieldValues
from curation.query.language.fields import ATTRIBUTE, BUILT_IN, METADATA, FieldRef
from curation.query.language.filters import Filter
from curation.query.language.parser import parse_field
from curation.query.language.values import INSTANT_DIGITS, Key, Kind, from_key
from scenebox.errors import InvalidInput, QueryError

MAX_FIELDS = 200
"""Weak slices are looked for in this many of the commonest fields."""
_LABEL = FieldRef(BUILT_IN, ("label",), frozenset(["string"]))
_IDENTIFIERS = {f"{OWN_KEY}.{name}" for name in ("id", "uri", "path", "name", "sha256", "phash", "duplicate_group")}


def find_field(catalogue: FrozenCatalogue, name: str) -> FieldRef:
    """Return the field that `facets` knows by this name. `label` means `object.label`, unless metadata has it."""
    try:
        field = catalogue.get_field(name)
    except QueryError:
        if name != "label":
            raise
        return _LABEL
    if "object" in field.types:
        raise InvalidInput(f"{name} holds objects. Name one of the fields inside it.")
    return field


def list_fields(catalogue: FrozenCatalogue) -> dict[str, FieldRef]:
    """Return the fields that can tell groups of assets apart, by name and with the commonest first.

    Of the labels' attributes, only texts and booleans count. Numbers there are mostly sizes and a file's own ids.
    """
    fields = {}
    for entry in catalogue.snapshot.describe_fields([Field.Scope.METADATA, Field.Scope.ATTRIBUTE]):
        path, types = entry["path"], frozenset(entry["types"]) - {"null"}
        if entry["scope"] == METADATA and "object" not in types and path not in _IDENTIFIERS:
            fields[path] = FieldRef(METADATA, parse_field(path).keys, types)
        elif entry["scope"] == ATTRIBUTE and types <= {"string", "boolean"}:
            keys = parse_field(path).keys
            fields[get_name(FieldRef(ATTRIBUTE, keys))] = FieldRef(ATTRIBUTE, keys, types)
        if len(fields) == MAX_FIELDS:
            break
    return fields


def get_name(field: FieldRef) -> str:
    """Return the name by which `find_field` finds the field."""
    if not field.is_object_field:
        return field.path
    return "object." + Filter(missing=True).text(field).removeprefix("not exists(").removesuffix(")")


def read_values(catalogue: FrozenCatalogue, field: FieldRef, ids: np.ndarray) -> FieldValues:
    """Return a field's values, with rows that index the ascending `ids` of all scored assets.

    A field of annotations is read from the labels alone. Values that a query cannot tell apart count as one.
    """
    rows, codes = [], []
    values: list[Any] = []
    codes_by_key: dict[Key, int] = {}
    for layer in catalogue.snapshot.state.layers:
        column = layer.segment.get_column(field)
        cells = column.asset_cells
        if field.is_object_field:
            cells = layer.segment.get_objects_except(catalogue.get_prediction_sources()).get_asset_cells(field, column)
        own_rows, own_codes = cells.get_pairs()
        is_used = np.bincount(own_codes, minlength=len(column.dictionary)).tolist()
        shared_codes = np.zeros(len(column.dictionary), np.int64)
        for own_code, (kind, payload) in enumerate(_iterate_keys(column.dictionary), start=1):
            if is_used[own_code]:
                key = (kind, payload[:INSTANT_DIGITS] if kind == Kind.DATE else payload)
                shared_codes[own_code] = code = codes_by_key.setdefault(key, len(values))
                if code == len(values):
                    values.append(from_key((kind, payload)))
        rows.append(ids.searchsorted(layer.segment.rows.ids).take(own_rows))
        codes.append(shared_codes.take(own_codes))
    # A list may hold two spellings of one date, which must not count twice.
    pairs = np.unique(np.concatenate(rows) << 32 | np.concatenate(codes))
    return FieldValues(pairs >> 32, pairs & 0xFFFF_FFFF, values)


def _iterate_keys(dictionary: Dictionary) -> Iterator[Key]:
    """Yield the key of each code, from 1 on."""
    for kind in sorted(dictionary.payloads):
        yield from ((kind, payload) for payload in dictionary.payloads[kind].to_pylist())


def describe_condition(field: FieldRef, condition: dict[str, Any]) -> dict[str, Any]:
    """Return the `value`, a `title` and the `query` text for one of the engine's groups of a field's values."""
    if "value" in condition:
        value, chosen = condition["value"], Filter((condition["value"],))
        title = format_value(value)
    elif condition.get("missing"):
        value, chosen, title = None, Filter(missing=True), "no value"
    else:
        chosen = Filter.between(condition["start"], condition["end"])
        value = title = _describe_range(condition["start"], condition["end"])
    query = chosen.text(field)
    if field.is_object_field:
        query = f"not object({query.removeprefix('not ')})" if chosen.missing else f"object({query})"
    return {"value": value, "title": title, "query": query}


def _describe_range(start: Any, end: Any) -> str:
    if start is None:
        return f"below {format_bin_edge(end)}"
    return f"from {format_bin_edge(start)}" if end is None else format_range(start, end)
