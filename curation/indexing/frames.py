"""The job that extracts a video's frames as image assets."""

import io
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from PIL import Image

from curation import storage
from curation.accounts.models import Project
from curation.assets.changes import AssetChange
from curation.assets.fields import OWN_KEY
from curation.assets.models import Asset, Source
from curation.assets.probing import FILE_ERRORS, file_digest, map_in_threads, probe_assets
from curation.assets.sources import open_source
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.core.sql import id_array
from curation.formats.annotations import without_ids
from curation.formats.media import MAX_BYTES, without_media_suffix
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.query.sql.compiler import compile_query
from curation.query.sql.statements import sql
from curation.sets.members import add_matching, lock_set_row
from curation.sets.services import get_or_create_static_set
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation
from scenebox.videos import numbered_frames, open_video, upright_frame

_FRAMES_PER_WRITE = 32
_INHERITED_FACTS = ("tags", "latitude", "longitude")
_ENCODERS: dict[str, dict[str, Any]] = {"jpg": {"format": "JPEG", "quality": 95}, "png": {"format": "PNG"}}
_HIGHEST_FPS = 1_000
_RESTART_SECONDS = 0.5
"""A clock that goes back by more has started again, as in recordings that were joined."""
_EARLY_SECONDS = 0.001
"""Timestamps are rounded, so a frame that is meant for a moment may fall just before it."""


def start_extracting(
    project: Project, user: User, query: str, fps: float | None, format: str, set_id: str | None
) -> Job:
    compile_query(project, query)
    if fps is not None and not 0 < fps <= _HIGHEST_FPS:
        raise InvalidInput(
            f"fps must be more than 0 and at most {_HIGHEST_FPS:,}, or None for every frame, and is {fps}."
        )
    params = {
        "query": query,
        "fps": fps,
        "format": format,
        "set": set_id and str(get_or_create_static_set(project, user, set_id)),
    }
    return start_job(EXTRACT_FRAMES, project, user, "Extract frames", params)


@job_step("find_videos")
def find_videos(lease: Lease) -> None:
    chosen = compile_query(lease.project, lease.params["query"])
    statement = sql("SELECT id FROM assets_asset AS asset WHERE metadata #>> '{{asset,type}}' = 'video' AND {}", chosen)
    if not (ids := [asset_id for (asset_id,) in statement.fetch()]):
        raise InvalidInput("No video matches the query.")
    lease.spawn(extract_video, ({"video": asset_id, "next": 0} for asset_id in ids))
    lease.progress(total=len(ids))


@job_step("extract_video")
def extract_video(lease: Lease) -> None:
    video = lease.project.assets.select_related("source").get(pk=lease.payload["video"])
    place = open_source(video.project_id, video.source.uri)
    try:
        file, _ = place.fetch(storage.relative_to(place.root, video.uri), MAX_BYTES["video"])
        with file:
            if video.properties.get("sha256") != file_digest(file):
                raise InvalidInput("The video has not been read yet, or has changed since. Index its source.")
            _extract(lease, video, file)
    except FILE_ERRORS as error:
        lease.problem(video.properties["path"], str(error))
    lease.progress(done=1)


def _frames_source(project: Project) -> Source:
    """SceneBox never writes to users' sources, so frames lie in the store, in a source of their own."""
    return project.sources.get_or_create(uri=storage.join(settings.SCENEBOX_STORE, f"projects/{project.pk}/frames"))[0]


