"""`scenebox serve` starts anywhere, and leaves nothing behind."""

import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
import urllib3

from scenebox.local_server import is_alive
from tests.support.images import streamed, write_images
from tests.support.needs import CHECKOUT
from tests.support.server import SCENEBOX, Server, assert_one_line, run, server_environment
from tests.support.waiting import free_port, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(real_server):
    return real_server


def test_first_start_prints_a_link_and_keeps_secrets_private(server):
    assert urllib3.request("GET", f"{server.url}/healthz").status == 200
    assert urllib3.request("GET", f"{server.url}/healthz", headers={"Host": "rebound.example"}).status == 400
    for name in ("admin-token", "secret-key"):
        assert stat.S_IMODE((server.data_dir / name).stat().st_mode) == 0o600
    listening = {c.laddr.port for p in server.descendants() if is_alive(p) for c in _get_listeners(p)}
    assert listening == {server.port}


def test_a_chunked_body_is_not_taken_for_an_empty_one(server, sec):
    options = {"body": iter([b'{"query": "a = 1"}']), "headers": {"Content-Type": "application/json"}}
    assert server.api("POST", f"projects/{sec.project}/count/", **options).status == 400


@pytest.mark.long
def test_a_copy_of_a_running_data_directory_leaves_the_original_alone(server, tmp_path):
    for name in ("processes.json", "database-socket"):
        shutil.copy(server.data_dir / name, tmp_path)
    with Server(tmp_path):
        assert urllib3.request("GET", f"{server.url}/healthz").status == 200
    assert "stopped with code" not in server.output
    assert server.socket_folder.exists()


def test_only_the_worker_listens_to_the_queue(server, sec, tmp_path):
    sec.index(tmp_path)
    script = (
        "from curation.core.sql import fetch_all;"
        "print(len(fetch_all(\"SELECT pid FROM pg_stat_activity WHERE starts_with(query, 'LISTEN')\")))"
    )
    assert server.manage("shell", "--no-imports", "-c", script) == "1\n"


def _get_listeners(process):
    try:
        return [connection for connection in process.net_connections("tcp") if connection.status == "LISTEN"]
    except psutil.Error:  # A database backend may end while it is being looked at.
        return []


def test_what_stands_in_the_way_is_said_in_one_line(server, tmp_path):
    assert_one_line(run("serve", "--data-dir", server.data_dir, "--port", free_port()), "is in use by process")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert_one_line(run("serve", "--data-dir", tmp_path / "a", "--port", taken.getsockname()[1]), "already in use")
    assert_one_line(run("serve", tmp_path / "nothing", "--data-dir", tmp_path / "a"), "no folder")
    assert_one_line(run("serve", "--data-dir", __file__), "as the data directory")
    assert_one_line(run("worker", "--data-dir", tmp_path / "b"), "SCENEBOX_SECRET_KEY")
    assert_one_line(run("web", "--port", 0, "--data-dir", tmp_path / "b", SCENEBOX_URL_TTL="1h"), "SCENEBOX_URL_TTL")
    (tmp_path / "old" / "database").mkdir(parents=True)
    (tmp_path / "old" / "database" / "PG_VERSION").write_text("16")
    assert_one_line(run("serve", "--data-dir", tmp_path / "old", "--port", 0), "made by PostgreSQL 16")


def test_the_index_command_reports_and_sets_its_exit_code(server, sec, tmp_path):
    write_images(tmp_path, 2)
    (tmp_path / "\x1b[31m.jpg").touch()
    options = ["--url", server.url, "--data-dir", server.data_dir, "--project", sec.project]
    process = run("index", tmp_path, *options)
    assert (process.returncode, process.stderr) == (0, "  \\x1b[31m.jpg: The file is empty.\n")
    assert "2 added" in process.stdout
    assert run("index", tmp_path, "--strict", *options).returncode == 3
    assert_one_line(run("index", tmp_path, "--url", "127.0.0.1:9", "--token", "t"), "Cannot reach")


@pytest.mark.long
def test_it_stops_whole_and_comes_back_with_its_data_however_it_is_stopped(tmp_path):
    write_images(tmp_path / "my photos", 3)
    server = Server(tmp_path / "the 'data', dir", tmp_path / "my photos")
    count_assets = ["shell", "--no-imports", "-c", "from curation.assets.models import *; print(Asset.objects.count())"]
    manage = [sys.executable, CHECKOUT / "manage.py", "--data-dir", server.data_dir, *count_assets]
    for stop_signal in (signal.SIGKILL, signal.SIGINT, signal.SIGTERM):
        with server:
            assert len(streamed(server.client().get_streamable_set(query=""))) == 3
            assert subprocess.check_output(manage, env=server_environment()) == b"3\n"
            descendants, socket_folder = server.descendants(), server.socket_folder
            server.process.send_signal(stop_signal)
            code = server.process.wait()
        if stop_signal == signal.SIGKILL:
            wait_until(lambda descendants=descendants: not any(map(is_alive, descendants)), "the orphans to end", 15)
        else:
            assert (code, list(filter(is_alive, descendants)), socket_folder.exists()) == (0, [], False)
            assert "Traceback" not in server.output
    assert subprocess.check_output(manage, env=server_environment()) == b"3\n"


@pytest.mark.long
def test_a_job_finishes_exactly_though_every_process_is_killed_in_turn(tmp_path):
    write_images(tmp_path / "images", 6_000, (8, 8))
    server = Server(tmp_path / "data", SCENEBOX_LEASE_SECONDS="2", SCENEBOX_WORKER_PROCESSES="1")

    def kill(is_target, processes=None):
        for process in processes or server.descendants():
            with suppress(psutil.Error):  # A database backend may end by itself meanwhile.
                if is_target(process):
                    process.kill()

    with server, ThreadPoolExecutor(1) as pool:
        sec = server.client()
        indexing = pool.submit(server.client().index, tmp_path / "images")
        wait_until(sec.count, "the first chunk")
        kill(lambda process: "--prepared" in process.cmdline())
        before = sec.count()
        assert before < 6_000
        wait_until(lambda: sec.count() > before, "the next worker")
        kill(lambda process: process.name() == "postgres" and process.ppid() == server.process.pid)
        wait_until(lambda: "database stopped" in server.output, "the restart")
        everything = server.descendants()
        server.process.kill()
        kill(is_alive, everything)
        server.process.wait()
        server.start()
        report = indexing.result()
        assert (report.added, report.unchanged, sec.count()) == (6_000, 0, 6_000)


@pytest.mark.long
@pytest.mark.skipif(os.geteuid() != 0, reason="all other tests run as an ordinary user already")
def test_it_runs_as_an_ordinary_user(tmp_path):
    # The capability only lets this user read the checkout and Python, wherever root keeps them.
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search", "--securebits=+no_setuid_fixup"]
    command = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", *reading, *SCENEBOX]
    os.chown(tmp_path, 65534, 65534)
    with Server(tmp_path / "data", "--demo", command=command, HOME=str(tmp_path)) as server:
        assert server.client().count('scene = "backyard" and object(label = "bear" and pose = "sitting")') > 0
        is_of_drive = ["sequence" in asset["metadata"]["asset"] for asset in server.client().search("")]
        assert any(is_of_drive) and is_of_drive == sorted(is_of_drive)
        users = set()
        for process in server.descendants():
            with suppress(psutil.NoSuchProcess):  # A database backend may end by itself meanwhile.
                users.add(process.uids().real)
        assert users == {65534}
