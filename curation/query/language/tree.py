"""The typed tree of a query. `a != x` has no node of its own: it is `not (a = x)`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

Value = str | int | float | bool
Operator = Literal["=", "<", "<=", ">", ">=", "in", "contains", "matches"]


@dataclass(frozen=True)
class Path:
    keys: tuple[str, ...]
    position: int


@dataclass(frozen=True)
class Comparison:
    path: Path
    operator: Operator
    values: tuple[Value, ...]
    """Exactly one, except after `in`."""


@dataclass(frozen=True)
class Exists:
    path: Path


@dataclass(frozen=True)
class ObjectCount:
    """`objects(condition) >= 3`. `object(condition)` is a count of at least one."""

    condition: "Node"
    operator: Operator
    count: int | float
    position: int
    picks_objects: bool = True
    """False where it only decides which assets match, as in the query of a live set."""


@dataclass(frozen=True)
class InSet:
    reference: str
    position: int


@dataclass(frozen=True)
class StoredMembers:
    """What `InSet` becomes for a static set or a version: the `asset_id` of the rows of `table` with this owner."""

    table: str
    owner_column: str
    owner_id: int
    digest: str = ""
    """Of a version's snapshot. Without one the owner is a set, whose changes are in the revision log."""


@dataclass(frozen=True)
class Labelled:
    source: str
    position: int


@dataclass(frozen=True)
class Not:
    operand: "Node"


@dataclass(frozen=True)
class And:
    operands: tuple["Node", ...]


@dataclass(frozen=True)
class Or:
    operands: tuple["Node", ...]


Node = Comparison | Exists | ObjectCount | InSet | StoredMembers | Labelled | Not | And | Or
EVERYTHING = And(())


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case And(operands) | Or(operands):
            return operands
        case Not(operand) | ObjectCount(operand):
            return (operand,)
    return ()


def walk(node: Node) -> Iterator[Node]:
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        waiting += children(node)
