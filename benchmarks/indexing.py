"""Times `index` and `add_assets`, each beside a bare loop. A whole run takes about 20 minutes on two cores."""

import functools
import hashlib
import os
import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config

from benchmarks import workloads
from benchmarks.harness import argument_parser, describe_machine, print_table, running_server, watching_memory
from benchmarks.links import LINKS, s3_environment, serving
from scenebox.clients import SceneEngineClient

SMALL = workloads.SHAPES["SMALL"]
COUNT, SCALE = 20_000, 10
_BARE_THREADS = {"folder": 4, "S3": 64}


@dataclass
class Timing:
    rates: list[float] = field(default_factory=list)
    memory: list[int] = field(default_factory=list)

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)


def prepare(work: Path, photos: Path) -> dict[int, Path]:
    """The large set is links to the small one's files under other names, so that both lie in the page cache."""
    small, large = work / f"small-{COUNT}" / "images", work / f"small-{COUNT * SCALE}" / "images"
    paths = workloads.write_images(small, SMALL, COUNT, photos)
    for copy in range(SCALE):
        for path in paths:
            link = large / f"{copy}{path.parent.name}" / f"{copy}{path.name}"
            link.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                link.hardlink_to(path)
    return {COUNT: small, COUNT * SCALE: large}


def bare_folder(folder: Path) -> int:
    def digest(paths: list[str]) -> int:
        return len([hashlib.sha256(Path(path).read_bytes()).digest() for path in paths])

    with ThreadPoolExecutor(_BARE_THREADS["folder"]) as pool:
        return sum(pool.map(digest, ([f"{inner}/{name}" for name in names] for inner, _, names in os.walk(folder))))


def bare_bucket(folder: Path) -> int:
    client = boto3.client("s3", config=Config(max_pool_connections=_BARE_THREADS["S3"]))
    bucket = folder.parent.name
    pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix="images/")

    def digest(key: str) -> bytes:
        return hashlib.sha256(client.get_object(Bucket=bucket, Key=key)["Body"].read()).digest()

    with ThreadPoolExecutor(_BARE_THREADS["S3"]) as pool:
        return len(list(pool.map(digest, (item["Key"] for page in pages for item in page.get("Contents", [])))))


def index(source: str, sec: SceneEngineClient) -> int:
    report = sec.index(source)
    assert not report.problems, report.problems[0]
    return report.added + report.unchanged


def records_for(folder: Path, count: int) -> list[dict[str, Any]]:
    chance = random.Random(0)

    def attribute(number: int) -> Any:
        return [chance.random() < 0.3, chance.randrange(1_000), chance.random(), chance.choice(workloads.LABELS)][
            number % 4
        ]

    return [
        {
            "uri": f"{folder}/{number // 1_000:03}/{number:06}.jpg",
            "metadata": {f"attribute_{n}": attribute(n) for n in range(20)},
            "annotations": [
                {"label": chance.choice(workloads.LABELS), "bbox": [round(chance.uniform(1, 80), 2) for _ in range(4)]}
                for _ in range(3)
            ],
        }
        for number in range(count)
    ]


def timed(timing: Timing, count: int, work: Callable[[], int]) -> None:
    started = time.perf_counter()
    done = work()
    timing.rates.append(count / (time.perf_counter() - started))
    assert done == count, f"{done:,} of {count:,} were done."


def measure(name: str, folder: Path, count: int, runs: int, work: Path) -> list[object]:
    """Each run has a fresh server."""
    ours, again, bare = Timing(), Timing(), Timing()
    for _ in range(runs):
        with running_server(work / "server") as server:
            sec = server.new_project("benchmark")
            if name == "add_assets":
                sec.add_source(folder)
                run = functools.partial(
                    lambda sec, given: len(sec.add_assets(given, probe=False)), sec, records_for(folder, count)
                )
            else:
                run = functools.partial(
                    index, str(folder) if name == "folder" else f"s3://{folder.parent.name}/images", sec
                )
            with watching_memory(server, ours.memory):
                timed(ours, count, run)
            assert sec.count("" if name == "add_assets" else "exists(asset.sha256)") == count
            timed(again, count, run)
        if name != "add_assets" and count == COUNT:
            timed(bare, count, functools.partial(bare_folder if name == "folder" else bare_bucket, folder))
    beside = [f"{bare.rate:,.0f}", f"{ours.rate / bare.rate:.2f}×"] if bare.rates else ["", ""]
    rates = [f"{rate:,.0f}" for rate in (ours.rate, ours.rate * 60)]
    return [name, f"{count:,}", *rates, *beside, f"{again.rate:,.0f}", f"{max(ours.memory) / 1e6:,.0f}"]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--only", action="append", choices=["folder", "S3", "add_assets"], help="may be repeated")
    parser.add_argument("--small", action="store_true", help=f"leave out the one run at {SCALE} times the size")
    options = parser.parse_args()
    print(describe_machine(), end="\n\n")
    folders = prepare(options.work, options.photos)
    with serving(options.work, LINKS["near"]) as url:
        os.environ |= s3_environment(url)
        rows = [
            measure(name, folder, count, options.runs if count == COUNT else 1, options.work)
            for name in options.only or ["folder", "S3", "add_assets"]
            for count, folder in folders.items()
            if count == COUNT or not options.small
        ]
    header = ["From", "Assets", "A second", "A minute", "Bare loop, a second", "SceneBox is", "Second run, a second"]
    print_table([*header, "Peak memory, MB"], rows)


if __name__ == "__main__":
    main()
