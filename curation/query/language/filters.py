"""Reads and changes the filter that a query's text has on one field. The rest of the text stays as it was typed."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

from curation.query.language import tree
from curation.query.language.fields import ATTRIBUTE, OBJECT_FIELDS, FieldRef
from curation.query.language.parser import get_top_level_tokens, literal, parse_query
from curation.query.language.tree import Value
from curation.query.language.values import Key, to_key
from scenebox.errors import InvalidInput, QueryError
from scenebox.outcomes import in_evaluation

NO_OBJECTS = "not object()"
SHOW_PREDICTIONS = "show_predictions()"
_BOUND_OPERATORS = ("<", "<=", ">", ">=")


@dataclass(frozen=True)
class Filter:
    """A condition on one field: it has one of the values, lies within the bounds, or is missing.

    A bound is an operator and a value. An empty filter lets everything pass.
    """

    values: tuple[Value, ...] = ()
    bounds: tuple[tuple[str, Value], ...] = ()
    missing: bool = False

    @classmethod
    def between(cls, start: Value | None, end: Value | None) -> "Filter":
        """Return the range that includes `start` and excludes `end`, as a bin does. None leaves that side open."""
        bounds = ((">=", start), ("<", end))
        return cls(bounds=tuple((operator, value) for operator, value in bounds if value is not None))

    def __bool__(self) -> bool:
        return bool(self.values or self.bounds or self.missing)

    @property
    def has_only_bounds(self) -> bool:
        return bool(self.bounds) and not (self.values or self.missing)

    def has(self, value: Value) -> bool:
        return bool(self.values) and to_key(value) in self._keys

    @functools.cached_property
    def _keys(self) -> frozenset[Key]:
        """Keys are compared, because Python itself takes True for 1."""
        return frozenset(map(to_key, self.values))

    def toggled(self, value: Value) -> "Filter":
        """Return a copy without bounds, in which the value is added, or removed if it was there."""
        others = tuple(other for other in self.values if to_key(other) != to_key(value))
        return replace(self, values=others if self.has(value) else (*others, value), bounds=())

    def text(self, field: FieldRef) -> str:
        """Return the filter in the query language. For a field of annotations, the text belongs inside `object(…)`."""
        name = _format_field_name(field)
        alternatives = []
        if len(self.values) == 1:
            alternatives.append(f"{name} = {literal(self.values[0])}")
        elif self.values:
            alternatives.append(f"{name} in ({', '.join(map(literal, self.values))})")
        if self.bounds:
            alternatives.append(" and ".join(f"{name} {operator} {literal(value)}" for operator, value in self.bounds))
        if self.missing:
            alternatives.append(f"not exists({name})")
        text = " or ".join(alternatives)
        return f"({text})" if len(alternatives) > 1 else text


def all_of(*queries: str) -> str:
    """Return one query that matches what all of these queries match."""
    return _join_clauses([_parse_clause(query) for query in queries if query.strip()])


def shows_predictions(query: str) -> bool:
    """Return whether the query switches predictions on. One with a mistake does not."""
    try:
        return tree.shows_predictions(parse_query(query))
    except QueryError:
        return False


def get_evaluation_name(query: str) -> str | None:
    """Return the evaluation that the query is about. One with a mistake is about none."""
    try:
        return tree.get_evaluation_name(parse_query(query))
    except QueryError:
        return None


def list_evaluation_names(query: str) -> set[str]:
    """Return every evaluation that the query names. One with a mistake names none."""
    try:
        nodes = list(tree.walk(parse_query(query)))
    except QueryError:
        return set()
    tests = [node for node in nodes if isinstance(node, tree.OutcomeTest) and node.function == "differs_from"]
    return {node.name for node in nodes if isinstance(node, tree.InEvaluation)} | {node.arguments[0] for node in tests}


def as_clause(query: str) -> str:
    """Return the query in a form that `and` can follow, which means in parentheses if it needs them."""
    return f"({query.strip()})" if _has_top_level_or(query) else query.strip()


@dataclass(frozen=True)
class _Clause:
    text: str
    node: tree.Node
    needs_parentheses: bool

    @property
    def object_condition(self) -> str | None:
        """This is the text between the parentheses if the clause is an `object(…)`, and otherwise None."""
        keyword, _, rest = self.text.partition("(")
        if isinstance(self.node, tree.ObjectCount) and keyword.strip().lower() == "object":
            return rest[:-1]
        return None

    @property
    def wants_no_objects(self) -> bool:
        match self.node:
            case tree.Not(tree.ObjectCount(tree.EVERYTHING, ">=", 1)):
                return True
        return False


class _FoundFilter(NamedTuple):
    filter: Filter
    clause_indices: list[int]


class _ObjectClause(NamedTuple):
    condition: "QueryText"
    clause_indices: list[int]


class QueryText:
    """A query's text, split into the clauses that `and` joins. Each `with_` method returns an edited text.

    Filters on annotations share one `object(…)`, so that one and the same object has to meet them all. In a
    query about an evaluation, that is the one which names the evaluation.
    """

    def __init__(self, text: str, in_object: bool = False) -> None:
        self._clauses = [_parse_clause(clause) for clause in _split_clauses(text)]
        self._in_object = in_object
        self._evaluation = None if in_object else get_evaluation_name(text)
        self._empty_condition = "" if self._evaluation is None else in_evaluation(self._evaluation)

    @property
    def wants_no_objects(self) -> bool:
        return any(clause.wants_no_objects for clause in self._clauses)

    def filter_on(self, field: FieldRef) -> Filter:
        """Return the filter that the query has on a field. It is empty if there is none."""
        if field.is_object_field and not self._in_object:
            return self._find_object_clause(field).condition.filter_on(field)
        return self._find_filter(field).filter

    def with_filter(self, field: FieldRef, new: Filter) -> str:
        """Return the text with `new` as the field's filter. An empty filter removes the present one."""
        if self._in_object or not field.is_object_field:
            return self._replace_clauses(self._find_filter(field).clause_indices, new.text(field))
        indices = [index for index, clause in enumerate(self._clauses) if clause.wants_no_objects]
        object_clause = self._find_object_clause(field)
        condition = ""
        if new or object_clause.condition.filter_on(field):
            indices += object_clause.clause_indices
            condition = object_clause.condition.with_filter(field, new)
        if condition == self._empty_condition and any(clause.text == condition for clause in self._clauses):
            condition = ""  # The query is about the evaluation anyway, and keeps the assets that have no objects.
        return self._replace_clauses(indices, f"object({condition})" if condition else "")

    def exclusions_on(self, field: FieldRef) -> Filter:
        """Return the values of a field whose assets the query leaves out."""
        return self._find_exclusions(field).filter

    def with_exclusions(self, field: FieldRef, values: Filter) -> str:
        """Return the text that leaves out the assets with these values of the field, instead of the present ones."""
        condition = values.text(field)
        if condition and field.is_object_field:
            condition = f"object({all_of(self._empty_condition, condition)})"
        return self._replace_clauses(self._find_exclusions(field).clause_indices, condition and f"not {condition}")

    def with_predictions(self, are_shown: bool) -> str:
        """Return the text with or without `show_predictions()`."""
        indices = [index for index, clause in enumerate(self._clauses) if isinstance(clause.node, tree.ShowPredictions)]
        text = self._replace_clauses(indices, SHOW_PREDICTIONS if are_shown else "")
        if not are_shown and shows_predictions(text):
            raise InvalidInput(f"{SHOW_PREDICTIONS} stands inside another condition. Delete it from the query's text.")
        return text

    def with_object_clause(self, text: str) -> str:
        """Return the text with this clause instead of all those that ask for some object or for none."""
        indices = [
            index
            for index, clause in enumerate(self._clauses)
            if clause.wants_no_objects or clause.object_condition is not None
        ]
        return self._replace_clauses(indices, text)

    def _find_object_clause(self, field: FieldRef) -> _ObjectClause:
        """Return the first `object(…)` that filters on the field, or else the first of all, or else an empty one."""
        candidates = [
            _ObjectClause(QueryText(clause.object_condition, in_object=True), [index])
            for index, clause in enumerate(self._clauses)
            if clause.object_condition is not None and tree.get_evaluation_name(clause.node) == self._evaluation
        ]
        for candidate in candidates:
            if candidate.condition.filter_on(field):
                return candidate
        return candidates[0] if candidates else _ObjectClause(QueryText(self._empty_condition, in_object=True), [])

    def _find_filter(self, field: FieldRef) -> _FoundFilter:
        """Return the first clause that is a filter on the field. If it has only bounds, later bounds are added."""
        found = Filter()
        indices = []
        for index, clause in enumerate(self._clauses):
            candidate = _node_to_filter(clause.node, field)
            if candidate and (not found or (found.has_only_bounds and candidate.has_only_bounds)):
                found = replace(candidate, bounds=found.bounds + candidate.bounds)
                indices.append(index)
        return _FoundFilter(found, indices)

    def _find_exclusions(self, field: FieldRef) -> _FoundFilter:
        values: dict[Key, Value] = {}
        indices = []
        for index, clause in enumerate(self._clauses):
            match self._get_excluded_condition(clause.node, field):
                case tree.Comparison(path, "=" | "in", excluded) if _refers_to(path, field):
                    values |= {to_key(value): value for value in excluded}
                    indices.append(index)
        return _FoundFilter(Filter(tuple(values.values())), indices)

    def _get_excluded_condition(self, node: tree.Node, field: FieldRef) -> tree.Node | None:
        """Return the one condition under `not` or, for a field of annotations, the one in `not object(…)`."""
        match node:
            case tree.Not(operand) if not field.is_object_field:
                return operand
            case tree.Not(tree.ObjectCount(condition, ">=", 1) as count):
                clauses = [each for each in tree.get_clauses(condition) if not isinstance(each, tree.InEvaluation)]
                if len(clauses) == 1 and tree.get_evaluation_name(count) == self._evaluation:
                    return clauses[0]
        return None

    def _replace_clauses(self, indices: list[int], text: str) -> str:
        """Remove these clauses, and put the text where the first of them stood, or else at the end."""
        clauses = [clause for index, clause in enumerate(self._clauses) if index not in indices]
        if text:
            clauses.insert(min(indices, default=len(clauses)), _parse_clause(text))
        return _join_clauses(clauses)


