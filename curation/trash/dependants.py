"""Finds what depends on something that is about to be deleted, so that its dialog can say so."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from django.db.models import Q, QuerySet
from django.urls import reverse

from curation import storage
from curation.accounts.models import Project
from curation.assets.models import Source
from curation.browse.models import SavedView
from curation.core.formatting import format_count
from curation.core.sql import fetch_all, id_array, id_arrays
from curation.dashboards.models import Dashboard
from curation.indexing.extraction.sequences import get_frames_folder
from curation.indexing.folders import get_uri_range
from curation.indexing.models import Schedule
from curation.indexing.stored_files import get_folder_name
from curation.labeling.models import OPEN, Item, LabelSchema, Round
from curation.query.language import tree
from curation.query.language.parser import parse_query
from curation.query.services import matching_ids
from curation.runs.models import Run
from curation.runs.services import get_users_of
from curation.sets.lookup import is_version_reference, make_slug, members_query
from curation.sets.members import count_in_snapshots
from curation.sets.models import AssetSet, Version
from curation.splits.models import Split
from curation.trash.sources import fetch_asset_ids, find_schedules
from scenebox.errors import QueryError

_MAX_LIVE_SETS_RUN = 50
"""Only a query can tell what a live set holds, so for assets only the newest of them are looked at."""


class Link(NamedTuple):
    text: str
    url: str


@dataclass(frozen=True)
class Dependants:
    """Some things of one kind that depend on what is being deleted, and what becomes of them."""

    title: str
    consequence: str
    links: list[Link]


class _Finder:
    """Gathers the groups for one dialog. Groups without members are left out."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.groups: list[Dependants] = []

    def link(self, text: object, route: str, *arguments: object) -> Link:
        return Link(str(text), reverse(route, args=[self.project.name, *arguments]))

    def add(self, title: str, consequence: str, links: Iterable[Link]) -> None:
        if distinct := list(dict.fromkeys(links)):
            self.groups.append(Dependants(title, consequence, distinct))

    def add_sets(self, title: str, consequence: str, sets: Iterable[AssetSet]) -> None:
        self.add(title, consequence, (self.link(asset_set.name, "set", asset_set.slug) for asset_set in sets))

    def add_versions(self, consequence: str, condition: Q) -> None:
        versions = self.project.versions.filter(condition).select_related("asset_set").order_by("-pk")
        self.add("Versions", consequence, (self.link(version.title, "as-it-was", version) for version in versions))

    def add_dashboards(self, consequence: str, dashboards: Iterable[Dashboard]) -> None:
        self.add("Dashboards", consequence, (self.link(each.name, "dashboard", each.pk) for each in dashboards))

    def add_views(self, consequence: str, views: Iterable[SavedView]) -> None:
        self.add("Saved views", consequence, (self.link(view, "saved-view", view.pk) for view in views))

    def add_splits(self, consequence: str, condition: Q) -> None:
        splits = Split.objects.filter(condition, asset_set__in=self.project.sets.listed()).select_related("asset_set")
        self.add("Splits", consequence, (self.link(split, "set", split.asset_set.slug) for split in splits))

    def add_open_rounds(self, consequence: str, condition: Q) -> None:
        rounds = self.project.rounds.filter(condition, state__in=Round.UNDER_WAY).order_by("number")
        self.add("Open rounds", consequence, (self.link(round_, "round", round_.number) for round_ in rounds))

    def add_runs(self, consequence: str, runs: QuerySet[Run]) -> None:
        own = runs.filter(project=self.project).order_by("-pk")
        self.add("Runs", consequence, (self.link(run, "run", run.pk) for run in own))

    def add_schedules(self, consequence: str, schedules: Iterable[Schedule]) -> None:
        self.add("Schedules", consequence, (self.link(schedule, "data") for schedule in schedules))

    def find_live_sets(self, is_wanted: Callable[[tree.Node], bool]) -> list[AssetSet]:
        live_sets = self.project.sets.listed().filter(live=True).order_by("slug")
        return [asset_set for asset_set in live_sets if _has_node(asset_set.query, is_wanted)]

    def find_views(self, is_named: Callable[[str], bool]) -> list[SavedView]:
        """Return the saved views whose queries name a set or version for which `is_named` is true."""
        views = self.project.saved_views.order_by("name")
        return [view for view in views if _has_node(view.query, _is_in_set(is_named))]

    def find_dashboards(self, is_named: Callable[[str], bool]) -> list[Dashboard]:
        """Return the dashboards that name a set or version for which `is_named` is true."""
        return [
            dashboard
            for dashboard in self.project.dashboards.order_by("name")
            if any(map(is_named, filter(None, (dashboard.set_id, dashboard.compared_id))))
            or _has_node(dashboard.query, _is_in_set(is_named))
        ]


