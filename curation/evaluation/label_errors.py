"""Names an evaluation's likely label errors, and finds the dismissed ones again in the next evaluation."""

import functools
from typing import Any

from django.db.models import Q

from curation.evaluation import analysis, engine
from curation.evaluation.models import Evaluation
from curation.evaluation.outcome_models import Decision
from scenebox.errors import IntegrityError

LabelError = dict[str, Any]
_QUEUES_IN_MEMORY = 2
_DECISIONS_PER_INSERT = 1_000


def get_key(error: LabelError) -> str:
    """Return the text that names an error among those of its evaluation."""
    return f"{error['asset_id']}-{error['kind']}-{error['annotation_id'] or error['prediction_id']}"


@functools.lru_cache(_QUEUES_IN_MEMORY)
def rank_errors(evaluation: Evaluation, result_digest: str) -> dict[str, LabelError]:
    """Return all errors by key. They are kept for the next key press, so no caller may change them."""
    return {get_key(error): error for error in analysis.find_label_errors(evaluation, None)}


def inherit_dismissals(evaluation: Evaluation, result: engine.Result) -> None:
    """Dismiss in a new evaluation the same suggestions as in the last of its set, task and label sources."""
    slug = evaluation.reference.partition("@")[0]
    alike = evaluation.project.evaluations.filter(
        Q(reference=slug) | Q(reference__startswith=f"{slug}@"),
        **{name: getattr(evaluation, name) for name in ("task", "predictions", "ground_truth")},
    )
    earlier = alike.exclude(pk=evaluation.pk).order_by("pk").last()
    if earlier is None or not (dismissed := {each.key: each for each in earlier.decisions.filter(is_accepted=False)}):
        return
    try:
        before = rank_errors(earlier, earlier.result_digest)
    except IntegrityError:  # Evaluating again is the way out of a lost file, so it must not depend on that file.
        return
    kept = [
        dismissed[key]
        for error in engine.label_errors(result, limit=None)
        if (key := get_key(error)) in dismissed
        and all(error[name] == before.get(key, {}).get(name) for name in ("label", "bbox", "suggestion"))
    ]
    for decision in kept:
        decision.pk, decision.evaluation = None, evaluation
    Decision.objects.bulk_create(kept, _DECISIONS_PER_INSERT)
