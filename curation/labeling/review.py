"""Accepts and rejects results, and merges the accepted ones into the target label source."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from curation.accounts import audit
from curation.assets.annotation_ids import assign_content_ids
from curation.assets.changes import AssetChange
from curation.assets.differences import Difference, annotations_to_document
from curation.assets.models import Labels
from curation.assets.writes import write_assets
from curation.core.formatting import format_count
from curation.core.sql import execute, id_array
from curation.formats.annotations import GEOMETRY_KEY_BY_TYPE, without_ids
from curation.formats.values import storable_text
from curation.labeling.models import Item, Round
from curation.labeling.prelabels import AREA_TYPES, Size, convert_to_schema, find_requested_type
from curation.labeling.progress import lock_round, save_items, update_round_state
from curation.labeling.schemas import ROUND_ATTRIBUTE, Schema
from curation.labeling.vendors.shapes import hash_content
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

MAX_COMMENT_CHARACTERS = 2_000


@dataclass(frozen=True)
class Decision:
    """A reviewer's verdict on some items. Its fields are stored in the review job's parameters."""

    verdict: str
    comment: str | None = None
    """With None, each item keeps the comment that it has."""
    force: bool = False
    """Whether to go ahead in spite of warnings."""
    overrules: bool = True
    """Whether it also applies to an item that already has the opposite verdict."""

    def __post_init__(self) -> None:
        comment = self.comment or ""
        if self.verdict not in Item.Verdict.values:
            raise InvalidInput(f"The verdict must be {' or '.join(Item.Verdict.values)}.")
        if len(comment) > MAX_COMMENT_CHARACTERS or storable_text(comment) != comment:
            raise InvalidInput(f"The comment has a NUL or more than {MAX_COMMENT_CHARACTERS:,} characters.")


@dataclass(frozen=True)
class ReviewCase:
    """An item together with the labels that a reviewer compares."""

    round: Round
    item: Item
    before: list[Annotation] | None
    """The target's present labels, or None if the target has not labelled the image."""
    result: list[Annotation] | None
    """The vendor's labels, or None if the item has no result."""

    @property
    def after(self) -> list[Annotation]:
        """The labels that the target would have if the result were accepted."""
        size = (self.item.sent_image["width"], self.item.sent_image["height"])
        round_ = self.round
        return merge_result(round_.schema, size, self.before or [], self.result or [], round_.target, round_.number)

    @property
    def token(self) -> str:
        """A hash that changes whenever anything that a reviewer is shown changes."""
        item = self.item
        return hash_content([item.state, item.verdict, item.comment, self.before, self.result])

    @property
    def has_target_changed(self) -> bool:
        return self.item.image is not None and hash_labels(self.item.asset_id, self.before) != self.item.target_digest

    def get_blocker(self, verdict: str) -> str:
        """Return why the item cannot get this verdict even by force, or an empty string."""
        item = self.item
        if item.resent_in_id:
            return "It has been sent out again, and is reviewed in that round."
        if not item.may_be_rejected or (verdict == Item.Verdict.ACCEPTED and self.result is None):
            return f"It has no result: its state is “{item.get_state_display()}”."
        if verdict == Item.Verdict.ACCEPTED and item.asset.properties.get("sha256") != item.sent_image["sha256"]:
            return "The image has changed since it was sent, so the result is of another picture."
        return ""

    def get_warning(self, verdict: str) -> str:
        """Return what a reviewer must know before giving this verdict, or an empty string."""
        is_merged = self.item.replaced is not None
        changed = f"Its labels in {self.round.target} have changed since it was {'accepted' if is_merged else 'sent'}"
        if verdict == Item.Verdict.REJECTED:
            return f"{changed}, so rejecting leaves them as they are." if is_merged and self.has_target_changed else ""
        if self.has_target_changed:
            return f"{changed}, and accepting replaces them. {self.item.note}".strip()
        return self.item.note.strip()


def get_review_cases(round_: Round, asset_ids: Sequence[int]) -> list[ReviewCase]:
    befores = get_stored_labels(asset_ids, round_.target)
    results = get_stored_labels(asset_ids, round_.source)
    items = round_.items.filter(asset_id__in=asset_ids).select_related("asset").defer("prelabels").order_by("asset_id")
    return [
        ReviewCase(round_, item, befores.get(item.asset_id), results.get(item.asset_id) if item.has_result else None)
        for item in items
    ]


@transaction.atomic
def apply_decision(
    round_: Round, user: User | None, asset_ids: Sequence[int], decision: Decision, seen_token: str | None = None
) -> dict[str, str]:
    """Give the items a verdict, and update the target. Return the reason for each skipped item, by its URI.

    `seen_token` is the `ReviewCase.token` of what the reviewer saw. The item is skipped if it has changed since.
    """
    locked = lock_round(round_.pk)
    statement = "SELECT FROM assets_asset WHERE id = ANY(%s::bigint[]) ORDER BY id FOR NO KEY UPDATE"
    execute(statement, [id_array(asset_ids)])
    skipped = {}
    decided = []
    changes = {}
    for case in get_review_cases(locked, asset_ids):
        item = case.item
        is_new = case.item.verdict != decision.verdict
        if reason := _find_reason_to_skip(case, decision, seen_token):
            skipped[item.asset.uri] = reason
            continue
        if is_new:
            change = _merge(case) if decision.verdict == Item.Verdict.ACCEPTED else _undo_merge(case)
            if change:
                changes[item] = change
        item.verdict = decision.verdict
        item.reviewed_by = user
        item.reviewed_at = timezone.now()
        if decision.comment is not None:
            item.comment = decision.comment.strip()
        decided.append(item)
    if changes:
        write_assets(round_.project, list(changes.values()))
        written = get_stored_labels((item.asset_id for item in changes), locked.target)
        for item in changes:
            item.target_digest = hash_labels(item.asset_id, written.get(item.asset_id))
    save_items(decided, ["verdict", "comment", "reviewed_by_id", "reviewed_at", "replaced", "target_digest"])
    update_round_state(locked)
    if decided:
        assets = decided[0].asset if len(decided) == 1 else format_count(len(decided))
        audit.record(round_.project, "{} the result for {} in {}", decision.verdict, assets, round_)
    return skipped


