"""Writes a video's or a log's frames as assets, and keeps them one sequence through any number of extractions.

The newest extraction decides the steps. Its own frames get theirs only after the earlier frames have lost those that
differ, so the steps of two extractions never exist together, wherever a job stops.
"""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import psycopg
from django.conf import settings
from django.db import connection

from curation import storage
from curation.accounts.models import Project
from curation.assets.changes import AssetChange
from curation.assets.history import save_change
from curation.assets.models import Asset
from curation.assets.sources import open_source
from curation.assets.writes import write_assets
from curation.core.causes import current_cause
from curation.core.formatting import format_count
from curation.core.sql import fetch_all, fetch_ids, id_array
from curation.indexing.models import Extraction
from curation.indexing.target_sets import add_found_assets
from curation.jobs.lease import Lease, TryLater
from curation.query.sql.statements import sql
from curation.sets.members import lock_set_row
from curation.sets.services import get_or_create_static_set
from scenebox import jsontext

Fields = dict[str, Any]
Describe = Callable[[Fields], Fields | None]
"""Takes a frame's properties and returns those that it should have, or None if it is not of this recording."""

_NO_STEP = {"step": None, "time_offset": None}
_FRAMES_PER_WRITE = 500
_SECONDS_UNTIL_RETRY = 2
_IN_RANGE = "project_id = %s AND uri > %s AND uri < %s"
_LOCKS = "SELECT pg_{}(hashtextextended('frames ' || id, 0)) FROM unnest(%s::bigint[]) AS id"
FILE_PATTERN = r"([0-9]{1,18}-[0-9a-f]{12}/.+)"
"""This matches a frame's path, which begins with its original's id."""


class _Frame(NamedTuple):
    id: int
    uri: str
    is_live: bool
    created_by_change: uuid.UUID | None
    properties: Fields


def get_frames_folder(project: Project) -> str:
    """Return the source that holds the frames. It lies in the store, since SceneBox never writes to users' sources."""
    return storage.join(settings.SCENEBOX_STORE, _get_frames_key(project.pk))


def get_folder_key(original: Asset) -> str:
    """Return the folder for the frames of a video or a log. Other content under the same name gets another."""
    return f"{original.pk}-{original.properties['sha256'][:12]}"


