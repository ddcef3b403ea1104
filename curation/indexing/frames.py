"""The steps that find the videos and logs to extract frames from, and the one that extracts a video's."""

import bisect
import io
import math
from array import array
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from django.db import transaction
from PIL import Image

from curation.assets.models import Asset
from curation.assets.probing import FILE_ERRORS, file_digest, map_in_threads, probe_assets
from curation.assets.sources import locate_original
from curation.core.batching import in_batches
from curation.formats.annotations import without_ids
from curation.formats.media import MAX_BYTES, without_media_suffix
from curation.indexing.extraction.log_frames import spawn_logs
from curation.indexing.extraction.sequences import ExtractedSequence, Fields, get_folder_key, open_sequence
from curation.indexing.extraction.synchronizing import StepCounter
from curation.jobs.lease import Lease, job_step
from curation.limits.quotas import reserving_space
from curation.query.sql.compiler import compile_query
from curation.query.sql.statements import fetch_matching_ids, sql
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation
from scenebox.videos import numbered_frames, open_video, upright_frame

_FRAMES_PER_WRITE = 32
_ENCODER_THREADS = 4
_MAX_ORIGINALS_NAMED = 10
_INHERITED_PROPERTIES = ("latitude", "longitude")
_SENSOR = "camera"
_HOLE_IN_FRAMES = 2.5
"""A phone halves its rate in the dark, which is no hole."""
_ENCODERS: dict[str, dict[str, Any]] = {"jpg": {"format": "JPEG", "quality": 95}, "png": {"format": "PNG"}}
_RESTART_SECONDS = 0.5
"""A clock that goes back by more than this has started again, as it does in recordings that were joined."""
_EARLY_SECONDS = 0.001
"""Timestamps are rounded, so a frame that is meant for a moment may fall just before it."""

_AnnotationsByFrame = dict[int | None, list[Annotation]]
"""The classifications of the whole video are under the key None."""


class _Frame(NamedTuple):
    number: int
    seconds: float
    decoded: Any
    step: int | None = None


class _Steps:
    """Remembers the step of each chosen frame, in 16 bytes."""

    def __init__(self) -> None:
        self._numbers, self._steps = array("q"), array("q")

    def add(self, number: int, step: int) -> None:
        self._numbers.append(number)
        self._steps.append(step)

    def get(self, number: int) -> int | None:
        index = bisect.bisect_left(self._numbers, number)
        return self._steps[index] if index < len(self._numbers) and self._numbers[index] == number else None


@job_step("find_videos")
def find_originals(lease: Lease) -> None:
    chosen = compile_query(lease.project, lease.params["query"])
    statement = "SELECT id FROM assets_asset AS asset WHERE metadata #>> '{{asset,type}}' = {} AND {}"
    videos, logs = (fetch_matching_ids(sql(statement, kind, chosen)).tolist() for kind in ("video", "log"))
    if lease.params.get("frame") is not None:
        if logs and not videos:
            raise InvalidInput("No video matches the query, and a log has no frame numbers. Give fps instead.")
        logs = []
    if not videos and not logs:
        raise InvalidInput("No video or robot log matches the query.")
    _spawn_extractions(lease, videos, logs)
    if len(videos) + len(logs) <= _MAX_ORIGINALS_NAMED:
        lease.conclude(videos=list(map(str, videos)), logs=list(map(str, logs)))


@job_step("find_undone_originals")
def find_undone_originals(lease: Lease) -> None:
    """Spawn the chunks that number the sequences of an undone or redone extraction by the newest one in effect."""
    ids = lease.project.extractions.filter(change_key=lease.params["change"]).values("original_id")
    originals = Asset.including_trash.filter(project=lease.project, pk__in=ids).values_list("pk", flat=True)
    _spawn_extractions(lease, *(list(originals.filter(metadata__asset__type=kind)) for kind in ("video", "log")))


def _spawn_extractions(lease: Lease, videos: list[int], logs: list[int]) -> None:
    lease.spawn(extract_video, ({"video": asset_id, "next": 0} for asset_id in videos))
    lease.progress(total=len(videos))
    spawn_logs(lease, logs)


@job_step("extract_video")
def extract_video(lease: Lease) -> None:
    assets = Asset.including_trash if "change" in lease.params else Asset.objects
    video = assets.select_related("source").filter(project=lease.project, pk=lease.payload["video"]).first()
    if video is None:
        return  # It has been deleted since the job began.
    video_storage, key = locate_original(video)
    with open_sequence(lease, [video], without_media_suffix(video.title)) as sequence:
        try:
            file, _ = video_storage.fetch(key, MAX_BYTES["video"])
            with file:
                if video.properties.get("sha256") != file_digest(file):
                    raise InvalidInput("The video has not been read yet, or has changed since. Index its source.")
                _extract_frames(lease, video, file, sequence)
        except FILE_ERRORS as error:
            lease.problem(video.properties["path"], str(error))
    lease.progress(done=1)


