"""Edits of tags and of single fields, on one asset or on many."""

import json
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from django.db import transaction

from curation.accounts.models import Project
from curation.assets.changes import AssetChange
from curation.assets.fields import OWN_KEY, spell_path
from curation.assets.writes import write_assets
from curation.core.sql import fetch_all, id_array
from curation.formats.annotations import clean_name, tidy_label
from curation.formats.values import storable
from curation.query.parser import parse_field
from scenebox import jsontext
from scenebox.errors import InvalidInput, QueryError

MAX_TAGS_PER_EDIT = 100


@dataclass(frozen=True)
class Edit:
    """`names` are the tags, or the keys on the way to the field. It travels in a job's parameters."""

    action: Literal["tag", "untag", "set", "unset"]
    names: Sequence[str]
    value_json: str = "null"

    def __str__(self) -> str:
        if self.action in ("tag", "untag"):
            return f"{self.action.capitalize()} “{', '.join(self.names)}”"
        return f"{'Set' if self.action == 'set' else 'Remove'} {spell_path(self.names)}"

    def change_of(self, uri: str, metadata: dict[str, Any]) -> AssetChange:
        tags, key = metadata[OWN_KEY]["tags"], self.names[0]
        if self.action == "tag":
            return AssetChange(uri, facts={"tags": list(dict.fromkeys([*tags, *self.names]))})
        if self.action == "untag":
            return AssetChange(uri, facts={"tags": [tag for tag in tags if tag not in self.names]})
        holder = metadata
        for depth, name in enumerate(self.names[:-1], 1):
            if holder.get(name) is None:
                if self.action == "unset":
                    return AssetChange(uri)
                holder[name] = {}
            if not isinstance(holder := holder[name], dict):
                raise InvalidInput(f"{spell_path(self.names[:depth])} holds a value or a list, and not fields.")
        if self.action == "set":
            holder[self.names[-1]] = jsontext.loads(self.value_json)
        else:
            holder.pop(self.names[-1], None)
        return AssetChange(uri, metadata={key: metadata[key]}) if key in metadata else AssetChange(uri, remove=[key])


def tag_edit(text: str, remove: bool = False) -> Edit:
    """Commas part several tags."""
    tags = [clean_name(tag, "tag") for tag in dict.fromkeys(map(tidy_label, text.split(","))) if tag]
    if not 0 < len(tags) <= MAX_TAGS_PER_EDIT:
        raise InvalidInput(f"Give from 1 to {MAX_TAGS_PER_EDIT} tags, with commas between them.")
    return Edit("untag" if remove else "tag", tags)


def field_edit(name: str, value: Any, remove: bool = False) -> Edit:
    keys = own_field_keys(name)
    nested, notes = value, list[str]()
    for key in reversed(keys):
        nested = {key: nested}
    storable(nested, notes)
    if notes:
        raise InvalidInput("The value cannot be stored: it holds NaN, infinity, a NUL or an invalid character.")
    return Edit("unset" if remove else "set", keys, json.dumps(value))


def own_field_keys(name: str) -> tuple[str, ...]:
    """Of a field that users may write, named as in a query."""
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


@transaction.atomic
def apply_edit(project: Project, ids: Sequence[int], edit: Edit, refused: dict[str, str] | None = None) -> int:
    """Returns how many assets changed. With `refused`, one that cannot take the edit is entered there, by URI."""
    changes = []
    for uri, text in fetch_all(
        """
        SELECT uri, metadata::text FROM assets_asset WHERE project_id = %s AND id = ANY(%s::bigint[])
        ORDER BY id FOR NO KEY UPDATE
        """,
        [project.pk, id_array(ids)],
    ):
        try:
            changes.append(edit.change_of(uri, jsontext.loads(text)))
        except InvalidInput as error:
            if refused is None:
                raise
            refused[uri] = str(error)
    return write_assets(project, changes).updated
