"""The errors of both sides. The server raises one, the API sends its code, and the client raises it again."""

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
        """The files at fault, as `{"path", "reason"}`, where the error is about files."""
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
        """Where the fault starts in the query text, counting from 0."""
        return self.details.get("position")

    @property
    def suggestions(self) -> list[str]:
        return list(self.details.get("suggestions", []))


class PermissionDenied(SceneBoxError):
    """The token is missing or wrong, or does not allow this."""

    code = "permission_denied"
    status = 403


class NotFound(SceneBoxError):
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


class JobFailed(SceneBoxError):
    """A job was cancelled, or stopped for a reason that has no error of its own."""

    code = "job_failed"


class LoaderError(SceneBoxError, RuntimeError):
    """A sample could not be decoded or transformed, or a worker process died."""

    code = "loader_error"


class SceneBoxWarning(UserWarning):
    """Input was accepted, but not quite as given. `problems` has each `{"path", "reason"}`, where it is about files."""

    def __init__(self, message: str = "", problems: Sequence[dict[str, str]] = ()) -> None:
        super().__init__(message)
        self.problems = list(problems)


_BY_CODE = {
    error.code: error
    for error in (InvalidInput, QueryError, PermissionDenied, NotFound, Conflict, IntegrityError, Unavailable)
} | {"not_authenticated": PermissionDenied, "too_large": InvalidInput, JobFailed.code: JobFailed}


def error_from_json(error: dict[str, Any]) -> SceneBoxError:
    return _BY_CODE.get(error["code"], SceneBoxError)(error["message"], error.get("details"))


def error_to_json(error: SceneBoxError) -> dict[str, Any]:
    return {"code": error.code, "message": str(error), "details": error.details}


def name_some(names: Sequence[str], total: int | None = None, most: int = 10) -> str:
    """Lists the first few names for a message, and counts the others."""
    others = (len(names) if total is None else total) - len(names[:most])
    return "; ".join(names[:most]) + (f"; and {others:,} more" if others > 0 else "")
