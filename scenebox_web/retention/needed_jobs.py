"""Finds the ended jobs from which other features still read, and which therefore do not expire."""

from collections.abc import Iterable, Iterator

from django.db.models import Max, QuerySet

from curation.accounts.models import Project
from curation.editing.classes import RENAME_LABELS
from curation.enrichment.jobs import ENRICH
from curation.evaluation.jobs import EVALUATE
from curation.exports.jobs import COMMIT_AND_EXPORT, EXPORT
from curation.history.services import get_changes
from curation.indexing.jobs import EXTRACT_FRAMES, INDEX, INDEXING_KINDS
from curation.jobs.models import Job
from curation.lineage.origins import JOB_NOUNS
from curation.lineage.relations import split_reference
from curation.sets.lookup import get_former_slug
from curation.splits.jobs import LEAK_REPORT


def find_needed_jobs(project: Project) -> set[int]:
    return {
        # An undo's job says what it left alone, and whether it has been tried.
        *get_changes(project).filter(job__isnull=False).values_list("job", flat=True),
        *project.schedules.values_list("last_job", flat=True),
        *(pk for pks in project.rounds.values_list("job", "poll_job") for pk in pks),
        *_find_last_index_runs(project),
        *_find_last_enrichments(project),
        *_find_for_evaluations(project),
        *_find_in_lineages(project),
    }


def _get_newest(jobs: QuerySet[Job], *groups: str) -> Iterable[int]:
    return jobs.values(*groups).annotate(newest=Max("pk")).values_list("newest", flat=True)


def _find_last_index_runs(project: Project) -> Iterator[int]:
    """The Data page shows a source's last run. The next run takes options from it, and from its folder's last."""
    sources = list(project.sources.values_list("pk", flat=True))
    runs = project.jobs.filter(kind__in=INDEXING_KINDS, params__source__in=sources)
    yield from _get_newest(runs, "kind", "params__source")
    yield from _get_newest(runs.filter(state=Job.State.SUCCEEDED), "kind", "params__source", "params__prefix")


def _find_last_enrichments(project: Project) -> Iterator[int]:
    """Groups of duplicates count as incomplete if a job has stopped halfway since the last one that succeeded."""
    jobs = project.jobs.filter(kind=ENRICH.name)
    yield from _get_newest(jobs.filter(state=Job.State.SUCCEEDED), "kind")
    stopped = jobs.filter(state__in=[Job.State.FAILED, Job.State.CANCELLED], done__gt=0)
    yield from stopped.order_by("-finished_at").values_list("pk", flat=True)[:1]


def _find_for_evaluations(project: Project) -> Iterator[int]:
    """A suggested label must not bring back a class that was renamed after an evaluation or a version was frozen."""
    evaluations = list(project.evaluations.values_list("pk", flat=True))
    yield from project.jobs.filter(kind=EVALUATE.name, result__id__in=evaluations).values_list("pk", flat=True)
    if evaluations or project.versions.exists():
        yield from project.jobs.filter(kind=RENAME_LABELS.name, done__gt=0).values_list("pk", flat=True)


def _find_in_lineages(project: Project) -> Iterator[int]:
    """A set's lineage shows the job that made it, and the latest of each title that filled, exported or checked it."""
    sets = project.sets.filter(hidden=False).only("project", "slug", "alias")
    slugs = {slug for each in sets for slug in (each.slug, each.alias, get_former_slug(each)) if slug}

    def names_a_set(references: Iterable[str | None]) -> bool:
        return any(split_reference(reference)[0] in slugs for reference in references if reference)

    jobs = project.jobs.all()
    yield from (pk for pk, slug in jobs.filter(kind__in=JOB_NOUNS).values_list("pk", "result__set") if slug in slugs)
    fillers = _get_newest(jobs.filter(kind__in=[INDEX.name, EXTRACT_FRAMES.name]), "title", "params__set")
    yield from (pk for pk, slug in jobs.filter(pk__in=fillers).values_list("pk", "params__set") if slug in slugs)
    uses = jobs.filter(kind__in=[EXPORT.name, COMMIT_AND_EXPORT.name, LEAK_REPORT.name], state=Job.State.SUCCEEDED)
    latest = jobs.filter(pk__in=_get_newest(uses, "title"))
    for pk, version, exported, checked in latest.values_list(
        "pk", "result__version", "result__set_ids", "params__sets"
    ):
        if names_a_set([version, *(exported or ()), *(checked or ())]):
            yield pk
