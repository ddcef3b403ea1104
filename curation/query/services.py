"""Runs queries on whichever engine can answer, and returns counts, ids and pages of the matches."""

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from django.core import signing
from django.db import connection

from curation.accounts.models import Project
from curation.assets.label_sources import get_prediction_sources
from curation.assets.services import check_asset_ids, describe_assets, is_valid_id
from curation.core.sql import execute, id_array
from curation.query.columnar.engine import ColumnarResultSet
from curation.query.columnar.files import DamagedFileError
from curation.query.columnar.outcomes import OutcomesNotReady
from curation.query.columnar.state import get_fresh_state
from curation.query.columnar.versions import CachedSnapshot
from curation.query.empty_results import note_match_count
from curation.query.engine import POSITION_BITS, Cursor, DriveRows, Grouping, ResultSet, SortOrder, Unit
from curation.query.evaluations import read_outcome_objects
from curation.query.frame_order import FrameOrder
from curation.query.keys import Members, object_key, parse_object_id
from curation.query.language import tree
from curation.query.language.fields import Catalogue
from curation.query.language.filters import SHOW_PREDICTIONS, shows_predictions
from curation.query.language.parser import literal
from curation.query.language.resolver import (
    get_object_condition,
    get_outcomes,
    hide_sources,
    resolve_query,
    resolve_scope,
)
from curation.query.sql.compiler import ANNOTATIONS, compile_condition
from curation.query.sql.engine import SqlResultSet
from curation.query.sql.statements import sql, time_limit
from curation.query.versions import VersionCatalogue, read_version
from scenebox.errors import InvalidInput, NotFound, name_some

Result = TypeVar("Result")


@dataclass(frozen=True)
class Page:
    """One page of a query's matches."""

    ids: list[int]
    next_cursor: str | None
    previous_cursor: str | None = None
    count: int | None = None
    results: list[dict[str, Any]] = field(default_factory=list)
    """If the caller asked for it, this describes each asset or object as it was when it matched."""


def run_query(
    project: Project,
    query: str,
    unit: Unit,
    read: Callable[[ResultSet, Catalogue], Result],
    scope: str = "",
    version: str = "",
    among: tree.Selected | None = None,
    grouping: Grouping | None = None,
) -> Result:
    """Call `read` with the query's matches, from the column cache if it is usable and otherwise from SQL.

    Everything that `read` sees is from one instant. It must be safe to repeat, because it runs again on SQL if the
    cache proves to be damaged. `scope` is a second query that the assets must match. With a `version` such as
    `train@v2`, its frozen content answers instead. With `among`, nothing else can match. With a `grouping`, `read` gets
    the assets that stand for the matches.
    """
    if version:
        run = functools.partial(_run_on_version, project, query, unit, read, scope, among, grouping)
        return read_version(project, version, run)
    starts_transaction = not connection.in_atomic_block
    with time_limit():
        if starts_transaction:
            execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        state = get_fresh_state(project.pk)
        catalogue = Catalogue(project)
        node = resolve_query(catalogue, query, predictions=shows_predictions(scope))
        if scope:
            node = tree.And((resolve_scope(catalogue, scope), node))
        if among:
            node = tree.And((among, node))
        catalogue.outcomes = get_outcomes(node)
        if state:
            try:
                return read(ColumnarResultSet(state, catalogue, node, unit, grouping), catalogue)
            except DamagedFileError as error:
                error.discard_file()
            except (OutcomesNotReady, OSError):
                pass  # An evaluation's objects are not in the cache yet, or it has no room for them.
        return read(SqlResultSet(catalogue, node, unit, grouping), catalogue)


def _run_on_version(
    project: Project,
    query: str,
    unit: Unit,
    read: Callable[[ResultSet, Catalogue], Result],
    scope: str,
    among: tree.Selected | None,
    grouping: Grouping | None,
    snapshot: CachedSnapshot,
) -> Result:
    catalogue = VersionCatalogue(project, snapshot)
    node = tree.And((among or tree.EVERYTHING, resolve_scope(catalogue, scope), resolve_query(catalogue, query)))
    catalogue.outcomes = get_outcomes(node)
    return read(ColumnarResultSet(snapshot.state, catalogue, _list_live_sets(project, node), unit, grouping), catalogue)