def _extract(lease: Lease, video: Asset, file: IO[bytes]) -> None:
    source, labels = _frames_source(lease.project), _labels_by_frame(video)
    place = open_source(source.project_id, source.uri)
    stem = without_media_suffix(video.properties["name"]).encode()[:150].decode(errors="ignore").lstrip(".")
    start = f"{video.pk}-{video.properties['sha256'][:12]}/{stem}_"
    inherited = {name: value for name, value in video.metadata.items() if name != OWN_KEY}

    def store(item: tuple[str, Any]) -> None:
        content = io.BytesIO()
        Image.fromarray(item[1]).save(content, **_ENCODERS[lease.params["format"]])
        content.seek(0)
        place.write(item[0], content)

    damaged: list[int] = []
    for batch in in_batches(_chosen_frames(lease, file, damaged), _FRAMES_PER_WRITE):
        keys = {number: f"{start}{number:06}.{lease.params['format']}" for number, _, _ in batch}
        usable = lease.project.assets.filter(
            uri__in=map(place.uri, keys.values()), metadata__asset__missing__isnull=True
        )
        known = dict(usable.values_list("uri", "pk"))
        new = [(number, time, frame) for number, time, frame in batch if place.uri(keys[number]) not in known]
        map_in_threads(store, [(keys[number], upright_frame(frame)) for number, _, frame in new], 4)
        changes = [
            AssetChange(
                place.uri(keys[number]),
                source.pk,
                inherited,
                properties={"video": str(video.pk), "frame": number, "time": round(time, 6)},
                labels={name: of[None] + of[number] for name, of in labels.items() if None in of or number in of},
            )
            for number, time, _ in new
        ]
        for error in probe_assets(lease.project, changes).values():
            raise error
        for change in changes:
            change.properties |= {name: video.properties[name] for name in _INHERITED_FACTS if name in video.properties}
        with transaction.atomic():
            into = lease.params["set"] and get_or_create_static_set(
                lease.project, lease.job.created_by, lease.params["set"]
            )
            if into:
                lock_set_row(into)  # Before the write takes the ledger, which is the order that all others keep.
            written = write_assets(lease.project, changes, lease.job.pk)
            if into:
                add_matching(into, sql("asset.id = ANY({}::bigint[])", id_array([*written.ids, *known.values()])))
            lease.count(
                added=written.added, updated=written.updated, unchanged=len(known), annotations=written.annotations
            )
            lease.checkpoint({"video": video.pk, "next": batch[-1][0] + 1})
    if damaged:
        lease.problem(
            video.properties["path"], f"{len(damaged):,} frames are damaged and left out, from frame {damaged[0]} on."
        )


def _chosen_frames(lease: Lease, file: IO[bytes], damaged: list[int]) -> Iterator[tuple[int, float, Any]]:
    """The first frame of each stretch of 1/fps seconds. Going by timestamps keeps a varying rate right."""
    fps, first_wanted = lease.params["fps"], lease.payload["next"]
    origin, latest, last_stretch = None, 0.0, -1
    with open_video(file) as (container, stream):
        gap = 1 / float(stream.guessed_rate or 25)
        for number, frame in numbered_frames(container, stream, damaged):
            lease.check()
            clock = number * gap if frame.time is None else frame.time
            if origin is None or clock - origin < latest - _RESTART_SECONDS:
                origin = clock if origin is None else clock - latest - gap
            latest = max(latest, clock - origin)
            stretch = math.floor((clock - origin + _EARLY_SECONDS) * fps) if fps else number
            if stretch > last_stretch:
                last_stretch = stretch
                if number >= first_wanted:
                    yield number, clock - origin, frame


class _ByFrame(dict[int | None, list[Annotation]]):
    def __missing__(self, frame: int | None) -> list[Annotation]:
        return []


def _labels_by_frame(video: Asset) -> dict[str, _ByFrame]:
    """Under None are the classifications of the whole video. A frame with no annotation stays unlabelled."""
    labels: dict[str, _ByFrame] = defaultdict(_ByFrame)
    for of_source in video.labels.all():
        for annotation in without_ids(of_source.annotations):
            frame = annotation["attributes"].get("frame")
            if type(frame) is int or (frame is None and annotation["type"] == "classification"):
                labels[of_source.source].setdefault(frame, []).append(annotation)
    return labels


EXTRACT_FRAMES = JobKind("extract_frames", phases=(find_videos,), spawned=(extract_video,))
