"""Finds a message's calibration, pose and position on the earth in what its recording says."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from curation.formats import logs
from curation.indexing.extraction.series import SECOND, Series, Span, StoredMessage
from curation.indexing.extraction.survey import Link, Survey

_EGO_FRAMES = ("base_link", "base_footprint", "ego", "ego_vehicle", "vehicle", "base", "body")
_WORLD_FRAMES = ("map", "odom", "world", "earth")
_OLDEST_FIX = SECOND
_SLOWEST_POSE = 2 * SECOND
_RECTIFIED_WORDS = frozenset(["rect", "rectified", "undistorted"])
_NEARLY_VERTICAL = 0.9
"""This is the cosine of about 25 degrees."""


class Geometry:
    """Gives the fields `calibration`, `pose`, `latitude`, `longitude` and `altitude` of a recording's messages."""

    def __init__(self, survey: Survey) -> None:
        self._survey, self._links = survey, survey.links
        by_count = sorted(self._links, key=lambda link: (self._links[link].count, link))
        # Where two parents claim a frame, the one that says so more often is kept.
        self._tree = {link.child: link for link in by_count if not link.topic}
        self._poses = [link for link in reversed(by_count) if link.topic]
        self._fixes = max(survey.fixes.values(), key=lambda series: series.count, default=None)
        self._get_path = functools.lru_cache(1_000)(self._find_path)
        self._get_fixed_transform = functools.lru_cache(1_000)(self._find_fixed_transform)
        self._get_camera = functools.lru_cache(1_000)(self._find_camera)
        self._get_optical_frame = functools.lru_cache(1_000)(self._find_optical_frame)
        self.notes: list[str] = []
        self._ego = self._choose_ego()
        self._route = self._choose_route()

    def describe(self, topic: str, message: StoredMessage, facts: dict[str, Any], notes: list[str]) -> dict[str, Any]:
        """Return the fields of a message whose file has these facts. An unknown calibration or pose is None.

        `notes` gets a sentence for each thing that the log gives, but not for this message.
        """
        calibration = self._find_calibration(topic, message, facts, notes)
        pose = self._find_pose(message)
        if pose is None and self._route:
            notes.append("No pose, because the log has none near that time.")
        return {
            "calibration": calibration or None,
            "pose": None if pose is None else {"world_from_ego": _to_lists(pose)},
            **self._find_position(message),
        }

    def _find_calibration(
        self, topic: str, message: StoredMessage, facts: dict[str, Any], notes: list[str]
    ) -> dict[str, Any]:
        frame_id, camera, is_image = message.frame_id, None, "width" in facts
        calibration: dict[str, Any] = {}
        if is_image and (series := self._get_camera(topic, frame_id)):
            camera = series.find_latest(*message.get_time(series))
        if facts.get("orientation", 1) != 1 and (camera or self._tree):
            notes.append("No calibration, because its EXIF orientation turns the picture, and the log's does not.")
            return calibration
        if camera:
            calibration = _choose_intrinsics(camera, _is_rectified(topic), [facts["width"], facts["height"]], notes)
            frame_id = self._get_optical_frame(frame_id, camera["frame_id"])
        elif is_image and self._survey.cameras:
            notes.append("No intrinsics, because none of the log's calibrations is clearly this camera's.")
        if not (self._tree and self._ego):
            return calibration
        if (ego_from_sensor := self._find_transform(self._ego, frame_id, message)) is None:
            notes.append(f"No transform leads from the frame {frame_id!r} to {self._ego!r} at that time.")
            return calibration
        if camera:
            ego_from_sensor = self._place_camera(ego_from_sensor, camera, _is_rectified(topic))
            if ego_from_sensor[2, 2] > _NEARLY_VERTICAL and frame_id != self._ego and not _is_optical(frame_id):
                notes.append(
                    f"The z axis of {frame_id!r} points up. Unless the camera does too, that is no optical frame, "
                    "and projections will be wrong."
                )
        return calibration | {"ego_from_sensor": _to_lists(ego_from_sensor)}

    def _find_optical_frame(self, image_frame: str, calibration_frame: str) -> str:
        """Return the frame that looks along z. Some drivers name the camera's body instead, which looks along x."""
        frame = image_frame or calibration_frame
        if _is_optical(frame):
            return frame
        if _is_optical(calibration_frame) and frame in self._list_fixed_ancestors(calibration_frame):
            return calibration_frame
        turned = [
            child
            for child, link in self._tree.items()
            if link.parent == frame and _is_optical(child) and not any(self._links[link].first_value[:3])
        ]
        return turned[0] if len(turned) == 1 else frame

    def _place_camera(self, ego_from_frame: np.ndarray, camera: dict[str, Any], is_rectified: bool) -> np.ndarray:
        """Return ego_from_sensor for a camera's pictures, given the transform of the frame that they name."""
        cameras = (series.first_value for series in self._survey.cameras.values()) if camera["baseline"] else ()
        # By ROS's convention, the second camera of a stereo pair names the frame of the first.
        if first := next((c for c in cameras if c["frame_id"] == camera["frame_id"] and not c["baseline"]), None):
            shift = np.eye(4)
            shift[0, 3] = camera["baseline"]
            ego_from_frame = ego_from_frame @ _get_rectification(first).T @ shift @ _get_rectification(camera)
        return ego_from_frame @ _get_rectification(camera).T if is_rectified else ego_from_frame

    def _find_camera(self, topic: str, frame_id: str) -> Series | None:
        """Return the calibration in the topic's own namespace, or else the only one with its frame id."""
        cameras = self._survey.cameras

        def has_frame(name: str) -> bool:
            return cameras[name].first_value["frame_id"] == frame_id

        def rank(name: str) -> tuple[int, bool, bool, int]:
            shared_letters = max(n for n in range(len(name) + 1) if topic.startswith(name[:n]))
            return name.count("/"), has_frame(name), name.endswith("/camera_info"), shared_letters

        around = [name for name in cameras if topic.startswith(_get_namespace(name))]
        # One further up, or beside other cameras, may be another camera's. Its frame id then tells.
        around = [name for name in around if has_frame(name) or self._is_alone_beside(name, topic, frame_id)]
        if not around and frame_id and len(same_frame := list(filter(has_frame, cameras))) == 1:
            # Both cameras of a stereo pair name one frame, so a calibration beside other images may be only theirs.
            around = [] if self._list_frames_beside(same_frame[0]) else same_frame
        best = max(map(rank, around), default=None)
        found = [cameras[name] for name in around if rank(name) == best]
        return found[0] if found and all(each.first_value == found[0].first_value for each in found) else None

    def _is_alone_beside(self, camera: str, topic: str, frame_id: str) -> bool:
        is_near = topic.removeprefix(_get_namespace(camera)).count("/") <= 1
        return is_near and self._list_frames_beside(camera) == {frame_id}

    def _list_frames_beside(self, camera: str) -> set[str]:
        """Return the frame ids of the images in a calibration's namespace."""
        return {
            series.first_value
            for name, series in self._survey.sensors.items()
            if name.startswith(_get_namespace(camera)) and name not in self._survey.clouds
        }

    def _find_path(self, frame: str) -> list[Link]:
        """Return the links from a frame up to the root of its tree."""
        path: dict[str, Link] = {}
        while (link := self._tree.get(frame)) and frame not in path:
            path[frame], frame = link, link.parent
        return list(path.values())

    def _list_ancestors(self, frame: str) -> list[str]:
        return [frame, *(link.parent for link in self._get_path(frame))]

    def _choose_ego(self) -> str:
        """Return the vehicle's frame. Without one of a usual name, it is the frame to which the sensors are fixed."""
        frames = sorted({frame for link in self._tree.values() for frame in (link.parent, link.child)})
        sensors = sorted(self._survey.sensors.values(), key=lambda series: -series.count)
        sensor = next((series.first_value for series in sensors if series.first_value in frames), "")
        ancestors = self._list_ancestors(sensor) if sensor else []
        related = [frame for frame in frames if ancestors and self._list_ancestors(frame)[-1] == ancestors[-1]]
        moving = [link.child for link in self._poses if link.child]
        fixed = list(self._list_fixed_ancestors(sensor)) if sensor else []
        choices = (
            *_pick_named(ancestors, _EGO_FRAMES),
            *_pick_named(related, _EGO_FRAMES),
            *(frame for frame in moving if frame in related),
            *fixed[-1:],
            *_pick_named(frames, _EGO_FRAMES),
            *moving,
        )
        return next(iter(choices), "")

    def _list_fixed_ancestors(self, frame: str) -> Iterator[str]:
        yield frame
        for link in self._get_path(frame):
            if self._moves(link):
                return
            yield link.parent

    def _moves(self, link: Link) -> bool:
        """ROS 1 and Foxglove send fixed transforms among the others, so only their values tell."""
        return not link.is_static and self._links[link].varies

    def _choose_route(self) -> list[Link]:
        """Return the links from the vehicle up to the world. The first may be a topic of poses."""
        path = self._get_path(self._ego)
        if moving := next(filter(self._moves, path), None):
            start, end = self._links[moving].get_range("log_time")
            for index in range(path.index(moving) + 1, len(path)):
                # Localization that starts late or is slow would cost most messages their pose.
                series = self._links[path[index]]
                first, last = series.get_range("log_time")
                is_sparse = 2 * (last - first) < end - start or series.get_period("log_time") > _SLOWEST_POSE
                if self._moves(path[index]) and is_sparse:
                    path = path[:index]
                    break
            if not _pick_named([path[-1].parent], _EGO_FRAMES):
                return path
        root = self._list_ancestors(self._ego)[-1]
        for link in self._poses:
            if link.child and self._list_ancestors(link.child)[-1] == root:
                return [link]
        # A goal is a pose too, but is not sent all the time.
        steady = [link for link in self._poses if not link.child and self._is_steady(link)]
        if len(steady) == 1:
            self.notes.append(f"{steady[0].topic} does not say what it is the pose of, and is taken for the vehicle's.")
            return steady
        is_parked = all(link.is_static or self._links[link].count > 1 for link in path)
        return path if is_parked and _pick_named([root], _WORLD_FRAMES) else []

    def _is_steady(self, link: Link) -> bool:
        return self._moves(link) and 0 < self._links[link].get_period("log_time") <= _SLOWEST_POSE

    def _find_pose(self, message: StoredMessage) -> np.ndarray | None:
        if not self._route:
            return None
        first = self._route[0]
        pose = self._follow(self._route, message)
        if pose is None or not first.topic or first.child in ("", self._ego):
            return pose
        child_from_ego = self._find_transform(first.child, self._ego, message)
        return None if child_from_ego is None else pose @ child_from_ego

    def _find_transform(self, target: str, source: str, message: StoredMessage | None) -> np.ndarray | None:
        """Return target_from_source at the message's time. Without a message, only one that never changes is found."""
        if message and (fixed := self._get_fixed_transform(target, source)) is not None:
            return fixed
        if self._list_ancestors(target)[-1] != self._list_ancestors(source)[-1]:
            return None
        up, down = self._get_path(source), self._get_path(target)
        top_from_source = self._follow([link for link in up if link not in down], message)
        top_from_target = self._follow([link for link in down if link not in up], message)
        if top_from_source is None or top_from_target is None:
            return None
        return np.linalg.solve(top_from_target, top_from_source)

    def _find_fixed_transform(self, target: str, source: str) -> np.ndarray | None:
        return self._find_transform(target, source, None)

    def _follow(self, path: Sequence[Link], message: StoredMessage | None) -> np.ndarray | None:
        """Return the transform from the first link's child to the last one's parent."""
        matrix = np.eye(4)
        for link in path:
            series = self._links[link]
            if not series.varies and not link.topic:
                value = series.first_value
            elif message is None:
                return None
            elif link.is_static:
                value = series.find_latest("log_time", message.log_time)
            elif span := series.find_span(*message.get_time(series)):
                value = _interpolate_transform(span)
            else:
                return None
            transform = logs.Transform(None, link.parent, link.child, tuple(value[:3]), tuple(value[3:]))
            matrix = transform.to_matrix() @ matrix
        return matrix

    def _find_position(self, message: StoredMessage) -> dict[str, float | None]:
        """Return nothing without a fix, so that a position in the picture's own EXIF stays."""
        if self._fixes is None:
            return {}
        clock, time = message.get_time(self._fixes)
        if (span := self._fixes.find_span(clock, time)) is None:
            before, after = self._fixes.find_around(clock, time)
            nearest = min(before + after, key=lambda sample: abs(sample.time - time))
            if abs(nearest.time - time) > _OLDEST_FIX:
                return {}
            span = Span(nearest.value, nearest.value, 0)
        first, second, share = span
        east = math.remainder(second[1] - first[1], 360)  # The way may cross the 180th meridian.
        has_altitude = first[2] is not None and second[2] is not None
        return {
            "latitude": round(first[0] + share * (second[0] - first[0]), 8) + 0.0,
            "longitude": round(math.remainder(first[1] + share * east, 360), 8) + 0.0,
            "altitude": round(first[2] + share * (second[2] - first[2]), 3) + 0.0 if has_altitude else None,
        }


