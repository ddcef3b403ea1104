"""Checks a query against its project, looks up its sets and evaluations, and hides predictions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from curation.accounts.models import Project
from curation.query.language import tree
from curation.query.language.fields import Catalogue, FieldRef
from curation.query.language.parser import NO_NULL, check_depth, did_you_mean, parse_query, query_error
from curation.query.language.tree import StoredMembers, StoredOutcomes
from curation.query.language.type_warnings import warn_about_field_types, warn_about_position, warn_about_types
from curation.query.selections import load_selection
from scenebox.errors import NotFound, QueryError

MAX_CONDITIONS = 2_000
MAX_SET_DEPTH = 8
MAX_OUTCOME_TESTS = 8
_NOT_IN_OBJECT = "This is about a whole asset, so it cannot stand inside object(…)"
_ABOUT_ASSETS = (
    tree.ObjectCount,
    tree.InSet,
    tree.InSelection,
    tree.Labelled,
    tree.ShowPredictions,
    tree.AssetCondition,
    tree.InFrame,
)
_FREE_SWITCHES = 2
"""A `show_predictions()` in the text, and the one that an option adds, do not count as conditions."""


@dataclass(frozen=True)
class LiveSet:
    """A set whose members are the matches of a query."""

    name: str
    query: str
    is_hidden: bool = False
    """This is true for the set that stands for a bare query, which is no level of nesting."""


class _SetLookup(NamedTuple):
    resolve: Callable[[Project, str], StoredMembers | LiveSet]
    search: Callable[[Project, str, int], list[str]]


_set_lookup: _SetLookup


def register_set_lookup(
    resolve: Callable[[Project, str], StoredMembers | LiveSet], search: Callable[[Project, str, int], list[str]]
) -> None:
    """Tell the language how to find sets. The sets app calls this at start-up, since this app may not import it.

    `resolve` must raise `NotFound` for an unknown set or version.
    """
    global _set_lookup
    _set_lookup = _SetLookup(resolve, search)


def search_set_references(project: Project, text: str, limit: int) -> list[str]:
    """Return the sets and versions whose names contain the text."""
    return _set_lookup.search(project, text, limit)


class _EvaluationLookup(NamedTuple):
    resolve: Callable[[Project, str], StoredOutcomes]
    search: Callable[[Project, str, int], list[str]]
    table: str
    list_objects: Callable[[Project, StoredOutcomes, tree.OutcomeTest], np.ndarray]


_evaluation_lookup: _EvaluationLookup


def register_evaluation_lookup(
    resolve: Callable[[Project, str], StoredOutcomes],
    search: Callable[[Project, str, int], list[str]],
    table: str,
    list_objects: Callable[[Project, StoredOutcomes, tree.OutcomeTest], np.ndarray],
) -> None:
    """Tell the language how to find evaluations, as `register_set_lookup` does for sets."""
    global _evaluation_lookup
    _evaluation_lookup = _EvaluationLookup(resolve, search, table, list_objects)


def find_outcomes(project: Project, name: str) -> StoredOutcomes:
    """Return where the objects of the evaluation with this name are, or raise `NotFound`."""
    return _evaluation_lookup.resolve(project, name)


def search_evaluation_names(project: Project, text: str, limit: int) -> list[str]:
    return _evaluation_lookup.search(project, text, limit)


def get_outcomes_table() -> str:
    return _evaluation_lookup.table


def resolve_query(
    catalogue: Catalogue, query: str, within_set: str | None = None, predictions: bool = False
) -> tree.Node:
    """Parse and check a query, and return a tree without `InSet` nodes, but for live sets in a version.

    If the query belongs to a live set, `within_set` names it, so that a cycle is noticed. `predictions` has the
    effect of `show_predictions()` in the query.
    """
    node = tree.And((parse_query(query), tree.ShowPredictions(0))) if predictions else parse_query(query)
    return _Resolver(catalogue, [within_set] if within_set else []).resolve_query(node)


def resolve_scope(catalogue: Catalogue, query: str) -> tree.Node:
    """Resolve a query that only chooses assets. Its `object(…)` conditions do not narrow their objects."""
    return _Resolver(catalogue, [], picks_objects=False).resolve_query(parse_query(query))


def get_outcomes(node: tree.Node) -> StoredOutcomes | None:
    """Return the evaluation that a resolved query is about. Its objects then take the place of the annotations."""
    for each in tree.walk_affirmed(node):
        if isinstance(each, tree.ObjectCount | tree.EvaluatedAssets) and each.picks_objects and each.outcomes:
            return each.outcomes
    return None


def get_object_condition(node: tree.Node, default: tree.Node = tree.EVERYTHING) -> tree.Node:
    """Return the condition that picks a query's objects.

    An object must meet one of the `object(…)` conditions that no `not` negates. Without any, `default` decides.
    It must also be in each selection of objects that is a clause of the query.
    """
    conditions = tuple(count.condition for count in _find_picking_counts(node))
    condition = tree.Or(conditions) if conditions else default
    selections = [
        clause
        for clause in tree.get_clauses(node)
        if isinstance(clause, tree.Selected) and clause.object_keys is not None
    ]
    return tree.And((*selections, condition)) if selections else condition


def get_visible_condition(catalogue: Catalogue, node: tree.Node) -> tree.Node:
    """Return the condition for the objects that a resolved query counts.

    They are those of the sources of labels, and the predictions that the query picks by their `source`. Of an
    evaluation's objects, they are only those that the query picks.
    """
    if get_outcomes(node):
        return get_object_condition(node)
    if tree.shows_predictions(node) or not catalogue.get_prediction_sources():
        return tree.EVERYTHING
    labels = tree.ExceptSources(catalogue.get_prediction_sources())
    conditions = (count.condition for count in _find_picking_counts(node))
    named = [condition for condition in conditions if tree.names_source(condition)]
    return tree.Or((labels, *named)) if named else labels


def hide_sources(node: tree.Node, sources: frozenset[str]) -> tree.Node:
    """Return the tree in which no `object(…)` sees these sources, unless its condition names `source`."""
    match node:
        case tree.And(operands) | tree.Or(operands):
            return type(node)(tuple(hide_sources(operand, sources) for operand in operands))
        case tree.Not(operand):
            return tree.Not(hide_sources(operand, sources))
        case tree.InFrame(condition):
            return replace(node, condition=hide_sources(condition, sources))
        case tree.ObjectCount(condition, outcomes=None) if sources and not tree.names_source(condition):
            others = tree.ExceptSources(sources)
            return replace(node, condition=others if condition == tree.EVERYTHING else tree.And((condition, others)))
    return node


def _find_picking_counts(node: tree.Node) -> list[tree.ObjectCount]:
    """In a query about an evaluation, conditions on any other objects only choose assets."""
    outcomes = get_outcomes(node)
    return [
        each
        for each in tree.walk_affirmed(node)
        if isinstance(each, tree.ObjectCount) and each.picks_objects and each.outcomes == outcomes
    ]


def _explain_not_found(error: NotFound, position: int) -> QueryError:
    suggestions = error.details.get("suggestions")
    return query_error(str(error).removesuffix(did_you_mean(suggestions)).rstrip("."), position, suggestions)


class _Resolver:
    """Resolves one query. `enclosing_sets` are the live sets whose queries it is inside, outermost first."""

    def __init__(self, catalogue: Catalogue, enclosing_sets: list[str], picks_objects: bool = True) -> None:
        self._catalogue = catalogue
        self._enclosing_sets = enclosing_sets
        self._picks_objects = picks_objects
        self._condition_count = 0
        self._max_set_depth = MAX_SET_DEPTH
        self._free_switches = _FREE_SWITCHES
        self._shows_predictions = False
        self._outcomes: StoredOutcomes | None = None
        self._outcome_test_count = 0
        self._outcomes_by_name: dict[str, StoredOutcomes] = {}

    def resolve_query(self, root: tree.Node, depth: int = 0) -> tree.Node:
        """Resolve a whole query. Each decides alone about predictions, so a live set is the same whoever asks."""
        outer_choice, self._shows_predictions = self._shows_predictions, tree.shows_predictions(root)
        resolved = self.resolve(root, depth=depth)
        self._shows_predictions = outer_choice
        return resolved

    def resolve(self, node: tree.Node, in_object: bool = False, depth: int = 0) -> tree.Node:
        if isinstance(node, tree.ShowPredictions) and self._free_switches:
            self._free_switches -= 1
        elif not (tree.get_children(node) or isinstance(node, tree.InSet)):
            self._count_condition()
        if in_object and isinstance(node, _ABOUT_ASSETS):
            raise query_error(_NOT_IN_OBJECT, node.position)
        match node:
            case tree.And(operands) | tree.Or(operands):
                return type(node)(tuple(self.resolve(operand, in_object, depth + 1) for operand in operands))
            case tree.Not(operand):
                return tree.Not(self.resolve(operand, in_object, depth + 1))
            case tree.ObjectCount():
                return self._resolve_object_count(node, depth)
            case tree.InEvaluation() if in_object:
                message = "Inside object(…), in_evaluation stands once, and is joined to the rest by and"
                raise query_error(message, node.position)
            case tree.InEvaluation(name) if name == self._catalogue.own_evaluation:
                return tree.EVERYTHING
            case tree.InEvaluation():
                return tree.EvaluatedAssets(self._find_outcomes(node), self._may_pick_objects)
            case tree.SameObject():
                return self._resolve_same_object(node, depth)
            case tree.OutcomeTest():
                return self._resolve_outcome_test(node)
            case tree.AssetCondition(condition):
                return self._resolve_choice_of_assets(condition, depth)
            case tree.InFrame(condition):
                return replace(node, condition=self._resolve_choice_of_assets(condition, depth))
            case tree.ShowPredictions() if self._enclosing_sets:
                return tree.EVERYTHING
            case tree.InSet():
                return self._resolve_set(node, depth)
            case tree.InSelection():
                return self._resolve_selection(node)
            case tree.Comparison() | tree.Exists():
                node = replace(node, path=self._mark_path(node.path))
                # This also fills the catalogue's cache, because the columnar engine's threads cannot use the database.
                look_up = self._catalogue.field if isinstance(node, tree.Exists) else self._catalogue.require_field
                field = look_up(node.path, in_object)
                if isinstance(node, tree.Comparison):
                    warn_about_types(node, field)
            case tree.FieldComparison():
                node = replace(node, left=self._mark_path(node.left), right=self._mark_path(node.right))
                left = self._catalogue.require_field(node.left, in_object)
                warn_about_field_types(left, self._require_other_field(node.right, in_object))
            case tree.Distance():
                return self._resolve_distance(node, in_object)
        return node

    def _resolve_choice_of_assets(self, condition: tree.Node, depth: int) -> tree.Node:
        outer_choice, self._picks_objects = self._picks_objects, False
        resolved = self.resolve(condition, depth=depth + 1)
        self._picks_objects = outer_choice
        return resolved

    def _mark_path(self, path: tree.Path) -> tree.Path:
        return replace(path, of_outcomes=True) if self._outcomes else path

    def _require_other_field(self, path: tree.Path, in_object: bool) -> FieldRef:
        """Return the field on the right of a comparison. An unknown one is most often a text that lacks its quotes."""
        try:
            return self._catalogue.require_field(path, in_object)
        except QueryError as error:
            name = ".".join(path.keys)[:200]
            if name.lower() in ("null", "none"):
                raise query_error(NO_NULL, path.position) from None
            owner = "annotation" if in_object else "asset"
            message = f"Text and dates go in quotes, and no {owner} of this project has had a field {name}"
            suggestions = [each for each in error.suggestions if not each.startswith("object(")]
            raise query_error(message, path.position, suggestions) from None

    def _resolve_distance(self, node: tree.Distance, in_object: bool) -> tree.Node:
        if in_object and not node.names_fields:
            raise query_error(_NOT_IN_OBJECT, node.position)
        node = replace(node, latitude=self._mark_path(node.latitude), longitude=self._mark_path(node.longitude))
        for path in tree.get_paths(node):
            warn_about_position(node, self._catalogue.require_field(path, in_object))
        return node

    def _count_condition(self) -> None:
        self._condition_count += 1
        if self._condition_count > MAX_CONDITIONS:
            raise query_error(f"The query has more than {MAX_CONDITIONS:,} conditions; try in (…)", 0)

    @property
    def _may_pick_objects(self) -> bool:
        return self._picks_objects and not self._enclosing_sets

    def _resolve_object_count(self, node: tree.ObjectCount, depth: int) -> tree.Node:
        condition, outcomes = self._resolve_object_condition(node.condition, depth)
        resolved = replace(node, condition=condition, picks_objects=self._may_pick_objects, outcomes=outcomes)
        hidden = frozenset() if self._shows_predictions else self._catalogue.get_prediction_sources()
        return hide_sources(resolved, hidden)

    def _resolve_same_object(self, node: tree.SameObject, depth: int) -> tree.Node:
        condition, outcomes = self._resolve_object_condition(node.condition, depth)
        if not (outcomes and self._outcomes):
            example = 'object(in_evaluation("new") and same_object(in_evaluation("old") and …))'
            raise query_error(f"same_object compares two evaluations, as in {example}", node.position)
        return replace(node, condition=condition, outcomes=outcomes)

    def _resolve_outcome_test(self, node: tree.OutcomeTest) -> tree.Node:
        if not self._outcomes:
            example = f'object(in_evaluation("name") and {node.function}(…))'
            raise query_error(f"{node.function} tests an evaluation's objects, as in {example}", node.position)
        self._outcome_test_count += 1
        if self._outcome_test_count > MAX_OUTCOME_TESTS:
            message = f"A query may use counts_for and differs_from at most {MAX_OUTCOME_TESTS} times"
            raise query_error(message, node.position)
        try:
            return tree.ListedOutcomes(_evaluation_lookup.list_objects(self._catalogue.project, self._outcomes, node))
        except NotFound as error:
            raise _explain_not_found(error, node.position) from None

    def _resolve_object_condition(self, condition: tree.Node, depth: int) -> tuple[tree.Node, StoredOutcomes | None]:
        """Return the condition without its `in_evaluation`, and the evaluation that this names."""
        outcomes, clauses = None, tree.get_clauses(condition)
        if named := next((clause for clause in clauses if isinstance(clause, tree.InEvaluation)), None):
            outcomes = self._find_outcomes(named)
            condition = tree.And(tuple(clause for clause in clauses if clause is not named))
        outer_outcomes, self._outcomes = self._outcomes, outcomes
        condition = self.resolve(condition, in_object=True, depth=depth + 1)
        self._outcomes = outer_outcomes
        return condition, outcomes

    def _find_outcomes(self, node: tree.InEvaluation) -> StoredOutcomes:
        if node.name not in self._outcomes_by_name:
            try:
                self._outcomes_by_name[node.name] = find_outcomes(self._catalogue.project, node.name)
            except NotFound as error:
                raise _explain_not_found(error, node.position) from None
        return self._outcomes_by_name[node.name]

    def _resolve_selection(self, node: tree.InSelection) -> tree.Node:
        try:
            members, are_objects = load_selection(self._catalogue.project, node.number)
        except NotFound as error:
            raise _explain_not_found(error, node.position) from None
        return tree.Selected(members.asset_ids, members.keys if are_objects and self._may_pick_objects else None)

    def _resolve_set(self, node: tree.InSet, depth: int) -> tree.Node:
        try:
            members = _set_lookup.resolve(self._catalogue.project, node.reference)
        except NotFound as error:
            raise _explain_not_found(error, node.position) from None
        if isinstance(members, StoredMembers) or self._catalogue.is_frozen:
            self._count_condition()  # Otherwise the conditions of the set's own query count.
        if isinstance(members, StoredMembers):
            return members
        if self._catalogue.is_frozen:
            return node  # A live set's members follow from today's data, so its query must not run on a version's.
        chain = " → ".join([*self._enclosing_sets, members.name])
        if members.name in self._enclosing_sets:
            raise query_error(f"A live set cannot depend on itself: {chain}", node.position)
        if not self._enclosing_sets:
            self._max_set_depth = MAX_SET_DEPTH + members.is_hidden
        if len(self._enclosing_sets) >= self._max_set_depth:
            raise query_error(f"Live sets are nested more than {MAX_SET_DEPTH} deep: {chain}", node.position)
        self._enclosing_sets.append(members.name)
        try:
            inner = parse_query(members.query)
            check_depth(inner, depth)
            return self.resolve_query(inner, depth)
        except QueryError as error:
            # A position inside the other set's query would mark the wrong spot in this one.
            raise QueryError(f"In the live set {members.name}: {error}", {"position": node.position}) from None
        finally:
            self._enclosing_sets.pop()
