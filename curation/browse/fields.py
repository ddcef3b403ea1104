"""The fields that pages offer, and those that they show unasked."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.db.models import Case, When

from curation.accounts.models import Project
from curation.assets.catalogue import describe_fields
from curation.assets.fields import OWN_KEY, spell_path
from curation.assets.models import Field
from curation.core.sql import fetch_all
from curation.query.names import ATTRIBUTE, METADATA, OBJECT_FIELDS
from scenebox import jsontext

MAX_CHOICES = 500
"""In a list to choose from."""

_CANDIDATES = 60
_ASSETS_SAMPLED = 50
_BEST_VARIETY = 5
_OWN_TELLING = ("asset.tags", "asset.type", "asset.taken_at", "asset.folder", "asset.width", "asset.height")
_BOOKKEEPING = re.compile(r"((coco|image|category|track)_)*id|(.*_)?(url|uri|uuid|hash)|frame|area|licen[cs]e")
LATITUDES, LONGITUDES = ("latitude", "lat"), ("longitude", "lon", "lng", "long")


@dataclass(frozen=True)
class FieldChoice:
    name: str
    """As `sort` and `facets` take it."""
    types: tuple[str, ...]
    count: int | None = None

    @property
    def last_key(self) -> str:
        return self.name.rpartition(".")[2].lower()

    @property
    def is_numeric(self) -> bool:
        return bool({"integer", "float"} & {*self.types})


def field_choices(project: Project, typed: str = "", limit: int = 100) -> list[FieldChoice]:
    """Those whose names hold the text: the user's, then those of annotations, then SceneBox's own."""
    entries = project.fields.filter(scope__in=[METADATA, ATTRIBUTE], type=Field.ANY_TYPE, count__gt=0)
    typed = typed.strip().lower()
    if typed in ("object", "object.") or typed.startswith("object."):
        entries, typed = entries.filter(scope=ATTRIBUTE), typed[len("object.") :]
    own_last = Case(When(scope=METADATA, path__startswith=f"{OWN_KEY}.", then=1), default=0)
    found = entries.filter(path__icontains=typed).order_by(own_last, "-scope", "-count", "path")[:limit]
    offered = [
        FieldChoice(_name_of(entry), tuple(entry["types"]), entry["count"])
        for entry in describe_fields(project, list(found))
        if entry["types"].keys() - {"object", "null"}
    ]
    offered += [FieldChoice(f"object.{name}", (kind,)) for name, kind in OBJECT_FIELDS.items() if typed in name]
    return sorted(offered, key=lambda each: (each.name.startswith(f"{OWN_KEY}."), each.name.startswith("object.")))


def suggested_fields(project: Project) -> list[FieldChoice]:
    """The best first. Names, ids and the like, which differ for every asset, are left out."""
    values: dict[str, list[Any]] = defaultdict(list)
    for metadata in _sample(project):
        for keys, value in flatten_metadata(metadata):
            values[spell_path(keys)].append(repr(value))

    def is_telling(field: FieldChoice) -> bool:
        if field.name.startswith("object."):
            return field.count is not None and not _BOOKKEEPING.fullmatch(field.last_key)
        if field.name.startswith(f"{OWN_KEY}."):
            return False
        seen = values[field.name]
        is_unique = field.types[0] == "string" and len(seen) >= 5 and len(set(seen)) > 0.95 * len(seen)
        return not (is_unique or _BOOKKEEPING.fullmatch(field.last_key) or field.last_key in LATITUDES + LONGITUDES)

    own = [field for field in field_choices(project, f"{OWN_KEY}.") if field.name in _OWN_TELLING]
    theirs = list(filter(is_telling, field_choices(project, limit=_CANDIDATES)))
    variety = {field.name: len(set(values[field.name])) for field in theirs}
    theirs.sort(key=lambda field: (variety[field.name] <= 1, abs(variety[field.name] - _BEST_VARIETY)))
    return theirs + sorted(own, key=lambda field: _OWN_TELLING.index(field.name))


def default_facets(project: Project, label_sources: list[str]) -> tuple[str, ...]:
    fields = suggested_fields(project)
    of_objects = [field.name for field in fields if field.name.startswith("object.")][:2]
    own = [field.name for field in fields if field.name.startswith(f"{OWN_KEY}.")]
    others = [field for field in fields if not field.name.startswith(("object.", f"{OWN_KEY}."))]
    measures = [field.name for field in others if field.is_numeric or field.types[0] == "date"]
    categories = [field.name for field in others if field.name not in measures]
    theirs = [*categories[:2], *measures[:2], *categories[2:], *measures[2:]][:6]
    labels = ["object.label", "object.source"][: len(label_sources)]
    return (*labels[:1], *theirs, *of_objects, *labels[1:], *own[: max(2, 5 - len(theirs))])


def flatten_metadata(metadata: dict[str, Any], above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The keys on the way to each value. A list is one value."""
    for key, value in sorted(metadata.items()):
        if isinstance(value, dict) and value:
            yield from flatten_metadata(value, (*above, key))
        else:
            yield (*above, key), value


def _sample(project: Project) -> list[dict[str, Any]]:
    """Spread over the ids, since neighbours come from one folder. It costs the same in a project of any size."""
    rows = fetch_all(
        """
        SELECT DISTINCT ON (id) metadata::text
        FROM (SELECT min(id), max(id) FROM assets_asset WHERE project_id = %s) AS ends (low, high),
            generate_series(low, high, (high - low) / %s + 1) AS start,
            LATERAL (SELECT * FROM assets_asset WHERE project_id = %s AND id >= start ORDER BY id LIMIT 1) AS found
        """,
        [project.pk, _ASSETS_SAMPLED, project.pk],
    )
    return [jsontext.loads(text) for (text,) in rows]


def _name_of(entry: dict[str, Any]) -> str:
    if entry["scope"] == METADATA:
        return entry["path"]
    return (
        "object." + "attributes." * (entry["path"].partition(".")[0] in (*OBJECT_FIELDS, "attributes")) + entry["path"]
    )
