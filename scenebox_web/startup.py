"""Brings a database from nothing, or from an earlier release, to where the server can use it."""

import gc
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

import django
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import NotSupportedError, OperationalError, connection, transaction

from curation import storage
from curation.storage.url_check import check_url
from scenebox.constants import DEFAULT_PROJECT
from scenebox.errors import InvalidInput, PermissionDenied, SceneBoxError, Unavailable
from scenebox_web.data_dir import DataDir, read_text_or_empty, write_private

logger = logging.getLogger(__name__)
_SET_UP_LOCK = 0x5CE_B0C5
_TRIAL_URL_SECONDS = 600
SIGNED_URL_ADVICE = "Check the region, this machine's clock, and that the bucket's policy allows signed URLs."


def start_django() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "scenebox_web.settings"
    try:
        settings.SECRET_KEY  # noqa: B018 (reading it is the check)
    except ImproperlyConfigured:
        raise InvalidInput(
            "Set SCENEBOX_SECRET_KEY to one long random text, the same for every web and worker process."
        ) from None
    # Importing makes many objects and no garbage, so collecting meanwhile would only slow every process's start.
    gc.disable()
    try:
        django.setup()
    finally:
        gc.freeze()
        gc.enable()


def prepare() -> None:
    """Check the settings against the store and the database, and migrate the database."""
    from scenebox_web.store_owner import claim_store

    check_store()
    prepare_database()
    check_secret_key()
    if marker := claim_store():
        check_signed_url(marker)
    connection.close()


def prepare_database() -> None:
    from pgmq.install import get_embedded_install_sql

    from scenebox_web.celery import app, uses_database_queue

    with _set_up_lock(), connection.cursor() as cursor:
        call_command("migrate", verbosity=0, skip_checks=True)
        cursor.execute("SELECT to_regnamespace('pgmq') IS NULL")
        if cursor.fetchone()[0] and uses_database_queue():
            with transaction.atomic():
                cursor.execute(get_embedded_install_sql())
                cursor.execute("SELECT pgmq.create(%s)", [app.conf.task_default_queue])


def check_secret_key() -> None:
    """Raise if the secret key is wrong, which would otherwise show only when a manifest or stored secret is needed."""
    from streaming.manifests import current_key, private_key

    key = current_key()
    try:
        private_key(key)
    except SceneBoxError:
        raise InvalidInput(
            "The secret key is not this database's. Set SCENEBOX_SECRET_KEY, or put its secret-key file back. "
            "If it is lost for good, run `scenebox manage rotate_signing_key`, and enter stored secrets again."
        ) from None


def check_store() -> None:
    from curation.assets.store import open_store

    if storage.is_bucket(settings.SCENEBOX_STORE):
        try:
            store = open_store()
            store.check()
            if not store.presigned_url("trial", 1):
                raise InvalidInput("It needs the account's key, with which to sign URLs.")
        except SceneBoxError as error:
            raise InvalidInput(f"SCENEBOX_STORE cannot be used. {error}") from None


def check_signed_url(key: str) -> None:
    """Raise if the store's bucket refuses a signed URL of this file, since nothing could then be streamed.

    A public endpoint is left to `scenebox doctor`, because the server itself need not be able to reach it.
    """
    from curation.assets.store import open_store

    store = open_store().without_public_endpoint()
    try:
        if url := store.presigned_url(key, _TRIAL_URL_SECONDS):
            check_url(url, store, key)
    except PermissionDenied as error:
        raise InvalidInput(f"SCENEBOX_STORE cannot be used. {error} {SIGNED_URL_ADVICE}") from None
    except SceneBoxError as error:
        logger.warning("A signed URL of the store could not be fetched. %s", error)


def ensure_administrator(data: DataDir, replace_lost_token: bool) -> None:
    """At the first start, create the default project, an administrator and their token."""
    from django.contrib.auth.models import User

    from curation.accounts.models import ApiToken, Project
    from curation.accounts.services import first_administrator, issue_token
    from curation.accounts.users import OWNER_NAME

    with _set_up_lock(), transaction.atomic():
        is_first_start = not User.objects.exists()
        if is_first_start:
            User.objects.create_superuser(OWNER_NAME)
            Project.objects.get_or_create(name=DEFAULT_PROJECT)
        administrator = first_administrator()
        if administrator and (is_first_start or (replace_lost_token and _is_token_lost(data))):
            data.create()
            write_private(data.admin_token, issue_token(ApiToken(user=administrator, name="admin-token file")))


def _is_token_lost(data: DataDir) -> bool:
    """Return whether the token's file is gone, or its user has been deleted or no longer administers the server."""
    from curation.accounts.encryption import digest
    from curation.accounts.models import server_administrators

    return not server_administrators().filter(api_tokens__digest=digest(read_text_or_empty(data.admin_token))).exists()


def connect() -> None:
    try:
        connection.ensure_connection()
    except OperationalError as error:
        raise Unavailable(f"Cannot connect to the database: {str(error).splitlines()[0]}") from None
    except NotSupportedError as error:  # Django's message names the server's version and the oldest that works.
        raise InvalidInput(f"Cannot use the database: {error}") from None


@contextmanager
def _set_up_lock() -> Iterator[None]:
    connect()
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(%s)", [_SET_UP_LOCK])
    try:
        yield
    finally:
        connection.close()  # This releases the lock, and leaves no connection for forked children to share.
