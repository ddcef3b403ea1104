"""Times `index` and `add_assets`, each beside a bare loop. A whole run takes about 20 minutes on two cores."""

import functools
import hashlib
import os
import random
import statistics
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config

from benchmarks.common.cli import build_parser, describe_machine, print_table
from benchmarks.common.images import IMAGE_SPECS, LABELS, write_images
from benchmarks.common.links import LINKS, s3_environment, serving
from benchmarks.common.releases import CHECKOUT, unpack_release
from benchmarks.common.server import running_server, watching_memory
from scenebox.clients import SceneEngineClient

COUNT = 20_000
SCALE = 10
CASES = ("folder", "S3", "add_assets")
_BARE_FOLDER_THREADS = 4
_BARE_S3_THREADS = 64


def prepare_folders(work: Path, photos: Path) -> dict[int, Path]:
    """Return a folder of images for each of the two counts.

    The large one has hard links to the small one's files, so that both fit into the page cache.
    """
    small = work / f"small-{COUNT}" / "images"
    large = work / f"small-{COUNT * SCALE}" / "images"
    paths = write_images(small, IMAGE_SPECS["SMALL"], COUNT, photos)
    for copy in range(SCALE):
        for path in paths:
            link = large / f"{copy}{path.parent.name}" / f"{copy}{path.name}"
            link.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                link.hardlink_to(path)
    return {COUNT: small, COUNT * SCALE: large}


def hash_folder(folder: Path) -> int:
    """List, read and hash the folder's files without SceneBox, and return their number."""

    def hash_files(paths: list[str]) -> int:
        return len([hashlib.sha256(Path(path).read_bytes()).digest() for path in paths])

    paths_by_subfolder = ([f"{subfolder}/{name}" for name in names] for subfolder, _, names in os.walk(folder))
    with ThreadPoolExecutor(_BARE_FOLDER_THREADS) as pool:
        return sum(pool.map(hash_files, paths_by_subfolder))


def hash_bucket(folder: Path) -> int:
    """Do as `hash_folder` does, but through the simulated S3 server."""
    client = boto3.client("s3", config=Config(max_pool_connections=_BARE_S3_THREADS))
    bucket = folder.parent.name
    pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix="images/")

    def hash_object(key: str) -> bytes:
        return hashlib.sha256(client.get_object(Bucket=bucket, Key=key)["Body"].read()).digest()

    keys = (item["Key"] for page in pages for item in page.get("Contents", []))
    with ThreadPoolExecutor(_BARE_S3_THREADS) as pool:
        return len(list(pool.map(hash_object, keys)))


def build_records(folder: Path, count: int) -> list[dict[str, Any]]:
    """Return records with 3 boxes and 20 attributes, which are booleans, integers, floats and strings in turn."""
    rng = random.Random(0)

    def draw_attribute(number: int) -> Any:
        candidates = [rng.random() < 0.3, rng.randrange(1_000), rng.random(), rng.choice(LABELS)]
        return candidates[number % 4]

    return [
        {
            "uri": f"{folder}/{number // 1_000:03}/{number:06}.jpg",
            "metadata": {f"attribute_{n}": draw_attribute(n) for n in range(20)},
            "annotations": [
                {"label": rng.choice(LABELS), "bbox": [round(rng.uniform(1, 80), 2) for _ in range(4)]}
                for _ in range(3)
            ],
        }
        for number in range(count)
    ]


def prepare_ingest(case: str, sec: SceneEngineClient, folder: Path, count: int) -> Callable[[], int]:
    """Return the function to time, which takes in all the assets and returns their number."""
    if case == "add_assets":
        sec.add_source(folder)
        records = build_records(folder, count)
        return lambda: len(sec.add_assets(records, probe=False))
    source = str(folder) if case == "folder" else f"s3://{folder.parent.name}/images"

    def index() -> int:
        report = sec.index(source)
        assert not report.problems, report.problems[0]
        return report.added + report.unchanged

    return index


