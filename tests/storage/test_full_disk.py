"""The store and the database on a disk that runs full."""

import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from curation.core.sql import execute
from scenebox import Unavailable
from tests.support import needs
from tests.support.callers import call, user, with_token
from tests.support.images import streamed, write_images, write_text
from tests.support.server import SCENEBOX, Server
from tests.support.waiting import wait_until


def on_small_disk(folder, size):
    """Return the `scenebox` command with a small file system at `folder`, in a mount namespace that ends with it."""
    if subprocess.run([needs.program("unshare"), "--mount", "true"], capture_output=True).returncode:
        needs.missing("only root with CAP_SYS_ADMIN can mount a small file system")
    folder.mkdir()
    mount = f'mount -t tmpfs -o size={size} none {shlex.quote(str(folder))} && exec "$@"'
    return [needs.program("unshare"), "--mount", "sh", "-c", mount, "-", *SCENEBOX]


def fill(ballast):
    with suppress(OSError):
        while ballast.write(bytes(2**16)):
            pass


def test_a_database_that_reports_a_full_disk_is_not_said_to_be_away(project):
    execute(
        """
        CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
        CREATE TRIGGER fail BEFORE INSERT ON sets_assetset EXECUTE FUNCTION fail()
        """
    )
    status, error = call(with_token(user(project, "curator")), "post", "/api/v1/projects/local/sets/", {"name": "a"})
    assert status == 503 and error["message"].startswith("The database's disk is full")


@pytest.mark.long
def test_a_full_data_directory_is_named_and_the_server_goes_on_once_there_is_room(tmp_path):
    write_images(tmp_path / "images", 3)
    with Server(tmp_path / "data", command=on_small_disk(tmp_path / "data", "300m")) as server:
        server.data_dir = Path(f"/proc/{server.process.pid}/root{server.data_dir}")
        sec = server.client()
        sec.index(tmp_path / "images", set_id="all")
        records = [{"uri": f"{tmp_path}/images/x{number}.jpg", "metadata": {"n": number}} for number in range(2_000)]
        with (server.data_dir / "ballast").open("wb", buffering=0) as ballast:
            fill(ballast)
        with pytest.raises(Unavailable, match=r"The (database's|server's) disk is full"):
            sec.add_assets(records, probe=False)
        assert (sec.count(), len(sec.assets_in_set("all"))) == (3, 3)
        (server.data_dir / "ballast").unlink()
        sec.add_assets(records, probe=False)
        assert sec.count() == 2_003 and "SIGBUS" not in server.output


@pytest.mark.long
def test_a_full_store_fails_jobs_with_the_reason_and_leaves_nothing_half_written(tmp_path):
    command = on_small_disk(store := tmp_path / "store", "4m")
    write_images(tmp_path / "images", 300)
    with Server(tmp_path / "data", command=command, SCENEBOX_STORE=str(store)) as server:
        sec, inside = server.client(), Path(f"/proc/{server.process.pid}/root{store}")
        sec.index(tmp_path / "images", set_id="all")
        sec.commit_set("all")
        with (inside / "ballast").open("wb", buffering=0) as ballast:
            fill(ballast)
            with pytest.raises(Unavailable, match="No space left"):
                sec.import_metadata(write_text(tmp_path / "a.csv", "file,a\n0000.jpg,1\n"))
            ballast.truncate(ballast.tell() - 900_000)
        streamable_set = sec.get_streamable_set("all", compression="none")
        media = set(inside.rglob("*.tar"))
        with pytest.raises(Unavailable, match="No space left"):
            streamable_set.shard_urls()
        wait_until(lambda: not list(inside.rglob(".partial-*")), "the other chunks to end")
        some = set(inside.rglob("*.tar"))

        (inside / "ballast").unlink()
        [job] = server.jobs(sec, "pack")
        assert server.api("POST", f"projects/default/jobs/{job['id']}/retry/").status == 202
        assert (len(streamed(streamable_set)), len(streamable_set.shard_urls())) == (300, 8)
        assert set() < media < some < set(inside.rglob("*.tar"))
