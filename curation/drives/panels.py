"""Gathers what the viewer shows of one frame: a panel for each sensor, and the objects on all of them."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from django.utils.html import format_html
from django.utils.safestring import SafeString

from curation.assets.services import describe_assets
from curation.browse.frames import in_sequences
from curation.browse.overlays import OverlayRenderer, format_caption, highlight_class, shape_attributes, without_hidden
from curation.browse.palette import Palette
from curation.browse.timeline import get_track_id
from curation.core.pages import ProjectRequest
from curation.drives.projection import project_cuboids
from curation.drives.timeline import Timeline, seek
from curation.formats.point_clouds import get_top_view, get_view_center
from curation.query.language.filters import SHOW_PREDICTIONS, get_evaluation_name, shows_predictions
from curation.query.language.parser import literal
from curation.query.services import find_matching_objects, get_hidden_sources
from curation.query.versions import read_version
from scenebox import sensors
from scenebox.errors import InvalidInput, QueryError, name_some
from scenebox.geometry import Annotation

MAX_SENSORS_SHOWN = 24
_MAX_DRAWN = 1_000
_MAX_LISTED = 300
_MASK_SIDE = 1_024
_MASKS_PER_FRAME = 60
_CALENDAR_TIMES = range(10**18 // 2, 4 * 10**18)
"""Nanoseconds from 1985 to 2096 are taken for dates, and others for the time since something started."""
_BEHIND = re.compile(r"back|rear", re.IGNORECASE)


@dataclass
class Panel:
    """What one sensor recorded in a frame. Without `metadata`, it recorded nothing."""

    sensor: str
    is_cloud: bool
    metadata: dict[str, Any] = field(default_factory=dict)
    annotations: list[tuple[str, Annotation]] = field(default_factory=list)
    """Each comes after the class that says whether the query picks it."""
    picture_url: str = ""
    points_url: str = ""
    """It gives a cloud's own points, or those that fall into a camera's picture."""
    viewer_url: str = ""
    shapes: str = ""
    message: str = ""
    """This stands in place of the picture."""

    @property
    def facts(self) -> dict[str, Any]:
        return self.metadata.get("asset", {})

    @property
    def offset(self) -> str:
        nanoseconds = self.facts.get("time_offset")
        return f"{nanoseconds / 1e6:+,.1f} ms".replace("-", "−") if nanoseconds else ""

    @property
    def center(self) -> str:
        return json.dumps(get_view_center(self.facts))

    @property
    def span(self) -> float:
        return get_top_view(self.facts)[2]

    @property
    def camera(self) -> str:
        """Return, as JSON, where a cloud is first seen from. With a calibration, that is from behind the vehicle."""
        if not (matrix := self.facts.get("calibration", {}).get("ego_from_sensor")):
            return "{}"
        return json.dumps({"yaw": math.atan2(matrix[0][0], matrix[0][1]), "distance": self.span * 0.5})


def frame_context(
    request: ProjectRequest, timeline: Timeline, step: int, query: str, hidden_sensors: Collection[str]
) -> dict[str, Any]:
    """Return the context of a frame's template. `notes` has a sentence for each thing that is not shown."""
    ids = timeline.get_assets(step)
    shown = [sensor for sensor in sort_sensors(timeline.sensors) if sensor not in hidden_sensors]
    notes = [
        f"{len(found)} assets of {sensor} have this step, but only one should. The first is shown."
        for sensor, found in ids.items()
        if len(found) > 1
    ]
    if len(shown) > MAX_SENSORS_SHOWN:
        notes.append(f"The first {MAX_SENSORS_SHOWN} sensors are shown. Hide some to see the others.")
    shown = shown[:MAX_SENSORS_SHOWN]
    wanted = {sensor: ids[sensor][0] for sensor in shown if sensor in ids}
    assets = dict(zip(wanted, _describe(timeline, list(wanted.values())), strict=True))
    cloud_sensors = timeline.find_cloud_sensors() if ids.keys() != set(timeline.sensors) else set()
    panels = [Panel(sensor, sensor in cloud_sensors, message="Not in this frame") for sensor in shown]
    _fill_panels(request, timeline, panels, assets, query)
    renderer = OverlayRenderer(Palette(request.project), _MASK_SIDE, _MASKS_PER_FRAME, with_captions=True)
    for panel in panels:
        if len(panel.annotations) > _MAX_DRAWN:
            notes.append(f"{_MAX_DRAWN:,} of the {len(panel.annotations):,} annotations on {panel.sensor} are drawn.")
            del panel.annotations[_MAX_DRAWN:]
        if panel.facts.get("type") in ("image", "lidar"):
            panel.shapes = renderer.shapes(panel.facts, panel.annotations)
    notes += _project_into_cameras(request, timeline.version, panels, renderer)
    objects = _list_objects(panels, renderer.palette)
    time = _get_frame_time(asset["metadata"]["asset"] for asset in assets.values())
    previous, following = (seek(timeline.steps, step, by) for by in (-1, 1))
    return {
        "step": step,
        "has_previous": previous < step,
        "has_next": following > step,
        "skipped": max(0, step - previous - 1),
        "time": time,
        "clock": "" if time is None else format_time(time),
        "panels": panels,
        "notes": notes,
        "objects": objects[:_MAX_LISTED],
        "object_count": len(objects),
    }


