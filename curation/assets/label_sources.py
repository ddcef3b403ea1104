"""The kinds of label source. Predictions, which include a labeling round's own results, are hidden until asked for."""

from django.db import transaction
from django.dispatch import Signal

from curation.accounts import audit
from curation.accounts.models import Project
from curation.assets.catalogue import label_sources
from curation.assets.models import Field, Labels, LabelSource
from curation.assets.revisions import record_revision
from curation.core.sql import fetch_all
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput, NotFound, name_some

LABELS, PREDICTIONS = LabelSource.Kind.values

run_assigned = Signal()
"""This is sent inside a write of predictions, with the `source` that got or lost a run, and its `previous` run."""


def get_prediction_sources(project: Project) -> frozenset[str]:
    """Return the names of the sources of the kind "predictions", whether or not they hold anything now."""
    # Every query asks for these, and the ORM would take a millisecond each time.
    statement = "SELECT name FROM assets_labelsource WHERE project_id = %s AND kind = %s"
    return frozenset(name for (name,) in fetch_all(statement, [project.pk, PREDICTIONS]))


def list_sources_of_kind(project: Project, kind: str) -> list[str]:
    """Return the label sources of one kind that are in use, with `ground_truth` first."""
    predictions = get_prediction_sources(project)
    return [name for name in label_sources(project) if (name in predictions) == (kind == PREDICTIONS)]


def check_kind(project: Project, name: str, kind: str) -> None:
    """Raise `InvalidInput` unless annotations of this kind may be written to the source. An unused name takes any."""
    row = project.label_sources.filter(name=name).first()
    if row and row.round_number:
        raise InvalidInput(f"{name} holds the results of labeling round {row.round_number}. Choose another name.")
    present_kind = row.kind if row else LABELS
    if present_kind == kind:
        return
    if name == GROUND_TRUTH:
        raise InvalidInput(
            f"{name} is of the kind 'labels'. Give predictions a source of their own, such as 'model-1'."
        )
    # Predictions that came back from the trash into a source of labels would pass for labels.
    if kind == LABELS and project.deleted_label_sources.filter(name=name, change__is_undone=False).exists():
        raise InvalidInput(f"The trash holds predictions under the name {name}. Choose another name, or empty it.")
    if _is_in_use(project, name):
        raise InvalidInput(
            f"The label source {name} is of the kind {present_kind!r}, so {kind} would replace its {present_kind}. "
            f"Choose another name or, if it does hold {kind}, call set_label_source_kind({name!r}, {kind!r}) first."
        )


@transaction.atomic
def claim_label_source(project: Project, name: str, kind: str, run: str = "") -> None:
    """Prepare a source for a write of this kind, after the checks of `check_kind`."""
    check_kind(project, name, kind)
    # A name whose predictions were all deleted or undone must not pass their run on to the next ones.
    keeps_run = not run and _is_in_use(project, name)
    source, _ = project.label_sources.update_or_create(name=name, defaults={"kind": kind})
    if not keeps_run and (run or source.run):
        previous, source.run = source.run, run
        source.save(update_fields=["run"])
        run_assigned.send(None, source=source, previous=previous)


@transaction.atomic
def set_kind(project: Project, name: str, kind: str) -> None:
    """Change a source's kind. It takes a revision, because live sets may match other assets afterwards."""
    names = label_sources(project)
    if name not in names:
        raise NotFound(f"The project has no label source {name[:100]!r}. It has: {name_some(names) or 'none'}.")
    if (name, kind) == (GROUND_TRUTH, PREDICTIONS):
        raise InvalidInput(f"{GROUND_TRUTH} is always of the kind 'labels'. If predictions went into it, undo that.")
    if (name in get_prediction_sources(project)) != (kind == PREDICTIONS):
        project.label_sources.update_or_create(name=name, defaults={"kind": kind})
        audit.record(project, "marked the label source “{}” as {}", name, kind)
        record_revision(project)


def _is_in_use(project: Project, name: str) -> bool:
    """Return whether any asset has labels of this source. The catalogue does not count those in the trash."""
    count = project.fields.filter(scope=Field.Scope.LABEL_SOURCE, path=name).values_list("count", flat=True).first()
    if count is None:
        return False
    return (
        count > 0
        or Labels.objects.filter(asset__project=project, asset__deleted_at__isnull=False, source=name).exists()
    )
