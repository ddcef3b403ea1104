"""Who gets the next free process, with the test standing in for the workers."""

import importlib
import threading

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.db.models.functions import Now
from django.utils import timezone

from curation.accounts.services import create_project
from curation.core.sql import execute, fetch_all
from curation.jobs import scheduling
from curation.jobs.lease import TryLater, job_step
from curation.jobs.models import Chunk, Turn
from curation.jobs.registry import JobKind
from curation.jobs.runner import run_chunk
from curation.jobs.scheduling import Claim, claim_chunk, has_work
from curation.jobs.services import cancel_job, retry_job, start_job
from scenebox import Unavailable

faults = []


@job_step("plan")
def plan(lease):
    if faults:
        raise faults.pop()
    lease.spawn(work, range(lease.params["chunks"]))


@job_step("work")
def work(lease):
    pass


@job_step("publish")
def publish(lease):
    pass


EXPORT = JobKind("test export", phases=(plan, publish), spawned=(work,), retry_from_start=False)
EDIT = JobKind("test edit", phases=(plan,), spawned=(work,))
POLL = JobKind("test poll", phases=(plan,), calls_vendor=True)


def start(kind, project, user=None, chunks=0):
    return start_job(kind, project, user, "Test", {"chunks": chunks})


def count_chunks_until_done(job, before_each=lambda: None):
    """Return how many chunks of any job one process runs until this job has succeeded."""
    for count in range(1, 60):
        before_each()
        run_chunk(claim_chunk())
        job.refresh_from_db()
        if job.state == "succeeded":
            return count
    pytest.fail("The job never ended.")


@pytest.fixture
def other(project):
    return create_project("other")


@pytest.mark.parametrize("differs_by", ["project", "user", "kind"])
def test_a_small_job_takes_turns_with_a_flood_of_exports(project, other, differs_by):
    flooder, colleague = (User.objects.create(username=name) for name in ("flooder", "colleague"))
    for _ in range(24):
        start(EXPORT, project, flooder, chunks=2)
    run_chunk(claim_chunk())
    small = {
        "project": lambda: start(EXPORT, other, flooder, chunks=1),
        "user": lambda: start(EXPORT, project, colleague, chunks=1),
        "kind": lambda: start(EDIT, project, flooder, chunks=2),
    }[differs_by]()
    assert count_chunks_until_done(small) <= 2 * 3


def test_a_project_gains_no_turns_by_having_many_users(project, other):
    for number in range(6):
        start(EXPORT, project, User.objects.create(username=f"user-{number}"), chunks=2)
    assert count_chunks_until_done(start(EXPORT, other, chunks=1)) <= 2 * 3


def test_a_freed_process_goes_to_the_project_with_less_running(project, other):
    for _ in range(3):
        start(EDIT, project)
    assert claim_chunk().job.project == project  # This chunk takes long.
    assert count_chunks_until_done(start(EXPORT, other, chunks=3)) == 5


def test_a_nearly_finished_job_ends_although_new_ones_keep_coming(project):
    job = start(EXPORT, project, chunks=10)
    for _ in range(1 + 7):
        run_chunk(claim_chunk())
    for _ in range(24):
        start(EXPORT, project)
    assert count_chunks_until_done(job, lambda: start(EXPORT, project)) == 3 + 1


def test_a_long_job_advances_although_new_ones_keep_coming(project):
    job = start(EDIT, project, chunks=8)
    jobs = [job]

    def keep_three_waiting():
        while project.jobs.filter(state="queued").count() < 3:
            jobs.append(start(EDIT, project))

    assert count_chunks_until_done(job, keep_three_waiting) <= 9 * 4


def test_a_retried_job_joins_the_next_round(project):
    retried = start(EXPORT, project, chunks=6)
    run_chunk(claim_chunk())
    cancel_job(retried)
    long = start(EXPORT, project, chunks=40)
    for _ in range(10):
        run_chunk(claim_chunk())
    retry_job(retried)
    assert [(run_chunk(chunk := claim_chunk()), chunk.job)[1] for _ in range(4)].count(long) == 2


def test_spare_processes_serve_only_those_who_have_nothing_running(project, other):
    for _ in range(3):
        start(EXPORT, project)
    claim_chunk()
    assert not has_work(Claim.IDLE_PROJECT) and not has_work(Claim.IDLE_USER) and has_work()
    colleagues = start(EXPORT, project, User.objects.create(username="colleague"))
    assert claim_chunk(Claim.IDLE_PROJECT) is None
    assert claim_chunk(Claim.IDLE_USER).job == colleagues
    others = start(EXPORT, other)
    assert not has_work(Claim.IDLE_PROJECT, waited_seconds=3_600)
    assert claim_chunk(Claim.IDLE_PROJECT).job == others


