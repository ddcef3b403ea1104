"""What a user has selected: some assets, or all that match a query but some."""

from dataclasses import dataclass

from curation.assets.services import may_be_id
from curation.browse.pages import Visit
from curation.query.filters import all_of
from curation.query.search import count_assets, matching_ids
from curation.query.sql import literal
from scenebox.errors import Conflict, InvalidInput

MAX_PICKED = 5_000


@dataclass(frozen=True)
class Selection:
    """Either way it is a query, so that every action takes it, and Python can too."""

    visit: Visit
    query: str
    is_whole_query: bool = False

    @classmethod
    def of(cls, visit: Visit) -> "Selection":
        """`ids` are what is selected or, with `all`, the exceptions."""
        ids = visit.text("ids").split()
        if len(ids) > MAX_PICKED or not all(map(may_be_id, ids)):
            raise InvalidInput(f"At most {MAX_PICKED:,} assets can be picked one by one. Use a query for more.")
        listed = f"asset.id in ({','.join(map(literal, ids))})"
        if not visit.given.get("all"):
            return cls(visit, listed)
        query = visit.text("q")
        return cls(visit, all_of(query, f"not {listed}")) if ids else cls(visit, query, is_whole_query=True)

    def count(self) -> int:
        return count_assets(self.visit.project, self.query)

    def confirmed_ids(self) -> list[int]:
        ids = matching_ids(self.visit.project, self.query).tolist()
        self.confirm(len(ids))
        return ids

    def confirm(self, count: int | None = None) -> None:
        """Refuses to act on another number of assets than the user was told."""
        count = self.count() if count is None else count
        if (told := self.visit.number("count", count)) != count:
            raise Conflict(f"The selection now has {count:,} assets, not {told:,}. Nothing was done; start again.")
