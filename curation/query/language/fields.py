"""Looks the fields of a query up in the catalogue."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, replace

from curation.accounts.models import Project
from curation.assets.fields import MATRIX_PATHS, OWN_FIELDS, OWN_KEY, format_path
from curation.assets.label_sources import get_prediction_sources
from curation.assets.models import Field
from curation.core.sql import fetch_all
from curation.query.language.parser import parse_field, query_error
from curation.query.language.tree import Path, StoredOutcomes
from curation.query.language.values import NUMBERS, Kind
from scenebox.errors import QueryError

METADATA, ATTRIBUTE, BUILT_IN, OUTCOME_COUNT = "metadata", "attribute", "built_in", "outcome_count"
CUBOID_FIELDS = tuple(f"cuboid.{name}" for name in ("length", "width", "height", "volume", "distance"))
TINY_LENGTH = 1e-100
"""A cuboid's numbers count as 0 up to this size, because PostgreSQL raises an error if their product would be 0."""
OBJECT_FIELDS = {
    "label": "string",
    "type": "string",
    "source": "string",
    "confidence": "float",
    "width": "float",
    "height": "float",
    "area": "float",
    **dict.fromkeys(CUBOID_FIELDS, "float"),
}
"""These fields are built into every annotation, and have these types."""
OUTCOME_FIELDS = {
    "outcome": "string",
    "error": "string",
    "iou": "float",
    "other_label": "string",
    "reason": "string",
    "rival_confidence": "float",
    "near_confidence": "float",
    "truth_id": "string",
}
"""An evaluation's objects have these too."""
OUTCOME_COUNTS = {
    "evaluation.errors": ("fp", "fn"),
    "evaluation.misses": ("fn",),
    "evaluation.false_alarms": ("fp",),
    "evaluation.hits": ("tp",),
}
"""A query about an evaluation can sort assets by how many of its objects on each have these outcomes."""
OWN_PATHS = tuple(f"{OWN_KEY}.{name}" for name in OWN_FIELDS)
_MAX_COMMON_CANDIDATES = 5_000
_MAX_PREFIX_CANDIDATES = 100


@dataclass(frozen=True)
class FieldRef:
    """A field of assets' metadata, of annotations' attributes, or one that is built into annotations."""

    scope: str
    keys: tuple[str, ...]
    types: frozenset[str] = frozenset()
    list_depth: int = 0
    is_known: bool = True
    is_shadowed: bool = False
    """This is true for an attribute that has the name of one of `OUTCOME_FIELDS`, on an evaluation's objects."""

    @property
    def path(self) -> str:
        return format_path(self.keys)

    @property
    def is_object_field(self) -> bool:
        return self.scope in (ATTRIBUTE, BUILT_IN)

    @property
    def histogram_kinds(self) -> tuple[Kind, ...]:
        """A histogram of the field shows its numbers or, if it has none, its dates."""
        if self.types & {"integer", "float"}:
            return NUMBERS
        return (Kind.DATE,) if "date" in self.types else ()


SEQUENCE, SENSOR, STEP, TIMESTAMP = (
    FieldRef(METADATA, (OWN_KEY, name)) for name in ("sequence", "sensor", "step", "timestamp")
)


