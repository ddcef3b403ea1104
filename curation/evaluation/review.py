"""The queue of likely label errors: which are still open, and accepting or dismissing one.

Whether an accepted error is fixed is read from today's labels and not from the history. So it comes back after an
undo, leaves again after a redo, and does not depend on changes that expire.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction

from curation.accounts import audit
from curation.assets.models import Asset
from curation.assets.services import find_asset
from curation.core.batching import in_batches
from curation.core.causes import caused_by, current_cause
from curation.core.sql import execute, fetch_all, id_array
from curation.editing import annotations
from curation.evaluation import frozen
from curation.evaluation.engine import LABEL_ERROR_KINDS
from curation.evaluation.label_errors import LabelError, get_key, rank_errors
from curation.evaluation.models import Evaluation
from curation.evaluation.outcome_models import Decision
from curation.evaluation.renames import Renames
from curation.evaluation.suggestions import OUTLINE_KEYS, fit_suggestion, is_same_place
from scenebox import jsontext
from scenebox.errors import Conflict, InvalidInput, NotFound
from scenebox.geometry import Annotation

STATES = OPEN, ACCEPTED, DISMISSED, OUTDATED = ("open", "accepted", "dismissed", "outdated")
_ERRORS_PER_BATCH = 200


@dataclass(frozen=True)
class _Case:
    """A likely label error, with the annotations that it is about and the ones that the asset has today."""

    error: LabelError
    decision: Decision | None
    frozen: dict[str, Annotation]
    """These are the asset's labels and predictions as they were evaluated, by id."""
    labels: dict[str, Annotation] | None
    """These are today's labels. It is None if the asset or its labels are gone, or if it shows another picture."""
    renames: Renames

    @property
    def state(self) -> str:
        if self.decision and not self.decision.is_accepted:
            return DISMISSED
        if self.decision and not self._is_reverted(self.decision):
            return ACCEPTED
        return OUTDATED if self.obstacle else OPEN

    @property
    def suggestion(self) -> dict[str, Any]:
        return fit_suggestion(self.error["suggestion"], self.frozen.get(self.error["annotation_id"]))

    def _is_reverted(self, decision: Decision) -> bool:
        if self.labels is None:
            return False
        return self.labels.get(decision.annotation_id) == self.frozen.get(decision.annotation_id)

    @property
    def obstacle(self) -> str:
        """Say why the suggestion no longer applies. This is empty if it does."""
        suggestion, annotation_id = self.error["suggestion"], self.error["annotation_id"]
        if self.labels is None:
            return "The asset has been deleted or replaced, or has lost its labels,"
        if annotation_id and annotation_id not in self.labels:
            return "The label has been deleted"
        if annotation_id and self.labels[annotation_id] != self.frozen[annotation_id]:
            return "The label has been changed"
        if not annotation_id and any(_covers(label, suggestion) for label in self._list_changed_labels()):
            return "A label has been put there"
        if "label" in suggestion and self.renames.is_renamed(suggestion["label"], int(self.error["asset_id"])):
            return f"The class “{suggestion['label']}” has been renamed or removed"
        return ""

    def _list_changed_labels(self) -> list[Annotation]:
        labels = self.labels or {}
        return [label for key, label in labels.items() if _get_place(label) != _get_place(self.frozen.get(key, {}))]

    def describe(self) -> LabelError:
        state = self.state
        return self.error | {
            "key": get_key(self.error),
            "state": state,
            "suggestion": self.suggestion,
            "change_id": self.decision.change_id if self.decision and state == ACCEPTED else None,
            "annotation": self.frozen.get(self.error["annotation_id"]),
            "prediction": self.frozen.get(self.error["prediction_id"]),
        }


def _get_place(annotation: Annotation) -> Any:
    return annotation.get("bbox") or annotation.get("label")


def _covers(label: Annotation, suggestion: dict[str, Any]) -> bool:
    if not (label.get("bbox") and suggestion.get("bbox")):
        return label["label"] == suggestion["label"]
    return is_same_place(suggestion["bbox"], label["bbox"])


