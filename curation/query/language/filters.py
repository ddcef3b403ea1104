"""Reads and changes the filter that a query's text has on one field. The rest of the text stays as it was typed."""

from dataclasses import dataclass, replace

from curation.query.language import tree
from curation.query.language.fields import ATTRIBUTE, OBJECT_FIELDS, FieldRef
from curation.query.language.parser import literal, outer_tokens, parse_query
from curation.query.language.tree import Value
from curation.query.language.values import to_key

NO_OBJECTS = "not object()"
_BOUNDS = ("<", "<=", ">", ">=")


@dataclass(frozen=True)
class Filter:
    """What has one of the values, or lies within the bounds, or is missing. An empty one lets everything pass."""

    values: tuple[Value, ...] = ()
    bounds: tuple[tuple[str, Value], ...] = ()
    missing: bool = False

    @classmethod
    def between(cls, start: Value | None, end: Value | None) -> "Filter":
        """Like a bin, it holds its start and not its end."""
        return cls(bounds=tuple((sign, value) for sign, value in ((">=", start), ("<", end)) if value is not None))

    def __bool__(self) -> bool:
        return bool(self.values or self.bounds or self.missing)

    def has(self, value: Value) -> bool:
        return to_key(value) in map(to_key, self.values)  # Python alone would take true for 1.

    def toggled(self, value: Value) -> "Filter":
        others = tuple(other for other in self.values if to_key(other) != to_key(value))
        return replace(self, values=others if self.has(value) else (*others, value), bounds=())

    def text(self, field: FieldRef) -> str:
        """For a field of annotations, it belongs inside `object(…)`."""
        name = name_in_query(field)
        listed = ", ".join(map(literal, self.values))
        parts = [
            listed and (f"{name} = {listed}" if len(self.values) == 1 else f"{name} in ({listed})"),
            " and ".join(f"{name} {operator} {literal(value)}" for operator, value in self.bounds),
            f"not exists({name})" if self.missing else "",
        ]
        parts = list(filter(None, parts))
        return f"({' or '.join(parts)})" if len(parts) > 1 else "".join(parts)


def name_in_query(field: FieldRef) -> str:
    is_shadowed = field.scope == ATTRIBUTE and field.keys[0] in (*OBJECT_FIELDS, "attributes")
    return "attributes." * is_shadowed + field.path


def all_of(*queries: str) -> str:
    """One query that matches what all of these match."""
    return _joined([_clause(query) for query in queries if query.strip()])


def as_clause(query: str) -> str:
    """In brackets if it needs them before an `and`."""
    return f"({query.strip()})" if _has_or(query) else query.strip()


@dataclass(frozen=True)
class _Clause:
    text: str
    node: tree.Node
    needs_brackets: bool

    @property
    def object_condition(self) -> str | None:
        """What stands inside, if this is an `object(…)`."""
        keyword, _, rest = self.text.partition("(")
        return rest[:-1] if isinstance(self.node, tree.ObjectCount) and keyword.strip().lower() == "object" else None

    @property
    def wants_no_objects(self) -> bool:
        match self.node:
            case tree.Not(tree.ObjectCount(tree.EVERYTHING, ">=", 1)):
                return True
        return False


