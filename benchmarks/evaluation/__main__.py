"""Times `evaluate` and slices through HTTP, at two sizes and beside FiftyOne.

On two cores a whole run takes about 20 minutes, most of which is FiftyOne's.
"""

import re
import statistics
import time
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.common.cli import build_parser, describe_machine, print_table, time_call
from benchmarks.common.fiftyone_runner import add_fiftyone_options, run_in_fiftyone
from benchmarks.common.server import WEB_ROLES, WORKER_ROLES, RunningServer, running_server
from benchmarks.evaluation.workload import CLASSES, build_image
from benchmarks.queries.workload import build_uri
from scenebox.clients import Evaluation, SceneEngineClient
from scenebox.errors import SceneBoxWarning

SCALE = 10
SLICES = {
    "every image": "edition = 0",
    "broad equality": 'weather = "clear"',
    "rare equality": 'weather = "fog" and night = true',
    "range": 'speed >= 20 and speed < 90 and taken >= "2024-04-01"',
    "or/not": '(weather = "rain" or night = true) and not scene = "highway"',
    "labels": f'object(label = "{CLASSES[0]}" and area < 1024)',
    "predictions": 'objects(source = "model" and confidence > 0.5) >= 3',
    "outcomes": 'object(in_evaluation("val") and outcome = "fn")',
}
_PROJECT = "benchmark"
_IMAGES_PER_CALL = 5_000
_MAX_AP_DIFFERENCE = 0.001


@dataclass(frozen=True)
class Measurement:
    seconds: float
    """This is the median of the runs of `evaluate`."""
    worker_bytes: int
    web_bytes: int
    ap: float


def load_project(server: RunningServer, root: Path, count: int) -> SceneEngineClient:
    """Return the client of a project with the set "val", whose assets' images do not exist."""
    root.mkdir(parents=True, exist_ok=True)
    sec = server.new_project(_PROJECT)
    sec.add_source(root)
    for start in range(0, count, _IMAGES_PER_CALL):
        images = {build_uri(root, n): build_image(n) for n in range(start, min(count, start + _IMAGES_PER_CALL))}
        records = [{"uri": uri, "metadata": each.metadata, "annotations": each.labels} for uri, each in images.items()]
        ids = sec.add_assets(records, probe=False)
        sec.add_predictions("model", {id_: each.predictions for id_, each in zip(ids, images.values(), strict=True)})
    sec.create_set("val", "")
    return sec


