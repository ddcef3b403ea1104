"""Lists the fields that pages offer, and suggests those that are worth showing unasked."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.db.models import Case, When

from curation.accounts.models import Project
from curation.assets.catalogue import describe_fields
from curation.assets.fields import OWN_KEY, format_path
from curation.assets.models import Field
from curation.core.sql import fetch_all
from curation.query.columnar.versions import CachedSnapshot, open_version
from curation.query.language.fields import (
    ATTRIBUTE,
    CUBOID_FIELDS,
    METADATA,
    OBJECT_FIELDS,
    OUTCOME_COUNTS,
    OUTCOME_FIELDS,
)
from curation.query.versions import read_version
from scenebox import jsontext

MAX_CHOICES = 500
"""A list to choose from holds at most this many entries."""

_CANDIDATES = 60
_ASSETS_SAMPLED = 50
_BEST_VARIETY = 5
_MIN_SHARE_OF_ALL = 0.9
_FIELDS_PER_DATASET = 2
_FOLDER = "asset.folder"
_DRIVE_FIELDS = ("asset.sequence", "asset.sensor")
_SUGGESTED_OWN_FIELDS = (
    *_DRIVE_FIELDS,
    *("asset.tags", "asset.type", "asset.taken_at", _FOLDER, "asset.width", "asset.height"),
)
_BOOKKEEPING = re.compile(
    r"((coco|image|category|track)_)*id|(.*_)?(url|uri|uuid|hash)|instance_token|frame|area|licen[cs]e"
)
LATITUDES = ("latitude", "lat")
LONGITUDES = ("longitude", "lon", "lng", "long")


@dataclass(frozen=True)
class FieldChoice:
    """A field that a page can offer, with its types and the number of assets or annotations that have it."""

    name: str
    """The name is spelt as `sort` and `facets` take it."""
    types: tuple[str, ...]
    count: int | None = None

    @property
    def last_key(self) -> str:
        return self.name.rpartition(".")[2].lower()

    @property
    def is_of_objects(self) -> bool:
        return self.name.startswith("object.")

    @property
    def is_built_in(self) -> bool:
        """Return whether this is one of the fields that SceneBox itself keeps under `asset`."""
        return self.name.startswith(f"{OWN_KEY}.")

    @property
    def is_user_metadata(self) -> bool:
        return not (self.is_of_objects or self.is_built_in)

    @property
    def is_numeric(self) -> bool:
        return bool({"integer", "float"} & {*self.types})


def field_choices(project: Project, search: str = "", limit: int = 100, version: str = "") -> list[FieldChoice]:
    """Return the fields whose names contain the text: the user's, then those of annotations, then built-in ones."""
    scopes = [METADATA, ATTRIBUTE]
    search = search.strip().lower()
    is_searching = bool(search)
    if search in ("object", "object.") or search.startswith("object."):
        scopes = [ATTRIBUTE]
        search = search[len("object.") :]
    choices = [
        FieldChoice(_query_name(entry), tuple(entry["types"]), entry["count"])
        for entry in _find_fields(project, scopes, search, limit, version)
        if entry["types"].keys() - {"object", "null"}
    ]
    offers_cuboids = is_searching or any(choice.name == f"{OWN_KEY}.points" for choice in choices)
    choices += [
        FieldChoice(f"object.{name}", (kind,))
        for name, kind in OBJECT_FIELDS.items()
        if search in name and (offers_cuboids or name not in CUBOID_FIELDS)
    ]
    return sorted(choices, key=lambda choice: (choice.is_built_in, choice.is_of_objects))


def outcome_choices(search: str, for_sorting: bool) -> list[FieldChoice]:
    """Return the further fields that a query about an evaluation has, if their names contain the text."""
    choices = [FieldChoice(name, ("integer",)) for name in OUTCOME_COUNTS if for_sorting]
    choices += [FieldChoice(f"object.{name}", (kind,)) for name, kind in OUTCOME_FIELDS.items()]
    return [choice for choice in choices if search.strip().lower() in choice.name]


def rank_choices(choices: list[FieldChoice], search: str) -> list[FieldChoice]:
    """Put the field that the text names first, then those whose last key it is, and then those that start with it."""
    search = search.strip()
    lower = search.lower()

    def rank(choice: FieldChoice) -> tuple[bool, ...]:
        name = choice.name.replace("`", "").lower()
        return choice.name != search, name != lower, not name.endswith(f".{lower}"), f".{lower}" not in f".{name}"

    return sorted(choices, key=rank) if search else choices


def _find_fields(project: Project, scopes: list[str], search: str, limit: int, version: str) -> list[dict[str, Any]]:
    """Describe the fields of the project or a version, in the order that `field_choices` promises."""
    if version:
        fields = open_version(project, version).describe_fields(scopes, search)
        fields.sort(key=lambda field: (_query_name(field).startswith(f"{OWN_KEY}."), field["scope"] != METADATA))
        return sorted(fields, key=lambda field: field["path"].lower() != search)[:limit]
    entries = project.fields.filter(scope__in=scopes, type=Field.ANY_TYPE, count__gt=0, path__icontains=search)
    own_last = Case(When(scope=METADATA, path__startswith=f"{OWN_KEY}.", then=1), default=0)
    named_first = Case(When(path__iexact=search, then=0), default=1)
    return describe_fields(project, list(entries.order_by(named_first, own_last, "-scope", "-count", "path")[:limit]))


