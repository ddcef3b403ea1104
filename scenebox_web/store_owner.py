"""Records which databases use a store, by a marker file for each.

A clean-up that ran against the wrong database would take every file for unused, so it checks the markers first.
"""

import hashlib
import io
import logging
import os

from django.conf import settings
from django.db import InternalError, NotSupportedError, ProgrammingError, transaction

from curation.assets.store import open_store
from curation.core.sql import fetch_all
from scenebox.errors import Conflict, NotFound, SceneBoxError
from scenebox_web.database import get_connection_options

logger = logging.getLogger(__name__)
_FOLDER = "databases/"
_EXPLANATION = b"A SceneBox database with this name keeps its files here. Delete this file once that one is gone.\n"


def claim_store() -> str | None:
    """Write this database's marker, and return its key. A failure is logged, since a full store must not stop us."""
    store, key = open_store(), get_marker_key()
    try:
        try:
            store.stat(key)
        except NotFound:
            store.write(key, io.BytesIO(_EXPLANATION))
    except SceneBoxError as error:
        logger.warning("The store cannot be written to. %s", error)
        return None
    return key


def refuse_unless_only_owner() -> None:
    store, own_marker = open_store(), get_marker_key()
    markers = [entry.key for entry in store.list_if_exists(_FOLDER)]
    if own_marker not in markers:
        raise Conflict(f"No server has run on this database with the store {store.root}, so nothing is removed.")
    if others := [store.uri(key) for key in markers if key != own_marker]:
        raise Conflict(
            f"Another database has used this store, and may still need its files. If it is gone, delete {others[0]}."
        )


def get_marker_key() -> str:
    """Return the key of this database's marker. A restored or cloned database gets another key than its origin."""
    statement = "SELECT system_identifier, oid FROM pg_control_system(), pg_database WHERE datname = current_database()"
    try:
        with transaction.atomic():
            identity = fetch_all(statement)
    except (InternalError, NotSupportedError, ProgrammingError):  # Some managed services withhold that function.
        identity = fetch_all("SELECT oid FROM pg_database WHERE datname = current_database()")
    options = get_connection_options()
    location = f"{options['host']}:{options['port']}" if os.environ.get("DATABASE_URL") else settings.SCENEBOX_DATA_DIR
    return _FOLDER + hashlib.sha256(f"{identity} {location}".encode()).hexdigest()[:16]
