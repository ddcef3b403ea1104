"""Compares the loader with its peers over simulated links. A whole run takes about an hour on two cores."""

import json
import os
import statistics
import sys
from argparse import Namespace
from pathlib import Path

from benchmarks.common.cli import build_parser, describe_machine, print_table
from benchmarks.common.links import LINKS, serving
from benchmarks.streaming.cases import CASES, LIMIT, LOADERS, OURS, OURS_SMALLER, SCENEBOX, Case
from benchmarks.streaming.chart import draw_bar_chart
from benchmarks.streaming.data import SHORT_SIDE, Workload
from benchmarks.streaming.runner import CaseRunner, Score

_CORES = len(os.sched_getaffinity(0))
_NOT_PEERS = (*SCENEBOX, LIMIT)


def run_case(case: Case, runner: CaseRunner, names: list[str], options: Namespace) -> list[Score]:
    """Return the score of each loader. Their runs are interleaved, so that a slow minute affects them all."""
    with serving(options.work, LINKS[case.link]) as url:
        # A loader's best run in the search for its worker count is the first of its runs.
        scores = [
            runner.find_best_workers(name, counts, url)
            for name in names
            for counts in list_worker_counts(name, case, options)
        ]
        peers = [score.name for score in sorted(scores, key=lambda score: -score.rate) if score.name not in _NOT_PEERS]
        repeated = [*_NOT_PEERS, *peers[: options.top]]
        for _ in range(options.runs - 1):
            for score in scores:
                if score.name in repeated:
                    runner.run(score, url)
        if case.measures_memory and not (options.only or options.top):
            for score in scores:
                if score.name != LIMIT:
                    with_few_workers = Score(score.name, min(score.workers, _CORES))
                    runner.run(with_few_workers, url, watch_memory=True)
                    score.peak_bytes = with_few_workers.peak_bytes
    return scores


def list_worker_counts(name: str, case: Case, options: Namespace) -> list[list[int]]:
    """Return, for each row that this loader gets in the table, the worker counts of which the row has the best."""
    if name in SCENEBOX:
        return [[workers] for workers in options.workers]
    if (fixed := LOADERS[name].workers) is not None:
        return [[fixed]]
    if options.count:
        return [[case.worker_counts[0]]]
    return [sorted({*case.worker_counts, *(count for count in (_CORES, 2 * _CORES) if _CORES > 2)})]


def print_scores(title: str, scores: list[Score]) -> None:
    print(f"### {title}\n")
    # With several worker counts, the ratios are those of the last.
    ours = {score.name: score.rate for score in scores if score.name in (OURS, OURS_SMALLER)}
    rows = [
        [
            score.name,
            score.workers or "",
            f"{score.rate:,.0f}" if score.rate >= 100 else f"{score.rate:.1f}",
            *(f"{rate / score.rate:.2f}×" if rate != score.rate else "" for rate in ours.values()),
            f"{score.first_batch * 1000:,.0f}" if score.name != LIMIT else "",
            f"{statistics.median(score.cpu_seconds_per_sample) * 1e6:,.1f}" if score.name != LIMIT else "",
            f"{score.peak_bytes / 1e6:,.0f}" if score.peak_bytes else "",
            len(score.rates),
        ]
        for score in scores
    ]
    last_columns = ["First batch, ms", "Caller's CPU, µs a sample", "Peak memory, MB", "Runs"]
    print_table(["Loader", "Workers", "Samples/s", *(f"{name} is" for name in ours), *last_columns], rows)


def print_cost_of_copies(workloads: list[Workload]) -> None:
    print(f"### The copies for short_side={SHORT_SIDE}\n")
    rows = []
    for workload in workloads:
        cost = json.loads((workload.prepare_copies() / "cost.json").read_text())
        row = [f"{workload.count:,} {workload.images}"]
        for name in ("originals", "copies"):
            row.append(f"{cost[f'{name}_seconds']:,.1f} s, {cost[f'{name}_bytes'] / 1e6:,.0f} MB")
        rows.append([*row, f"{cost['psnr']:.1f}", f"{cost['worst_psnr']:.1f}"])
    print_table(["Images", "Packing the originals", "Then making the copies", "PSNR, dB", "Worst image, dB"], rows)


def parse_options() -> Namespace:
    parser = build_parser(__doc__)
    add = parser.add_argument
    add("--python", default=sys.executable, help="the interpreter of the peers' environment")
    add("--case", action="append", choices=CASES, help="run only this case; may be repeated")
    add("--only", action="append", choices=LOADERS, help="run only this loader; may be repeated")
    add("--skip", action="append", choices=LOADERS, default=[], help="leave this loader out; may be repeated")
    add("--workers", type=int, nargs="+", default=[_CORES], help="SceneBox's worker counts, each a row of its own")
    add("--top", type=int, help="repeat only so many of the fastest peers, and leave out the runs for memory")
    add("--count", type=int, help="try the benchmark out on so many images, with one worker count for each peer")
    add("--prepare", action="store_true", help="only build the workloads and the peers' formats in --work")
    add("--time-copies", action="store_true", help="time the smaller copies again, though --work has them")
    add("--chart", type=Path, help="write an SVG chart here")
    options = parser.parse_args()
    options.work = options.work.resolve()
    return options


def main() -> None:
    options = parse_options()
    print(describe_machine(), end="\n\n")
    rates = {}
    with_copies = []
    for title in options.case or CASES:
        case = CASES[title]
        names = [name for name in case.loaders if name in (options.only or LOADERS) and name not in options.skip]
        if not names:
            continue
        print(title, file=sys.stderr)
        workload = Workload(case.images, options.count or case.count, options.work, options.photos)
        runner = CaseRunner(case, workload, names, options.python)
        if OURS_SMALLER in names and workload not in with_copies:
            with_copies.append(workload)
            if options.time_copies:
                workload.time_copies_again()
        if not options.prepare:
            scores = run_case(case, runner, names, options)
            print_scores(f"{title}, cut to {options.count:,} images" if options.count else title, scores)
            rates[title] = {score.name: score.rate for score in scores}
    if with_copies:
        print_cost_of_copies(with_copies)
    if options.chart and rates:
        options.chart.write_text(draw_bar_chart(rates, highlighted={OURS, OURS_SMALLER}))


if __name__ == "__main__":
    main()
