"""The supervisor restarts what stops, and `scenebox serve` and `scenebox web` each keep a refresher running."""

import signal
import sys
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest

from scenebox import Unavailable
from scenebox.local_server import is_alive
from scenebox_web.embedded import processes
from scenebox_web.embedded.processes import ChildProcess, Supervisor
from tests.support.cluster import SECRET_KEY, Web
from tests.support.images import write_images
from tests.support.waiting import wait_until


class CrashingService:
    name, exit_code, starts = "crasher", 7, 0

    def start(self):
        self.starts += 1

    def stop(self):
        pass


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves only when the supervisor sleeps."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(processes, "time", clock)
    return clock


def test_a_required_service_that_keeps_stopping_ends_the_supervisor(clock):
    supervisor = Supervisor(required=[service := CrashingService()])
    with pytest.raises(Unavailable, match=r"crasher keeps stopping \(last exit code 7\)"):
        while clock.now < 60:
            supervisor.poll()
    assert service.starts == 6


def test_an_optional_service_is_restarted_for_ever_but_only_every_five_seconds(clock):
    supervisor = Supervisor(optional=[service := CrashingService()])
    while clock.now < 98:
        supervisor.poll()
    assert service.starts == 20


def test_a_child_hears_its_stop_signal_though_the_parent_ignores_it():
    previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        with ChildProcess(None, "sleeper", ["sleep", "60"], signal.SIGINT) as child:
            child.send_signal(signal.SIGINT)
            assert wait_until(lambda: child.exit_code, "the child to end", 10) == -signal.SIGINT
    finally:
        signal.signal(signal.SIGINT, previous)


def find_child(parent, command):
    """Return the live direct child that runs this `scenebox` subcommand, if there is one."""
    for child in psutil.Process(parent.pid).children():
        with suppress(psutil.Error):
            if command in child.cmdline() and is_alive(child):
                return child
    return None


def test_serve_restarts_its_refresher_and_leaves_the_web_server_alone(real_server):
    web_server = find_child(real_server.process, "web")
    refresher = wait_until(lambda: find_child(real_server.process, "refresher"), "the refresher")
    refresher.kill()
    wait_until(lambda: find_child(real_server.process, "refresher") not in (None, refresher), "another refresher")
    assert is_alive(web_server)


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux signals a child when its parent dies")
def test_web_brings_a_refresher_that_is_restarted_and_ends_with_it(postgres, tmp_path):
    web = Web(tmp_path / "web", {"DATABASE_URL": postgres.new_database()[1], "SCENEBOX_SECRET_KEY": SECRET_KEY})
    with web:
        refresher = wait_until(lambda: find_child(web.process, "refresher"), "the refresher", 120)
        refresher.kill()
        wait_until(web.is_healthy, "the web server")
        web.token = (web.folder / "data" / "admin-token").read_text()
        web.client().add_source(write_images(tmp_path / "photos", 1)[0].parent)
        web.client().add_assets([{"uri": tmp_path / "photos" / f"{n}.jpg"} for n in range(3_000)], probe=False)
        wait_until(lambda: any(web.folder.glob("data/cache/*/*.segment")), "the second refresher's cache")
        tree = psutil.Process(web.process.pid).children(recursive=True)
        web.process.terminate()
        assert (web.process.wait(30), list(filter(is_alive, tree))) == (0, [])
    assert "The refresher stopped with code -9; starting it again." in [line["message"] for line in web.lines()]

    with web:
        wait_until(web.is_healthy, "the web server", 120)
        assert find_child(web.process, "refresher")
        tree = psutil.Process(web.process.pid).children(recursive=True)
        web.process.kill()
        wait_until(lambda: not any(map(is_alive, tree)), "the orphans to end", 15)
