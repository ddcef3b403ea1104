"""Starts, lists and deletes runs, records their loaders, and keeps the versions that they used from being deleted."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Exists, OuterRef, Prefetch, QuerySet
from django.utils import timezone

from curation.accounts import audit
from curation.accounts.access import Access, Caller
from curation.accounts.models import Project
from curation.assets.models import Asset, Field, LabelSource
from curation.core.formatting import format_count
from curation.runs.assignments import forget_run
from curation.runs.members import find_inputs_with, list_members
from curation.runs.models import Loader, LoaderInput, Run, Selection
from curation.runs.streams import walk_inputs
from curation.sets.lookup import find_version
from curation.sets.models import Version
from scenebox import jsontext
from scenebox.errors import Conflict, IntegrityError, InvalidInput, NotFound, name_some

MAX_LOADERS_PER_RUN = 1_000
MAX_RECORD_BYTES = 2**20
READER_RUNS_PER_DAY = 1_000
READER_LOADERS_PER_DAY = 5_000
"""These two limit each user who may only read a project, or whose token may."""
_MAX_ROWS_LISTED_AT_ONCE = 200_000
"""The assets of a filter of a larger version are listed when they are first needed, because a loader is waiting."""
TRAINING, VALIDATION = Loader.Purpose.values


class Outcome(NamedTuple):
    """Says which run a call reached, whether it added anything, and what it could not do."""

    run: Run
    is_new: bool
    warnings: list[str]


@dataclass(frozen=True)
class RunSummary:
    """A run with what it streamed and what it predicted."""

    run: Run
    loaders: list[Loader]
    versions: list[str]
    label_sources: list[str]


@transaction.atomic
def start_run(project: Project, caller: Caller, name: str, url: str = "") -> Outcome:
    """Return the run of this name, which is created if need be. A URL replaces the run's, if the caller may do that."""
    run, is_new = project.runs.get_or_create(name=name, defaults={"url": url, "created_by": caller.user})
    if is_new and not _may_write(caller, project):
        recent = project.runs.filter(created_by=caller.user, created_at__gt=timezone.now() - timedelta(days=1))
        _check_daily_limit(recent, READER_RUNS_PER_DAY, "runs")
    if is_new:
        audit.record(project, "started the run “{}”", run, action="Start a run")
    if url in ("", run.url):
        return Outcome(run, is_new, [])
    if run.url and run.created_by_id != caller.user.pk and not _may_write(caller, project):
        return Outcome(run, is_new, [f"The run “{run}” keeps its URL, because somebody else started it."])
    run.url = url
    run.save(update_fields=["url"])
    audit.record(project, "changed the URL of the run “{}”", run, action="Change a run's URL")
    return Outcome(run, is_new, [])


@transaction.atomic
def record_loader(project: Project, caller: Caller, run: str, purpose: str, **record: Any) -> Outcome:
    """Add a loader to a run, unless it has an equal one. `record` has the other fields of `RecordSerializer`."""
    text = jsontext.dumps(record, sort_keys=True)
    if len(text) > MAX_RECORD_BYTES:
        raise InvalidInput(f"The record of a loader may have {MAX_RECORD_BYTES:,} bytes, and this has {len(text):,}.")
    started = start_run(project, caller, run).run
    digest = hashlib.sha256(text).hexdigest()
    known = started.loaders.filter(digest=digest).exclude(inputs__was_found=False)
    # All ranks but the first end here, so they do not wait for one another.
    if (known.filter(stated_purpose=purpose) if purpose else known).exists():
        return Outcome(started, False, [])

    if not Run.objects.select_for_update(no_key=True).filter(pk=started.pk):
        raise NotFound(f"The run “{run}” has been deleted.")
    fields = {name: record[name] for name in ("stream", "samples", "options")}
    loader, is_new = started.loaders.get_or_create(
        digest=digest, defaults=fields | {"stated_purpose": purpose, "recorded_by": caller.user}
    )
    warnings = []
    if is_new:
        _check_loader_limits(started, caller)
        versions = name_some([each["version"] for each in record["inputs"]])
        sentence = "recorded that the run “{}” streams {}"
        audit.record(project, sentence, started, versions, action="Record a loader of a run")
    elif purpose and purpose != loader.stated_purpose:
        warnings += _restate_purpose(loader, caller, purpose)
    return Outcome(started, is_new, warnings + _link_inputs(loader, caller, record["inputs"]))


