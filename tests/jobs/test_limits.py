"""Time limits and cancelling, which must reach the SQL that a step is running."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from django.db import connection, transaction
from django.db.models.functions import Now

from curation.core.sql import advisory_lock, execute, fetch_all, stream_rows
from curation.evaluation.jobs import EVALUATE
from curation.indexing.services import start_frame_extraction
from curation.jobs import runner, watchdog
from curation.jobs.lease import job_step
from curation.jobs.models import Chunk
from curation.jobs.registry import JobKind
from curation.jobs.scheduling import claim_chunk
from curation.jobs.services import cancel_job, start_job
from curation.query.sql.statements import Sql, fetch_matching_ids
from curation.sets.services import get_or_create_query_set, start_commit
from tests.support.waiting import wait_until

pytestmark = pytest.mark.django_db(transaction=True)
ENDLESS = "SELECT pg_sleep(600)::text"


def read_endless_rows():
    with closing(stream_rows(ENDLESS, [], ["text"])) as rows:
        list(rows)


def run_endless_loop():
    while True:
        execute("SELECT pg_sleep(0.01)")


WORK = {
    "statement": lambda: execute(ENDLESS),
    "copy": read_endless_rows,
    "loop": run_endless_loop,
    "lock": lambda: advisory_lock("held"),
}


@job_step("work")
def work(lease):
    with lease.finishing():
        WORK[lease.params["work"]]()


KIND = JobKind("test limits", phases=(work,))


@pytest.fixture(autouse=True)
def _look_often(monkeypatch):
    monkeypatch.setattr(watchdog, "_LOOK_SECONDS", 0.02)


def finish(job):
    while chunk := claim_chunk():
        runner.run_chunk(chunk)
    job.refresh_from_db()
    return job


def count_sleepers():
    statement = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    return fetch_all(statement)[0][0]


@contextmanager
def in_another_thread(function):
    def run():
        with closing(connection):
            function()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        yield
        running.result(30)


@pytest.mark.slow
@pytest.mark.parametrize("kind_of_work", ["statement", "copy", "loop"])
def test_cancelling_stops_the_sql_and_frees_the_worker(project, settings, kind_of_work):
    settings.SCENEBOX_QUERY_SECONDS = 4
    job = start_job(KIND, project, None, "Test", {"work": kind_of_work})
    with in_another_thread(lambda: runner.run_chunk(claim_chunk())):
        wait_until(count_sleepers, "the statement")
        cancel_job(job)
    assert (count_sleepers(), finish(job).state) == (0, "cancelled")


def test_the_statement_of_a_dead_worker_is_cancelled(project, settings, monkeypatch):
    settings.SCENEBOX_QUERY_SECONDS = 4
    monkeypatch.setattr(watchdog, "_heartbeat", lambda lease: watchdog.ExitStack())
    job = start_job(KIND, project, None, "Test", {"work": "statement"})
    aged = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query_start < now() - interval '0.3 s'"
    with in_another_thread(lambda: runner.run_chunk(claim_chunk())):
        wait_until(lambda: fetch_all(aged), "the statement")
        Chunk.objects.update(due_at=Now())
        runner.sweep()
    assert (count_sleepers(), job.chunks.get().state) == (0, "pending")


@pytest.mark.slow
@pytest.mark.parametrize("kind_of_work", ["statement", "copy"])
def test_any_statement_has_a_limit_which_ends_with_its_chunk(project, settings, kind_of_work):
    settings.SCENEBOX_QUERY_SECONDS = 0.05
    job = finish(start_job(KIND, project, None, "Test", {"work": kind_of_work}))
    assert (job.state, job.chunks.get().attempt) == ("failed", 1)
    assert "ran for more than 0.5 seconds" in job.error["message"]
    assert fetch_all("SHOW statement_timeout") == fetch_all("SHOW lock_timeout") == [("0",)]


def test_a_step_that_waits_for_a_lock_hands_its_worker_back(project, settings):
    settings.SCENEBOX_QUERY_SECONDS = 0.2
    job = start_job(KIND, project, None, "Test", {"work": "lock"})
    with transaction.atomic():
        advisory_lock("held")
        with in_another_thread(lambda: runner.run_chunk(claim_chunk())):
            pass
    assert list(job.chunks.values_list("state", "failures")) == [("pending", 0)]
    Chunk.objects.update(due_at=Now())
    assert finish(job).state == "succeeded"


@pytest.mark.slow
@pytest.mark.parametrize(
    "compiler, start",
    [
        ("sets.jobs.compile_query", lambda asset_set: start_commit(asset_set, None)),
        ("sets.capture.compile_tree", lambda asset_set: start_commit(asset_set, None)),
        ("indexing.frames.compile_query", lambda s: start_frame_extraction(s.project, None, "", None, "jpg", None)),
        (
            "evaluation.capture.compile_query",
            lambda s: start_job(EVALUATE, s.project, None, "Test", {"set": s.pk, "fields": {}}),
        ),
    ],
)
def test_a_users_query_has_the_limit_of_queries_in_a_job(project, settings, monkeypatch, compiler, start):
    job = start(get_or_create_query_set(project, ""))
    settings.SCENEBOX_QUERY_SECONDS = 0.25
    monkeypatch.setattr(f"curation.{compiler}", lambda *_: Sql(f"({ENDLESS}) = ''"))
    assert (finish(job).state, job.error["code"]) == ("failed", "query_error")
    assert "ran for more than 0.25 seconds" in job.error["message"]


def test_the_limit_of_a_query_does_not_hold_for_the_rest_of_its_transaction(db):
    with transaction.atomic():
        execute("SET LOCAL statement_timeout = '1h'")
        assert fetch_matching_ids(Sql("SELECT 7::int8")).tolist() == [7]
        assert fetch_all("SHOW statement_timeout") == [("1h",)]
