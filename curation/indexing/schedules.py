"""Indexes folders at regular intervals."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from curation.accounts import audit
from curation.accounts.access import Access, Caller
from curation.accounts.models import Project
from curation.assets.sources import SourceFinder
from curation.core.formatting import format_count
from curation.indexing.models import Schedule
from curation.indexing.path_patterns import check_patterns
from curation.indexing.services import authorize_folder, queue_index
from curation.jobs.models import Job
from curation.sets.services import get_or_create_static_set
from scenebox.errors import NotFound, PermissionDenied, SceneBoxError

_RUNS_KEPT = 10


def save_schedule(
    project: Project,
    caller: Caller,
    folder: str,
    minutes: int,
    set_id: str = "",
    path_pattern: str = "",
    include: Sequence[str] = (),
    has_just_run: bool = False,
    **options: Any,
) -> Schedule:
    """Create or replace the folder's schedule. The first run is due at once, unless `has_just_run` is true."""
    check_patterns(path_pattern, options.get("sensors"))
    _, folder = authorize_folder(project, caller, folder)
    values = {
        "minutes": minutes,
        "set_id": str(get_or_create_static_set(project, caller.user, set_id)) if set_id else "",
        "path_pattern": path_pattern,
        "include": list(include),
        "options": {name: value for name, value in options.items() if value is not None},
        "next_run_at": timezone.now() + timedelta(minutes=minutes if has_just_run else 0),
        "created_by": caller.user,
    }
    with transaction.atomic():
        audit.record(project, "scheduled {} to be indexed every {}", folder, format_count(minutes, "minute"))
        return project.schedules.update_or_create(folder=folder, defaults=values)[0]


@transaction.atomic
def end_schedule(project: Project, schedule_id: int) -> None:
    if (schedule := project.schedules.filter(pk=schedule_id).select_for_update().first()) is None:
        raise NotFound(f"The project has no schedule {schedule_id}.")
    schedule.delete()
    audit.record(project, "ended the schedule of {}", schedule.folder)


@transaction.atomic
def start_due_runs() -> None:
    """Start a run of each schedule that is due, unless its last run is still going."""
    for schedule in Schedule.objects.filter(next_run_at__lte=timezone.now()).select_for_update(skip_locked=True):
        schedule.next_run_at = timezone.now() + timedelta(minutes=schedule.minutes)
        try:
            with transaction.atomic():
                schedule.last_job, schedule.last_error = _start_run(schedule), ""
        except SceneBoxError as error:
            schedule.last_error = str(error)
        schedule.save()


def _start_run(schedule: Schedule) -> Job:
    """Start a run with the rights that the schedule's author has now, and delete its oldest runs."""
    caller, key = Caller(schedule.created_by), f"schedule:{schedule.pk}"
    if not caller.user.is_active:
        raise PermissionDenied(f"{caller.user}, who made this schedule, is no longer active.")
    project = caller.project(schedule.project.name, Access.WRITE)
    ended = project.jobs.filter(key=key).exclude(state__in=Job.ACTIVE).order_by("-pk")
    project.jobs.filter(pk__in=list(ended.values_list("pk", flat=True)[_RUNS_KEPT:])).delete()
    source, folder = SourceFinder(project).find_for_folder(schedule.folder)
    return queue_index(
        project, caller, source, folder, schedule.set_id, schedule.path_pattern, schedule.include, schedule.options, key
    )
