"""The typed tree of a query. `a != x` has no node of its own, because it means `not (a = x)`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

Value = str | int | float | bool
Operator = Literal["=", "<", "<=", ">", ">=", "in", "contains", "matches"]


@dataclass(frozen=True)
class Path:
    """A dotted field name, and the position in the query's text at which it starts."""

    keys: tuple[str, ...]
    position: int
    of_outcomes: bool = False
    """The resolver sets this in a condition on an evaluation's objects, which have further built-in fields."""


@dataclass(frozen=True)
class StoredOutcomes:
    """Locates an evaluation's objects. `table` has a row of `annotations` for each asset that it scored."""

    table: str
    evaluation_id: int
    stamp: str
    """This tells the evaluation from another that gets its id after a backup is restored."""


@dataclass(frozen=True)
class Comparison:
    path: Path
    operator: Operator
    values: tuple[Value, ...]
    """There is exactly one value, unless the operator is `in`."""


@dataclass(frozen=True)
class FieldComparison:
    """Holds if some value of one field and some value of the other have the same type, and compare in this way."""

    left: Path
    operator: Operator
    right: Path


@dataclass(frozen=True)
class Distance:
    """Compares how far the position in two fields is from `centre`, which is a latitude and a longitude."""

    latitude: Path
    longitude: Path
    centre: tuple[float, float]
    operator: Operator
    metres: float
    position: int

    @property
    def names_fields(self) -> bool:
        """This is false if the text leaves the fields out, so that they are the asset's own."""
        return self.latitude.position != self.position


@dataclass(frozen=True)
class Exists:
    path: Path


@dataclass(frozen=True)
class ObjectCount:
    """Stands for a test such as `objects(condition) >= 3`. `object(condition)` asks for a count of at least one."""

    condition: "Node"
    operator: Operator
    count: int | float
    position: int
    picks_objects: bool = True
    """This is false where the condition only decides which assets match, as in the query of a live set."""
    outcomes: StoredOutcomes | None = None
    """The resolver sets this if the condition names an evaluation, whose objects are then the ones that count."""


@dataclass(frozen=True)
class InSet:
    reference: str
    position: int


@dataclass(frozen=True)
class StoredMembers:
    """Replaces `InSet` for a static set or a version. The members are the rows of `table` that have this owner."""

    table: str
    owner_column: str
    owner_id: int
    digest: str = ""
    """A version has the digest of its snapshot, and its rows are bitmaps. A set's changes are in the revision log."""


@dataclass(frozen=True, eq=False)
class ListedMembers:
    """Matches the assets with these ascending ids. Only queries about versions have it, and SQL never runs those."""

    ids: np.ndarray


@dataclass(frozen=True)
class InSelection:
    number: int
    position: int


@dataclass(frozen=True, eq=False)
class Selected:
    """Replaces `InSelection`. It matches the assets with these ascending ids, which may repeat."""

    asset_ids: np.ndarray
    object_keys: np.ndarray | None = None
    """If the node is a clause of the whole query, these are the only objects that the query can pick."""


@dataclass(frozen=True)
class InEvaluation:
    name: str
    position: int


@dataclass(frozen=True)
class EvaluatedAssets:
    """Replaces an `InEvaluation` that stands outside `object(…)`."""

    outcomes: StoredOutcomes
    picks_objects: bool


@dataclass(frozen=True)
class SameObject:
    """Holds for an evaluation's objects whose label meets a condition in another evaluation, which that names."""

    condition: "Node"
    position: int
    outcomes: StoredOutcomes | None = None
    """The resolver sets this."""


@dataclass(frozen=True)
class OutcomeTest:
    """Stands for `counts_for(…)` or `differs_from(…)`, which only an evaluation's own results can answer."""

    function: str
    arguments: tuple[str, ...]
    position: int


@dataclass(frozen=True, eq=False)
class ListedOutcomes:
    """Replaces `OutcomeTest`. It holds for the evaluation's objects with these ascending ids."""

    ids: np.ndarray


@dataclass(frozen=True)
class AssetCondition:
    """Holds a condition that only chooses assets, whatever it says about their objects. The resolver unwraps it."""

    condition: "Node"
    position: int


@dataclass(frozen=True)
class InFrame:
    """Holds for the assets of every frame in which some asset meets the condition. That picks no objects.

    Unlike with any other node, a write to one asset can change whether others match.
    """

    condition: "Node"
    position: int


@dataclass(frozen=True)
class Labelled:
    source: str
    position: int


@dataclass(frozen=True)
class ShowPredictions:
    """Holds for every asset. Wherever it stands in a query, that query's objects include predictions."""

    position: int


@dataclass(frozen=True)
class ExceptSources:
    """Holds for the objects of all other label sources. The resolver adds it to hide predictions."""

    sources: frozenset[str]


@dataclass(frozen=True)
class Not:
    operand: "Node"


@dataclass(frozen=True)
class And:
    operands: tuple["Node", ...]


@dataclass(frozen=True)
class Or:
    operands: tuple["Node", ...]


Node = (
    Comparison
    | FieldComparison
    | Distance
    | Exists
    | ObjectCount
    | InSet
    | StoredMembers
    | ListedMembers
    | InSelection
    | Selected
    | InEvaluation
    | EvaluatedAssets
    | SameObject
    | OutcomeTest
    | ListedOutcomes
    | AssetCondition
    | InFrame
    | Labelled
    | ShowPredictions
    | ExceptSources
    | Not
    | And
    | Or
)
EVERYTHING = And(())


def get_children(node: Node) -> tuple[Node, ...]:
    match node:
        case And(operands) | Or(operands):
            return operands
        case Not(operand) | ObjectCount(operand) | SameObject(operand) | AssetCondition(operand) | InFrame(operand):
            return (operand,)
    return ()


def get_paths(node: Node) -> tuple[Path, ...]:
    """Return the fields that the node itself names."""
    match node:
        case Comparison(path) | Exists(path):
            return (path,)
        case FieldComparison(first, _, second) | Distance(first, second):
            return first, second
    return ()


def walk(node: Node) -> Iterator[Node]:
    """Yield the node and every node below it."""
    stack = [node]
    while stack:
        node = stack.pop()
        yield node
        stack += get_children(node)


def walk_affirmed(node: Node, is_negated: bool = False) -> Iterator[Node]:
    """Yield the nodes that no `not` negates, in the order of the text. This enters no function's brackets."""
    if isinstance(node, Not):
        yield from walk_affirmed(node.operand, not is_negated)
    elif isinstance(node, And | Or):
        for operand in node.operands:
            yield from walk_affirmed(operand, is_negated)
    elif not is_negated:
        yield node


def get_clauses(node: Node) -> list[Node]:
    """Return the conditions that `and` joins, through any parentheses."""
    return [clause for each in node.operands for clause in get_clauses(each)] if isinstance(node, And) else [node]


def get_evaluation_name(node: Node) -> str | None:
    """Return the evaluation that a parsed query is about, which is the first that it names and does not negate."""
    for affirmed in walk_affirmed(node):
        for clause in get_clauses(affirmed.condition) if isinstance(affirmed, ObjectCount) else [affirmed]:
            if isinstance(clause, InEvaluation):
                return clause.name
    return None


def shows_predictions(node: Node) -> bool:
    return any(isinstance(inner, ShowPredictions) for inner in walk(node))


def names_source(condition: Node) -> bool:
    """Return whether a condition on objects says anything about their `source`."""
    return any(path.keys == ("source",) for inner in walk(condition) for path in get_paths(inner))