def _find_reason_to_skip(case: ReviewCase, decision: Decision, seen_token: str | None) -> str:
    if seen_token is not None and seen_token != case.token:
        return "Its labels or its review have changed since this page was loaded. Reload it, and look again."
    is_new = case.item.verdict != decision.verdict
    if is_new and case.item.verdict and not decision.overrules:
        return f"It has been {case.item.verdict} meanwhile."
    if blocker := case.get_blocker(decision.verdict):
        return blocker
    return case.get_warning(decision.verdict) if is_new and not decision.force else ""


def _merge(case: ReviewCase) -> AssetChange:
    """Return the change that merges the result, and keep the replaced labels on the item so that it can be undone."""
    if case.item.replaced is None or case.has_target_changed:
        case.item.replaced = {"annotations": case.before}
    return AssetChange(case.item.asset.uri, labels={case.round.target: case.after})


def _undo_merge(case: ReviewCase) -> AssetChange | None:
    """Return the change that restores the replaced labels, or None if none were replaced or the target has changed."""
    replaced = case.item.replaced
    case.item.replaced = None
    if replaced is None or case.has_target_changed:
        return None
    if replaced["annotations"] is None:
        return AssetChange(case.item.asset.uri, drop=[case.round.target])
    # Unlike a list of labels, a difference also brings back the ids of the annotations that the merge removed.
    path = ["labels", case.round.target]
    difference = Difference(path=path, after=annotations_to_document(replaced["annotations"]))
    return AssetChange(case.item.asset.uri, differences=[difference], force=True)


def get_stored_labels(asset_ids: Iterable[int], source: str) -> dict[int, list[Annotation]]:
    """Return a label source's annotations by asset id. Assets that the source has not labelled are left out."""
    rows = Labels.objects.filter(asset_id__in=list(asset_ids), source=source)
    return dict(rows.values_list("asset_id", "annotations"))


def hash_labels(asset_id: int, annotations: list[Annotation] | None) -> str:
    """Hash the content of stored annotations. Their own ids last through edits, and so say nothing about it.

    Items store this hash, so it stays that of the ids which the annotations would get if they were new.
    """
    return hash_content(annotations and [each["id"] for each in assign_content_ids(asset_id, annotations)])


def merge_result(
    schema: Schema, size: Size, before: list[Annotation], result: list[Annotation], target: str, round_number: int
) -> list[Annotation]:
    """Return the target's labels with the result in place of those that the schema asked about.

    All other labels stay. A shape that came back unchanged keeps its id, and what the vendor never saw.
    """
    after = []
    originals: dict[str, list[tuple[Annotation, Annotation]]] = defaultdict(list)
    for annotation in before:
        if not _is_replaced_by_round(schema, annotation):
            after.append(annotation)
        elif sent := convert_to_schema(schema, annotation, size):
            originals[_hash_shape(sent)].append((annotation, sent))
    for annotation in without_ids(result):
        attributes = annotation["attributes"] | {ROUND_ATTRIBUTE: round_number}
        if same := originals[_hash_shape(annotation)]:
            # The original may have more than the vendor saw, such as the polygon inside a box or other attributes.
            annotation, sent = same.pop(0)
            unasked = {
                name: value for name, value in annotation["attributes"].items() if name not in sent["attributes"]
            }
            attributes = unasked | attributes
        after.append(annotation | {"source": target, "confidence": None, "attributes": attributes})
    return after


def diff_annotations(before: list[Annotation], after: list[Annotation]) -> tuple[set[int], set[int]]:
    """Return for each list the indexes of the annotations that the other lacks. The round's attribute is ignored."""

    def hash_annotation(annotation: Annotation) -> str:
        attributes = annotation["attributes"].items()
        values = {name: value for name, value in attributes if name != ROUND_ATTRIBUTE and value is not False}
        return _hash_shape(annotation) + hash_content(values)

    unmatched: dict[str, list[int]] = defaultdict(list)
    for index, annotation in enumerate(before):
        unmatched[hash_annotation(annotation)].append(index)
    new = set()
    for index, annotation in enumerate(after):
        if same := unmatched[hash_annotation(annotation)]:
            same.pop()
        else:
            new.add(index)
    return {index for indexes in unmatched.values() for index in indexes}, new


def _is_replaced_by_round(schema: Schema, annotation: Annotation) -> bool:
    """Return whether a result takes this annotation's place.

    Asking for polygons of cars also replaces boxes of cars, or each car would be labelled twice.
    """
    is_area_asked = any(schema.asks_for(kind, annotation["label"]) for kind in AREA_TYPES)
    return find_requested_type(schema, annotation) is not None or (annotation["type"] in AREA_TYPES and is_area_asked)


def _hash_shape(annotation: Annotation) -> str:
    geometry = annotation.get(GEOMETRY_KEY_BY_TYPE[annotation["type"]] or "")
    return hash_content([annotation["type"], annotation["label"], geometry, annotation.get("polygons")])
