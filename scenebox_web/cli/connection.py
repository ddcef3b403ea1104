"""Chooses the server and the token for a subcommand."""

import os
from argparse import Namespace
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from scenebox.clients import SceneEngineClient
from scenebox.clients.logins import find_login, normalize_url, read_logins
from scenebox.constants import ADDRESS_FILE, DEFAULT_URL
from scenebox.errors import InvalidInput, PermissionDenied
from scenebox_web.data_dir import VARIABLE, DataDir, read_text_or_empty


class Login(NamedTuple):
    url: str
    token: str


def create_client(options: Namespace) -> SceneEngineClient:
    url, token = _choose_login(options)
    split_url(url)
    if not token:
        raise PermissionDenied(f"There is no API token for {url}. Run `scenebox login {url}`, or set SCENEBOX_TOKEN.")
    return SceneEngineClient(token, url, options.project)


def _choose_login(options: Namespace) -> Login:
    if token := options.token or os.environ.get("SCENEBOX_TOKEN"):
        return Login(*find_login(options.url, token))
    url = choose_url(options)
    # The local administrator's token must never be sent to some other server.
    local = find_local_server(options) if is_loopback(url) else None
    if local and _names_data_dir(options):
        return Login(url, local.token)
    if saved := read_logins().tokens.get(normalize_url(url)):
        options.saved_login = url  # A refusal names it, since its owner may have forgotten it.
        return Login(url, saved)
    return Login(url, local.token if local else "")


def choose_url(options: Namespace) -> str:
    """Return the server that was named, else that of a named data directory, of the saved login or of `.scenebox`."""
    if url := options.url or os.environ.get("SCENEBOX_URL"):
        return url
    local = find_local_server(options)
    if local and _names_data_dir(options):
        return local.url
    return read_logins().current or (local.url if local else DEFAULT_URL)


def _names_data_dir(options: Namespace) -> bool:
    return bool(options.data_dir or os.environ.get(VARIABLE))


def find_local_server(options: Namespace) -> Login | None:
    """Return where the data directory's server last ran on this machine, and its administrator's token."""
    data = DataDir(options.data_dir)
    if not (token := read_text_or_empty(data.admin_token)):
        return None
    with suppress(ValueError):  # A damaged note of the address is no reason to fail.
        if (record := data.read_state(ADDRESS_FILE)) and is_loopback(record[0]):
            return Login(record[0], token)
    return Login(DEFAULT_URL, token)


def is_loopback(url: str) -> bool:
    return split_url(url)[0] in ("127.0.0.1", "localhost", "::1")


def split_url(url: str) -> tuple[str, int | None]:
    """Return a server's host and port, or raise `InvalidInput` if no request could be sent to the URL."""
    with suppress(ValueError):
        parts = urlsplit(normalize_url(url))
        # A backslash ends the host for the library that sends the request, and not for `urlsplit`.
        if parts.scheme in ("http", "https") and parts.hostname and "\\" not in parts.netloc:
            return parts.hostname, parts.port
    raise InvalidInput(f"{url!r} is no server's address. Give one like https://scenebox.example.com.")
