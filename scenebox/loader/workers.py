"""Runs worker processes that decode batches or run the user's transforms. They never touch the network.

Samples and batches travel through nameless files in memory. Only their sizes go through a pipe.
"""

import gc
import io
import itertools
import mmap
import os
import pickle
import queue
import select
import signal
import tempfile
import threading
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from scenebox.errors import InvalidInput, LoaderError
from scenebox.loader.backend import NumpyBackend
from scenebox.loader.batching import WHOLE_BATCH, ProgressFn, describe_asset
from scenebox.shards.documents import decode_asset_info
from scenebox.shards.reader import RawSample

WorkerFn = Callable[[list[RawSample], Any, ProgressFn], Any]
"""A worker calls this for each batch, with the samples, the argument that was sent with them, and a `ProgressFn`."""
WorkerInitFn = Callable[[int], None]

CHANNELS_PER_WORKER = 2
"""While a worker is on one channel's batch, the next is ready in the other, so it never waits for the parent's GIL."""

# A channel's progress is the index of the sample that the worker is on, or `WHOLE_BATCH`, or this.
_NOT_STARTED = -2
_PROGRESS_BYTES = 8
_LIVENESS_CHECK_SECONDS = 0.5
_MAX_BUFFERS_PER_SYSCALL = 1_024


class WorkerStopped(Exception):
    """The loader was closed and has stopped the worker, so nobody wants the batch any more."""


class Worker:
    """The parent's handle on one worker process. As many threads as it has channels may call `run` at once."""

    def __init__(
        self, worker_id: int, function: WorkerFn, backend: NumpyBackend, context: Any, init_fn: WorkerInitFn | None
    ) -> None:
        self.function = function
        parent_pipes, child_pipes = zip(*(context.Pipe() for _ in range(CHANNELS_PER_WORKER)), strict=True)
        memory_files = {pipe: _create_memory_file() for pipe in parent_pipes}
        self._free_channels: queue.SimpleQueue[_Channel | None] = queue.SimpleQueue()
        for pipe, descriptor in memory_files.items():
            self._free_channels.put(_Channel(pipe, descriptor, backend.reduce))
        self._samples_in_flight: dict[_Channel, list[RawSample]] = {}
        self._death_lock = threading.Lock()
        self._death_message = ""
        self._process = context.Process(
            target=_worker_loop,
            args=(child_pipes, worker_id, function, backend, init_fn),
            name=f"scenebox-worker-{worker_id}",
            daemon=True,
        )
        try:
            self._process.start()
            for pipe, descriptor in memory_files.items():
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
            for pipe in child_pipes:
                pipe.close()

    @property
    def is_idle(self) -> bool:
        """Return whether the process is alive and has no batch, so that another epoch can use it."""
        return self._process.is_alive() and self._free_channels.qsize() == CHANNELS_PER_WORKER

    def run(self, samples: list[RawSample], argument: Any) -> Any:
        """Call the worker's function in its process, and return the result. A failure there raises `LoaderError`."""
        channel = self._free_channels.get()
        try:
            if channel is None:
                raise WorkerStopped
            result, remote_error = self._round_trip(channel, samples, argument)
        finally:
            self._free_channels.put(channel)
        if remote_error:
            raise remote_error.to_loader_error()
        return result

    def kill(self) -> None:
        """Kill the process without waiting for it."""
        if self._process.pid is not None:
            self._process.kill()

    def stop(self) -> None:
        """Kill the process, wait for it, and close its channels."""
        self.kill()
        if self._process.pid is not None:
            self._process.join()
        channels = [self._free_channels.get() for _ in range(CHANNELS_PER_WORKER)]
        for channel in channels:
            if channel is not None:
                channel.close()
        self._free_channels.put(None)  # A late thread gets this, and so cannot use a recycled descriptor.
        self._process.close()

    def _round_trip(self, channel: "_Channel", samples: list[RawSample], argument: Any) -> Any:
        channel.set_progress(_NOT_STARTED)
        self._samples_in_flight[channel] = samples
        try:
            channel.send_samples(samples, argument)
            # A process that the transform started may hold the pipe open after the worker has died.
            while not _wait_until_readable([channel], _LIVENESS_CHECK_SECONDS):
                if not self._process.is_alive():
                    raise EOFError
            return channel.receive_result()
        except (EOFError, ConnectionError):
            with self._death_lock:
                if not self._death_message:
                    self._death_message = self._describe_death(samples)
            raise LoaderError(self._death_message) from None
        finally:
            del self._samples_in_flight[channel]

    def _describe_death(self, own_samples: list[RawSample]) -> str:
        """Say how the process died, and on which asset. That may be in the batch of another channel."""
        self._process.join(1)
        code = self._process.exitcode
        cause = f"exit code {code}" if code is None or code >= 0 else f"signal {signal.Signals(-code).name}"
        hint = " The system may have run out of memory." if code == -signal.SIGKILL else ""
        progress, samples = WHOLE_BATCH, own_samples
        for channel, samples_in_channel in self._samples_in_flight.copy().items():
            channel_progress = channel.get_progress()
            if channel_progress != _NOT_STARTED:
                progress, samples = channel_progress, samples_in_channel
                break
        _, document, _ = samples[0 if progress == WHOLE_BATCH else progress]
        culprit = describe_asset(decode_asset_info(document))
        if progress == WHOLE_BATCH:
            culprit = f"the batch that starts with {culprit}"
        return f"Worker process {self._process.pid} died ({cause}) while it worked on {culprit}.{hint}"


