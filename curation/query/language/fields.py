"""Looks the fields of a query up in the catalogue."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

from curation.accounts.models import Project
from curation.assets.fields import OWN_FIELDS, OWN_KEY, format_path
from curation.assets.models import Field
from curation.core.sql import fetch_all
from curation.query.language.parser import parse_field, query_error
from curation.query.language.tree import Path
from curation.query.language.values import NUMBERS, Kind
from scenebox.errors import QueryError

METADATA, ATTRIBUTE, BUILT_IN = "metadata", "attribute", "built_in"
OBJECT_FIELDS = dict.fromkeys(("label", "type", "source"), "string") | dict.fromkeys(
    ("confidence", "width", "height", "area"), "float"
)
OWN_PATHS = tuple(f"{OWN_KEY}.{name}" for name in OWN_FIELDS)
_MOST_CANDIDATES = 5_000


@dataclass(frozen=True)
class FieldRef:
    """A field of assets' metadata, of annotations' attributes, or one that is built into annotations."""

    scope: str
    keys: tuple[str, ...]
    types: frozenset[str] = frozenset()
    list_depth: int = 0
    is_known: bool = True

    @property
    def path(self) -> str:
        return format_path(self.keys)

    @property
    def is_object_field(self) -> bool:
        return self.scope != METADATA

    @property
    def histogram_kinds(self) -> tuple[Kind, ...]:
        """What a histogram is drawn of: its numbers or, if it has none, its dates."""
        return NUMBERS if self.types & {"integer", "float"} else (Kind.DATE,) if "date" in self.types else ()


class Catalogue:
    """Remembers what it has looked up, so it serves one request."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._found: dict[tuple[str, tuple[str, ...]], FieldRef] = {}

    def field(self, path: Path, in_object: bool) -> FieldRef:
        keys = path.keys
        if not in_object:
            return self._look_up(METADATA, keys)
        if len(keys) == 1 and keys[0] in OBJECT_FIELDS:
            return FieldRef(BUILT_IN, keys, frozenset([OBJECT_FIELDS[keys[0]]]))
        return self._look_up(ATTRIBUTE, keys[1:] if len(keys) > 1 and keys[0] == "attributes" else keys)

    def known_field(self, path: Path, in_object: bool, as_attribute: str = "object({} …)") -> FieldRef:
        field = self.field(path, in_object)
        if not field.is_known:
            raise self._unknown(field, path, as_attribute)
        return field

    def get_field(self, name: str) -> FieldRef:
        """A field to sort or count by. `object.NAME` is one of annotations, unless the metadata has that path."""
        path = parse_field(name)
        if len(path.keys) > 1 and path.keys[0] == "object" and not self.field(path, False).is_known:
            return self.known_field(Path(path.keys[1:], 0), True)
        return self.known_field(path, False, as_attribute="object.{}")

    def _look_up(self, scope: str, keys: tuple[str, ...]) -> FieldRef:
        if (scope, keys) not in self._found:
            path = format_path(keys)
            rows = fetch_all(  # A page looks up dozens, and the ORM takes a millisecond for each.
                "SELECT type, count, list_depth FROM assets_field WHERE project_id = %s AND scope = %s AND path = %s",
                [self.project.pk, scope, path],
            )
            self._found[scope, keys] = FieldRef(
                scope,
                keys,
                types=frozenset(name for name, count, _ in rows if count and name != Field.ANY_TYPE),
                list_depth=max((depth for *_, depth in rows), default=0),
                is_known=bool(rows) or (scope == METADATA and path in OWN_PATHS),
            )
        return self._found[scope, keys]

    def _unknown(self, field: FieldRef, path: Path, as_attribute: str) -> QueryError:
        name, in_object = format_path(path.keys), field.is_object_field
        known = self.project.fields.filter(scope=field.scope).exclude(type=Field.ANY_TYPE).order_by("-count")
        commonest = known.values_list("path", flat=True)[:_MOST_CANDIDATES]
        alike = known.filter(path__istartswith=name[:-1]).values_list("path", flat=True)[:100]
        suggestions = suggest_names(name, [*(OBJECT_FIELDS if in_object else OWN_PATHS), *commonest, *alike])
        if not in_object and self.field(path, True).is_known:
            suggestions.append(as_attribute.format(name))
        owner = (
            "annotation of this project has had an attribute" if in_object else "asset of this project has had a field"
        )
        return query_error(f"No {owner} {name[:200]}", path.position, suggestions)


def suggest_names(name: str, candidates: Iterable[str]) -> list[str]:
    """Look-alikes, and the longer paths that end in this name."""
    by_lower_case = {candidate.lower(): candidate for candidate in candidates}
    wanted = name.lower()[:200]
    endings = [lower for lower in by_lower_case if lower.endswith("." + wanted)]
    similar = difflib.get_close_matches(wanted, by_lower_case, n=3)
    return [by_lower_case[lower] for lower in dict.fromkeys(endings + similar)][:3]
