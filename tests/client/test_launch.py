import os
import signal
import socket
import subprocess
import sys
import webbrowser
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

import scenebox
from scenebox import local_server
from tests.support.database import with_migrated_database
from tests.support.images import write_image
from tests.support.waiting import free_port

INTERRUPTED_KERNEL = """
import os, signal, sys, scenebox
print(scenebox.launch(sys.argv[1], port=int(sys.argv[2])).report.added, flush=True)
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.killpg(0, signal.SIGINT)
"""


@pytest.fixture
def data_dir(tmp_path, monkeypatch):
    """Return the data directory that `launch` takes by default, and stop whatever runs on it afterwards."""
    for name in ("CELERY_BROKER_URL", "DJANGO_SETTINGS_MODULE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SCENEBOX_DATA_DIR", str(folder := tmp_path / "data dir"))
    yield folder
    if server := local_server.find_server(folder):
        server.stop()


@pytest.mark.slow
def test_a_running_server_is_found(real_server, tmp_path):
    folder = write_image(tmp_path / "images/a.jpg").parent
    sec = scenebox.launch(folder, data_dir=real_server.data_dir, project="launched")
    assert (sec.report.added, sec.count(), sec.url()) == (1, 1, f"{real_server.url}/projects/launched/")
    assert scenebox.launch(real_server.data_dir, project="launched").count() == 1
    assert real_server.token not in repr(sec) + sec._repr_html_()
    with pytest.raises(scenebox.Conflict, match="is running at"):
        scenebox.launch(data_dir=real_server.data_dir, port=free_port())


@pytest.mark.long
def test_the_grid_is_opened_signed_in(real_server, monkeypatch, capsys):
    sec = scenebox.launch(data_dir=real_server.data_dir)
    monkeypatch.setattr(webbrowser, "open", lambda link: False)
    sec.open("asset.width > 1")
    assert requests.get(capsys.readouterr().out.split()[-1]).url == sec.url("asset.width > 1")


def test_a_sign_in_link_leads_to_no_other_site(server):
    link = server.manage("sign_in_link", "--url", server.url).strip()
    assert requests.get(f"{link}?next=//127.0.0.1:9/", allow_redirects=False).headers["Location"] in ("/", "/welcome/")


def test_bad_arguments_start_nothing(data_dir, tmp_path):
    with pytest.raises(scenebox.NotFound, match="no folder"):
        scenebox.launch(tmp_path / "misspelt")
    with pytest.raises(scenebox.InvalidInput, match="port"):
        scenebox.launch(port=70_000)
    assert not data_dir.exists()


@pytest.mark.long
def test_a_failed_start_gives_its_reason(data_dir):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(scenebox.Unavailable, match="already in use"):
        scenebox.launch(port=taken.getsockname()[1])


@pytest.mark.long
def test_the_server_outlives_an_interrupted_kernel_and_is_shared_and_stopped(data_dir, tmp_path, monkeypatch):
    with_migrated_database(data_dir)
    folder = write_image(tmp_path / "images/a.jpg").parent
    command = [sys.executable, "-c", INTERRUPTED_KERNEL, folder, str(free_port())]
    kernel = subprocess.run(command, stdout=subprocess.PIPE, start_new_session=True, timeout=200)
    assert (kernel.returncode, kernel.stdout) == (-signal.SIGINT, b"1\n")
    first = local_server.find_server(data_dir)
    sec = scenebox.launch(folder)
    assert (sec.report.unchanged, local_server.find_server(data_dir)) == (1, first)
    assert os.stat(data_dir / "server.log").st_mode & 0o77 == 0
    processes = [first.process, *first.process.children(recursive=True)]
    sec.stop()
    sec.stop()
    assert not any(map(local_server.is_alive, processes))

    # Two notebooks start it at once, while the usual port is taken.
    with socket.create_server(("127.0.0.1", 0)) as taken, ThreadPoolExecutor() as pool:
        monkeypatch.setattr(local_server, "DEFAULT_URL", f"http://127.0.0.1:{taken.getsockname()[1]}")
        one, other = pool.map(lambda _: scenebox.launch(), range(2))
    assert (one.url(), one.count()) == (other.url(), 1)