def suggested_fields(project: Project, version: str = "") -> list[FieldChoice]:
    """Return the fields that are worth charting, best first. Names, ids and other unique values are left out."""
    values: dict[str, list[Any]] = defaultdict(list)
    for metadata in read_version(project, version, _sample_frozen_metadata) if version else _sample_metadata(project):
        for keys, value in flatten_metadata(metadata):
            values[format_path(keys)].append(repr(value))

    def is_informative(field: FieldChoice) -> bool:
        if field.is_of_objects:
            return field.count is not None and not _BOOKKEEPING.fullmatch(field.last_key)
        if field.is_built_in:
            return False
        seen = values[field.name]
        is_unique = field.types[0] == "string" and len(seen) >= 5 and len(set(seen)) > 0.95 * len(seen)
        return not (is_unique or _BOOKKEEPING.fullmatch(field.last_key) or field.last_key in LATITUDES + LONGITUDES)

    own_fields = field_choices(project, f"{OWN_KEY}.", version=version)
    built_in = [field for field in own_fields if field.name in _SUGGESTED_OWN_FIELDS]
    user_fields = list(filter(is_informative, field_choices(project, limit=_CANDIDATES, version=version)))
    variety = {field.name: len(set(values[field.name])) for field in user_fields}
    user_fields.sort(key=lambda field: (variety[field.name] <= 1, abs(variety[field.name] - _BEST_VARIETY)))
    return user_fields + sorted(built_in, key=lambda field: _SUGGESTED_OWN_FIELDS.index(field.name))


def default_facets(project: Project, label_sources: list[str], version: str = "") -> tuple[str, ...]:
    """Return the fields that the sidebar counts until the user chooses others.

    If the assets differ in their fields, as several datasets do, the folder comes early, and each dataset has a say.
    """
    fields = suggested_fields(project, version)
    of_drives = [field.name for field in fields if field.name in _DRIVE_FIELDS]
    built_in = [field.name for field in fields if field.is_built_in and field.name not in of_drives]
    others = [field for field in fields if field.is_user_metadata]
    measures = [field for field in others if field.is_numeric or field.types[0] == "date"]
    categories = [field for field in others if field not in measures]
    ranked = [*categories[:2], *measures[:2], *categories[2:], *measures[2:]]
    of_objects = _choose_from_each_dataset([field for field in fields if field.is_of_objects], 2)
    user_fields = _choose_from_each_dataset(ranked, 6)
    asset_count = max((field.count or 0 for field in fields if not field.is_of_objects), default=0)
    partial = [field for field in others if (field.count or 0) < _MIN_SHARE_OF_ALL * asset_count]
    is_mixed = 2 * len(partial) >= max(len(others), 1)
    folder = [built_in.pop(built_in.index(_FOLDER))] if is_mixed and _FOLDER in built_in else []
    label = ["object.label"] if label_sources else []
    source = ["object.source"] if len(label_sources) > 1 else []
    return (*label, *folder, *user_fields, *of_drives, *of_objects, *source, *built_in[: max(2, 5 - len(user_fields))])


def _choose_from_each_dataset(fields: list[FieldChoice], count: int) -> list[str]:
    """Return the names of the first `count` fields, and of up to as many again that those leave unrepresented.

    Fields that about equally many assets or annotations have are taken to come from one dataset.
    """

    def get_dataset(field: FieldChoice) -> int:
        return next(size for size in sizes if (field.count or 0) >= _MIN_SHARE_OF_ALL * size)

    sizes = sorted({field.count or 0 for field in fields}, reverse=True)
    chosen = fields[:count]
    taken = Counter(map(get_dataset, chosen))
    for field in fields[count:]:
        if taken[get_dataset(field)] < _FIELDS_PER_DATASET and len(chosen) < 2 * count:
            taken[get_dataset(field)] += 1
            chosen.append(field)
    return [field.name for field in chosen]


def default_outcome_facets(project: Project, version: str = "") -> tuple[str, ...]:
    """Return the sidebar's default fields for a query about an evaluation."""
    others = [name for name in default_facets(project, [], version) if not name.startswith("object.")]
    return ("object.outcome", "object.error", "object.label", "object.confidence", *others)


def flatten_metadata(
    metadata: dict[str, Any], parent_keys: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield each value with the keys on the way to it. A list counts as one value."""
    for key, value in sorted(metadata.items()):
        if isinstance(value, dict) and value:
            yield from flatten_metadata(value, (*parent_keys, key))
        else:
            yield (*parent_keys, key), value


def _sample_frozen_metadata(snapshot: CachedSnapshot) -> list[dict[str, Any]]:
    return [asset["metadata"] for asset in snapshot.describe_assets(snapshot.sample_ids(_ASSETS_SAMPLED))]


def _sample_metadata(project: Project) -> list[dict[str, Any]]:
    """Return the metadata of a few assets, at the same cost in a project of any size.

    They are spread over the ids, since neighbours come from one folder.
    """
    rows = fetch_all(
        """
        SELECT DISTINCT ON (id) metadata::text
        FROM (SELECT min(id), max(id) FROM assets_asset WHERE project_id = %s) AS ends (low, high),
            generate_series(low, high, (high - low) / %s + 1) AS start,
            LATERAL (
                SELECT * FROM assets_asset WHERE project_id = %s AND id >= start AND deleted_at IS NULL
                ORDER BY id LIMIT 1
            ) AS found
        """,
        [project.pk, _ASSETS_SAMPLED, project.pk],
    )
    return [jsontext.loads(text) for (text,) in rows]


def _query_name(entry: dict[str, Any]) -> str:
    if entry["scope"] == METADATA:
        return entry["path"]
    first_key = entry["path"].partition(".")[0]
    # An attribute that is named like one of an annotation's own fields needs its full path.
    is_taken = entry["path"] in OBJECT_FIELDS or first_key in (*OBJECT_FIELDS, "attributes")
    return ("object.attributes." if is_taken else "object.") + entry["path"]
