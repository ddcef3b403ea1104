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


@dataclass(frozen=True)
class Comparison:
    path: Path
    operator: Operator
    values: tuple[Value, ...]
    """There is exactly one value, unless the operator is `in`."""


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
    | Exists
    | ObjectCount
    | InSet
    | StoredMembers
    | ListedMembers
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
        case Not(operand) | ObjectCount(operand):
            return (operand,)
    return ()


def walk(node: Node) -> Iterator[Node]:
    """Yield the node and every node below it."""
    stack = [node]
    while stack:
        node = stack.pop()
        yield node
        stack += get_children(node)


def shows_predictions(node: Node) -> bool:
    return any(isinstance(inner, ShowPredictions) for inner in walk(node))


def names_source(condition: Node) -> bool:
    """Return whether a condition on objects says anything about their `source`."""
    return any(isinstance(inner, Comparison | Exists) and inner.path.keys == ("source",) for inner in walk(condition))
