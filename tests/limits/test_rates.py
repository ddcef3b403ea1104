"""A user who asks for too much gets a 429, which the client waits out, and nobody else notices."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psycopg
import pytest

from curation.jobs.services import cancel_job
from curation.limits import rates
from curation.limits.models import SlowRequests
from scenebox import RateLimited
from scenebox.clients import transport
from tests.support.callers import signed_in, user, with_token
from tests.support.server import Server
from tests.support.waiting import wait_until

API = "/api/v1/projects/local"


@pytest.fixture
def slot(monkeypatch):
    """Give the test client's requests a slot, which they have held for as long as the test says."""
    held = SimpleNamespace(seconds=0)
    monkeypatch.setattr(rates, "get_slot", lambda: held)
    return held


def post(client, path, **body):
    return client.post(f"{API}/{path}/", body, content_type="application/json")


def test_a_user_with_too_many_unfinished_jobs_waits_and_others_do_not(project, settings):
    settings.SCENEBOX_JOBS_PER_USER = 2
    busy, other = user(project, "curator"), user(project, "curator")
    token = with_token(busy)
    assert [post(token, "enrich", query=f'asset.name = "{name}"').status_code for name in "ab"] == [202, 202]
    refused = post(token, "enrich")
    assert (refused.status_code, refused["Retry-After"], project.jobs.count()) == (429, "2", 2)
    assert refused.json()["error"]["code"] == "rate_limited" and "2 unfinished jobs" in refused.text
    on_page = signed_in(busy).post("/projects/local/export/", {"all": 1, "format": "coco"}, headers={"HX-Request": "1"})
    assert (on_page.status_code, on_page["Retry-After"]) == (429, "2")
    assert post(token, "count", query="").status_code == 200
    assert post(with_token(other), "enrich", force=True).status_code == 202
    cancel_job(project.jobs.filter(created_by=busy).first())
    assert post(token, "enrich").status_code == 202


def test_only_a_users_slow_routes_are_refused_and_only_past_the_limit(project, slot):
    busy = user(project, "viewer")
    token, browser = with_token(busy), signed_in(busy)
    slot.seconds = 0.9
    post(token, "count", query="")
    assert not SlowRequests.objects.exists()
    slot.seconds = 400  # At 480 seconds a minute, each is paid off after 50.
    assert browser.get("/projects/local/facets/").status_code == 200
    assert [post(token, "count", query="").status_code for _ in range(3)] == [200, 200, 429]
    refused = browser.get("/projects/local/facets/")
    assert (refused.status_code, refused["Retry-After"]) == (429, "30") and "Try again in 30 s" in refused.text
    slot.seconds = 0
    assert token.get(f"{API}/sets/").status_code == browser.get("/projects/local/").status_code == 200
    assert post(with_token(user(project, "viewer")), "count", query="").status_code == 200


def test_ranks_that_start_together_are_never_charged(project, slot):
    slot.seconds = 5_000
    token = with_token(user(project, "viewer"), read_only=True)
    assert {post(token, "file-urls", names=[]).status_code for _ in range(2)} == {200}
    assert {post(token, "streamable-sets", set_id="none").status_code for _ in range(2)} == {404}


def test_the_client_waits_as_long_as_it_is_told_and_gives_up_at_its_timeout(sec, monkeypatch):
    refusals, pauses = [RateLimited("Wait.", {"retry_after": seconds}) for seconds in (601, 8, 4)], []

    def refuse(request, user_id):
        if refusals:
            raise refusals.pop()

    monkeypatch.setattr(rates, "admit_request", refuse)
    monkeypatch.setattr(transport, "time", SimpleNamespace(monotonic=time.monotonic, sleep=pauses.append))
    with pytest.raises(RateLimited):
        sec.count()
    assert len(pauses) == 2 and 4 <= pauses[0] <= 5 and 8 <= pauses[1] <= 10
    assert sec.count() == 0


@pytest.mark.long
def test_all_web_processes_share_the_limit(tmp_path):
    with Server(tmp_path, SCENEBOX_SLOW_SECONDS_PER_MINUTE="1") as server:
        # Queries wait for this lock, and so are slow.
        with psycopg.connect(host=str(server.socket_folder), user="scenebox", dbname="postgres") as locker:
            locker.execute("LOCK TABLE sets_assetset")
            with ThreadPoolExecutor(8) as pool:
                slow = [pool.submit(server.api, "GET", "projects/default/sets/") for _ in range(8)]
                waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND clock_timestamp() - waitstart > '1 s'"
                wait_until(lambda: locker.execute(waiting).fetchone()[0] == 8, "the requests to be slow")
                locker.rollback()
        assert {request.result().status for request in slow} == {200}
        with ThreadPoolExecutor(16) as pool:
            refused = list(pool.map(lambda _: server.api("GET", "projects/default/sets/"), range(32)))
        assert {answer.status for answer in refused} == {429} and int(refused[0].headers["Retry-After"]) > 60
        large = server.api("GET", "projects/default/sets/", body=bytes(20 * 2**20))
        assert (large.status, server.client().count()) == (429, 0)
