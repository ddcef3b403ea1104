"""Checks the fields of a query against the catalogue."""

import difflib
from collections.abc import Iterable

from django.db.models import QuerySet

from curation.accounts.models import Project
from curation.assets.fields import OWN_FIELDS, OWN_KEY, spell_path
from curation.assets.models import Field
from curation.query.parser import query_error
from curation.query.tree import Path
from scenebox.errors import QueryError

OBJECT_FIELDS = ("label", "type", "source", "confidence", "width", "height", "area")
OWN_PATHS = tuple(f"{OWN_KEY}.{name}" for name in OWN_FIELDS)
_MOST_CANDIDATES = 5_000


def attribute_keys(path: Path) -> tuple[str, ...] | None:
    """The keys under an annotation's `attributes`, or None for one of its built-in fields."""
    if len(path.keys) == 1 and path.keys[0] in OBJECT_FIELDS:
        return None
    return path.keys[1:] if len(path.keys) > 1 and path.keys[0] == "attributes" else path.keys


def entries(project: Project, scope: str, keys: tuple[str, ...]) -> QuerySet[Field]:
    return project.fields.filter(scope=scope, path=spell_path(keys))


def nearest(name: str, candidates: Iterable[str]) -> list[str]:
    """Look-alikes, and the longer paths that end in this name."""
    by_lower_case = {candidate.lower(): candidate for candidate in candidates}
    wanted = name.lower()[:200]
    endings = [lower for lower in by_lower_case if lower.endswith("." + wanted)]
    similar = difflib.get_close_matches(wanted, by_lower_case, n=3)
    return [by_lower_case[lower] for lower in dict.fromkeys(endings + similar)][:3]


def unknown_field(project: Project, scope: str, path: Path) -> QueryError:
    name = spell_path(path.keys)
    in_object = scope == Field.Scope.ATTRIBUTE
    known = project.fields.filter(scope=scope).order_by("-count").values_list("path", flat=True)
    suggestions = nearest(name, [*(OBJECT_FIELDS if in_object else OWN_PATHS), *known[:_MOST_CANDIDATES]])
    if not in_object and (name in OBJECT_FIELDS or entries(project, Field.Scope.ATTRIBUTE, path.keys).exists()):
        suggestions.append(f"object({name} …)")
    what = "annotation of this project has had an attribute" if in_object else "asset of this project has had a field"
    return query_error(f"No {what} {name[:200]}", path.position, suggestions)