def record_version(run: Run, user: User, version: Version, seed: int = 0) -> None:
    """Record that a run trained on a whole version, as a shuffled loader of it would."""
    samples = version.snapshot.asset_count
    described = {"project": version.project.name, "version": str(version), "snapshot": version.snapshot.digest}
    described |= {"selection": "", "unit": "asset"}
    details = {"samples": samples, "filters": [], "classes": None, "resize": None}
    options = {"shuffle": True, "seed": seed, "shuffle_buffer": None, "image_size": None, "target": None}
    record = {"stream": {"version": 0}, "inputs": [described | details], "samples": samples, "options": options}
    record_loader(run.project, Caller(user), run.name, "", **record)


def _may_write(caller: Caller, project: Project) -> bool:
    return caller.access_to(project) >= Access.WRITE


def _check_daily_limit(recent: QuerySet, limit: int, plural: str) -> None:
    if recent.count() > limit:
        raise Conflict(f"With access for reading only, a user may record {limit:,} {plural} a day in one project.")


def _check_loader_limits(run: Run, caller: Caller) -> None:
    if run.loaders.count() > MAX_LOADERS_PER_RUN:
        raise Conflict(f"A run may have {MAX_LOADERS_PER_RUN:,} different loaders. Use set_epoch, and not new seeds.")
    if not _may_write(caller, run.project):
        own = Loader.objects.filter(run__project=run.project, recorded_by=caller.user)
        _check_daily_limit(
            own.filter(recorded_at__gt=timezone.now() - timedelta(days=1)), READER_LOADERS_PER_DAY, "loaders"
        )


def _restate_purpose(loader: Loader, caller: Caller, purpose: str) -> list[str]:
    """Give a known loader its stated purpose, or return a warning. Calling it validation could hide a leak."""
    if purpose == VALIDATION and loader.stated_purpose == TRAINING:
        return [f"The run “{loader.run}” has an equal loader for training, so this one counts as training too."]
    if purpose == VALIDATION and loader.recorded_by_id != caller.user.pk and not _may_write(caller, loader.run.project):
        return [f"Somebody else recorded this loader of the run “{loader.run}”, so a curator must change its purpose."]
    set_purpose(loader, purpose)
    return []


def find_loader(project: Project, run_id: int, loader_id: int) -> Loader:
    if loader := Loader.objects.filter(run__project=project, run_id=run_id, pk=loader_id).first():
        return loader
    raise NotFound("The project has no such run, or the run has no such loader.")


@transaction.atomic
def set_purpose(loader: Loader, purpose: str) -> None:
    loader.stated_purpose = purpose
    loader.save(update_fields=["stated_purpose"])
    audit.record(loader.run.project, "marked a loader of the run “{}” as {}", loader.run, purpose or "not stated")


def _link_inputs(loader: Loader, caller: Caller, inputs: list[dict[str, Any]]) -> list[str]:
    """Store the inputs that are not yet tied to their versions, and return a warning for each that still is not."""
    linked = set(loader.inputs.filter(was_found=True).values_list("position", flat=True))
    warnings = []
    for position, is_drawn in walk_inputs(loader.stream):
        if position in linked:
            continue
        details = dict(inputs[position])
        names = {"project_name": details.pop("project"), "version_name": details.pop("version")}
        version, selection = None, None
        try:
            version = _lock_streamed_version(caller, **names, snapshot=details["snapshot"])
            if details["selection"]:
                selection, first_query = _get_selection(version, details["selection"])
                details["filters"] = details["filters"] or [first_query]  # A saved manifest has only the rows.
        except NotFound as error:
            version = None
            warnings.append(
                f"The run “{loader.run}” has only the name of {names['version_name']} in {names['project_name']}, so "
                f"that version is neither kept from deletion nor checked against evaluations. {error}"
            )
        found = {"version": version, "selection": selection, "was_found": version is not None}
        loader.inputs.update_or_create(
            position=position, defaults=names | found | {"is_drawn": is_drawn, "details": details}
        )
    return list(dict.fromkeys(warnings))


