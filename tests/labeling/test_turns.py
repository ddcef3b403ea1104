"""Tests that a vendor that is slow or hangs keeps no worker for long, and that its first failure shows."""

import io
import itertools
import sys
from contextlib import closing
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import User
from django.db import connections
from django.utils import timezone

from curation.jobs.models import Chunk, Job
from curation.jobs.scheduling import claim_chunk
from curation.labeling import services
from curation.labeling.review import Decision
from curation.labeling.vendors import cvat, transport
from curation.labeling.vendors.transport import Transport
from scenebox import Unavailable
from scenebox.clients.jobs import wait_for_job
from tests.support.round_jobs import list_states, run_jobs, run_next_chunk, start_round
from tests.support.rounds import CAR, OTHER_CAR, assert_same_shapes
from tests.support.vendors.base import Double, Failure, route
from tests.support.vendors.cvat import CvatDouble
from tests.support.vendors.scale import ScaleDouble
from tests.support.vendors.segments import SegmentsDouble

SECONDS_A_REQUEST = 2


@pytest.mark.parametrize(
    "vendor",
    [
        pytest.param(ScaleDouble, marks=pytest.mark.slow),
        pytest.param(CvatDouble, marks=pytest.mark.long),
        pytest.param(SegmentsDouble, marks=pytest.mark.long),
    ],
    indirect=True,
)
def test_a_slow_vendor_is_served_in_short_turns_that_each_get_further(project, vendor, tmp_path, clock, monkeypatch):
    def answer_slowly(*_):
        clock.now += SECONDS_A_REQUEST

    def run_in_turns():
        ends = [clock.now]
        run_jobs(lambda: ends.append(clock.now))
        assert list(project.jobs.exclude(state="succeeded").values_list("error")) == []
        assert ends[-1] - ends[0] > 3 * transport.TURN_SECONDS
        assert max(end - start for start, end in itertools.pairwise(ends)) <= 3 * transport.TURN_SECONDS

    for name in ("scale", "segments"):
        monkeypatch.setattr(f"curation.labeling.vendors.{name}._PAGE_SIZE", 2)
    monkeypatch.setattr("curation.labeling.import_results._TASKS_PER_BATCH", 2)
    monkeypatch.setattr(cvat, "UPLOAD_BYTES", 1)
    monkeypatch.setattr(cvat, "_IMPORT_PAUSES", (0,))
    monkeypatch.setattr(cvat.CvatConnector, "batch_size", 20)
    monkeypatch.setattr(cvat.CvatConnector, "withdrawal_size", 1)
    vendor.fail = answer_slowly
    round_, ids = start_round(project, vendor, tmp_path, 32)
    run_in_turns()
    assert sorted(vendor.asset_ids()) == sorted(ids)
    for asset_id in ids:
        assert_same_shapes(vendor.shown(asset_id), [CAR])

    for asset_id in ids[::2]:
        vendor.submit(asset_id, [OTHER_CAR])
    services.request_poll(round_, None)
    run_in_turns()
    assert list_states(round_) == ["labelled", "sent"] * 16
    assert not round_.items.filter(is_unlisted=True).exists()

    services.cancel_round(round_, None)
    run_in_turns()
    assert (list_states(round_), sorted(vendor.asset_ids())) == (["labelled", "cancelled"] * 16, sorted(ids[::2]))


@pytest.mark.slow
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("job_name", ["job", "poll_job"])
def test_the_first_time_out_shows_on_the_rounds_page(project, client, segments, tmp_path, monkeypatch, job_name):
    def hang(method, target, _):
        """Hang only after an answer, as a vendor does that is up but overloaded."""
        if "samples" in target:
            monkeypatch.setattr(transport, "TURN_SECONDS", 0.05)
            return Failure("stall")
        return None

    round_, _ = start_round(project, segments, tmp_path, 1)
    run_next_chunk()
    if job_name == "poll_job":
        run_jobs()
        services.request_poll(round_, None)
    monkeypatch.setattr(transport, "READ_SECONDS", 0.2)
    segments.fail, segments.requests = hang, []
    run_next_chunk()
    assert sum("samples" in path for _, path in segments.requests) <= 1
    client.force_login(User.objects.create_superuser("root"))
    assert "Segments.ai did not answer: timed out." in client.get(f"/projects/{project.name}/labeling/1/").text

    monkeypatch.undo()
    segments.fail = lambda *_: None
    run_jobs()
    assert set(Job.objects.values_list("state", "retry_reason")) == {("succeeded", "")}


