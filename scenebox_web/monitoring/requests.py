"""Counts, times and logs each request under its route. The path itself may be a secret."""

import logging
import time
from collections.abc import Callable

from django.http import HttpRequest, HttpResponse
from django.utils.functional import SimpleLazyObject, empty
from prometheus_client import Counter, Histogram

logger = logging.getLogger(__name__)
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_REQUESTS = Counter("scenebox_requests", "Requests answered.", ["method", "route", "status"])
_SECONDS = Histogram(
    "scenebox_request_seconds", "Time until the answer began.", ["route"], buckets=(0.025, 0.1, 0.25, 0.5, 1, 5, 30)
)


def record_requests(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    def recorded(request: HttpRequest) -> HttpResponse:
        started = time.perf_counter()
        response = get_response(request)
        seconds, match = time.perf_counter() - started, request.resolver_match
        # Callers must not be able to make up labels, each of which is kept for good.
        method, route = request.method if request.method in _METHODS else "other", f"/{match.route}" if match else ""
        _REQUESTS.labels(method, route, response.status_code).inc()
        _SECONDS.labels(route).observe(seconds)
        if logger.isEnabledFor(logging.INFO) and route not in ("/healthz", "/metrics"):
            facts = {"method": method, "route": route, "status": response.status_code, "seconds": round(seconds, 3)}
            facts |= {
                "user": _known_user(request),
                "project": (match and match.kwargs.get("project", "")[:100]) or None,
            }
            logger.info("%s %s %s", method, route, response.status_code, extra={"facts": facts})
        return response

    return recorded


def _known_user(request: HttpRequest) -> str | None:
    """Only one that the request has looked up already, since the database may be away."""
    user = getattr(request, "user", None)
    if user is None or (isinstance(user, SimpleLazyObject) and vars(user)["_wrapped"] is empty):
        return None
    return user.get_username() or None
