"""The SceneBox client: `scenebox.clients` talks to a server, `scenebox.loader` streams what it packed."""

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
]
