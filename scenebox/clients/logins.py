"""Reads the logins that `scenebox login` has saved, and chooses the server and the token that a client uses."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from scenebox.constants import DEFAULT_URL
from scenebox.errors import InvalidInput

FOLDER_VARIABLE = "SCENEBOX_CONFIG_DIR"
_FORMAT_VERSION = 1
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


@dataclass
class Logins:
    """The token for each server's URL, and the `current` URL, which is used if none is named."""

    current: str | None = None
    tokens: dict[str, str] = field(default_factory=dict, repr=False)

    def to_json(self) -> str:
        return json.dumps({"format": _FORMAT_VERSION, "current": self.current, "tokens": self.tokens}, indent=1) + "\n"


def find_login(url: str | None, token: str | None) -> tuple[str, str]:
    """Fill in a client's URL and token from the environment, and then from the saved logins. The token may be empty."""
    url = url or os.environ.get("SCENEBOX_URL")
    if token is None:
        token = os.environ.get("SCENEBOX_TOKEN") or None
    if token is not None:
        # Such a token is often the local administrator's, so it must not follow a saved login to another server.
        return url or DEFAULT_URL, token
    logins = read_logins()
    url = url or logins.current or DEFAULT_URL
    return url, logins.tokens.get(normalize_url(url), "")


def normalize_url(url: str) -> str:
    """Return one spelling for all URLs that have the same scheme, host, port and path."""
    scheme, _, rest = (url if "://" in url else f"http://{url}").partition("://")
    host, slash, path = rest.rstrip("/").partition("/")
    scheme = scheme.lower()
    return f"{scheme}://{host.lower().removesuffix(_DEFAULT_PORTS.get(scheme, ''))}{slash}{path}"


def get_logins_path() -> Path:
    """Return the file of the saved logins, or raise `InvalidInput` if the user has no folder for it."""
    try:
        if folder := os.environ.get(FOLDER_VARIABLE):
            return Path(folder).expanduser() / "logins.json"
        import platformdirs  # Most clients are given a token, and need not wait for this import.

        return platformdirs.user_config_path("scenebox", appauthor=False) / "logins.json"
    except RuntimeError:
        raise InvalidInput(f"There is no home folder to keep logins in. Set {FOLDER_VARIABLE}.") from None


def read_logins() -> Logins:
    """Return the saved logins, or raise `InvalidInput` if their file is there and cannot be used."""
    try:
        path = get_logins_path()
    except InvalidInput:
        return Logins()
    # Unlike `Path.exists`, this is false in another user's home folder, which containers often have as HOME.
    if not os.path.exists(path):
        return Logins()
    try:
        saved = json.loads(path.read_bytes())
    except OSError as error:
        raise InvalidInput(f"Cannot read the saved logins in {path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        saved = None
    match saved:
        case {"format": int(version)} if version > _FORMAT_VERSION:
            raise InvalidInput(f"A newer SceneBox wrote {path}. Upgrade this one, or set SCENEBOX_TOKEN.")
        case {"format": 1, "current": str() | None as current, "tokens": dict(tokens)}:
            if all(isinstance(token, str) for token in tokens.values()):
                return Logins(current, tokens)
    raise InvalidInput(f"The saved logins in {path} are damaged. Run `scenebox logout --all`, and log in again.")
