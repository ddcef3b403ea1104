"""Times one index job and one pack job on one worker and on two, over the far link. It takes about five minutes."""

import os
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.common.cli import build_parser, describe_machine, print_table
from benchmarks.common.images import IMAGE_SPECS, write_images
from benchmarks.common.links import LINKS, s3_environment, serving
from scenebox.clients import SceneEngineClient
from tests.support.cluster import Cluster, Role
from tests.support.server import SCENEBOX
from tests.support.services import Postgres

COUNT = 4_000


def measure_jobs(sec: SceneEngineClient, source: str) -> Iterator[tuple[str, float]]:
    """Index and then pack the source, and yield each job's name and images per second."""
    started_at = time.perf_counter()
    assert sec.index(source, set_id="all").added == COUNT
    yield "Index", COUNT / (time.perf_counter() - started_at)
    version = sec.commit_set("all")
    started_at = time.perf_counter()
    assert len(sec.get_streamable_set(version)) == COUNT
    yield "Pack", COUNT / (time.perf_counter() - started_at)


def start_on_core(worker: Role, core: int) -> None:
    """Start a worker pinned to one core, where it stands for a machine of its own."""
    worker.command = ["taskset", "--cpu-list", str(core), *SCENEBOX, "worker"]
    worker.start()
    while not psutil.Process(worker.process.pid).children():
        time.sleep(0.1)
    time.sleep(2)  # Its child process needs a moment before it takes tasks.


def main() -> None:
    options = build_parser(__doc__).parse_args()
    print(describe_machine(), end="\n\n")
    bucket = f"large-{COUNT}"
    cores = sorted(os.sched_getaffinity(0))
    write_images(options.work / bucket / "images", IMAGE_SPECS["LARGE"], COUNT, options.photos)
    rates: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder, serving(options.work, LINKS["far"]) as url:
        store = Path(folder, "store")
        settings = s3_environment(url) | {"SCENEBOX_STORE": str(store), "SCENEBOX_WORKER_PROCESSES": "1"}
        with Postgres(Path(folder, "postgres")) as postgres, Cluster(Path(folder), postgres, **settings) as cluster:
            for run in range(options.runs):
                for count in (1, 2):
                    for worker in cluster.workers:
                        worker.kill()
                    for worker, core in zip(cluster.workers[:count], cores, strict=False):
                        start_on_core(worker, core)
                    sec = cluster.webs[0].new_project(f"run {run} on {count}")
                    for job, rate in measure_jobs(sec, f"s3://{bucket}/images"):
                        rates[job][count].append(rate)
                    shutil.rmtree(store / "projects")
    medians = {job: [statistics.median(by_count[count]) for count in (1, 2)] for job, by_count in rates.items()}
    rows = [[job, f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}×"] for job, (one, two) in medians.items()]
    print_table(["Images a second", "One worker", "Two workers", "Gain"], rows)


if __name__ == "__main__":
    main()
