"""Tests vendors that fail and workers that die. Each test runs the jobs' chunks itself, so it waits for no back-off."""

import re

import pytest
from django.db.models.functions import Now

from curation.assets.models import Labels
from curation.jobs import runner
from curation.jobs.models import Job
from curation.jobs.services import retry_job
from curation.labeling import services
from curation.labeling.models import Round
from curation.labeling.review import Decision, apply_decision
from curation.labeling.services import cancel_round, request_poll, start_due_polls, start_review
from curation.labeling.vendors import transport
from scenebox import InvalidInput, Unavailable
from tests.support.round_jobs import WorkerKilled, list_states, run_jobs, start_round
from tests.support.rounds import CAR, OTHER_CAR, assert_same_shapes, to_shape
from tests.support.vendors.base import Failure
from tests.support.vendors.cvat import CvatDouble
from tests.support.vendors.scale import ScaleDouble
from tests.support.vendors.segments import SegmentsDouble

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.slow, pytest.mark.usefixtures("clock")]


def kill_worker(_):
    raise WorkerKilled


FAILURES = {
    "500 before it acts": Failure(500),
    "502 after it has acted": Failure(502, takes_effect=True),
    "429": Failure(429),
    "a reset after it has acted": Failure("reset", takes_effect=True),
    "a time-out after it has acted": Failure("stall", takes_effect=True),
    "the worker dies": Failure(500, takes_effect=True),
}


def list_failure_cases():
    """Pair each vendor with each failure.

    All vendors share the code that tells failures apart, so CI runs every failure only with the quickest vendor. The
    other vendors get the failure that tests their own code most: a request that takes effect but seems to fail.
    """
    for double in (ScaleDouble, CvatDouble, SegmentsDouble):
        for failure in FAILURES:
            runs_in_ci = double is ScaleDouble or failure == "502 after it has acted"
            mark = pytest.mark.slow if runs_in_ci else pytest.mark.long
            yield pytest.param(double, failure, marks=mark, id=f"{double.vendor}-{failure}")


@pytest.mark.parametrize(("vendor", "failure"), list(list_failure_cases()), indirect=["vendor"])
def test_a_failure_at_every_step_doubles_no_task_and_overwrites_no_work(
    project, vendor, tmp_path, monkeypatch, clock, failure
):
    seen, annotated = set(), []

    def fail_once(method, target, body):
        # After a doubtful upload, CVAT's task is replaced by one with another id.
        step = re.sub(r"(tasks/|task_id=)\d+", r"\1", f"{method} {target} {body}")
        is_new = step not in seen
        seen.add(step)
        # Time-outs are slow, so only the requests that change something get one.
        return FAILURES[failure] if is_new and (method != "GET" or "time-out" not in failure) else None

    def annotate_early(_=None):
        with vendor.lock:
            if not annotated and early in vendor.asset_ids():
                vendor.submit(early, [OTHER_CAR])
                annotated.append(early)

    def finish():
        seen.clear()
        run_jobs(annotate_early)
        assert list(project.jobs.exclude(state="succeeded").values_list("error")) == []

    monkeypatch.setattr(transport, "READ_SECONDS", 0.3 if "time-out" in failure else 30)
    clock.sleep = kill_worker if failure == "the worker dies" else annotate_early
    monkeypatch.setattr(runner, "MAX_FAILURES", 50)
    vendor.fail = fail_once
    first, (early, rejected, untouched) = start_round(project, vendor, tmp_path)
    finish()
    assert (sorted(vendor.asset_ids()), vendor.count_projects()) == (sorted([early, rejected, untouched]), 1)
    for asset_id, expected in ((early, OTHER_CAR), (rejected, CAR), (untouched, CAR)):
        assert_same_shapes(vendor.shown(asset_id), [expected])

    vendor.submit(rejected, [CAR, OTHER_CAR])
    request_poll(first, None)
    finish()
    assert list_states(first) == ["labelled", "labelled", "sent"]
    assert_same_shapes(map(to_shape, Labels.objects.get(asset_id=early, source="round-1").annotations), [OTHER_CAR])

    apply_decision(first, None, [int(rejected)], Decision("rejected", "One too many."))
    second = services.resend_rejects(first, None)
    finish()
    assert (vendor.asset_ids().count(rejected), vendor.brief(rejected).count("One too many.")) == (2, 1)
    assert_same_shapes(vendor.shown(rejected), [CAR, OTHER_CAR])

    for round_ in (first, second):
        cancel_round(round_, None)
        finish()
    assert sorted(vendor.asset_ids()) == sorted([early, rejected])
    assert not first.items.exclude(note="").exists()


