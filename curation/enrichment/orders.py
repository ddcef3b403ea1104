"""The grid's orders by similarity, to a text, an image or an example, and by groups of duplicates."""

from typing import Any

import numpy as np

from curation.accounts.models import Project
from curation.browse.orders import ORDERS, Arranged, Order
from curation.browse.tiles import Tile, tiles_for
from curation.browse.view_state import ViewState
from curation.core.pages import ProjectRequest
from curation.enrichment import query_images, services, similarity
from curation.enrichment.deduplicate import list_duplicate_groups
from curation.enrichment.duplicates import is_grouping_unfinished
from curation.enrichment.extra import get_install_hint
from curation.enrichment.images import count_unmeasured_images
from curation.enrichment.models import Space
from curation.enrichment.spaces import find_space, locate
from curation.query.keys import Members
from curation.query.language.filters import all_of
from curation.query.services import count_assets, describe_members, find_members
from scenebox.errors import InvalidInput, NotFound

DEFAULT_LIMIT = 60


def list_spaces(project: Project, view: ViewState) -> list[Space]:
    """Return the embeddings of the grid's unit that have vectors: first those that read text, then images."""
    spaces = project.spaces.filter(unit=view.unit).exclude(count=0)
    return sorted(spaces, key=lambda space: (not space.takes_text, not space.model, space.name))


def choose_space(project: Project, view: ViewState) -> Space | None:
    """Return the embeddings that the address names, or else the first that has its example, or else the first."""
    if view.embeddings:
        return find_space(project, view.embeddings, unit=view.unit)
    spaces = list_spaces(project, view)
    if view.like and len(spaces) > 1:
        spaces.sort(key=lambda space: not _has_example(space, view.like))
    return spaces[0] if spaces else None


def _has_example(space: Space, example: str) -> bool:
    try:
        similarity.get_example(space, example)
    except (InvalidInput, NotFound):
        return False
    return True


def _rank_by_similarity(request: ProjectRequest, view: ViewState) -> Arranged:
    project, user = request.project, request.caller.user
    space = choose_space(project, view)
    context: dict[str, Any] = {"space": space}
    if space is None or (view.text and not space.takes_text) or (view.image and not space.model):
        return Arranged(context=context | {"install_hint": get_install_hint()})
    example_key = None
    if view.text:
        vector = similarity.get_text_vector(space, view.text)
        if vector is None:
            return Arranged(context=context | {"awaited": services.start_text_embedding(space, user, view.text)})
    elif view.image:
        context["image"] = image = query_images.find_image(project, view.image)
        vector = query_images.get_image_vector(space, image)
        if vector is None:
            return Arranged(context=context | {"awaited": services.start_image_embedding(space, user, image)})
    else:
        example_key, vector = similarity.get_example(space, view.like)
        described = describe_members(project, locate(space, np.array([example_key])), view.unit)
        context["example"] = next(iter(tiles_for(request, ViewState(unit=view.unit), [*described.values()])), None)

    ranking = similarity.find_nearest(space, view.candidates, vector, view.limit or DEFAULT_LIMIT, example_key)
    context |= {"ranking": ranking, "candidate_count": count_assets(project, view.candidates, view.unit)}
    members = locate(space, np.array(ranking.ids, np.int64))
    scores = dict(zip(ranking.ids, ranking.scores, strict=True))
    return Arranged(members, {"score": np.array([scores[key] for key in members.keys.tolist()], float)}, context)


def _show_score(tile: Tile, row: np.void) -> None:
    tile.detail = f"{row['score']:.3f} · {tile.detail}"


def _group_duplicates(request: ProjectRequest, view: ViewState) -> Arranged:
    """Put each group's assets side by side, the best first. Crops has the objects of those assets in that order."""
    project = request.project
    groups = list_duplicate_groups(project, view.candidates)
    sizes = np.array([len(ids) for ids in groups], np.int64)
    members = Members.of_assets([id_ for ids in groups for id_ in ids])
    columns: dict[str, np.ndarray] = {
        "group": np.repeat(np.arange(len(groups)) + 1, sizes),
        "group_size": np.repeat(sizes, sizes),
        "is_best": np.isin(np.arange(members.size), sizes.cumsum() - sizes),
    }
    rows = np.flatnonzero(~columns["is_best"]) if view.duplicates == "spare" else np.arange(members.size)
    members = members.take(rows)
    if view.unit == "object":
        objects = find_members(project, all_of(view.candidates, "exists(asset.duplicate_group)"), "object")
        objects = objects.take(np.isin(objects.asset_ids, members.asset_ids))
        by_id = np.argsort(members.asset_ids)
        owner_rows = rows[by_id[np.searchsorted(members.asset_ids, objects.asset_ids, sorter=by_id)]]
        order = np.argsort(owner_rows, kind="stable")
        members, rows = objects.take(order), owner_rows[order]
    context = {
        "group_count": len(groups),
        "spare": int(sizes.sum()) - len(groups),
        "is_unfinished": is_grouping_unfinished(project),
        "unmeasured": count_unmeasured_images(project, view.candidates),
    }
    return Arranged(members, {name: column[rows] for name, column in columns.items()}, context)


def _show_place_in_group(tile: Tile, row: np.void) -> None:
    facts = tile.facts
    parts = [f"Best of {row['group_size']:,}" if row["is_best"] else "Spare"]
    if tile.object_id:
        parts.append(tile.detail)
    elif "width" in facts:
        parts.append(f"{facts['width']} × {facts['height']}")
        if "blur" in facts:
            parts.append(f"blur {facts['blur']:.2f}")
    tile.group, tile.detail = str(row["group"]), " · ".join(parts)


ORDERS += [
    Order(
        "Similarity",
        "enrichment/orders/similarity.html",
        lambda view: bool(view.text or view.image or view.like),
        _rank_by_similarity,
        _show_score,
    ),
    Order(
        "Duplicates",
        "enrichment/orders/duplicates.html",
        lambda view: bool(view.duplicates),
        _group_duplicates,
        _show_place_in_group,
    ),
]
