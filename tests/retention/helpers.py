"""Lets days pass, and runs retention as a worker would."""

from unittest import mock

from django.db import connection

from benchmarks.common.clock import move_clock
from curation.history import retention
from scenebox_web.retention.schedule import apply_retention
from scenebox_web.store_owner import claim_store
from tests.support.outcomes import run_jobs


def wait(days):
    with connection.cursor() as cursor:
        move_clock(cursor, days)


def expire(project, days=0):
    """Move the clock on, run all that is due, and return the result of the daily job."""
    wait(days)
    claim_store()
    with mock.patch.object(retention, "_SECONDS_PER_RUN", 600):
        retention.expire_changes()
    while apply_retention():
        run_jobs()
    jobs = {job.kind: job for job in project.jobs.filter(kind__in=["expire", "clean_up"])}
    assert [job.error for job in jobs.values() if job.state != "succeeded"] == []
    return jobs["expire"].result
