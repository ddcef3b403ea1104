"""Times queries through HTTP at 100,000, 1 million and 10 million assets, beside our SQL path and FiftyOne.

On two cores the first two sizes take about 30 minutes. The last takes 30 more, and 40 GB of disk.
"""

import itertools
import os
import random
import statistics
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from benchmarks.harness import (
    RunningServer,
    argument_parser,
    describe_machine,
    print_table,
    running_server,
    watching_memory,
)
from benchmarks.query_rivals import measure_fiftyone
from benchmarks.query_timing import MAIN_REQUESTS, User, crowd, median_and_95th, sidebars_after_edits, timed
from benchmarks.query_workload import FILTERS
from scenebox.errors import NotFound
from scenebox_web import startup
from scenebox_web.data_dir import VARIABLE

SIZES = {"100k": 100_000, "1m": 1_000_000, "10m": 10_000_000}
_EDITS, _USERS, _CROWD_SECONDS = 1_000, 8, 30


class Benchmark:
    """Of one project, which it loads unless the server has it already."""

    def __init__(self, server: RunningServer, size: str, options: Namespace, data: ModuleType) -> None:
        self.server, self.size, self.options, self.data = server, size, options, data
        self.user, self.root = User(server, size), str(options.work / "absent-images")
        self._chance, self._editions = random.Random(0), itertools.count(int(time.time()) % 30_000 + 1)
        try:
            self.user.sec.count()
        except NotFound:
            Path(self.root).mkdir(exist_ok=True)
            server.new_project(size).add_source(self.root)
            if size == "10m":
                data.load_copies(size, "1m", 10)
            else:
                data.load(size, SIZES[size])
            data.tidy_database()
        self.cache_bytes = data.settle(size)
        assert self.user.sec.count() == SIZES[size]

    def main_requests(self) -> dict[str, dict[str, list[float]]]:
        print(f"## {self.size}\n\nThe cache has {self.cache_bytes / 1e6:,.0f} MB. Times are median / 95th, in ms.\n")
        found = {
            name: {
                kind: self.user.timings(request, query, self.options.runs) for kind, request in MAIN_REQUESTS.items()
            }
            for name, query in FILTERS.items()
        }
        rows = [
            [name, f"{self.user.sec.count(FILTERS[name]):,}", *map(median_and_95th, timings.values())]
            for name, timings in found.items()
        ]
        print_table(["Filter", "Matches", *MAIN_REQUESTS], rows)
        return found

    def other_requests(self) -> None:
        query = FILTERS["broad equality"]
        rows = [
            [name, median_and_95th(self.user.timings(request, query, self.options.runs))]
            for name, request in self.user.other_requests(query).items()
        ]
        print_table(["With broad equality", "ms"], rows)

    def beside_fiftyone(self, ours: dict[str, dict[str, list[float]]]) -> None:
        options = self.options
        theirs = measure_fiftyone(options.fiftyone, options.mongod, options.work / "fiftyone", SIZES[self.size], 3)
        rows = []
        for name, timings in theirs["filters"].items():
            assert timings["matches"] == self.user.sec.count(FILTERS[name]), name
            rows.append([name, *(_ratio(timings[kind], ours[name][kind]) for kind in MAIN_REQUESTS)])
        print_table([f"FiftyOne {theirs['version']}: ms, and how many times ours", *MAIN_REQUESTS], rows)

    def beside_sql(self, ours: dict[str, dict[str, list[float]]]) -> None:
        sidebar, rows = MAIN_REQUESTS["sidebar"], []
        right = {name: self.user.ask(sidebar, query) for name, query in FILTERS.items()}
        with self.data.without_cache(self.size):
            for name, query in FILTERS.items():
                started = time.perf_counter()
                assert self.user.ask(sidebar, query) == right[name], name
                rows.append([name, _ratio([time.perf_counter() - started], ours[name]["sidebar"])])
        print_table(["Our SQL path: ms, and how many times the cache's", "sidebar"], rows)

    def sets(self) -> None:
        sec, making, committing, of_workers, of_web = self.user.sec, [], [], [], []
        for _ in range(3):
            name = f"half-{next(self._editions)}"
            making.append(timed(lambda: sec.create_set(name, 'side = "left"')))  # noqa: B023
            assert sec.count(f'in_set("{name}")') == SIZES[self.size] // 2
            self.user.edit({0: self.data.uri_of(self.root, 0)}, next(self._editions))  # Or it would share a snapshot.
            with watching_memory(self.server, of_workers, ["worker"]), watching_memory(self.server, of_web, ["web"]):
                committing.append(timed(lambda: sec.commit_set(name)))  # noqa: B023
        in_set = self.user.timings(MAIN_REQUESTS["sidebar"], f'in_set("{name}@v1")', self.options.runs)
        rows = [
            ["Making it from a query, s", ", ".join(f"{seconds:.1f}" for seconds in making)],
            ["Committing it, s", ", ".join(f"{seconds:.1f}" for seconds in committing)],
            ["Peak memory of all worker processes, one of which commits, MB", f"{max(of_workers) / 1e6:,.0f}"],
            [
                "Meanwhile, of the web processes and the refresher with the mapped cache, MB",
                f"{max(of_web) / 1e6:,.0f}",
            ],
            ["Sidebar of that version, ms", median_and_95th(in_set)],
        ]
        print_table([f"A static set of {SIZES[self.size] // 2:,}", ""], rows)

    def under_writes(self) -> None:
        rows = []
        for name, query in FILTERS.items():
            edits = ((next(self._editions), self._some_uris(_EDITS)) for _ in range(self.options.runs // 2))
            rows.append([name, median_and_95th(sidebars_after_edits(self.user, query, edits))])
        print_table([f"Just after {_EDITS:,} edits", "sidebar"], rows)
        self.data.settle(self.size)
        users = [User(self.server, self.size) for _ in range(_USERS)]
        found = crowd(users, _CROWD_SECONDS, lambda user: user.edit(self._some_uris(1), 0))
        row = [f"{sum(map(len, found.values())):,} reads, no errors", *map(median_and_95th, found.values())]
        print_table([f"{_USERS} users for {_CROWD_SECONDS} s", *found], [row])

    def _some_uris(self, count: int) -> dict[int, str]:
        return {n: self.data.uri_of(self.root, n) for n in self._chance.sample(range(SIZES[self.size]), count)}


def _ratio(theirs: list[float], ours: list[float]) -> str:
    return f"{statistics.median(theirs) * 1e3:,.0f} ({statistics.median(theirs) / statistics.median(ours):,.1f}×)"


@contextmanager
def query_server(options: Namespace, name: str = "queries") -> Iterator[tuple[RunningServer, ModuleType]]:
    """With `query_data`, which can be imported only once Django is set up on the server's database."""
    # On a slow machine, the SQL path may need longer than the default limit allows.
    with running_server(options.work / name, options.keep, SCENEBOX_QUERY_SECONDS="1800") as server:
        os.environ[VARIABLE] = str(server.data_dir)
        startup.start_django()
        from benchmarks import query_data

        yield server, query_data


def main() -> None:
    parser = argument_parser(__doc__)
    parser.set_defaults(runs=30)
    parser.add_argument("--size", action="append", choices=list(SIZES), help="may be repeated; 10m needs 1m")
    parser.add_argument("--skip", action="append", default=[], choices=["fiftyone", "sql", "sets", "writes", "rebuild"])
    parser.add_argument("--keep", action="store_true", help="use the projects that an earlier run loaded")
    parser.add_argument("--fiftyone", type=Path, default=Path(".venv-fiftyone/bin/python"))
    parser.add_argument("--mongod", type=Path, default=Path(".venv-mongodb/bin/mongod"))
    options = parser.parse_args()
    print(describe_machine(), end="\n\n")
    with query_server(options) as (server, query_data):
        for size in options.size or SIZES:
            benchmark = Benchmark(server, size, options, query_data)
            ours = benchmark.main_requests()
            if size == "100k" and "fiftyone" not in options.skip:
                benchmark.beside_fiftyone(ours)
            if size != "100k":
                benchmark.other_requests()
            if size == "1m" and "sql" not in options.skip:
                benchmark.beside_sql(ours)
            if size == "1m" and "sets" not in options.skip:
                benchmark.sets()
            if size == "1m" and "writes" not in options.skip:
                benchmark.under_writes()
            if size == "1m" and "rebuild" not in options.skip:
                print(f"Building the cache from nothing takes {query_data.rebuild(size):.0f} s.\n", flush=True)


if __name__ == "__main__":
    main()
