"""No server stops a training that has a run."""

import socket
import subprocess
import sys
import warnings

import pytest

from scenebox import NotFound, PermissionDenied, SceneBoxWarning
from scenebox.clients import SceneEngineClient, outbox
from tests.support.gate import Gate

HANGING = """
import multiprocessing, sys
from scenebox.clients import SceneEngineClient, outbox
from scenebox.loader import StreamableSet

outbox._FIRST_WAIT_SECONDS = outbox._EXIT_WAIT_SECONDS = 0.05
outbox._REQUEST_TIMEOUT_SECONDS = 3600
url, path, key = sys.argv[1:]
run = SceneEngineClient("token", url).start_run("r")

def train(stream):
    print(sum(len(images) for images, _, _ in stream.batches(4, run=run)), flush=True)

rank = multiprocessing.get_context("fork").Process(target=train, args=[StreamableSet.from_manifest(path, key)])
rank.start()
rank.join()
sys.exit(rank.exitcode)
"""


@pytest.mark.slow
def test_what_an_absent_server_missed_is_said_once_and_recorded_when_it_is_back(sec, server, train):
    with Gate(server.url) as gate:
        gate.is_away = True
        with pytest.warns(SceneBoxWarning, match="will be recorded when the server answers") as caught:
            run = SceneEngineClient(server.token, gate.url, sec.project).start_run("r", url="u")
            assert len(list(train.batches(3, run=run))) == 2
            assert not run.wait_until_recorded(timeout=0.05)
        assert (len(caught), sec.runs()) == (1, [])
        gate.is_away = False
        assert run.wait_until_recorded()
    assert [(each["url"], each["versions"]) for each in sec.runs()] == [("u", ["train@v1"])]


@pytest.mark.slow
def test_a_server_that_never_answers_holds_up_neither_a_forked_rank_nor_the_exit(sec, train, tmp_path):
    train.save_manifest(tmp_path / "saved")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        arguments = [f"127.0.0.1:{silent.getsockname()[1]}", tmp_path / "saved", sec.public_key()]
        ended = subprocess.run([sys.executable, "-c", HANGING, *arguments], capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stdout) == (0, "6\n"), ended.stderr
    assert "ends before SceneBox has confirmed the loader of train@v1 in the run “r”." in ended.stderr
    assert "ends before SceneBox has confirmed the start of the run “r”." in ended.stderr


def test_a_refusal_is_raised_by_start_run_and_only_said_by_a_loader(sec, server, train, monkeypatch, capsys):
    monkeypatch.setattr(outbox, "_FIRST_WAIT_SECONDS", 60)
    with pytest.raises(PermissionDenied):
        server.client(sec.project, token="wrong").start_run("r")
    with pytest.raises(NotFound):
        server.client("nowhere").start_run("r")

    run = sec.start_run("r")
    with monkeypatch.context() as patch, warnings.catch_warnings():
        patch.setattr("curation.runs.services.MAX_LOADERS_PER_RUN", 0)
        warnings.simplefilter("error", SceneBoxWarning)
        assert len(list(train.batches(6, run=run))) == 1
    assert "the loader of train@v1 in the run “r” is not recorded. A run may have 0" in capsys.readouterr().err
    assert (run.wait_until_recorded(), sec.runs()[0]["loaders"]) == (False, [])
    train.batches(6, run=run)
    assert run.wait_until_recorded()
