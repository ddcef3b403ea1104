"""The client's calls that bring data in: indexing, schedules, imports of local files, and records."""

import functools
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, ParamSpec, Unpack

from scenebox.clients.assets import source_uri
from scenebox.clients.jobs import Report, describe_problems, run_job_for_report, wait_for_job, warn_about_problems
from scenebox.clients.local_files import list_files, read_files
from scenebox.clients.read_options import ReadOptions, build_read_options, number_classes
from scenebox.clients.results import FolderEntry, ImportConflict, LabelSource, Schedule, Survey
from scenebox.clients.runs import get_run_name
from scenebox.clients.transport import Transport, as_list, encode_json
from scenebox.clients.uploads import resolve_local_path, upload_file, upload_labels
from scenebox.constants import (
    GROUND_TRUTH,
    MAX_RECORDS_PER_REQUEST,
)
from scenebox.errors import InvalidInput, NotFound, SceneBoxError, SceneBoxWarning

Arguments = ParamSpec("Arguments")
Kind = Literal["labels", "predictions"]
_RECORD_BYTES_PER_REQUEST = 16 * 2**20


def _takes_topics_by_position(method: Callable[Arguments, Report]) -> Callable[Arguments, Report]:
    """Let the arguments after `fps` be topics, a reference and a tolerance, where they cannot be a set and a format."""

    @functools.wraps(method)
    def call(*args: Any, **keywords: Any) -> Report:
        rest = args[3:]
        has_topics = rest and isinstance(rest[0], list | tuple | set)
        if has_topics or (len(rest) > 1 and rest[0] is None and (rest[1] is None or "/" in str(rest[1]))):
            by_position = dict(zip(("topics", "reference", "tolerance")[: len(rest)], rest, strict=True))
            return method(*args[:3], **by_position, **keywords)
        return method(*args, **keywords)

    return call


