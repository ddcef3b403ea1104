"""Restores a backup into an empty database, embedded or outside, and into the store that the settings name."""

import json
import os
import zipfile
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import connection
from django.db.migrations.loader import MigrationLoader

from curation import storage
from scenebox.errors import Conflict, IntegrityError, InvalidInput
from scenebox_web import startup
from scenebox_web.data_dir import DataDir, read_text_or_empty, write_private
from scenebox_web.embedded.postgres import running_postgres
from scenebox_web.embedded.processes import stop_orphans
from scenebox_web.maintenance import dumps, layout

# Reading a damaged archive can raise any of these.
_READ_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, KeyError, ValueError, OSError)
# The first release did not record the version of pg_dump, and bundled this one.
_FIRST_PG_DUMP_VERSION = 18


def restore_backup(data: DataDir, path: Path) -> str:
    """Restore the backup, and return a summary for the user.

    The file and the database are checked before anything is restored. A restore that is cut off can be run again.
    """
    archive, info = _open_backup(path)
    secret = archive.read(layout.SECRET_KEY).decode()
    if os.environ.setdefault("SCENEBOX_SECRET_KEY", secret) != secret:
        raise Conflict("SCENEBOX_SECRET_KEY is not the backup's, which its stored keys need. Unset it for the restore.")
    is_embedded = not os.environ.get("DATABASE_URL")
    with archive, data.locked(), ExitStack() as cleanup:
        if read_text_or_empty(data.secret_key) not in ("", secret):
            raise Conflict(f"{data.path} holds another installation's secret key. Give the restore a new --data-dir.")
        if is_embedded:
            stop_orphans(data)
            cleanup.enter_context(running_postgres(data))
        startup.start_django()
        startup.check_store()
        startup.connect()
        _check_compatibility(path, info)
        # Tables do not show that an earlier attempt loaded the dump, since a server may have made them meanwhile.
        loaded_marker = f"The dump {archive.getinfo(layout.DUMP).CRC} is in the database."
        has_tables = bool(connection.introspection.table_names())
        if has_tables and read_text_or_empty(data.restoring) != loaded_marker:
            instead = "data directory" if is_embedded else "database"
            raise Conflict(f"The database is not empty, and a restore overwrites nothing. Give it a new {instead}.")
        if not has_tables:
            with archive.open(layout.DUMP) as dump:
                dumps.check_can_load(dump, info.get("pg_dump", _FIRST_PG_DUMP_VERSION))

        write_private(data.restoring, loaded_marker if has_tables else "Begun.")
        count = _restore_files(archive, data)
        if not has_tables:
            with archive.open(layout.DUMP) as dump:
                dumps.load_dump(dump)
            write_private(data.restoring, loaded_marker)
        _finish_restore(data, info)
        data.restoring.unlink()
    lines = [f"Restored the backup of {info['made_at']}, with {count:,} files in {settings.SCENEBOX_STORE}."]
    if not is_embedded:
        lines.append(f"Give every web server and worker the text of {data.secret_key} as SCENEBOX_SECRET_KEY.")
    return "\n".join(lines)


def _open_backup(path: Path) -> tuple[zipfile.ZipFile, dict[str, Any]]:
    """Verify every checksum of the backup, and return the open archive and its backup.json."""
    if not path.is_file() or not os.access(path, os.R_OK):
        raise InvalidInput(f"Cannot read the file {path}.")
    try:
        archive = zipfile.ZipFile(path)
        info = json.loads(archive.read(layout.INFO))
        version, damaged = info["format"], archive.testzip()
        for name in (layout.DUMP, layout.SECRET_KEY):
            archive.getinfo(name)
    except _READ_ERRORS:
        raise InvalidInput(f"{path} is not a whole SceneBox backup. It may have been cut off.") from None
    if version != layout.FORMAT_VERSION:
        raise InvalidInput(f"{path} has format {version}. Upgrade SceneBox.")
    if damaged:
        raise IntegrityError(f"{path} is damaged: {damaged} does not match its checksum.")
    return archive, info


def _check_compatibility(path: Path, info: dict[str, Any]) -> None:
    from curation.assets.store import open_store

    applied_migrations = {(app, name) for app, name in info["migrations"]}
    if applied_migrations - MigrationLoader(None).disk_migrations.keys():
        raise InvalidInput(f"{path} is from SceneBox {info['scenebox']}, which is newer. Upgrade this one first.")
    is_store_elsewhere = not info["with_store"] and info["store"] != settings.SCENEBOX_STORE
    if is_store_elsewhere and not any(open_store().list_if_exists("projects/")):
        raise InvalidInput(f"{path} was made without the store. Set SCENEBOX_STORE to {info['store']}, or to a copy.")


def _restore_files(archive: zipfile.ZipFile, data: DataDir) -> int:
    """Write the store, the demo and the keys, and return the number of the store's files."""
    from curation.assets.store import open_store

    storages = {layout.STORE_FOLDER: open_store(), layout.DEMO_FOLDER: storage.open_storage(str(data.demo))}
    for name in archive.namelist():
        folder, slash, key = name.partition("/")
        target_storage = storages.get(folder + slash)
        if target_storage and key and not key.endswith("/"):
            with archive.open(name) as content:
                target_storage.write(key, content)
    for name, target in ((layout.SECRET_KEY, data.secret_key), (layout.ADMIN_TOKEN, data.admin_token)):
        if name in archive.NameToInfo:
            write_private(target, archive.read(name).decode())
    return sum(name.startswith(layout.STORE_FOLDER) for name in archive.namelist())


def _finish_restore(data: DataDir, info: dict[str, Any]) -> None:
    """Migrate the database, and point its rows at the files' new addresses."""
    from curation.indexing.services import move_sources
    from curation.jobs.runner import release_all_leases

    startup.prepare()
    move_sources(info["store"], settings.SCENEBOX_STORE)
    move_sources(info["demo"], str(data.demo))
    release_all_leases()
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")  # A dump has no statistics, and plans without them can take hours.
    connection.close()