class QueryText:
    """A query as the clauses that `and` joins. Filters on annotations share an `object(…)`, so one object meets all."""

    def __init__(self, text: str, in_object: bool = False) -> None:
        self._clauses, self._in_object = list(map(_clause, _split(text))), in_object

    @property
    def wants_no_objects(self) -> bool:
        return any(clause.wants_no_objects for clause in self._clauses)

    def filter_on(self, field: FieldRef) -> Filter:
        if field.is_object_field and not self._in_object:
            return self._object_clause(field)[1].filter_on(field)
        return self._own_clauses(field)[1]

    def with_filter(self, field: FieldRef, new: Filter) -> str:
        if field.is_object_field and not self._in_object:
            places, inner = self._object_clause(field)
            places, condition = (places, inner.with_filter(field, new)) if new or inner.filter_on(field) else ([], "")
            places += [place for place, clause in enumerate(self._clauses) if clause.wants_no_objects]
            return self._replaced(places, condition and f"object({condition})")
        return self._replaced(self._own_clauses(field)[0], new.text(field))

    def with_clause(self, text: str) -> str:
        return self._replaced([], text)

    def with_object_clause(self, text: str) -> str:
        """In place of every clause that asks for some object or for none."""
        places = [
            place
            for place, clause in enumerate(self._clauses)
            if clause.wants_no_objects or clause.object_condition is not None
        ]
        return self._replaced(places, text)

    def _object_clause(self, field: FieldRef) -> tuple[list[int], "QueryText"]:
        found = [
            ([place], QueryText(clause.object_condition, in_object=True))
            for place, clause in enumerate(self._clauses)
            if clause.object_condition is not None
        ]
        return max(found, key=lambda entry: bool(entry[1].filter_on(field)), default=([], QueryText("", True)))

    def _own_clauses(self, field: FieldRef) -> tuple[list[int], Filter]:
        """The first clause that is a filter on the field. If that has only bounds, so are further ones like it."""
        places: list[int] = []
        found = Filter()
        for place, clause in enumerate(self._clauses):
            if (more := _as_filter(clause.node, field)) and (not found or all(map(_only_bounds, (found, more)))):
                places, found = [*places, place], replace(more, bounds=found.bounds + more.bounds)
        return places, found

    def _replaced(self, places: list[int], text: str) -> str:
        clauses = [clause for place, clause in enumerate(self._clauses) if place not in places]
        if text:
            clauses.insert(min(places, default=len(clauses)), _clause(text))
        return _joined(clauses)


def _split(text: str) -> list[str]:
    tokens = outer_tokens(text)
    cuts = [] if _has_or(text) else [token.start_pos or 0 for token in tokens if token.type == "_AND"]
    starts = [0, *(cut + len("and") for cut in cuts)]
    return [text[start:end] for start, end in zip(starts, [*cuts, len(text)], strict=True)] if tokens else []


def _has_or(text: str) -> bool:
    return any(token.type == "_OR" for token in outer_tokens(text))


def _clause(text: str) -> _Clause:
    return _Clause(text.strip(), parse_query(text), _has_or(text))


def _joined(clauses: list[_Clause]) -> str:
    return " and ".join(f"({each.text})" if each.needs_brackets and len(clauses) > 1 else each.text for each in clauses)


def _only_bounds(found: Filter) -> bool:
    return bool(found.bounds) and not (found.values or found.missing)


def _as_filter(node: tree.Node, field: FieldRef) -> Filter | None:
    match node:
        case tree.Comparison(path, "=" | "in", values) if _names(path, field):
            return Filter(values)
        case tree.Comparison(path, operator, (value,)) if operator in _BOUNDS and _names(path, field):
            return Filter(bounds=((operator, value),))
        case tree.Not(tree.Exists(path)) if _names(path, field):
            return Filter(missing=True)
        case tree.And(operands) | tree.Or(operands):
            parts = [part for operand in operands if (part := _as_filter(operand, field))]
            is_and = isinstance(node, tree.And)
            fits = all(map(_only_bounds, parts)) if is_and else sum(bool(part.bounds) for part in parts) <= 1
            if fits and len(parts) == len(operands):
                return Filter(
                    tuple(value for part in parts for value in part.values),
                    tuple(bound for part in parts for bound in part.bounds),
                    any(part.missing for part in parts),
                )
    return None


def _names(path: tree.Path, field: FieldRef) -> bool:
    if field.scope != ATTRIBUTE:
        return path.keys == field.keys
    return path.keys == ("attributes", *field.keys) or (path.keys == field.keys and name_in_query(field) == field.path)
