"""Times queries through HTTP at 100,000, 1 million and 10 million assets, beside our SQL path and FiftyOne.

On two cores the first two sizes take about 30 minutes. The last takes 30 more, and 40 GB of disk.
"""

import itertools
import random
import statistics
import time
from argparse import Namespace

from benchmarks.common.cli import build_parser, describe_machine, format_percentiles, print_table, time_call
from benchmarks.common.fiftyone_runner import add_fiftyone_options, run_in_fiftyone
from benchmarks.common.server import WEB_ROLES, WORKER_ROLES, watching_memory
from benchmarks.queries.projects import SIZES, QueryServer, running_query_server
from benchmarks.queries.tables import time_tables
from benchmarks.queries.users import MAIN_REQUESTS, User, time_concurrent_users, time_sidebars_after_edits
from benchmarks.queries.workload import FILTERS, build_uri

Timings = dict[str, dict[str, list[float]]]
"""These are the seconds of each run, by the name of the filter and then by the kind of request."""

_EDITS = 1_000
_CONCURRENT_USERS = 8
_CONCURRENT_SECONDS = 30
_FIFTYONE_RUNS = 3


class QueryBenchmark:
    """The measurements of one size of project. Each public method prints one or two tables."""

    def __init__(self, query_server: QueryServer, size: str, options: Namespace) -> None:
        self._server = query_server.server
        self._database = query_server.database
        self._image_root = query_server.image_root
        self._size = size
        self._options = options
        self._cache_bytes = query_server.prepare_size(size)
        self._user = User(self._server, size)
        self._rng = random.Random(0)
        # Editions start from the clock, so that a run with `--keep` does not repeat those of an earlier run.
        self._editions = itertools.count(int(time.time()) % 30_000 + 1)

    def time_main_requests(self) -> Timings:
        """Time a page, a sorted page and a sidebar for each filter."""
        print(f"## {self._size}\n\nThe cache has {self._cache_bytes / 1e6:,.0f} MB. Times are median / 95th, in ms.\n")
        user, runs = self._user, self._options.runs
        timings = {
            name: {kind: user.time_request(request, query, runs) for kind, request in MAIN_REQUESTS.items()}
            for name, query in FILTERS.items()
        }
        rows = [
            [name, f"{user.sec.count(FILTERS[name]):,}", *map(format_percentiles, by_kind.values())]
            for name, by_kind in timings.items()
        ]
        print_table(["Filter", "Matches", *MAIN_REQUESTS], rows)
        return timings

    def time_other_requests(self) -> None:
        query = FILTERS["broad equality"]
        rows = [
            [name, format_percentiles(self._user.time_request(request, query, self._options.runs))]
            for name, request in self._user.build_other_requests(query).items()
        ]
        print_table(["With broad equality", "ms"], rows)

    def compare_with_fiftyone(self, ours: Timings) -> None:
        """Time the same requests in FiftyOne, whose counts must equal ours."""
        theirs = run_in_fiftyone(self._options, "benchmarks.queries.fiftyone_peer", SIZES[self._size], _FIFTYONE_RUNS)
        rows = []
        for name, timings in theirs["filters"].items():
            assert timings["matches"] == self._user.sec.count(FILTERS[name]), name
            rows.append([name, *(_format_ratio(timings[kind], ours[name][kind]) for kind in MAIN_REQUESTS)])
        print_table([f"FiftyOne {theirs['version']}: ms, and how many times ours", *MAIN_REQUESTS], rows)

    def compare_with_sql(self, ours: Timings) -> None:
        """Time each sidebar once without the query cache. The answer must be the same."""
        sidebar = MAIN_REQUESTS["sidebar"]
        expected = {name: self._user.send(sidebar, query) for name, query in FILTERS.items()}
        rows = []
        with self._database.without_cache(self._size):
            for name, query in FILTERS.items():
                started_at = time.perf_counter()
                assert self._user.send(sidebar, query) == expected[name], name
                rows.append([name, _format_ratio([time.perf_counter() - started_at], ours[name]["sidebar"])])
        print_table(["Our SQL path: ms, and how many times the cache's", "sidebar"], rows)

    def time_sets(self) -> None:
        """Time creating and committing a static set of half of the assets."""
        sec = self._user.sec
        half = SIZES[self._size] // 2
        create_seconds, commit_seconds = [], []
        worker_memory, web_memory = [], []
        for _ in range(3):
            name = f"half-{next(self._editions)}"
            create_seconds.append(time_call(sec.create_set, name, 'side = "left"'))
            assert sec.count(f'in_set("{name}")') == half
            # Without an edit, the commit would reuse the snapshot of the one before.
            self._user.edit({0: build_uri(self._image_root, 0)}, next(self._editions))
            with (
                watching_memory(self._server, worker_memory, WORKER_ROLES),
                watching_memory(self._server, web_memory, WEB_ROLES),
            ):
                commit_seconds.append(time_call(sec.commit_set, name))
        sidebars = self._user.time_request(MAIN_REQUESTS["sidebar"], f'in_set("{name}@v1")', self._options.runs)
        worker_megabytes, web_megabytes = max(worker_memory) / 1e6, max(web_memory) / 1e6
        rows = [
            ["Making it from a query, s", ", ".join(f"{seconds:.1f}" for seconds in create_seconds)],
            ["Committing it, s", ", ".join(f"{seconds:.1f}" for seconds in commit_seconds)],
            ["Peak memory of all worker processes, one of which commits, MB", f"{worker_megabytes:,.0f}"],
            ["Meanwhile, of the web processes and the refresher with the mapped cache, MB", f"{web_megabytes:,.0f}"],
            ["Sidebar of that version, ms", format_percentiles(sidebars)],
        ]
        print_table([f"A static set of {half:,}", ""], rows)

    def time_reads_under_writes(self) -> None:
        """Time the sidebar just after many edits, and then the requests of several users who read and edit at once."""
        rows = []
        for name, query in FILTERS.items():
            edits = ((next(self._editions), self._sample_uris(_EDITS)) for _ in range(self._options.runs // 2))
            rows.append([name, format_percentiles(time_sidebars_after_edits(self._user, query, edits))])
        print_table([f"Just after {_EDITS:,} edits", "sidebar"], rows)

        self._database.wait_for_cache(self._size)
        users = [User(self._server, self._size) for _ in range(_CONCURRENT_USERS)]
        timings = time_concurrent_users(users, _CONCURRENT_SECONDS, lambda user: user.edit(self._sample_uris(1), 0))
        reads = sum(map(len, timings.values()))
        row = [f"{reads:,} reads, no errors", *map(format_percentiles, timings.values())]
        print_table([f"{_CONCURRENT_USERS} users for {_CONCURRENT_SECONDS} s", *timings], [row])

    def time_rebuild(self) -> None:
        seconds = self._database.time_cache_rebuild(self._size)
        print(f"Building the cache from nothing takes {seconds:.0f} s.\n", flush=True)

    def _sample_uris(self, count: int) -> dict[int, str]:
        """Return the URIs of random assets, by their numbers."""
        numbers = self._rng.sample(range(SIZES[self._size]), count)
        return {number: build_uri(self._image_root, number) for number in numbers}


def _format_ratio(theirs: list[float], ours: list[float]) -> str:
    return f"{statistics.median(theirs) * 1e3:,.0f} ({statistics.median(theirs) / statistics.median(ours):,.1f}×)"


def run_size(query_server: QueryServer, size: str, options: Namespace) -> None:
    benchmark = QueryBenchmark(query_server, size, options)
    if options.only_tables:
        time_tables(query_server.client(size))
        return
    ours = benchmark.time_main_requests()
    if size == "100k":
        if "fiftyone" not in options.skip:
            benchmark.compare_with_fiftyone(ours)
        return
    benchmark.time_other_requests()
    if size != "1m":
        return
    time_tables(query_server.client(size))
    if "sql" not in options.skip:
        benchmark.compare_with_sql(ours)
    if "sets" not in options.skip:
        benchmark.time_sets()
    if "writes" not in options.skip:
        benchmark.time_reads_under_writes()
    if "rebuild" not in options.skip:
        benchmark.time_rebuild()


def main() -> None:
    parser = build_parser(__doc__)
    parser.set_defaults(runs=30)
    parser.add_argument("--size", action="append", choices=list(SIZES), help="may be repeated; 10m needs 1m")
    parser.add_argument("--skip", action="append", default=[], choices=["fiftyone", "sql", "sets", "writes", "rebuild"])
    parser.add_argument("--only-tables", action="store_true", help="time only to_arrow and to_pandas beside search")
    parser.add_argument("--keep", action="store_true", help="use the projects that an earlier run loaded")
    add_fiftyone_options(parser)
    options = parser.parse_args()
    print(describe_machine(), end="\n\n")
    with running_query_server(options) as query_server:
        for size in options.size or SIZES:
            run_size(query_server, size, options)


if __name__ == "__main__":
    main()
