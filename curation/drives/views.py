"""The viewer that shows all sensors of a frame together, its timeline, and the points that it draws into cameras."""

from contextlib import suppress
from typing import Any

import numpy as np
from django.http import HttpResponse

from curation.accounts.access import Access
from curation.assets import previews
from curation.assets.label_sources import PREDICTIONS, list_sources_of_kind
from curation.browse.frames import in_sequences
from curation.browse.palette import Palette
from curation.browse.versions import find_shown_asset, waits_for_versions
from curation.core.pages import ProjectRequest, project_page
from curation.drives.forms import DriveForm, FrameForm, ProjectionForm
from curation.drives.panels import MAX_SENSORS_SHOWN, frame_context, sort_sensors
from curation.drives.projection import project_cloud
from curation.drives.timeline import Timeline, find_neighbours, seek
from curation.query.language.filters import QueryText, shows_predictions
from scenebox.errors import InvalidInput, NotFound, QueryError


@project_page(Access.READ)
@waits_for_versions
def drive(request: ProjectRequest) -> HttpResponse:
    """Show the page. Its script then asks for the frame and the timeline that the address names."""
    data = request.validate(FrameForm)
    timeline, query, version = _open_timeline(request, data), data["q"], data["version"]
    context: dict[str, Any] = {"are_predictions_shown": shows_predictions(query)}
    if not version and list_sources_of_kind(request.project, PREDICTIONS):
        with suppress(QueryError, InvalidInput):  # A query that cannot be switched gets no switch.
            context["switched_query"] = QueryText(query).with_predictions(not shows_predictions(query))
            context["has_predictions"] = True
    context["previous_url"], context["next_url"] = (
        found and request.url("drive", sequence=found[0], step=str(found[1]), version=version, q=query)
        for found in find_neighbours(request.project, timeline.sequence, query, version)
    )
    return request.render(
        "drives/drive.html",
        timeline=timeline,
        length=timeline.last - timeline.first,
        sensors=sort_sensors(timeline.sensors),
        has_clouds=bool(timeline.find_cloud_sensors()),
        grid_url=request.url("explore", q=in_sequences([timeline.sequence]), mode="frames", version=version),
        **context,
    )


@project_page(Access.READ)
def frame(request: ProjectRequest) -> HttpResponse:
    data = request.validate(FrameForm)
    timeline = _open_timeline(request, data)
    steps = timeline.find_steps(data["track"].query) if data["track"] else timeline.steps
    if not len(steps):
        raise NotFound("The sequence no longer has this track.")
    step = seek(steps, data["step"], data["by"])
    return request.render("drives/_frame.html", **frame_context(request, timeline, step, data["q"], data["without"]))


@project_page(Access.READ)
def lanes(request: ProjectRequest) -> HttpResponse:
    """Show where the frames are, each sensor that some of them lack, the query's matches, and the followed track."""
    data = request.validate(DriveForm)
    timeline = _open_timeline(request, data)
    total = len(timeline.steps)
    of_sensors = ((sensor, timeline.get_steps_of(sensor)) for sensor in sort_sensors(timeline.sensors))
    partial = [(sensor, steps) for sensor, steps in of_sensors if len(steps) < total][:MAX_SENSORS_SHOWN]
    context: dict[str, Any] = {"sensors": [(sensor, timeline.draw_lane(steps)) for sensor, steps in partial]}
    if data["q"].strip() and 0 < len(steps := timeline.find_steps(data["q"])) < total:
        context["matches"] = timeline.draw_lane(steps)
    if track := data["track"]:
        steps = timeline.find_steps(track.query)
        context |= {"track": track, "track_lane": timeline.draw_lane(steps)}
        if len(steps):
            context |= {"first": int(steps[0]), "last": int(steps[-1]), "colour": Palette(request.project)[track.label]}
    return request.render(
        "drives/_lanes.html", width=timeline.width, frames=timeline.draw_lane(timeline.steps), **context
    )


@project_page(Access.READ)
def projected_points(request: ProjectRequest) -> HttpResponse:
    """Return the x, y and distance of the clouds' points in a camera's picture as float32, the farthest first."""
    data = request.validate(ProjectionForm)
    camera, *clouds = (
        find_shown_asset(request.project, asset_id, data["version"]) for asset_id in [data["camera"], *data["cloud"]]
    )
    if "width" not in camera.properties or any("points" not in cloud.properties for cloud in clouds):
        raise InvalidInput("Only point clouds can be projected, and only into images.")
    rows = np.concatenate(
        [project_cloud(previews.get_sampled_points(cloud), cloud.metadata, camera.metadata) for cloud in clouds]
    )
    return HttpResponse(rows[np.argsort(-rows[:, 2])].astype("<f4").tobytes(), content_type="application/octet-stream")


def _open_timeline(request: ProjectRequest, data: dict[str, Any]) -> Timeline:
    return Timeline(request.project, data["sequence"], data["version"])