def sort_sensors(names: Iterable[str]) -> list[str]:
    """Put sensors in the order of a look around: from left to right, and those at the back last."""

    def place(name: str) -> tuple[bool, int, str]:
        return bool(_BEHIND.search(name)), ("right" in name.lower()) - ("left" in name.lower()), name

    return sorted(names, key=place)


def format_time(nanoseconds: int) -> str:
    """Return a time with all its digits, which a float would not hold."""
    seconds, rest = divmod(abs(nanoseconds), 10**9)
    if nanoseconds in _CALENDAR_TIMES:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}.{rest:09} UTC"
    return f"{'−' if nanoseconds < 0 else ''}{seconds}.{rest:09} s"


def _describe(timeline: Timeline, ids: list[int]) -> list[dict[str, Any]]:
    if timeline.version:
        return read_version(timeline.project, timeline.version, lambda snapshot: snapshot.describe_assets(ids))
    return describe_assets(ids)


def _get_frame_time(all_facts: Iterable[dict[str, Any]]) -> int | None:
    timed = [facts for facts in all_facts if "timestamp" in facts]
    best = min(timed, key=lambda facts: "time_offset" not in facts, default=None)
    return best["timestamp"] - best.get("time_offset", 0) if best else None


def _fill_panels(
    request: ProjectRequest, timeline: Timeline, panels: list[Panel], assets: dict[str, dict[str, Any]], query: str
) -> None:
    project, version, picked = timeline.project, timeline.version, None
    if get_evaluation_name(query) is None:
        with suppress(QueryError):  # A query with a mistake must not block the viewer.
            picked = find_matching_objects(project, query, [int(asset["id"]) for asset in assets.values()], version)
    hidden = get_hidden_sources(project, query, version)
    for panel in panels:
        if not (asset := assets.get(panel.sensor)):
            continue
        panel.metadata, panel.message, asset_id = asset["metadata"], "", int(asset["id"])
        facts, annotations = panel.facts, without_hidden(asset, hidden, picked)["annotations"]
        ranked = [(highlight_class(picked, asset_id, annotation), annotation) for annotation in annotations]
        panel.annotations = sorted(ranked, key=lambda pair: pair[0])
        panel.is_cloud = facts["type"] == "lidar"
        own = [in_sequences([timeline.sequence])]
        own += [f"asset.sensor = {literal(panel.sensor)}"] if panel.sensor else []
        own += [SHOW_PREDICTIONS] if shows_predictions(query) else []
        panel.viewer_url = request.url(
            "explore", q=" and ".join(own), sort="asset.step", version=version, asset=asset_id
        )
        parameters = {"v": facts.get("sha256", "")[:12], "version": version}
        if panel.is_cloud and "points" in facts:
            panel.points_url = request.url("points", asset_id, **parameters)
        elif facts["type"] == "image" and "width" in facts:
            panel.picture_url = request.url("picture", asset_id, **parameters)
        else:
            panel.message = "Open this file to see it."


