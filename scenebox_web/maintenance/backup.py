"""Writes the database, the store and the secret key into one ZIP archive, while the server goes on working."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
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
from scenebox_web.maintenance import dumps, layout

_COPY_BYTES = 2**20


@dataclass(frozen=True)
class BackupResult:
    file_count: int
    """The number of the store's files that the backup holds."""
    missing_keys: list[str]
    """The files that the database names and the store lacks."""


def write_backup(data: DataDir, path: Path, with_store: bool) -> BackupResult:
    """Write a backup to a new file.

    The database is dumped first. A file reaches the store before its row reaches the database, so a later copy of the
    store has every file that the dump names.
    """
    startup.connect()
    migrations = sorted(MigrationRecorder(connection).applied_migrations())
    if not migrations:
        raise NotFound("The database is empty, so there is nothing to back up.")
    dumps.check_can_dump()
    startup.check_secret_key()
    hold_backup_lock()
    missing_keys = _find_referenced_keys() if with_store else set()
    info = {
        "format": layout.FORMAT_VERSION,
        "scenebox": __version__,
        "made_at": timezone.now().isoformat(timespec="seconds"),
        "migrations": migrations,
        "pg_dump": dumps.find_program("pg_dump").version,
        "store": settings.SCENEBOX_STORE,
        "with_store": with_store,
        "demo": str(data.demo),
    }
    with _create_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(layout.INFO, json.dumps(info, indent=1))
        archive.writestr(layout.SECRET_KEY, settings.SECRET_KEY)
        if data.admin_token.exists():
            archive.writestr(layout.ADMIN_TOKEN, data.admin_token.read_text())
        with archive.open(layout.DUMP, "w", force_zip64=True) as member:
            dumps.write_dump(member)
        file_count = 0
        if with_store:
            for key in _copy_files(archive, layout.STORE_FOLDER, open_store(), "projects/"):
                file_count += 1
                missing_keys.discard(key)
        list(_copy_files(archive, layout.DEMO_FOLDER, storage.open_storage(str(data.demo)), ""))
    return BackupResult(file_count, sorted(missing_keys))


_FORMAT_1_KEYS = "SELECT format('projects/%s/snapshots/%s.parquet', project_id, digest) FROM sets_snapshot"
_FORMAT_2_KEYS = """
    SELECT format('projects/%s/snapshots/%s.parquet', project_id, coalesce(part.digest, snapshot.digest))
    FROM sets_snapshot AS snapshot LEFT JOIN sets_snapshotpart AS part ON part.snapshot_id = snapshot.id
    UNION SELECT format('projects/%s/%s/%s', project_id, CASE WHEN name ~ 'tar$' THEN 'media' ELSE 'plans' END, name)
    FROM streaming_packfile
"""
_EVALUATION_KEYS = """
    UNION SELECT format('projects/%s/evaluations/%s', project_id, file)
    FROM evaluation_evaluation, unnest(ARRAY[assets_digest || '.parquet', result_digest || '.npz']) AS file
"""


def _find_referenced_keys() -> set[str]:
    """Return the keys of the store's files that the database names."""
    # This avoids the ORM, because the database may not have been migrated to this release's models yet.
    with connection.cursor() as cursor:
        tables = connection.introspection.table_names(cursor)
        cursor.execute(
            f"""
            {_FORMAT_2_KEYS if "streaming_packfile" in tables else _FORMAT_1_KEYS}
            {_EVALUATION_KEYS if "evaluation_evaluation" in tables else ""}
            UNION SELECT format('projects/%s/shards/%s', project_id, name) FROM streaming_shard
            UNION SELECT substring(asset.uri FROM char_length(source.uri) - char_length(folder) + 1)
            FROM assets_source AS source, format('projects/%s/frames', source.project_id) AS folder,
                assets_asset AS asset
            WHERE right(source.uri, char_length(folder)) = folder AND asset.project_id = source.project_id
                AND asset.uri > source.uri || '/' AND asset.uri < source.uri || '0'
            UNION SELECT folder || substring(asset.uri FROM char_length(source.uri) + 1)
            FROM assets_source AS source, assets_asset AS asset,
                substring(source.uri FROM format('projects/%s/uploads/[^/]+$', source.project_id)) AS folder
            WHERE folder IS NOT NULL AND asset.project_id = source.project_id AND asset.source_id = source.id
                AND NOT starts_with(asset.version_id, '{storage.MEMBER_PREFIX}')
            """
        )
        return {key for (key,) in cursor.fetchall()}


def _copy_files(archive: zipfile.ZipFile, folder: str, source: storage.Storage, prefix: str) -> Iterator[str]:
    """Copy the files under the prefix into a folder of the archive, and yield the key of each."""
    for entry in source.list_if_exists(prefix):
        if isinstance(entry, storage.Skipped):
            raise IntegrityError(f"{source.uri(entry.key)} cannot be backed up. {entry.reason}")
        with (
            suppress(NotFound),
            source.fetch(entry.key)[0] as file,
            archive.open(folder + entry.key, "w", force_zip64=entry.size > 2**30) as member,
        ):
            copyfileobj(file, member, _COPY_BYTES)
            yield entry.key


@contextmanager
def _create_file(path: Path) -> Iterator[IO[bytes]]:
    if path.exists():
        raise Conflict(f"{path} exists already. Name a new file.")
    try:
        with atomic_write(str(path.absolute())) as file:
            yield file
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}.") from None
