"""Compares the loader with its peers over simulated links. A whole run takes about 40 minutes on two cores."""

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

from benchmarks.common.cli import build_parser, describe_machine, print_table
from benchmarks.common.images import IMAGE_SPECS
from benchmarks.common.links import LINKS, s3_environment, serving
from benchmarks.common.releases import CHECKOUT
from benchmarks.common.server import measure_tree_memory
from benchmarks.streaming.chart import draw_bar_chart
from benchmarks.streaming.data import prepare_workload, write_manifest_for_link


@dataclass(frozen=True)
class Loader:
    """One of the loaders that are compared.

    Attributes:
        function: The name of its function in `loaders`.
        subfolder: The part of the workload's folder that it reads.
        workers: Its fixed number of workers. If that is None, it runs at the best of the case's worker counts.
    """

    function: str
    subfolder: str = "tars"
    workers: int | None = None


OURS = "SceneBox"
STOCK = "webdataset, stock"
LIMIT = "limit"
TUNED = {
    "webdataset, tuned": Loader("webdataset_tuned"),
    "mosaicml-streaming, tuned": Loader("mosaicml_streaming", "mds"),
    "litdata, tuned": Loader("litdata", "litdata"),
    "s3torchconnector, tuned": Loader("s3torchconnector"),
}
GETS = {
    "one GET after another": Loader("get", "images", workers=1),
    "4-thread GET": Loader("get", "images", workers=4),
    "4-thread GET, kept alive": Loader("get_kept_alive", "images", workers=4),
}
LOADERS = {
    OURS: Loader("scenebox", "store", workers=len(os.sched_getaffinity(0))),
    STOCK: Loader("webdataset_stock"),
    LIMIT: Loader("limit", workers=0),
    **TUNED,
    **GETS,
}
_CONVERTED_FORMATS = ("mds", "litdata")


@dataclass(frozen=True)
class Case:
    """One table of results: a workload on a link, and the loaders that stream it."""

    images: str
    count: int
    link: str
    loaders: tuple[str, ...]
    worker_counts: tuple[int, ...]
    augment: bool = False
    measures_memory: bool = False


CASES = {
    "SMALL 1k far": Case("SMALL", 1_000, "far", (OURS, *GETS, STOCK), (4, 8, 16)),
    "SMALL 20k near": Case("SMALL", 20_000, "near", (OURS, STOCK, *TUNED, LIMIT), (2, 4, 8), measures_memory=True),
    "LARGE 5k near": Case("LARGE", 5_000, "near", (OURS, STOCK, *TUNED, LIMIT), (2, 4, 8)),
    "LARGE 5k far": Case("LARGE", 5_000, "far", (OURS, *TUNED), (8, 16, 32)),
    "LARGE 5k near, crop and flip": Case("LARGE", 5_000, "near", (OURS, STOCK, *TUNED), (2, 4, 8), augment=True),
}


@dataclass
class Score:
    """The results of one loader's runs at one worker count."""

    workers: int
    rates: list[float] = field(default_factory=list)
    first_batch_seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    first_batch_at_other_counts: float = math.inf

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)

    @property
    def first_batch(self) -> float:
        """Return the seconds until the first batch, at whichever worker count gave it soonest."""
        return min(statistics.median(self.first_batch_seconds), self.first_batch_at_other_counts)


