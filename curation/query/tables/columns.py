"""Finds the fields that a table's columns hold, and names the columns that nobody has named."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from curation.assets.fields import MATRIX_PATHS, OWN_KEY, format_path
from curation.assets.models import Field
from curation.query.engine import Unit
from curation.query.language.fields import (
    ATTRIBUTE,
    BUILT_IN,
    METADATA,
    OUTCOME_FIELDS,
    Catalogue,
    FieldRef,
    get_object_fields,
)
from curation.query.language.parser import parse_field
from curation.query.language.tree import Path
from curation.query.versions import VersionCatalogue
from scenebox.errors import InvalidInput, QueryError

ID_COLUMN = f"{OWN_KEY}.id"
MAX_COLUMNS = 1_000
ANNOTATION_PARTS = {
    name: FieldRef(BUILT_IN, (name,), frozenset([type_name]), list_depth)
    for name, type_name, list_depth in [
        ("id", "string", 0),
        ("bbox", "float", 1),
        ("polygons", "float", 3),
        ("points", "float", 2),
        ("keypoints", "float", 2),
        ("mask", "object", 0),
        ("cuboid", "object", 0),
    ]
}
"""A table can have these parts of an annotation, although no query can name them."""
_USUAL_OBJECT_FIELDS = ("id", "label", "type", "source", "confidence", "bbox", "width", "height", "area")
_OWN_NAMES = {f"{OWN_KEY}.{name}" for name in ("name", "folder", "path", "sequence", "sensor")}
"""These stay text, even where all folders are named after days."""


def choose_columns(catalogue: Catalogue, names: Sequence[str] | None, unit: Unit) -> dict[str, FieldRef]:
    """Return the field of each column after `ID_COLUMN`. Without `names`, those are all that have a value."""
    # A version's catalogue does not know its lists. The project's does, because it never forgets one.
    entries = catalogue.project.fields.filter(list_depth__gt=0).order_by("list_depth")
    list_depths = {(scope, path): depth for scope, path, depth in entries.values_list("scope", "path", "list_depth")}
    columns = {}
    for name in _list_names(catalogue, unit, list_depths) if names is None else names:
        if name == ID_COLUMN:
            continue
        field = _find_field(catalogue, name, unit)
        list_depth = list_depths.get((field.scope, field.path), field.list_depth)
        if field.scope == METADATA and field.path in _OWN_NAMES:
            field = replace(field, types=frozenset(["string"]))
        columns[name] = replace(field, list_depth=list_depth + (field.is_object_field and unit == "asset"))
    return columns


def _find_field(catalogue: Catalogue, name: str, unit: Unit) -> FieldRef:
    """Look a name up as facets do. In a table of objects, `object.` always means theirs, and may be left out."""
    path = parse_field(name)
    in_metadata = catalogue.field(path, in_object=False)
    if in_metadata.is_known and not (unit == "object" and name.startswith("object.")):
        return in_metadata
    has_prefix = len(path.keys) > 1 and path.keys[0] == "object"
    if has_prefix or unit == "object":
        inner = Path(path.keys[has_prefix:], 0, of_outcomes=bool(catalogue.outcomes))
        field = ANNOTATION_PARTS.get(format_path(inner.keys)) or catalogue.field(inner, in_object=True)
        if field.is_known:
            return field
    return catalogue.get_field(name)


def _list_names(catalogue: Catalogue, unit: Unit, list_depths: dict[tuple[str, str], int]) -> list[str]:
    scopes = [ATTRIBUTE, METADATA] if unit == "object" else [METADATA]
    paths = {scope: list(_list_paths(catalogue, scope, list_depths)) for scope in scopes}
    if (count := sum(map(len, paths.values()))) > MAX_COLUMNS:
        raise InvalidInput(f"A table has at most {MAX_COLUMNS:,} fields, and there are {count:,}. Name some in fields.")
    names = []
    if unit == "object":
        names += [f"object.{name}" for name in (*_USUAL_OBJECT_FIELDS, *(OUTCOME_FIELDS if catalogue.outcomes else ()))]
        taken = {*ANNOTATION_PARTS, *get_object_fields(bool(catalogue.outcomes)), "attributes"}
        for keys in (parse_field(path).keys for path in paths[ATTRIBUTE]):
            names.append(_spell(("object", "attributes", *keys) if keys[0] in taken else ("object", *keys)))
    for keys in sorted((parse_field(path).keys for path in paths[METADATA]), key=lambda keys: keys[0] == OWN_KEY):
        looks_like_object = unit == "object" and keys[0] == "object" and len(keys) > 1
        names.append(f"`object`.{format_path(keys[1:])}" if looks_like_object else _spell(keys))
    return names


def _list_paths(catalogue: Catalogue, scope: str, list_depths: dict[tuple[str, str], int]) -> Iterator[str]:
    """Yield the paths that hold all values between them. An object is taken apart, unless it may be something else."""
    types: dict[str, set[str]] = {}
    for path, type_name in sorted(_list_types(catalogue, scope)):
        if type_name not in ("null", Field.ANY_TYPE):
            types.setdefault(path, set()).add(type_name)
    whole: set[str] = set()
    for path, found in types.items():
        # A dot inside backticks leaves a start with an open backtick, which is no path.
        if any(path[:end] in whole for end, character in enumerate(path) if character == "."):
            continue
        if found != {"object"} or (scope, path) in list_depths or (scope == METADATA and path in MATRIX_PATHS):
            whole.add(path)
            yield path


def _list_types(catalogue: Catalogue, scope: str) -> list[tuple[str, str]]:
    if isinstance(catalogue, VersionCatalogue):
        counts = catalogue.snapshot.field_counts
        return [(path, name) for (own, path), types in counts.items() if own == scope for name in types]
    return list(catalogue.project.fields.filter(scope=scope, count__gt=0).values_list("path", "type"))


def _spell(keys: tuple[str, ...]) -> str:
    """Return a name that has backticks only if it would otherwise mean another field."""
    with suppress(QueryError):
        if parse_field(plain := ".".join(keys)).keys == keys:
            return plain
    return format_path(keys)
