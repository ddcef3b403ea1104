"""Times one index job and one pack job on one worker and on two, over the far link. It takes about ten minutes."""

import os
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks import workloads
from benchmarks.harness import argument_parser, describe_machine, print_table
from benchmarks.links import LINKS, s3_environment, serving
from scenebox.clients import SceneEngineClient
from tests.support.cluster import Cluster, Role
from tests.support.services import Postgres

COUNT = 4_000


def timings(sec: SceneEngineClient, source: str) -> Iterator[tuple[str, float]]:
    started = time.perf_counter()
    assert sec.index(source, set_id="all").added == COUNT
    yield "Index", COUNT / (time.perf_counter() - started)
    version = sec.commit_set("all")
    started = time.perf_counter()
    assert len(sec.get_streamable_set(version)) == COUNT
    yield "Pack", COUNT / (time.perf_counter() - started)


def start_on_core(worker: Role, core: int) -> None:
    """A worker with one process and one core stands for a machine."""
    worker.command = ["taskset", "--cpu-list", str(core), *worker.command[-4:]]
    worker.start()
    while not psutil.Process(worker.process.pid).children():
        time.sleep(0.1)
    time.sleep(2)


def main() -> None:
    options = argument_parser(__doc__).parse_args()
    print(describe_machine(), end="\n\n")
    bucket, cores = f"large-{COUNT}", sorted(os.sched_getaffinity(0))
    workloads.write_images(options.work / bucket / "images", workloads.SHAPES["LARGE"], COUNT, options.photos)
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
                    for job, rate in timings(sec, f"s3://{bucket}/images"):
                        rates[job][count].append(rate)
                    shutil.rmtree(store / "projects")
    medians = {job: [statistics.median(found[count]) for count in (1, 2)] for job, found in rates.items()}
    rows = [[job, f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}×"] for job, (one, two) in medians.items()]
    print_table(["Images a second", "One worker", "Two workers", "Gain"], rows)


if __name__ == "__main__":
    main()
