"""Writes and loads dumps of the database with PostgreSQL's own programs, whose version may differ from the server's."""

import functools
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

from django.db import connection
from psycopg.conninfo import make_conninfo

from scenebox.errors import InvalidInput, Unavailable
from scenebox_web.database import get_connection_options
from scenebox_web.embedded.postgres import MAJOR_VERSION, get_bundled_program

_COPY_BYTES = 2**20
# The restored objects belong to whoever restores them, who need not be a superuser.
_RESTORE_OPTIONS = ("--no-owner", "--no-privileges")
_SET_STATEMENT = re.compile(rb"SET (\w+) = ")


@dataclass(frozen=True)
class Program:
    """One of PostgreSQL's client programs, with its major version."""

    name: str
    path: str
    version: int


def find_program(name: str) -> Program:
    """Return the bundled program, or for an outside database the system's if it is no older, since that has TLS."""
    path = shutil.which(name) if os.environ.get("DATABASE_URL") else None
    if path and _read_version(path) >= int(MAJOR_VERSION):
        return Program(name, path, _read_version(path))
    return Program(name, get_bundled_program(name), int(MAJOR_VERSION))


def get_server_version() -> int:
    """Return the database server's major version."""
    with connection.cursor() as cursor:
        cursor.execute("SHOW server_version_num")
        return int(cursor.fetchone()[0]) // 10_000


def check_can_dump() -> None:
    """Raise if the server is newer than pg_dump, which cannot dump such a server."""
    pg_dump, server_version = find_program("pg_dump"), get_server_version()
    if server_version > pg_dump.version:
        raise InvalidInput(
            f"The database runs PostgreSQL {server_version}, which pg_dump {pg_dump.version} cannot back up. "
            f"Put pg_dump {server_version} on the PATH."
        )


def write_dump(output: IO[bytes]) -> None:
    # The queue is left out because its messages only wake workers, and a server with an outside broker has none.
    options = ["--format=custom", "--exclude-schema=pgmq"]
    with _running("pg_dump", options, connects=True, stdout=subprocess.PIPE) as pg_dump:
        shutil.copyfileobj(pg_dump.stdout, output, _COPY_BYTES)


def check_can_load(dump: IO[bytes], pg_dump_version: int) -> None:
    """Raise, naming the versions, if the dump cannot be loaded into the database. This leaves the database unchanged.

    `pg_dump_version` is the major version of the program that wrote the dump. The dump must be seekable.
    """
    pg_restore, server_version = find_program("pg_restore"), get_server_version()
    if pg_dump_version <= min(pg_restore.version, server_version):
        return
    # PostgreSQL promises nothing about a dump from a newer version, but ours usually load. A trial settles it.
    try:
        with _running("pg_restore", ["--list"], stdin=subprocess.PIPE) as listing:
            _copy_and_close(dump, listing.stdin)
    except Unavailable as error:
        raise InvalidInput(
            f"The backup was made by pg_dump {pg_dump_version}, and pg_restore {pg_restore.version} cannot read it. "
            f"Put the programs of PostgreSQL {pg_dump_version} on the PATH. {error}"
        ) from None
    dump.seek(0)
    try:
        # psql rolls the transaction back when it ends, because nothing commits it.
        _load_as_script(dump, ["--schema-only"], prefix=b"BEGIN;\n")
    except Unavailable as error:
        raise InvalidInput(
            f"The backup was made by pg_dump {pg_dump_version}, and this PostgreSQL {server_version} server does not "
            f"take its tables, so nothing was restored. {error}"
        ) from None


def load_dump(dump: IO[bytes]) -> None:
    """Load the dump into the empty database, whole or not at all."""
    if get_server_version() < find_program("pg_restore").version:
        # The script then ends with COMMIT, so a script that is cut off commits nothing.
        _load_as_script(dump, ["--single-transaction"])
        return
    options = ["--single-transaction", *_RESTORE_OPTIONS]
    with _running("pg_restore", options, connects=True, stdin=subprocess.PIPE) as pg_restore:
        _copy_and_close(dump, pg_restore.stdin)


def _load_as_script(dump: IO[bytes], options: list[str], prefix: bytes = b"") -> None:
    """Have pg_restore write the dump as SQL, and psql run that without the settings that the server does not know.

    pg_restore always sends the settings of its own version, and has no option to leave one out. Version 17 added
    `transaction_timeout`, for example, which older servers refuse.
    """
    with connection.cursor() as cursor:
        cursor.execute("SELECT lower(name) FROM pg_settings")
        known_settings = {name.encode() for (name,) in cursor.fetchall()}
    psql_options = ["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--file=-"]
    restore_options = ["--file=-", *_RESTORE_OPTIONS, *options]
    # psql's block is the inner one, so that its error is raised and not the broken pipe that follows from it.
    with (
        ThreadPoolExecutor(1) as pool,
        _running("pg_restore", restore_options, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as pg_restore,
        _running("psql", psql_options, connects=True, stdin=subprocess.PIPE) as psql,
    ):
        feeding = pool.submit(_copy_and_close, dump, pg_restore.stdin)
        psql.stdin.write(prefix + _read_preamble(pg_restore.stdout, known_settings))
        _copy_and_close(pg_restore.stdout, psql.stdin)
        pg_restore.stdout.close()
    feeding.result()


def _read_preamble(script: IO[bytes], known_settings: set[bytes]) -> bytes:
    """Read the script up to its first object, and return that part without the statements that set unknown settings."""
    lines = []
    for line in script:
        setting = _SET_STATEMENT.match(line)
        if setting is None or setting[1] in known_settings:
            lines.append(line)
        if line.startswith(b"-- Name: "):
            break
    return b"".join(lines)


def _copy_and_close(source: IO[bytes], pipe: IO[bytes]) -> None:
    # A program may stop reading early. Its exit code tells whether that was a failure.
    with suppress(BrokenPipeError), pipe:
        shutil.copyfileobj(source, pipe, _COPY_BYTES)


@contextmanager
def _running(name: str, arguments: list[str], connects: bool = False, **pipes: int) -> Iterator[Any]:
    """Start a program and yield its process. At the end of the block, wait for it, and raise if it failed."""
    command, environment = [find_program(name).path, *arguments], dict(os.environ)
    if connects:
        options = get_connection_options()
        # Other users can read a command line, but not the environment.
        if password := options.pop("password"):
            environment["PGPASSWORD"] = password
        command += ["--no-password", "--dbname", make_conninfo(**options)]
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL} | pipes
    with tempfile.TemporaryFile() as stderr:
        process = subprocess.Popen(command, stderr=stderr, env=environment, **streams)
        try:
            yield process
            process.wait()
        finally:
            process.kill()
            process.wait()
            if process.stdout:
                process.stdout.close()
        if process.returncode:
            stderr.seek(0)
            message = " ".join(stderr.read(2_000).decode(errors="replace").split())
            raise Unavailable(f"{name} failed: {message}")


@functools.cache
def _read_version(path: str) -> int:
    """Return a program's major version, or 0 if it does not report one."""
    output = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
    version = re.search(r"\) (\d+)", output)
    return int(version[1]) if version else 0
