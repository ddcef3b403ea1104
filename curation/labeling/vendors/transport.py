"""Makes the HTTP calls to vendors, with time limits, retries, and errors that name the cause but no secret."""

import io
import json
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import requests
import urllib3
from requests.adapters import BaseAdapter

from scenebox.errors import InvalidInput, NotFound, PermissionDenied, SceneBoxError, Unavailable

Result = TypeVar("Result")
RETRY_PAUSES = (0.5, 2.0, 6.0)
CONNECT_SECONDS = 10.0
READ_SECONDS = 30.0
TURN_SECONDS = 10.0
"""After this long, a job hands its worker back at the next point from which it can carry on."""
DEADLINE_SECONDS = 50.0
"""After this long, every request of a turn fails, however steadily the vendor is answering."""
INTERACTIVE_SECONDS = 10.0
_MAX_RETRY_AFTER_SECONDS = 600
_BLOCK_BYTES = 2**16
_MESSAGE_KEYS = ("detail", "message", "msg", "error", "errors", "non_field_errors", "validation_errors")
MALFORMED_RESPONSE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, OverflowError)
"""Python and the SDKs raise these when a response does not have the documented structure."""


class VendorError(InvalidInput):
    """The vendor refused a request, or its response cannot be read. This does not mean that any labels are wrong."""


class Postponed(Exception):
    """Nothing has failed, but the job should give up its worker, and come back after `seconds`."""

    def __init__(self, seconds: float = 0, reason: str = "") -> None:
        super().__init__(reason)
        self.seconds = seconds
        self.reason = reason


