"""The assets that a dashboard is about."""

from contextlib import suppress
from dataclasses import dataclass, replace

from curation.accounts.models import Project
from curation.assets.label_sources import get_prediction_sources
from curation.core.readable import readable
from curation.dashboards.models import Dashboard
from curation.query.language import tree
from curation.query.language.filters import (
    SHOW_PREDICTIONS,
    QueryText,
    all_of,
    as_clause,
    get_evaluation_name,
    shows_predictions,
)
from curation.query.language.parser import parse_query
from curation.query.language.resolver import resolve_query
from curation.query.versions import get_catalogue, get_label_sources
from curation.sets.lookup import is_version_reference, members_query, resolve_members
from scenebox.errors import InvalidInput


@dataclass(frozen=True)
class Series:
    """One of the two groups of assets that a chart compares, or the only one that it shows."""

    name: str
    query: str
    """This has parentheses if it needs them, so `and` can follow it."""
    version: str = ""
    """If this is set, the query is about that version's frozen content."""
    asset_query: str = ""
    """This matches the same assets and picks none of their objects, so that an `object(…)` after it alone does."""


@dataclass(frozen=True)
class Scope:
    """Names the project or a set, and perhaps a second set to compare with. The query narrows both."""

    set_id: str = ""
    query: str = ""
    compared_id: str = ""
    label_sources: tuple[str, ...] = ()
    """A saved dashboard counts the annotations of these sources only, whatever is imported later."""

    @classmethod
    def from_dashboard(cls, dashboard: Dashboard) -> "Scope":
        return cls(dashboard.set_id, dashboard.query, dashboard.compared_id, tuple(dashboard.label_sources))

    @property
    def parameters(self) -> dict[str, list[str]]:
        """These are the URL parameters from which `ScopeForm` reads the scope back."""
        return {
            "set": [self.set_id],
            "q": [self.query],
            "compare": [self.compared_id],
            "source": list(self.label_sources),
        }

    @property
    def shows_predictions(self) -> bool:
        return shows_predictions(self.query)

    @property
    def picks_objects(self) -> bool:
        """Return whether the grid would show only some objects for the query. Charts count all those of its assets."""
        return _picks_objects(self.query, tree.ObjectCount)

    def get_sources(self, project: Project) -> tuple[list[str], frozenset[str]]:
        """Return the label sources of all series, and which of them are hidden predictions. A version hides none."""
        sources = {version: get_label_sources(project, version) for version in map(_get_version, self._references)}
        frozen = {name for version, names in sources.items() if version for name in names}
        in_use = dict.fromkeys(name for names in sources.values() for name in names)
        return list(in_use), get_prediction_sources(project) - frozen

    def get_counted_sources(self, project: Project) -> list[str]:
        """Return the label sources that the charts count, except for a chart that names its own."""
        in_use, predictions = self.get_sources(project)
        kept = self.label_sources or in_use
        counted = [name for name in kept if name not in predictions]
        if self.shows_predictions:
            counted += [name for name in kept if name in predictions] or [
                name for name in in_use if name in predictions
            ]
        return counted

    def get_source_filter(self, project: Project) -> list[str] | None:
        """Return the counted sources if a plain query would see others, and otherwise None."""
        if not self.label_sources:
            return None
        counted = self.get_counted_sources(project)
        return None if set(counted) >= set(replace(self, label_sources=()).get_counted_sources(project)) else counted

    def check(self, project: Project) -> None:
        """Raise an error if the query is faulty, or if a set or version does not exist."""
        for reference in filter(None, (self.set_id, self.compared_id)):
            resolve_members(project, reference)
        for version in {_get_version(reference) for reference in self._references}:
            resolve_query(get_catalogue(project, version), self.query)

    def series(self) -> list[Series]:
        return [self._build_series(reference) for reference in self._references]

    @property
    def _references(self) -> list[str]:
        return [self.set_id, self.compared_id] if self.compared_id else [self.set_id]

    def _build_series(self, reference: str) -> Series:
        version = _get_version(reference)
        membership = members_query(reference) if reference and not version else ""
        # Charts count today's annotations, so their links must not open an evaluation's objects in place of those.
        query = self.query if get_evaluation_name(self.query) is None else f"asset({self.query.strip()})"
        name = readable(reference) or "All assets"
        asset_query = as_clause(all_of(membership, _choose_only_assets(query)))
        return Series(name, as_clause(all_of(membership, query)), version, asset_query)


def _picks_objects(query: str, *kinds: type) -> bool:
    return any(isinstance(node, kinds) for node in tree.walk_affirmed(parse_query(query)))


def _choose_only_assets(query: str) -> str:
    if not _picks_objects(query, tree.ObjectCount, tree.InSelection):
        return query
    if shows_predictions(query):
        with suppress(InvalidInput):  # The switch stays outside if it can, where the grid's button finds it.
            return all_of(f"asset({QueryText(query).with_predictions(False)})", SHOW_PREDICTIONS)
    return f"asset({query.strip()})"


def _get_version(reference: str) -> str:
    return reference if is_version_reference(reference) else ""