def match_frozen(catalogue: VersionCatalogue, query: str) -> np.ndarray:
    """Return the ascending ids of the matches in the frozen content that the catalogue describes."""
    node = _list_live_sets(catalogue.project, resolve_scope(catalogue, query))
    return ColumnarResultSet(catalogue.snapshot.state, catalogue, node, "asset").get_ids()


def _list_live_sets(project: Project, node: tree.Node) -> tree.Node:
    """Replace each live set in a query about a version with the assets that it has now."""
    match node:
        case tree.And(operands) | tree.Or(operands):
            return type(node)(tuple(_list_live_sets(project, operand) for operand in operands))
        case tree.Not(operand):
            return tree.Not(_list_live_sets(project, operand))
        case tree.InFrame(condition):
            return replace(node, condition=_list_live_sets(project, condition))
        case tree.InSet(reference):
            return tree.ListedMembers(matching_ids(project, f"in_set({literal(reference)})"))
    return node


def count_assets(
    project: Project, query: str, unit: Unit = "asset", version: str = "", grouping: Grouping | None = None
) -> int:
    """Return the number of assets that match, or with `unit="object"` the number of objects."""
    count = run_query(project, query, unit, lambda matches, _: matches.count(), version=version, grouping=grouping)
    note_match_count(query, count)
    return count


def count_matches_owed_to(project: Project, query: str, sources: frozenset[str]) -> int:
    """Return how many matches the query would lose if its conditions that name no `source` left these sources out."""
    if not sources:
        return 0
    with time_limit():
        state, catalogue = get_fresh_state(project.pk), Catalogue(project)
        node = resolve_query(catalogue, query)
        narrowed = hide_sources(node, sources)
        if narrowed == node:
            return 0
        lost = tree.And((node, tree.Not(narrowed)))
        if state:
            with suppress(DamagedFileError, OutcomesNotReady, OSError):
                return ColumnarResultSet(state, catalogue, lost, "asset").count()
        return SqlResultSet(catalogue, lost, "asset").count()


def matching_ids(project: Project, query: str, version: str = "", grouping: Grouping | None = None) -> np.ndarray:
    """Return the ids of the matching assets in ascending order."""
    ids = run_query(project, query, "asset", lambda matches, _: matches.get_ids(), version=version, grouping=grouping)
    note_match_count(query, len(ids))
    return ids


def find_drive_rows(
    project: Project, query: str, version: str = "", with_times: bool = False, needs_step: bool = True
) -> DriveRows:
    """Return where in their drives the matching assets lie, as `ResultSet.get_drive_rows` does."""
    return run_query(
        project, query, "asset", lambda matches, _: matches.get_drive_rows(with_times, needs_step), version=version
    )


def find_members(
    project: Project, query: str, unit: Unit = "asset", version: str = "", among: Members | None = None
) -> Members:
    """Return the matching assets or objects, in the order of their assets. With `among`, only those are tested."""
    only = None if among is None else tree.Selected(np.sort(among.asset_ids), among.keys if unit == "object" else None)
    return run_query(project, query, unit, lambda matches, _: matches.get_members(), version=version, among=only)


def find_listed_objects(project: Project, ids: Sequence[Any]) -> Members:
    """Return the objects that are named as `ASSET:ANNOTATION`, of any label source. An unknown one is `NotFound`."""
    listed = Members.of_objects(map(parse_object_id, ids))
    found = find_members(project, SHOW_PREDICTIONS, "object", among=listed)
    if unknown := [repr(ids[row][:60]) for row in np.flatnonzero(~np.isin(listed.keys, found.keys)).tolist()]:
        raise NotFound(f"The project has no object {name_some(unknown)}.")
    return found


