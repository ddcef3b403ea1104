"""Counts and pages of what matches a query."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from django.core import signing
from django.db import connection

from curation.accounts.models import Project
from curation.assets.services import check_asset_ids, describe_assets
from curation.core.sql import execute, id_array
from curation.query.columnar.engine import ColumnarResultSet
from curation.query.columnar.files import DamagedFile
from curation.query.columnar.reader import get_fresh_state
from curation.query.engine import POSITION_BITS, Cursor, ResultSet, SortOrder, Unit
from curation.query.language import tree
from curation.query.language.fields import Catalogue
from curation.query.language.resolver import object_condition, resolve_query, resolve_scope
from curation.query.sql.compiler import ANNOTATIONS, compile_condition
from curation.query.sql.engine import SqlResultSet
from curation.query.sql.statements import sql, time_limit
from scenebox.errors import InvalidInput


@dataclass(frozen=True)
class Page:
    ids: list[int]
    next_cursor: str | None
    previous_cursor: str | None = None
    count: int | None = None
    results: list[dict[str, Any]] = field(default_factory=list)
    """If asked for, each asset or object as it was when it matched."""


def count_assets(project: Project, query: str, unit: Unit = "asset") -> int:
    return run_query(project, query, unit, lambda selection, _: selection.count())


def matching_ids(project: Project, query: str) -> np.ndarray:
    return run_query(project, query, "asset", lambda selection, _: selection.ids())


def find_page(
    project: Project,
    query: str,
    limit: int,
    sort: str | None = None,
    cursor: str | None = None,
    *,
    offset: int = 0,
    after: str | None = None,
    before: str | None = None,
    count: bool = False,
    unit: Unit = "asset",
    describe: bool = False,
) -> Page:
    """A cursor holds a sort key, so edits between pages neither repeat nor skip other assets.

    `after` and `before` name an asset, which need not match any longer.
    """
    if sum(map(bool, (cursor, offset, after, before))) > 1:
        raise InvalidInput("Give only one of cursor, offset, after and before.")
    signer = signing.Signer(salt=f"scenebox.page.{unit}.{sort or ''}")
    try:
        given = Cursor(*signer.unsign_object(cursor)) if cursor else offset
    except signing.BadSignature:
        raise InvalidInput("The cursor is damaged, or belongs to another sort order.") from None
    neighbours = check_asset_ids(project, [after or before]) if after or before else []

    def ask(selection: ResultSet, catalogue: Catalogue) -> Page:
        descending = bool(sort and sort.startswith("-"))
        order = SortOrder(catalogue.get_field(sort[descending:]), descending) if sort else SortOrder()

        def beside(id_: int, backward: bool) -> Cursor:
            return Cursor(selection.sort_value(order, id_), id_, backward)

        start = beside(neighbours[0], bool(before)) if neighbours else given
        found = selection.page(order, start, limit + 1)
        if isinstance(start, Cursor) and start.backward:
            ids, has_previous, has_next = found[-limit:], len(found) > limit, True
        else:
            ids, has_previous, has_next = found[:limit], bool(start), len(found) > limit
        return Page(
            ids,
            signer.sign_object(beside(ids[-1], False)) if ids and has_next else None,
            signer.sign_object(beside(ids[0], True)) if ids and has_previous else None,
            selection.count() if count else None,
            (_describe_objects if unit == "object" else describe_assets)(ids) if describe else [],
        )

    return run_query(project, query, unit, ask)


def find_matching_objects(project: Project, query: str, asset_ids: list[int]) -> set[tuple[int, str]] | None:
    """Asset and annotation id of what the query's `object(…)` picks on these few assets; None without one."""
    catalogue = Catalogue(project)
    wanted = object_condition(resolve_query(catalogue, query))
    if wanted == tree.EVERYTHING:
        return None
    statement = "SELECT asset_id, annotation ->> 'id' FROM {} WHERE asset_id = ANY({}::bigint[]) AND {}"
    with time_limit():
        return set(sql(statement, ANNOTATIONS, id_array(asset_ids), compile_condition(catalogue, wanted, True)).fetch())


def _describe_objects(ids: list[int]) -> list[dict[str, Any]]:
    places = [divmod(id_, 2**POSITION_BITS) for id_ in ids]
    asset_ids = list({asset_id for asset_id, _ in places})
    assets = dict(zip(asset_ids, describe_assets(asset_ids), strict=True))
    return [
        {"asset_id": str(id_), "metadata": assets[id_]["metadata"], "annotation": assets[id_]["annotations"][position]}
        for id_, position in places
    ]


# FROM reading: Runs a query: on the cache if there is one, and otherwise in SQL.


Answer = TypeVar("Answer")


def run_query(
    project: Project, query: str, unit: Unit, ask: Callable[[ResultSet, Catalogue], Answer], scope: str = ""
) -> Answer:
    """All that `ask` reads is of one instant. It only reads, since it runs again if the cache proves damaged.

    `scope` is a second query that the assets must match.
    """
    is_own_transaction = not connection.in_atomic_block
    with time_limit():
        if is_own_transaction:
            execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        view = get_fresh_state(project.pk)
        catalogue = Catalogue(project)
        node = resolve_query(catalogue, query)
        if scope:
            node = tree.And((resolve_scope(catalogue, scope), node))
        if view:
            try:
                return ask(ColumnarResultSet(view, catalogue, node, unit), catalogue)
            except DamagedFile as damage:
                damage.discard()
        return ask(SqlResultSet(catalogue, node, unit), catalogue)