def stop_workers(workers: list[Worker], owner_pid: int | None = None) -> None:
    """Stop the workers and empty the list. With `owner_pid`, a forked copy of that process does nothing."""
    if owner_pid not in (None, os.getpid()):
        return
    # All are killed before any is waited for, because a large process takes tens of milliseconds to go.
    for worker in workers:
        worker.kill()
    while workers:
        workers.pop().stop()


def _worker_loop(
    pipes: Sequence[Connection], worker_id: int, function: WorkerFn, backend: NumpyBackend, init_fn: WorkerInitFn | None
) -> None:
    """Serve batches in the worker process until the parent closes the pipes, kills it, or dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C, and then stops its workers.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()  # A collection would write to every inherited object, and so copy the parent's heap.
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    backend.init_worker()
    try:
        channels = [_Channel(pipe, reduction.recv_handle(pipe), backend.reduce) for pipe in pipes]
        while True:
            for channel in _wait_until_readable(channels):
                channel.set_progress(WHOLE_BATCH)
                samples, argument = channel.receive_samples()
                try:
                    # This runs with the first batch, so that its error has a way back to the parent.
                    if init_fn:
                        init_fn(worker_id)
                        init_fn = None
                    channel.send_result((function(samples, argument, channel.set_progress), None))
                except Exception as error:
                    channel.send_result((None, _RemoteError.from_exception(error)))
                channel.set_progress(_NOT_STARTED)
    except (EOFError, ConnectionError):
        pass


def _exit_with_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        threading.Event().wait(_LIVENESS_CHECK_SECONDS)
    os._exit(1)


class _RemoteError(NamedTuple):
    """An exception from a worker, in a form that can always be pickled."""

    message: str
    pickled_cause: bytes | None
    """This is the user's own exception, unless that does not survive pickling."""
    traceback_text: str

    @classmethod
    def from_exception(cls, error: Exception) -> "_RemoteError":
        if isinstance(error, LoaderError):
            message = str(error)
            cause = error.__cause__ or error
        else:
            message = f"A worker process failed: {type(error).__name__}: {error}"
            cause = error
        try:
            pickled_cause = pickle.dumps(cause)
            pickle.loads(pickled_cause)
        except Exception:
            pickled_cause = None
        return cls(message, pickled_cause, "".join(traceback.format_exception(cause)))

    def to_loader_error(self) -> LoaderError:
        error = LoaderError(self.message)
        error.__cause__ = pickle.loads(self.pickled_cause) if self.pickled_cause else None
        error.add_note(f"In the worker process:\n{self.traceback_text}")
        return error


