"""Compares the loader with its peers over shaped links. A whole run takes about an hour on two cores."""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import streaming_data
from benchmarks.chart import bar_chart
from benchmarks.harness import argument_parser, describe_machine, memory_of_family, print_table
from benchmarks.links import LINKS, s3_environment, serving
from benchmarks.workloads import SHAPES

CHECKOUT = Path(__file__).resolve().parents[1]
OURS, STOCK, LIMIT = "SceneBox", "webdataset, stock", "limit"
TUNED = {
    "webdataset, tuned": "webdataset_tuned",
    "mosaicml-streaming, tuned": "mosaicml_streaming",
    "litdata, tuned": "litdata",
    "s3torchconnector, tuned": "s3torchconnector",
}
GETS = {
    "one GET after another": ("get", 1),
    "4-thread GET": ("get", 4),
    "4-thread GET, kept alive": ("get_kept_alive", 4),
}
FUNCTIONS = {OURS: "scenebox", STOCK: "webdataset_stock", LIMIT: "limit", **TUNED} | {
    n: f for n, (f, _) in GETS.items()
}
OWN_FORMATS = {"mosaicml_streaming": "mds", "litdata": "litdata"}


@dataclass(frozen=True)
class Case:
    shape: str
    count: int
    link: str
    contenders: tuple[str, ...]
    worker_counts: tuple[int, ...]
    augment: bool = False


CASES = {
    "SMALL 1k far": Case("SMALL", 1_000, "far", (OURS, *GETS, STOCK), (4, 8, 16)),
    "SMALL 20k near": Case("SMALL", 20_000, "near", (OURS, STOCK, *TUNED, LIMIT), (2, 4, 8)),
    "LARGE 5k near": Case("LARGE", 5_000, "near", (OURS, STOCK, *TUNED, LIMIT), (2, 4, 8)),
    "LARGE 5k far": Case("LARGE", 5_000, "far", (OURS, *TUNED), (8, 16, 32)),
    "LARGE 5k near, crop and flip": Case("LARGE", 5_000, "near", (OURS, STOCK, *TUNED), (2, 4, 8), augment=True),
}
_CASE_WITH_MEMORY = "SMALL 20k near"


@dataclass
class Score:
    workers: int
    rates: list[float] = field(default_factory=list)
    first_batches: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    soonest_in_search: float = math.inf

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)

    @property
    def first_batch(self) -> float:
        """At whichever worker count gave it soonest."""
        return min(statistics.median(self.first_batches), self.soonest_in_search)


class Track:
    """One case, on its link."""

    def __init__(self, case: Case, folder: Path, url: str, python: str) -> None:
        self._case, self._folder, self._url, self._python = case, folder, url, python

    def python(self, module: str, *arguments: str) -> subprocess.Popen[bytes]:
        # The checkout comes last on the path, so that `streaming` is mosaicml's package and not our app.
        start = f"import sys; sys.path.append({str(CHECKOUT)!r}); from benchmarks.loaders.{module} import main"
        command = [self._python, "-P", "-W", "ignore", "-c", f"{start}; main(*sys.argv[1:])", *arguments]
        return subprocess.Popen(command, env=os.environ | s3_environment(self._url), stdout=subprocess.DEVNULL)

    def run(self, name: str, score: Score, watch_memory: bool = False) -> Score:
        """Watching memory costs time, so such a run is not timed."""
        if (own := OWN_FORMATS.get(FUNCTIONS[name])) and not (self._folder / own / "index.json").exists():
            self.python("convert", str(self._folder), own).wait()
        files = {"scenebox": "store", "get": "images", "get_kept_alive": "images", **OWN_FORMATS}
        for path in filter(Path.is_file, (self._folder / files.get(FUNCTIONS[name], "tars")).rglob("*")):
            path.read_bytes()  # The link, and not this machine's disk, is to set the store's speed.
        with tempfile.TemporaryDirectory(dir=self._folder.parent) as scratch:
            streaming_data.write_manifest_for_link(self._folder, self._url, Path(scratch))
            task = {"folder": str(self._folder), "url": self._url, "scratch": scratch, "workers": score.workers}
            shape = SHAPES[self._case.shape]
            task |= {"stored_size": shape.size[::-1], "size": shape.delivered_size, "augment": self._case.augment}
            process = self.python("measure", FUNCTIONS[name], json.dumps(task))
            outcome = Path(scratch, "result")
            # Not during the exit, in which memory leaps for a moment whatever the loader.
            while watch_memory and process.poll() is None and not outcome.exists():
                score.peak_bytes = max(score.peak_bytes, memory_of_family(process.pid))
                time.sleep(0.1)
            if process.wait():
                raise SystemExit(f"{name} failed.")
            result = json.loads(outcome.read_text())
        assert result["samples"] == self._case.count, f"{name} gave {result['samples']} samples."
        if not watch_memory:
            score.rates.append(result["samples"] / result["seconds"])
            score.first_batches.append(result["first"])
            print(
                f"  {name}, {score.workers} workers: {score.rates[-1]:,.1f}/s, first {result['first']:.3f} s",
                file=sys.stderr,
            )
        return score


