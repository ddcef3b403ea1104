"""Evaluates a resolved query on a segment, which gives a mask of its matching assets or objects.

A comparison looks only at a column's distinct values, and so becomes a cheap test of the rows' codes. The members of
a static set or a version are kept in a file by whichever reader first needs them.
"""

import functools
import operator
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import assert_never

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation.assets.revisions import RevisionRef, changed_member_ids, is_in_history, latest_revision_ref
from curation.core import bitmaps
from curation.core.sql import fetch_all, fetch_ids, id_array
from curation.query.columnar.arrays import indices_to_mask, isin_sorted
from curation.query.columnar.column_pairs import compare_columns, measure_column_distances
from curation.query.columnar.encoding import PAYLOAD_TYPES, CodeTest, Dictionary, build_span_test, to_numpy_mask
from curation.query.columnar.files import MEMBERS_FOLDER, ArrayFile, DamagedFileError, get_project_folder, write_file
from curation.query.columnar.outcomes import TRUTH_COLUMN, list_truths, open_outcomes
from curation.query.columnar.segments import LABELLED_COLUMN, ObjectSubset, Segment
from curation.query.columnar.state import CacheState, Layer
from curation.query.engine import POSITION_BITS, Deadline, complex_pattern_error
from curation.query.language import tree
from curation.query.language.fields import Catalogue
from curation.query.language.values import INSTANT_DIGITS, NUMBERS, Key, Kind, glob_to_regex, to_key

_COUNT_OPERATORS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_TEXT_OPERATORS = {"<": pc.less, "<=": pc.less_equal, ">": pc.greater, ">=": pc.greater_equal}
_MAX_VALUES_TESTED_SINGLY = 8
_MEMBERS_GROUP = "members"


