"""Keeps a label source's run in step with the history: it is that of the newest change which is still in effect."""

from typing import Any

from django.contrib.auth.models import User
from django.db.models import Exists, OuterRef

from curation.assets.models import Change, LabelSource
from curation.core.causes import current_cause
from curation.runs.models import Assignment, Run


def record_assignment(source: LabelSource, previous: str, **_: Any) -> None:
    """Note that the current change has given the source its run, and create that run unless it exists."""
    cause = current_cause()
    if source.run:
        author = cause.author if isinstance(cause.author, User) else None
        source.project.runs.get_or_create(name=source.run, defaults={"created_by": author})
    # A change that has left the history cannot be undone, so nothing before it will ever count again.
    settled = source.assignments.filter(~Exists(Change.objects.filter(key=OuterRef("change_key"))), is_undone=False)
    if newest := settled.order_by("pk").last():
        source.assignments.filter(pk__lt=newest.pk).delete()
    values = {"run": source.run, "is_undone": False}
    source.assignments.update_or_create(
        change_key=cause.key, defaults=values, create_defaults=values | {"previous": previous}
    )


def follow_undo(change: Change, **_: Any) -> None:
    """Give the sources that a change has written the runs that they have now that it is undone or redone."""
    own = Assignment.objects.filter(change_key=change.key)
    for source in LabelSource.objects.filter(pk__in=own.values("source")).select_for_update(no_key=True):
        own.filter(source=source).update(is_undone=change.is_undone)
        assignments = source.assignments.order_by("pk")
        newest = assignments.filter(is_undone=False).last()
        source.run = newest.run if newest else assignments[0].previous
        source.save(update_fields=["run"])


def forget_run(run: Run) -> None:
    """Take a run from its label sources, so that no undo gives them a later run of the same name."""
    run.project.label_sources.filter(run=run.name).update(run="")
    for field in ("run", "previous"):
        Assignment.objects.filter(source__project=run.project_id, **{field: run.name}).update(**{field: ""})
