"""Counts and pages of what matches a query."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from django.core import signing

from curation.accounts.models import Project
from curation.assets.services import checked_ids, describe_assets
from curation.core.sql import id_array
from curation.query import tree
from curation.query.names import Catalogue
from curation.query.reading import answer
from curation.query.resolve import object_condition, resolve_query
from curation.query.selection import POSITION_BITS, Order, Place, Selection, Unit
from curation.query.sql import ANNOTATIONS, condition, sql, time_limit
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
    return answer(project, query, unit, lambda selection, _: selection.count())


def matching_ids(project: Project, query: str) -> np.ndarray:
    return answer(project, query, "asset", lambda selection, _: selection.ids())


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
        given = Place(*signer.unsign_object(cursor)) if cursor else offset
    except signing.BadSignature:
        raise InvalidInput("The cursor is damaged, or belongs to another sort order.") from None
    neighbours = checked_ids(project, [after or before]) if after or before else []

    def ask(selection: Selection, catalogue: Catalogue) -> Page:
        descending = bool(sort and sort.startswith("-"))
        order = Order(catalogue.named(sort[descending:]), descending) if sort else Order()

        def beside(id_: int, backward: bool) -> Place:
            return Place(selection.sort_value(order, id_), id_, backward)

        start = beside(neighbours[0], bool(before)) if neighbours else given
        found = selection.page(order, start, limit + 1)
        if isinstance(start, Place) and start.backward:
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

    return answer(project, query, unit, ask)


def picked_objects(project: Project, query: str, asset_ids: list[int]) -> set[tuple[int, str]] | None:
    """Asset and annotation id of what the query's `object(…)` picks on these few assets; None without one."""
    catalogue = Catalogue(project)
    wanted = object_condition(resolve_query(catalogue, query))
    if wanted == tree.EVERYTHING:
        return None
    statement = "SELECT asset_id, annotation ->> 'id' FROM {} WHERE asset_id = ANY({}::bigint[]) AND {}"
    with time_limit():
        return set(sql(statement, ANNOTATIONS, id_array(asset_ids), condition(catalogue, wanted, True)).fetch())


def _describe_objects(ids: list[int]) -> list[dict[str, Any]]:
    places = [divmod(id_, 2**POSITION_BITS) for id_ in ids]
    asset_ids = list({asset_id for asset_id, _ in places})
    assets = dict(zip(asset_ids, describe_assets(asset_ids), strict=True))
    return [
        {"asset_id": str(id_), "metadata": assets[id_]["metadata"], "annotation": assets[id_]["annotations"][position]}
        for id_, position in places
    ]