def list_keys(evaluation: Evaluation, query: str = "", kind: str | None = None) -> list[str]:
    """Return the keys of the errors in every state, the likeliest first."""
    if kind not in (None, *LABEL_ERROR_KINDS):
        raise InvalidInput(f"The kind is one of {', '.join(LABEL_ERROR_KINDS)}, not {str(kind)[:40]!r}.")
    ids = set(map(str, frozen.select_ids(evaluation, query).tolist()))
    ranked = rank_errors(evaluation, evaluation.result_digest)
    return [key for key, error in ranked.items() if error["asset_id"] in ids and kind in (None, error["kind"])]


def list_errors(
    evaluation: Evaluation,
    limit: int = 100,
    query: str = "",
    state: str | None = OPEN,
    kind: str | None = None,
    after: str = "",
) -> list[LabelError]:
    """Return the likeliest errors that are in a state, or in any. Each has its `key`, `state` and annotations.

    With the key of an error as `after`, only those that follow it are listed.
    """
    if state not in (None, *STATES):
        raise InvalidInput(f"The state is one of {', '.join(STATES)}, not {str(state)[:40]!r}.")
    keys = list_keys(evaluation, query, kind)
    if after in keys:
        keys = keys[keys.index(after) + 1 :]
    if state in (ACCEPTED, DISMISSED):
        decided = set(evaluation.decisions.values_list("key", flat=True))
        keys = [key for key in keys if key in decided]
    errors = (_find_suggestion(evaluation, key) for key in keys)
    found = _read_cases(evaluation, errors, batch_size=min(limit + 10, _ERRORS_PER_BATCH))
    cases = (case for case in found if state in (None, case.state))
    return [case.describe() for case in itertools.islice(cases, limit)]


def count_errors(evaluation: Evaluation, query: str = "", kind: str | None = None) -> dict[str, int]:
    """Return how many errors are in each state."""
    keys = sorted(list_keys(evaluation, query, kind))  # A key starts with its asset, so each asset is read once.
    errors = (_find_suggestion(evaluation, key) for key in keys)
    counts = Counter(case.state for case in _read_cases(evaluation, errors))
    return {state: counts[state] for state in STATES}


def find_error(evaluation: Evaluation, key: str) -> LabelError:
    """Return one error as `list_errors` describes it, or raise `NotFound`."""
    return _read_case(evaluation, _find_suggestion(evaluation, key)).describe()


def accept(evaluation: Evaluation, key: str, user: User | None) -> Decision:
    """Apply an error's suggestion to today's labels, as a change in the history. Repeating this changes nothing.

    If the label has been edited since the evaluation, this raises `Conflict` and leaves it alone.
    """
    error, renames = _find_suggestion(evaluation, key), Renames(evaluation)
    with transaction.atomic():
        _lock_queue(evaluation)
        execute("SELECT FROM assets_asset WHERE id = %s FOR NO KEY UPDATE", [int(error["asset_id"])])
        case = _read_case(evaluation, error, renames)
        if case.decision and case.state == ACCEPTED:
            return case.decision
        if case.obstacle:
            raise Conflict(f"{case.obstacle} since the evaluation, so nothing was changed. Open the asset to see it.")
        with caused_by(current_cause()) as cause:
            cause.author = cause.author or user
            annotation_id = _apply(find_asset(evaluation.project, error["asset_id"]), evaluation.ground_truth, case)
        _record(evaluation, error, "accepted")
        return _decide(
            evaluation, error, user, is_accepted=True, annotation_id=annotation_id, change_id=cause.change_id
        )


def dismiss(evaluation: Evaluation, key: str, user: User | None) -> Decision:
    """Take an error out of the queue, and leave its label as it is."""
    error, renames = _find_suggestion(evaluation, key), Renames(evaluation)
    with transaction.atomic():
        _lock_queue(evaluation)
        _refuse_if_accepted(_read_case(evaluation, error, renames))
        find_asset(evaluation.project, error["asset_id"], or_trashed=True)
        _record(evaluation, error, "dismissed")
        return _decide(evaluation, error, user, is_accepted=False, annotation_id="", change_id=None)


def reopen(evaluation: Evaluation, key: str) -> None:
    """Take a dismissal back."""
    error, renames = _find_suggestion(evaluation, key), Renames(evaluation)
    with transaction.atomic():
        _lock_queue(evaluation)
        _refuse_if_accepted(_read_case(evaluation, error, renames))
        if evaluation.decisions.filter(key=key, is_accepted=False).delete()[0]:
            _record(evaluation, error, "reopened")