class ExtractedSequence:
    """The frames of one video, or of the files of one recording, while a job has them to itself.

    Attributes:
        name: The sequence's name.
        earlier: The options of the newest extraction that is in effect, or an empty dict.
        only_numbers: Whether the job only puts that extraction's steps back, and makes no assets.
    """

    def __init__(self, lease: Lease, originals: Sequence[Asset], stem: str, related_ids: set[int]) -> None:
        self._lease, self._project = lease, lease.project
        self._originals, self._related_ids = originals, sorted(related_ids)
        self._folder = get_frames_folder(self._project)
        self.storage = open_source(self._project.pk, self._folder)
        extractions = list(self._project.extractions.filter(original_id__in=related_ids).order_by("pk"))
        # The id makes the name unique in the project, and the first name outlasts a move of the file.
        self.name = extractions[0].sequence if extractions else f"{stem}-{originals[0].pk}"
        self.earlier: Fields = next((each.options for each in reversed(extractions) if not each.is_undone), {})
        self._recorded_ids = {each.original_id for each in extractions if not each.is_undone}
        self.only_numbers = "change" in lease.params
        self._can_be_undone = not self.only_numbers and any(
            not each.is_undone and each.change_key != lease.job.change_key for each in extractions
        )
        self._had_frames = self._has_frames("true")
        self._defers_steps = self._had_frames and self._has_frames("metadata -> 'asset' ? 'step'")
        self._options: Fields = {}
        self._source_id = 0

    def begin(self, options: Fields) -> None:
        """Say which options decide the steps from now on. An undo of a later extraction goes back to them."""
        self._options = options
        if not self._defers_steps:
            self._record()

    def find_existing(self, keys: Sequence[str]) -> dict[str, int]:
        """Return the ids of those frames that are assets already. A key that ends in a dot stands for any suffix."""
        if not self._had_frames:
            return {}
        keys_by_uri = {self.storage.uri(key): key for key in keys}
        statement = """
            SELECT wanted, id FROM unnest(%s::text[]) AS wanted, LATERAL (
                SELECT id FROM assets_asset WHERE project_id = %s AND NOT metadata -> 'asset' ? 'missing'
                    AND uri >= wanted COLLATE "C" AND uri < (wanted || '~') COLLATE "C" ORDER BY uri LIMIT 1
            ) AS asset
        """
        return {keys_by_uri[uri]: pk for uri, pk in fetch_all(statement, [list(keys_by_uri), self._project.pk])}

    def build_change(self, original: Asset, key: str, properties: Fields) -> AssetChange:
        """Return the change that adds a frame, with its original's metadata and tags."""
        if not self._source_id:
            self._source_id = self._project.sources.get_or_create(uri=self._folder)[0].pk
        metadata = {name: value for name, value in original.metadata.items() if name != "asset"}
        properties = {"sequence": self.name, "tags": original.properties["tags"]} | properties
        if self._defers_steps:
            properties |= _NO_STEP
        return AssetChange(self.storage.uri(key), self._source_id, metadata, properties=properties)

    def write(self, changes: list[AssetChange], existing_ids: list[int]) -> None:
        """Write the new frames, and add them and the existing ones to the job's set. Call this in a transaction."""
        lease, asset_set = self._lease, None
        if lease.params["set"]:
            asset_set = get_or_create_static_set(self._project, lease.job.created_by, lease.params["set"])
            lock_set_row(asset_set)  # All writers lock a set before they take a revision, so that none deadlock.
        written = write_assets(self._project, changes, lease.job.pk)
        if asset_set:
            ids = id_array([*written.ids, *existing_ids])
            add_found_assets(lease, asset_set, sql("asset.id = ANY({}::bigint[])", ids))
        if deleted := Asset.including_trash.filter(pk__in=existing_ids, deleted_at__isnull=False).count():
            lease.count(deleted=deleted)
        unchanged = len(existing_ids) - deleted
        lease.count(added=written.added, updated=written.updated, unchanged=unchanged, annotations=written.annotations)

    def finish(self, describe: Describe) -> None:
        """Give all frames the steps of this extraction. Those in the trash get them too, since they may come back."""
        if not self._had_frames:
            return
        twins, lost = self._find_twins(), 0

        def find_fields(frame: _Frame) -> Fields:
            if (fields := describe(frame.properties)) is None:
                return _NO_STEP
            return fields | {"sequence": self.name} | (_NO_STEP if frame.id in twins else {})

        for frames in self._list_frames() if self._defers_steps else ():
            wanted = [(frame, find_fields(frame)) for frame in frames if "step" in frame.properties]
            dropped = [(frame, fields) for frame, fields in wanted if fields["step"] is None]
            moved = [frame for frame, fields in wanted if fields["step"] is not None and _moves(frame, fields)]
            self._update([*dropped, *((frame, _NO_STEP) for frame in moved)])
            self._count(dropped)
            lost += sum(frame.is_live for frame, _ in dropped)
        self._record()
        for frames in self._list_frames():
            wanted = [(frame, fields) for frame in frames if _differs(frame, fields := find_fields(frame))]
            self._update(wanted)
            self._count(wanted)
        if lost and not self.only_numbers:
            self._lease.problem(
                self._originals[0].properties["path"],
                f"Now without a step, because these options do not choose them: {format_count(lost)} of earlier "
                "extractions. They keep their labels, and extracting with the earlier options gives the steps back.",
            )

    def _update(self, wanted: list[tuple[_Frame, Fields]]) -> None:
        if wanted:
            changes = [AssetChange(frame.uri, properties=fields) for frame, fields in wanted]
            write_assets(self._project, changes, self._lease.job.pk)

    def _count(self, updated: list[tuple[_Frame, Fields]]) -> None:
        own_key = self._lease.job.change_key
        if count := sum(frame.is_live and frame.created_by_change != own_key for frame, _ in updated):
            self._lease.count(renumbered=count)
            if self._can_be_undone:  # A run that adds no frame would otherwise be missing from the history.
                save_change(self._project, current_cause(), assets=count)

    def _record(self) -> None:
        ids = {original.pk for original in self._originals}
        if not self.only_numbers and (self._options != self.earlier or not ids <= self._recorded_ids):
            shared = {"sequence": self.name, "options": self._options, "change_key": self._lease.job.change_key}
            Extraction.objects.bulk_create(Extraction(project=self._project, original_id=pk, **shared) for pk in ids)
            self.earlier, self._recorded_ids = self._options, ids

    def _list_ranges(self) -> Iterator[list[Any]]:
        """Yield the arguments of `_IN_RANGE` for the frames of each original, whatever content it had."""
        for pk in self._related_ids:
            yield [self._project.pk, f"{self._folder}/{pk}-", f"{self._folder}/{pk}."]

    def _has_frames(self, condition: str) -> bool:
        statement = f"SELECT FROM assets_asset WHERE {_IN_RANGE} AND {condition} ORDER BY uri LIMIT 1"
        return any(fetch_all(statement, arguments) for arguments in self._list_ranges())

    def _list_frames(self) -> Iterator[list[_Frame]]:
        statement = f"""
            SELECT id, uri, deleted_at IS NULL, created_by_change, (metadata -> 'asset')::text FROM assets_asset
            WHERE {_IN_RANGE} ORDER BY uri LIMIT {_FRAMES_PER_WRITE}
        """
        for project_id, after, end in self._list_ranges():
            while rows := fetch_all(statement, [project_id, after, end]):
                yield [_Frame(pk, uri, live, key, jsontext.loads(text)) for pk, uri, live, key, text in rows]
                after = rows[-1][1]

    def _find_twins(self) -> set[int]:
        """Return the frames that another asset shows too, in another format or under a video's new name."""
        statement = rf"""
            SELECT id FROM (
                SELECT id, row_number() OVER (
                    PARTITION BY regexp_replace(uri, '[^/]*_(\d+)\.\w+$', '\1')
                    ORDER BY deleted_at IS NOT NULL, metadata -> 'asset' ? 'missing', uri NOT LIKE %s, id DESC
                ) AS place FROM assets_asset WHERE {_IN_RANGE}
            ) AS frame WHERE place > 1
        """
        suffix = f"%.{self._options['format']}"
        return {pk for arguments in self._list_ranges() for pk in fetch_ids(statement, [suffix, *arguments]).tolist()}