def measure_rate(function: Callable[[], int], count: int) -> float:
    """Return the assets per second of a function that must handle `count` of them."""
    started_at = time.perf_counter()
    done = function()
    seconds = time.perf_counter() - started_at
    assert done == count, f"{done:,} of {count:,} were done."
    return count / seconds


def measure_case(case: str, folder: Path, count: int, runs: int, work: Path) -> list[object]:
    """Return one row of the table. Each run has a fresh server, which takes in the same assets twice."""
    first_rates, second_rates, bare_rates, memory = [], [], [], []
    for _ in range(runs):
        with running_server(work / "server") as server:
            sec = server.new_project("benchmark")
            ingest = prepare_ingest(case, sec, folder, count)
            with watching_memory(server, memory):
                first_rates.append(measure_rate(ingest, count))
            assert sec.count("" if case == "add_assets" else "exists(asset.sha256)") == count
            second_rates.append(measure_rate(ingest, count))
        if case != "add_assets" and count == COUNT:
            bare_loop = functools.partial(hash_folder if case == "folder" else hash_bucket, folder)
            bare_rates.append(measure_rate(bare_loop, count))
    rate = statistics.median(first_rates)
    bare_rate = statistics.median(bare_rates) if bare_rates else None
    return [
        case,
        f"{count:,}",
        f"{rate:,.0f}",
        f"{rate * 60:,.0f}",
        f"{bare_rate:,.0f}" if bare_rate else "",
        f"{rate / bare_rate:.2f}×" if bare_rate else "",
        f"{statistics.median(second_rates):,.0f}",
        f"{max(memory) / 1e6:,.0f}",
    ]


def compare_ingest(release: Path, cases: Sequence[str], options: Namespace) -> None:
    """Time a first run beside that of the code in `release`. The two take turns, each time on a fresh server."""
    folder = options.work / f"small-{COUNT}" / "images"
    write_images(folder, IMAGE_SPECS["SMALL"], COUNT, options.photos)
    rates: dict[tuple[str, Path], list[float]] = {(case, code): [] for case in cases for code in (release, CHECKOUT)}
    for _ in range(options.runs):
        for code in (release, CHECKOUT):
            with running_server(options.work / "server", code=code) as server:
                for case in cases:
                    ingest = prepare_ingest(case, server.new_project(case.lower().replace("_", "-")), folder, COUNT)
                    rates[case, code].append(measure_rate(ingest, COUNT))
    rows = []
    for case in cases:
        before, now = (statistics.median(rates[case, code]) for code in (release, CHECKOUT))
        rows.append([case, f"{before:,.0f}", f"{now:,.0f}", f"{now / before:.0%}"])
    print_table([f"{COUNT:,} assets a second, from", release.name, "Today", "Kept"], rows)


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--only", action="append", choices=CASES, help="run only this case; may be repeated")
    parser.add_argument("--small", action="store_true", help=f"leave out the one run at {SCALE} times the size")
    parser.add_argument("--against", metavar="COMMIT", help="only compare the first run's rate with this commit's")
    options = parser.parse_args()
    options.work = options.work.resolve()
    options.work.mkdir(parents=True, exist_ok=True)
    print(describe_machine(), end="\n\n")
    rows = []
    with serving(options.work, LINKS["near"]) as url:
        os.environ |= s3_environment(url)
        if options.against:
            compare_ingest(unpack_release(options.against, options.work), options.only or CASES, options)
            return
        folders = prepare_folders(options.work, options.photos)
        for case in options.only or CASES:
            rows.append(measure_case(case, folders[COUNT], COUNT, options.runs, options.work))
            if not options.small:
                rows.append(measure_case(case, folders[COUNT * SCALE], COUNT * SCALE, runs=1, work=options.work))
    header = ["From", "Assets", "A second", "A minute", "Bare loop, a second", "SceneBox is", "Second run, a second"]
    print_table([*header, "Peak memory, MB"], rows)


if __name__ == "__main__":
    main()
