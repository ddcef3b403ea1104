"""Finds where a set came from.

A set records only how it was made and from which query. The rest is read from splits, jobs, schedules and the history.
"""

from collections.abc import Iterator

from django.db.models import Q

from curation.assets.models import MemberChange
from curation.core.formatting import format_count
from curation.core.readable import readable, readable_field, readable_title
from curation.history.services import get_changes
from curation.indexing.jobs import EXTRACT_FRAMES, INDEX
from curation.jobs.models import Job
from curation.lineage.relations import (
    MAX_OF_A_KIND,
    Relation,
    build_url,
    get_source_query,
    list_nodes,
    list_references,
    split_reference,
)
from curation.query.language import tree
from curation.sets.lookup import get_former_slug, get_set_by_slug
from curation.sets.models import AssetSet
from curation.splits.models import Part, Split

_Kind = AssetSet.OriginKind
_CREATIONS: dict[str, tuple[str, str]] = {
    _Kind.GRID: ("grid", "Saved from the grid"),
    _Kind.SELECTION: ("selection", "Selected in the grid"),
    _Kind.SCRIPT: ("script", "Made with the Python client or the API"),
    _Kind.UNION: ("combination", "The union of the sets below"),
    _Kind.INTERSECTION: ("combination", "The intersection of the sets below"),
    _Kind.DIFFERENCE: ("combination", "The first of the sets below, without the others"),
}
JOB_NOUNS = {"sample": "sample", "keep_best": "deduplication", "pick_diverse": "sample"}
_EDITS_LISTED = 5


def find_origins(asset_set: AssetSet) -> list[Relation]:
    """Return how the set was made, then what it was made from, and then what has changed its members since."""
    job = _find_creating_job(asset_set)
    query = job.params["query"] if job and not asset_set.origin else get_source_query(asset_set)
    fillers = list(_find_fillers(asset_set))
    creation = [*_describe_creation(asset_set, job), *_find_splits(asset_set)]
    edits = _find_edits(asset_set, skips_first=bool(creation or query))
    return [*creation, *_describe_query(asset_set, query), *_find_named(asset_set, query), *fillers, *edits]


def describe_split(split: Split, part_name: str) -> str:
    options = split.options
    words = [f"The part “{part_name}”, {options['ratios'][part_name]:.0%}", f"seed {options['seed']}"]
    if options["group_by"]:
        words.append(f"keeping {' and '.join(map(readable_field, options['group_by']))} together")
    if not options.get("by_sequence", True):
        words.append("dividing sequences")
    if options["stratify_by"]:
        words.append(f"stratified by {readable_field(options['stratify_by'])}")
    return ", ".join(words)


def _get_slug(asset_set: AssetSet) -> str:
    return get_former_slug(asset_set) or asset_set.slug


def _find_creating_job(asset_set: AssetSet) -> Job | None:
    if asset_set.live or asset_set.origin not in ("", _Kind.JOB):
        return None
    # Another set may have had the same id before, and its job has ended before this set was made.
    jobs = asset_set.project.jobs.filter(kind__in=JOB_NOUNS, result__set=_get_slug(asset_set))
    return jobs.filter(created_at__lte=asset_set.created_at, finished_at__gte=asset_set.created_at).first()


def _describe_creation(asset_set: AssetSet, job: Job | None) -> Iterator[Relation]:
    if job:
        words = [f"Seed {job.params['seed']}"] if "seed" in job.params else []
        if job.params.get("balance_by"):
            words.append(f"balanced by {readable_field(job.params['balance_by'])}")
        url = build_url(asset_set.project, "job", job.pk)
        yield Relation(JOB_NOUNS[job.kind], readable_title(job.title), url, ", ".join(words))
    elif asset_set.origin in _CREATIONS:
        kind, words_of_kind = _CREATIONS[asset_set.origin]
        yield Relation(kind, detail=words_of_kind)


def _find_splits(asset_set: AssetSet) -> Iterator[Relation]:
    for part in (
        Part.objects.filter(asset_set=asset_set).select_related("split__asset_set").defer("assigned", "written")
    ):
        whole = part.split.asset_set
        url = build_url(asset_set.project, "set", whole.slug)
        yield Relation("split", whole.title, url, describe_split(part.split, part.name))


