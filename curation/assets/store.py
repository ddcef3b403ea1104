"""The store of derived files, and the locks that keep deleting from racing with writing and backing up."""

from django.conf import settings

from curation import storage
from curation.assets.places import open_place
from curation.core.sql import advisory_lock, execute, fetch_all
from scenebox.errors import Conflict

_BACKUP_LOCK = 0x5CE_BAC4


def open_store() -> storage.Storage:
    return open_place(settings.SCENEBOX_STORE, settings.SCENEBOX_STORE_LOGIN)


def take_turn_with_store(project_id: int) -> None:
    """Until the transaction ends, nobody else deletes a project's snapshots or shards, or starts to rely on one."""
    advisory_lock(f"store {project_id}")


def may_delete() -> bool:
    """Unless a backup is being made. None then begins until the transaction ends."""
    return fetch_all("SELECT pg_try_advisory_xact_lock_shared(%s)", [_BACKUP_LOCK])[0][0]


def take_turn_to_delete(project_id: int) -> None:
    if not may_delete():
        raise Conflict("Nothing is deleted from the store while a backup is being made. Try again afterwards.")
    take_turn_with_store(project_id)


def forbid_deleting() -> None:
    """Until this connection to the database ends."""
    execute("SELECT pg_advisory_lock(%s)", [_BACKUP_LOCK])