def _lock_streamed_version(caller: Caller, project_name: str, version_name: str, snapshot: str) -> Version:
    """Return a version that the caller may read. Its deletion waits for this transaction, and so sees the record."""
    version = find_version(caller.project(project_name, Access.READ), version_name)
    if version.snapshot.digest != snapshot:
        raise NotFound("The version of that name on this server has other content.")
    # This weakest lock lets loaders that mix the same versions in another order go on. The ORM has no word for it.
    if not list(Version.objects.raw("SELECT id FROM sets_version WHERE id = %s FOR KEY SHARE", [version.pk])):
        raise NotFound(f"The version {version} has been deleted.")
    return version


def _get_selection(version: Version, digest: str) -> tuple[Selection, str]:
    """Return a selection of the version's rows, and the query that first chose them."""
    query = version.snapshot.plans.filter(selection=digest).values_list("query", flat=True).first()
    if query is None:
        raise NotFound("The version has no such filter.")
    selection, _ = Selection.objects.get_or_create(snapshot=version.snapshot, digest=digest)
    if version.snapshot.asset_count <= _MAX_ROWS_LISTED_AT_ONCE:
        with suppress(IntegrityError):  # Whoever needs the assets tries again.
            list_members(selection)
    return selection, query


def get_purposes(loaders: Sequence[Loader]) -> dict[int, str]:
    """Return the purpose of each of one run's loaders, by its id.

    Unless its purpose was stated, a loader is for validation if it does not shuffle while another one trains.
    """

    def seems_to_train(loader: Loader) -> bool:
        # The record of `webdataset()` has None, since its user shuffles afterwards.
        return loader.stated_purpose == TRAINING if loader.stated_purpose else loader.options["shuffle"] is not False

    otherwise = VALIDATION if any(map(seems_to_train, loaders)) else TRAINING
    return {
        loader.pk: loader.stated_purpose or (TRAINING if seems_to_train(loader) else otherwise) for loader in loaders
    }


def find_run(project: Project, name: str) -> Run:
    if run := project.runs.filter(name=name).first():
        return run
    raise NotFound(f"The project has no run {name[:200]!r}.")


def get_run_of_source(project: Project, label_source: str, version: Version | None = None) -> Run | None:
    """Return the run that was last given with this source's predictions: before a version's commit, if it has them."""
    if version and label_source in version.label_sources:
        # A run that is younger than the version has only taken the name of a deleted one.
        return project.runs.filter(name=version.runs.get(label_source, ""), created_at__lte=version.created_at).first()
    return project.runs.filter(name__in=project.label_sources.filter(name=label_source).values("run")).first()


def list_runs(project: Project) -> QuerySet[Run]:
    """Return the project's runs, newest first."""
    return project.runs.select_related("project", "created_by").order_by("-pk")


def find_inputs(version: Version | None, asset: Asset | None) -> QuerySet[LoaderInput]:
    """Return the inputs that are of this version, and from which this asset could be drawn. One may be None."""
    inputs = find_inputs_with(asset) if asset else LoaderInput.objects.all()
    return inputs.filter(version=version) if version else inputs


def list_runs_with(inputs: QuerySet[LoaderInput], caller: Caller) -> QuerySet[Run]:
    """Return the runs that have one of these inputs, from all projects that the caller may see, newest first."""
    runs = _get_runs_with(inputs).filter(project__in=caller.projects())
    return runs.select_related("project", "created_by").order_by("-pk")


