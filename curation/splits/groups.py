"""Reads the values that put assets into one group, which a split must not divide and the leak report looks for."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from curation.accounts.models import Project
from curation.enrichment.duplicates import is_grouping_unfinished
from curation.query.field_values import FieldValues, encode_values, get_field, read_field_values, stream_field_values
from curation.query.language.fields import ATTRIBUTE, SEQUENCE, STEP, FieldRef
from curation.query.language.filters import all_of
from curation.query.services import count_assets
from curation.sets.models import AssetSet, Version
from curation.sets.snapshots import read_row_groups
from scenebox import jsontext

DUPLICATE_FIELDS = ("asset.sha256", "asset.duplicate_group")
"""These fields always group assets, whatever `group_by` names."""
_UNMEASURED_QUERY = '(asset.type = "image" and not exists(asset.phash)) or not exists(asset.sha256)'


def has_had_sequences(project: Project) -> bool:
    """Return whether any asset has had a sequence. One that is gone may still be in a version or an earlier split."""
    return project.fields.filter(scope=SEQUENCE.scope, path=SEQUENCE.path).exists()


def read_group_values(
    project: Project, ids: np.ndarray, group_by: list[str], sets: list[AssetSet | Version], by_sequence: bool
) -> dict[str, FieldValues]:
    """Return the values that the assets have in each grouping field, by the field's name.

    A version streams the values that it froze. So for each version among `sets`, those count beside today's values.
    """
    versions = [each for each in sets if isinstance(each, Version)]
    group_values = {}
    of_drives = [SEQUENCE.path] if by_sequence and has_had_sequences(project) else []
    for name in dict.fromkeys([*DUPLICATE_FIELDS, *of_drives, *group_by]):
        field = get_field(project, name)
        current = stream_field_values(field, ids, label_source=None)
        frozen = [_stream_frozen_values(field, version, ids) for version in versions]
        values = encode_values(itertools.chain(current, *frozen))
        if values.values or name in group_by or name in DUPLICATE_FIELDS:
            group_values[name] = values
    return group_values


def read_frames(project: Project, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices into `ids` of the assets that are in a frame, and a code for each one's frame."""
    wanted = ids if has_had_sequences(project) else ids[:0]
    sequences, steps = read_field_values(SEQUENCE, wanted), read_field_values(STEP, wanted)
    rows, first, second = np.intersect1d(sequences.rows, steps.rows, return_indices=True)
    return rows, sequences.codes[first] * len(steps.values) + steps.codes[second]


def build_group_warnings(
    project: Project, query: str, is_member: np.ndarray, group_by: list[str], group_values: dict[str, FieldValues]
) -> list[str]:
    """Return a warning for each way in which assets of one group could have gone unnoticed."""
    warnings = []
    advice = "Find duplicates first (enrich), and then do this again."
    if count := count_assets(project, all_of(query, _UNMEASURED_QUERY)):
        warnings.append(f"{count:,} of the assets have not been measured, so their duplicates are not known. {advice}")
    elif is_grouping_unfinished(project):
        warnings.append(f"The last search for duplicates has not finished. {advice}")
    for name, column in group_values.items():
        if name in DUPLICATE_FIELDS or name not in group_by:
            continue
        members_with_value = is_member[np.unique(column.rows)].sum()
        if count := int(is_member.sum() - members_with_value):
            warnings.append(f"{count:,} of the assets have no {name}, and each counts as a group of its own.")
    return warnings


def _stream_frozen_values(field: FieldRef, version: Version, ids: np.ndarray) -> Iterator[tuple[int, bytes]]:
    """Yield an index into `ids` and the value as JSON, for each value of the field in the version's snapshot."""
    column = "annotations" if field.is_object_field else "metadata"
    keys = ("attributes", *field.keys) if field.scope == ATTRIBUTE else field.keys
    for row_group in read_row_groups(version.snapshot, ["asset_id", column]):
        rows = np.searchsorted(ids, row_group["asset_id"].to_numpy()).tolist()
        for row, text in zip(rows, row_group[column].to_pylist(), strict=True):
            for value in _find_values(jsontext.loads(text), keys):
                yield row, jsontext.dumps(value)


def _find_values(document: Any, keys: tuple[str, ...]) -> list[Any]:
    """Return the values at a path of keys. Lists along the path are searched item by item, and null is no value."""
    if isinstance(document, list):
        return [value for item in document for value in _find_values(item, keys)]
    if not keys:
        return [] if document is None else [document]
    if isinstance(document, dict):
        return _find_values(document.get(keys[0]), keys[1:])
    return []
