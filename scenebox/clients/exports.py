"""Has the server export a set, and puts the result into a folder on this machine.

Nothing in that folder is ever replaced, except what an earlier export wrote there.
"""

import json
import os
import shutil
import tempfile
import time
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any

import urllib3
from tqdm import tqdm

from scenebox.clients.jobs import Report, fetch_report, wait_for_job
from scenebox.clients.sets import DEFAULT_LABEL_SOURCES, build_label_source_request
from scenebox.clients.transport import Transport
from scenebox.connections import pool_for, raise_if_untrusted
from scenebox.constants import EXPORT_FORMATS
from scenebox.errors import Conflict, InvalidInput, Unavailable, name_some

_SINGLE_FILE_SUFFIXES = {"coco": ".json", "csv": ".csv", "jsonl": ".jsonl", "parquet": ".parquet"}
_FORMAT_ALIASES = {
    **dict.fromkeys(["jsonlines", "ndjson"], "jsonl"),
    **dict.fromkeys(["png", "pngmasks"], "masks"),
    **dict.fromkeys(["imagefolder", "huggingface", "hf", "hfimagefolder"], "imagefolder"),
    **dict.fromkeys(["yolopose", "yolokeypoints"], "yolo-poses"),
    "pascalvoc": "voc",
}
_SECONDS_AFTER_FAILED_DOWNLOADS = (1, 5, 0)
# This file in the export's folder records which set was exported and which files were written.
_RECORD_FILE = ".scenebox-export.json"

_FileStats = dict[str, list[int]]
"""This maps each file's relative path to its size and its modification time in nanoseconds."""


class ExportCalls:
    """The methods of `SceneEngineClient` that write sets in other tools' formats. docs/export.md describes them."""

    _transport: Transport

    def export_set(
        self,
        set_id: str | Mapping[str, str],
        format: str,
        path: str | os.PathLike[str],
        label_sources: Iterable[str] = DEFAULT_LABEL_SOURCES,
        media: bool | None = None,
        overwrite: bool = False,
        skip_missing: bool = False,
    ) -> Report:
        """Write a set or version to this machine. A set that has changed is committed first.

        Args:
            set_id: The set or version to export, or several as the splits of one dataset, such as
                `{"train": "a-train", "val": "a-val"}` or the result of `split_set`.
            format: One of `scenebox.constants.EXPORT_FORMATS`.
            path: A folder, or one file such as `train.json` if the format needs no more.
            label_sources: The label sources whose annotations are exported. By default they are a version's
                own, or else `ground_truth`. A version that holds others than those given is refused.
            media: Whether the originals come too. By default they do, unless `path` names one file.
            overwrite: Whether to replace an earlier export that is of another set, or that was edited.
            skip_missing: Whether to leave out the assets whose original indexing has found missing.

        Returns:
            A report whose `version` or `splits` name what was exported. Its `problems` say what the format could not
            hold, and what its usual reader will not load.

        Raises:
            Conflict: Files are in the way that may not be replaced.
        """
        format = _parse_format(format)
        target = Path(os.path.abspath(os.path.expanduser(path)))
        is_single_file = target.suffix.lower() == _SINGLE_FILE_SUFFIXES.get(format) and not target.is_dir()
        if is_single_file and media:
            raise InvalidInput(f"{path} names one file, which cannot hold the media. Give a folder.")
        if is_single_file and format == "coco" and isinstance(set_id, Mapping):
            raise InvalidInput(f"{path} names one file, and COCO has a file for each split. Give a folder.")
        if media is None:
            media = not is_single_file
        request: dict[str, Any] = {"splits": dict(set_id)} if isinstance(set_id, Mapping) else {"set_id": set_id}
        request |= {"format": format, "media": media, "skip_missing": skip_missing}
        request |= build_label_source_request(label_sources)
        folder = target.parent if is_single_file else target
        is_new_folder = not folder.exists()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # Everything is downloaded beside its destination first, so that a failure leaves no half of an export.
            with tempfile.TemporaryDirectory(prefix=".scenebox-export-", dir=folder) as scratch:
                staging = Path(scratch, "new")
                job = _run_export(self._transport, request)
                _download_parts(self._transport, job, staging)
                if is_single_file:
                    next(staging.iterdir()).replace(target)
                else:
                    _move_into_folder(folder, staging, f"{self._transport.project}/{_get_set_ids(job)}", overwrite)
        except OSError as error:
            raise InvalidInput(f"Cannot write to {folder}: {error.strerror}.") from None
        finally:
            if is_new_folder and folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()
        return fetch_report(self._transport, job)

    def delete_exports(self) -> int:
        """Delete the archives of finished exports from the store, and return their number. This needs an administrator.

        They would go by themselves after a day. Files that were downloaded are not touched.
        """
        return self._transport.call("POST", "exports/delete/", {})["deleted"]


