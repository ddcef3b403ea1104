"""What a step sees of its job while it holds the lease on one chunk."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from django.db import transaction
from django.db.models import QuerySet

from curation.formats.values import storable_text
from curation.jobs.kinds import Step
from curation.jobs.models import Chunk, Job, JobInput, Problem
from curation.jobs.services import add_chunks, advance_job, lock_job
from scenebox import jsontext
from scenebox.errors import SceneBoxError, name_some

Item = TypeVar("Item")
MOST_NAMED_IN_ERROR = 1_000


def in_batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch


class LeaseLost(Exception):
    """The job was cancelled or has failed, or another worker has taken the chunk over."""


class Lease:
    """A step does its slow work first, then writes inside `finishing()`.

    Progress, counts, problems and spawned chunks are held back and commit with those writes, so a chunk
    that runs twice counts once.
    """

    def __init__(self, chunk: Chunk) -> None:
        self.chunk = chunk
        self.job = chunk.job
        self.project = chunk.job.project
        self.params: dict[str, Any] = chunk.job.params
        self.payload: Any = jsontext.loads(bytes(chunk.payload))
        self.lost = False
        self.finished = False
        self._starts_over = False
        self._forget_held_back()

    def progress(self, done: int = 0, total: int = 0) -> None:
        self._done += done
        self._total += total

    def report(self, done: int, total: int) -> None:
        """Shows at once how far a job of one long step is, and stops that step if it can no longer count."""
        self.check()
        Job.objects.filter(pk=self.job.pk, state=Job.State.RUNNING).update(done=done, total=total)

    def count(self, **counts: int) -> None:
        self._counts.update(counts)

    def conclude(self, **result: Any) -> None:
        self._result |= result

    def problem(self, path: str, reason: str) -> None:
        self._problems.append(Problem(job=self.job, path=storable_text(path), reason=storable_text(reason)))

    def add_problems(self, problems: Iterable[tuple[str, str]]) -> None:
        for path, reason in problems:
            self.problem(path, reason)

    def spawn(self, step: Step, payloads: Iterable[Any]) -> None:
        self._spawned.append((step, payloads))

    def bulk_input(self) -> Any:
        return jsontext.loads(bytes(JobInput.objects.get(job=self.job).content))

    def outputs(self, step: Step) -> Iterator[Any]:
        """What the chunks of an earlier phase handed to `finishing()`, in the order they were spawned."""
        chunks = self.job.chunks.filter(step=step.__name__, output__isnull=False).order_by("turn")
        return (jsontext.loads(bytes(chunk.output or b"")) for chunk in chunks.iterator(10))

    def fail_on_problems(self, error_class: type[SceneBoxError], summary: str) -> None:
        """For jobs that must be whole: earlier chunks note every fault, and the job fails once, naming them."""
        problems = list(self.job.problems.order_by("path").values("path", "reason")[:MOST_NAMED_IN_ERROR])
        if problems:
            named = [f"{problem['path']} ({problem['reason'].rstrip('.')})" for problem in problems]
            raise error_class(f"{summary}: {name_some(named, self.job.problems.count())}.", {"problems": problems})

    def start_over(self) -> None:
        """Makes the job's first phase the next one."""
        self._starts_over = True

    def check(self) -> None:
        """Lets a long step stop early when nothing that it does can count any more."""
        if self.lost:
            raise LeaseLost

    def checkpoint(self, payload: Any) -> None:
        """Commits what is held back. If the worker dies, the step starts again with this payload."""
        with transaction.atomic():
            self._commit(payload=jsontext.dumps(payload), failures=0)

    @contextmanager
    def finishing(self, output: Any = None) -> Iterator[None]:
        """A transaction that marks the chunk done, and commits only if the lease is still ours."""
        with transaction.atomic():
            yield
            stored = None if output is None else jsontext.dumps(output)
            self._commit(state=Chunk.State.DONE, payload=b"null", output=stored)
        self.finished = True

    def _forget_held_back(self) -> None:
        self._done = self._total = 0
        self._counts: Counter[str] = Counter()
        self._result: dict[str, Any] = {}
        self._problems: list[Problem] = []
        self._spawned: list[tuple[Step, Iterable[Any]]] = []

    def own_row(self) -> QuerySet[Chunk]:
        return Chunk.objects.filter(pk=self.chunk.pk, attempt=self.chunk.attempt, state=Chunk.State.RUNNING)

    def _commit(self, **chunk_fields: Any) -> None:
        job = lock_job(self.job.pk)
        if not self.own_row().update(**chunk_fields):
            raise LeaseLost
        job.done += self._done
        job.total += self._total
        job.result |= {name: job.result.get(name, 0) + more for name, more in self._counts.items()} | self._result
        Problem.objects.bulk_create(self._problems, batch_size=1_000)
        for step, payloads in self._spawned:
            add_chunks(job, step, payloads)
        advance_job(job, self._starts_over)
        job.save()
        self._forget_held_back()
