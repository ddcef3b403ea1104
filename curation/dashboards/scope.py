"""The assets that a dashboard is about."""

from dataclasses import dataclass

from curation.accounts.models import Project
from curation.dashboards.models import Dashboard
from curation.query.language.fields import Catalogue
from curation.query.language.filters import all_of, as_clause
from curation.query.language.resolver import resolve_query
from curation.sets.lookup import members_query, resolve_members


@dataclass(frozen=True)
class Series:
    """One of the two groups of assets that a chart compares, or the only one that it shows."""

    name: str
    query: str
    """This has parentheses if it needs them, so `and` can follow it."""


@dataclass(frozen=True)
class Scope:
    """Names the project or a set, and perhaps a second set to compare with. The query narrows both."""

    set_id: str = ""
    query: str = ""
    compared_id: str = ""

    @classmethod
    def from_dashboard(cls, dashboard: Dashboard) -> "Scope":
        return cls(dashboard.set_id, dashboard.query, dashboard.compared_id)

    @property
    def parameters(self) -> dict[str, str]:
        """These are the URL parameters from which `ScopeForm` reads the scope back."""
        return {"set": self.set_id, "q": self.query, "compare": self.compared_id}

    def check(self, project: Project) -> None:
        """Raise an error if the query is faulty, or if a set or version does not exist."""
        resolve_query(Catalogue(project), self.query)
        for reference in filter(None, (self.set_id, self.compared_id)):
            resolve_members(project, reference)

    def series(self) -> list[Series]:
        references = [self.set_id, self.compared_id] if self.compared_id else [self.set_id]
        return [self._build_series(reference) for reference in references]

    def _build_series(self, reference: str) -> Series:
        membership = members_query(reference) if reference else ""
        return Series(reference or "All assets", as_clause(all_of(membership, self.query)))
