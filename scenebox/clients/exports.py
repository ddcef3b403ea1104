"""Has the server export a set, and unpacks the result on this machine."""

import os
import shutil
import tempfile
import time
import zipfile
from pathlib import Path
from typing import IO, Any

import urllib3
from tqdm import tqdm

from scenebox.clients.export_folder import move_into
from scenebox.clients.jobs import wait_for
from scenebox.clients.reports import Report, report_of
from scenebox.clients.transport import Transport
from scenebox.connections import pool_for
from scenebox.constants import EXPORT_FORMATS
from scenebox.errors import InvalidInput, Unavailable

_SUFFIX_OF_ONE_FILE = {"coco": ".json", "csv": ".csv", "jsonl": ".jsonl", "parquet": ".parquet"}
_OTHER_NAMES = {"jsonlines": "jsonl", "ndjson": "jsonl", "pascalvoc": "voc"}
_PAUSES_BETWEEN_ATTEMPTS = (1, 5, 0)


def export_set(transport: Transport, request: dict[str, Any], path: str | os.PathLike[str], overwrite: bool) -> Report:
    format = str(request["format"]).lower()
    format = _OTHER_NAMES.get("".join(filter(str.isalpha, format)), format)
    if format not in EXPORT_FORMATS:
        raise InvalidInput(f"The format must be one of {', '.join(EXPORT_FORMATS)}, not {request['format']!r}.")
    target = Path(os.path.abspath(os.path.expanduser(path)))
    is_one_file = target.suffix.lower() == _SUFFIX_OF_ONE_FILE.get(format) and not target.is_dir()
    if is_one_file and request["media"]:
        raise InvalidInput(f"{path} names one file, which cannot hold the media. Give a folder.")
    request = request | {"format": format, "media": not is_one_file if request["media"] is None else request["media"]}
    folder = target.parent if is_one_file else target
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Everything arrives beside its place first, so that a failure leaves no half of an export.
        with tempfile.TemporaryDirectory(prefix=".scenebox-export-", dir=folder) as scratch:
            job = _finished_job(transport, request)
            for number in tqdm(range(len(job["result"]["files"])), "Download", disable=None, leave=False, delay=0.5):
                _unpack_part(transport, f"exports/{job['id']}/parts/{number}/", Path(scratch, "new"))
            if is_one_file:
                next(Path(scratch, "new").iterdir()).replace(target)
            else:
                set_name = f"{transport.project}/{job['result']['version'].rpartition('@')[0]}"
                move_into(folder, Path(scratch, "new"), set_name, overwrite)
    except OSError as error:
        raise InvalidInput(f"Cannot write to {folder}: {error.strerror}.") from None
    finally:
        if is_new and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
    return report_of(transport, job)


def _finished_job(transport: Transport, request: dict[str, Any]) -> dict[str, Any]:
    while (job := wait_for(transport, transport.call("POST", "exports/", request)))["kind"] != "export":
        request = request | {"set_id": job["result"]["version"]}
    return job


def _unpack_part(transport: Transport, address: str, folder: Path) -> None:
    """Each member has a checksum, so a damaged download is noticed here."""
    for pause in _PAUSES_BETWEEN_ATTEMPTS:
        with tempfile.TemporaryFile(dir=folder.parent) as file:
            try:
                _download(transport.call("GET", address)["url"], file)
                with zipfile.ZipFile(file) as archive:
                    archive.extractall(folder)
                return
            except (urllib3.exceptions.HTTPError, zipfile.BadZipFile) as error:
                # Not the whole error, which would quote the URL and its signature.
                reason = str(error) if isinstance(error, zipfile.BadZipFile) else type(error).__name__
        time.sleep(pause)
    raise Unavailable(f"A part of the export could not be downloaded: {reason}")


def _download(url: str, file: IO[bytes]) -> None:
    with pool_for(url, timeout=60, retries=False) as pool, pool.request("GET", url, preload_content=False) as response:
        if response.status != 200:
            raise zipfile.BadZipFile(f"the store answered {response.status}")
        shutil.copyfileobj(response, file, 2**20)