def find_asset_dependants(project: Project, ids: np.ndarray) -> list[Dependants]:
    return _find_for_assets(project, ids, "They keep them, and still stream.").groups


def find_source_dependants(source: Source, asset_ids: np.ndarray) -> list[Dependants]:
    kept = "They keep its assets. Those without shards can be packed only while the server can still read the files."
    finder = _find_for_assets(source.project, asset_ids, kept)
    finder.add_schedules("They end.", find_schedules(source))
    return finder.groups


def find_purge_dependants(project: Project, ids: np.ndarray) -> list[Dependants]:
    """Return what still depends on assets that are in the trash."""
    finder = _Finder(project)
    _add_holders(finder, ids, "They keep their copy of these assets until you delete them too.")
    _add_rounds_of_assets(finder, ids, "Their results for these assets are dropped. The vendor keeps its tasks.")
    uploads = [source for source in project.sources.order_by("uri") if get_folder_name(source)]
    _add_uploads(finder, [source for source in uploads if np.isin(ids, fetch_asset_ids(source)).any()])
    return finder.groups


def _add_uploads(finder: _Finder, sources: Iterable[Source]) -> None:
    links = (finder.link(name, "data") for name in map(get_folder_name, sources) if name)
    finder.add("Uploaded files", "These assets' files are in the store, and go too.", links)


def _find_for_assets(project: Project, ids: np.ndarray, what_versions_do: str) -> _Finder:
    finder = _Finder(project)
    static_sets = project.sets.listed().filter(live=False).in_bulk()
    counts = _count_members(static_sets, ids)
    live_sets = _find_matching_live_sets(project, ids)
    links = (finder.link(f"{static_sets[pk].name} ({count:,})", "set", static_sets[pk].slug) for pk, count in counts)
    finder.add("Sets", "They lose these assets, even if they are locked.", links)
    finder.add_sets("Live sets", "They stop matching these assets.", live_sets)
    _add_holders(finder, ids, what_versions_do)

    affected = [*(static_sets[pk] for pk, _ in counts), *live_sets]
    whole_project = project.dashboards.filter(set_id="").order_by("name") if len(ids) else []
    finder.add_dashboards("Their counts may change.", [*finder.find_dashboards(_names_any(affected)), *whole_project])
    finder.add_splits("Their parts get smaller.", Q(asset_set__in=affected) | Q(parts__asset_set__in=affected))
    _add_rounds_of_assets(finder, ids, "The vendor keeps its tasks for these assets.")
    if frame_count := _count_frames(project, ids):
        link = finder.link(format_count(frame_count, "frame"), "explore")
        finder.add("Extracted frames", "They are assets of their own, and stay.", [link])
    return finder


def _add_holders(finder: _Finder, ids: np.ndarray, consequence: str) -> None:
    finder.add_versions(consequence, Q(snapshot__in=list(count_in_snapshots(finder.project, ids))))