def _split_clauses(text: str) -> list[str]:
    tokens = get_top_level_tokens(text)
    if not tokens:
        return []
    if _has_top_level_or(text):
        return [text]
    separators = [token.start_pos or 0 for token in tokens if token.type == "_AND"]
    starts = [0, *(separator + len("and") for separator in separators)]
    return [text[start:end] for start, end in zip(starts, [*separators, len(text)], strict=True)]


def _has_top_level_or(text: str) -> bool:
    return any(token.type == "_OR" for token in get_top_level_tokens(text))


def _parse_clause(text: str) -> _Clause:
    return _Clause(text.strip(), parse_query(text), _has_top_level_or(text))


def _join_clauses(clauses: list[_Clause]) -> str:
    if len(clauses) == 1:
        return clauses[0].text
    return " and ".join(f"({clause.text})" if clause.needs_parentheses else clause.text for clause in clauses)


def _node_to_filter(node: tree.Node, field: FieldRef) -> Filter | None:
    """Return the filter on the field that means the same as the node, or None if no filter does."""
    match node:
        case tree.Comparison(path, "=" | "in", values) if _refers_to(path, field):
            return Filter(values)
        case tree.Comparison(path, operator, (value,)) if operator in _BOUND_OPERATORS and _refers_to(path, field):
            return Filter(bounds=((operator, value),))
        case tree.Not(tree.Exists(path)) if _refers_to(path, field):
            return Filter(missing=True)
        case tree.And(operands) | tree.Or(operands):
            parts = [part for operand in operands if (part := _node_to_filter(operand, field))]
            # Within a filter, `and` joins only the bounds, and `or` joins that one range with everything else.
            if isinstance(node, tree.And):
                can_merge = all(part.has_only_bounds for part in parts)
            else:
                can_merge = sum(bool(part.bounds) for part in parts) <= 1
            if can_merge and len(parts) == len(operands):
                return Filter(
                    tuple(value for part in parts for value in part.values),
                    tuple(bound for part in parts for bound in part.bounds),
                    any(part.missing for part in parts),
                )
    return None


def _needs_attributes_prefix(field: FieldRef) -> bool:
    """Return whether this is an attribute whose bare name would mean something else inside `object(…)`."""
    is_taken = field.is_shadowed or field.path in OBJECT_FIELDS or field.keys[0] in (*OBJECT_FIELDS, "attributes")
    return field.scope == ATTRIBUTE and is_taken


def _format_field_name(field: FieldRef) -> str:
    return f"attributes.{field.path}" if _needs_attributes_prefix(field) else field.path


def _refers_to(path: tree.Path, field: FieldRef) -> bool:
    if field.scope == ATTRIBUTE and path.keys == ("attributes", *field.keys):
        return True
    return path.keys == field.keys and not _needs_attributes_prefix(field)
