"""The requests of the query benchmark, timed through HTTP until their answers are parsed."""

import itertools
import random
import statistics
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.harness import RunningServer
from benchmarks.query_workload import FILTERS, PAGE, SIDEBAR, SORT, VALUES_PER_FACET, record
from scenebox.clients import SceneEngineClient
from scenebox.clients.transport import Transport

Request = tuple[str, dict[str, Any]]
MAIN_REQUESTS: dict[str, Request] = {
    "page": ("search/", {"limit": PAGE, "count": True}),
    "sorted page": ("search/", {"limit": PAGE, "count": True, "sort": SORT}),
    "sidebar": ("facets/", {"fields": SIDEBAR, "limit": VALUES_PER_FACET}),
}
_WARM_UPS = 2


def median_and_95th(seconds: list[float]) -> str:
    cuts = statistics.quantiles(seconds, n=20, method="inclusive")
    return f"{cuts[9] * 1e3:,.0f} / {cuts[18] * 1e3:,.0f}"


def timed(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


class User:
    def __init__(self, server: RunningServer, project: str) -> None:
        self._transport = Transport(server.url, server.token, project)
        self.sec = SceneEngineClient(server.token, server.url, project)

    def ask(self, request: Request, query: str) -> Any:
        """Never repeats a request that failed."""
        return self._transport.call("POST", request[0], request[1] | {"query": query}, repeatable=False)

    def timings(self, request: Request, query: str, runs: int) -> list[float]:
        return [timed(lambda: self.ask(request, query)) for _ in range(_WARM_UPS + runs)][_WARM_UPS:]

    def other_requests(self, query: str) -> dict[str, Request]:
        path, first = MAIN_REQUESTS["sorted page"]
        deep = (path, first | {"offset": self.sec.count(query) * 3 // 4})
        cursors = self.ask(deep, query)
        return {
            "Sorted page, three quarters in, by offset": deep,
            "The next page from there": (path, first | {"cursor": cursors["next_cursor"]}),
            "The previous page": (path, first | {"cursor": cursors["previous_cursor"]}),
            "Page sorted by a field of distinct strings": (path, first | {"sort": "serial"}),
            "Page of objects, by confidence": ("search-objects/", first | {"sort": "-object.confidence"}),
            "Three facets of objects": (
                "facets/",
                {"fields": ["object.label", "object.occluded", "object.confidence"], "unit": "object"},
            ),
            "Histogram of dates": ("histogram/", {"field": "taken", "bins": 100}),
            "Breakdown of weather by label": ("breakdown/", {"rows": "weather", "columns": "object.label"}),
            "Facet of distinct strings": ("facets/", {"fields": ["serial"], "limit": VALUES_PER_FACET}),
        }

    def edit(self, uris: dict[int, str], edition: int) -> None:
        self.sec.add_assets(({"uri": uri, **record(number, edition)} for number, uri in uris.items()), probe=False)


def sidebars_after_edits(user: User, query: str, edits: Iterable[tuple[int, dict[int, str]]]) -> list[float]:
    seconds = []
    for edition, uris in edits:
        user.edit(uris, edition)
        seconds.append(timed(lambda: user.ask(MAIN_REQUESTS["sidebar"], query)))
        assert user.sec.count(f"edition = {edition}") == len(uris)
    return seconds


def crowd(users: list[User], seconds: float, write: Callable[[User], None]) -> dict[str, list[float]]:
    """Nobody pauses between requests, and each user writes after every round. Any error ends the benchmark."""
    found: dict[str, list[float]] = {name: [] for name in MAIN_REQUESTS}
    end = time.monotonic() + seconds

    def browse(number: int) -> None:
        user, queries = users[number], random.Random(number).sample(list(FILTERS.values()), len(FILTERS))
        for query in itertools.takewhile(lambda _: time.monotonic() < end, itertools.cycle(queries)):
            for name, request in MAIN_REQUESTS.items():
                found[name].append(timed(lambda: user.ask(request, query)))  # noqa: B023
            write(user)

    with ThreadPoolExecutor(len(users)) as pool:
        list(pool.map(browse, range(len(users))))
    return found
