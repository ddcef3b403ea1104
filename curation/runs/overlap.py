"""Finds the evaluated assets that a run trained on, or that have a duplicate or a sequence in its training data."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation.accounts.models import Project
from curation.assets.services import fetch_trashed_ids
from curation.core.batching import in_batches
from curation.core.formatting import format_count
from curation.core.sql import fetch_all, id_arrays
from curation.enrichment.duplicates import is_grouping_unfinished
from curation.enrichment.images import find_image_ids
from curation.query.field_values import read_field_values
from curation.query.language.fields import SEQUENCE
from curation.query.language.parser import literal
from curation.query.services import find_drive_rows, matching_ids
from curation.runs.members import get_member_ids, get_rows
from curation.runs.models import LoaderInput, Run
from curation.runs.services import TRAINING, get_purposes
from curation.sets.lookup import members_query
from curation.sets.members import get_or_create_picked_set
from curation.sets.models import Snapshot, Version
from curation.sets.snapshots import Rows, read_row_groups
from curation.splits.groups import has_had_sequences
from scenebox.errors import IntegrityError, name_some

_CAUSES = {
    "same": "the same",
    "copy": "with an exact copy",
    "near_duplicate": "with a near duplicate",
    "sequence": "from the same sequence",
}
_ROW_GROUPS_PER_LOOKUP = 250
_GROUPS_PER_QUERY = 4_000
"""This many ids fit into the longest query."""
_NO_IDS = np.empty(0, np.int64)
_FACTS = pa.schema([("asset_id", pa.int64()), ("sha256", pa.string()), ("group", pa.int64())])


@dataclass(frozen=True)
class TrainingOverlap:
    """Says which of some assets were in a run's training data, and what could not be checked."""

    run: str
    ids: np.ndarray
    query: str
    causes: list[dict[str, Any]]
    """Each has its `cause`, `count` and `query`. An asset is counted under the first that fits it."""
    warnings: list[str]
    notes: list[str]
    phrases: dict[str, str] = field(default_factory=dict)
    """For the words around each count in those sentences, this has the query. An empty one means all the assets."""

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "ids"} | {"count": len(self.ids)}


def find_training_overlap(run: Run, ids: np.ndarray, version: Version | None = None) -> TrainingOverlap:
    """Compare assets of the run's project with all that its training loaders could draw.

    The training data have the digests that their versions froze. So have the assets, if they are those of `version`.
    Near duplicates and sequences are those that the project knows today.
    """
    project, ids = run.project, np.unique(ids).astype(np.int64)
    loaders = list(run.loaders.all())
    purposes = get_purposes(loaders)
    inputs = list(
        LoaderInput.objects.filter(loader__run=run, is_drawn=True).select_related(
            "version__snapshot", "version__project", "selection"
        )
    )
    training = [each for each in inputs if purposes.get(each.loader_id, TRAINING) == TRAINING]
    if not training:
        note = f"The run “{run}” has recorded no training data, so the assets were not compared with any."
        return TrainingOverlap(run.name, _NO_IDS, "", [], [], [note])

    unchecked = {each.get_name_in(project) for each in training if each.version is None}
    facts = _read_facts(ids)
    trained_ids = _gather_ids(project, training, unchecked)
    found = {
        "same": ids[np.isin(ids, trained_ids)],
        "copy": _find_copies(project, _get_digests(facts, ids, version, unchecked), training, unchecked),
        "near_duplicate": _find_near_duplicates(project, facts, trained_ids),
        "sequence": _find_in_trained_sequences(project, ids, trained_ids),
    }
    causes, all_ids = [], _NO_IDS
    for cause, cause_ids in found.items():
        if len(new_ids := np.setdiff1d(cause_ids, all_ids)):
            causes.append({"cause": cause, "count": len(new_ids), "query": _to_query(project, new_ids)})
            all_ids = np.union1d(all_ids, new_ids)

    query = _to_query(project, all_ids) if causes else ""
    phrases: dict[str, str] = {}
    warnings = [_describe_overlap(run, causes, query, len(ids), phrases)] if causes else []
    if unchecked:
        warnings.append(
            f"The assets could not be compared with all the training data of the run “{run}”. These versions are "
            f"deleted, damaged or unknown here: {name_some(sorted(unchecked))}."
        )
    notes = _note_unknown_duplicates(project, ids, trained_ids, phrases) if len(all_ids) < len(ids) else []
    unstated = {loader.pk for loader in loaders if not loader.stated_purpose}
    if causes and any(each.loader_id in unstated for each in training):
        notes.append("If one of the run's loaders only validated, say so on the run's page and evaluate again.")
    guessed = [each for each in inputs if each.loader_id in unstated and purposes[each.loader_id] != TRAINING]
    if len(validated := np.intersect1d(np.setdiff1d(ids, all_ids), _gather_ids(project, guessed, set()))):
        phrases[streamed := f"The run streamed {format_count(len(validated))}"] = _to_query(project, validated)
        notes.append(
            f"{streamed} of these without shuffling, which is taken for validation. "
            "If it trained on them, say so on the run's page and evaluate again."
        )
    return TrainingOverlap(run.name, all_ids, query, causes, warnings, notes, phrases)


