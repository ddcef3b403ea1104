"""Counts, times and logs each request under its route. The path itself may be a secret."""

import logging
import os
import time
from collections.abc import Callable

from django.http import HttpRequest, HttpResponse
from django.utils.functional import SimpleLazyObject, empty
from prometheus_client import Counter, Histogram

from scenebox_web.data_dir import is_disk_full

logger = logging.getLogger(__name__)
_ROOM_FOR_COUNTERS = 2**20
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_REQUESTS = Counter("scenebox_requests", "Requests answered.", ["method", "route", "status"])
_SECONDS = Histogram(
    "scenebox_request_seconds", "Time until the answer began.", ["route"], buckets=(0.025, 0.1, 0.25, 0.5, 1, 5, 30)
)


def record_requests(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    def middleware(request: HttpRequest) -> HttpResponse:
        started = time.perf_counter()
        response = get_response(request)
        seconds = time.perf_counter() - started
        match = request.resolver_match
        # Callers must not be able to make up labels, each of which is kept for good.
        method = request.method if request.method in _METHODS else "other"
        route = f"/{match.route}" if match else ""
        # The counters lie in mapped files, and writing to a new page of one on a full disk would kill the process.
        if not is_disk_full(os.environ.get("PROMETHEUS_MULTIPROC_DIR", ""), _ROOM_FOR_COUNTERS):
            _REQUESTS.labels(method, route, response.status_code).inc()
            _SECONDS.labels(route).observe(seconds)
        if logger.isEnabledFor(logging.INFO) and route not in ("/healthz", "/metrics"):
            project = match.kwargs.get("project", "") if match else ""
            facts = {
                "method": method,
                "route": route,
                "status": response.status_code,
                "seconds": round(seconds, 3),
                "user": _get_cached_username(request),
                "project": project[:100] or None,
            }
            logger.info("%s %s %s", method, route, response.status_code, extra={"facts": facts})
        return response

    return middleware


def _get_cached_username(request: HttpRequest) -> str | None:
    """Return the user's name only if the request has looked it up already, since the database may be down."""
    user = getattr(request, "user", None)
    if user is None or (isinstance(user, SimpleLazyObject) and vars(user)["_wrapped"] is empty):
        return None
    return user.get_username() or None
