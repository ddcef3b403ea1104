"""Brings a backup into an empty database, embedded or outside, and into the store that the settings name."""

import json
import os
import zipfile
import zlib
from contextlib import ExitStack
from pathlib import Path
from shutil import copyfileobj
from typing import Any

from django.conf import settings
from django.db import connection
from django.db.migrations.loader import MigrationLoader

from curation import storage
from scenebox.errors import Conflict, IntegrityError, InvalidInput
from scenebox_web import startup
from scenebox_web.data_dir import DataDir, read_text_or_empty, write_private
from scenebox_web.embedded.postgres import running_postgres
from scenebox_web.embedded.processes import stop_leftovers
from scenebox_web.maintenance import archive as parts

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, KeyError, ValueError, OSError)


def restore_backup(data: DataDir, path: Path) -> str:
    """Nothing is written before the whole file has been checked. One that is cut off can be run again."""
    archive, about = _checked(path)
    secret = archive.read(parts.SECRET_KEY).decode()
    if os.environ.setdefault("SCENEBOX_SECRET_KEY", secret) != secret:
        raise Conflict("SCENEBOX_SECRET_KEY is not the backup's, which its stored keys need. Unset it for the restore.")
    with archive, data.locked(), ExitStack() as cleanup:
        if read_text_or_empty(data.secret_key) not in ("", secret):
            raise Conflict(f"{data.path} holds another installation's secret key. Give the restore a new --data-dir.")
        if is_embedded := not os.environ.get("DATABASE_URL"):
            stop_leftovers(data)
            cleanup.enter_context(running_postgres(data))
        startup.start_django()
        startup.check_store()
        startup.connect()
        _refuse_unless_usable(path, about)
        # Tables alone prove nothing: a server that was started meanwhile may have made them.
        dump_is_in = f"The dump {archive.getinfo(parts.DUMP).CRC} is in the database."
        is_filled = bool(connection.introspection.table_names())
        if is_filled and read_text_or_empty(data.restoring) != dump_is_in:
            instead = "data directory" if is_embedded else "database"
            raise Conflict(f"The database is not empty, and a restore overwrites nothing. Give it a new {instead}.")

        write_private(data.restoring, dump_is_in if is_filled else "Begun.")
        count = _restore_files(archive, data)
        if not is_filled:
            with archive.open(parts.DUMP) as dump:
                options = ["--single-transaction", "--no-owner", "--no-privileges"]
                parts.run_on_database("pg_restore", options, "stdin", lambda pipe: copyfileobj(dump, pipe))
            write_private(data.restoring, dump_is_in)
        _settle(data, about)
        data.restoring.unlink()
    lines = [f"Restored the backup of {about['made_at']}, with {count:,} files in {settings.SCENEBOX_STORE}."]
    if not is_embedded:
        lines.append(f"Give every web server and worker the text of {data.secret_key} as SCENEBOX_SECRET_KEY.")
    return "\n".join(lines)


def _checked(path: Path) -> tuple[zipfile.ZipFile, dict[str, Any]]:
    if not path.is_file() or not os.access(path, os.R_OK):
        raise InvalidInput(f"Cannot read the file {path}.")
    try:
        archive = zipfile.ZipFile(path)
        about = json.loads(archive.read(parts.ABOUT))
        version, damaged = about["format"], archive.testzip()
        for name in (parts.DUMP, parts.SECRET_KEY):
            archive.getinfo(name)
    except _DAMAGE:
        raise InvalidInput(f"{path} is not a whole SceneBox backup. It may have been cut off.") from None
    if version != parts.FORMAT_VERSION:
        raise InvalidInput(f"{path} has format {version}. Upgrade SceneBox.")
    if damaged:
        raise IntegrityError(f"{path} is damaged: {damaged} does not match its checksum.")
    return archive, about


def _refuse_unless_usable(path: Path, about: dict[str, Any]) -> None:
    from curation.assets.store import open_store

    if {*map(tuple, about["migrations"])} - MigrationLoader(None).disk_migrations.keys():
        raise InvalidInput(f"{path} is from SceneBox {about['scenebox']}, which is newer. Upgrade this one first.")
    is_store_elsewhere = not about["with_store"] and about["store"] != settings.SCENEBOX_STORE
    if is_store_elsewhere and not any(open_store().list_if_exists("projects/")):
        raise InvalidInput(f"{path} was made without the store. Set SCENEBOX_STORE to {about['store']}, or to a copy.")


def _restore_files(archive: zipfile.ZipFile, data: DataDir) -> int:
    from curation.assets.store import open_store

    places = {parts.STORE: open_store(), parts.DEMO: storage.open_storage(str(data.demo))}
    for name in archive.namelist():
        folder, slash, key = name.partition("/")
        if key and not key.endswith("/") and (place := places.get(folder + slash)):
            with archive.open(name) as content:
                place.write(key, content)
    for name, target in ((parts.SECRET_KEY, data.secret_key), (parts.ADMIN_TOKEN, data.admin_token)):
        if name in archive.NameToInfo:
            write_private(target, archive.read(name).decode())
    return sum(name.startswith(parts.STORE) for name in archive.namelist())


def _settle(data: DataDir, about: dict[str, Any]) -> None:
    from curation.indexing.services import move_sources
    from curation.jobs.runner import release_all_leases

    startup.prepare()
    move_sources(about["store"], settings.SCENEBOX_STORE)
    move_sources(about["demo"], str(data.demo))
    release_all_leases()
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")  # A dump has no statistics, and plans without them can take hours.
    connection.close()
