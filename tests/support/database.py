"""The PostgreSQL server that each test process has to itself, and the migrated database from which servers start."""

import hashlib
import shutil
from contextlib import contextmanager

import psycopg
from django.conf import settings
from django.db import connection
from filelock import FileLock

from scenebox_web.data_dir import DataDir, write_private
from scenebox_web.embedded.postgres import USER, running_postgres
from tests.support import needs
from tests.support.server import run

SERVER_DATABASE = "postgres"
"""The in-process server uses this database. It has the name that `scenebox manage --data-dir` expects."""
TEST_DATABASE = "tests"
"""The `db` fixture uses this database. No worker watches it."""

_TEMPLATES = needs.CHECKOUT / ".pytest_cache" / "databases"
_DECIDE_THE_SCHEMA = (
    "*/migrations/*.py",
    "*/*/migrations/*.py",
    "requirements-dev.txt",
    "scenebox_web/settings.py",
    "scenebox_web/embedded/postgres.py",
)


def with_migrated_database(folder):
    """Make a data directory that has a migrated, empty database without fsync, and return its path.

    Migrating takes most of a first start, so it is done once, and again only when a migration changes.
    """
    files = sorted(path for pattern in _DECIDE_THE_SCHEMA for path in needs.CHECKOUT.glob(pattern))
    template = _TEMPLATES / hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
    data = DataDir(str(folder))
    data.create()
    with FileLock(_TEMPLATES.with_suffix(".lock")):
        if template.exists():
            shutil.copytree(template, data.database)
        else:
            _migrate(data)
            shutil.rmtree(_TEMPLATES, ignore_errors=True)
            shutil.copytree(data.database, _TEMPLATES / "partial").rename(template)
    return folder


def _migrate(data):
    with running_postgres(data):
        address = {"host": data.read_state("database-socket"), "user": USER, "dbname": SERVER_DATABASE}
        with psycopg.connect(**address, autocommit=True) as superuser:
            for name in ("fsync", "full_page_writes"):
                superuser.execute(f"ALTER SYSTEM SET {name} = off")
            superuser.execute("SELECT pg_reload_conf()")
        done = run("manage", "--data-dir", data.path, "migrate", "--skip-checks", SCENEBOX_SECRET_KEY="for migrating")
        assert done.returncode == 0, done.stderr


@contextmanager
def running_database(folder):
    """Start the embedded PostgreSQL with both databases, and yield the data directory."""
    data = DataDir(str(with_migrated_database(folder)))
    write_private(data.secret_key, settings.SECRET_KEY)
    with running_postgres(data):
        settings.DATABASES["default"] |= {"HOST": data.read_state("database-socket"), "NAME": TEST_DATABASE}
        with use_database(SERVER_DATABASE), connection.cursor() as cursor:
            cursor.execute(f"CREATE DATABASE {TEST_DATABASE} TEMPLATE {SERVER_DATABASE}")
        yield data


@contextmanager
def use_database(name):
    """Send this thread's queries, and those of threads that start later, to the database `name`."""
    database = settings.DATABASES["default"]
    previous_name = database["NAME"]
    connection.close()
    database["NAME"] = name
    try:
        yield
    finally:
        connection.close()
        database["NAME"] = previous_name