def wait_until_idle(server: RunningServer) -> None:
    """Wait for the query cache and for PostgreSQL's own work after a write, which would take one of the cores."""

    def read_cpu_seconds() -> float:
        total = 0.0
        for process in psutil.Process(server.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                total += sum(process.cpu_times()[:4])
        return total

    before = -1.0
    while abs((now := read_cpu_seconds()) - before) > 0.3:
        before = now
        time.sleep(3)


@contextmanager
def measuring_growth(server: RunningServer, roles: frozenset[str], readings: list[int]) -> Iterator[None]:
    """Append by how many bytes the processes' memory rises at its peak, which Linux keeps for each of them."""
    parents = [child for child in psutil.Process(server.process.pid).children() if roles & set(child.cmdline())]
    folders = [Path(f"/proc/{each.pid}") for parent in parents for each in [parent, *parent.children(recursive=True)]]

    def read_peaks() -> int:
        return sum(1024 * int(re.findall(r"VmHWM:\s*(\d+)", (folder / "status").read_text())[0]) for folder in folders)

    for folder in folders:
        (folder / "clear_refs").write_text("5")  # This resets the peak to the present size.
    before = read_peaks()
    yield
    readings.append(read_peaks() - before)


def time_slices(server: RunningServer, runs: int) -> None:
    """Time each slice. Every request has a new connection, so each web process has its first among them."""
    rows = []
    for name, query in SLICES.items():
        evaluations = [SceneEngineClient(server.token, server.url, _PROJECT).evaluation("val") for _ in range(runs)]
        seconds = [time_call(evaluation.slice, query) for evaluation in evaluations]
        figures = (seconds[0], statistics.median(seconds), max(seconds))
        rows.append([name, f"{evaluations[0].summary(query)['assets']:,}", *(f"{each * 1e3:,.0f}" for each in figures)])
    print_table(["Slice", "Images", "First, ms", "Median", "Slowest"], rows)


def time_other_calls(evaluation: Evaluation) -> None:
    calls: dict[str, Callable[[], Any]] = {
        "weak_slices()": evaluation.weak_slices,
        'by("weather")': lambda: evaluation.by("weather"),
        "confusion()": evaluation.confusion,
        "curves()": evaluation.curves,
        "label_errors()": evaluation.label_errors,
        "compare(…)": lambda: evaluation.compare(evaluation),
    }
    print_table(["Call", "First, ms"], [[name, f"{time_call(call) * 1e3:,.0f}"] for name, call in calls.items()])


def measure_size(count: int, options: Namespace) -> Measurement:
    """Measure on a new server. Memory is that of the first evaluation, and of the slices that follow it."""
    worker_bytes: list[int] = []
    web_bytes: list[int] = []
    with running_server(options.work / "evaluation") as server:
        sec = load_project(server, options.work / "absent-images", count)
        sources = {source["name"]: source["annotations"] for source in sec.label_sources()}
        print(f"## {count:,} images, {sources['ground_truth']:,} labels, {sources['model']:,} predictions\n")
        wait_until_idle(server)
        with measuring_growth(server, WORKER_ROLES, worker_bytes):
            seconds = [time_call(sec.evaluate, "val", "model", name="val")]
        with measuring_growth(server, WEB_ROLES, web_bytes):
            time_slices(server, 3 * options.runs)
        evaluation = sec.evaluation("val")
        time_other_calls(evaluation)
        for _ in range(options.runs - 1):
            sec.delete_evaluation("val")  # Its cached files go with it, so the next run has to make them too.
            wait_until_idle(server)
            seconds.append(time_call(sec.evaluate, "val", "model", name="val"))
    print(f"Evaluating takes {', '.join(f'{each:.1f}' for each in seconds)} s.\n", flush=True)
    return Measurement(statistics.median(seconds), worker_bytes[0], web_bytes[0], evaluation.metrics["AP"] or 0.0)


def compare_sizes(small: Measurement, large: Measurement, count: int) -> None:
    figures = {
        "Evaluating, s": (small.seconds, large.seconds),
        "The workers' memory rises by, MB": (small.worker_bytes / 1e6, large.worker_bytes / 1e6),
        "For slices, the web processes' by, MB": (small.web_bytes / 1e6, large.web_bytes / 1e6),
    }
    rows = [[name, f"{one:,.1f}", f"{other:,.1f}", f"{other / one:.1f}×"] for name, (one, other) in figures.items()]
    print_table(["Images", f"{count:,}", f"{count * SCALE:,}", "Growth"], rows)


def compare_with_fiftyone(ours: Measurement, options: Namespace) -> None:
    """Time the same evaluation once in FiftyOne, whose mAP must agree with ours."""
    theirs = run_in_fiftyone(options, "benchmarks.evaluation.fiftyone_peer", options.images)
    rows = [
        ["SceneBox", f"{ours.ap:.5f}", f"{ours.seconds:.1f}"],
        [f"FiftyOne {theirs['version']}", f"{theirs['AP']:.5f}", f"{theirs['seconds']:.1f}"],
    ]
    rows[1][2] += f" ({theirs['seconds'] / ours.seconds:.1f}×)"
    print_table([f"{options.images:,} images", "mAP", "Seconds"], rows)
    assert abs(theirs["AP"] - ours.ap) < _MAX_AP_DIFFERENCE


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--images", type=int, default=5_000, help=f"the smaller size; the larger is {SCALE} times it")
    parser.add_argument("--skip", action="append", default=[], choices=["fiftyone", "large"], help="may be repeated")
    add_fiftyone_options(parser)
    options = parser.parse_args()
    warnings.simplefilter("ignore", SceneBoxWarning)  # A tiny size lacks some of the predicted classes.
    print(describe_machine(), end="\n\n")
    small = measure_size(options.images, options)
    if "large" not in options.skip:
        compare_sizes(small, measure_size(options.images * SCALE, options), options.images)
    if "fiftyone" not in options.skip:
        compare_with_fiftyone(small, options)


if __name__ == "__main__":
    main()
