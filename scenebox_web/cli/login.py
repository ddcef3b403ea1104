"""Subcommands that save a server's token for the command and the Python client, and forget it again."""

import getpass
import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock

from scenebox.clients import SceneEngineClient
from scenebox.clients.logins import Logins, get_logins_path, normalize_url, read_logins
from scenebox.constants import DEFAULT_PROJECT
from scenebox.errors import InvalidInput, NotFound, name_some
from scenebox.terminal import escape_control_codes
from scenebox_web.cli.connection import choose_url, find_local_server, is_loopback, split_url
from scenebox_web.cli.output import say, warn
from scenebox_web.data_dir import DataDir, write_private

_MAX_TOKEN_BYTES = 1_000


def login(options: Namespace) -> int:
    url = normalize_url(options.server or choose_url(options))
    if re.search(r"[@?#\s]", url):  # The message leaves the URL out, since it may hold a password.
        raise InvalidInput("Give only the server's address, such as https://scenebox.example.com.")
    if not is_loopback(url) and url.startswith("http:"):
        warn(f"{url} is not HTTPS, so others on the network can read the token.")
    token = _ask_for_token(url, options)
    try:
        projects = [project["name"] for project in SceneEngineClient(token, url).projects()]
    except (KeyError, TypeError):
        raise InvalidInput(f"{url} does not answer as a SceneBox server does.") from None
    with _editing_logins() as logins:
        logins.current, logins.tokens[url] = url, token
    say(f"Logged in to {url}. The token is kept in {get_logins_path()}.")
    advice = "" if DEFAULT_PROJECT in projects else " Name one with --project."
    say(f"Your projects: {name_some(projects)}.{advice}" if projects else "You are not a member of any project yet.")
    if os.environ.get("SCENEBOX_TOKEN"):
        warn("SCENEBOX_TOKEN is set, and is used instead of this login until you unset it.")
    if normalize_url(os.environ.get("SCENEBOX_URL") or url) != url:
        warn("SCENEBOX_URL names another server, which is used instead until you unset it.")
    return 0


def logout(options: Namespace) -> int:
    if options.all:
        get_logins_path().unlink(missing_ok=True)
        say("No login is saved any more. The tokens work until you revoke them.")
        return 0
    saved = read_logins()
    url = options.server or options.url or os.environ.get("SCENEBOX_URL") or saved.current
    if not url and not saved.tokens:
        say("No login is saved.")
        return 0
    if not url or (url := normalize_url(url)) not in saved.tokens:
        others = f" There is one for {name_some(list(saved.tokens))}." if saved.tokens else ""
        raise NotFound(f"There is no login for {url or 'the default server'}.{others}")
    with _editing_logins() as logins:
        logins.tokens.pop(url, None)
        if logins.current == url:
            logins.current = None  # Falling back to another server would send the next write there unasked.
    say(f"Logged out of {url}. The token works until you revoke it at {url}/tokens/.")
    return 0


def _ask_for_token(url: str, options: Namespace) -> str:
    """Read a token from the terminal without showing it, or from a pipe. An empty answer takes a known one."""
    known, origin = read_logins().tokens.get(url, ""), "the saved one"
    if (local := find_local_server(options)) and is_loopback(url) and split_url(url)[1] == split_url(local.url)[1]:
        known, origin = local.token, str(DataDir(options.data_dir).admin_token)
    if sys.stdin and sys.stdin.isatty():
        say(f"Make a token at {url}/tokens/ and paste it here. It is not shown.", sys.stderr)
        try:
            typed = getpass.getpass(escape_control_codes(f"Token (Enter takes {origin}): ") if known else "Token: ")
        except EOFError:
            raise InvalidInput("No token was given.") from None
    else:
        typed = sys.stdin.buffer.readline(_MAX_TOKEN_BYTES).decode("utf-8-sig", "replace") if sys.stdin else ""
        if known and not typed.strip():
            say(f"No token came on standard input, so this takes {origin}.", sys.stderr)
    token = typed.strip() or known
    if not token:
        raise InvalidInput(f"No token was given. Make one at {url}/tokens/, and type it or pipe it into this command.")
    if not re.fullmatch(r"[!-~]+", token):
        raise InvalidInput("That is no token: a token is one word of ASCII letters, digits and signs.")
    return token


@contextmanager
def _editing_logins() -> Iterator[Logins]:
    """Yield the saved logins, and then save them. Two commands that do so at once lose neither's change."""
    path = get_logins_path()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            logins = read_logins()
            yield logins
            if logins.tokens:
                write_private(path, logins.to_json())
            else:
                path.unlink(missing_ok=True)
    except OSError as error:
        raise InvalidInput(f"Cannot save the logins in {path}: {error.strerror}.") from None