def describe_members(project: Project, members: Members, unit: Unit) -> dict[int, dict[str, Any]]:
    """Describe a few assets or objects as `Page.results` does, by key and in order. Deleted ones are left out."""
    existing = project.assets.filter(pk__in=members.asset_ids.tolist()).values_list("pk", flat=True)
    described = {int(asset["id"]): asset for asset in describe_assets(list(existing))}
    if unit == "object":
        described = {
            object_key(id_, each["id"]): {"asset_id": asset["id"], "metadata": asset["metadata"], "annotation": each}
            for id_, asset in described.items()
            for each in asset["annotations"]
        }
    return {key: described[key] for key in members.keys.tolist() if key in described}


def matching_rows(project: Project, query: str, version: str) -> np.ndarray:
    """Return the ascending numbers of those rows of a version's snapshot that match."""
    ids = matching_ids(project, query, version)
    return read_version(project, version, lambda snapshot: snapshot.get_row_numbers(ids))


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
    version: str = "",
    grouping: Grouping | None = None,
) -> Page:
    """Return a page of matches. A cursor holds a sort key, so edits between pages neither repeat nor skip others.

    `after` and `before` name an asset, which need not match any longer. Without a `sort`, the results of a
    `grouping` are in the order of their sequences and steps.
    """
    if sum(map(bool, (cursor, offset, after, before))) > 1:
        raise InvalidInput("Give only one of cursor, offset, after and before.")
    signer = signing.Signer(salt=f"scenebox.page.{grouping.per if grouping else unit}.{sort or ''}")
    try:
        requested_start = Cursor(*signer.unsign_object(cursor)) if cursor else offset
    except signing.BadSignature:
        raise InvalidInput("The cursor is damaged, or belongs to another sort order.") from None
    neighbour_id = _check_neighbour(project, after or before, version)

    def read(matches: ResultSet, catalogue: Catalogue) -> Page:
        order = _parse_sort(catalogue, sort)
        ordered = FrameOrder(matches) if grouping and not sort else matches
        describe_results = functools.partial(_describe_objects if unit == "object" else _describe_assets, catalogue)

        def build_cursor(id_: int, backward: bool) -> Cursor:
            return Cursor(ordered.get_sort_value(order, id_), id_, backward)

        start = requested_start if neighbour_id is None else build_cursor(neighbour_id, backward=bool(before))
        ids = ordered.get_page(order, start, limit + 1)  # The extra match shows whether there is a further page.
        has_more = len(ids) > limit
        if not start:
            note_match_count(query, len(ids))
        if isinstance(start, Cursor) and start.backward:
            ids = ids[-limit:]
            has_previous, has_next = has_more, True
        else:
            ids = ids[:limit]
            has_previous, has_next = bool(start), has_more
        return Page(
            ids,
            next_cursor=signer.sign_object(build_cursor(ids[-1], backward=False)) if ids and has_next else None,
            previous_cursor=signer.sign_object(build_cursor(ids[0], backward=True)) if ids and has_previous else None,
            count=matches.count() if count else None,
            results=describe_results(ids) if describe else [],
        )

    return run_query(project, query, unit, read, version=version, grouping=grouping)


def find_neighbour(
    project: Project,
    query: str,
    key: int,
    backward: bool,
    sort: str = "",
    unit: Unit = "asset",
    version: str = "",
    grouping: Grouping | None = None,
) -> list[dict[str, Any]] | None:
    """Describe the match after or before the one with this key. The list is empty at the end, and None for no match."""

    def read(matches: ResultSet, catalogue: Catalogue) -> list[dict[str, Any]] | None:
        order, own = _parse_sort(catalogue, sort), matches.get_ids()[matches.get_members().keys == key].tolist()
        if not own:
            return None
        ordered = FrameOrder(matches) if grouping and not sort else matches
        ids = ordered.get_page(order, Cursor(ordered.get_sort_value(order, own[0]), own[0], backward), 1)
        return (_describe_objects if unit == "object" else _describe_assets)(catalogue, ids)

    return run_query(project, query, unit, read, version=version, grouping=grouping)


