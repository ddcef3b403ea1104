"""Carries out a write of the API at most once, however often it arrives with the same `Idempotency-Key`.

The request runs in one transaction, which also stores its response. A crash leaves both or neither.
"""

import hashlib
from collections.abc import Callable
from typing import Any

from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.urls import Resolver404, resolve
from django.utils.crypto import salted_hmac

from curation.accounts.access import Access
from curation.accounts.authentication import bearer_secret
from curation.accounts.encryption import decrypt, encrypt
from curation.accounts.services import find_token
from curation.core.causes import current_cause
from curation.core.sql import advisory_lock
from curation.jobs.models import IdempotencyKey
from scenebox import jsontext
from scenebox.constants import IDEMPOTENCY_HEADER, MAX_REQUEST_BYTES
from scenebox.errors import InvalidInput, Unavailable
from scenebox_web.errors import DATABASE_AWAY, error_response, to_scenebox_error

MAX_KEY_CHARACTERS = 255
Handler = Callable[[HttpRequest], HttpResponse]


def write_once(get_response: Handler) -> Handler:
    def middleware(request: HttpRequest) -> HttpResponse:
        if IDEMPOTENCY_HEADER not in request.headers or not _writes(request):
            return get_response(request)
        try:
            response = _respond_once(request, get_response) if _is_json(request) else get_response(request)
        except Exception as exception:
            if (error := to_scenebox_error(exception)) is None:
                raise
            response = error_response(request, error)
        if response.status_code == 503 and jsontext.loads(response.content)["error"]["message"] == DATABASE_AWAY:
            # The commit may have gone through. Only a repeated request can find that out.
            return error_response(request, Unavailable(DATABASE_AWAY, {"repeat": True}))
        return response

    return middleware


def is_write(view: Any, method: str) -> bool:
    """Return whether this method of a view changes something. Queries are posted too, and need no key."""
    return method != "GET" and getattr(view, "access", {}).get(method.lower(), Access.READ) > Access.READ


def _writes(request: HttpRequest) -> bool:
    try:
        return is_write(getattr(resolve(request.path_info).func, "view_class", None), str(request.method))
    except Resolver404:
        return False


def _is_json(request: HttpRequest) -> bool:
    """An upload is not remembered, since it is too large to compare, and a second copy of it does no harm."""
    try:
        length = int(request.META.get("CONTENT_LENGTH") or 0)
    except ValueError:
        return False
    return length == 0 or (request.content_type == "application/json" and length <= MAX_REQUEST_BYTES)


def _respond_once(request: HttpRequest, get_response: Handler) -> HttpResponse:
    token = find_token(bearer_secret(request) or "")
    if token is None:
        return get_response(request)  # The view refuses it.
    key = request.headers[IDEMPOTENCY_HEADER]
    if not 0 < len(key) <= MAX_KEY_CHARACTERS:
        raise InvalidInput(f"An {IDEMPOTENCY_HEADER} has 1 to {MAX_KEY_CHARACTERS} characters.")
    digest = hashlib.sha256(f"{token.pk} {key}".encode()).hexdigest()
    # This digest is keyed, because the body may hold a password.
    asked = f"{request.method} {request.get_full_path()}\n".encode() + request.body
    request_digest = salted_hmac("scenebox.idempotency", asked, algorithm="sha256").hexdigest()
    with transaction.atomic():
        advisory_lock(f"request {digest}")  # A repeated request waits for the first one to end.
        if earlier := IdempotencyKey.objects.filter(pk=digest).first():
            return _repeat_response(earlier, request_digest)
        response = get_response(request)
        if response.status_code >= 500:
            transaction.set_rollback(True)
        elif response.status_code < 300 and "no-store" not in response.get("Cache-Control", ""):
            IdempotencyKey.objects.create(
                digest=digest,
                request_digest=request_digest,
                status=response.status_code,
                encrypted_body=encrypt(response.content.decode()),
                change_id=current_cause().change_id,
            )
        return response


def _repeat_response(earlier: IdempotencyKey, request_digest: str) -> HttpResponse:
    if earlier.request_digest != request_digest:
        raise InvalidInput(f"This {IDEMPOTENCY_HEADER} has been used for another request. Give each its own.")
    current_cause().change_id = earlier.change_id
    return HttpResponse(decrypt(earlier.encrypted_body), content_type="application/json", status=earlier.status)