def _get_runs_with(inputs: QuerySet[LoaderInput]) -> QuerySet[Run]:
    return Run.objects.filter(pk__in=inputs.values("loader__run"), project__deleted_at=None)


def prefetch_inputs() -> Prefetch:
    """Return the look-up that fetches loaders' inputs in order, with their versions."""
    inputs = LoaderInput.objects.select_related("version__project").defer("version__classes")
    return Prefetch("inputs", inputs.order_by("position"))


def get_sources_in_use() -> QuerySet[LabelSource]:
    """Return the label sources of all projects by name, except those that were deleted or undone."""
    entries = Field.objects.filter(project=OuterRef("project"), scope=Field.Scope.LABEL_SOURCE, path=OuterRef("name"))
    return LabelSource.objects.filter(Exists(entries.filter(count__gt=0))).order_by("name")


def summarize_runs(runs: Iterable[Run], seen_from: Project | None = None) -> list[RunSummary]:
    """Describe the runs in three statements. Versions are named as in `seen_from`, or else in each run's project."""
    runs = list(runs)
    loaders: dict[int, list[Loader]] = defaultdict(list)
    for loader in Loader.objects.filter(run__in=runs).prefetch_related(prefetch_inputs()).order_by("pk"):
        loaders[loader.run_id].append(loader)
    sources: dict[tuple[int, str], list[str]] = defaultdict(list)
    rows = get_sources_in_use().filter(project__in={run.project_id for run in runs}, run__in={run.name for run in runs})
    for project_id, run_name, name in rows.values_list("project", "run", "name"):
        sources[project_id, run_name].append(name)

    def list_versions(run: Run) -> list[str]:
        names = (
            each.get_name_in(seen_from or run.project) for loader in loaders[run.pk] for each in loader.inputs.all()
        )
        return list(dict.fromkeys(names))

    return [RunSummary(run, loaders[run.pk], list_versions(run), sources[run.project_id, run.name]) for run in runs]


@transaction.atomic
def delete_run(run: Run) -> None:
    """Delete a run and its records. Its predictions stay, and its versions are no longer kept for it."""
    forget_run(run)
    if Run.objects.select_for_update().filter(pk=run.pk):  # No loader is added while the others are deleted.
        run.delete()
        audit.record(run.project, "deleted the run “{}”", run)


def get_users_of(version: Version) -> QuerySet[Run]:
    """Return the runs, of any project, that streamed the version."""
    return _get_runs_with(version.run_inputs.all())


def get_outside_users_of(project: Project) -> QuerySet[Run]:
    """Return the runs of other projects that streamed one of this project's versions."""
    return _get_runs_with(LoaderInput.objects.filter(version__project=project)).exclude(project=project)


@transaction.atomic
def refuse_if_version_is_used(version: Version) -> None:
    """Raise `Conflict` if a run streamed the version. No run can record it until the transaction ends."""
    list(Version.objects.select_for_update().filter(pk=version.pk).values_list("pk"))
    runs = get_users_of(version)
    own = [
        f"“{name}”" for name in runs.filter(project=version.project_id).order_by("pk").values_list("name", flat=True)
    ]
    users = [f"the run{'s' * (len(own) > 1)} {name_some(own)}"] if own else []
    if others := runs.exclude(project=version.project_id).count():
        users.append(f"{format_count(others, 'run')} outside this project")
    if users:
        raise Conflict(f"{version} was used by {' and '.join(users)}. To delete it all the same, pass force=True.")


def refuse_if_project_is_used(project: Project) -> None:
    """Raise `Conflict` if a run of another project streamed one of this project's versions."""
    if count := get_outside_users_of(project).count():
        raise Conflict(
            f"Versions of {project} were used by {format_count(count, 'run')} outside it. "
            "To delete it all the same, pass force=True."
        )
