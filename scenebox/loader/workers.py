"""Worker processes that decode, or run the caller's transforms. They never touch the network."""

import gc
import os
import pickle
import queue
import signal
import threading
import traceback
from collections.abc import Callable, Sequence
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any

from scenebox.errors import InvalidInput, LoaderError
from scenebox.loader.backend import Arrays
from scenebox.loader.batching import name_asset
from scenebox.loader.mailbox import Mailbox, new_memory_file, with_mail
from scenebox.loader.threads import Closed
from scenebox.shards.documents import decode_asset_info
from scenebox.shards.reader import PackedSample

Job = Callable[[list[PackedSample], Any, Callable[[int], Any]], Any]
"""Takes the samples, the note that came with them, and a function to tell which sample is next."""
Init = Callable[[int], None] | None

LANES = 2
"""While a worker is on one lane's batch, the next lies ready in the other, so it never waits for the parent's GIL."""
_WHOLE_BATCH, _NOT_AT_WORK = -1, -2
_CHECK_SECONDS = 0.5


class Worker:
    """The parent's handle on one process. As many threads as there are lanes may call `run` at once."""

    def __init__(self, number: int, job: Job, arrays: Arrays, context: Any, init: Init) -> None:
        self.job = job
        ours, theirs = zip(*(context.Pipe() for _ in range(LANES)), strict=True)
        files = {pipe: new_memory_file() for pipe in ours}
        self._free_lanes: queue.SimpleQueue[Mailbox | None] = queue.SimpleQueue()
        for pipe, descriptor in files.items():
            self._free_lanes.put(Mailbox(pipe, descriptor, arrays.reduce))
        self._sent: dict[Mailbox, list[PackedSample]] = {}
        self._finding_cause = threading.Lock()
        self._cause_of_death = ""
        self._process = context.Process(
            target=_serve, args=(theirs, number, job, arrays, init), name=f"scenebox-worker-{number}", daemon=True
        )
        try:
            self._process.start()
            for pipe, descriptor in files.items():
                reduction.send_handle(pipe, descriptor, self._process.pid)
        except BaseException as error:
            self.stop()
            if isinstance(error, pickle.PicklingError | AttributeError | TypeError):
                raise InvalidInput(
                    f"A transform cannot be sent to a worker process: {error}. "
                    "Define it at the top level of a module, or use num_workers=0."
                ) from error
            raise
        finally:
            for pipe in theirs:
                pipe.close()

    @property
    def is_idle(self) -> bool:
        return self._process.is_alive() and self._free_lanes.qsize() == LANES

    def run(self, samples: list[PackedSample], note: Any) -> Any:
        lane = self._free_lanes.get()
        try:
            if lane is None:
                raise Closed
            result, failure = self._ask(lane, samples, note)
        finally:
            self._free_lanes.put(lane)
        if failure:
            raise _rebuilt(*failure)
        return result

    def kill(self) -> None:
        if self._process.pid is not None:
            self._process.kill()

    def stop(self) -> None:
        self.kill()
        if self._process.pid is not None:
            self._process.join()
        for lane in filter(None, [self._free_lanes.get() for _ in range(LANES)]):
            lane.close()
        self._free_lanes.put(None)  # A late thread must not use a recycled descriptor.
        self._process.close()

    def _ask(self, lane: Mailbox, samples: list[PackedSample], note: Any) -> Any:
        lane.set_mark(_NOT_AT_WORK)
        self._sent[lane] = samples
        try:
            lane.send_samples(samples, note)
            # A process that the transform started may hold the pipe open after the worker has died.
            while not with_mail([lane], _CHECK_SECONDS):
                if not self._process.is_alive():
                    raise EOFError
            return lane.receive_answer()
        except (EOFError, ConnectionError):
            with self._finding_cause:
                self._cause_of_death = self._cause_of_death or self._describe_death(samples)
            raise LoaderError(self._cause_of_death) from None
        finally:
            del self._sent[lane]

    def _describe_death(self, own: list[PackedSample]) -> str:
        """The batch at fault may be another lane's."""
        self._process.join(1)
        code = self._process.exitcode
        cause = f"exit code {code}" if code is None or code >= 0 else f"signal {signal.Signals(-code).name}"
        hint = " The system may have run out of memory." if code == -signal.SIGKILL else ""
        begun = [(lane.mark(), sent) for lane, sent in self._sent.copy().items() if lane.mark() != _NOT_AT_WORK]
        mark, samples = begun[0] if begun else (_WHOLE_BATCH, own)
        asset = name_asset(decode_asset_info(samples[max(mark, 0)][1]))
        where = asset if mark >= 0 else f"the batch that starts with {asset}"
        return f"Worker process {self._process.pid} died ({cause}) while it worked on {where}.{hint}"


def stop_workers(workers: list[Worker], owner: int | None = None) -> None:
    if owner in (None, os.getpid()):
        for worker in workers:
            worker.kill()  # All first: a large process takes tens of milliseconds to go.
        while workers:
            workers.pop().stop()


def _serve(pipes: Sequence[Connection], number: int, job: Job, arrays: Arrays, init: Init) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle; it then stops us.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()  # A collection would write to every inherited object, and so copy the parent's heap.
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    arrays.start_worker_process()
    try:
        lanes = [Mailbox(pipe, reduction.recv_handle(pipe), arrays.reduce) for pipe in pipes]
        while True:
            for lane in with_mail(lanes):
                lane.set_mark(_WHOLE_BATCH)
                samples, note = lane.receive_samples()
                try:
                    if init:
                        init(number)
                        init = None
                    lane.send_answer((job(samples, note, lane.set_mark), None))
                except Exception as error:
                    lane.send_answer((None, _portable(error)))
                lane.set_mark(_NOT_AT_WORK)
    except (EOFError, ConnectionError):
        pass


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        threading.Event().wait(_CHECK_SECONDS)
    os._exit(1)


def _portable(error: Exception) -> tuple[str, bytes | None, str]:
    """The message, the caller's own exception if it can be pickled, and its traceback as text."""
    is_ours = isinstance(error, LoaderError)
    cause = error.__cause__ if is_ours and error.__cause__ else error
    try:
        pickled = pickle.dumps(cause)
        pickle.loads(pickled)
    except Exception:
        pickled = None
    message = str(error) if is_ours else f"A worker process failed: {type(error).__name__}: {error}"
    return message, pickled, "".join(traceback.format_exception(cause))


def _rebuilt(message: str, pickled: bytes | None, trace: str) -> LoaderError:
    error = LoaderError(message)
    error.__cause__ = pickle.loads(pickled) if pickled else None
    error.add_note(f"In the worker process:\n{trace}")
    return error
