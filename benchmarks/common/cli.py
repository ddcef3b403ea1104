"""The options that every benchmark takes, and the helpers with which it times work and prints results."""

import argparse
import os
import platform
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

DEFAULT_PHOTOS = Path(__file__).resolve().parents[3] / "shared" / "data" / "coco-subset"


def build_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--photos", type=Path, default=DEFAULT_PHOTOS, help="a folder of JPEGs to cut images from")
    parser.add_argument(
        "--work",
        type=Path,
        default=Path(tempfile.gettempdir()) / "scenebox-benchmarks",
        help="a folder that keeps generated data between runs",
    )
    parser.add_argument("--runs", type=int, default=3, help="how many times to repeat each measurement")
    return parser


def time_call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> float:
    """Call the function with these arguments, and return the seconds that it took."""
    started_at = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - started_at


def format_percentiles(seconds: Sequence[float]) -> str:
    """Return the median and the 95th percentile of two or more timings, in milliseconds."""
    cuts = statistics.quantiles(seconds, n=20, method="inclusive")
    return f"{cuts[9] * 1e3:,.0f} / {cuts[18] * 1e3:,.0f}"


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores ({model[1] if model else platform.machine()}), Python {platform.python_version()}"


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a table in Markdown."""
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
