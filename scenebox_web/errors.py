"""Every failure of the API has one shape: `{"error": {"code", "message", "details"}}`."""

import errno
import os
import sys
from collections.abc import Iterator
from typing import Any

from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from psycopg.errors import DiskFull
from rest_framework import exceptions

from curation.accounts import audit
from curation.accounts.models import Project
from curation.core.api import ApiView
from curation.query.hints import add_hints
from scenebox.errors import (
    InvalidInput,
    NotFound,
    PermissionDenied,
    QueryError,
    RateLimited,
    SceneBoxError,
    Unavailable,
    error_to_json,
)
from scenebox_web.data_dir import DataDir, is_disk_full

DATABASE_AWAY = "The database did not answer. Try again shortly."
_WAL_SEGMENT_BYTES = 16 * 2**20
_JSON_ERROR_PATHS = ("/api/", "/files/", "/shards/", "/vendors/", "/healthz", "/metrics")


def error_response(request: HttpRequest, error: SceneBoxError) -> HttpResponse:
    """Answer programs with JSON, htmx with plain text, and browsers with a page."""
    audit.note_refusal(error)
    response = _render_error(request, error)
    if isinstance(error, RateLimited):
        response["Retry-After"] = error.details["retry_after"]
    return response


def _render_error(request: HttpRequest, error: SceneBoxError) -> HttpResponse:
    if request.path.startswith(_JSON_ERROR_PATHS):
        return JsonResponse({"error": error_to_json(error)}, status=error.status)
    if request.headers.get("HX-Request"):
        return HttpResponse(str(error), content_type="text/plain; charset=utf-8", status=error.status)
    # The template gets no request, because looking up its user needs the database, which may be what failed.
    return HttpResponse(render_to_string("error.html", {"error": error}), status=error.status)


def to_scenebox_error(exception: Exception) -> SceneBoxError | None:
    """Return the error to show for an expected exception, or None if the exception is a bug."""
    if isinstance(exception, OperationalError | InterfaceError):
        if isinstance(exception.__cause__, DiskFull) or _is_embedded_disk_full():
            return Unavailable("The database's disk is full, so nothing can be saved. An administrator must make room.")
        return Unavailable(DATABASE_AWAY)
    if isinstance(exception, OSError) and exception.errno in (errno.ENOSPC, errno.EDQUOT):
        return Unavailable(f"The server's disk is full ({exception.strerror}). An administrator must make room.")
    return exception if isinstance(exception, SceneBoxError) else None


def _is_embedded_disk_full() -> bool:
    """PostgreSQL stops when it has no room for its log, and then cannot tell the reason itself."""
    return not os.environ.get("DATABASE_URL") and is_disk_full(DataDir().database, _WAL_SEGMENT_BYTES)


def get_asked_query(context: dict[str, Any]) -> tuple[Project, str, str] | None:
    """Return what `ApiView.get_asked_query` does, for the view in one of the REST framework's contexts."""
    view = context.get("view")
    return view.get_asked_query() if isinstance(view, ApiView) else None


def api_exception_handler(exception: Exception, context: dict[str, Any]) -> HttpResponse | None:
    if isinstance(exception, exceptions.ValidationError):
        field_errors = dict(_flatten_field_errors(exception.detail))
        summary = " ".join(f"{name}: {message}" for name, message in field_errors.items())
        exception = InvalidInput(summary, {"fields": field_errors})
    elif isinstance(exception, RecursionError):  # The parser goes a little deeper than the code after it can.
        exception = InvalidInput("The request is nested too deeply.")
    elif isinstance(exception, QueryError) and (asked := get_asked_query(context)):
        exception = add_hints(exception, *asked)
    if error := to_scenebox_error(exception):
        return error_response(context["request"], error)
    if not isinstance(exception, exceptions.APIException):
        return None
    code, message, headers = exception.default_code, str(exception.detail), {}
    if exception.status_code == 401:
        code, headers = "not_authenticated", {"WWW-Authenticate": "Bearer"}
        if isinstance(exception, exceptions.NotAuthenticated):
            message = "Send an API token as 'Authorization: Bearer TOKEN'."
    body = {"error": {"code": code, "message": message, "details": {}}}
    return JsonResponse(body, status=exception.status_code, headers=headers)


def _flatten_field_errors(detail: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted name and the message of each invalid field, up to ten at each level."""
    if isinstance(detail, dict):
        for key, inner in list(detail.items())[:10]:
            yield from _flatten_field_errors(inner, f"{name}.{key}" if name else str(key))
    else:
        yield name, " ".join(map(str, detail)) if isinstance(detail, list) else str(detail)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    message = "The request is malformed or too large, or names a host that SCENEBOX_ALLOWED_HOSTS does not list."
    return error_response(request, InvalidInput(message))


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    return error_response(request, PermissionDenied("You may not do this."))


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return error_response(request, NotFound("There is nothing at this address."))


def server_error(request: HttpRequest) -> HttpResponse:
    """Answer for an exception that no view has handled. One in a middleware, as for a session, may be expected."""
    exception = sys.exception()
    expected = to_scenebox_error(exception) if isinstance(exception, Exception) else None
    unexpected = SceneBoxError("The server met an unexpected error. Its log has the details.")
    return error_response(request, expected or unexpected)