def _to_query(project: Project, ids: np.ndarray) -> str:
    return members_query(get_or_create_picked_set(project, ids))


def _describe_overlap(run: Run, causes: list[dict[str, Any]], query: str, total: int, phrases: dict[str, str]) -> str:
    parts = {f"{cause['count']:,} {_CAUSES[cause['cause']]}": cause["query"] for cause in causes}
    had, evaluated = f"had {sum(cause['count'] for cause in causes):,} of", format_count(total, "evaluated asset")
    phrases |= {had: query, evaluated: "", **parts}
    has_sequences = any(cause["cause"] == "sequence" for cause in causes)
    related = "their duplicates or sequences" if has_sequences else "duplicates of them"
    return (
        f"The training data of the run “{run}” {had} the {evaluated}, or {related} ({', '.join(parts)}). "
        "The metrics may be too good."
    )


def _read_facts(ids: np.ndarray) -> pa.Table:
    """Return the assets' digests and duplicate groups as they are now."""
    statement = """
        SELECT id, sha256, duplicate_group
        FROM assets_asset, jsonb_to_record(metadata -> 'asset') AS properties (sha256 text, duplicate_group int8)
        WHERE id = ANY(%s::bigint[])
    """
    tables = [_FACTS.empty_table()]
    for batch in id_arrays(ids):
        if rows := fetch_all(statement, [batch]):
            tables.append(pa.table(list(map(list, zip(*rows, strict=True))), schema=_FACTS))
    return pa.concat_tables(tables)


def _group_by_snapshot(inputs: Iterable[LoaderInput]) -> dict[Snapshot, list[LoaderInput]]:
    """Return one input for each distinct filter of each snapshot. One without a filter stands for all the others."""
    groups: dict[Snapshot, dict[int | None, LoaderInput]] = {}
    for each in inputs:
        if each.version:
            groups.setdefault(each.version.snapshot, {})[each.selection_id] = each
    return {snapshot: [group[None]] if None in group else list(group.values()) for snapshot, group in groups.items()}


def _gather_ids(project: Project, inputs: Iterable[LoaderInput], unchecked: set[str]) -> np.ndarray:
    """Return the ids of the project's assets in these inputs, perhaps with repeats."""
    parts = [_NO_IDS]
    for snapshot, distinct in _group_by_snapshot(inputs).items():
        if snapshot.project_id == project.pk:
            try:
                parts += [get_member_ids(snapshot, each.selection) for each in distinct]
            except IntegrityError:
                unchecked.add(distinct[0].get_name_in(project))
    return np.concatenate(parts)