@pytest.mark.parametrize("processes, calls", [(1, 1), (2, 1), (5, 2)])
def test_vendors_get_half_of_a_workers_processes(project, other, settings, monkeypatch, processes, calls):
    settings.SCENEBOX_WORKER_PROCESSES = processes
    for each in (project, other) * 3:
        start(POLL, each)
    hanging = list(iter(claim_chunk, None))
    assert len(hanging) == calls and not has_work() and claim_chunk(Claim.IDLE_PROJECT) is None
    edit = start(EDIT, hanging[0].job.project)
    assert claim_chunk(Claim.IDLE_PROJECT).job == edit
    monkeypatch.setattr(scheduling, "_WORKER_ID", scheduling.uuid.uuid4())
    assert len(list(iter(claim_chunk, None))) == calls


@pytest.mark.django_db(transaction=True)
def test_processes_that_claim_at_once_get_different_chunks_and_one_vendor_call(project, settings):
    settings.SCENEBOX_WORKER_PROCESSES = 2
    for kind in (POLL, EDIT) * 6:
        start(kind, project)
    claimed, barrier = [], threading.Barrier(4)

    def claim_all():
        connection.ensure_connection()
        barrier.wait()
        claimed.extend(chunk.job.kind for chunk in iter(claim_chunk, None))
        connection.close()

    threads = [threading.Thread(target=claim_all) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert sorted(claimed) == [EDIT.name] * 6 + [POLL.name]


def test_a_step_that_is_put_off_frees_its_process_and_never_fails_for_it(project):
    job = start(POLL, project)
    faults[:] = [TryLater(3_600, "CVAT is still preparing the task.")] + [TryLater(0)] * 7
    for _ in range(8):
        run_chunk(claim_chunk())
    job.refresh_from_db()
    assert (job.state, job.retry_reason, claim_chunk()) == ("running", "CVAT is still preparing the task.", None)
    Chunk.objects.update(due_at=Now())
    assert (count_chunks_until_done(job), job.retry_reason) == (1, "")


def test_the_first_failure_shows_and_a_vendors_pause_is_kept(project, admin_client, monkeypatch):
    monkeypatch.setattr(connection, "close_if_unusable_or_obsolete", lambda: None)
    job = start(POLL, project)
    faults[:] = [Unavailable("CVAT did not answer.", {"retry_after": 300})]
    run_chunk(claim_chunk())
    assert (job.chunks.get().due_at - timezone.now()).total_seconds() > 200
    for page in ("jobs/", f"jobs/{job.pk}/"):
        assert "Trying again: CVAT did not answer." in admin_client.get(f"/projects/{project.name}/{page}").text
    assert cancel_job(job).retry_reason == ""


def test_old_turns_are_forgotten_unless_their_queue_has_work(project):
    done, waiting = start(EDIT, project), start(EXPORT, project)
    run_chunk(claim_chunk())
    run_chunk(claim_chunk())
    Turn.objects.update(taken_at="2020-01-01T00:00Z")
    assert Turn.objects.filter(name=done.queue).exists()
    scheduling.expire_turns()
    assert list(Turn.objects.values_list("name", flat=True)) == [waiting.queue]


def test_chunks_from_before_an_upgrade_get_their_queue(project):
    job = start(EXPORT, project, User.objects.create(username="user"), chunks=3)
    run_chunk(claim_chunk())
    Chunk.objects.update(queue="", round=0)
    execute(importlib.import_module("curation.jobs.migrations.0004_turns_and_sharing").Migration.operations[-1].sql)
    waiting = job.chunks.filter(state="pending").order_by("turn")
    assert list(waiting.values_list("queue", "round")) == [(job.queue, number) for number in (1, 2, 3)]


@pytest.mark.parametrize("has_statistics", [False, True])
@pytest.mark.parametrize("waiting", [5_000, pytest.param(100_000, marks=pytest.mark.long)])
def test_a_claim_reads_few_rows_however_many_chunks_wait(project, other, waiting, has_statistics):
    # Dead rows and statistics that earlier tests have left would decide the plan. The lock keeps autovacuum away.
    execute("TRUNCATE jobs_chunk CASCADE; DELETE FROM pg_statistic WHERE starelid = 'jobs_chunk'::regclass")
    jobs = [start(kind, each) for kind in (EXPORT, EDIT) for each in (project, other)]
    execute(
        """
        INSERT INTO jobs_chunk (job_id, step, turn, queue, round, payload, state, attempt, failures, due_at)
        SELECT job_id, 'work', number, queue, number, 'null', state, 0, 0, due_at
        FROM jobs_chunk, generate_series(2, %s) AS number
        """,
        [waiting // len(jobs)],
    )
    if has_statistics:
        execute("ANALYZE jobs_chunk")

    def count_read_rows():
        statement = """
            SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
            WHERE relname = 'jobs_chunk'
                OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = 'jobs_chunk'::regclass)
        """
        return fetch_all(statement)[0][0]

    before = count_read_rows()
    assert {claim_chunk().job for _ in jobs} == set(jobs)
    assert 0 < count_read_rows() - before < 200