def _record(evaluation: Evaluation, error: LabelError, verb: str) -> None:
    asset = Asset.including_trash.filter(pk=int(error["asset_id"])).first() or "a deleted asset"
    audit.record(evaluation.project, "{} a fix for {} that the evaluation “{}” suggests", verb, asset, evaluation)


def _refuse_if_accepted(case: _Case) -> None:
    if case.decision and case.state == ACCEPTED:
        raise Conflict(f"This suggestion has been accepted. To take that back, undo change {case.decision.change_id}.")


def _lock_queue(evaluation: Evaluation) -> None:
    if not Evaluation.objects.select_for_update(no_key=True).filter(pk=evaluation.pk).values_list("pk"):
        raise NotFound(f"The evaluation “{evaluation}” has been deleted.")


def _decide(evaluation: Evaluation, error: LabelError, user: User | None, **values: Any) -> Decision:
    values |= {"asset_id": int(error["asset_id"]), "decided_by": user}
    return evaluation.decisions.update_or_create(key=get_key(error), defaults=values)[0]


def _apply(asset: Asset, source: str, case: _Case) -> str:
    """Make the suggested edit, and return the id of the label that it is about."""
    changes, annotation_id = dict(case.suggestion), case.error["annotation_id"]
    match changes.pop("action"):
        case "add":
            return annotations.add_annotation(asset, changes | {"source": source}, [])["id"]
        case "delete":
            annotations.delete_annotation(asset, annotation_id)
        case _:
            label = case.frozen[annotation_id]
            keeps_outline = label.keys() & OUTLINE_KEYS and not changes.keys() & OUTLINE_KEYS
            if "bbox" in changes and not keeps_outline:
                changes["attributes"] = {"area": None}  # It measured the old shape.
            annotations.update_annotation(asset, annotation_id, changes, [])
    return annotation_id


def _find_suggestion(evaluation: Evaluation, key: str) -> LabelError:
    if error := rank_errors(evaluation, evaluation.result_digest).get(key):
        return error
    raise NotFound(f"“{evaluation}” has no label error {key[:100]!r}.")


def _read_case(evaluation: Evaluation, error: LabelError, renames: Renames | None = None) -> _Case:
    return next(_read_cases(evaluation, [error], renames))


def _read_cases(
    evaluation: Evaluation,
    errors: Iterable[LabelError],
    renames: Renames | None = None,
    batch_size: int = _ERRORS_PER_BATCH,
) -> Iterator[_Case]:
    renames = renames or Renames(evaluation)
    for batch in in_batches(errors, batch_size):
        ids = sorted({int(error["asset_id"]) for error in batch})
        decisions = {each.key: each for each in evaluation.decisions.filter(key__in=map(get_key, batch))}
        today = _fetch_labels(evaluation, ids)
        assets = {}
        for asset in frozen.read_assets(evaluation, ids):
            digest, labels = today.get(asset["id"], (None, None))
            # An image that had not been read yet has not been replaced by being read.
            is_same_picture = asset["metadata"]["asset"].get("sha256", digest) == digest
            assets[asset["id"]] = _by_id(asset["annotations"]), labels if is_same_picture else None
        for error in batch:
            yield _Case(error, decisions.get(get_key(error)), *assets[error["asset_id"]], renames)


def _fetch_labels(evaluation: Evaluation, ids: list[int]) -> dict[str, tuple[str | None, dict[str, Annotation]]]:
    """Return the digest and today's labels of each asset that is outside the trash, and still has labels."""
    rows = fetch_all(
        """
        SELECT id::text, metadata #>> '{asset,sha256}', annotations::text
        FROM assets_asset JOIN assets_labels ON asset_id = id AND source = %s
        WHERE id = ANY(%s::bigint[]) AND deleted_at IS NULL
        """,
        [evaluation.ground_truth, id_array(ids)],
    )
    return {asset_id: (digest, _by_id(jsontext.loads(text))) for asset_id, digest, text in rows}


def _by_id(listed: list[Annotation]) -> dict[str, Annotation]:
    return {annotation["id"]: annotation for annotation in listed}