def _add_rounds_of_assets(finder: _Finder, ids: np.ndarray, consequence: str) -> None:
    items = Item.objects.filter(OPEN, round__project=finder.project, round__state__in=Round.UNDER_WAY)
    round_ids, asset_ids = np.array(list(items.values_list("round_id", "asset_id")), np.int64).reshape(-1, 2).T
    finder.add_open_rounds(consequence, Q(pk__in=np.unique(round_ids[np.isin(asset_ids, ids)]).tolist()))


def find_set_dependants(asset_set: AssetSet) -> list[Dependants]:
    finder, is_named = _Finder(asset_set.project), _names_any([asset_set])
    broken = "They stop working until it is restored."
    finder.add_sets("Live sets", broken, finder.find_live_sets(_is_in_set(is_named)))
    finder.add_dashboards(broken, finder.find_dashboards(is_named))
    finder.add_views(broken, finder.find_views(is_named))
    finder.add_versions("They stay, and still stream.", Q(asset_set=asset_set))
    finder.add_splits("Their parts stay as they are.", Q(asset_set=asset_set))
    finder.add_splits("Splitting again makes a new set for this part.", Q(parts__asset_set=asset_set))
    sent = asset_set.project.rounds.filter(state__in=Round.UNDER_WAY).values_list("set_id", flat=True)
    finder.add_open_rounds("They carry on.", Q(set_id__in=list(filter(is_named, sent))))
    schedules = [schedule for schedule in asset_set.project.schedules.all() if is_named(schedule.set_id)]
    outcome = "They fail until it is restored." if asset_set.versions.exists() else "They make a new set of this name."
    finder.add_schedules(outcome, schedules)
    return finder.groups


def find_version_dependants(version: Version) -> list[Dependants]:
    finder, names_set = _Finder(version.project), _names_any([version.asset_set])

    def is_named(reference: str) -> bool:
        name, _, number = reference.rpartition("@")
        return is_version_reference(reference) and int(number[1:]) == version.number and names_set(name)

    finder.add_runs("They keep only its name, and can no longer be repeated or checked.", get_users_of(version))
    finder.add_sets("Live sets", "They stop working.", finder.find_live_sets(_is_in_set(is_named)))
    finder.add_dashboards("They stop working.", finder.find_dashboards(is_named))
    showing_it = [view for view in version.project.saved_views.order_by("name") if is_named(view.version)]
    finder.add_views("They stop working.", [*showing_it, *finder.find_views(is_named)])
    finder.add_versions("They are equal to it, so its shards stay.", Q(snapshot=version.snapshot) & ~Q(pk=version.pk))
    finder.add_open_rounds("They carry on.", Q(set_id=str(version)))
    return finder.groups


def find_label_source_dependants(project: Project, name: str) -> list[Dependants]:
    def names_source(node: tree.Node) -> bool:
        if isinstance(node, tree.Labelled):
            return node.source == name
        return isinstance(node, tree.Comparison) and name in node.values

    finder = _Finder(project)
    finder.add_sets("Live sets", "They stop finding these labels.", finder.find_live_sets(names_source))
    charted = set(project.dashboards.filter(Q(charts__label_source=name) | Q(label_sources__contains=[name])))
    dashboards = project.dashboards.order_by("name")
    using = [dashboard for dashboard in dashboards if dashboard in charted or _has_node(dashboard.query, names_source)]
    finder.add_dashboards("They stop counting these labels.", using)
    finder.add_versions("They keep their own copy.", Q(label_sources__contains=[name]))
    finder.add_splits("Splitting again no longer finds these labels.", Q(options__label_source=name))
    finder.add_open_rounds("Their accepted results go here.", Q(target=name))
    finder.add_open_rounds("It holds their results. Finish or cancel them first.", Q(source=name))
    return finder.groups


def find_schema_dependants(schema: LabelSchema) -> list[Dependants]:
    finder = _Finder(schema.project)
    finder.add_open_rounds("They keep their own copy.", Q(schema_name=schema.name))
    return finder.groups


