"""Checks a query against its project, and replaces each `in_set` with what it stands for."""

from dataclasses import replace

from curation.query import tree
from curation.query.membership import resolve_set
from curation.query.names import Catalogue
from curation.query.parser import check_depth, did_you_mean, parse_query, query_error
from scenebox.errors import NotFound, QueryError

MAX_CONDITIONS = 2_000
MAX_SET_DEPTH = 8


def resolve_query(catalogue: Catalogue, query: str, within_set: str | None = None) -> tree.Node:
    """`within_set` names the live set that holds the query."""
    return _Resolver(catalogue, [within_set] if within_set else []).resolved(parse_query(query), False, 0)


def resolve_scope(catalogue: Catalogue, query: str) -> tree.Node:
    """Of a query that chooses assets, and none of their objects."""
    return _Resolver(catalogue, [], picks_objects=False).resolved(parse_query(query), False, 0)


def object_condition(node: tree.Node) -> tree.Node:
    """What picks a query's objects: any of its `object(…)` conditions that no `not` negates, or else nothing."""
    conditions = tuple(inner.condition for inner in _object_counts(node, True))
    return tree.Or(conditions) if conditions else tree.EVERYTHING


def _object_counts(node: tree.Node, is_positive: bool) -> list[tree.ObjectCount]:
    if isinstance(node, tree.ObjectCount):
        return [node] if is_positive and node.picks_objects else []
    is_positive ^= isinstance(node, tree.Not)
    return [found for child in tree.children(node) for found in _object_counts(child, is_positive)]


class _Resolver:
    def __init__(self, catalogue: Catalogue, open_sets: list[str], picks_objects: bool = True) -> None:
        self._catalogue = catalogue
        self._open_sets = open_sets
        self._picks_objects = picks_objects
        self._conditions = 0

    def resolved(self, node: tree.Node, in_object: bool, depth: int) -> tree.Node:
        self._conditions += 1
        if self._conditions > MAX_CONDITIONS:
            raise query_error(f"The query has more than {MAX_CONDITIONS:,} conditions; try in (…)", 0)
        if in_object and isinstance(node, tree.ObjectCount | tree.InSet | tree.Labelled):
            raise query_error("This is about a whole asset, so it cannot stand inside object(…)", node.position)
        match node:
            case tree.And(operands) | tree.Or(operands):
                return type(node)(tuple(self.resolved(operand, in_object, depth + 1) for operand in operands))
            case tree.Not(operand):
                return tree.Not(self.resolved(operand, in_object, depth + 1))
            case tree.ObjectCount():
                condition = self.resolved(node.condition, True, depth + 1)
                return replace(node, condition=condition, picks_objects=self._picks_objects and not self._open_sets)
            case tree.InSet():
                return self._members(node, depth)
            case tree.Comparison(path):
                self._catalogue.known_field(path, in_object)
            case tree.Exists(path):
                self._catalogue.field(path, in_object)  # Looked up now, since the cache's threads have no database.
        return node

    def _members(self, node: tree.InSet, depth: int) -> tree.Node:
        try:
            members = resolve_set(self._catalogue.project, node.reference)
        except NotFound as error:
            suggestions = error.details.get("suggestions")
            message = str(error).removesuffix(did_you_mean(suggestions)).rstrip(".")
            raise query_error(message, node.position, suggestions) from None
        if isinstance(members, tree.Listed):
            return members
        chain = " → ".join([*self._open_sets, members.name])
        if members.name in self._open_sets:
            raise query_error(f"A live set cannot depend on itself: {chain}", node.position)
        if len(self._open_sets) >= MAX_SET_DEPTH:
            raise query_error(f"Live sets are nested more than {MAX_SET_DEPTH} deep: {chain}", node.position)
        self._open_sets.append(members.name)
        try:
            inner = parse_query(members.query)
            check_depth(inner, depth)
            return self.resolved(inner, False, depth)
        except QueryError as error:
            # The position inside another set's query would mark the wrong place in this one.
            raise QueryError(f"In the live set {members.name}: {error}", {"position": node.position}) from None
        finally:
            self._open_sets.pop()
