"""Limits one user's unfinished jobs and the time of their slow requests, across all web processes.

No route is expensive as such: a count takes milliseconds or minutes, by its query. So a request is charged for the time
that it held a slot, if that was long. A user who is over the limit is refused only on the routes that were slow.
"""

import logging
import math

from django.conf import settings
from django.db import Error as DatabaseError
from django.db.models import QuerySet
from django.http import HttpRequest
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle

from curation.core.formatting import format_count
from curation.core.slots import get_slot
from curation.core.sql import execute, fetch_all
from scenebox.errors import RateLimited

logger = logging.getLogger(__name__)

SLOW_SECONDS = 1.0
_BURST_MINUTES = 2
_JOB_RETRY_SECONDS = 2
_USER_ATTRIBUTE = "rate_limited_user_id"


def check_unfinished_jobs(jobs: QuerySet) -> None:
    """Raise `RateLimited` if a user with these unfinished jobs in a project may start no other there.

    A script that waits for each job therefore never meets the limit, however fast it is.
    """
    limit = settings.SCENEBOX_JOBS_PER_USER
    if jobs[:limit].count() >= limit:
        raise RateLimited(
            f"You have {format_count(limit, 'unfinished job')} in this project, which is the limit. Try again when one "
            "has ended, or cancel some on the Jobs page.",
            {"retry_after": _JOB_RETRY_SECONDS},
        )


def check_rate(user_id: int, route: str) -> None:
    """Raise `RateLimited` if the user's slow requests are over the limit, and some were to this route."""
    statement = """
        SELECT extract(epoch FROM paid_off_at - now()) FROM limits_slowrequests WHERE user_id = %s AND %s = ANY(routes)
    """
    rows = fetch_all(statement, [user_id, route])
    if rows and (wait := math.ceil(rows[0][0] - 60 * _BURST_MINUTES)) > 0:
        raise RateLimited(
            f"Your slow requests have taken more than the {settings.SCENEBOX_SLOW_SECONDS_PER_MINUTE:,} seconds a "
            f"minute that one user may have. Try again in {wait:,} s, and send fewer at once.",
            {"retry_after": wait},
        )


def charge(user_id: int, route: str, seconds: float) -> None:
    """Add a slow request to the user's account. This is the generic cell rate algorithm, in one statement."""
    execute(
        """
        INSERT INTO limits_slowrequests AS old (user_id, paid_off_at, routes)
        VALUES (%s, now() + make_interval(secs => %s), ARRAY[%s::text])
        ON CONFLICT (user_id) DO UPDATE SET
            paid_off_at = greatest(old.paid_off_at, now()) + (excluded.paid_off_at - now()),
            routes = CASE WHEN old.paid_off_at < now() THEN excluded.routes
                WHEN old.routes @> excluded.routes THEN old.routes ELSE old.routes || excluded.routes END
        """,
        [user_id, 60 * seconds / settings.SCENEBOX_SLOW_SECONDS_PER_MINUTE, route],
    )


def admit_request(request: HttpRequest, user_id: int | None) -> None:
    """Check a request against its user's limit, and mark it for `charge_request`."""
    if user_id and get_slot():
        check_rate(user_id, _get_route(request))
        setattr(request, _USER_ATTRIBUTE, user_id)


def charge_request(request: HttpRequest) -> None:
    """Charge for an answered request, if it was admitted and was slow. A failure here must not lose the answer."""
    slot, user_id = get_slot(), getattr(request, _USER_ATTRIBUTE, None)
    if slot and user_id and slot.seconds >= SLOW_SECONDS:
        try:
            charge(user_id, _get_route(request), slot.seconds)
        except DatabaseError as error:
            logger.warning("A slow request was not counted: %s", error)


class SlowRequestThrottle(BaseThrottle):
    """Admits the API's requests, whose user is known only inside the view."""

    def allow_request(self, request: Request, view: object) -> bool:
        admit_request(request._request, request.user.pk)
        return True


def _get_route(request: HttpRequest) -> str:
    return f"{request.method} {request.resolver_match.route if request.resolver_match else ''}"
