"""Tells whether the name of a class still means what it meant when an evaluation's labels were frozen."""

from contextlib import suppress
from datetime import datetime

import numpy as np
from django.db.models import Exists, OuterRef, Q

from curation.editing.classes import RENAME_LABELS, ClassScope
from curation.evaluation.jobs import EVALUATE
from curation.evaluation.models import Evaluation
from curation.query.services import matching_ids
from curation.sets.lookup import find_version, is_version_reference
from scenebox.errors import NotFound, QueryError


class Renames:
    """Knows what has become of the classes since. A suggestion must not bring an old name back."""

    def __init__(self, evaluation: Evaluation) -> None:
        project = evaluation.project
        present = ClassScope(project, evaluation.ground_truth).count_annotations()
        self._lost = {name for name, row in evaluation.per_class.items() if row["labels"] and name not in present}
        # After a swap both names are still present, so only the jobs can tell.
        jobs = project.jobs.filter(
            Q(finished_at=None) | Q(finished_at__gt=_get_frozen_time(evaluation)),
            ~Exists(project.changes.filter(key=OuterRef("change_key"), is_undone=True)),
            kind=RENAME_LABELS.name,
            params__label_source=evaluation.ground_truth,
            done__gt=0,
        )
        self._steps = [
            (params["names"], _find_scope(evaluation, params["query"]))
            for params in jobs.order_by("pk").values_list("params", flat=True)
        ]

    def is_renamed(self, label: str, asset_id: int) -> bool:
        """Return whether a label of this class would have another name by now on this asset, or none has it."""
        name = label
        for names, ids in self._steps:
            if name in names and (ids is None or asset_id in ids):
                name = names[name]
        return name != label or label in self._lost


def _get_frozen_time(evaluation: Evaluation) -> datetime:
    if is_version_reference(evaluation.reference):
        with suppress(NotFound):
            return find_version(evaluation.project, evaluation.reference).created_at
    job = evaluation.project.jobs.filter(kind=EVALUATE.name, result__id=evaluation.pk).first()
    return (job and job.started_at) or evaluation.created_at


def _find_scope(evaluation: Evaluation, query: str) -> np.ndarray | None:
    """Return the assets that a rename was about, or None for all. A query that no longer runs may have meant any."""
    with suppress(QueryError):
        return matching_ids(evaluation.project, query) if query.strip() else None
    return None
