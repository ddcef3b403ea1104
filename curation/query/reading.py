"""Runs a query: on the cache if there is one, and otherwise in SQL."""

from collections.abc import Callable
from typing import TypeVar

from django.db import connection

from curation.accounts.models import Project
from curation.core.sql import execute
from curation.query import tree
from curation.query.cache.files import Damaged
from curation.query.cache.selection import CachedSelection
from curation.query.cache.views import fresh_view
from curation.query.names import Catalogue
from curation.query.resolve import resolve_query, resolve_scope
from curation.query.selection import Selection, Unit
from curation.query.sql import time_limit
from curation.query.sql_selection import SqlSelection

Answer = TypeVar("Answer")


def answer(
    project: Project, query: str, unit: Unit, ask: Callable[[Selection, Catalogue], Answer], scope: str = ""
) -> Answer:
    """All that `ask` reads is of one instant. It only reads, since it runs again if the cache proves damaged.

    `scope` is a second query that the assets must match.
    """
    is_own_transaction = not connection.in_atomic_block
    with time_limit():
        if is_own_transaction:
            execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        view = fresh_view(project.pk)
        catalogue = Catalogue(project)
        node = resolve_query(catalogue, query)
        if scope:
            node = tree.And((resolve_scope(catalogue, scope), node))
        if view:
            try:
                return ask(CachedSelection(view, catalogue, node, unit), catalogue)
            except Damaged as damage:
                damage.discard()
        return ask(SqlSelection(catalogue, node, unit), catalogue)
