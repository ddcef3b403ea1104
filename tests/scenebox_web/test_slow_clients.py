"""Clients that read or send slowly hold nothing that other requests need."""

import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
import urllib3

from curation.core.slots import Slots
from scenebox_web.slow_clients import SLOTS
from tests.support.images import picture
from tests.support.waiting import free_port, is_listening, wait_until

MANY = 4 * SLOTS
"""However the two web processes share these, one gets more than it has slots."""
LARGE = 12 * 2**20
"""This is more than the buffers of both sockets hold."""


def send_head(cleanup, url, method="GET", **headers):
    """Send a request's head on a socket that buffers little, and return the socket."""
    address = urlsplit(url)
    connection = cleanup.enter_context(socket.socket())
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4_096)
    connection.settimeout(30)
    connection.connect((address.hostname, address.port))
    lines = [f"{method} {address.path}?{address.query} HTTP/1.1", f"Host: {address.netloc}"]
    lines += [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    connection.sendall("\r\n".join([*lines, "", ""]).encode())
    return connection


def read_answer(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**20)
    with connection.makefile("rb") as file:
        status, length = int(file.readline().split()[1]), 0
        while line := file.readline().strip().lower():
            length = int(line.split()[1]) if line.startswith(b"content-length") else length
        return status, file.read(length)


def wait_for_answers_to_begin(connections):
    assert all(connection.recv(1, socket.MSG_PEEK) for connection in connections)


def test_pages_answer_beside_paused_downloads_and_uploads_which_then_go_on(real_server, real_sec, tmp_path):
    content = os.urandom(LARGE)
    picture(0).save(tmp_path / "a.jpg")
    with (tmp_path / "a.jpg").open("ab") as file:
        file.write(content)
    real_sec.index(tmp_path, set_id="all")
    [shard] = real_sec.get_streamable_set("all", compression="none").shard_urls()
    [asset] = real_sec.assets_in_set("all")
    project, browser = f"{real_server.url}/projects/{real_sec.project}", real_server.browser()
    uploads = f"{real_server.url}/api/v1/projects/{real_sec.project}/uploads/?name=a.csv"
    sender = {"Authorization": f"Bearer {real_server.token}", "Content_Type": "application/octet-stream"}

    with ExitStack() as cleanup:
        downloads = [send_head(cleanup, shard) for _ in range(MANY)]
        part = send_head(cleanup, shard, Range="bytes=1000-")
        cookie = f"scenebox_session={browser.cookies['scenebox_session']}"
        shown = send_head(cleanup, f"{project}/assets/{asset}/picture", Cookie=cookie)
        wait_for_answers_to_begin([*downloads, part, shown])
        senders = [
            send_head(cleanup, uploads, "POST", Content_Length=size, **sender) for size in [2**20, 10] * (MANY // 2)
        ]
        keyed = sender | {"Content_Type": "application/json", "Content_Length": 2**20}
        sets = uploads.replace("uploads/?name=a.csv", "sets/")
        senders += [send_head(cleanup, sets, "POST", Idempotency_Key=f"key-{n}", **keyed) for n in range(MANY)]
        for connection in senders:
            connection.sendall(b"a")

        for _ in range(8):  # Each has a connection of its own, so both processes get some.
            assert urllib3.request("GET", f"{real_server.url}/healthz", timeout=20, retries=False).status == 200
        assert browser.get(f"{project}/", timeout=20).status_code == 200
        assert real_server.api("GET", f"projects/{real_sec.project}/sets/", timeout=20).status == 200

        status, whole = read_answer(downloads[0])
        assert status == 200 and content in whole
        assert read_answer(part) == (206, whole[1000:])
        assert read_answer(shown) == (200, (tmp_path / "a.jpg").read_bytes())
        senders[0].sendall(content[: 2**20 - 1])
        status, answer = read_answer(senders[0])
        assert status < 300
        assert real_server.stored(json.loads(answer)["upload"]).read_bytes() == b"a" + content[: 2**20 - 1]


def test_a_strangers_large_body_is_refused_before_it_is_sent(real_server):
    with ExitStack() as cleanup:
        url = f"{real_server.url}/api/v1/projects/default/uploads/?name=a.csv"
        assert read_answer(send_head(cleanup, url, "POST", Content_Length=2**30))[0] == 401


def test_one_caller_leaves_slots_for_others_and_waiting_requests_keep_their_order():
    slots, order = Slots(3, per_caller=2), []
    held = [slots.acquire("busy"), slots.acquire("busy")]

    def queue_up(caller, waiting):
        threading.Thread(target=lambda: (slots.acquire(caller), order.append(caller)), daemon=True).start()
        wait_until(lambda: len(slots._waiting) == waiting, "the request to wait")

    queue_up("busy", 1)
    other = slots.acquire("other")
    queue_up("first", 2)
    queue_up("second", 3)
    for number, (caller, database) in enumerate([("other", other), ("busy", held[0]), ("busy", held[1])], 1):
        slots.release(caller, database)
        wait_until(lambda number=number: len(order) == number, "the slot to pass on")
    assert order == ["first", "busy", "second"]


SMALL_SERVER = """
from scenebox_web import slow_clients

class Worker(slow_clients.Worker):
    spare_threads, patience_seconds = 2, 0.2

def application(environ, start_response):
    size = int(environ["QUERY_STRING"])
    start_response("200 OK", [("Content-Length", str(size))])
    return [bytes(size)]
"""


@pytest.fixture
def small_server(tmp_path):
    """Run our worker with eight threads, and return the URL that answers with as many bytes as follow it."""
    (tmp_path / "small.py").write_text(SMALL_SERVER)
    port = free_port()
    options = (
        f"--bind 127.0.0.1:{port} --threads 8 --worker-class small.Worker --no-control-socket --graceful-timeout 1"
    )
    command = [sys.executable, "-m", "gunicorn", *options.split(), "--pythonpath", str(tmp_path), "small:application"]
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: is_listening(port), "gunicorn")
            yield f"http://127.0.0.1:{port}/?"
        finally:
            process.terminate()


@pytest.mark.long
def test_the_oldest_transfers_are_cut_off_when_the_threads_run_out(small_server):
    with ExitStack() as cleanup:
        paused = []
        for _ in range(12):
            paused.append(send_head(cleanup, f"{small_server}{LARGE}"))
            wait_for_answers_to_begin(paused[-1:])
        assert urllib3.request("GET", f"{small_server}2", timeout=20, retries=False).data == bytes(2)
        assert len(read_answer(paused[0])[1]) < LARGE == len(read_answer(paused[-1])[1])


@pytest.mark.long
def test_clients_that_do_not_close_after_their_answer_do_not_stop_the_main_loop(small_server):
    """gunicorn waits two seconds for each. In its main loop, these would keep the last request waiting for 40."""
    with ExitStack() as cleanup, ThreadPoolExecutor(20) as pool:
        wait_for_answers_to_begin(
            pool.map(lambda _: send_head(cleanup, f"{small_server}2", Connection="close"), range(20))
        )
        assert urllib3.request("GET", f"{small_server}2", timeout=15, retries=False).status == 200