class Evaluator:
    """Evaluates the nodes of one query. It reads the database only when it is created, so any thread may use it."""

    def __init__(self, state: CacheState, catalogue: Catalogue, root: tree.Node, deadline: Deadline) -> None:
        self._state = state
        self._catalogue = catalogue
        self._deadline = deadline
        sets = {node for node in tree.walk(root) if isinstance(node, tree.StoredMembers)}
        self._member_ids = {node: _load_member_ids(catalogue.project.pk, node) for node in sets}
        evaluations = {outcomes for node in tree.walk(root) if (outcomes := getattr(node, "outcomes", None))}
        self.outcome_parts = {outcomes: open_outcomes(outcomes) for outcomes in evaluations}
        # These answers are the same for every layer. Nodes go by identity, as tests for 1 and for true are equal.
        self._truths: dict[int, pa.Array] = {}
        self._outcome_exceptions: dict[int, np.ndarray] = {}
        self._matching_frames: dict[int, np.ndarray] = {}
        for node in reversed(list(tree.walk(root))):  # A node comes after those below it.
            if isinstance(node, tree.SameObject) and node.outcomes:
                find_objects = functools.partial(self.evaluate, node.condition, in_object=True)
                self._truths[id(node)] = list_truths(self.outcome_parts[node.outcomes], find_objects)
            elif isinstance(node, tree.ObjectCount) and node.outcomes:
                self._outcome_exceptions[id(node)] = self._find_exceptions(node, self.outcome_parts[node.outcomes])
            elif isinstance(node, tree.InFrame):
                masks = [self.find_assets(node.condition, layer) for layer in state.layers]
                self._matching_frames[id(node)] = state.frames.find_holding(masks)

    def find_assets(self, node: tree.Node, layer: Layer) -> np.ndarray:
        """Return a mask of the layer's assets that match and still count."""
        mask = self.evaluate(node, layer.segment, in_object=False)
        if layer.current is not None:
            mask &= layer.current
        return mask

    def evaluate(self, node: tree.Node, segment: Segment, in_object: bool) -> np.ndarray:
        """Return a mask of the matching assets, or objects if `in_object` is set. The caller may change the array."""
        self._deadline.check()
        match node:
            case tree.And(operands) | tree.Or(operands):
                is_and = isinstance(node, tree.And)
                combine = np.logical_and if is_and else np.logical_or
                mask = np.full(len(segment.rows.owners if in_object else segment.rows.ids), is_and)
                for operand in operands:
                    combine(mask, self.evaluate(operand, segment, in_object), out=mask)
                return mask
            case tree.Not(operand):
                return ~self.evaluate(operand, segment, in_object)
            case tree.Exists(path):
                column = segment.get_column(self._catalogue.field(path, in_object))
                return column.cells.match_rows(lambda codes: codes > 0)
            case tree.Comparison(path):
                column = segment.get_column(self._catalogue.field(path, in_object))
                return column.cells.match_rows(_build_comparison_test(column.dictionary, node))
            case tree.FieldComparison() | tree.Distance():
                paths = tree.get_paths(node)
                first, second = (segment.get_column(self._catalogue.field(path, in_object)) for path in paths)
                if isinstance(node, tree.FieldComparison):
                    return compare_columns(first, node.operator, second)
                distances = measure_column_distances(first, second, node.centre)
                return _COUNT_OPERATORS[node.operator](distances, node.metres)
            case tree.ObjectCount() if node.outcomes:
                is_exception = isin_sorted(segment.rows.ids, self._outcome_exceptions[id(node)])
                return is_exception != _COUNT_OPERATORS[node.operator](0, node.count)
            case tree.ObjectCount():
                return self._evaluate_object_count(node, segment)
            case tree.InFrame():
                return self._state.frames.find_rows(self._matching_frames[id(node)], segment)
            case tree.Labelled(source):
                column = segment.get_column(LABELLED_COLUMN)
                return column.cells.match_rows(build_span_test(column.dictionary.find_key(to_key(source))))
            case tree.ShowPredictions():
                return np.ones(len(segment.rows.ids), bool)
            case tree.ExceptSources(sources):
                return segment.get_objects_except(sources).mask.copy()
            case tree.StoredMembers():
                return isin_sorted(segment.rows.ids, self._member_ids[node])
            case tree.ListedMembers(ids):
                return isin_sorted(segment.rows.ids, ids)
            case tree.Selected():
                return _evaluate_selection(node, segment, in_object)
            case tree.EvaluatedAssets(outcomes):
                return isin_sorted(
                    segment.rows.ids, _concatenate_ids(part.rows.ids for part in self.outcome_parts[outcomes])
                )
            case tree.SameObject():
                column, truths = segment.get_column(TRUTH_COLUMN), self._truths[id(node)]
                passes = column.dictionary.match_texts(lambda texts: pc.is_in(texts, truths))
                return column.cells.match_rows(passes.take)
            case tree.ListedOutcomes(ids):
                rows = segment.rows
                positions = np.arange(len(rows.owners)) - rows.starts.take(rows.owners)
                return isin_sorted(rows.ids.take(rows.owners) << POSITION_BITS | positions, ids)
            case tree.InSet() | tree.InSelection() | tree.InEvaluation() | tree.AssetCondition() | tree.OutcomeTest():
                raise ValueError("The tree has not been resolved.")
        assert_never(node)

    def find_visible_objects(self, condition: tree.Node, segment: Segment) -> ObjectSubset | None:
        """Return the objects that meet a condition, or None if all do."""
        if isinstance(condition, tree.ExceptSources):
            subset = segment.get_objects_except(condition.sources)
        elif condition == tree.EVERYTHING:
            return None
        else:
            subset = ObjectSubset(segment.rows, self.evaluate(condition, segment, in_object=True))
        return subset if subset.count < len(subset.mask) else None

    def _find_exceptions(self, node: tree.ObjectCount, parts: list[Segment]) -> np.ndarray:
        """Return the evaluation's assets for which the test comes out otherwise than for an asset without objects."""
        passes_without_objects = _COUNT_OPERATORS[node.operator](0, node.count)
        return _concatenate_ids(
            part.rows.ids[self._evaluate_object_count(node, part) != passes_without_objects] for part in parts
        )

    def _evaluate_object_count(self, node: tree.ObjectCount, segment: Segment) -> np.ndarray:
        compare = _COUNT_OPERATORS[node.operator]
        if node.condition == tree.EVERYTHING:
            return compare(segment.rows.object_counts, node.count)
        if isinstance(node.condition, tree.ExceptSources):
            return compare(segment.get_objects_except(node.condition.sources).object_counts, float(node.count))
        asset_count = len(segment.rows.ids)
        owners = segment.rows.owners.take(np.flatnonzero(self.evaluate(node.condition, segment, in_object=True)))
        if (node.operator, node.count) == (">=", 1):
            return indices_to_mask(asset_count, owners)
        return compare(np.bincount(owners, minlength=asset_count), float(node.count))


def _evaluate_selection(node: tree.Selected, segment: Segment, in_object: bool) -> np.ndarray:
    mask = isin_sorted(segment.rows.ids, node.asset_ids)
    if not in_object:
        return mask
    assert node.object_keys is not None
    rows = np.flatnonzero(segment.rows.expand_to_objects(mask))
    is_listed = pc.is_in(pa.array(segment.get_object_keys(rows)), pa.array(node.object_keys))
    return indices_to_mask(len(segment.rows.owners), rows[to_numpy_mask(is_listed)])


def _concatenate_ids(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.int64), *arrays])


