"""The assets that a dashboard is about."""

from dataclasses import dataclass

from curation.accounts.models import Project
from curation.query.language.fields import Catalogue
from curation.query.language.filters import all_of, as_clause
from curation.query.language.resolver import resolve_query
from curation.sets.lookup import members_query, resolve_members


@dataclass(frozen=True)
class Series:
    name: str
    query: str
    """It can be followed by `and`."""


@dataclass(frozen=True)
class Scope:
    """The project or a set, and perhaps a second set. The query narrows both."""

    set_id: str = ""
    query: str = ""
    compared_id: str = ""

    @property
    def parameters(self) -> dict[str, str]:
        return {"set": self.set_id, "q": self.query, "compare": self.compared_id}

    def check(self, project: Project) -> None:
        resolve_query(Catalogue(project), self.query)
        for reference in filter(None, (self.set_id, self.compared_id)):
            resolve_members(project, reference)

    def series(self) -> list[Series]:
        references = [self.set_id, self.compared_id] if self.compared_id else [self.set_id]
        return [
            Series(reference or "All assets", as_clause(all_of(reference and members_query(reference), self.query)))
            for reference in references
        ]
