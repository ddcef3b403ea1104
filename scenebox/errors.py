"""The errors that the server and the client share.

The server raises one, the API sends its code, and the client raises the same class again.
"""

from collections.abc import Sequence
from typing import Any


class SceneBoxError(Exception):
    """The base of every SceneBox error. `details` holds what a program may want to read."""

    code = "error"
    status = 500

    def __init__(self, message: str = "", details: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.details = details or {}

    @property
    def problems(self) -> list[dict[str, str]]:
        """Return a `{"path", "reason"}` dict for each file at fault. It is empty unless the error is about files."""
        return list(self.details.get("problems", []))


class InvalidInput(SceneBoxError, ValueError):
    """An argument, record or file cannot be used as it is."""

    code = "invalid_input"
    status = 400


class QueryError(InvalidInput):
    """A query cannot be read, or names something that the project does not have."""

    code = "query_error"

    @property
    def position(self) -> int | None:
        """Return the index in the query text at which the fault starts, counting from 0."""
        return self.details.get("position")

    @property
    def suggestions(self) -> list[str]:
        """Return the known names that resemble the one that was not found."""
        return list(self.details.get("suggestions", []))

    @property
    def queries(self) -> list[str]:
        """Return the whole queries that were probably meant, best first."""
        return list(self.details.get("queries", []))


class PermissionDenied(SceneBoxError):
    """The token is missing or wrong, or does not allow this."""

    code = "permission_denied"
    status = 403


class NotFound(SceneBoxError):
    """The project, set, asset or file that was named does not exist."""

    code = "not_found"
    status = 404


class Conflict(SceneBoxError):
    """The request clashes with what exists, such as a name that is taken."""

    code = "conflict"
    status = 409


class IntegrityError(SceneBoxError):
    """Bytes are not the ones that a digest or signature promised."""

    code = "integrity_error"
    status = 409


class Unavailable(SceneBoxError):
    """A server or store did not answer. Trying again later may work."""

    code = "unavailable"
    status = 503


class RateLimited(Unavailable):
    """The user has asked for too much at once. `details["retry_after"]` has the seconds to wait."""

    code = "rate_limited"
    status = 429


class QuotaExceeded(SceneBoxError):
    """The project's storage quota has no room for the result. The message says what to free."""

    code = "quota_exceeded"
    status = 409


class JobFailed(SceneBoxError):
    """A job was cancelled, or stopped for a reason that has no error of its own."""

    code = "job_failed"


class LoaderError(SceneBoxError, RuntimeError):
    """A sample could not be decoded or transformed, or a worker process died."""

    code = "loader_error"


class SceneBoxWarning(UserWarning):
    """Input was accepted, but not quite as it was given.

    If the warning is about files, `problems` has a `{"path", "reason"}` dict for each of them.
    """

    def __init__(self, message: str = "", problems: Sequence[dict[str, str]] = ()) -> None:
        super().__init__(message)
        self.problems = list(problems)


_ERROR_CLASSES: dict[str, type[SceneBoxError]] = {
    InvalidInput.code: InvalidInput,
    QueryError.code: QueryError,
    PermissionDenied.code: PermissionDenied,
    NotFound.code: NotFound,
    Conflict.code: Conflict,
    IntegrityError.code: IntegrityError,
    Unavailable.code: Unavailable,
    RateLimited.code: RateLimited,
    QuotaExceeded.code: QuotaExceeded,
    JobFailed.code: JobFailed,
    "not_authenticated": PermissionDenied,
    "too_large": InvalidInput,
}


def error_from_json(error: dict[str, Any]) -> SceneBoxError:
    """Rebuild the exception that the API sent. An unknown code gives a plain `SceneBoxError`."""
    error_class = _ERROR_CLASSES.get(error["code"], SceneBoxError)
    return error_class(error["message"], error.get("details"))


def error_to_json(error: SceneBoxError) -> dict[str, Any]:
    """Return the error in the form that the API sends and that jobs store."""
    return {"code": error.code, "message": str(error), "details": error.details}


def name_some(names: Sequence[str], total: int | None = None, most: int = 10) -> str:
    """List the first `most` names for a message, and say how many more there are.

    Pass `total` if `names` holds only the start of a longer list.
    """
    shown = names[:most]
    omitted = (len(names) if total is None else total) - len(shown)
    text = "; ".join(shown)
    return f"{text}; and {omitted:,} more" if omitted > 0 else text