def _get_digests(facts: pa.Table, ids: np.ndarray, version: Version | None, unchecked: set[str]) -> pa.Table:
    """Return the `asset_id` and `sha256` of the files that were evaluated."""
    current = facts.select(["asset_id", "sha256"]).drop_null()
    if version is None:
        return current
    try:
        frozen = pa.concat_tables([current[:0], *read_row_groups(version.snapshot, ["asset_id", "sha256"])])
    except IntegrityError:
        unchecked.add(str(version))
        return current
    return frozen.filter(np.isin(frozen["asset_id"].to_numpy(), ids))


def _find_copies(project: Project, digests: pa.Table, inputs: list[LoaderInput], unchecked: set[str]) -> np.ndarray:
    """Return the ids whose digest is that of a file in the inputs, even one of another project or one that is gone."""
    wanted = pc.unique(digests["sha256"])
    shared = [wanted[:0]]
    for snapshot, distinct in _group_by_snapshot(inputs).items():
        row_groups = read_row_groups(snapshot, ["sha256"], _join_rows(snapshot, distinct))
        try:
            # Each look-up hashes the wanted digests anew, so it takes many row groups at once.
            for tables in in_batches(row_groups, _ROW_GROUPS_PER_LOOKUP):
                column = pa.concat_tables(tables)["sha256"]
                shared.append(pc.unique(column.filter(pc.is_in(column, wanted))))
        except IntegrityError:
            unchecked.add(distinct[0].get_name_in(project))
    return digests.filter(pc.is_in(digests["sha256"], pa.concat_arrays(shared)))["asset_id"].to_numpy()


def _join_rows(snapshot: Snapshot, inputs: list[LoaderInput]) -> Rows:
    rows = [get_rows(snapshot, each.selection) for each in inputs]
    return rows[0] if len(rows) == 1 else np.unique(np.concatenate(rows))


def _find_near_duplicates(project: Project, facts: pa.Table, trained_ids: np.ndarray) -> np.ndarray:
    """Return the ids that share a duplicate group with a trained asset. Only those groups' members are read."""
    grouped = facts.select(["asset_id", "group"]).drop_null()
    if not len(grouped) or not len(trained_ids):
        return _NO_IDS
    # Queries leave out the trash, and deleting a duplicate after training does not undo the training.
    candidates = [fetch_trashed_ids(project)]
    for groups in in_batches(pc.unique(grouped["group"]).to_pylist(), _GROUPS_PER_QUERY):
        listed = ",".join(literal(str(group)) for group in groups)
        candidates.append(matching_ids(project, f"asset.duplicate_group in ({listed})"))
    members = np.concatenate(candidates)
    trained_groups = _read_facts(members[np.isin(members, trained_ids)])["group"].combine_chunks()
    return grouped.filter(pc.is_in(grouped["group"], trained_groups))["asset_id"].to_numpy()


def _find_in_trained_sequences(project: Project, ids: np.ndarray, trained_ids: np.ndarray) -> np.ndarray:
    """Return the ids that share a sequence with a trained asset, even one in the trash."""
    if not has_had_sequences(project) or not (own := read_field_values(SEQUENCE, ids)).values:
        return _NO_IDS
    rows = find_drive_rows(project, "", needs_step=False)
    names = {rows.sequences[code] for code in np.unique(rows.sequence_codes[np.isin(rows.ids, trained_ids)]).tolist()}
    names.update(read_field_values(SEQUENCE, np.intersect1d(fetch_trashed_ids(project), trained_ids)).values)
    return ids[own.rows[np.array([name in names for name in own.values])[own.codes]]]


def _note_unknown_duplicates(
    project: Project, ids: np.ndarray, trained_ids: np.ndarray, phrases: dict[str, str]
) -> list[str]:
    advice = "Find duplicates first (enrich), and then evaluate again."
    unmeasured = find_image_ids(project, "not exists(asset.phash)")
    if len(unmeasured := unmeasured[np.isin(unmeasured, ids) | np.isin(unmeasured, trained_ids)]):
        phrases[unknown := f"not known for {len(unmeasured):,} of"] = _to_query(project, unmeasured)
        return [f"Near duplicates are {unknown} the evaluated and training images. {advice}"]
    return [f"The last search for duplicates has not finished. {advice}"] if is_grouping_unfinished(project) else []