def _parse_format(name: str) -> str:
    """Return the format's name as the server knows it. Spellings such as "Pascal VOC" are accepted."""
    lower_case = str(name).lower()
    letters = "".join(filter(str.isalpha, lower_case))
    format = _FORMAT_ALIASES.get(letters, lower_case)
    if format not in EXPORT_FORMATS:
        raise InvalidInput(f"The format must be one of {', '.join(EXPORT_FORMATS)}, not {name!r}.")
    return format


def _run_export(transport: Transport, request: dict[str, Any]) -> dict[str, Any]:
    """Return the finished export job. For a set that has changed, the server first responds with a commit job."""
    while True:
        job = wait_for_job(transport, transport.call("POST", "exports/", request))
        if job["kind"] != "commit":
            return job
        request = request | {"set_id": job["result"]["version"]}


def _get_set_ids(job: dict[str, Any]) -> str:
    """Return the ids of the exported sets, by which a later export knows whether it may replace this one."""
    result = job["result"]
    return ",".join(sorted(result.get("set_ids") or [result["version"].rpartition("@")[0]]))


def _download_parts(transport: Transport, job: dict[str, Any], staging: Path) -> None:
    part_count = len(job["result"]["files"])
    for part in tqdm(range(part_count), "Download", disable=None, leave=False, delay=0.5):
        _download_and_unpack(transport, f"exports/{job['id']}/parts/{part}/", staging)


def _download_and_unpack(transport: Transport, part_path: str, staging: Path) -> None:
    """Unpack one ZIP archive of the export. Each member has a checksum, so a damaged download is tried again."""
    for pause in _SECONDS_AFTER_FAILED_DOWNLOADS:
        with tempfile.TemporaryFile(dir=staging.parent) as file:
            url = transport.call("GET", part_path)["url"]
            try:
                _download(url, file)
                with zipfile.ZipFile(file) as archive:
                    archive.extractall(staging)
                return
            except zipfile.BadZipFile as error:
                reason = str(error)
            except urllib3.exceptions.HTTPError as error:
                raise_if_untrusted(error, url)
                reason = type(error).__name__  # Its message would quote the URL, and with it the signature.
        time.sleep(pause)
    raise Unavailable(f"A part of the export could not be downloaded: {reason}")


def _download(url: str, file: IO[bytes]) -> None:
    with pool_for(url, timeout=60, retries=False) as pool, pool.request("GET", url, preload_content=False) as response:
        if response.status != 200:
            raise zipfile.BadZipFile(f"the store answered {response.status}")
        shutil.copyfileobj(response, file, 2**20)


def _move_into_folder(folder: Path, staging: Path, set_name: str, overwrite: bool) -> None:
    """Put the downloaded files in place of any earlier export.

    The two are never merged, because the earlier label files would be taken for part of this export.
    """
    recorded_set, recorded_files = _read_record(folder)
    new_names = sorted(entry.name for entry in staging.iterdir())
    recorded_names = {path.split("/")[0] for path in recorded_files}
    names_to_replace = sorted(name for name in recorded_names.union(new_names) if os.path.lexists(folder / name))

    existing_files = _stat_files(folder, names_to_replace)
    if foreign := [path for path in existing_files if path not in recorded_files]:
        raise Conflict(f"{folder} has files that no export wrote: {name_some(foreign, most=3)}. Choose another folder.")
    was_edited = any(stats != recorded_files[path] for path, stats in existing_files.items())
    if existing_files and not overwrite and (recorded_set != set_name or was_edited):
        raise Conflict(
            f"{folder} has an export of another set, or one that was edited. To replace it, ask to overwrite."
        )

    trash = staging.with_name("old")
    trash.mkdir()
    for name in names_to_replace:
        (folder / name).rename(trash / name)
    record = {"format": 1, "set": set_name, "files": _stat_files(staging, new_names)}
    (folder / _RECORD_FILE).write_text(json.dumps(record), "utf-8")
    for name in new_names:
        (staging / name).rename(folder / name)


def _read_record(folder: Path) -> tuple[str, _FileStats]:
    """Return the set and the files of an earlier export. Both are empty if the record is absent or damaged."""
    try:
        record = json.loads((folder / _RECORD_FILE).read_text("utf-8"))
        files = {path: stats for path, stats in record["files"].items() if _could_be_exported(path)}
        return record["set"], files
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return "", {}


def _could_be_exported(path: str) -> bool:
    """Return False for a path that is hidden, or that could lead out of the folder on any system."""
    top = path.split("/")[0]
    return bool(top) and not top.startswith(".") and "\\" not in top and ":" not in top


def _stat_files(folder: Path, names: list[str]) -> _FileStats:
    """Describe the files at and under these names, except for the caches that trainers leave beside labels."""
    stats = {}
    for name in names:
        for path in (folder / name, *(folder / name).rglob("*")):
            if (path.is_symlink() or not path.is_dir()) and path.suffix != ".cache":
                status = path.lstat()
                stats[path.relative_to(folder).as_posix()] = [status.st_size, status.st_mtime_ns]
    return stats
