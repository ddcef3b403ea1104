"""Decides which chunk runs next.

A queue holds the chunks of one user's jobs of one kind in one project. A free process goes to the project with the
fewest running chunks, or else to the one that has waited longest, and then to a user and a queue in the same way.
Inside a queue, chunks run in rounds, and a job has one chunk in each. A claim reads only the head of each queue.
"""

import enum
import uuid
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import connection
from django.db.models import F
from django.db.models.functions import Now

from curation.core.sql import fetch_all
from curation.jobs.models import Chunk, Job, Turn
from curation.jobs.registry import JOB_KINDS

_WORKER_ID = uuid.uuid4()
"""A worker's processes are forked after this module is imported, so they all have this id."""
_TURN_LIFETIME = timedelta(hours=1)


class Claim(enum.StrEnum):
    """Whose chunks a process may take. Spare processes serve only those who have nothing running."""

    ANY = "any"
    IDLE_USER = "idle user"
    IDLE_PROJECT = "idle project"


# The recursion steps through the index from one queue to the next, and skips the chunks in between.
_QUEUES_IN_ORDER = """
    WITH RECURSIVE names (queue) AS (
        (SELECT queue FROM jobs_chunk WHERE state = 'pending' ORDER BY queue LIMIT 1)
        UNION ALL
        SELECT (SELECT queue FROM jobs_chunk WHERE state = 'pending' AND queue > names.queue ORDER BY queue LIMIT 1)
        FROM names WHERE queue IS NOT NULL
    ), running AS MATERIALIZED (
        SELECT queue, worker, split_part(queue, '/', 1) AS project, split_part(queue, '/', 2) AS owner,
            split_part(queue, '/', 3) = ANY(%(vendor_kinds)s::text[]) AS calls_vendor
        FROM jobs_chunk WHERE state = 'running'
    )
    SELECT names.queue
    FROM names,
        LATERAL (SELECT split_part(queue, '/', 1) AS project, split_part(queue, '/', 2) AS owner) AS own,
        LATERAL (
            SELECT due_at FROM jobs_chunk
            WHERE state = 'pending' AND queue = names.queue AND due_at <= statement_timestamp() - %(waited)s::interval
            ORDER BY round, turn, id LIMIT 1
        ) AS head,
        LATERAL (
            SELECT count(*) AS project, count(*) FILTER (WHERE owner = own.owner) AS owner,
                count(*) FILTER (WHERE queue = names.queue) AS queue
            FROM running WHERE project = own.project AND NOT calls_vendor
        ) AS busy
    WHERE CASE %(claim)s WHEN 'idle project' THEN busy.project = 0 WHEN 'idle user' THEN busy.owner = 0 ELSE true END
        AND (
            split_part(names.queue, '/', 3) <> ALL(%(vendor_kinds)s::text[])
            OR (SELECT count(*) FROM running WHERE calls_vendor AND worker = %(worker)s) < %(vendor_calls)s
        )
    ORDER BY busy.project, (SELECT taken_at FROM jobs_turn WHERE name = own.project) NULLS FIRST,
        busy.owner, busy.queue, greatest(head.due_at, (SELECT taken_at FROM jobs_turn WHERE name = names.queue))
"""

# The lock makes the count of a worker's calls to vendors exact. Both statements travel in one message, which is one
# transaction, so a process that freezes cannot keep it.
_CLAIM = f"""
    SELECT pg_advisory_xact_lock(hashtextextended(%(worker)s::text, 0));
    WITH claimed AS (
        UPDATE jobs_chunk
        SET state = 'running', attempt = attempt + 1, worker = %(worker)s, due_at = clock_timestamp() + %(lease)s
        WHERE id = (
            SELECT head.id FROM ({_QUEUES_IN_ORDER}) AS queues, LATERAL (
                SELECT id FROM jobs_chunk
                WHERE state = 'pending' AND queue = queues.queue AND due_at <= statement_timestamp()
                ORDER BY round, turn, id LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
            ) AS head
            LIMIT 1
        )
        RETURNING id, attempt, queue, round
    ), noted AS (
        INSERT INTO jobs_turn (name, round, taken_at)
        SELECT name, round, clock_timestamp() FROM claimed, unnest(ARRAY[split_part(queue, '/', 1), queue]) AS name
        ON CONFLICT (name) DO UPDATE SET round = greatest(jobs_turn.round, excluded.round), taken_at = excluded.taken_at
    )
    SELECT id, attempt FROM claimed
"""


def claim_chunk(claim: Claim = Claim.ANY) -> Chunk | None:
    """Lease the next due chunk, if there is one."""
    while True:
        with connection.cursor() as cursor:
            cursor.execute(_CLAIM, _build_params(claim))
            cursor.nextset()
            claimed = cursor.fetchone()
        if claimed is None:
            return None
        if chunk := Chunk.objects.filter(pk=claimed[0], attempt=claimed[1]).first():
            Job.objects.filter(pk=chunk.job_id, state=Job.State.QUEUED).update(
                state=Job.State.RUNNING, started_at=Now(), done_at_start=F("done")
            )
            return chunk


def has_work(claim: Claim = Claim.ANY, waited_seconds: float = 0) -> bool:
    """Return whether such a claim would find a chunk that has been due for so long."""
    return bool(fetch_all(f"{_QUEUES_IN_ORDER} LIMIT 1", _build_params(claim, waited_seconds)))


def expire_turns() -> None:
    """Forget the turns of projects and queues that have long had nothing to do."""
    for turn in Turn.objects.filter(taken_at__lt=Now() - _TURN_LIFETIME)[:100]:
        if not Chunk.objects.filter(queue=turn.name, state=Chunk.State.PENDING).exists():
            Turn.objects.filter(name=turn.name, taken_at=turn.taken_at).delete()


def _build_params(claim: Claim, waited_seconds: float = 0) -> Any:
    return {
        "claim": claim.value,
        "waited": timedelta(seconds=waited_seconds),
        "worker": _WORKER_ID,
        "lease": timedelta(seconds=settings.SCENEBOX_LEASE_SECONDS),
        "vendor_kinds": [kind.name for kind in JOB_KINDS.values() if kind.calls_vendor],
        # Vendors that hang can thus hold only one of the spare processes.
        "vendor_calls": max(1, settings.SCENEBOX_WORKER_PROCESSES // 2) if claim is Claim.ANY else 1,
    }
