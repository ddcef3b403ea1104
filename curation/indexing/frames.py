"""The steps of the job that extracts videos' frames as image assets."""

import io
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from django.conf import settings
from django.db import transaction
from PIL import Image

from curation import storage
from curation.accounts.models import Project
from curation.assets.changes import AssetChange
from curation.assets.fields import OWN_KEY
from curation.assets.models import Asset
from curation.assets.probing import FILE_ERRORS, file_digest, map_in_threads, probe_assets
from curation.assets.sources import locate_original, open_source
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.core.sql import id_array
from curation.formats.annotations import without_ids
from curation.formats.media import MAX_BYTES, without_media_suffix
from curation.indexing.target_sets import add_found_assets
from curation.jobs.lease import Lease, job_step
from curation.limits.quotas import reserving_space
from curation.query.sql.compiler import compile_query
from curation.query.sql.statements import fetch_matching_ids, sql
from curation.sets.members import lock_set_row
from curation.sets.services import get_or_create_static_set
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation
from scenebox.videos import numbered_frames, open_video, upright_frame

_FRAMES_PER_WRITE = 32
_ENCODER_THREADS = 4
_MAX_VIDEOS_NAMED = 10
_INHERITED_PROPERTIES = ("tags", "latitude", "longitude")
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


@job_step("find_videos")
def find_videos(lease: Lease) -> None:
    chosen = compile_query(lease.project, lease.params["query"])
    statement = sql("SELECT id FROM assets_asset AS asset WHERE metadata #>> '{{asset,type}}' = 'video' AND {}", chosen)
    ids = fetch_matching_ids(statement).tolist()
    if not ids:
        raise InvalidInput("No video matches the query.")
    lease.spawn(extract_video, ({"video": asset_id, "next": 0} for asset_id in ids))
    lease.progress(total=len(ids))
    if len(ids) <= _MAX_VIDEOS_NAMED:
        lease.conclude(videos=list(map(str, ids)))


@job_step("extract_video")
def extract_video(lease: Lease) -> None:
    video = lease.project.assets.select_related("source").filter(pk=lease.payload["video"]).first()
    if video is None:
        return  # It has been deleted since the job began.
    video_storage, key = locate_original(video)
    try:
        file, _ = video_storage.fetch(key, MAX_BYTES["video"])
        with file:
            if video.properties.get("sha256") != file_digest(file):
                raise InvalidInput("The video has not been read yet, or has changed since. Index its source.")
            _extract_frames(lease, video, file)
    except FILE_ERRORS as error:
        lease.problem(video.properties["path"], str(error))
    lease.progress(done=1)


def get_frames_folder(project: Project) -> str:
    """Return the source that holds the frames. It lies in the store, since SceneBox never writes to users' sources."""
    return storage.join(settings.SCENEBOX_STORE, f"projects/{project.pk}/frames")


def _extract_frames(lease: Lease, video: Asset, file: IO[bytes]) -> None:
    source, _ = lease.project.sources.get_or_create(uri=get_frames_folder(lease.project))
    frames_storage = open_source(source.project_id, source.uri)
    labels = _group_labels_by_frame(video)
    stem = without_media_suffix(video.properties["name"]).encode()[:150].decode(errors="ignore").lstrip(".")
    key_prefix = f"{video.pk}-{video.properties['sha256'][:12]}/{stem}_"
    metadata = {name: value for name, value in video.metadata.items() if name != OWN_KEY}
    inherited = {name: video.properties[name] for name in _INHERITED_PROPERTIES if name in video.properties}

    def encode(pixels: Any) -> bytes:
        content = io.BytesIO()
        Image.fromarray(pixels).save(content, **_ENCODERS[lease.params["format"]])
        return content.getvalue()

    def store_image(item: tuple[str, bytes]) -> None:
        frames_storage.write(item[0], io.BytesIO(item[1]))

    damaged: list[int] = []
    for batch in in_batches(_choose_frames(lease, file, damaged), _FRAMES_PER_WRITE):
        keys = {frame.number: f"{key_prefix}{frame.number:06}.{lease.params['format']}" for frame in batch}
        uris = {number: frames_storage.uri(key) for number, key in keys.items()}
        known = Asset.including_trash.filter(project=lease.project, uri__in=uris.values())
        existing = dict(known.filter(metadata__asset__missing__isnull=True).values_list("uri", "pk"))
        new = [frame for frame in batch if uris[frame.number] not in existing]
        images = map_in_threads(encode, [upright_frame(frame.decoded) for frame in new], _ENCODER_THREADS)
        with reserving_space(lease.project.pk, sum(map(len, images))):
            named = [(keys[frame.number], image) for frame, image in zip(new, images, strict=True)]
            map_in_threads(store_image, named, _ENCODER_THREADS)
        changes = [
            AssetChange(
                uris[frame.number],
                source.pk,
                metadata,
                properties={"video": str(video.pk), "frame": frame.number, "time": round(frame.seconds, 6)},
                labels=_get_frame_labels(labels, frame.number),
            )
            for frame in new
        ]
        if failures := probe_assets(lease.project, changes):
            raise next(iter(failures.values()))
        for change in changes:
            change.properties |= inherited
        with transaction.atomic():
            _write_frames(lease, changes, list(existing.values()))
            lease.checkpoint({"video": video.pk, "next": batch[-1].number + 1})
    if damaged:
        lease.problem(
            video.properties["path"], f"{len(damaged):,} frames are damaged and left out, from frame {damaged[0]} on."
        )


def _write_frames(lease: Lease, changes: list[AssetChange], existing_ids: list[int]) -> None:
    """Write the new frames, and add them and the existing ones to the job's set."""
    asset_set = None
    if lease.params["set"]:
        asset_set = get_or_create_static_set(lease.project, lease.job.created_by, lease.params["set"])
        lock_set_row(asset_set)  # All writers lock a set before they take a revision, so that none deadlock.
    written = write_assets(lease.project, changes, lease.job.pk)
    if asset_set:
        add_found_assets(lease, asset_set, sql("asset.id = ANY({}::bigint[])", id_array([*written.ids, *existing_ids])))
    if deleted := Asset.including_trash.filter(pk__in=existing_ids, deleted_at__isnull=False).count():
        lease.count(deleted=deleted)
    unchanged = len(existing_ids) - deleted
    lease.count(added=written.added, updated=written.updated, unchanged=unchanged, annotations=written.annotations)


def _choose_frames(lease: Lease, file: IO[bytes], damaged: list[int]) -> Iterator[_Frame]:
    """Yield the job's one frame, or else the first of each interval of 1/fps seconds.

    Going by timestamps keeps a varying rate right.
    """
    fps, first_wanted = lease.params["fps"], lease.payload["next"]
    only = lease.params.get("frame")
    if only is not None and first_wanted > only:
        return
    origin, latest, last_interval = None, 0.0, -1
    with open_video(file) as (container, stream):
        frame_duration = 1 / float(stream.guessed_rate or 25)
        for number, frame in numbered_frames(container, stream, damaged):
            lease.check()
            clock = number * frame_duration if frame.time is None else frame.time
            if origin is None:
                origin = clock
            elif clock - origin < latest - _RESTART_SECONDS:
                origin = clock - latest - frame_duration
            seconds = clock - origin
            latest = max(latest, seconds)
            if only is not None:
                if number == only:
                    yield _Frame(number, seconds, frame)
                    return
                continue
            interval = math.floor((seconds + _EARLY_SECONDS) * fps) if fps else number
            if interval > last_interval:
                last_interval = interval
                if number >= first_wanted:
                    yield _Frame(number, seconds, frame)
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
