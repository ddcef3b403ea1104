"""How `in_set` learns about sets, which live in an app above this one."""

from collections.abc import Callable
from dataclasses import dataclass

from curation.accounts.models import Project
from curation.query.tree import Listed


@dataclass(frozen=True)
class Live:
    name: str
    query: str


Resolver = Callable[[Project, str], Listed | Live]
Lister = Callable[[Project, str, int], list[str]]
_resolvers: list[Resolver] = []
_listers: list[Lister] = []


def register_resolver(resolver: Resolver, lister: Lister) -> None:
    _resolvers[:], _listers[:] = [resolver], [lister]


def references_with(project: Project, text: str, limit: int) -> list[str]:
    """The sets and versions whose names hold the text."""
    return _listers[0](project, text, limit)


def resolve_set(project: Project, reference: str) -> Listed | Live:
    """Raises `NotFound` for an unknown set or version."""
    return _resolvers[0](project, reference)