@pytest.mark.parametrize(
    ("failure", "words", "tries", "longest_pause"),
    [
        (Failure(503), "is failing. (503)", 4, 6),
        (Failure(429, headers={"Retry-After": "86400"}), "is limiting requests", 1, 0),
        (Failure("reset"), "did not answer", 1, 0),
    ],
)
def test_retries_have_bounds_and_the_job_then_carries_on(
    project, vendor, tmp_path, clock, failure, words, tries, longest_pause
):
    vendor.fail = lambda *_: failure
    round_, ids = start_round(project, vendor, tmp_path)
    run_jobs()
    assert words in Job.objects.get().error["message"]
    assert (len(vendor.requests), max(clock.pauses, default=0)) == (tries * runner.MAX_FAILURES, longest_pause)
    with pytest.raises(Unavailable, match=words[:10]):
        services.check_account(round_.account)

    vendor.fail = lambda *_: None
    retry_job(round_.job)
    run_jobs()
    assert sorted(vendor.asset_ids()) == sorted(ids)


def test_an_answer_that_the_sdk_does_not_accept_is_a_clear_error(project, vendor, tmp_path):
    round_, _ = start_round(project, vendor, tmp_path)
    vendor.answer = lambda *_: (200, {"username": 7, "docs": None})
    with pytest.raises(InvalidInput, match="answer cannot be read"):
        services.check_account(round_.account)


def test_a_redirect_is_not_followed_with_the_key(project, vendor, tmp_path):
    round_, _ = start_round(project, vendor, tmp_path)
    vendor.fail = lambda *_: Failure(307, headers={"Location": f"{vendor.origin}/elsewhere"})
    with pytest.raises(InvalidInput, match="redirects to another address"):
        services.check_account(round_.account)
    assert len(vendor.requests) == 1


def test_rounds_are_polled_without_anybody_asking_and_leave_one_job(project, segments, tmp_path):
    round_, ids = start_round(project, segments, tmp_path)
    run_jobs()
    start_due_polls()
    assert project.jobs.count() == 1
    for asset_id in ids:
        segments.submit(asset_id, [CAR])
        Round.objects.update(poll_due_at=Now(), rests_until=Now())
        start_due_polls()
        run_jobs()
    assert (list_states(round_), project.jobs.count()) == (["labelled"] * 3, 2)


def test_a_round_whose_vendor_is_gone_can_be_cancelled_by_force(project, segments, tmp_path):
    round_, _ = start_round(project, segments, tmp_path)
    run_jobs()
    segments.datasets.clear()
    cancel_round(round_, None)
    run_jobs()
    round_.refresh_from_db()
    assert (round_.state, round_.links_work) == ("cancelling", False)
    assert "it was deleted there" in round_.job.error["message"]
    assert (cancel_round(round_, None, force=True).state, list_states(round_)) == ("cancelled", ["abandoned"] * 3)


def test_accepting_all_does_not_overturn_a_reject_that_came_meanwhile(project, segments, tmp_path):
    round_, ids = start_round(project, segments, tmp_path, 2)
    run_jobs()
    for asset_id in ids:
        segments.submit(asset_id, [CAR])
    request_poll(round_, None)
    run_jobs()
    start_review(round_, None, None, Decision("accepted"))
    apply_decision(round_, None, [int(ids[0])], Decision("rejected"))
    run_jobs()
    assert list(round_.items.order_by("asset_id").values_list("verdict", flat=True)) == ["rejected", "accepted"]


@pytest.mark.parametrize(("status", "meanwhile"), [(410, "failed"), (503, "sent")])
def test_results_that_cannot_be_fetched_say_so_hold_up_no_other_and_arrive_later(project, tmp_path, status, meanwhile):
    with CvatDouble() as cvat:
        round_, ids = start_round(project, cvat, tmp_path, 6)
        run_jobs()
        for asset_id in ids:
            cvat.submit(asset_id, [CAR])
        good = f"/{max(cvat.rows['jobs'])}/annotations"
        cvat.fail = lambda method, target, _: (
            Failure(status) if "annotations" in target and good not in target else None
        )
        request_poll(round_, None)
        run_jobs()
        assert sorted(list_states(round_)) == sorted(["labelled", *[meanwhile] * 5])
        assert round_.items.filter(note__contains=f"({status})").count() == 5
        cvat.fail = lambda *_: None
        request_poll(round_, None)
        run_jobs()
    assert list(round_.items.values_list("state", "note")) == [("labelled", "")] * 6
