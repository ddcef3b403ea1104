"""The SceneBox client: `scenebox.clients` talks to a server, `scenebox.loader` streams what it packed."""

import importlib
from typing import TYPE_CHECKING, Any

from scenebox.errors import (
    Conflict,
    IntegrityError,
    InvalidInput,
    JobFailed,
    LoaderError,
    NotFound,
    PermissionDenied,
    QueryError,
    QuotaExceeded,
    RateLimited,
    SceneBoxError,
    SceneBoxWarning,
    Unavailable,
)

if TYPE_CHECKING:
    from scenebox.clients.launching import launch

__version__ = "0.1.0"

__all__ = [
    "Conflict",
    "IntegrityError",
    "InvalidInput",
    "JobFailed",
    "LoaderError",
    "NotFound",
    "PermissionDenied",
    "QueryError",
    "QuotaExceeded",
    "RateLimited",
    "SceneBoxError",
    "SceneBoxWarning",
    "Unavailable",
    "launch",
]


def __getattr__(name: str) -> Any:
    # The server imports this package for its errors, and has no use for the whole client.
    if name == "launch":
        return importlib.import_module("scenebox.clients.launching").launch
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
