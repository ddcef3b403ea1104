"""Finds the tracks of a video's annotations, and the frames that each one is in."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from scenebox.geometry import Annotation
from scenebox.videos import get_frame_number

MAX_TRACKS_SHOWN = 500


@dataclass(frozen=True)
class Track:
    """One object through a video or, without an `id`, all the annotations of a class that belong to no track."""

    source: str
    label: str
    id: str
    spans: list[list[int]]
    """These are the first and the last frame of each unbroken run. As text, the lists are JSON."""

    @property
    def path(self) -> str:
        return draw_spans(self.spans)


def draw_spans(spans: list[list[int]]) -> str:
    """Return an SVG path in which each frame is one unit wide, and lies around its number."""
    return "".join(f"M{first - 0.5} 0H{last + 0.5}V1H{first - 0.5}Z" for first, last in spans)


def get_track_id(annotation: Annotation) -> str:
    track_id = annotation["attributes"].get("track_id")
    return str(track_id) if type(track_id) in (int, float, str) else ""


def find_tracks(annotations: Iterable[Annotation], frame_count: int) -> list[Track]:
    """Return the tracks by source, in the order in which they appear. Frames that the video lacks do not count."""
    frames: dict[tuple[str, str, str], set[int]] = defaultdict(set)
    for annotation in annotations:
        if (frame := get_frame_number(annotation)) is not None and frame < frame_count:
            frames[annotation["source"], annotation["label"], get_track_id(annotation)].add(frame)
    tracks = [Track(*key, find_spans(numbers)) for key, numbers in frames.items()]
    return sorted(tracks, key=lambda track: (track.source, track.spans[0][0], track.label, len(track.id), track.id))


def find_spans(frames: set[int]) -> list[list[int]]:
    firsts = sorted(frame for frame in frames if frame - 1 not in frames)
    lasts = sorted(frame for frame in frames if frame + 1 not in frames)
    return [[first, last] for first, last in zip(firsts, lasts, strict=True)]
