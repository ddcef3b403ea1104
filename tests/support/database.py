"""The PostgreSQL server that each test process has to itself, and its two databases."""

from contextlib import contextmanager

from django.conf import settings
from django.core.management import call_command
from django.db import connection

from scenebox_web.data_dir import DataDir, write_private
from scenebox_web.embedded.postgres import running_postgres

SERVER_DATABASE = "postgres"
"""The in-process server uses this database. It has the name that `scenebox manage --data-dir` expects."""
TEST_DATABASE = "tests"
"""The `db` fixture uses this database. No worker watches it."""


@contextmanager
def running_database(folder):
    """Start the embedded PostgreSQL without fsync, migrate both databases, and yield the data directory."""
    data = DataDir(str(folder))
    data.create()
    write_private(data.secret_key, settings.SECRET_KEY)
    with running_postgres(data):
        settings.DATABASES["default"] |= {"HOST": data.read_state("database-socket"), "NAME": TEST_DATABASE}
        with use_database(SERVER_DATABASE), connection.cursor() as cursor:
            for name in ("fsync", "full_page_writes"):
                cursor.execute(f"ALTER SYSTEM SET {name} = off")
            cursor.execute("SELECT pg_reload_conf()")
            call_command("migrate", verbosity=0, skip_checks=True)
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
