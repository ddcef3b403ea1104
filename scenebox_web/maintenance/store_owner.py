"""Each database leaves its mark in its store. A clean-up by the wrong one would take every file for unused."""

import hashlib
import io
import logging
import os

from django.conf import settings

from curation.assets.store import open_store
from curation.core.sql import fetch_all
from scenebox.errors import Conflict, NotFound, SceneBoxError
from scenebox_web.database import get_connection_options

logger = logging.getLogger(__name__)
_FOLDER = "databases/"
_EXPLANATION = b"A SceneBox database with this name keeps its files here. Delete this file once that one is gone.\n"


def claim_store() -> None:
    """A full store must not keep the server from starting."""
    store, key = open_store(), _own_mark()
    try:
        try:
            store.stat(key)
        except NotFound:
            store.write(key, io.BytesIO(_EXPLANATION))
    except SceneBoxError as error:
        logger.warning("The store cannot be written to. %s", error)


def refuse_unless_only_owner() -> None:
    store, own = open_store(), _own_mark()
    marks = [entry.key for entry in store.list_if_exists(_FOLDER)]
    if own not in marks:
        raise Conflict(f"No server has run on this database with the store {store.root}, so nothing is removed.")
    if others := [store.uri(key) for key in marks if key != own]:
        raise Conflict(
            f"Another database has used this store, and may still need its files. If it is gone, delete {others[0]}."
        )


def _own_mark() -> str:
    """A restored dump or a cloned disk gets another, since it and its origin then go separate ways."""
    statement = "SELECT system_identifier, oid FROM pg_control_system(), pg_database WHERE datname = current_database()"
    options = get_connection_options()
    place = f"{options['host']}:{options['port']}" if os.environ.get("DATABASE_URL") else settings.SCENEBOX_DATA_DIR
    return _FOLDER + hashlib.sha256(f"{fetch_all(statement)} {place}".encode()).hexdigest()[:16]