class CaseRunner:
    """Runs loaders on one case, each time in a fresh process of the peers' environment."""

    def __init__(self, case: Case, folder: Path, url: str, python: str) -> None:
        self._case = case
        self._folder = folder
        self._url = url
        self._python = python

    def find_best_workers(self, name: str) -> Score:
        """Run the loader once at each worker count that it may use, and return the score of the fastest."""
        fixed = LOADERS[name].workers
        scores = [Score(workers) for workers in (self._case.worker_counts if fixed is None else [fixed])]
        for score in scores:
            self.run(name, score)
        *others, best = sorted(scores, key=lambda score: score.rate)
        best.first_batch_at_other_counts = min((other.first_batch for other in others), default=math.inf)
        return best

    def run(self, name: str, score: Score, watch_memory: bool = False) -> None:
        """Stream one epoch, and add its timings to the score. With `watch_memory`, add only its peak memory."""
        loader = LOADERS[name]
        self._prepare_files(loader.subfolder)
        with tempfile.TemporaryDirectory(dir=self._folder.parent) as scratch:
            write_manifest_for_link(self._folder, self._url, Path(scratch))
            process = self._start("measure", loader.function, self._encode_task(scratch, score.workers))
            result_path = Path(scratch, "result")
            # Watching ends before the exit, during which memory leaps for a moment with every loader.
            while watch_memory and process.poll() is None and not result_path.exists():
                score.peak_bytes = max(score.peak_bytes, measure_tree_memory(process.pid))
                time.sleep(0.1)
            if process.wait():
                raise SystemExit(f"{name} failed.")
            result = json.loads(result_path.read_text())
        assert result["samples"] == self._case.count, f"{name} gave {result['samples']} samples."
        if not watch_memory:  # Watching slows the loader down, so the timings of such a run do not count.
            rate = result["samples"] / result["seconds"]
            score.rates.append(rate)
            score.first_batch_seconds.append(result["first"])
            print(f"  {name}, {score.workers} workers: {rate:,.1f}/s, first {result['first']:.3f} s", file=sys.stderr)

    def _prepare_files(self, subfolder: str) -> None:
        if subfolder in _CONVERTED_FORMATS and not (self._folder / subfolder / "index.json").exists():
            self._start("convert", str(self._folder), subfolder).wait()
        # This fills the page cache, so that the link sets the store's speed and this machine's disk does not.
        for path in filter(Path.is_file, (self._folder / subfolder).rglob("*")):
            path.read_bytes()

    def _encode_task(self, scratch: str, workers: int) -> str:
        """Return the fields of a `Task` as JSON."""
        spec = IMAGE_SPECS[self._case.images]
        task = {
            "folder": str(self._folder),
            "url": self._url,
            "scratch": scratch,
            "workers": workers,
            "stored_size": spec.size[::-1],
            "size": spec.delivered_size,
            "augment": self._case.augment,
        }
        return json.dumps(task)

    def _start(self, module: str, *arguments: str) -> subprocess.Popen[bytes]:
        """Call `main` of one of this package's modules in the peers' environment."""
        # The checkout comes last on the path, so that `streaming` is mosaicml's package and not our app.
        imports = f"import sys; sys.path.append({str(CHECKOUT)!r}); from benchmarks.streaming.{module} import main"
        command = [self._python, "-P", "-W", "ignore", "-c", f"{imports}; main(*sys.argv[1:])", *arguments]
        return subprocess.Popen(command, env=os.environ | s3_environment(self._url), stdout=subprocess.DEVNULL)


def run_case(title: str, options: Namespace) -> dict[str, Score]:
    """Return the score of each loader. Their runs are interleaved, so that a slow minute affects them all."""
    case = CASES[title]
    folder = options.work / f"{case.images.lower()}-{case.count}"
    prepare_workload(folder, IMAGE_SPECS[case.images], case.count, options.photos)
    names = [name for name in case.loaders if not options.only or name in options.only]
    print(title, file=sys.stderr)
    with serving(options.work, LINKS[case.link]) as url:
        runner = CaseRunner(case, folder, url, options.python)
        # A loader's best run in the search for its worker count is the first of its runs.
        scores = {name: runner.find_best_workers(name) for name in names}
        for _ in range(options.runs - 1):
            for name, score in scores.items():
                runner.run(name, score)
        if case.measures_memory and not options.only:
            for name, score in scores.items():
                if name != LIMIT:
                    with_fewest_workers = Score(min(score.workers, *case.worker_counts))
                    runner.run(name, with_fewest_workers, watch_memory=True)
                    score.peak_bytes = with_fewest_workers.peak_bytes
    return scores


def print_scores(title: str, scores: dict[str, Score]) -> None:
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
    parser = build_parser(__doc__)
    parser.add_argument("--python", default=sys.executable, help="the interpreter of the peers' environment")
    parser.add_argument("--case", action="append", choices=CASES, help="run only this case; may be repeated")
    parser.add_argument("--only", action="append", choices=LOADERS, help="run only this loader; may be repeated")
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    options = parser.parse_args()
    print(describe_machine(), end="\n\n")
    rates = {}
    for title in options.case or CASES:
        scores = run_case(title, options)
        print_scores(title, scores)
        rates[title] = {name: score.rate for name, score in scores.items()}
    if options.chart:
        options.chart.write_text(draw_bar_chart(rates, highlighted=OURS))


if __name__ == "__main__":
    main()
