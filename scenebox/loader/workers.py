"""Worker processes that run the caller's transforms. They never touch the network."""

import multiprocessing
import os
import pickle
import signal
import threading
import traceback
from collections.abc import Callable
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any

from scenebox.errors import InvalidInput, LoaderError
from scenebox.loader.batching import BatchMaker, Made, name_asset
from scenebox.loader.mailbox import Mailbox, new_memory_file
from scenebox.shards.blocks import PackedSample
from scenebox.shards.documents import decode_document

_NO_SAMPLE = -1
_CHECK_SECONDS = 0.5


class Worker:
    """The parent's handle on one process. One thread at a time may call `make`."""

    def __init__(self, number: int, maker: BatchMaker, context: Any, init: Callable[[int], None] | None) -> None:
        context = context if hasattr(context, "Process") else multiprocessing.get_context(context)
        ours, theirs = context.Pipe()
        descriptor = new_memory_file()
        self._mailbox = Mailbox(ours, descriptor, maker.arrays.reduce)
        self._in_use = threading.Lock()
        self._process = context.Process(
            target=_serve, args=(theirs, number, maker, init), name=f"scenebox-worker-{number}", daemon=True
        )
        try:
            self._process.start()
            reduction.send_handle(ours, descriptor, self._process.pid)
        except BaseException as error:
            self.stop()
            if isinstance(error, pickle.PicklingError | AttributeError | TypeError):
                raise InvalidInput(
                    f"A transform cannot be sent to a worker process: {error}. "
                    "Define it at the top level of a module, or use num_workers=0."
                ) from error
            raise
        finally:
            theirs.close()

    @property
    def is_idle(self) -> bool:
        return self._process.is_alive() and not self._in_use.locked()

    def make(self, samples: list[PackedSample], key: tuple[int, int]) -> Made:
        with self._in_use:
            try:
                self._mailbox.set_mark(_NO_SAMPLE)
                self._mailbox.send(([tuple(map(pickle.PickleBuffer, sample)) for sample in samples], key))
                # A process that the transform started may hold the pipe open after the worker has died.
                while not self._mailbox.pipe.poll(_CHECK_SECONDS):
                    if not self._process.is_alive():
                        raise EOFError
                made, failure = self._mailbox.receive()
            except (EOFError, ConnectionError):
                raise self._death(samples) from None
        if failure:
            raise _rebuilt(*failure)
        return made

    def stop(self) -> None:
        if self._process.pid is not None:
            self._process.kill()
            self._process.join()
        with self._in_use:
            self._mailbox.close()
            self._mailbox = None  # type: ignore[assignment]  # A late thread must not use a recycled descriptor.
            self._process.close()

    def _death(self, samples: list[PackedSample]) -> LoaderError:
        self._process.join(1)
        code, mark = self._process.exitcode, self._mailbox.mark()
        cause = f"exit code {code}" if code is None or code >= 0 else f"signal {signal.Signals(-code).name}"
        hint = " The system may have run out of memory." if code == -signal.SIGKILL else ""
        _, document = samples[max(mark, 0)]
        asset = name_asset(decode_document(document)["metadata"]["asset"])
        where = asset if mark >= 0 else f"the batch that starts with {asset}"
        return LoaderError(f"Worker process {self._process.pid} died ({cause}) while it worked on {where}.{hint}")


def _serve(pipe: Connection, number: int, maker: BatchMaker, init: Callable[[int], None] | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle; it then stops us.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    maker.arrays.start_worker_process()
    try:
        mailbox = Mailbox(pipe, reduction.recv_handle(pipe), maker.arrays.reduce)
        while True:
            samples, key = mailbox.receive()
            try:
                if init:
                    init(number)
                    init = None
                mailbox.send((maker.make(samples, key, mailbox.set_mark), None))
            except Exception as error:
                mailbox.send((None, _portable(error)))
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