class HttpFailure(Exception):
    """A request did not succeed. The status is 0 if there was no response at all."""

    def __init__(self, status: int, text: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(status)
        self.status = status
        self.text = text
        self.headers = headers or {}
        wait = self.headers.get("Retry-After", "")
        self.retry_after = min(float(wait), _MAX_RETRY_AFTER_SECONDS) if wait.isascii() and wait.isdigit() else 0.0

    @property
    def is_transient(self) -> bool:
        return self.status in (0, 408, 429) or self.status >= 500


class VendorHttpSession(requests.Session):
    """A session with a deadline, which follows no redirect and raises `HttpFailure` for every failed request.

    The SDKs' own sessions wait for ever, and their errors can be told apart only by their wording.
    """

    def __init__(self, deadline_seconds: float) -> None:
        super().__init__()
        self._deadline_seconds = deadline_seconds
        self._first_request_at: float | None = None
        self.has_received_response = False
        # Without an `auth` of its own, an entry in ~/.netrc would replace the account's key.
        self.auth = lambda request: request

    def mount(self, prefix: str | bytes, adapter: BaseAdapter) -> None:
        """Ignore the adapters that SDKs mount, which would repeat requests and pause for as long as the vendor asks."""
        if prefix not in self.adapters:
            super().mount(prefix, adapter)

    def get_redirect_target(self, resp: requests.Response) -> None:
        """Name none, or the base class would read a redirect's body without a deadline."""

    @property
    def seconds(self) -> float:
        """The time since the session's first request."""
        return 0 if self._first_request_at is None else time.monotonic() - self._first_request_at

    def request(self, method: str | bytes, url: str | bytes, *arguments: Any, **options: Any) -> requests.Response:
        """Make a request, and read its whole response. One that is longer than the option `max_bytes` is refused."""
        if self._first_request_at is None:
            self._first_request_at = time.monotonic()
        max_bytes = options.pop("max_bytes", math.inf)
        left = self._check_deadline()
        options.update(
            timeout=(min(CONNECT_SECONDS, left), min(READ_SECONDS, left)), allow_redirects=False, stream=True
        )
        try:
            response = super().request(method, url, *arguments, **options)
            self.has_received_response = True
            response.raw = self._read_body(response, max_bytes)
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise HttpFailure(0, describe_network_error(error)) from None
        if response.status_code >= 300:
            raise HttpFailure(response.status_code, _redact_authorization(response), response.headers)
        return response

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        if isinstance(request.body, bytes) and len(request.body) > _BLOCK_BYTES:
            # Sent in one piece, a large body would have only the time that connecting has.
            request.body = self._split_body(request.body)  # type: ignore[assignment]
        return super().send(request, **options)

    def _split_body(self, body: bytes) -> Iterator[bytes]:
        for start in range(0, len(body), _BLOCK_BYTES):
            self._check_deadline()
            yield body[start : start + _BLOCK_BYTES]

    def _read_body(self, response: requests.Response, max_bytes: float) -> io.BytesIO:
        """Read the body as it arrives. A socket's time-out never ends a response that comes a byte at a time."""
        body = io.BytesIO()
        with response:
            while part := response.raw.read1(_BLOCK_BYTES, decode_content=True):
                self._check_deadline()
                body.write(part)
                if body.tell() > max_bytes:
                    raise InvalidInput(f"The vendor's file has more than {max_bytes:,} bytes.")
        body.seek(0)
        return body

    def _check_deadline(self) -> float:
        """Return the seconds that are left, and raise if there are none."""
        left = self._deadline_seconds - self.seconds
        if left <= 0:
            raise HttpFailure(0, f"it took more than {self._deadline_seconds:g} seconds")
        return left


def _redact_authorization(response: requests.Response) -> str:
    """Return the response's text without the Authorization header's value, which may hold the key in encoded form."""
    _, _, credentials = response.request.headers.get("Authorization", "").partition(" ")
    return response.text.replace(credentials, "[secret]") if credentials else response.text


def describe_network_error(error: BaseException) -> str:
    """Describe the innermost cause of an error, since the outer ones quote whole URLs."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    if reason := getattr(error, "strerror", None):
        return reason
    return "timed out" if isinstance(error, TimeoutError) else str(error)


def _describe_json(text: str) -> str:
    """Return the messages in a vendor's JSON as sentences, or any other text as it is."""
    if not text.lstrip().startswith(("{", "[")):
        return text
    try:
        messages = dict.fromkeys(_find_messages(json.loads(text)))
    except (ValueError, RecursionError):
        return "" if text.lstrip().startswith("{") else text
    return " ".join(message if message.endswith((".", "!", "?")) else f"{message}." for message in messages)


def _find_messages(value: Any, field: str = "") -> Iterator[str]:
    if isinstance(value, str) and value.strip():
        yield f"{field.replace('_', ' ')}: {value.strip()}" if field else value.strip()
    elif isinstance(value, list):
        for item in value:
            yield from _find_messages(item, field)
    elif isinstance(value, dict):
        # Beside a message, the other keys are ids, codes and tracebacks. Without one, they name the faulty fields.
        message_keys = [key for key in _MESSAGE_KEYS if value.get(key)]
        for key in message_keys or value:
            yield from _find_messages(value[key], field if message_keys else key)


def ignore_status(status: int, function: Callable[[], Result]) -> Result | None:
    """Return what the function returns, or None if it fails with this HTTP status."""
    try:
        return function()
    except HttpFailure as failure:
        if failure.status != status:
            raise
        return None


class Transport:
    """Runs a connector's requests for one turn at a worker, or for one request of a user."""

    def __init__(self, title: str, secrets: tuple[str, ...], in_background: bool) -> None:
        self._title = title
        self._pauses = RETRY_PAUSES if in_background else ()
        self.secrets = list(filter(None, secrets))
        self.session = VendorHttpSession(DEADLINE_SECONDS if in_background else INTERACTIVE_SECONDS)
        self.has_progressed = False
        """Set this once the turn has done something that the next will not repeat. Only then may it be postponed."""

    def call(self, function: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
        """Call a function that makes requests, retry transient failures, and raise the others as SceneBox's errors.

        A failed request may still have taken effect, so the function must look for a thing before it creates it.
        """
        return self._call(lambda: function(*arguments, **options), iter(self._pauses))

    def call_once(self, function: Callable[[], Result]) -> Result:
        """Like `call`, for a function that is not safe to repeat."""
        return self._call(function, iter(()))

    def _call(self, function: Callable[[], Result], pauses: Iterator[float]) -> Result:
        if self.has_progressed and self.session.seconds >= TURN_SECONDS:
            raise Postponed
        while True:
            try:
                return function()
            except HttpFailure as failure:
                # A vendor that is down or hangs must not keep a worker. The job says so, and comes back to it later.
                is_down = not self.session.has_received_response
                pause = max(next(pauses, math.inf), failure.retry_after)
                if is_down or not failure.is_transient or self.session.seconds + pause > TURN_SECONDS:
                    raise self._explain(failure) from None
                time.sleep(pause)
            except SceneBoxError:
                raise
            except MALFORMED_RESPONSE_ERRORS as error:
                detail = self.describe_malformed(error)
                raise VendorError(f"{self._title}'s answer cannot be read. Is the URL its API's? {detail}") from None

    def call_optional(self, function: Callable[[], object]) -> None:
        """Call a function that the round can do without, and ignore the vendor's refusal."""
        with suppress(InvalidInput, PermissionDenied, NotFound):
            self.call(function)

    def describe_malformed(self, error: Exception) -> str:
        """Say what is wrong with a response. The SDKs' own messages quote its data at length."""
        if isinstance(error, json.JSONDecodeError | requests.JSONDecodeError):
            return "It is not JSON."
        if isinstance(error, KeyError):
            return self.redact(f"It lacks {error}.")
        return self.redact(str(error).partition("\n")[0].partition("{")[0])

    def redact(self, text: str) -> str:
        """Remove the secrets from a vendor's text, and shorten it for a message. JSON is put into words."""
        text = _describe_json(text)
        for secret in self.secrets:
            text = text.replace(secret, "[secret]")
        text = " ".join(text[:2_000].replace("\0", "").split())
        # An HTML page would fill the message with markup.
        return "" if text.lower().startswith(("<!doctype", "<html")) else text[:300]

    def _explain(self, failure: HttpFailure) -> SceneBoxError:
        detail = f"({failure.status}) {self.redact(failure.text)}".strip()
        if failure.status == 0:
            return Unavailable(f"{self._title} did not answer: {self.redact(failure.text)}.")
        if failure.is_transient:
            trouble = "limiting requests" if failure.status == 429 else "failing"
            return Unavailable(f"{self._title} is {trouble}. {detail}", {"retry_after": failure.retry_after})
        if failure.status == 401:
            return PermissionDenied(f"{self._title} does not accept the key. An administrator can replace it. {detail}")
        if failure.status == 403:
            return PermissionDenied(f"{self._title} refuses: the key is wrong, or may not do this. {detail}")
        if failure.status == 404:
            return NotFound(f"{self._title} has no such thing: it was deleted there, or the URL is wrong. {detail}")
        if failure.status < 400:
            return VendorError(f"{self._title} redirects to another address. Give the account the final one.")
        return VendorError(f"{self._title} refused the request. {detail}")
