"""Calls to vendors: time limits, retries, and errors that name the cause and no secret."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import requests
from requests.adapters import BaseAdapter

from scenebox.errors import InvalidInput, NotFound, PermissionDenied, SceneBoxError, Unavailable

Answer = TypeVar("Answer")
PAUSES = (0.5, 2.0, 6.0)
CONNECT_SECONDS, READ_SECONDS, IMPATIENT_SECONDS = 10.0, 90.0, 10.0
LONGEST_PAUSE = 60.0
UNEXPECTED_SHAPE = (LookupError, TypeError, ValueError, AttributeError, OverflowError)
"""What Python and the SDKs raise when an answer is not built as documented."""


class Refused(InvalidInput):
    """The vendor would not do it, or its answer makes no sense. That says nothing about anybody's labels."""


class Fault(Exception):
    """An answer that is no success. Without any answer, the status is 0."""

    def __init__(self, status: int, text: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(status)
        self.status, self.text = status, text
        wait = (headers or {}).get("Retry-After", "")
        self.retry_after = float(wait) if wait.isascii() and wait.isdigit() else 0.0

    @property
    def may_pass(self) -> bool:
        return self.status in (0, 408, 429) or self.status >= 500


class Session(requests.Session):
    """The SDKs wait for ever, and tell errors apart by their wording. With this session they do neither."""

    def __init__(self, timeout: tuple[float, float]) -> None:
        super().__init__()
        self.timeout, self.has_had_answer = timeout, False
        self.auth = lambda request: request  # Or an entry in ~/.netrc would replace the account's key.

    def mount(self, prefix: str | bytes, adapter: BaseAdapter) -> None:
        """The first one stays. An SDK's own would repeat requests, and pause for as long as the vendor asks."""
        if prefix not in self.adapters:
            super().mount(prefix, adapter)

    def request(self, method: str | bytes, url: str | bytes, *arguments: Any, **options: Any) -> requests.Response:
        options.update(timeout=self.timeout, allow_redirects=False)
        try:
            response = super().request(method, url, *arguments, **options)
            self.has_had_answer = True
            if response.status_code >= 300:
                raise Fault(response.status_code, _without_credentials(response), response.headers)
        except requests.RequestException as error:
            raise Fault(0, why_silent(error)) from None
        return response


def _without_credentials(response: requests.Response) -> str:
    """A refusal may quote the header, in which the key can be encoded."""
    _, _, credentials = response.request.headers.get("Authorization", "").partition(" ")
    return response.text.replace(credentials, "[secret]") if credentials else response.text


def why_silent(error: BaseException) -> str:
    """The innermost cause. The outer ones quote whole URLs."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or ("timed out" if isinstance(error, TimeoutError) else str(error))


def unless(status: int, call: Callable[[], Answer]) -> Answer | None:
    try:
        return call()
    except Fault as fault:
        if fault.status != status:
            raise
        return None


class Calls:
    def __init__(self, title: str, secrets: tuple[str, ...], patient: bool) -> None:
        self._title, self._pauses = title, PAUSES if patient else ()
        self.secrets = list(filter(None, secrets))
        self.session = Session((CONNECT_SECONDS, READ_SECONDS if patient else IMPATIENT_SECONDS))

    def __call__(self, call: Callable[..., Answer], *arguments: Any, **options: Any) -> Answer:
        """A failed request may still have taken effect, so `call` must look before it makes anything."""
        pauses = iter(self._pauses)
        while True:
            try:
                return call(*arguments, **options)
            except Fault as fault:
                # A vendor that is down must not keep a worker waiting. The job comes back to it later.
                is_down = not self.session.has_had_answer
                if is_down or not fault.may_pass or (pause := next(pauses, None)) is None:
                    raise self._explained(fault) from None
                time.sleep(min(max(pause, fault.retry_after), LONGEST_PAUSE))
            except SceneBoxError:
                raise
            except UNEXPECTED_SHAPE as error:
                detail = self.quoted(f"{type(error).__name__}: {error}")
                raise Refused(f"{self._title}'s answer cannot be read. Is the URL its API's? {detail}") from None

    def if_allowed(self, call: Callable[[], object]) -> None:
        """For what a round can do without."""
        with suppress(InvalidInput, PermissionDenied, NotFound):
            self(call)

    def quoted(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "[secret]")
        text = " ".join(text[:2_000].replace("\0", "").split())
        return "" if text.lower().startswith(("<!doctype", "<html")) else text[:300]

    def _explained(self, fault: Fault) -> SceneBoxError:
        said = f"({fault.status}) {self.quoted(fault.text)}".strip()
        if fault.status == 0:
            return Unavailable(f"{self._title} did not answer: {self.quoted(fault.text)}.")
        if fault.may_pass:
            return Unavailable(f"{self._title} is {'limiting requests' if fault.status == 429 else 'failing'}. {said}")
        if fault.status == 401:
            return PermissionDenied(f"{self._title} does not accept the key. An administrator can replace it. {said}")
        if fault.status == 403:
            return PermissionDenied(f"{self._title} refuses: the key is wrong, or may not do this. {said}")
        if fault.status == 404:
            return NotFound(f"{self._title} has no such thing: it was deleted there, or the URL is wrong. {said}")
        if fault.status < 400:
            return Refused(f"{self._title} redirects to another address. Give the account the final one.")
        return Refused(f"{self._title} refused the request. {said}")