class IndexingCalls:
    """The methods of `SceneEngineClient` that add assets, labels and metadata. docs/indexing.md has the formats."""

    _transport: Transport

    def index(
        self,
        source: str | os.PathLike[str],
        set_id: str | None = None,
        path_pattern: str | None = None,
        include: Iterable[str] | None = None,
        encoding: str | None = None,
        sensors: str | None = None,
        **options: Unpack[ReadOptions],
    ) -> Report:
        """Index the media, labels and metadata under a folder or a prefix in a bucket.

        A later run reads only what has changed. A broken file is listed in the report, and does not stop the run.
        What people have edited stays, and an asset whose file has moved keeps its id.

        Args:
            source: The folder or prefix, as the server sees it. Only an administrator may name one outside the
                registered sources.
            set_id: A static set to add the assets to. It is made if it does not exist. Assets that somebody has
                removed from it stay out, and the report's `problems` say so.
            path_pattern: A pattern that turns the end of each path into fields, such as `"{drive}/{camera}/*"`.
            include: Patterns such as `"*.npy"`. Other files that match become assets of the type `"file"`.
            encoding: The encoding of text files that are not Unicode, such as `"cp1251"`.
            sensors: A pattern that groups plain folders into drives, such as `"{sequence}/{sensor}/{step}.*"`. KITTI,
                nuScenes and MOT need none.
            **options: The `ReadOptions`, such as `date_order` and `column_types`.
        """
        request = {
            "source": source_uri(source),
            "set_id": set_id,
            "path_pattern": path_pattern,
            "sensors": sensors,
            "include": as_list(include or ()),
            **build_read_options(encoding, options),
        }
        return run_job_for_report(self._transport, "index/", request)

    def browse(self, folder: str | os.PathLike[str]) -> Iterator[FolderEntry]:
        """Yield what lies directly in a folder or a prefix that you could index, as the server sees it.

        Each entry has a `name`, a `uri`, its `bytes`, a `problem` if it cannot be used, and a `type`: `"folder"`,
        `"image"`, `"video"`, `"lidar"`, `"log"` or `"file"`. Hidden files are left out.

        Args:
            folder: The folder or prefix, as the server sees it.
        """
        request = {"folder": source_uri(folder), "cursor": None}
        while True:
            page = self._transport.call("POST", "browse/", request)
            yield from page["entries"]
            if not page["cursor"]:
                return
            request["cursor"] = page["cursor"]

    def survey(self, folder: str | os.PathLike[str], include: Iterable[str] | None = None) -> Survey:
        """Return what `index` would make of the first files under a folder or a prefix, by their names alone.

        Args:
            folder: The folder or prefix, as the server sees it.
            include: Patterns such as `"*.npy"`. Other files that match become assets of the type `"file"`.
        """
        request = {"folder": source_uri(folder), "include": as_list(include or ())}
        return self._transport.call("POST", "survey/", request)

    def add_files(
        self,
        paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
        set_id: str | None = None,
        path_pattern: str | None = None,
        include: Iterable[str] | None = None,
        encoding: str | None = None,
        sensors: str | None = None,
        **options: Unpack[ReadOptions],
    ) -> Report:
        """Copy files, folders or ZIP archives from this machine into the server's store, and index them there.

        Adding the same files again makes no new assets. The report's `source` says where they are kept.

        Args:
            paths: One path on this machine, or several.
            set_id: A static set to add the assets to. It is made if it does not exist.
            path_pattern: A pattern that turns the end of each path into fields, such as `"{drive}/{camera}/*"`.
            include: Patterns such as `"*.npy"`. Other files that match become assets of the type `"file"`.
            encoding: The encoding of text files that are not Unicode, such as `"cp1251"`.
            sensors: A pattern that groups plain folders into drives, such as `"{sequence}/{sensor}/{step}.*"`.
            **options: The `ReadOptions`, such as `date_order` and `column_types`.
        """
        request: dict[str, Any] = {"set_id": set_id, "path_pattern": path_pattern, "include": as_list(include or ())}
        request |= build_read_options(encoding, options) | {"sensors": sensors}
        roots = [resolve_local_path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
        files = list_files(roots)
        request["files"] = [{"path": file.name, "bytes": file.size} for file in files]
        size = sum(file.size for file in files)
        request["upload"] = self._transport.send_file("uploads/?name=files", lambda: read_files(files), size)["upload"]
        return run_job_for_report(self._transport, "add-files/", request)

    def conflicts(self) -> list[ImportConflict]:
        """Return the values that both a person and a source's file have changed. The person's value holds meanwhile.

        Each has an `id`, `asset_id`, `uri`, `path` and `subject`, and the values `mine` and `file`. A value that was
        deleted is left out.
        """
        return list(self._transport.pages("conflicts/"))

    def settle_conflicts(self, keep: str, ids: Iterable[int] | int | None = None) -> Report:
        """Settle conflicts. The report's `settled` counts them.

        Args:
            keep: `"mine"` keeps the edited values. `"file"` takes the files', as a change that can be undone.
            ids: Ids from `conflicts()`. If either value has changed since, the conflict is left alone and named in
                the report's `problems`. Without ids, all conflicts are settled.
        """
        if isinstance(ids, int):
            ids = [ids]
        request = {"keep": keep, "ids": None if ids is None else list(ids)}
        return run_job_for_report(self._transport, "conflicts/settle/", request)

    def schedule_index(
        self,
        source: str | os.PathLike[str],
        minutes: int,
        set_id: str | None = None,
        path_pattern: str | None = None,
        include: Iterable[str] | None = None,
        encoding: str | None = None,
        sensors: str | None = None,
        **options: Unpack[ReadOptions],
    ) -> None:
        """Have the server index the source now, and again every `minutes` minutes.

        Args:
            source: The folder or prefix, as the server sees it.
            minutes: The time between two runs.
            set_id: A static set to add the assets to. It is made if it does not exist.
            path_pattern: A pattern that turns the end of each path into fields, such as `"{drive}/{camera}/*"`.
            include: Patterns such as `"*.npy"`. Other files that match become assets of the type `"file"`.
            encoding: The encoding of text files that are not Unicode, such as `"cp1251"`.
            sensors: A pattern that groups plain folders into drives, such as `"{sequence}/{sensor}/{step}.*"`.
            **options: The `ReadOptions`, such as `date_order` and `column_types`.
        """
        request = {
            "folder": source_uri(source),
            "minutes": minutes,
            "set_id": set_id or "",
            "path_pattern": path_pattern or "",
            "sensors": sensors,
            "include": as_list(include or ()),
            **build_read_options(encoding, options),
        }
        self._transport.call("POST", "schedules/", request)

    def schedules(self) -> list[Schedule]:
        """Return the project's schedules, each with its `folder`, `minutes`, `last_job` and `last_error`."""
        return list(self._transport.pages("schedules/"))

    def unschedule_index(self, source: str | os.PathLike[str]) -> None:
        """Stop indexing the source on a schedule, or raise `NotFound` if it has none.

        Args:
            source: The folder or prefix, as the server sees it.
        """
        spellings = {source_uri(source).rstrip("/"), os.path.realpath(source)}
        for schedule in self.schedules():
            if schedule["folder"] in spellings:
                self._transport.call("DELETE", f"schedules/{schedule['id']}/")
                return
        raise NotFound(f"{source} has no schedule. schedules() lists them.")

    def import_metadata(
        self,
        file: str | os.PathLike[str],
        key: str | None = None,
        dry_run: bool = False,
        encoding: str | None = None,
        **options: Unpack[ReadOptions],
    ) -> Report:
        """Merge a table on this machine into the metadata of the assets that its rows name.

        Args:
            file: A workbook, or a CSV, TSV, Parquet, JSON or JSON Lines file.
            key: The column that names the assets. By default it is the one whose values name indexed files.
            dry_run: Whether to return the report without changing anything.
            encoding: The file's text encoding, such as `"cp1251"`, if it is not Unicode.
            **options: The `ReadOptions`, such as `date_order` and `column_types`.
        """
        request = build_read_options(encoding, options) | {"key": key, "dry_run": dry_run}
        request["upload"] = upload_file(self._transport, file)
        return run_job_for_report(self._transport, "import-metadata/", request)

    def import_annotations(
        self,
        path: str | os.PathLike[str],
        format: str = "auto",
        label_source: str = GROUND_TRUTH,
        dry_run: bool = False,
        kind: Kind | None = None,
        classes: Iterable[str] | Mapping[int, str] | None = None,
        encoding: str | None = None,
        **options: Unpack[ReadOptions],
    ) -> Report:
        """Replace a label source's annotations on the assets that label files on this machine name.

        Args:
            path: A label file, or a folder or ZIP archive of them.
            format: One of `scenebox.constants.IMPORT_FORMATS`. With `"auto"`, all formats are read.
            label_source: The label source to write to.
            dry_run: Whether to return the report without changing anything.
            kind: `"predictions"` or `"labels"`. A source of the other kind is refused. Without it, a source keeps
                its kind, and a new one is of the kind `"labels"`.
            classes: The names of numbered classes, as a list that counts from 0 or as a dict by number. They take
                the place of any names that the files or the project give.
            encoding: The encoding of text files that are not Unicode, such as `"cp1251"`.
            **options: The `ReadOptions`, such as `date_order` and `column_types`.
        """
        upload, format = upload_labels(self._transport, path, format.lower())
        request = {
            "kind": kind,
            "classes": None if classes is None else number_classes(classes),
            "format": format,
            "label_source": label_source,
            "dry_run": dry_run,
            **build_read_options(encoding, options),
            "upload": upload,
        }
        report = run_job_for_report(self._transport, "import-annotations/", request)
        if label_source == GROUND_TRUTH and kind is None and not dry_run:
            _warn_if_predictions_replaced_labels(report)
        return report

    def add_predictions(
        self, label_source: str, predictions: Mapping[Any, Sequence[Mapping[str, Any]]], run: Any = None
    ) -> Report:
        """Replace one model's annotations on some assets, as one change. No other label source is touched.

        Args:
            label_source: A source of the kind `"predictions"`, or a new name. One of the kind `"labels"` is refused.
            predictions: The annotations for each asset id. An empty list says that the model found nothing.
            run: The run that made them, or its name. It is kept with the source, and started if need be.
        """
        if not isinstance(predictions, Mapping):
            raise InvalidInput("add_predictions takes a dict that has a list of annotations for each asset id.")
        run_name = get_run_name(run)
        start = b'{"label_source":%b,"run":%b,"predictions":{' % (encode_json(label_source), encode_json(run_name))
        counts: Counter[str] = Counter()
        problems: list[dict[str, str]] = []
        try:
            with self._transport.one_change():
                for batch in _split_into_requests(_encode_predictions(predictions)):
                    result = self._transport.call("POST", "predictions/", start + b",".join(batch) + b"}}")
                    problems += result.pop("problems")
                    counts.update(result)
        except SceneBoxError as error:
            if not counts:
                raise
            written = counts["updated"] + counts["unchanged"]
            message = f"{error} The first {written:,} assets were written; sending them again does no harm."
            raise type(error)(message, error.details) from None
        warn_about_problems(problems, stacklevel=3)
        return Report(
            updated=counts["updated"],
            unchanged=counts["unchanged"],
            annotations=counts["annotations"],
            problems=problems,
        )

    def label_sources(self) -> list[LabelSource]:
        """Return `{"name", "kind", "assets", "annotations", "run", "round"}` for each label source that is in use."""
        return self._transport.call("GET", "label-sources/")["results"]

    def set_label_source_kind(self, name: str, kind: Kind) -> None:
        """Say whether a source holds `"labels"`, or `"predictions"`, which queries and counts leave out.

        Args:
            name: The label source.
            kind: `"labels"` or `"predictions"`.
        """
        self._transport.call("POST", "label-sources/kind/", {"name": name, "kind": kind})

    @_takes_topics_by_position
    def extract_frames(
        self,
        query: str = "",
        fps: float | None = 1.0,
        set_id: str | None = None,
        format: str = "jpg",
        frame: int | None = None,
        *,
        topics: Sequence[str] | None = None,
        reference: str | None = None,
        tolerance: float | None = None,
    ) -> Report:
        """Make assets from the frames of videos and robot logs. Frames that exist already are not made again.

        `extract_frames(query, fps, topics, reference, tolerance)` also works by position.

        Args:
            query: A query that picks the videos and logs.
            fps: The number of frames to take from each second, or None for every frame.
            set_id: A static set to add the frames to, except those that somebody has removed from it.
            format: The frames' file format, `"jpg"` or `"png"`. A log's compressed images are stored as they are.
            frame: The number of one frame of a video, from 0. Only that is extracted then, whatever `fps` says.
            topics: The logs' topics to extract. None takes all images and point clouds.
            reference: The topic whose messages give the frames' times. The default is that of the last extraction, or
                else the lidar, or else the slowest camera.
            tolerance: The most seconds between a frame's time and another topic's message. The default is about half
                of the time between two messages, and at most 0.15.
        """
        request: dict[str, Any] = {"query": query, "fps": fps, "set_id": set_id, "format": format}
        topics = None if topics is None else [topics] if isinstance(topics, str) else list(topics)
        optional = {"frame": frame, "topics": topics, "reference": reference, "tolerance": tolerance}
        request |= {name: value for name, value in optional.items() if value is not None}
        return run_job_for_report(self._transport, "extract-frames/", request)

    def add_assets(self, records: Iterable[Mapping[str, Any]], probe: bool = True) -> list[str | None]:
        """Add or update assets. The records are sent in as many requests as they need.

        Args:
            records: Dicts of `uri` and, optionally, `metadata` and `annotations`. Each URI must lie in a source.
            probe: Whether to read the files now. Otherwise a commit reads those that it needs.

        Returns:
            The asset id of each record. One whose file cannot be read gets None, and a warning gives the reason.

        Raises:
            InvalidInput: A record is malformed, or none of the files can be read. If earlier requests were written,
                the error's `details["ids"]` has their ids.
        """
        if isinstance(records, Mapping | str):
            raise InvalidInput("add_assets takes a list of records. Put a single one in a list.")
        ids: list[str | None] = []
        problems: list[dict[str, str]] = []
        try:
            with self._transport.one_change():
                for batch in _split_into_requests(_encode_records(records)):
                    result = _send_records(self._transport, batch, len(ids), bool(probe))
                    ids += result["ids"]
                    problems += result["problems"]
        except SceneBoxError as error:
            if not ids:
                raise
            message = f"{error} The first {len(ids):,} records were written; sending them again does no harm."
            raise type(error)(message, error.details | {"ids": ids}) from None
        if ids and not any(ids):
            raise InvalidInput(f"None of the files can be read. {describe_problems(problems)}", {"problems": problems})
        warn_about_problems(problems, stacklevel=3)
        return ids


def _warn_if_predictions_replaced_labels(report: Report) -> None:
    previewed = (annotation for entry in report.preview for annotation in entry["annotations"])
    if report.removed_annotations and any(annotation["confidence"] is not None for annotation in previewed):
        message = (
            f"Annotations with confidences have replaced {report.removed_annotations:,} of {GROUND_TRUTH}. If they are "
            "a model's, undo the change that history() lists, and import them with a label_source and "
            'kind="predictions". If it was meant, kind="labels" says so.'
        )
        warnings.warn(SceneBoxWarning(message), stacklevel=3)


def _encode_records(records: Iterable[Mapping[str, Any]]) -> Iterator[bytes]:
    for index, record in enumerate(records):
        try:
            yield encode_json(record)
        except InvalidInput as error:
            raise InvalidInput(f"Record {index}: {error}") from None


def _encode_predictions(predictions: Mapping[Any, Any]) -> Iterator[bytes]:
    """Yield each asset's id and annotations as one member of a JSON object."""
    for asset_id, annotations in predictions.items():
        try:
            yield b"%b:%b" % (encode_json(str(asset_id)), encode_json(annotations))
        except InvalidInput as error:
            raise InvalidInput(f"Asset {asset_id}: {error}") from None


def _split_into_requests(items: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Yield the encoded items in lists that each fit into one request."""
    batch: list[bytes] = []
    batch_bytes = 0
    for encoded in items:
        batch.append(encoded)
        batch_bytes += len(encoded)
        if len(batch) >= MAX_RECORDS_PER_REQUEST or batch_bytes >= _RECORD_BYTES_PER_REQUEST:
            yield batch
            batch = []
            batch_bytes = 0
    if batch:
        yield batch


def _send_records(transport: Transport, batch: list[bytes], first_index: int, probe: bool) -> dict[str, Any]:
    """Send one batch of encoded records, and return their `ids` and `problems`. Probing files takes a job."""
    body = b'{"probe":%b,"first_number":%d,"records":[%b]}' % (encode_json(probe), first_index, b",".join(batch))
    response = transport.call("POST", "assets/", body)
    return wait_for_job(transport, response)["result"] if probe else response
