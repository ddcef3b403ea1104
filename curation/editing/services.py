"""Builds edits of tags and of single fields, and applies them to assets."""

import json
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from django.db import transaction

from curation.accounts import audit
from curation.accounts.models import Project
from curation.assets.changes import AssetChange, clean_metadata
from curation.assets.fields import OWN_KEY, format_path
from curation.assets.models import Asset
from curation.assets.services import check_asset_ids
from curation.assets.writes import write_assets
from curation.core.causes import name_change
from curation.core.formatting import format_count
from curation.core.readable import readable_field
from curation.core.sql import fetch_all, id_array
from curation.formats.annotations import clean_name, normalize_label
from curation.formats.values import storable_value
from curation.query.language.parser import parse_field
from scenebox import jsontext
from scenebox.errors import InvalidInput, QueryError, name_some

MAX_TAGS_PER_EDIT = 100
_SENTENCES = {
    "tag": "put the tag “{}” on {}",
    "untag": "took the tag “{}” off {}",
    "set": "set the field {} of {}",
    "unset": "removed the field {} from {}",
}


@dataclass(frozen=True)
class Edit:
    """One change to tags or to a field. It is stored in a job's parameters, so its attributes keep their names."""

    action: Literal["tag", "untag", "set", "unset"]
    names: Sequence[str]
    """These are the tags, or the keys on the way to the field."""
    value_json: str = "null"

    def __str__(self) -> str:
        if self.action in ("tag", "untag"):
            return f"{self.action.capitalize()} “{', '.join(self.names)}”"
        return f"{'Set' if self.action == 'set' else 'Remove'} {'.'.join(self.names)}"

    def to_change(self, uri: str, metadata: dict[str, Any]) -> AssetChange:
        """Return what this edit does to the asset with this metadata, which may be modified."""
        tags = metadata[OWN_KEY]["tags"]
        if self.action == "tag":
            return AssetChange(uri, properties={"tags": list(dict.fromkeys([*tags, *self.names]))})
        if self.action == "untag":
            return AssetChange(uri, properties={"tags": [tag for tag in tags if tag not in self.names]})
        return self._to_field_change(uri, metadata)

    def change_field(self, document: dict[str, Any]) -> None:
        """Set or remove the field in an asset's metadata or an annotation's attributes."""
        parent = document
        for depth, name in enumerate(self.names[:-1], 1):
            if parent.get(name) is None:
                if self.action == "unset":
                    return
                parent[name] = {}
            parent = parent[name]
            if not isinstance(parent, dict):
                raise InvalidInput(f"{format_path(self.names[:depth])} holds a value or a list, and not fields.")
        if self.action == "set":
            parent[self.names[-1]] = jsontext.loads(self.value_json)
        else:
            parent.pop(self.names[-1], None)

    def _to_field_change(self, uri: str, metadata: dict[str, Any]) -> AssetChange:
        self.change_field(metadata)
        # The write path merges only top-level keys, so the whole value under the first key is replaced.
        key = self.names[0]
        return AssetChange(uri, metadata={key: metadata[key]}) if key in metadata else AssetChange(uri, remove=[key])


def tag_edit(text: str, remove: bool = False) -> Edit:
    """Return the edit that adds or removes the tags in a comma-separated text."""
    tags = [tag for tag in text.split(",") if tag.strip()]
    if not tags:
        raise InvalidInput(f"Give from 1 to {MAX_TAGS_PER_EDIT} tags, with commas between them.")
    return build_tag_edit(tags, remove)


def build_tag_edit(tags: Sequence[str], remove: bool = False) -> Edit:
    """Return the edit that adds or removes these tags. Their spaces and Unicode forms are normalized."""
    names = [clean_name(tag, "tag") for tag in dict.fromkeys(map(normalize_label, tags))]
    if not 0 < len(names) <= MAX_TAGS_PER_EDIT:
        raise InvalidInput(f"Give from 1 to {MAX_TAGS_PER_EDIT} tags.")
    return Edit("untag" if remove else "tag", names)


def field_edit(name: str, value: Any, remove: bool = False) -> Edit:
    """Return the edit that sets or removes a field."""
    keys = parse_user_field(name)
    notes: list[str] = []
    nested = value
    for key in reversed(keys):
        nested = {key: nested}
    storable_value(nested, notes)
    if notes:
        raise InvalidInput("The value cannot be stored: it holds NaN, infinity, a NUL or an invalid character.")
    return Edit("unset" if remove else "set", keys, json.dumps(value))


