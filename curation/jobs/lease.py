"""The steps of a job, and the lease through which a step reads its input and reports its results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from curation.formats.values import storable_text
from curation.jobs.models import Chunk, Job, JobInput, Problem
from curation.jobs.transitions import add_chunks, advance_job, lock_job
from scenebox import jsontext
from scenebox.errors import SceneBoxError, name_some

MAX_PROBLEMS_IN_ERROR = 1_000


@dataclass(frozen=True)
class Step:
    """A function that works on one chunk of a job, and the name under which chunk rows refer to it."""

    name: str
    run: Callable[[Lease], None]
    is_needed: Callable[[Job], bool] | None = None
    """If this is false when the step's phase is next, the phase is skipped. That is much quicker than an idle chunk."""

    def __call__(self, lease: Lease) -> None:
        self.run(lease)


def job_step(name: str, is_needed: Callable[[Job], bool] | None = None) -> Callable[[Callable[[Lease], None]], Step]:
    """Decorate a function as a step. Unfinished jobs store `name`, so a released one never changes."""
    return lambda function: Step(name, function, is_needed)


class LeaseLost(Exception):
    """The job was cancelled or has failed, or another worker has taken the chunk over."""


class TryLater(Exception):
    """Hands the worker back. The step runs again after `seconds`, from its last checkpoint, and no failure counts."""

    def __init__(self, seconds: float, reason: str = "") -> None:
        super().__init__(reason)
        self.seconds = seconds


class Lease:
    """A worker's claim on one chunk of a job.

    A step does its slow work first, then writes inside `finishing()`. Progress, counts, problems and spawned chunks
    are buffered and commit with those writes, so a chunk that runs twice counts once.
    """

    def __init__(self, chunk: Chunk, phases: Sequence[Step]) -> None:
        self._phases = {step.name: step.is_needed for step in phases}
        self.chunk = chunk
        self.job = chunk.job
        self.project = chunk.job.project
        self.params: dict[str, Any] = chunk.job.params
        self.payload: Any = jsontext.loads(bytes(chunk.payload))
        self.lost = False
        self.is_ending = False
        self.finished = False
        self._final_key = ""
        self._starts_over = False
        self._clear_buffers()

    def progress(self, done: int = 0, total: int = 0) -> None:
        """Add to the job's counts of finished and of known items."""
        self._done += done
        self._total += total

    def report(self, done: int, total: int) -> None:
        """Show at once how far a job of one long step has come. Raise `LeaseLost` if the lease has ended."""
        self.check()
        Job.objects.filter(pk=self.job.pk, state=Job.State.RUNNING).update(done=done, total=total)

    def count(self, **counts: int) -> None:
        """Add to the named counters in the job's result."""
        self._counts.update(counts)

    def conclude(self, **result: Any) -> None:
        """Set entries of the job's result."""
        self._result |= result

    def problem(self, path: str, reason: str) -> None:
        """Report a file or record that could not be used. The job goes on."""
        self._problems.append(Problem(job=self.job, path=storable_text(path), reason=storable_text(reason)))

    def add_problems(self, problems: Iterable[tuple[str, str]]) -> None:
        for path, reason in problems:
            self.problem(path, reason)

    def spawn(self, step: Step, payloads: Iterable[Any]) -> None:
        """Add one chunk of `step` to the current phase for each payload."""
        self._spawned.append((step, payloads))

    def bulk_input(self) -> Any:
        """Return what was passed to `start_job` as `bulk`."""
        return jsontext.loads(bytes(JobInput.objects.get(job=self.job).content))

    def outputs(self, step: Step) -> Iterator[Any]:
        """Yield what the chunks of an earlier phase passed to `finishing()`, in the order they were spawned."""
        chunks = self.job.chunks.filter(step=step.name, output__isnull=False).order_by("turn")
        return (jsontext.loads(bytes(chunk.output or b"")) for chunk in chunks.iterator(10))

    def fail_on_problems(self, error_class: type[SceneBoxError], summary: str) -> None:
        """Fail the job if earlier chunks reported problems, with one error that names them all."""
        problems = list(self.job.problems.order_by("path").values("path", "reason")[:MAX_PROBLEMS_IN_ERROR])
        if problems:
            named = [f"{problem['path']} ({problem['reason'].rstrip('.')})" for problem in problems]
            raise error_class(f"{summary}: {name_some(named, self.job.problems.count())}.", {"problems": problems})

    def start_over(self) -> None:
        """Make the job's first phase the next one."""
        self._starts_over = True

    def share_result(self, key: str) -> None:
        """Give the job this key if it succeeds with this chunk, so that later requests can find its result."""
        self._final_key = key

    def check(self) -> None:
        """Raise `LeaseLost` if the lease has ended, so that a long step stops early."""
        if self.lost:
            raise LeaseLost

    def checkpoint(self, payload: Any) -> None:
        """Commit what is buffered. If the worker dies, the step starts again with this payload."""
        with transaction.atomic():
            self._commit(payload=jsontext.dumps(payload), failures=0)

    @contextmanager
    def finishing(self, output: Any = None) -> Iterator[None]:
        """Open the transaction that marks the chunk done. It commits only if the lease is still ours."""
        with transaction.atomic():
            yield
            stored = None if output is None else jsontext.dumps(output)
            self._commit(state=Chunk.State.DONE, payload=b"null", output=stored)
            self.is_ending = True  # The heartbeat must not take the finished chunk for a lost one.
        self.finished = True

    def _clear_buffers(self) -> None:
        self._done = self._total = 0
        self._counts: Counter[str] = Counter()
        self._result: dict[str, Any] = {}
        self._problems: list[Problem] = []
        self._spawned: list[tuple[Step, Iterable[Any]]] = []

    def own_row(self) -> QuerySet[Chunk]:
        """Return a query for the chunk's row, which matches only while this lease holds."""
        return Chunk.objects.filter(pk=self.chunk.pk, attempt=self.chunk.attempt, state=Chunk.State.RUNNING)

    def _commit(self, **chunk_fields: Any) -> None:
        job = lock_job(self.job.pk)
        if not self.own_row().update(**chunk_fields):
            raise LeaseLost
        job.retry_reason = ""
        job.done += self._done
        job.total += self._total
        job.result |= {name: job.result.get(name, 0) + more for name, more in self._counts.items()} | self._result
        Problem.objects.bulk_create(self._problems, batch_size=1_000)
        for step, payloads in self._spawned:
            add_chunks(job, step.name, payloads, at_once=self.chunk.step in self._phases)
        advance_job(job, self._phases, self._starts_over)
        if self._final_key and not job.is_active:
            job.key = self._final_key
        job.save()
        self._clear_buffers()
