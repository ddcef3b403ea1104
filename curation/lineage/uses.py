"""Finds what uses a set or one of its versions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from django.db.models import Q, QuerySet

from curation.accounts.models import Project
from curation.core.readable import readable_title
from curation.exports.jobs import COMMIT_AND_EXPORT, EXPORT
from curation.jobs.models import Job
from curation.lineage.origins import describe_split
from curation.lineage.relations import (
    MAX_OF_A_KIND,
    Relation,
    build_url,
    get_source_query,
    list_references,
    split_reference,
)
from curation.runs.models import LoaderInput
from curation.sets.lookup import get_set_by_slug
from curation.sets.models import AssetSet
from curation.splits.jobs import LEAK_REPORT
from curation.splits.models import Part

_NAMES_A_SET = "in_set"


def find_uses(asset_set: AssetSet, visible_projects: QuerySet[Project]) -> list[Relation]:
    """Return the uses, by kind. Runs of other projects are among them if those projects are visible."""
    finder = _Finder(asset_set)
    return [
        *finder.find_runs(visible_projects),
        *finder.find_evaluations(),
        *finder.find_rounds(),
        *finder.find_parts(),
        *finder.find_sets(),
        *finder.find_dashboards(),
        *finder.find_views(),
        *finder.find_jobs(),
    ]


class _Finder:
    def __init__(self, asset_set: AssetSet) -> None:
        self._set, self._project = asset_set, asset_set.project
        own = (asset_set.slug, asset_set.alias)
        self._slugs = {slug for slug in own if get_set_by_slug(self._project, slug) == asset_set}
        # What is older than the set and names it by text means an earlier set of that name.
        self._is_newer = Q(created_at__gte=asset_set.created_at)
        others = self._project.sets.filter(deleted_at=None).exclude(pk=asset_set.pk).order_by("-pk")
        naming = others.filter(Q(query__icontains=_NAMES_A_SET) | Q(origin_query__icontains=_NAMES_A_SET))
        naming = naming.filter(self._is_newer | Q(live=True))
        self._derived_sets = [each for each in naming if self._is_named(list_references(get_source_query(each)))]

    def _is_named(self, references: Iterable[str]) -> bool:
        return any(split_reference(reference)[0] in self._slugs for reference in references)

    def _names_it_in(self, column: str) -> Q:
        return self._is_newer & (Q(**{column: self._set.slug}) | Q(**{f"{column}__startswith": f"{self._set.slug}@v"}))

    def find_runs(self, visible_projects: QuerySet[Project]) -> Iterator[Relation]:
        """Yield the runs that streamed one of its versions, or a bare query that names it."""
        owners = [self._set, *(each for each in self._derived_sets if each.hidden)]
        inputs = LoaderInput.objects.filter(version__asset_set__in=owners, loader__run__project__in=visible_projects)
        versions = defaultdict(list)
        for each in inputs.select_related("loader__run__project", "version__asset_set").order_by("-pk")[:MAX_OF_A_KIND]:
            assert each.version
            versions[each.loader.run].append(each.version.title)
        for run, titles in versions.items():
            name = run.name if run.project == self._project else f"{run.project}/{run.name}"
            yield Relation(
                "run", name, build_url(run.project, "run", run.pk), f"Streamed {', '.join(sorted({*titles}))}"
            )

    def find_evaluations(self) -> Iterator[Relation]:
        evaluations = self._project.evaluations.filter(self._names_it_in("reference")).order_by("-pk")
        rows = evaluations.values_list("pk", "name", "predictions", "reference")
        for pk, name, predictions, reference in rows[:MAX_OF_A_KIND]:
            url = build_url(self._project, "evaluation", pk)
            yield Relation("evaluation", name, url, f"Scored {predictions} on {readable_title(reference)}")

    def find_rounds(self) -> Iterator[Relation]:
        rounds = self._project.rounds.filter(self._names_it_in("set_id")).select_related("account")
        for round_ in rounds.order_by("-number")[:MAX_OF_A_KIND]:
            url = build_url(self._project, "round", round_.number)
            yield Relation("round", str(round_), url, f"{round_.get_state_display()}, at {round_.account}")

    def find_parts(self) -> Iterator[Relation]:
        parts = Part.objects.filter(split__asset_set=self._set, asset_set__isnull=False, asset_set__deleted_at=None)
        parts = parts.select_related("split", "asset_set").defer("assigned", "written")
        for part in parts.order_by("-split", "pk")[:MAX_OF_A_KIND]:
            assert part.asset_set
            url = build_url(self._project, "set", part.asset_set.slug)
            yield Relation("split", part.asset_set.name, url, describe_split(part.split, part.name))

    def find_sets(self) -> Iterator[Relation]:
        for each in [each for each in self._derived_sets if not each.hidden][:MAX_OF_A_KIND]:
            detail = "Follows it" if each.live else "Was made from it"
            yield Relation("set", each.name, build_url(self._project, "set", each.slug), detail)

    def find_dashboards(self) -> Iterator[Relation]:
        for dashboard in self._project.dashboards.order_by("-pk"):
            if self._is_named([dashboard.set_id, dashboard.compared_id, *list_references(dashboard.query)]):
                yield Relation("dashboard", dashboard.name, build_url(self._project, "dashboard", dashboard.pk))

    def find_views(self) -> Iterator[Relation]:
        for view in self._project.saved_views.order_by("-pk"):
            if self._is_named([view.version, *list_references(view.query)]):
                yield Relation("saved view", view.name, build_url(self._project, "saved-view", view.pk))

    def find_jobs(self) -> Iterator[Relation]:
        """Yield the latest of the exports and leak reports of each title."""
        jobs = self._project.jobs.filter(self._is_newer, state=Job.State.SUCCEEDED).order_by("-pk")
        exports = jobs.filter(
            Q(result__set_ids__contains=[self._set.slug]) | Q(result__version__startswith=f"{self._set.slug}@v"),
            kind__in=[EXPORT.name, COMMIT_AND_EXPORT.name],
        )
        reports = jobs.filter(kind=LEAK_REPORT.name).values_list("pk", "title", "params__sets")
        found = {
            "export": list(exports.values_list("pk", "title")[:MAX_OF_A_KIND]),
            "leak report": [(pk, title) for pk, title, sets in reports[:MAX_OF_A_KIND] if self._is_named(sets)],
        }
        for kind, rows in found.items():
            latest: dict[str, int] = {}
            for pk, title in rows:
                latest.setdefault(readable_title(title), pk)
            yield from (Relation(kind, title, build_url(self._project, "job", pk)) for title, pk in latest.items())
