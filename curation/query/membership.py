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
_resolvers: list[Resolver] = []


def register_resolver(resolver: Resolver) -> None:
    _resolvers[:] = [resolver]


def resolve_set(project: Project, reference: str) -> Listed | Live:
    """Raises `NotFound` for an unknown set or version."""
    return _resolvers[0](project, reference)
