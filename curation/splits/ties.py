"""What ties assets together, so that they must not lie on two sides."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from curation.accounts.models import Project
from curation.enrichment.duplicates import is_grouping_unfinished
from curation.query.field_values import FieldValues, encode_values, get_field, stream_field_values
from curation.query.language.fields import ATTRIBUTE, FieldRef
from curation.query.language.filters import all_of
from curation.query.services import count_assets
from curation.sets.models import AssetSet, Version
from curation.sets.snapshots import read_row_groups
from scenebox import jsontext

DUPLICATES = ("asset.sha256", "asset.duplicate_group")
_UNMEASURED = '(asset.type = "image" and not exists(asset.phash)) or not exists(asset.sha256)'


def ties_of(
    project: Project, ids: np.ndarray, group_by: list[str], chosen: list[AssetSet | Version]
) -> dict[str, FieldValues]:
    """A version streams what it froze, so its members are tied by the values that they had then, too."""
    ties = {}
    for name in dict.fromkeys([*DUPLICATES, *group_by]):
        field = get_field(project, name)
        frozen = (_frozen_values(field, each, ids) for each in chosen if isinstance(each, Version))
        ties[name] = encode_values(itertools.chain(stream_field_values(field, ids, label_source=None), *frozen))
    return ties


def blind_spots(project: Project, query: str, is_member: np.ndarray, ties: dict[str, FieldValues]) -> list[str]:
    """A sentence for each way in which tied assets could have gone unnoticed."""
    notes, advice = [], "Find duplicates first (enrich), and then do this again."
    if count := count_assets(project, all_of(query, _UNMEASURED)):
        notes.append(f"{count:,} of the assets have not been measured, so their duplicates are not known. {advice}")
    elif is_grouping_unfinished(project):
        notes.append(f"The last search for duplicates has not finished. {advice}")
    for name in ties.keys() - set(DUPLICATES):
        if count := int(is_member.sum() - is_member[np.unique(ties[name].rows)].sum()):
            notes.append(f"{count:,} of the assets have no {name}, and each counts as a group of its own.")
    return notes


def _frozen_values(field: FieldRef, version: Version, ids: np.ndarray) -> Iterator[tuple[int, bytes]]:
    column = "annotations" if field.is_object_field else "metadata"
    keys = ("attributes", *field.keys) if field.scope == ATTRIBUTE else field.keys
    for group in read_row_groups(version.snapshot, ["asset_id", column]):
        rows = np.searchsorted(ids, group["asset_id"].to_numpy()).tolist()
        for row, text in zip(rows, group[column].to_pylist(), strict=True):
            yield from ((row, jsontext.dumps(value)) for value in _values_at(jsontext.loads(text), keys))


def _values_at(document: Any, keys: tuple[str, ...]) -> list[Any]:
    if isinstance(document, list):
        return [value for item in document for value in _values_at(item, keys)]
    if not keys:
        return [] if document is None else [document]
    return _values_at(document.get(keys[0]), keys[1:]) if isinstance(document, dict) else []
