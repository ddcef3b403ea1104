"""The grid with one tile for each frame or each sequence, and the assets that such tiles stand for.

A tile shows one sensor's asset, but stands for the whole frame or sequence. Its key names that, and not the asset, so
a selection stays when another sensor is chosen.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from curation.accounts.models import Project
from curation.browse.tiles import NO_ANNOTATIONS, Tile
from curation.browse.view_state import ViewState
from curation.core.formatting import format_count
from curation.core.pages import ProjectRequest
from curation.formats.values import storable_text
from curation.query.facets import get_facets
from curation.query.language.filters import SHOW_PREDICTIONS, all_of
from curation.query.language.parser import literal
from curation.query.selections import select_assets
from curation.query.services import count_assets, find_drive_rows, matching_ids
from curation.query.versions import get_catalogue
from scenebox.errors import InvalidInput, QueryError

IN_FRAME = "exists(asset.sequence) and exists(asset.step)"
_MAX_SENSORS_OFFERED = 200
_MAX_SEQUENCES_NAMED = 20
_SEQUENCES_PER_QUERY = 60
"""Even the longest names then fit into a query."""
_KEY = re.compile(r"sequence/(?P<whole>[^/]*)|frame/(?P<sequence>[^/]*)/(?P<step>-?[0-9]{1,19})")


def has_sequences(project: Project, version: str = "") -> bool:
    return bool(get_catalogue(project, version).get_field("asset.sequence").types)


def in_sequences(names: Sequence[str]) -> str:
    """Return the query for all assets of these sequences."""
    if len(names) == 1:
        return f"asset.sequence = {literal(names[0])}"
    return f"asset.sequence in ({', '.join(map(literal, names))})"


def only_in_frames(query: str) -> str:
    """Return the query for the matches that get a tile. `asset(…)` keeps the sidebar from taking that for a filter."""
    return all_of(query, f"asset({IN_FRAME})")


def narrow_to_frames(view: ViewState) -> ViewState:
    return replace(view, query=only_in_frames(view.candidates), lasso=None)


def widen_query(project: Project, view: ViewState) -> str:
    """Return the query for all assets of the frames or sequences in which something matches."""
    query, version = view.candidates, view.version
    if view.per == "frame" and not query.strip():
        return IN_FRAME
    if view.per == "frame" and not view.evaluation:
        with suppress(QueryError):  # The query may be nested too deeply for one more level.
            count_assets(project, widened := f"frame({query.strip()})", version=version)
            return widened
    rows = find_drive_rows(project, query, version)
    if view.per == "frame":
        widened = f"frame({select_assets(project, rows.ids)})"
    else:
        widened = _select_sequences(project, rows.sequences, version, is_filtered=bool(query.strip()))
    return all_of(widened, SHOW_PREDICTIONS) if view.shows_predictions else widened


def _select_sequences(project: Project, names: list[str], version: str, is_filtered: bool) -> str:
    """Return a short query for all assets of these sequences, also those between their frames."""
    if is_filtered and 0 < len(names) <= _MAX_SEQUENCES_NAMED:
        return in_sequences(names)
    everything = find_drive_rows(project, "", version, needs_step=False)
    if not is_filtered and names == everything.sequences:
        return "exists(asset.sequence)"
    is_wanted = np.isin(np.array(everything.sequences, str), names)[everything.sequence_codes]
    return select_assets(project, everything.ids[is_wanted])


def count_sensors(project: Project, query: str, version: str) -> dict[str, int]:
    [facet] = get_facets(project, ["asset.sensor"], query, _MAX_SENSORS_OFFERED, version=version).values()
    return {entry["value"]: entry["count"] for entry in facet["values"]}


def choose_sensor(project: Project, query: str, version: str) -> str:
    """Return the sensor to show unasked. If possible, it is a camera that most frames have, and that looks ahead."""
    cameras = count_sensors(project, all_of(query, 'asset.type = "image"'), version)
    counts = cameras or count_sensors(project, query, version)
    most = max(counts.values(), default=0)
    common = [name for name, count in counts.items() if 2 * count > most]
    return min(
        common, key=lambda name: ("depth" in name.lower(), "front" not in name.lower(), len(name), name), default=""
    )


def describe_frames(project: Project, view: ViewState, shown: str) -> dict[str, Any]:
    """Return the context of the bar above the tiles: the sensors to choose from, and what the tiles leave out."""
    query, version = narrow_to_frames(view).query, view.version
    tile_ids = matching_ids(project, query, version, grouping=view.grouping)
    of_sensor = matching_ids(project, f"asset.sensor = {literal(view.sensor)}", version)
    match_count = count_assets(project, query, version=version)
    return {
        "sensors": sorted({view.sensor, *count_sensors(project, shown, version)} - {""}),
        "without_sensor": int(np.isin(tile_ids, of_sensor, invert=True).sum()) if view.sensor else 0,
        "match_count": match_count,
        "loose_count": count_assets(project, view.candidates, version=version) - match_count,
        "loose_query": all_of(view.query, f"not ({IN_FRAME})"),
    }


def label_tiles(request: ProjectRequest, view: ViewState, tiles: list[Tile]) -> None:
    """Make tiles of assets stand for their frames or sequences, and lead to the viewer of all sensors."""
    details = {}
    if view.per == "sequence" and tiles:
        details = _describe_sequences(request.project, view, [tile.facts["sequence"] for tile in tiles])
    for tile in tiles:
        sequence, step, sensor = tile.facts["sequence"], tile.facts["step"], tile.facts.get("sensor", "")
        tile.link = request.url("drive", sequence=sequence, step=str(step), version=view.version, q=view.query)
        if view.sensor and sensor != view.sensor:
            tile.warning = f"No {view.sensor}"
        if view.per == "frame":
            tile.key, tile.title = f"frame/{quote(sequence, safe='')}/{step}", f"Step {step} · {sequence}"
            tile.detail = sensor if tile.detail == NO_ANNOTATIONS else f"{sensor} · {tile.detail}"
        else:
            tile.key, tile.title = f"sequence/{quote(sequence, safe='')}", sequence
            tile.detail = details.get(sequence, "")


def find_assets_of_tiles(project: Project, keys: Iterable[str], version: str) -> dict[str, np.ndarray]:
    """Return the ids of the assets that each tile stands for. A frame or a sequence that is gone has none."""
    wanted: dict[str, dict[str, int | None]] = {}
    found = {}
    for key in keys:
        sequence, step = _parse_key(key)
        wanted.setdefault(sequence, {})[key] = step
        found[key] = np.zeros(0, np.int64)
    names = list(wanted)
    if not names:
        return found
    query = in_sequences(names) if len(names) <= _SEQUENCES_PER_QUERY else ""
    rows = find_drive_rows(project, query, version, needs_step=False)
    order = np.lexsort((rows.steps, rows.sequence_codes))
    ids, steps, codes = rows.ids[order], rows.steps[order], rows.sequence_codes[order].astype(np.int64)
    for code, name in enumerate(rows.sequences):
        for key, step in wanted.get(name, {}).items():
            start, stop = np.searchsorted(codes, [code, code + 1]).tolist()
            if step is not None:
                start, stop = (start + np.searchsorted(steps[start:stop], [step, step + 1])).tolist()
            found[key] = ids[start:stop]
    return found


def _parse_key(key: str) -> tuple[str, int | None]:
    """Return a tile's sequence, and its step if it is a frame's."""
    parts = _KEY.fullmatch(key)
    sequence = unquote(parts["whole"] or parts["sequence"] or "") if parts else ""
    if not parts or storable_text(sequence) != sequence:
        raise InvalidInput("The selection is damaged. Clear it, and select again.")
    return sequence, int(parts["step"]) if parts["step"] else None


def _describe_sequences(project: Project, view: ViewState, names: list[str]) -> dict[str, str]:
    """Return words such as "3 of 40 frames match · 7 sensors" for each sequence."""
    whole = find_drive_rows(project, in_sequences(names), view.version)
    matches = matching_ids(project, narrow_to_frames(view).query, view.version)
    is_match = np.isin(whole.ids, matches)
    details = {}
    for code, name in enumerate(whole.sequences):
        is_own = whole.sequence_codes == code
        total, matching = (len(np.unique(whole.steps[rows])) for rows in (is_own, is_own & is_match))
        frames = format_count(total, "frame")
        if matching < total:
            frames = f"{matching:,} of {frames} {'matches' if matching == 1 else 'match'}"
        sensors = format_count(len(np.unique(whole.sensor_codes[is_own])), "sensor")
        details[name] = f"{frames} · {sensors}"
    return details
