"""Writes the database, the store and the secret key into one ZIP archive, while the server goes on working."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import copyfileobj
from typing import IO

from django.conf import settings
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder
from django.utils import timezone

from curation import storage
from curation.assets.store import hold_backup_lock, open_store
from curation.storage.folder import atomic_write
from scenebox import __version__
from scenebox.errors import Conflict, IntegrityError, InvalidInput, NotFound
from scenebox_web import startup
from scenebox_web.data_dir import DataDir
from scenebox_web.maintenance import archive as parts


def write_backup(data: DataDir, path: Path, with_store: bool) -> tuple[int, list[str]]:
    """Returns how many of the store's files it holds, and those that the store has lost.

    The database comes first: a file is in the store before its row is, so the copy has all that the dump names.
    """
    startup.connect()
    if not (migrations := sorted(MigrationRecorder(connection).applied_migrations())):
        raise NotFound("The database is empty, so there is nothing to back up.")
    startup.check_secret_key()
    hold_backup_lock()
    needed = _files_with_rows() if with_store else set()
    about = {
        "format": parts.FORMAT_VERSION,
        "scenebox": __version__,
        "made_at": timezone.now().isoformat(timespec="seconds"),
        "migrations": migrations,
        "store": settings.SCENEBOX_STORE,
        "with_store": with_store,
        "demo": str(data.demo),
    }
    with _new_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(parts.ABOUT, json.dumps(about, indent=1))
        archive.writestr(parts.SECRET_KEY, settings.SECRET_KEY)
        if data.admin_token.exists():
            archive.writestr(parts.ADMIN_TOKEN, data.admin_token.read_text())
        with archive.open(parts.DUMP, "w", force_zip64=True) as member:
            # The queue only wakes workers, and an outside broker needs none.
            options = ["--format=custom", "--exclude-schema=pgmq"]
            parts.run_on_database("pg_dump", options, "stdout", lambda dump: copyfileobj(dump, member))
        count = 0
        for key in _add(archive, parts.STORE, open_store(), "projects/") if with_store else ():
            count += 1
            needed.discard(key)
        list(_add(archive, parts.DEMO, storage.open_storage(str(data.demo)), ""))
    return count, sorted(needed)


def _files_with_rows() -> set[str]:
    """By SQL, since the database may not have been migrated to this release's models yet."""
    with connection.cursor() as cursor:
        cursor.execute(
            """
            SELECT format('projects/%s/snapshots/%s.parquet', project_id, digest) FROM sets_snapshot
            UNION SELECT format('projects/%s/shards/%s', project_id, name) FROM streaming_shard
            UNION SELECT substring(asset.uri FROM char_length(source.uri) - char_length(folder) + 1)
            FROM assets_source AS source, format('projects/%s/frames', source.project_id) AS folder,
                assets_asset AS asset
            WHERE right(source.uri, char_length(folder)) = folder AND asset.project_id = source.project_id
                AND asset.uri > source.uri || '/' AND asset.uri < source.uri || '0'
            """
        )
        return {key for (key,) in cursor.fetchall()}


def _add(archive: zipfile.ZipFile, folder: str, place: storage.Storage, prefix: str) -> Iterator[str]:
    for entry in place.list_if_exists(prefix):
        if isinstance(entry, storage.Skipped):
            raise IntegrityError(f"{place.uri(entry.key)} cannot be backed up. {entry.reason}")
        with (
            suppress(NotFound),
            place.fetch(entry.key)[0] as file,
            archive.open(folder + entry.key, "w", force_zip64=entry.size > 2**30) as member,
        ):
            copyfileobj(file, member, parts.COPY_BYTES)
            yield entry.key


@contextmanager
def _new_file(path: Path) -> Iterator[IO[bytes]]:
    if path.exists():
        raise Conflict(f"{path} exists already. Name a new file.")
    try:
        with atomic_write(str(path.absolute())) as file:
            yield file
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}.") from None