class _Channel:
    """One end of a connection between the parent and a worker, made of a pipe and a reused file in memory.

    Samples go one way and results the other, in turns, so one file serves both. The receiver gets its own copy.
    """

    def __init__(self, pipe: Connection, descriptor: int, reduce: Callable[[Any], Any]) -> None:
        self._pipe = pipe
        self._descriptor = descriptor
        self._pickler_class = type("Pickler", (pickle.Pickler,), {"reducer_override": staticmethod(reduce)})
        self._progress = memoryview(mmap.mmap(descriptor, _PROGRESS_BYTES)).cast("q")

    def fileno(self) -> int:
        return self._pipe.fileno()

    def send_samples(self, samples: list[RawSample], argument: Any) -> None:
        parts = [part for media, document, _ in samples for part in (media, document)]
        _transfer(os.pwritev, self._descriptor, parts)
        offsets = list(itertools.accumulate(map(len, parts), initial=0))
        self._pipe.send_bytes(pickle.dumps((offsets, [ref for _, _, ref in samples], argument)))

    def receive_samples(self) -> tuple[list[RawSample], Any]:
        offsets, refs, argument = self._pipe.recv()
        data = np.empty(offsets[-1], np.uint8).data
        _transfer(os.preadv, self._descriptor, [data])
        parts = [data[start:stop] for start, stop in itertools.pairwise(offsets)]
        return list(zip(parts[::2], parts[1::2], refs, strict=True)), argument

    def send_result(self, value: Any) -> None:
        """Send any value that can be pickled. Its arrays are written straight from their own memory."""
        buffers: list[pickle.PickleBuffer] = []
        stream = io.BytesIO()
        self._pickler_class(stream, protocol=5, buffer_callback=buffers.append).dump(value)
        parts = [stream.getbuffer(), *(buffer.raw() for buffer in buffers)]
        _transfer(os.pwritev, self._descriptor, parts)
        self._pipe.send_bytes(pickle.dumps([len(part) for part in parts]))

    def receive_result(self) -> Any:
        parts = [np.empty(length, np.uint8).data for length in self._pipe.recv()]
        _transfer(os.preadv, self._descriptor, parts)
        return pickle.loads(parts[0], buffers=parts[1:])

    def set_progress(self, progress: int) -> None:
        """Store a number at the start of the file, where the other process can read it even after this one has died."""
        self._progress[0] = progress

    def get_progress(self) -> int:
        return self._progress[0]

    def close(self) -> None:
        self._pipe.close()
        self._progress.release()
        os.close(self._descriptor)


def _create_memory_file() -> int:
    """Return the descriptor of a nameless file.

    It is not in /dev/shm, so a container's 64 MB there is no limit, and nothing is left if all its owners are killed.
    """
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("scenebox-batches")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, _PROGRESS_BYTES)
    return descriptor


def _wait_until_readable(channels: Sequence[_Channel], timeout: float | None = None) -> list[_Channel]:
    """Return the channels that have a message or whose other end is closed, after at most `timeout` seconds."""
    poller = select.poll()
    for channel in channels:
        poller.register(channel, select.POLLIN)
    ready = dict(poller.poll(None if timeout is None else timeout * 1_000))
    return [channel for channel in channels if channel.fileno() in ready]


def _transfer(syscall: Callable[..., int], descriptor: int, parts: list[memoryview]) -> None:
    """Read or write all parts with `os.preadv` or `os.pwritev`, many at a time, as each call gives up the GIL."""
    pending = deque(filter(len, parts))
    offset = _PROGRESS_BYTES
    end = offset + sum(map(len, pending))
    while pending:
        transferred = syscall(descriptor, list(itertools.islice(pending, _MAX_BUFFERS_PER_SYSCALL)), offset)
        if not transferred:
            raise EOFError
        offset += transferred
        if offset == end:
            return
        while len(pending[0]) <= transferred:
            transferred -= len(pending.popleft())
        pending[0] = pending[0][transferred:]
