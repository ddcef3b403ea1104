"""The part of the grid's URL that the server reads."""

from dataclasses import dataclass

from curation.core.pages import ProjectRequest
from curation.query.selection import Unit
from scenebox.errors import InvalidInput

MAX_FACETS = 40


@dataclass(frozen=True)
class ViewState:
    query: str = ""
    sort: str = ""
    unit: Unit = "asset"
    offset: int = 0
    fields: tuple[str, ...] | None = None
    """Of the sidebar; None for the default."""

    @classmethod
    def from_request(cls, request: ProjectRequest) -> "ViewState":
        given = request.data
        fields = tuple(dict.fromkeys(filter(None, given.getlist("f")))) if "f" in given else None
        if len(fields or ()) > MAX_FACETS:
            raise InvalidInput(f"The sidebar holds at most {MAX_FACETS} fields. Remove one first.")
        unit: Unit = "object" if given.get("mode") == "objects" else "asset"
        return cls(given.get("q", ""), request.text("sort"), unit, request.number("at"), fields)
