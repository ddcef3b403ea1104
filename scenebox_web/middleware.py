"""Middleware for signing in, rate limits, errors and the content security policy, and the limit on uploads."""

import json
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.core.exceptions import RequestDataTooBig
from django.core.files.uploadhandler import TemporaryFileUploadHandler
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.deprecation import MiddlewareMixin
from django.utils.text import Truncator
from django_htmx.http import HttpResponseClientRedirect, trigger_client_event

from curation.accounts import audit
from curation.core.causes import Cause, RequestNotes, caused_by
from curation.limits.rates import admit_request, charge_request
from curation.query.empty_results import collect_empty_queries
from curation.query.hints import warn_about_no_matches
from curation.query.language.filters import SHOW_PREDICTIONS
from curation.query.language.type_warnings import collect_warnings
from scenebox.constants import CHANGE_HEADER, MAX_UPLOAD_BYTES, WARNINGS_HEADER
from scenebox.errors import RateLimited
from scenebox_web.errors import error_response, get_asked_query, to_scenebox_error

_ROOM_FOR_OTHER_FIELDS = 2**20
_MAX_ACTION_CHARACTERS = 150


class SignInRequiredMiddleware(LoginRequiredMiddleware):
    """Every page needs a signed-in user unless it says otherwise. API views check tokens themselves."""

    def process_view(self, request: HttpRequest, view_func: Callable[..., Any], *arguments: Any) -> Any:
        # Django looks the user up even for a public view, which would cost every thumbnail two SQL queries.
        is_login_required = getattr(view_func, "login_required", True)
        return super().process_view(request, view_func, *arguments) if is_login_required else None

    def handle_no_permission(self, request: HttpRequest, view_func: Callable[..., Any]) -> Any:
        if request.headers.get("HX-Request"):
            # A plain redirect would put the sign-in page inside the part of the page that was being loaded.
            page = urlsplit(request.headers.get("HX-Current-URL", "/"))
            return HttpResponseClientRedirect(reverse("sign-in", query={"next": f"{page.path}?{page.query}"}))
        return super().handle_no_permission(request, view_func)


def attribute_changes(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    """Make all that a request writes one change in the history, and enter a refusal in the audit log.

    Pages and API views then give the change its words.
    """

    def middleware(request: HttpRequest) -> HttpResponse:
        notes = RequestNotes(is_admin=request.path.startswith("/admin/"))
        with caused_by(Cause("Edit in the admin", request.user, request=notes)) as cause:
            response = get_response(request)
            audit.finish_request(request)
        if cause.change_id and response.status_code < 400:
            response[CHANGE_HEADER] = str(cause.change_id)
            if request.headers.get("HX-Request"):  # The page then offers to undo the change.
                action = Truncator(cause.action).chars(_MAX_ACTION_CHARACTERS)
                trigger_client_event(response, "change-made", {"id": cause.change_id, "action": action})
        return response

    return middleware


def send_query_warnings(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    """Put the warnings about a request's queries into a header, so that every call that takes a query gives them."""

    def middleware(request: HttpRequest) -> HttpResponse:
        with collect_warnings() as warnings, collect_empty_queries() as empty_queries:
            response = get_response(request)
        if empty_queries and (asked := get_asked_query(getattr(response, "renderer_context", {}))):
            project, query, version = asked
            if empty_queries & {query, f"{query} and {SHOW_PREDICTIONS}"}:
                warnings += warn_about_no_matches(project, query, version)
        if warnings:
            response[WARNINGS_HEADER] = json.dumps(warnings)
        return response

    return middleware


class RateLimitMiddleware(MiddlewareMixin):
    """Applies the limit on slow requests to pages, and charges for both pages and the API."""

    def process_view(self, request: HttpRequest, view_func: Callable[..., Any], *arguments: Any) -> HttpResponse | None:
        try:
            if getattr(view_func, "login_required", True):
                admit_request(request, request.user.pk)
        except RateLimited as error:
            return error_response(request, error)
        return None

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        charge_request(request)
        return response


class ErrorResponseMiddleware(MiddlewareMixin):
    """Lets pages raise the same errors as the API does."""

    def process_exception(self, request: HttpRequest, exception: Exception) -> HttpResponse | None:
        error = to_scenebox_error(exception)
        return error_response(request, error) if error else None


class ContentSecurityPolicyMiddleware(MiddlewareMixin):
    """Only our own scripts run. Charts and overlays need style attributes, and videos may come from any bucket."""

    _POLICY = (
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; media-src 'self' http: https:; "
        "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    )

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        response.setdefault("Content-Security-Policy", self._POLICY)
        return response


class LimitedUploadHandler(TemporaryFileUploadHandler):
    """Django reads a form's file before any view runs, so the limits are checked here."""

    def handle_raw_input(self, input_data: Any, META: Any, content_length: int, *args: Any, **kwargs: Any) -> None:
        is_signed_in = self.request and self.request.user.is_authenticated
        if content_length > _ROOM_FOR_OTHER_FIELDS + (MAX_UPLOAD_BYTES if is_signed_in else 0):
            raise RequestDataTooBig("The upload is too large.")
