"""Keeps a project's field catalogue in step with writes and describes its entries. The class list is here too."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from django.db import transaction

from curation.accounts.models import Project
from curation.assets.fields import MATRIX_PATHS, Shape, get_shape, list_fields
from curation.assets.models import Field, Ledger
from curation.core.sql import fetch_all
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

MAX_FIELDS_PER_PROJECT = 200_000
_Key = tuple[str, str, str]
"""An entry is identified by its scope, path and type."""
_METADATA, _ATTRIBUTE, _LABEL_SOURCE = Field.Scope.values


class CatalogueChange:
    """Gathers how one write changes the counts. `sign` is 1 for a new value, and -1 for one that is replaced."""

    def __init__(self) -> None:
        self._counts: Counter[_Key] = Counter()
        self._shapes: Counter[tuple[str, Shape]] = Counter()
        self._list_depths: dict[_Key, int] = {}

    def count_metadata(self, metadata: dict[str, Any], sign: int) -> None:
        self._shapes[_METADATA, get_shape(metadata)] += sign

    def count_labels(self, source: str, annotations: list[Annotation], sign: int) -> None:
        self._counts[_LABEL_SOURCE, source, "string"] += sign
        for annotation in annotations:
            if annotation["attributes"]:
                self._shapes[_ATTRIBUTE, get_shape(annotation["attributes"])] += sign

    def get_counts(self) -> Counter[_Key]:
        """Return the change of each entry's count, by its scope, path and type."""
        for (scope, shape), count in self._shapes.items():
            self._count_shape(scope, shape, count)
        self._shapes.clear()
        return self._counts

    def save(self, project: Project) -> None:
        """Update the catalogue. The caller has locked the project's `Ledger`, so writers cannot deadlock here."""
        rows = [
            (*key, count, self._list_depths.get(key, 0))
            for key, count in self.get_counts().items()
            if count or key in self._list_depths
        ]
        if not rows:
            return
        # In PostgreSQL, `xmax` is 0 for a row that was inserted and not updated.
        inserted = fetch_all(
            """
            INSERT INTO assets_field AS known (project_id, scope, path, type, count, list_depth)
            SELECT %s, * FROM unnest(%s::text[], %s::text[], %s::text[], %s::bigint[], %s::int[])
            ON CONFLICT (project_id, scope, path, type) DO UPDATE
            SET count = known.count + excluded.count, list_depth = greatest(known.list_depth, excluded.list_depth)
            RETURNING xmax = 0
            """,
            [project.pk, *map(list, zip(*rows, strict=True))],
        )
        has_new_entries = any(is_new for (is_new,) in inserted)
        if has_new_entries and project.fields.exclude(type=Field.ANY_TYPE).count() > MAX_FIELDS_PER_PROJECT:
            raise InvalidInput(
                f"The project would have more than {MAX_FIELDS_PER_PROJECT:,} fields, which is the limit. "
                "Values such as ids are probably being used as keys."
            )

    def _count_shape(self, scope: str, shape: Shape, count: int) -> None:
        found = list_fields(shape, MATRIX_PATHS if scope == _METADATA else ())
        for path in {path for path, type_name in found if type_name != "null"}:
            self._counts[scope, path, Field.ANY_TYPE] += count
        for (path, type_name), list_depth in found.items():
            key = (scope, path, type_name)
            self._counts[key] += count
            if list_depth > self._list_depths.get(key, 0):
                self._list_depths[key] = list_depth


def describe_fields(project: Project, totals: Sequence[Field]) -> list[dict[str, Any]]:
    """Return the API's form of each entry, with a count for each type that its path has."""
    types: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    typed = project.fields.filter(scope__in=[_METADATA, _ATTRIBUTE], path__in=[total.path for total in totals])
    for entry in typed.filter(count__gt=0).exclude(type=Field.ANY_TYPE).order_by("-count", "type"):
        types[entry.scope, entry.path][entry.type] = entry.count
    return [
        {"scope": total.scope, "path": total.path, "count": total.count, "types": types[total.scope, total.path]}
        for total in totals
    ]


def label_sources(project: Project) -> list[str]:
    """Return the label sources that are in use, with `ground_truth` first."""
    names = project.fields.filter(scope=_LABEL_SOURCE, count__gt=0).values_list("path", flat=True)
    return sorted(names, key=lambda name: (name != GROUND_TRUTH, name))


def class_list(project: Project) -> list[str]:
    return Ledger.objects.filter(project=project).values_list("classes", flat=True).first() or []


@transaction.atomic
def extend_classes(project: Project, labels: Iterable[str]) -> list[str]:
    """Append the new labels and return the whole class list. It never shrinks, so a label's index never changes."""
    ledger, _ = Ledger.objects.select_for_update().get_or_create(project=project)
    classes = list(dict.fromkeys([*ledger.classes, *labels]))
    if len(classes) > len(ledger.classes):
        ledger.classes = classes
        ledger.save(update_fields=["classes"])
    return classes
