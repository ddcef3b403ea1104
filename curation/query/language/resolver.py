"""Checks a query against its project, and replaces each `in_set` with what it stands for."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from curation.accounts.models import Project
from curation.query.language import tree
from curation.query.language.fields import Catalogue
from curation.query.language.parser import check_depth, did_you_mean, parse_query, query_error
from curation.query.language.tree import StoredMembers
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
        if isinstance(members, tree.StoredMembers):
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


# FROM membership: How `in_set` learns about sets, which live in an app above this one.


@dataclass(frozen=True)
class LiveSet:
    name: str
    query: str


Resolver = Callable[[Project, str], StoredMembers | LiveSet]
Lister = Callable[[Project, str, int], list[str]]
_resolvers: list[Resolver] = []
_listers: list[Lister] = []


def register_set_lookup(resolver: Resolver, lister: Lister) -> None:
    _resolvers[:], _listers[:] = [resolver], [lister]


def references_with(project: Project, text: str, limit: int) -> list[str]:
    """The sets and versions whose names hold the text."""
    return _listers[0](project, text, limit)


def resolve_set(project: Project, reference: str) -> StoredMembers | LiveSet:
    """Raises `NotFound` for an unknown set or version."""
    return _resolvers[0](project, reference)