def _pick_named(frames: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return the frames that have one of the names, in the names' order. A robot's prefix is ignored."""
    return [frame for name in names for frame in frames if frame.rpartition("/")[2].lower() == name]


def _get_namespace(topic: str) -> str:
    return topic[: topic.rfind("/") + 1]


def _is_optical(frame: str) -> bool:
    return "optical" in frame.lower()


def _is_rectified(topic: str) -> bool:
    return not _RECTIFIED_WORDS.isdisjoint(topic.lower().replace("/", "_").split("_"))


def _choose_intrinsics(camera: dict[str, Any], is_rectified: bool, size: list[int], notes: list[str]) -> dict[str, Any]:
    """Return K and D for a raw picture, and P's intrinsics for a rectified one."""
    if size != camera["size"]:
        notes.append("No intrinsics, because the calibration is for {}×{} pixels.".format(*camera["size"]))
    elif is_rectified and camera["rectified_intrinsics"]:
        return {"intrinsics": camera["rectified_intrinsics"]}
    elif is_rectified and camera["distortion"]:
        notes.append("No intrinsics, because the picture is rectified, and the calibration has no matrix P.")
    else:
        return {name: camera[name] for name in ("intrinsics", "distortion") if camera[name]}
    return {}


def _get_rectification(camera: dict[str, Any]) -> np.ndarray:
    rectified_from_camera = np.eye(4)
    if camera["rectified_from_camera"]:
        rectified_from_camera[:3, :3] = camera["rectified_from_camera"]
    return rectified_from_camera


def _interpolate_transform(span: Span) -> list[float]:
    """Move along a line, and turn at an even rate by the shorter way."""
    first, second, share = span
    translation = [start + share * (end - start) for start, end in zip(first[:3], second[:3], strict=True)]
    cosine = sum(start * end for start, end in zip(first[3:], second[3:], strict=True))
    angle = math.acos(min(1.0, abs(cosine)))
    weights = (1 - share, share) if angle < 1e-6 else (math.sin((1 - share) * angle), math.sin(share * angle))
    sign = math.copysign(1, cosine)
    rotation = [weights[0] * start + sign * weights[1] * end for start, end in zip(first[3:], second[3:], strict=True)]
    length = math.hypot(*rotation)
    return [*translation, *(part / length for part in rotation)]


def _to_lists(matrix: np.ndarray) -> list[list[float]]:
    return (matrix.round(9) + 0.0).tolist()  # Adding 0.0 removes a negative zero, which JSONB cannot hold.
