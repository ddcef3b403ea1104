"""Backups and restores work across versions of PostgreSQL, or are refused before they write, naming the versions."""

import json
import subprocess
import zipfile
from pathlib import Path

import psycopg
import pytest

from scenebox import InvalidInput
from scenebox_web.data_dir import SOCKET_FOLDER, DataDir
from scenebox_web.embedded.postgres import get_bundled_program
from scenebox_web.maintenance import backup, dumps
from tests.support import needs
from tests.support.server import assert_one_line, run
from tests.support.services import Postgres

RELEASED_BACKUP = needs.CHECKOUT / "tests" / "stored" / "v1" / "backup.zip"
# The package that bundles PostgreSQL 18 also bundles 16, which does not know `transaction_timeout`.
POSTGRES_16 = Path(get_bundled_program("postgres")).parents[2] / "pginstall" / "bin"


@pytest.fixture(scope="module")
def old_postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres-16"), programs=POSTGRES_16) as running:
        yield running


def read_released_dump():
    with zipfile.ZipFile(RELEASED_BACKUP) as archive:
        return archive.read("database.dump")


def write_backup_with_dump(path, dump, **info):
    """Write a copy of the released backup that has another dump, and these entries in its backup.json."""
    with zipfile.ZipFile(RELEASED_BACKUP) as original, zipfile.ZipFile(path, "w") as copy:
        members = {name: original.read(name) for name in original.namelist()}
        members |= {"database.dump": dump, "backup.json": json.dumps(json.loads(members["backup.json"]) | info)}
        for name, content in members.items():
            copy.writestr(name, content)
    return path


def count_rows(postgres, database, table):
    with postgres.connect(database) as connection:
        return connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def assert_nothing_was_restored(postgres, database, data_dir):
    assert count_rows(postgres, database, "pg_stat_user_tables") == 0
    assert [path.name for path in data_dir.rglob("*") if path.is_file()] == ["lock"]


@pytest.mark.long
def test_a_backup_restores_into_an_older_server_which_can_be_backed_up_in_turn(old_postgres, tmp_path):
    database, url = old_postgres.new_database()
    done = run("restore", RELEASED_BACKUP, "--data-dir", tmp_path / "data", DATABASE_URL=url)
    assert done.returncode == 0, done.stderr
    expected = json.loads(RELEASED_BACKUP.with_name("expected.json").read_text())
    assert count_rows(old_postgres, database, "assets_asset") == len(expected["assets"])

    done = run("backup", tmp_path / "again.zip", "--data-dir", tmp_path / "data", DATABASE_URL=url)
    assert done.returncode == 0, done.stderr
    with zipfile.ZipFile(tmp_path / "again.zip") as archive:
        assert json.loads(archive.read("backup.json"))["pg_dump"] >= 18
        assert archive.read("database.dump").startswith(b"PGDMP")


@pytest.mark.slow
def test_a_dump_that_an_older_server_cannot_take_is_refused_before_anything_is_written(
    old_postgres, database, tmp_path
):
    address = f"host={database.read_state(SOCKET_FOLDER)} user=scenebox dbname="
    with psycopg.connect(address + "postgres", autocommit=True) as connection:
        connection.execute("CREATE DATABASE newer TEMPLATE template0")
    with psycopg.connect(address + "newer") as connection:
        connection.execute("CREATE TABLE a (n int); CREATE TABLE b (n int, m int GENERATED ALWAYS AS (n) VIRTUAL)")
    dump = subprocess.check_output([get_bundled_program("pg_dump"), "--format=custom", address + "newer"])
    name, url = old_postgres.new_database()
    path = write_backup_with_dump(tmp_path / "newer.zip", dump)
    done = run("restore", path, "--data-dir", tmp_path / "data", DATABASE_URL=url)
    assert_one_line(done, "made by pg_dump 18, and this PostgreSQL 16 server does not take its tables")
    assert_nothing_was_restored(old_postgres, name, tmp_path / "data")


@pytest.mark.slow
def test_a_dump_that_pg_restore_cannot_read_is_refused_before_anything_is_written(old_postgres, tmp_path):
    dump = bytearray(read_released_dump())
    dump[6] = 99  # This byte is the minor version of the archive's format.
    name, url = old_postgres.new_database()
    path = write_backup_with_dump(tmp_path / "future.zip", bytes(dump), pg_dump=99)
    done = run("restore", path, "--data-dir", tmp_path / "data", DATABASE_URL=url)
    assert_one_line(done, "Put the programs of PostgreSQL 99 on the PATH")
    assert_nothing_was_restored(old_postgres, name, tmp_path / "data")


@pytest.mark.slow
def test_a_dump_that_breaks_off_commits_nothing_to_an_older_server(old_postgres, tmp_path):
    name, url = old_postgres.new_database()
    path = write_backup_with_dump(tmp_path / "cut.zip", read_released_dump()[:-2_000])
    assert_one_line(run("restore", path, "--data-dir", tmp_path / "data", DATABASE_URL=url), "pg_restore failed")
    assert (tmp_path / "data" / "restoring").exists(), "The trial must pass, so that the real load is what fails."
    assert count_rows(old_postgres, name, "pg_stat_user_tables") == 0


def test_a_server_that_is_newer_than_pg_dump_is_refused_before_a_file_is_written(db, tmp_path, monkeypatch):
    assert dumps.get_server_version() == 18
    monkeypatch.setattr(dumps, "get_server_version", lambda: 99)
    with pytest.raises(InvalidInput, match="runs PostgreSQL 99, which pg_dump 18 cannot back up"):
        backup.write_backup(DataDir(str(tmp_path)), tmp_path / "backup.zip", with_store=True)
    assert list(tmp_path.iterdir()) == []
