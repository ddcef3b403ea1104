"""Evaluates a resolved tree on one segment, to a mask of its assets or objects."""

import operator
import re
from collections import defaultdict
from collections.abc import Callable
from typing import assert_never

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation.query.columnar.arrays import isin_sorted, mask_of_rows
from curation.query.columnar.encoding import KEY_TYPES, Dictionary, as_mask
from curation.query.columnar.segments import LABELLED, Segment
from curation.query.columnar.set_members import member_ids
from curation.query.engine import Deadline, too_complex
from curation.query.language import tree
from curation.query.language.fields import Catalogue
from curation.query.language.globs import glob_to_regex
from curation.query.language.tree import Comparison
from curation.query.language.values import INSTANT_DIGITS, NUMBERS, Key, Kind, to_key

_OPERATORS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Masks:
    """Reads what it needs of the database when it is made, so that any thread may use it."""

    def __init__(self, catalogue: Catalogue, root: tree.Node, deadline: Deadline) -> None:
        self._catalogue, self._deadline = catalogue, deadline
        listed = {node for node in tree.walk(root) if isinstance(node, tree.StoredMembers)}
        self._members = {node: member_ids(catalogue.project.pk, node) for node in listed}

    def of(self, node: tree.Node, segment: Segment, in_object: bool) -> np.ndarray:
        """A new array, which the caller may change."""
        self._deadline.check()
        match node:
            case tree.And(operands) | tree.Or(operands):
                is_and = isinstance(node, tree.And)
                mask = np.full(len(segment.rows.owners if in_object else segment.rows.ids), is_and)
                for operand in operands:
                    (np.logical_and if is_and else np.logical_or)(mask, self.of(operand, segment, in_object), out=mask)
                return mask
            case tree.Not(operand):
                return ~self.of(operand, segment, in_object)
            case tree.Exists(path):
                return segment.column(self._catalogue.field(path, in_object)).cells.rows_where(lambda codes: codes > 0)
            case tree.Comparison(path):
                column = segment.column(self._catalogue.field(path, in_object))
                return column.cells.rows_where(code_test(column.dictionary, node))
            case tree.ObjectCount():
                return self._object_count(node, segment)
            case tree.Labelled(source):
                column = segment.column(LABELLED)
                return column.cells.rows_where(within(column.dictionary.equal_to(to_key(source))))
            case tree.StoredMembers():
                return isin_sorted(segment.rows.ids, self._members[node])
            case tree.InSet():
                raise ValueError("The tree has not been resolved.")
        assert_never(node)

    def _object_count(self, node: tree.ObjectCount, segment: Segment) -> np.ndarray:
        size = len(segment.rows.ids)
        if node.condition == tree.EVERYTHING:
            return _OPERATORS[node.operator](segment.rows.object_counts, node.count)
        owners = segment.rows.owners.take(np.flatnonzero(self.of(node.condition, segment, True)))
        if (node.operator, node.count) == (">=", 1):
            return mask_of_rows(size, owners)
        return _OPERATORS[node.operator](np.bincount(owners, minlength=size), float(node.count))


# FROM comparisons: Turns a comparison into a test of codes, by looking at a column's distinct values alone.


Test = Callable[[np.ndarray], np.ndarray]
_ON_TEXT = {"<": pc.less, "<=": pc.less_equal, ">": pc.greater, ">=": pc.greater_equal}
_FEW_VALUES = 8


def code_test(dictionary: Dictionary, node: Comparison) -> Test:
    if node.operator == "in":
        return _one_of(dictionary, list(map(to_key, node.values)))
    [value] = node.values
    if node.operator == "contains":
        return dictionary.texts_where(lambda texts: pc.match_substring(texts, value)).take
    if node.operator == "matches":
        return _matching(dictionary, str(value))
    kind, _ = key = to_key(value)
    if kind == Kind.TEXT and node.operator in _ON_TEXT and Kind.DATE in dictionary.keys:
        return dictionary.texts_where(lambda texts: _ON_TEXT[node.operator](texts, value)).take
    equal, alike = equal_values(dictionary, key), dictionary.span(*(NUMBERS if kind in NUMBERS else [kind]))
    start = {">": equal.stop, ">=": equal.start, "=": equal.start}.get(node.operator, alike.start)
    stop = {"<": equal.start, "<=": equal.stop, "=": equal.stop}.get(node.operator, alike.stop)
    return within(slice(start, stop))


def within(span: slice) -> Test:
    """Codes are unsigned, so those below the span wrap round to beyond it."""
    if span.stop - span.start == 1:
        return lambda codes: codes == span.start
    return lambda codes: codes - codes.dtype.type(span.start) < span.stop - span.start


def equal_values(dictionary: Dictionary, key: Key) -> slice:
    """Unlike `equal_to`, it takes in the other spellings of an instant."""
    kind, inner = key
    if kind != Kind.DATE:
        return dictionary.equal_to(key)
    instant = inner[:INSTANT_DIGITS]
    return slice(dictionary.codes_below((kind, instant)), dictionary.codes_below((kind, instant + "~")))


def _one_of(dictionary: Dictionary, keys: list[Key]) -> Test:
    if 0 < len(keys) <= _FEW_VALUES:
        tests = [within(equal_values(dictionary, key)) for key in keys]
        return lambda codes: np.logical_or.reduce([test(codes) for test in tests])
    wanted = defaultdict(list)
    for kind, inner in keys:
        wanted[kind].append(inner[:INSTANT_DIGITS] if kind == Kind.DATE else inner)
    passes = np.zeros(len(dictionary), bool)
    for kind in wanted.keys() & dictionary.keys.keys():
        own = dictionary.keys[kind]
        own = pc.utf8_slice_codeunits(own, 0, INSTANT_DIGITS) if kind == Kind.DATE else own
        passes[dictionary.span(kind)] = as_mask(pc.is_in(own, pa.array(wanted[kind], KEY_TYPES[kind])))
    return passes.take


def _matching(dictionary: Dictionary, glob: str) -> Test:
    prefix = re.split(r"[*?[]", glob, maxsplit=1)[0]
    if glob == prefix + "*":
        return dictionary.texts_where(lambda texts: pc.starts_with(texts, prefix), prefix).take
    pattern = f"(?s){glob_to_regex(glob)}"
    try:
        return dictionary.texts_where(lambda texts: pc.match_substring_regex(texts, pattern), prefix).take
    except pa.ArrowInvalid:
        raise too_complex() from None
