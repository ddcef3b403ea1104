"""Orders of the grid that no field gives, such as by similarity. Higher apps register theirs.

Such an order shows only some of a query's matches. They are stored as a selection, through which the counts and the
actions get exactly what is shown. Their order is stored too, and further pages are read from that.
"""

import hashlib
import io
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from django.utils import timezone

from curation.accounts.models import Project
from curation.browse.tiles import TILES_PER_PAGE, Tile, tiles_for
from curation.browse.view_state import ViewState
from curation.core.pages import ProjectRequest
from curation.query.keys import Members
from curation.query.language.filters import all_of
from curation.query.selections import selection_query
from curation.query.services import Page, describe_members
from scenebox.errors import InvalidInput

_CURSOR = re.compile(r"(?P<digest>[0-9a-f]{64})(?P<direction>[+-])(?P<position>[0-9]{1,12})")
_NO_IDS = np.zeros(0, np.int64)
NOTHING = Members(_NO_IDS, _NO_IDS)


@dataclass(frozen=True)
class Arranged:
    """The results that an order shows, first to last."""

    members: Members = NOTHING
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    """Each holds a number for every member, such as its score, for `label_tile`."""
    context: dict[str, Any] = field(default_factory=dict)
    """This goes to the order's template. With the job `awaited`, the grid shows its progress and then asks again."""


@dataclass(frozen=True)
class Order:
    title: str
    template: str
    """It stands above the tiles and says what they are, or why there are none."""
    is_asked: Callable[[ViewState], bool]
    arrange: Callable[[ProjectRequest, ViewState], Arranged]
    label_tile: Callable[[Tile, np.void], None]


ORDERS: list[Order] = []


def find_order(view: ViewState) -> Order | None:
    return next((order for order in ORDERS if order.is_asked(view)), None)


def arrange_results(request: ProjectRequest, view: ViewState, order: Order) -> dict[str, Any]:
    """Return the tiles at the view's position, and as `shown` the query that matches all that the order shows."""
    arranged = _arrange(request, view, order)
    members = arranged.members
    columns = {"key": members.keys, "asset_id": members.asset_ids} | arranged.columns
    record = [(name, column.dtype) for name, column in columns.items()]
    rows = np.asarray(np.rec.fromarrays(list(columns.values()), dtype=record))
    view = replace(view, sort="", offset=view.offset if view.offset < len(rows) else 0)
    digest = _store_rows(request.project, rows) if view.offset or len(rows) > TILES_PER_PAGE else ""
    page, tiles = _build_page(request, view, order, rows, digest, view.offset, view.offset + TILES_PER_PAGE)
    shown = all_of(view.candidates, selection_query(request.project, members, view.unit))
    return arranged.context | {"view": view, "page": page, "tiles": tiles, "shown": shown}


def continue_order(request: ProjectRequest, view: ViewState, order: Order, cursor: str) -> tuple[Page, list[Tile]]:
    """Return the page that lies next to a cursor. Results that have been deleted since are passed over."""
    found = _CURSOR.fullmatch(cursor)
    stored = found and request.project.stored_orders.filter(digest=found["digest"]).first()
    if not found or not stored:
        raise InvalidInput("These results are out of date. Reload the page.")
    rows = np.load(io.BytesIO(stored.rows))
    position, step = int(found["position"]), TILES_PER_PAGE if found["direction"] == "+" else -TILES_PER_PAGE
    while True:
        start, stop = sorted((position, max(0, position + step)))
        page, tiles = _build_page(request, view, order, rows, stored.digest, start, stop)
        position += step
        if tiles or not 0 < position < len(rows):
            return page, tiles


def find_arranged_neighbour(
    request: ProjectRequest, view: ViewState, order: Order, key: int, backward: bool
) -> list[dict[str, Any]] | None:
    """Do for an order what `find_neighbour` does for a field."""
    members = _arrange(request, view, order).members
    if not (rows := np.flatnonzero(members.keys == key).tolist()):
        return None
    row = rows[0] + (-1 if backward else 1)
    return list(describe_members(request.project, members.take(slice(max(row, 0), row + 1)), view.unit).values())


def _arrange(request: ProjectRequest, view: ViewState, order: Order) -> Arranged:
    if view.version:
        raise InvalidInput("A version can be sorted only by a field.")
    if view.per:
        raise InvalidInput(f"{view.per.capitalize()}s can be sorted only by a field. Switch to Assets for this order.")
    if view.evaluation and view.unit == "object":
        raise InvalidInput("An evaluation's crops can be sorted only by a field. Switch to Assets for this order.")
    return order.arrange(request, view)


def _store_rows(project: Project, rows: np.ndarray) -> str:
    np.save(file := io.BytesIO(), rows)
    digest, now = hashlib.sha256(file.getvalue()).hexdigest(), timezone.now()
    if not project.stored_orders.filter(digest=digest).update(shown_at=now):
        project.stored_orders.get_or_create(digest=digest, defaults={"rows": file.getvalue(), "shown_at": now})
    return digest


def _build_page(
    request: ProjectRequest, view: ViewState, order: Order, rows: np.ndarray, digest: str, start: int, stop: int
) -> tuple[Page, list[Tile]]:
    wanted = rows[start:stop]
    results = describe_members(request.project, Members(wanted["key"], wanted["asset_id"]), view.unit)
    tiles = tiles_for(request, replace(view, query=view.candidates, sort=""), list(results.values()))
    rows_by_key = dict(zip(wanted["key"].tolist(), wanted, strict=True))
    for key, tile in zip(results, tiles, strict=True):
        order.label_tile(tile, rows_by_key[key])
    next_cursor = f"{digest}+{stop}" if stop < len(rows) else None
    return Page(list(results), next_cursor, f"{digest}-{start}" if start else None), tiles
