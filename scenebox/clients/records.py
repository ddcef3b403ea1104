"""Sends the records of `add_assets`, in as many requests as they need."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from scenebox.clients.jobs import wait_for
from scenebox.clients.transport import Transport, encode
from scenebox.constants import MAX_RECORDS_PER_REQUEST
from scenebox.errors import InvalidInput, SceneBoxError, SceneBoxWarning, name_some

_BYTES_PER_REQUEST = 16 * 2**20


def add_records(transport: Transport, records: Iterable[Mapping[str, Any]], probe: bool) -> list[str | None]:
    if isinstance(records, Mapping | str):
        raise InvalidInput("add_assets takes a list of records. Put a single one in a list.")
    ids: list[str | None] = []
    problems: list[dict[str, str]] = []
    try:
        for batch in _batches(records):
            body = b'{"probe":%b,"first_number":%d,"records":[%b]}' % (
                encode(bool(probe)),
                len(ids),
                b",".join(batch),
            )
            answer = transport.call("POST", "assets/", body)
            result = wait_for(transport, answer)["result"] if probe else answer
            ids += result["ids"]
            problems += result["problems"]
    except SceneBoxError as error:
        if not ids:
            raise
        message = f"{error} The first {len(ids):,} records were written; sending them again does no harm."
        raise type(error)(message, error.details | {"ids": ids}) from None
    if ids and not any(ids):
        raise InvalidInput(f"None of the files can be read. {_listed(problems)}", {"problems": problems})
    warn_of(problems, stacklevel=4)
    return ids


def warn_of(problems: list[dict[str, str]], stacklevel: int) -> None:
    if problems:
        warnings.warn(SceneBoxWarning(_listed(problems), problems), stacklevel=stacklevel)


def _listed(problems: list[dict[str, str]]) -> str:
    return name_some([f"{problem['path']}: {problem['reason']}" for problem in problems[:10]], len(problems))


def _batches(records: Iterable[Mapping[str, Any]]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for number, record in enumerate(records):
        try:
            batch.append(encode(record))
        except InvalidInput as error:
            raise InvalidInput(f"Record {number}: {error}") from None
        size += len(batch[-1])
        if len(batch) >= MAX_RECORDS_PER_REQUEST or size >= _BYTES_PER_REQUEST:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