class Catalogue:
    """Looks up a project's fields. It caches the results, so an instance should serve only one request."""

    _prediction_sources: frozenset[str] | None = None

    is_frozen = False
    """This is true for the catalogue of a version."""
    outcomes: StoredOutcomes | None = None
    """If the query at hand is about an evaluation, these are its objects, and `get_field` knows their fields."""
    own_evaluation: str | None = None
    """The catalogue of an evaluation's frozen assets has its name here. All of those are in it, even purged ones."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._cache: dict[tuple[str, tuple[str, ...]], FieldRef] = {}

    def get_prediction_sources(self) -> frozenset[str]:
        if self._prediction_sources is None:
            self._prediction_sources = get_prediction_sources(self.project)
        return self._prediction_sources

    def field(self, path: Path, in_object: bool) -> FieldRef:
        """Return the field that a path in a query names, even if the project has never had it."""
        keys = path.keys
        if not in_object:
            return self._look_up(METADATA, keys)
        built_in = get_object_fields(path.of_outcomes)
        if type_name := built_in.get(format_path(keys)):
            return FieldRef(BUILT_IN, keys, frozenset([type_name]))
        if len(keys) > 1 and keys[0] == "attributes":
            keys = keys[1:]
        field = self._look_up(ATTRIBUTE, keys)
        return replace(field, is_shadowed=True) if path.of_outcomes and keys[0] in OUTCOME_FIELDS else field

    def require_field(self, path: Path, in_object: bool, attribute_hint: str = "object({} …)") -> FieldRef:
        """Return the field that a path names, or raise `QueryError` with suggestions if the project never had it.

        `attribute_hint` formats the suggestion for a name that only annotations have.
        """
        field = self.field(path, in_object)
        if not field.is_known:
            raise self._explain_unknown_field(field, path, attribute_hint)
        if not in_object and field.path in MATRIX_PATHS:
            raise query_error(f"{field.path} is a matrix or a vector, which only exists(…) can test", path.position)
        return field

    def get_field(self, name: str) -> FieldRef:
        """Return a field to sort or count by. `object.NAME` belongs to annotations, unless metadata has that path."""
        path = parse_field(name)
        if len(path.keys) > 1 and path.keys[0] == "object" and not self.field(path, in_object=False).is_known:
            return self.require_field(Path(path.keys[1:], 0, of_outcomes=bool(self.outcomes)), in_object=True)
        return self.require_field(path, in_object=False, attribute_hint="object.{}")

    def get_sort_field(self, name: str) -> FieldRef:
        if self.outcomes and name in OUTCOME_COUNTS:
            return FieldRef(OUTCOME_COUNT, tuple(name.split(".")), frozenset(["integer"]))
        return self.get_field(name)

    def _look_up(self, scope: str, keys: tuple[str, ...]) -> FieldRef:
        if (scope, keys) not in self._cache:
            self._cache[scope, keys] = self._read_field(scope, keys)
        return self._cache[scope, keys]

    def _read_field(self, scope: str, keys: tuple[str, ...]) -> FieldRef:
        path = format_path(keys)
        # A page looks up dozens of fields, and the ORM would take a millisecond for each.
        rows = fetch_all(
            "SELECT type, count, list_depth FROM assets_field WHERE project_id = %s AND scope = %s AND path = %s",
            [self.project.pk, scope, path],
        )
        return FieldRef(
            scope,
            keys,
            types=frozenset(name for name, count, _ in rows if count and name != Field.ANY_TYPE),
            list_depth=max((depth for *_, depth in rows), default=0),
            is_known=bool(rows) or (scope == METADATA and path in OWN_PATHS),
        )

    def _explain_unknown_field(self, field: FieldRef, path: Path, attribute_hint: str) -> QueryError:
        name = format_path(path.keys)
        entries = self.project.fields.filter(scope=field.scope).exclude(type=Field.ANY_TYPE).order_by("-count")
        paths = entries.values_list("path", flat=True)
        candidates = [
            *paths[:_MAX_COMMON_CANDIDATES],
            *paths.filter(path__istartswith=name[:-1])[:_MAX_PREFIX_CANDIDATES],
        ]
        if field.is_object_field:
            message = f"No annotation of this project has had an attribute {name[:200]}"
            if name in OUTCOME_FIELDS:
                message += '. An evaluation\'s objects have it, as in object(in_evaluation("name") and …)'
            suggestions = suggest_names(name, [*get_object_fields(path.of_outcomes), *candidates])
        else:
            message = f"No asset of this project has had a field {name[:200]}"
            suggestions = suggest_names(name, [*OWN_PATHS, *candidates])
            if self.field(path, in_object=True).is_known:
                suggestions.append(attribute_hint.format(name))
            elif len(path.keys) > 1 and path.keys[0] == "object":
                message += ". In a query, conditions on annotations stand inside object(…)"
        return query_error(message, path.position, suggestions)


def get_object_fields(of_outcomes: bool) -> dict[str, str]:
    """Return the types of the fields that are built into annotations, or into an evaluation's objects."""
    return OUTCOME_FIELDS | OBJECT_FIELDS if of_outcomes else OBJECT_FIELDS


def suggest_names(name: str, candidates: Iterable[str]) -> list[str]:
    """Return up to three candidates that are longer paths ending in this name, or that are spelt like it."""
    by_lower_case = {candidate.lower(): candidate for candidate in candidates}
    wanted = name.lower()[:200]
    longer_paths = [lower for lower in by_lower_case if lower.endswith("." + wanted)]
    similar = difflib.get_close_matches(wanted, by_lower_case, n=3)
    return [by_lower_case[lower] for lower in dict.fromkeys(longer_paths + similar)][:3]
