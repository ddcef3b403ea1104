"""Commits and plans millions of generated assets, and measures the workers' memory and what a second one gains."""

import shutil
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.common.cli import print_table, time_call
from benchmarks.common.server import RunningServer, running_server
from benchmarks.queries.projects import QueryServer, running_query_server
from scenebox.clients import SceneEngineClient

_ORIGINAL_COUNT = 100_000
_COPIES = 50


def measure_scale(options: Namespace) -> None:
    """The images do not exist. Their media count as packed, in shards that are holes of the right size."""
    options.keep = False
    with ExitStack() as cleanup:
        with running_query_server(options, "scale", SCENEBOX_WORKER_PROCESSES="2") as query_server:
            from benchmarks.packing import database

            query_server.load_project("original", _ORIGINAL_COUNT)
            query_server.server.new_project("scale").add_source(query_server.image_root)
            cleanup.enter_context(database.without_refresher("scale"))
            query_server.database.load_copies("scale", "original", _COPIES)
            query_server.database.vacuum()
            _measure_largest(query_server)
            # One worker and two get different assets, so that neither can reuse what the other has written.
            for workers, copies in ((1, "1[0-4]"), (2, "1[5-9]")):
                query_server.client("scale").create_set(f"on-{workers}", f'asset.path matches "{copies}/*"')
        _compare_workers(query_server.server.data_dir)
    shutil.rmtree(query_server.server.data_dir)


def _measure_largest(query_server: QueryServer) -> None:
    from benchmarks.packing import database

    sec = query_server.client("scale")
    sec.create_set("all", "", live=True)
    rows = []

    def measure(title: str, function: Callable[[str], object], reference: str) -> None:
        peaks: dict[int, int] = {}
        with _watching_workers(query_server.server, peaks):
            seconds = time_call(function, reference)
        rows.append([title, f"{seconds:,.1f}", f"{max(peaks.values()) / 1e6:,.0f}"])

    measure("The first commit", sec.commit_set, "all")
    database.pretend_media_are_packed("scale", "all@v1")
    measure("The first plan", sec.get_streamable_set, "all@v1")
    sec.set_values("checked", dict.fromkeys(database.pick_ids("scale", 10), True))
    measure("Commit and plan after editing ten assets", sec.get_streamable_set, "all")
    print_table([f"{_ORIGINAL_COUNT * _COPIES:,} assets, two workers", "Seconds", "Largest worker, MB"], rows)


def _compare_workers(data_dir: Path) -> None:
    seconds = []
    for workers in (1, 2):
        with running_server(data_dir, keep=True, SCENEBOX_WORKER_PROCESSES=str(workers)) as server:
            sec, name = SceneEngineClient(server.token, server.url, "scale"), f"on-{workers}"
            sec.commit_set(sec.create_set(f"warm-up-{workers}"))
            seconds.append([time_call(sec.commit_set, name), time_call(sec.get_streamable_set, name)])
    rows = [
        [job, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}×"]
        for job, one, two in zip(("Commit", "Plan"), *seconds, strict=True)
    ]
    print_table([f"{5 * _ORIGINAL_COUNT:,} assets, s", "One worker", "Two workers", "Gain"], rows)


def _find_workers(server: RunningServer) -> list[psutil.Process]:
    [parent] = [child for child in psutil.Process(server.process.pid).children() if "worker" in child.cmdline()]
    return parent.children()


@contextmanager
def _watching_workers(server: RunningServer, peaks: dict[int, int]) -> Iterator[None]:
    """Keep the largest resident size of each worker process in `peaks`, by its id."""
    done = threading.Event()
    workers = _find_workers(server)

    def watch() -> None:
        while not done.is_set():
            with suppress(psutil.Error):
                for process in workers:
                    peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss)
            time.sleep(0.1)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