def _project_into_cameras(
    request: ProjectRequest, version: str, panels: list[Panel], renderer: OverlayRenderer
) -> list[str]:
    """Add the clouds' cuboids and points to the cameras' panels, and return why any could not be."""
    clouds = [panel for panel in panels if panel.is_cloud and panel.points_url]
    cameras = [panel for panel in panels if panel.picture_url]
    if cameras and not clouds:
        return ["Nothing is projected, because this frame shows no point cloud."]
    sensors_by_note: dict[str, list[str]] = defaultdict(list)
    for cloud in clouds if cameras else []:
        if lacking := _find_lacking(cloud, "ego_from_sensor"):
            sensors_by_note[f"Nothing is projected from {{}}, for lack of {lacking}."].append(cloud.sensor)
    clouds = [cloud for cloud in clouds if not _find_lacking(cloud, "ego_from_sensor")]
    notes = []
    for camera in cameras:
        if lacking := _find_lacking(camera, "ego_from_sensor", "intrinsics"):
            sensors_by_note[f"Nothing is projected into {{}}, for lack of {lacking}."].append(camera.sensor)
        elif clouds:
            try:
                camera.shapes = SafeString(_draw_cuboids(clouds, camera, renderer) + camera.shapes)
            except InvalidInput as error:
                notes.append(f"Nothing is projected into {camera.sensor}. {error}")
                continue
            ids = {"camera": camera.facts["id"], "cloud": [cloud.facts["id"] for cloud in clouds]}
            camera.points_url = request.url("projected-points", version=version, **ids)
            if any(_ignores_motion(cloud.facts, camera.facts) for cloud in clouds):
                note = (
                    "Without poses, the projection into {} leaves out how the vehicle moved between the sensors' times."
                )
                sensors_by_note[note].append(camera.sensor)
    return [note.format(name_some(names, most=4)) for note, names in sensors_by_note.items()] + notes


def _find_lacking(panel: Panel, *parts: str) -> str:
    """Return words for the parts of its calibration that a sensor lacks."""
    if not (calibration := panel.facts.get("calibration")):
        return "a calibration"
    return " and ".join(part for part in parts if part not in calibration)


def _ignores_motion(cloud: dict[str, Any], camera: dict[str, Any]) -> bool:
    return cloud.get("time_offset", 0) != camera.get("time_offset", 0) and not ("pose" in cloud and "pose" in camera)


def _draw_cuboids(clouds: list[Panel], camera: Panel, renderer: OverlayRenderer) -> str:
    drawn = []
    for cloud in clouds:
        # This raises for a wrong calibration, which must be told even if there is no cuboid to project.
        sensors.project_points(sensors.transform_between(cloud.metadata, camera.metadata)[None, :3, 3], camera.metadata)
        ranked = [(highlight, annotation) for highlight, annotation in cloud.annotations if "cuboid" in annotation]
        for seen in project_cuboids([each["cuboid"] for _, each in ranked], cloud.metadata, camera.metadata):
            highlight, annotation = ranked[seen.number]
            left, top, right, bottom = (round(number, 2) for number in seen.bounds)
            parts = format_html(
                '<path class="target" d="{}"/><path class="edge" d="{}"/><text x="{}" y="{}">{}</text>',
                f"M{left} {top}H{right}V{bottom}H{left}Z",
                *(seen.path, left, top, format_caption(annotation)),
            )
            drawn.append((seen.distance, renderer.group(annotation, f"{highlight} projected", [parts])))
    # Near cuboids are drawn last, where a click reaches them.
    return "".join(shape for _, shape in sorted(drawn, key=lambda pair: -pair[0]))


def _list_objects(panels: list[Panel], palette: Palette) -> list[dict[str, Any]]:
    """Return a row for each object. The annotations of one track share a row, on however many sensors they lie."""
    rows: dict[tuple[str, ...], dict[str, Any]] = {}
    for panel in sorted(panels, key=lambda panel: not panel.is_cloud):
        for _, annotation in panel.annotations:
            track = get_track_id(annotation)
            key = (annotation["source"], annotation["label"], track, "" if track else annotation["id"])
            if key not in rows:
                rows[key] = {
                    "caption": format_caption(annotation),
                    "track": track,
                    "colour": palette.get_colour(annotation),
                    "html_attributes": shape_attributes(annotation),
                    "place": f"{math.hypot(*annotation['cuboid']['center']):,.1f} m"
                    if "cuboid" in annotation
                    else panel.sensor,
                }
    # The order must not depend on the frame, or the rows would change places while the drive plays.
    return [rows[key] for key in sorted(rows, key=lambda key: (key[0], key[1], not key[2], len(key[2]), key[2:]))]