def _describe_query(asset_set: AssetSet, query: str) -> Iterator[Relation]:
    nodes = list_nodes(query)
    is_combination = asset_set.origin in (_Kind.UNION, _Kind.INTERSECTION, _Kind.DIFFERENCE)
    if asset_set.live:
        detail = "It follows this query" if query.strip() else "It follows all assets"
    elif not query.strip():
        if asset_set.origin != _Kind.GRID:
            return
        detail = "It took all assets"
    elif is_combination or (len(nodes) == 1 and isinstance(nodes[0], tree.InSet) and readable(query) == query):
        return  # The named sets say it all.
    elif asset_set.origin in (_Kind.SELECTION, _Kind.JOB):
        detail = "Its members were chosen among the matches"
    else:
        detail = "It took what matched then"
    yield Relation("query", url=build_url(asset_set.project, "explore", q=query), detail=detail, query=query.strip())


def _find_named(asset_set: AssetSet, query: str) -> Iterator[Relation]:
    """Yield the sets, versions, evaluations and rounds that the query names."""
    project, nodes = asset_set.project, list_nodes(query)
    # Only an older static set's query does not follow renames, and so may name something that came after it.
    made_before = Q() if asset_set.live or asset_set.origin else Q(created_at__lte=asset_set.created_at)
    for reference in list_references(query):
        slug, number = split_reference(reference)
        found = get_set_by_slug(project, slug)
        if not found or not project.sets.filter(made_before, pk=found.pk).exists():
            yield Relation("version" if number else "set", readable(reference), detail="It is gone")
        elif not number and not found.is_unnamed:
            detail = "It is in the trash" if found.deleted_at else ""
            yield Relation("set", found.name, build_url(project, "set", found.slug), detail)
        elif number and (version := found.versions.filter(number=int(number[1:])).first()):
            yield Relation("version", version.title, build_url(project, "as-it-was", version))
        elif number:
            yield Relation("version", readable(reference), detail="It is gone")

    names = {node.name for node in nodes if isinstance(node, tree.InEvaluation)}
    for pk, name in project.evaluations.filter(made_before, name__in=names).order_by("pk").values_list("pk", "name"):
        yield Relation("evaluation", name, build_url(project, "evaluation", pk))
    sources = {node.source for node in nodes if isinstance(node, tree.Labelled)}
    for node in nodes:
        if isinstance(node, tree.Comparison) and node.path.keys == ("source",):
            sources.update(map(str, node.values))
    for round_ in project.rounds.filter(made_before, source__in=sources).order_by("number"):
        yield Relation("round", str(round_), build_url(project, "round", round_.number), "The query names its results")


def _find_fillers(asset_set: AssetSet) -> Iterator[Relation]:
    """Yield the latest of the jobs of each title that have added to the set, and the schedules that will."""
    project, slug = asset_set.project, _get_slug(asset_set)
    jobs = project.jobs.filter(
        kind__in=[INDEX.name, EXTRACT_FRAMES.name], params__set=slug, created_at__gte=asset_set.created_at
    )
    latest = jobs.order_by("title", "-pk").distinct("title").values_list("pk", "kind", "title")
    for pk, kind, title in sorted(latest[:MAX_OF_A_KIND]):
        yield Relation("indexing" if kind == INDEX.name else "frames", title, build_url(project, "job", pk))
    for schedule in project.schedules.filter(set_id=asset_set.slug).order_by("folder"):
        yield Relation("schedule", str(schedule), build_url(project, "data"), "It adds what it finds")


def _find_edits(asset_set: AssetSet, skips_first: bool) -> Iterator[Relation]:
    """Yield the latest changes of its members that the history still has, apart from the jobs that filled it."""
    project = asset_set.project
    changes = get_changes(project).filter(key__in=MemberChange.objects.filter(set_id=asset_set.pk).values("change"))
    changes = changes.exclude(job__kind__in=[INDEX.name, EXTRACT_FRAMES.name, *JOB_NOUNS, "split"])
    if skips_first:
        changes = changes.exclude(action__startswith="Fill the new set")
    for change in list(changes[:_EDITS_LISTED])[::-1]:
        detail = ", ".join(
            filter(None, [change.author and f"By {change.author}", "undone" if change.is_undone else ""])
        )
        yield Relation("edit", readable_title(change.action), build_url(project, "change", change.pk), detail)
    if (earlier := changes.count() - _EDITS_LISTED) > 0:
        yield Relation("edit", format_count(earlier, "earlier change"), build_url(project, "activity"))