def _build_comparison_test(dictionary: Dictionary, node: tree.Comparison) -> CodeTest:
    if node.operator == "in":
        return _build_membership_test(dictionary, list(map(to_key, node.values)))
    [value] = node.values
    if node.operator == "contains":
        return dictionary.match_texts(lambda texts: pc.match_substring(texts, value)).take
    if node.operator == "matches":
        return _build_glob_test(dictionary, str(value))
    key = to_key(value)
    kind, _ = key
    if kind == Kind.TEXT and node.operator in _TEXT_OPERATORS and Kind.DATE in dictionary.payloads:
        # Against a text, dates compare as they were written, and their codes are not in that order.
        return dictionary.match_texts(lambda texts: _TEXT_OPERATORS[node.operator](texts, value)).take
    equal = dictionary.find_equal_keys(key)
    comparable = dictionary.get_span(*NUMBERS) if kind in NUMBERS else dictionary.get_span(kind)
    spans = {
        "<": slice(comparable.start, equal.start),
        "<=": slice(comparable.start, equal.stop),
        "=": equal,
        ">=": slice(equal.start, comparable.stop),
        ">": slice(equal.stop, comparable.stop),
    }
    return build_span_test(spans[node.operator])


def _build_membership_test(dictionary: Dictionary, keys: list[Key]) -> CodeTest:
    if 0 < len(keys) <= _MAX_VALUES_TESTED_SINGLY:
        tests = [build_span_test(dictionary.find_equal_keys(key)) for key in keys]
        return lambda codes: np.logical_or.reduce([test(codes) for test in tests])
    # Dates are cut down to their instants on both sides, so that any spelling matches.
    wanted = defaultdict(list)
    for kind, payload in keys:
        wanted[kind].append(payload[:INSTANT_DIGITS] if kind == Kind.DATE else payload)
    passes = np.zeros(len(dictionary), bool)
    for kind in wanted.keys() & dictionary.payloads.keys():
        payloads = dictionary.payloads[kind]
        if kind == Kind.DATE:
            payloads = pc.utf8_slice_codeunits(payloads, 0, INSTANT_DIGITS)
        is_wanted = pc.is_in(payloads, pa.array(wanted[kind], PAYLOAD_TYPES[kind]))
        passes[dictionary.get_span(kind)] = to_numpy_mask(is_wanted)
    return passes.take


def _build_glob_test(dictionary: Dictionary, glob: str) -> CodeTest:
    prefix = re.split(r"[*?[]", glob, maxsplit=1)[0]
    if glob == prefix + "*":
        return dictionary.match_texts(lambda texts: pc.starts_with(texts, prefix), prefix).take
    pattern = f"(?s){glob_to_regex(glob)}"
    try:
        return dictionary.match_texts(lambda texts: pc.match_substring_regex(texts, pattern), prefix).take
    except pa.ArrowInvalid:
        raise complex_pattern_error() from None


def _load_member_ids(project_id: int, members: tree.StoredMembers) -> np.ndarray:
    """Return the ids in a static set or a version in ascending order, and keep them in a file for the next query."""
    path = get_project_folder(project_id) / MEMBERS_FOLDER / (members.digest or f"set-{members.owner_id}")
    statement = f"SELECT asset_id FROM {members.table} WHERE {members.owner_column} = %s"
    revision = latest_revision_ref(project_id)
    changed_ids = None
    with suppress(DamagedFileError):
        file = ArrayFile(path)
        ids = file.read(_MEMBERS_GROUP)["ids"].to_numpy()
        if members.digest:  # A version never changes.
            return ids
        stored_revision = RevisionRef(*file.metadata["mark"])
        if is_in_history(project_id, stored_revision):
            changed_ids = changed_member_ids(project_id, members.owner_id, stored_revision.number)

    if members.digest:
        blocks = f"SELECT block, bits FROM {members.table} WHERE {members.owner_column} = %s"
        ids = bitmaps.from_blocks(fetch_all(blocks, [members.owner_id]))
    elif changed_ids is None:
        ids = fetch_ids(statement, [members.owner_id])
    elif len(changed_ids) == 0:
        return ids
    else:
        present = fetch_ids(f"{statement} AND asset_id = ANY(%s::bigint[])", [members.owner_id, id_array(changed_ids)])
        ids = ids[~isin_sorted(ids, changed_ids)]
        ids = np.insert(ids, np.searchsorted(ids, present), present)

    if latest_revision_ref(project_id) == revision:  # After a write in between, the ids might mix two revisions.
        with suppress(OSError):
            write_file(path, [(_MEMBERS_GROUP, {"ids": ids})], mark=list(revision))
    return ids
