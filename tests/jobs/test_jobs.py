"""The job machinery, with the test standing in for the workers so that it can kill and race them at will."""

import time

import pytest
from django.db.models.functions import Now

from curation.accounts.models import Project
from curation.jobs import runner
from curation.jobs.lease import job_step
from curation.jobs.models import Chunk
from curation.jobs.registry import JobKind
from curation.jobs.scheduling import claim_chunk
from curation.jobs.services import cancel_job, retry_job, start_job
from scenebox import Conflict, InvalidInput, Unavailable

pytestmark = pytest.mark.django_db(transaction=True)
faults = []


@job_step("plan")
def plan(lease):
    lease.spawn(work, range(lease.params["chunks"]))
    lease.progress(total=lease.params["chunks"])


@job_step("work")
def work(lease):
    if faults:
        raise faults.pop()
    time.sleep(lease.params.get("seconds", 0))
    with lease.finishing(output=lease.payload + 1):
        Project.objects.create(name=f"written-{lease.job.pk}-{lease.payload}-{lease.chunk.attempt}")
        lease.progress(done=1)
        lease.count(chunks=1)


@job_step("conclude")
def conclude(lease):
    lease.conclude(outputs=list(lease.outputs(work)))


KIND = JobKind("test", phases=(plan, conclude), spawned=(work,), retry_from_start=False)
conclude_if_several = job_step("conclude_if_several", lambda job: job.result["chunks"] > 1)(conclude.run)
SKIPPING_KIND = JobKind("skipping test", phases=(plan, conclude_if_several), spawned=(work,))


def start(project, key="", **params):
    job = start_job(KIND, project, None, "Test", params, key)
    runner.run_chunk(claim_chunk())
    return job


def finish(job):
    while Chunk.objects.filter(state="pending").update(due_at=Now()):
        runner.run_chunk(claim_chunk())
    job.refresh_from_db()
    return job


def written():
    return Project.objects.filter(name__startswith="written").count()


def expire_leases():
    Chunk.objects.filter(state="running").update(due_at=Now())
    runner.sweep()


def test_phases_follow_each_other_and_progress_adds_up(project):
    job = finish(start(project, chunks=3))
    assert (job.state, job.done, job.total, job.result) == ("succeeded", 3, 3, {"chunks": 3, "outputs": [1, 2, 3]})


@pytest.mark.parametrize(("chunks", "outputs"), [(1, None), (2, [1, 2])])
def test_a_phase_is_skipped_if_the_last_chunk_before_it_leaves_it_nothing_to_do(project, chunks, outputs):
    job = finish(start_job(SKIPPING_KIND, project, None, "Test", {"chunks": chunks}, ""))
    assert (job.state, job.result.get("outputs")) == ("succeeded", outputs)


def test_a_worker_that_lost_its_lease_commits_nothing(project):
    job = start(project, chunks=1)
    slow = claim_chunk()
    assert claim_chunk() is None
    expire_leases()
    rival = claim_chunk()
    runner.run_chunk(slow)
    assert written() == 0
    runner.run_chunk(rival)
    assert (finish(job).result["chunks"], written()) == (1, 1)


@pytest.mark.slow
def test_heartbeats_keep_the_lease_of_a_long_chunk(project, settings, monkeypatch):
    settings.SCENEBOX_LEASE_SECONDS = 1
    job = start(project, chunks=1, seconds=1.6)
    sleep = time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: (sleep(seconds), runner.sweep()))
    runner.run_chunk(claim_chunk())
    assert written() == 1
    assert finish(job).state == "succeeded"


def test_a_chunk_that_keeps_killing_workers_fails_its_job(project):
    job = start(project, chunks=1)
    for _ in range(runner.MAX_FAILURES):
        assert claim_chunk()
        expire_leases()
    assert finish(job).state == "failed"
    assert "stopped 5 times" in job.error["message"]


def test_a_passing_fault_is_retried_and_a_lasting_one_is_readable(project):
    faults[:] = [Unavailable("S3 answered 503")] * 2
    assert finish(start(project, chunks=1)).state == "succeeded"
    for given, code, words in (
        ([Unavailable("S3 answered 503")] * runner.MAX_FAILURES, "unavailable", "S3 answered 503"),
        ([InvalidInput("The file is wrong.")], "invalid_input", "The file is wrong."),
        ([KeyError("x")], "job_failed", "work stopped with KeyError"),
    ):
        faults[:] = given
        job = finish(start(project, chunks=2))
        assert (job.state, job.error["code"], faults) == ("failed", code, [])
        assert words in job.error["message"]


def test_a_cancelled_job_stops_and_a_retry_does_only_the_rest(project):
    job = start(project, chunks=3)
    runner.run_chunk(claim_chunk())
    running = claim_chunk()
    cancel_job(job)
    runner.run_chunk(running)
    assert (finish(job).state, job.done, written()) == ("cancelled", 1, 1)
    with pytest.raises(Conflict):
        cancel_job(job)
    retry_job(job)
    assert (finish(job).state, job.result["outputs"], written()) == ("succeeded", [1, 2, 3], 3)


def test_callers_with_one_key_share_a_job_while_it_runs(project):
    job = start(project, key="same", chunks=1)
    assert start_job(KIND, project, None, "Test", {}, "same") == job
    finish(job)
    assert start_job(KIND, project, None, "Test", {}, "same") != job


def test_a_short_job_overtakes_a_long_one(project):
    start(project, chunks=50)
    for _ in range(5):
        runner.run_chunk(claim_chunk())
    short = start(project, chunks=2)
    for _ in range(3):
        runner.run_chunk(claim_chunk())
    short.refresh_from_db()
    assert short.state == "succeeded"


def test_an_unfinished_job_repeats_no_phase_after_an_upgrade_has_added_an_earlier_one(project, monkeypatch):
    job = start(project, chunks=1)
    upgraded = JobKind("upgraded test", phases=(job_step("new")(plan.run), plan, conclude), spawned=(work,))
    monkeypatch.setitem(runner.JOB_KINDS, "test", upgraded)
    steps = []
    while chunk := claim_chunk():
        steps.append(chunk.step)
        runner.run_chunk(chunk)
    job.refresh_from_db()
    assert (steps, job.state) == (["work", "conclude"], "succeeded")