def parse_user_field(name: str) -> tuple[str, ...]:
    """Return the keys of a field that users may write, from its name as a query spells it."""
    name = name.strip()
    try:
        keys = parse_field(name if "`" in name else unicodedata.normalize("NFC", name)).keys
    except QueryError:
        keys = ("",)
    if "" in keys and "`" not in name:
        raise InvalidInput("Name the field, as in weather or camera.lens. A name with a dot in it goes in backticks.")
    if keys == ("",) and name != "``":
        raise InvalidInput("A backtick in the field's name is never closed.")
    if keys[0] == OWN_KEY:
        raise InvalidInput(f"The fields under {OWN_KEY!r} are SceneBox's own, and cannot be set.")
    return keys


def apply_edit(project: Project, ids: Sequence[int], edit: Edit, refused: dict[str, str] | None = None) -> int:
    """Apply an edit, and return how many assets changed.

    If `refused` is given, an asset that cannot take the edit is entered there by its URI, and raises no error.
    """
    return _apply_edits(project, dict.fromkeys(ids, edit), refused)


@transaction.atomic
def edit_asset(asset: Asset, edit: Edit) -> None:
    name_change(f"{edit} on {asset.title}")
    if apply_edit(asset.project, [asset.pk], edit):
        names = ", ".join(edit.names) if edit.action in ("tag", "untag") else readable_field(format_path(edit.names))
        audit.record(asset.project, _SENTENCES[edit.action], names, asset)


@dataclass(frozen=True)
class ValuesWritten:
    """Says how many assets `set_values` changed, and which values it replaced or could not set."""

    updated: int
    problems: list[dict[str, str]]


def set_values(project: Project, field: str | None, values: Mapping[str, Any]) -> ValuesWritten:
    """Give each asset, by its id, its own value of one field or, without a field, its own top-level keys."""
    if field is None:
        return _merge_metadata(project, values)
    edit = field_edit(field, None)
    path = format_path(edit.names)
    edits, notes_by_id = {}, {}
    for asset_id, value in zip(check_asset_ids(project, values), values.values(), strict=True):
        notes: list[str] = []
        edits[asset_id] = replace(edit, value_json=json.dumps(storable_value(value, notes, path, len(edit.names))))
        if notes:
            notes_by_id[asset_id] = " ".join(dict.fromkeys(notes))
    refused: dict[str, str] = {}
    name_change(str(edit))
    with transaction.atomic():
        if updated := _apply_edits(project, edits, refused):
            audit.record(project, "set the field {} of {}", readable_field(path), format_count(updated))
    noted = project.assets.filter(pk__in=notes_by_id).values_list("pk", "uri")
    reasons = {uri: notes_by_id[asset_id] for asset_id, uri in noted} | refused
    return ValuesWritten(updated, [{"path": uri, "reason": reason} for uri, reason in reasons.items()])


def _merge_metadata(project: Project, values: Mapping[str, Any]) -> ValuesWritten:
    ids = check_asset_ids(project, values)
    uris = dict(Asset.including_trash.filter(pk__in=ids).values_list("pk", "uri"))
    changes, problems = [], []
    for asset_id, metadata in zip(ids, values.values(), strict=True):
        notes: list[str] = []
        try:
            changes.append(AssetChange(uris[asset_id], metadata=clean_metadata(metadata, notes, uris[asset_id])))
        except InvalidInput as error:
            raise InvalidInput(f"Asset {asset_id}: {error}") from None
        problems += [{"path": uris[asset_id], "reason": note} for note in dict.fromkeys(notes)]
    names = name_some(list(dict.fromkeys(key for change in changes for key in change.metadata)))
    name_change(f"Set {names}")
    with transaction.atomic():
        if updated := write_assets(project, changes).updated:
            audit.record(project, "edited the metadata of {}: {}", format_count(updated), names)
    return ValuesWritten(updated, problems)


@transaction.atomic
def _apply_edits(project: Project, edits: Mapping[int, Edit], refused: dict[str, str] | None) -> int:
    changes = []
    for asset_id, uri, text in fetch_all(
        """
        SELECT id, uri, metadata::text FROM assets_asset WHERE project_id = %s AND id = ANY(%s::bigint[])
        ORDER BY id FOR NO KEY UPDATE
        """,
        [project.pk, id_array(edits)],
    ):
        try:
            changes.append(edits[asset_id].to_change(uri, jsontext.loads(text)))
        except InvalidInput as error:
            if refused is None:
                raise
            refused[uri] = str(error)
    return write_assets(project, changes).updated
