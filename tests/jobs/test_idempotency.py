"""A write that the client repeats is carried out once."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3
from django.db import OperationalError
from django.db.backends.base.base import BaseDatabaseWrapper

from curation.assets.models import TemporaryFile
from curation.jobs.models import IdempotencyKey
from scenebox import Unavailable
from scenebox.clients import SceneEngineClient, transport
from tests.support.callers import user, with_token
from tests.support.images import write_images, write_text
from tests.support.waiting import free_port

SETS = "/api/v1/projects/local/sets/"


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(transport, "_PAUSES_BETWEEN_ATTEMPTS", (0.01,) * 3)


def post(client, key, url=SETS, **body):
    return client.post(url, body, content_type="application/json", headers={"Idempotency-Key": key})


def test_a_key_belongs_to_one_request_of_one_token(project):
    curator = user(project, "curator")
    client = with_token(curator)
    first, again = (post(client, "key", name="a secret", query="") for _ in range(2))
    assert first.status_code == 201 and (again.status_code, again.json()) == (201, first.json())
    assert again.get("SceneBox-Change") == first.get("SceneBox-Change")
    assert "secret" not in str(list(IdempotencyKey.objects.values()))
    assert "another request" in post(client, "key", name="other", query="").json()["error"]["message"]
    assert post(with_token(curator), "key", name="a secret", query="").status_code == 409
    assert [post(client, key, name="other", query="").status_code for key in ("", "k" * 256)] == [400, 400]
    curator.api_tokens.update(revoked=True)
    assert post(client, "key", name="a secret", query="").status_code == 401
    assert project.sets.count() == 1


def test_refusals_and_queries_are_not_remembered(project):
    viewer = user(project, "viewer")
    client = with_token(viewer)
    assert post(client, "count", "/api/v1/projects/local/count/", query="").status_code == 200
    assert post(client, "key", name="cars", query="").status_code == 403
    assert not IdempotencyKey.objects.exists()
    project.memberships.filter(user=viewer).update(role="curator")
    assert post(client, "key", name="cars", query="").status_code == 201


def test_equal_requests_that_arrive_together_write_once(server, sec):
    def send(_):
        options = {"json": {"name": "cars", "query": ""}, "headers": {"Idempotency-Key": sec.project}}
        return server.api("POST", f"projects/{sec.project}/sets/", **options).status

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(send, range(4))) == [201] * 4


@pytest.mark.slow
@pytest.mark.parametrize("has_committed", [False, True])
def test_an_import_runs_once_if_the_database_is_lost_at_the_commit(server, sec, tmp_path, monkeypatch, has_committed):
    sec.index(write_images(tmp_path / "images", 1)[0].parent)
    commit, create, doomed = BaseDatabaseWrapper.commit, IdempotencyKey.objects.create, []

    def note_thread(**fields):
        doomed.append(None if doomed else threading.get_ident())
        return create(**fields)

    def commit_and_die(database):
        if doomed != [threading.get_ident()]:
            return commit(database)
        if has_committed:
            commit(database)
        doomed.append(None)
        return database.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")

    monkeypatch.setattr(IdempotencyKey.objects, "create", note_thread)
    monkeypatch.setattr(BaseDatabaseWrapper, "commit", commit_and_die)
    report = sec.import_metadata(write_text(tmp_path / "table.csv", "file,weather\n0000.jpg,rain\n"))
    assert len(doomed) == (2 if has_committed else 3)
    assert (report.updated, len(server.jobs(sec, "import_metadata"))) == (1, 1)


def test_an_upload_is_sent_again_whole_for_as_long_as_the_database_is_away(sec, tmp_path, monkeypatch):
    save, failures = TemporaryFile.save, []

    def save_once_it_is_back(upload):
        if failures:
            raise failures.pop()
        save(upload)

    monkeypatch.setattr(TemporaryFile, "save", save_once_it_is_back)
    failures += [OperationalError("The database is starting up.")] * 5
    assert sec.add_files(write_images(tmp_path / "images", 2)).added == 2 and not failures
    failures += [OperationalError("The database is starting up.")] * 5
    assert sec.import_metadata(write_text(tmp_path / "table.csv", "file,weather\n0000.jpg,rain\n")).updated == 1
    assert sum(entry["sentence"].startswith("admin uploaded") for entry in sec.audit_log()) == 2 and not failures


def test_an_annotation_is_added_once_if_the_response_is_lost(sec, tmp_path, monkeypatch):
    sec.index(write_images(tmp_path / "images", 1)[0].parent)
    [asset] = sec.search("")
    request, losses = urllib3.PoolManager.request, [urllib3.exceptions.ProtocolError("Connection aborted.")] * 5

    def lose_response(*arguments, **options):
        response = request(*arguments, **options)
        if losses:
            raise losses.pop()
        return response

    monkeypatch.setattr(urllib3.PoolManager, "request", lose_response)
    added = sec.add_annotation(asset["id"], {"type": "box", "label": "car", "bbox": [1, 1, 9, 9]})
    assert [each["annotations"] for each in sec.search("")] == [[added]]


def test_the_client_says_whether_a_write_may_have_been_carried_out(monkeypatch):
    monkeypatch.setattr(transport, "_MAX_SECONDS_IN_DOUBT", 0)
    with pytest.raises(Unavailable, match="Cannot reach") as refused:
        SceneEngineClient("token", f"http://127.0.0.1:{free_port()}", "default").create_set("cars", query="")
    assert "may have been" not in str(refused.value)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = SceneEngineClient("token", f"http://127.0.0.1:{listener.getsockname()[1]}", "default")

        def die_during_request():
            with listener, listener.accept()[0] as connection:
                connection.recv(2**16)

        threading.Thread(target=die_during_request).start()
        with pytest.raises(Unavailable, match="may have been carried out"):
            client.create_set("cars", query="")