def find_matching_objects(
    project: Project, query: str, asset_ids: list[int], version: str = ""
) -> set[tuple[int, str]] | None:
    """Return the asset id and annotation id of each object that the query's `object(…)` picks on a few assets.

    Return None if the query has no such condition. For a query about an evaluation, call `find_outcome_objects`.
    """
    if version:
        return read_version(project, version, functools.partial(_find_frozen_objects, project, query, asset_ids))
    catalogue = Catalogue(project)
    node = get_object_condition(resolve_query(catalogue, query))
    if node == tree.EVERYTHING:
        return None
    statement = sql(
        "SELECT asset_id, annotation ->> 'id' FROM {} WHERE asset_id = ANY({}::bigint[]) AND {}",
        ANNOTATIONS,
        id_array(asset_ids),
        compile_condition(catalogue, node, in_object=True),
    )
    with time_limit():
        return set(statement.fetch())


def get_hidden_sources(project: Project, query: str = "", version: str = "") -> frozenset[str]:
    """Return the label sources that a view of this query leaves out, apart from the objects that the query picks."""
    return frozenset() if version or shows_predictions(query) else get_prediction_sources(project)


def _find_frozen_objects(
    project: Project, query: str, asset_ids: list[int], snapshot: CachedSnapshot
) -> set[tuple[int, str]] | None:
    catalogue = VersionCatalogue(project, snapshot)
    condition = get_object_condition(resolve_query(catalogue, query))
    if condition == tree.EVERYTHING:
        return None
    assets = tree.ListedMembers(np.unique(np.array(asset_ids, np.int64)))
    node = tree.And((assets, tree.ObjectCount(condition, ">=", 1, position=0)))
    object_ids = ColumnarResultSet(snapshot.state, catalogue, node, "object").get_ids().tolist()
    return {(int(found["asset_id"]), found["annotation"]["id"]) for found in _describe_objects(catalogue, object_ids)}


def _check_neighbour(project: Project, asset_id: str | None, version: str) -> int | None:
    """Return the id of the asset that a page lies next to. Raise `NotFound` if there is no such asset."""
    if not asset_id:
        return None
    if not version:
        return check_asset_ids(project, [asset_id], or_trashed=True)[0]
    if not is_valid_id(asset_id):
        raise NotFound(f"The version has no asset {asset_id[:40]!r}.")
    read_version(project, version, lambda snapshot: snapshot.get_row_number(int(asset_id)))
    return int(asset_id)


def _parse_sort(catalogue: Catalogue, sort: str | None) -> SortOrder:
    if not sort:
        return SortOrder()
    return SortOrder(catalogue.get_sort_field(sort.removeprefix("-")), descending=sort.startswith("-"))


def _describe_assets(catalogue: Catalogue, ids: list[int]) -> list[dict[str, Any]]:
    return catalogue.snapshot.describe_assets(ids) if isinstance(catalogue, VersionCatalogue) else describe_assets(ids)


def _describe_objects(catalogue: Catalogue, object_ids: list[int]) -> list[dict[str, Any]]:
    locations = [divmod(object_id, 2**POSITION_BITS) for object_id in object_ids]
    asset_ids = list({asset_id for asset_id, _ in locations})
    assets = dict(zip(asset_ids, _describe_assets(catalogue, asset_ids), strict=True))
    if catalogue.outcomes:
        objects = read_outcome_objects(catalogue.outcomes, asset_ids)
        assets = {asset_id: asset | {"annotations": objects[asset_id]} for asset_id, asset in assets.items()}
        # A version keeps a purged asset, and the cache may still list the objects that it had in the evaluation.
        locations = [(asset_id, position) for asset_id, position in locations if objects[asset_id]]
    return [
        {
            "asset_id": str(asset_id),
            "metadata": assets[asset_id]["metadata"],
            "annotation": assets[asset_id]["annotations"][position],
        }
        for asset_id, position in locations
    ]