def find_project_dependants(project: Project) -> list[Dependants]:
    finder, gone = _Finder(project), "They go too."
    finder.add_sets("Sets", gone, project.sets.listed().order_by("slug"))
    finder.add_versions("They go too, and training that streams them fails.", Q())
    finder.add_dashboards(gone, project.dashboards.order_by("name"))
    finder.add_views(gone, project.saved_views.order_by("name"))
    finder.add_splits(gone, Q())
    finder.add_runs(gone, project.runs.all())
    evaluations = project.evaluations.only("project", "name").order_by("-pk")
    finder.add("Evaluations", gone, (finder.link(each, "evaluation", each.pk) for each in evaluations))
    finder.add_open_rounds("The vendor keeps their tasks. Cancel them first to withdraw those.", Q())
    finder.add_schedules("They end.", project.schedules.order_by("folder"))
    if frames := project.sources.filter(uri=get_frames_folder(project)).first():
        link = finder.link(format_count(len(fetch_asset_ids(frames)), "frame"), "explore")
        finder.add("Extracted frames", "Their files are in the store, and go too.", [link])
    _add_uploads(finder, project.sources.order_by("uri"))
    return finder.groups


def _count_members(set_ids: Iterable[int], ids: np.ndarray) -> list[tuple[int, int]]:
    """Return the id of each set that holds some of the assets, and how many. The fullest comes first."""
    statement = """
        SELECT asset_set_id, count(*) FROM sets_setmember
        WHERE asset_set_id = ANY(%s::bigint[]) AND asset_id IN (SELECT unnest(%s::bigint[])) GROUP BY 1 ORDER BY 1
    """
    owners = id_array(set_ids)
    counts: Counter[int] = Counter()
    for part in id_arrays(ids):
        counts.update(dict(fetch_all(statement, [owners, part])))
    return counts.most_common()


def _find_matching_live_sets(project: Project, ids: np.ndarray) -> list[AssetSet]:
    found = []
    for asset_set in project.sets.listed().filter(live=True).order_by("-pk")[:_MAX_LIVE_SETS_RUN]:
        with suppress(QueryError):
            if np.isin(ids, matching_ids(project, members_query(asset_set))).any():
                found.append(asset_set)
    return found


def _count_frames(project: Project, ids: np.ndarray) -> int:
    """Count the frames of the videos and logs among these assets, except frames that are among them too."""
    rows = fetch_all(
        """
        SELECT id, coalesce(metadata #>> '{asset,video}', metadata #>> '{asset,log}')::bigint FROM assets_asset
        WHERE project_id = %s AND uri >= %s AND uri < %s AND deleted_at IS NULL
            AND metadata -> 'asset' ?| ARRAY['video', 'log']
        """,
        [project.pk, *get_uri_range(storage.join(get_frames_folder(project), ""))],
    )
    frame_ids, original_ids = np.array(rows, np.int64).reshape(-1, 2).T
    return int(np.count_nonzero(np.isin(original_ids, ids) & ~np.isin(frame_ids, ids)))


def _names_any(sets: Iterable[AssetSet]) -> Callable[[str], bool]:
    """Return a test of whether a reference names one of these sets. One that names a version does not."""
    slugs = {slug for asset_set in sets for slug in (asset_set.slug, asset_set.alias) if slug}
    return lambda reference: (
        not is_version_reference(reference) and not slugs.isdisjoint((reference, make_slug(reference)))
    )


def _is_in_set(is_named: Callable[[str], bool]) -> Callable[[tree.Node], bool]:
    return lambda node: isinstance(node, tree.InSet) and is_named(node.reference)


def _has_node(query: str, is_wanted: Callable[[tree.Node], bool]) -> bool:
    try:
        return any(map(is_wanted, tree.walk(parse_query(query))))
    except QueryError:
        return False