def _extract_frames(lease: Lease, video: Asset, file: IO[bytes], sequence: ExtractedSequence) -> None:
    options = sequence.earlier if sequence.only_numbers else {name: lease.params[name] for name in ("fps", "format")}
    if not options:
        return
    only, steps = lease.params.get("frame"), _Steps()
    damaged: list[int] = []

    def list_wanted() -> Iterator[_Frame]:
        for frame in _choose_frames(lease, file, options["fps"], only, damaged):
            if frame.step is not None:
                steps.add(frame.number, frame.step)
            if frame.number >= lease.payload["next"] and not sequence.only_numbers:
                yield frame

    def describe(properties: Fields) -> Fields | None:
        if not properties["path"].startswith(f"{get_folder_key(video)}/"):
            return None
        return _describe_frame(properties["time"], steps.get(properties["frame"]))

    # A single frame has no neighbours, so it gets no step, and leaves the others' as they are.
    if only is None:
        sequence.begin(options)
    labels = _group_labels_by_frame(video)
    for batch in in_batches(list_wanted(), _FRAMES_PER_WRITE):
        _store_frames(lease, video, sequence, batch, labels)
    if only is None:
        sequence.finish(describe)
    if damaged and not sequence.only_numbers:
        lease.problem(
            video.properties["path"], f"{len(damaged):,} frames are damaged and left out, from frame {damaged[0]} on."
        )


def _describe_frame(time: float, step: int | None) -> Fields:
    return {"sensor": _SENSOR, "step": step, "timestamp": round(time * 1e6) * 1_000}


def _store_frames(
    lease: Lease,
    video: Asset,
    sequence: ExtractedSequence,
    frames: list[_Frame],
    labels: dict[str, _AnnotationsByFrame],
) -> None:
    def encode(pixels: Any) -> bytes:
        content = io.BytesIO()
        Image.fromarray(pixels).save(content, **_ENCODERS[lease.params["format"]])
        return content.getvalue()

    def store_image(item: tuple[str, bytes]) -> None:
        sequence.storage.write(item[0], io.BytesIO(item[1]))

    stem = without_media_suffix(video.title).encode()[:150].decode(errors="ignore").lstrip(".")
    by_key = {f"{get_folder_key(video)}/{stem}_{frame.number:06}.{lease.params['format']}": frame for frame in frames}
    existing = sequence.find_existing(list(by_key))
    new = {key: frame for key, frame in by_key.items() if key not in existing}
    images = map_in_threads(encode, [upright_frame(frame.decoded) for frame in new.values()], _ENCODER_THREADS)
    changes = []
    for key, frame in new.items():
        time = round(frame.seconds, 6)
        properties = {"video": str(video.pk), "frame": frame.number, "time": time} | _describe_frame(time, frame.step)
        changes.append(sequence.build_change(video, key, properties))
        changes[-1].labels = _get_frame_labels(labels, frame.number)
    # Frames count for the quota by their rows, so the reservation lasts until those are committed.
    with reserving_space(lease.project.pk, sum(map(len, images))):
        map_in_threads(store_image, list(zip(new, images, strict=True)), _ENCODER_THREADS)
        if failures := probe_assets(lease.project, changes):
            raise next(iter(failures.values()))
        for change in changes:
            change.properties |= {name: video.properties.get(name) for name in _INHERITED_PROPERTIES}
        with transaction.atomic():
            sequence.write(changes, list(existing.values()))
            lease.checkpoint({"video": video.pk, "next": frames[-1].number + 1})


def _choose_frames(
    lease: Lease, file: IO[bytes], fps: float | None, only: int | None, damaged: list[int]
) -> Iterator[_Frame]:
    """Yield the `only` frame, or else the first of each interval of 1/fps seconds, with its step.

    Going by timestamps keeps a varying rate right.
    """
    origin, latest, last_interval, last_number = None, 0.0, -1, -1
    with open_video(file) as (container, stream):
        frame_duration = 1 / float(stream.guessed_rate or 25)
        period = max(frame_duration, 1 / float(stream.average_rate or math.inf))
        steps = StepCounter(max(period, 1 / (fps or math.inf)), _HOLE_IN_FRAMES * period)
        for number, frame in numbered_frames(container, stream, damaged):
            lease.check()
            clock = number * frame_duration if frame.time is None else frame.time
            is_restart = origin is not None and clock - origin < latest - _RESTART_SECONDS
            if origin is None:
                origin = clock
            elif is_restart:
                origin = clock - latest - frame_duration
            seconds = clock - origin
            latest = max(latest, seconds)
            if only is not None:
                if number == only:
                    yield _Frame(number, seconds, frame)
                    return
                continue
            steps.see(latest, follows_damage=number > last_number + 1, is_restart=is_restart)
            last_number = number
            interval = math.floor((seconds + _EARLY_SECONDS) * fps) if fps else number
            if interval > last_interval:
                last_interval = interval
                yield _Frame(number, seconds, frame, steps.take(latest))
    if only is not None:
        raise InvalidInput(f"It has no frame {only:,} that can be decoded.")


def _group_labels_by_frame(video: Asset) -> dict[str, _AnnotationsByFrame]:
    labels: dict[str, _AnnotationsByFrame] = defaultdict(dict)
    for row in video.labels.all():
        for annotation in without_ids(row.annotations):
            frame = annotation["attributes"].get("frame")
            if type(frame) is int or (frame is None and annotation["type"] == "classification"):
                labels[row.source].setdefault(frame, []).append(annotation)
    return labels


def _get_frame_labels(labels: dict[str, _AnnotationsByFrame], number: int) -> dict[str, list[Annotation]]:
    """Return one frame's annotations by label source. A label source that has none for it leaves it unlabelled."""
    return {
        source: by_frame.get(None, []) + by_frame.get(number, [])
        for source, by_frame in labels.items()
        if None in by_frame or number in by_frame
    }