def test_sending_polling_and_cancelling_together_leave_a_worker_for_other_jobs(project, segments, tmp_path, settings):
    settings.SCENEBOX_WORKER_PROCESSES = 2
    round_, _ = start_round(project, segments, tmp_path, 1)
    assert claim_chunk().job == round_.job
    services.request_poll(round_, None)
    assert claim_chunk() is None
    services.cancel_round(round_, None)
    review = services.start_review(round_, None, None, Decision("accepted"))
    claimed = [chunk.job for chunk in iter(claim_chunk, None)]
    assert (len(claimed), review in claimed) == (2, True)


def test_a_script_that_waits_on_a_terminal_sees_why_its_job_is_tried_again(monkeypatch):
    job = {"id": 1, "title": "Send", "state": "running", "total": 0, "done": 0}
    answers = iter([job | {"retry_reason": "CVAT did not answer."}, job | {"state": "succeeded"}])
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    wait_for_job(SimpleNamespace(call=lambda *_: next(answers)), job)
    assert "Trying again: CVAT did not answer." in terminal.getvalue()


class Echo(Double):
    authorization = None

    @route("POST", "/")
    def _echo(self, body, **_):
        return body


def test_a_large_request_arrives_whole_and_an_answer_that_trickles_meets_the_deadline(monkeypatch):
    body = {"text": "x" * 300_000}
    with Echo() as echo:
        assert Transport("Echo", (), in_background=True).session.post(f"{echo.url}/", json=body).json() == body
        monkeypatch.setattr(transport, "DEADLINE_SECONDS", 0.2)
        echo.fail = lambda *_: Failure("trickle")
        calls = Transport("Echo", (), in_background=True)
        with pytest.raises(Unavailable, match="Echo did not answer"):
            calls.call_once(lambda: calls.session.post(f"{echo.url}/"))


@pytest.mark.django_db(transaction=True)
def test_a_long_retry_after_is_waited_for_outside_the_worker(project, segments, tmp_path, clock):
    segments.fail = lambda *_: Failure(429, headers={"Retry-After": "300"})
    start_round(project, segments, tmp_path, 1)
    before = timezone.now()
    run_next_chunk()
    assert (clock.pauses, len(segments.requests)) == ([], 1)
    assert Chunk.objects.get().due_at > before + timedelta(seconds=200)


def test_a_job_does_not_wait_in_its_worker_for_another_of_the_same_round(project, segments, tmp_path):
    round_, _ = start_round(project, segments, tmp_path, 1)
    other = connections.create_connection("default")
    with closing(other), other.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(hashtextextended('labeling round ' || %s, 0))", [str(round_.pk)])
        run_next_chunk()
        assert (Chunk.objects.values_list("state", "failures").get(), segments.requests) == (("pending", 0), [])
        cursor.execute("SELECT pg_advisory_unlock_all()")
    run_jobs()
    assert list_states(round_) == ["sent"]


@pytest.mark.long
@pytest.mark.django_db(transaction=True)
def test_results_that_stay_unavailable_end_a_poll_of_many_turns(project, tmp_path, clock):
    def fail_one_slowly(method, target, _):
        clock.now += 2 * SECONDS_A_REQUEST
        return Failure(503) if f"/{min(double.rows['jobs'])}/annotations" in target else None

    with CvatDouble() as double:
        round_, ids = start_round(project, double, tmp_path)
        run_jobs()
        for asset_id in ids:
            double.submit(asset_id, [CAR])
        double.fail = fail_one_slowly
        job = services.request_poll(round_, None)
        run_jobs()
    job.refresh_from_db()
    assert (sorted(list_states(round_)), job.error["code"]) == (["labelled", "labelled", "sent"], "unavailable")