def run_case(title: str, options: Namespace) -> dict[str, Score]:
    case = CASES[title]
    folder = options.work / f"{case.shape.lower()}-{case.count}"
    streaming_data.prepare(folder, SHAPES[case.shape], case.count, options.photos)
    names = [name for name in case.contenders if not options.only or name in options.only]
    print(title, file=sys.stderr)
    with serving(options.work, LINKS[case.link]) as url:
        track = Track(case, folder, url, options.python)
        # A peer's best run of the search for its worker count is its first run. Ours gets no search.
        fixed = {OURS: len(os.sched_getaffinity(0)), LIMIT: 0} | {name: threads for name, (_, threads) in GETS.items()}
        scores = {}
        for name in names:
            counts = [fixed[name]] if name in fixed else case.worker_counts
            *others, best = sorted((track.run(name, Score(workers)) for workers in counts), key=lambda s: s.rate)
            best.soonest_in_search = min((other.first_batch for other in others), default=math.inf)
            scores[name] = best
        for name in names * (options.runs - 1):
            track.run(name, scores[name])
        for name in names if title == _CASE_WITH_MEMORY and not options.only else ():
            if name != LIMIT:
                leanest = Score(min(scores[name].workers, *case.worker_counts))
                scores[name].peak_bytes = track.run(name, leanest, watch_memory=True).peak_bytes
    return scores


def report(title: str, scores: dict[str, Score]) -> None:
    print(f"### {title}\n")
    rows = [
        [
            name,
            score.workers or "",
            f"{score.rate:,.0f}" if score.rate >= 100 else f"{score.rate:.1f}",
            f"{scores[OURS].rate / score.rate:.2f}×" if OURS in scores and name != OURS else "",
            f"{score.first_batch * 1000:,.0f}" if name != LIMIT else "",
            f"{score.peak_bytes / 1e6:,.0f}" if score.peak_bytes else "",
        ]
        for name, score in scores.items()
    ]
    print_table(["Loader", "Workers", "Samples/s", "SceneBox is", "First batch, ms", "Peak memory, MB"], rows)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--python", default=sys.executable, help="of the environment that has the peers")
    parser.add_argument("--case", action="append", choices=CASES, help="run only this case; may be repeated")
    parser.add_argument("--only", action="append", choices=FUNCTIONS, help="run only this loader; may be repeated")
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    options = parser.parse_args()
    print(describe_machine(), end="\n\n")
    results = {}
    for title in options.case or CASES:
        results[title] = run_case(title, options)
        report(title, results[title])
    if options.chart:
        rates = {title: {name: score.rate for name, score in scores.items()} for title, scores in results.items()}
        options.chart.write_text(bar_chart(rates, highlighted=OURS))


if __name__ == "__main__":
    main()
