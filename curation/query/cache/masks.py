"""Evaluates a resolved tree on one segment, to a mask of its assets or objects."""

import operator
from typing import assert_never

import numpy as np

from curation.query import tree
from curation.query.cache.cells import mask_of_ids, mask_of_rows
from curation.query.cache.comparisons import code_test, within
from curation.query.cache.members import member_ids
from curation.query.cache.segments import LABELLED, Segment
from curation.query.limits import Deadline
from curation.query.names import Catalogue
from curation.query.values import key_of

_OPERATORS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Masks:
    """Reads what it needs of the database when it is made, so that any thread may use it."""

    def __init__(self, catalogue: Catalogue, root: tree.Node, deadline: Deadline) -> None:
        self._catalogue, self._deadline = catalogue, deadline
        listed = {node for node in tree.walk(root) if isinstance(node, tree.Listed)}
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
                return column.cells.rows_where(within(column.dictionary.equal_to(key_of(source))))
            case tree.Listed():
                return mask_of_ids(segment.rows.ids, self._members[node])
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
