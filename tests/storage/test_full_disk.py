"""The store on a real file system that runs full."""

import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from scenebox import Unavailable
from tests.support import needs
from tests.support.images import streamed, write_images, write_text
from tests.support.server import SCENEBOX, Server
from tests.support.waiting import wait_until


@pytest.mark.long
def test_a_full_store_fails_jobs_with_the_reason_and_leaves_nothing_half_written(tmp_path):
    if subprocess.run([needs.program("unshare"), "--mount", "true"], capture_output=True).returncode:
        needs.missing("only root with CAP_SYS_ADMIN can mount a small file system")
    (store := tmp_path / "store").mkdir()
    # The server gets a mount namespace of its own, so that the mount ends with it.
    mount = f'mount -t tmpfs -o size=4m none {shlex.quote(str(store))} && exec "$@"'
    command = [needs.program("unshare"), "--mount", "sh", "-c", mount, "-", *SCENEBOX]
    write_images(tmp_path / "images", 300)
    with Server(tmp_path / "data", command=command, SCENEBOX_STORE=str(store)) as server:
        sec, inside = server.client(), Path(f"/proc/{server.process.pid}/root{store}")
        sec.index(tmp_path / "images", set_id="all")
        sec.commit_set("all")
        with (inside / "ballast").open("wb", buffering=0) as ballast:
            with suppress(OSError):
                while ballast.write(bytes(2**16)):
                    pass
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
