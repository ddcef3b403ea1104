"""Subcommands that list and count what a server has, as tables or as JSON."""

import re
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from scenebox.clients import SceneEngineClient
from scenebox.errors import InvalidInput, QueryError
from scenebox_web.cli.connection import create_client
from scenebox_web.cli.output import (
    Figure,
    format_count,
    format_size,
    format_time,
    print_json,
    print_table,
    say,
    warn,
)

Record = Mapping[str, Any]
Columns = Mapping[str, Callable[[Record], Any]]

_NAME_IN_PATH = re.compile(r"`((?:[^`]|``)*)`|([^.]+)")


def projects(options: Namespace) -> int:
    columns: Columns = {"NAME": lambda project: project["name"], "CREATED": _format_creation}
    return _print_list(create_client(options).projects(), columns, options, "You are not a member of any project.")


def sets(options: Namespace) -> int:
    sec = create_client(options)
    found = [{**each, "asset_count": _count_members(sec, each["id"])} for each in sec.sets()]
    columns: Columns = {
        "ID": lambda each: each["id"],
        "NAME": lambda each: each["name"],
        "KIND": lambda each: ("live" if each["live"] else "static") + (", locked" if each["locked"] else ""),
        "ASSETS": lambda each: format_count(each["asset_count"]),
        "CREATED": _format_creation,
        "QUERY": lambda each: each["query"],
    }
    return _print_list(found, columns, options, f"The project {sec.project} has no sets.")


def _count_members(sec: SceneEngineClient, set_id: str) -> int | None:
    try:
        return sec.count(f'in_set("{set_id}")')
    except QueryError as error:  # A live set may name a set or an evaluation that has been deleted.
        warn(f"{set_id} cannot be counted. {error}")
        return None


def versions(options: Namespace) -> int:
    sec = create_client(options)
    set_ids = [each["id"] for each in sec.sets()] if options.set_id is None else [options.set_id]
    columns: Columns = {
        "ID": lambda version: version["id"],
        "ASSETS": lambda version: format_count(version["asset_count"]),
        "CREATED": _format_creation,
        "AUTHOR": lambda version: version["author"],
        "MESSAGE": lambda version: version["message"],
    }
    found = [version for set_id in set_ids for version in sec.versions(set_id)]
    return _print_list(found, columns, options, "There are no versions.")


def count(options: Namespace) -> int:
    sec = create_client(options)
    found = sec.count(options.query, "object" if options.objects else "asset", options.predictions, options.version)
    if options.json:
        print_json({"count": found})
    else:
        print(found)
    return 0


def search(options: Namespace) -> int:
    matches = _start_search(create_client(options), options)
    if options.json:
        for match in matches:
            print_json(match)
        return 0
    paths = {field: _split_field(field) for field in options.fields or ()}
    unseen = set(paths)

    def build_row(match: Record) -> list[Any]:
        values = {field: _look_up(match["metadata"], path) for field, path in paths.items()}
        unseen.difference_update(field for field, value in values.items() if value is not None)
        return [*(read(match) for read in columns.values()), *values.values()]

    columns = _OBJECT_COLUMNS if options.objects else _ASSET_COLUMNS
    if print_table([*columns, *paths], map(build_row, matches), "Nothing matches." if options.limit != 0 else ""):
        for field in sorted(unseen):
            warn(f"None of these has a value for {field}.")
    return 0


_ASSET_COLUMNS: Columns = {
    "ID": lambda asset: asset["id"],
    "PATH": lambda asset: _look_up(asset["metadata"], ["asset", "path"]),
    "TYPE": lambda asset: _look_up(asset["metadata"], ["asset", "type"]),
    "ANNOTATIONS": lambda asset: format_count(len(asset["annotations"])),
}
_OBJECT_COLUMNS: Columns = {
    "ASSET": lambda match: match["asset_id"],
    "PATH": _ASSET_COLUMNS["PATH"],
    "LABEL": lambda match: match["annotation"]["label"],
    "TYPE": lambda match: match["annotation"]["type"],
    "SOURCE": lambda match: match["annotation"]["source"],
    "CONFIDENCE": lambda match: match["annotation"].get("confidence"),
}


def _start_search(sec: SceneEngineClient, options: Namespace) -> Iterator[Record]:
    find = sec.search_objects if options.objects else sec.search
    try:
        return find(options.query, options.sort, options.limit, options.offset, options.predictions, options.version)
    except QueryError as error:
        if not options.sort:
            raise
        # The error's position may be one in the sort field. If it is the query's, this raises it again.
        find(options.query, limit=1, predictions=options.predictions, version=options.version)
        raise InvalidInput(f"--sort: {error}") from None


def _split_field(field: str) -> list[str]:
    return [plain or quoted.replace("``", "`") for quoted, plain in _NAME_IN_PATH.findall(field)]


def _look_up(value: Any, path: Sequence[str]) -> Any:
    """Return the value at a path, or None. As in queries, a path goes on in each element of a list."""
    if not path:
        return value
    if isinstance(value, list):
        return [found for element in value if (found := _look_up(element, path)) is not None] or None
    return _look_up(value.get(path[0]), path[1:]) if isinstance(value, dict) else None


def jobs(options: Namespace) -> int:
    sec = create_client(options)
    actions: dict[int | None, Callable[[int], Any]] = {
        options.wait: sec.wait_for_job,
        options.cancel: sec.cancel_job,
        options.retry: sec.retry_job,
    }
    job_id = next((given for given in (options.job_id, *actions) if given is not None), None)
    if job_id is None:
        if_empty = f"The project {sec.project} has no {f'{options.state} ' if options.state else ''}jobs."
        return _print_list(
            sec.jobs(options.state, options.limit), _JOB_COLUMNS, options, if_empty if options.limit else ""
        )
    if job_id in actions:
        actions[job_id](job_id)
    job, problems = sec.job(job_id), sec.job_problems(job_id)
    if options.json:
        print_json({**job, "problems": list(problems)})
        return 0
    _print_list([job], _JOB_COLUMNS, options)
    if job["error"]:
        say(f"Error: {job['error']['message']}")
    elif job["retry_reason"]:
        say(f"Trying again: {job['retry_reason']}")
    for problem in problems:
        say(f"  {problem['path']}: {problem['reason']}")
    return 0


_JOB_COLUMNS: Columns = {
    "ID": lambda job: job["id"],
    "STATE": lambda job: job["state"],
    "DONE": lambda job: Figure(f"{job['done']:,}/{job['total']:,}" if job["total"] else f"{job['done']:,}"),
    "CREATED": lambda job: format_time(job["created_at"]),
    "TITLE": lambda job: job["title"],
}


def storage(options: Namespace) -> int:
    sec = create_client(options)
    kinds, quota = sec.storage(), sec.storage_quota()
    total = sum(kinds.values())
    if options.json:
        print_json({"kinds": kinds, "total": total, "quota": quota})
        return 0
    sizes = {**kinds, "total": total} | ({} if quota is None else {"quota": quota})
    print_table(["KIND", "SIZE"], ([kind, format_size(size)] for kind, size in sizes.items()))
    return 0


def _format_creation(record: Record) -> str:
    return format_time(record["created_at"])


def _print_list(records: Iterable[Record], columns: Columns, options: Namespace, if_empty: str = "") -> int:
    if options.json:
        print_json(list(records))
    else:
        print_table(list(columns), ([read(record) for read in columns.values()] for record in records), if_empty)
    return 0
