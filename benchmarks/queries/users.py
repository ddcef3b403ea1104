"""Sends the requests of the query benchmark, and times each through HTTP until its answer is parsed."""

import itertools
import random
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.common.cli import time_call
from benchmarks.common.server import RunningServer
from benchmarks.queries.workload import FILTERS, PAGE, SIDEBAR, SORT, VALUES_PER_FACET, build_record
from scenebox.clients import SceneEngineClient
from scenebox.clients.transport import Transport

Request = tuple[str, dict[str, Any]]
"""A request is a path within the project's API, and a body that lacks only the query."""

MAIN_REQUESTS: dict[str, Request] = {
    "page": ("search/", {"limit": PAGE, "count": True}),
    "sorted page": ("search/", {"limit": PAGE, "count": True, "sort": SORT}),
    "sidebar": ("facets/", {"fields": SIDEBAR, "limit": VALUES_PER_FACET}),
}
_WARM_UPS = 2


class User:
    """One user of a project, with connections of their own."""

    def __init__(self, server: RunningServer, project: str) -> None:
        self._transport = Transport(server.url, server.token, project)
        self.sec = SceneEngineClient(server.token, server.url, project)

    def send(self, request: Request, query: str) -> Any:
        """Return the answer to a request. A failure raises at once, because a retry would hide it."""
        path, body = request
        return self._transport.call_once("POST", path, body | {"query": query})

    def time_request(self, request: Request, query: str, runs: int) -> list[float]:
        """Return the seconds of each run, after a few that are not timed."""
        for _ in range(_WARM_UPS):
            self.send(request, query)
        return [time_call(self.send, request, query) for _ in range(runs)]

    def build_other_requests(self, query: str) -> dict[str, Request]:
        path, first = MAIN_REQUESTS["sorted page"]
        deep = (path, first | {"offset": self.sec.count(query) * 3 // 4})
        cursors = self.send(deep, query)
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
        """Give the assets the values of this edition. `uris` is keyed by the assets' numbers."""
        records = ({"uri": uri, **build_record(number, edition)} for number, uri in uris.items())
        self.sec.add_assets(records, probe=False)


def time_sidebars_after_edits(user: User, query: str, edits: Iterable[tuple[int, dict[int, str]]]) -> list[float]:
    """Return the seconds of the first sidebar after each edit. An edit is an edition and the URIs that get it."""
    seconds = []
    for edition, uris in edits:
        user.edit(uris, edition)
        seconds.append(time_call(user.send, MAIN_REQUESTS["sidebar"], query))
        assert user.sec.count(f"edition = {edition}") == len(uris)
    return seconds


def time_concurrent_users(users: list[User], seconds: float, write: Callable[[User], None]) -> dict[str, list[float]]:
    """Let all users browse at once, and return the seconds of their requests by kind.

    Nobody pauses, and each user calls `write` after every round of requests. Any error ends the benchmark.
    """
    timings: dict[str, list[float]] = {name: [] for name in MAIN_REQUESTS}
    deadline = time.monotonic() + seconds

    def browse(number: int) -> None:
        user = users[number]
        queries = random.Random(number).sample(list(FILTERS.values()), len(FILTERS))
        for query in itertools.cycle(queries):
            if time.monotonic() >= deadline:
                return
            for name, request in MAIN_REQUESTS.items():
                timings[name].append(time_call(user.send, request, query))
            write(user)

    with ThreadPoolExecutor(len(users)) as pool:
        list(pool.map(browse, range(len(users))))
    return timings