@contextmanager
def open_sequence(lease: Lease, originals: Sequence[Asset], stem: str) -> Iterator[ExtractedSequence]:
    """Lock a recording's frames for the block, or raise `TryLater` if another job has them."""
    ids = {original.pk for original in originals}
    extractions = lease.project.extractions
    # A file that has been purged since may have left frames in this sequence.
    related = extractions.filter(sequence__in=extractions.filter(original_id__in=ids).values("sequence"))
    ids.update(related.values_list("original_id", flat=True))
    # The locks belong to the connection, so they outlast the job's transactions and end if its worker dies.
    try:
        if not all(is_ours for (is_ours,) in fetch_all(_LOCKS.format("try_advisory_lock"), [id_array(ids)])):
            raise TryLater(_SECONDS_UNTIL_RETRY, f"Another job is extracting frames from {originals[0].title}.")
        yield ExtractedSequence(lease, originals, stem, ids)
    finally:
        # This is the driver's own connection, because Django's refuses every statement once the lease has ended.
        with suppress(psycopg.Error):
            if connection.connection:
                connection.connection.execute(_LOCKS.format("advisory_unlock"), [id_array(ids)])


def find_used_files(project_id: int, paths: list[str]) -> set[str]:
    """Return those files of the frames' folder that must stay. The others are what a stopped job has left.

    In a transaction, no job begins to write the others again until that ends.
    """
    ids = {path: int(path.partition("-")[0]) for path in paths}
    # The files of an extraction that the database does not know, as after going back to a dump, may be the only copy.
    extractions = Extraction.objects.filter(project=project_id, original_id__in=set(ids.values()))
    known = sorted(set(extractions.values_list("original_id", flat=True)))
    locked = fetch_all(_LOCKS.format("try_advisory_xact_lock"), [id_array(known)])
    idle = {pk for pk, (is_ours,) in zip(known, locked, strict=True) if is_ours}
    # Any source of this name counts, since the store may have another address now than its assets have.
    statement = """
        SELECT path FROM unnest(%s::text[]) AS path, assets_source AS source
        WHERE source.project_id = %s AND source.uri LIKE '%%/' || %s AND EXISTS (
            SELECT FROM assets_asset AS asset
            WHERE asset.project_id = source.project_id AND asset.uri = (source.uri || '/' || path) COLLATE "C"
        )
        UNION ALL SELECT substr(frame_key, %s) FROM trash_purgedasset WHERE project_id = %s AND frame_key = ANY(%s)
    """
    folder = _get_frames_key(project_id)
    keys = [f"{folder}/{path}" for path in paths]
    used = fetch_all(statement, [paths, project_id, folder, len(folder) + 2, project_id, keys])
    return {path for (path,) in used} | {path for path in paths if ids[path] not in idle}


def _get_frames_key(project_id: int) -> str:
    return f"projects/{project_id}/frames"


def _differs(frame: _Frame, fields: Fields) -> bool:
    return any(frame.properties.get(name) != value for name, value in fields.items())


def _moves(frame: _Frame, fields: Fields) -> bool:
    return _differs(frame, {name: fields[name] for name in ("sequence", "step")})
