"""X."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from curation.assets.changes import AssetChange
from curation.assets.models import Labels
from curation.assets.writes import write_assets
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
    verdict: str
    comment: str | None = None
    """None leaves the one that is there."""
    force: bool = False
    """Goes ahead in spite of warnings."""
    overrules: bool = True
    """Also applies to an item that has the other verdict."""

    def __post_init__(self) -> None:
        comment = self.comment or ""
        if self.verdict not in Item.Verdict.values:
            raise InvalidInput(f"The verdict must be {' or '.join(Item.Verdict.values)}.")
        if len(comment) > MAX_COMMENT_CHARACTERS or storable_text(comment) != comment:
            raise InvalidInput(f"The comment has a NUL or more than {MAX_COMMENT_CHARACTERS:,} characters.")


@dataclass(frozen=True)
class ReviewCase:
    """An item, with what the target and the round's own source say of it now. None is for "has not looked"."""

    round: Round
    item: Item
    before: list[Annotation] | None
    result: list[Annotation] | None

    @property
    def after(self) -> list[Annotation]:
        size, round_ = (self.item.sent_image["width"], self.item.sent_image["height"]), self.round
        return merge_result(round_.schema, size, self.before or [], self.result or [], round_.target, round_.number)

    @property
    def token(self) -> str:
        """Changes with anything that a reviewer is shown."""
        item = self.item
        return hash_content([item.state, item.verdict, item.comment, *map(hash_labels, (self.before, self.result))])

    @property
    def has_target_changed(self) -> bool:
        return self.item.image is not None and hash_labels(self.before) != self.item.target_digest

    def get_blocker(self, verdict: str) -> str:
        item = self.item
        if item.resent_in_id:
            return "It has been sent out again, and is reviewed in that round."
        if not item.may_be_rejected or (verdict == Item.Verdict.ACCEPTED and self.result is None):
            return f"It has no result: its state is “{item.get_state_display()}”."
        if verdict == Item.Verdict.ACCEPTED and item.asset.properties.get("sha256") != item.sent_image["sha256"]:
            return "The image has changed since it was sent, so the result is of another picture."
        return ""

    def get_warning(self, verdict: str) -> str:
        changed = f"Its labels in {self.round.target} have changed since it was "
        if verdict == Item.Verdict.REJECTED:
            is_stuck = self.item.replaced is not None and self.has_target_changed
            return f"{changed}accepted, so rejecting leaves them as they are." * is_stuck
        since = "sent" if self.item.replaced is None else "accepted"
        return (f"{changed}{since}, and accepting replaces them. " * self.has_target_changed + self.item.note).strip()


def get_review_cases(round_: Round, asset_ids: Sequence[int]) -> list[ReviewCase]:
    befores, results = get_stored_labels(asset_ids, round_.target), get_stored_labels(asset_ids, round_.source)
    items = round_.items.filter(asset_id__in=asset_ids).select_related("asset").defer("prelabels").order_by("asset_id")
    return [
        ReviewCase(round_, item, befores.get(item.asset_id), results.get(item.asset_id) if item.has_result else None)
        for item in items
    ]


@transaction.atomic
def apply_decision(
    round_: Round, user: User | None, asset_ids: Sequence[int], decision: Decision, seen_token: str | None = None
) -> dict[str, str]:
    """Returns, by URI, why an item was left as it was. `seen` is the `token` of what the reviewer had in view."""
    locked = lock_round(round_.pk)
    statement = "SELECT FROM assets_asset WHERE id = ANY(%s::bigint[]) ORDER BY id FOR NO KEY UPDATE"
    execute(statement, [id_array(asset_ids)])
    skipped, decided, changes = {}, [], {}
    for case in get_review_cases(locked, asset_ids):
        item, is_new = case.item, case.item.verdict != decision.verdict
        reason = case.get_blocker(decision.verdict) or (
            case.get_warning(decision.verdict) * (is_new and not decision.force)
        )
        if is_new and item.verdict and not decision.overrules:
            reason = f"It has been {item.verdict} meanwhile."
        if seen_token not in (None, case.token):
            reason = "Its labels or its review have changed since this page was loaded. Reload it, and look again."
        if reason:
            skipped[item.asset.uri] = reason
            continue
        if is_new and (change := _merge(case) if decision.verdict == Item.Verdict.ACCEPTED else _undo_merge(case)):
            changes[item] = change
        item.verdict, item.reviewed_by, item.reviewed_at = decision.verdict, user, timezone.now()
        item.comment = item.comment if decision.comment is None else decision.comment.strip()
        decided.append(item)
    if changes:
        write_assets(round_.project, list(changes.values()))
        written = get_stored_labels((item.asset_id for item in changes), locked.target)
        for item in changes:
            item.target_digest = hash_labels(written.get(item.asset_id))
    save_items(decided, ["verdict", "comment", "reviewed_by_id", "reviewed_at", "replaced", "target_digest"])
    update_round_state(locked)
    return skipped


def _merge(case: ReviewCase) -> AssetChange:
    if case.item.replaced is None or case.has_target_changed:
        case.item.replaced = {"annotations": case.before}
    return AssetChange(case.item.asset.uri, labels={case.round.target: case.after})


def _undo_merge(case: ReviewCase) -> AssetChange | None:
    replaced, case.item.replaced = case.item.replaced, None
    if replaced is None or case.has_target_changed:
        return None
    if replaced["annotations"] is None:
        return AssetChange(case.item.asset.uri, drop=[case.round.target])
    return AssetChange(case.item.asset.uri, labels={case.round.target: without_ids(replaced["annotations"])})


def get_stored_labels(asset_ids: Iterable[int], source: str) -> dict[int, list[Annotation]]:
    """Without the assets that the source has not looked at."""
    rows = Labels.objects.filter(asset_id__in=list(asset_ids), source=source)
    return dict(rows.values_list("asset_id", "annotations"))


def hash_labels(annotations: list[Annotation] | None) -> str:
    """Of stored annotations, whose ids follow from their content."""
    return hash_content(annotations and [annotation["id"] for annotation in annotations])


def merge_result(
    schema: Schema, size: Size, before: list[Annotation], result: list[Annotation], target: str, round_number: int
) -> list[Annotation]:
    """The result replaces what the schema asked about. All else stays, and so does a shape that was left as it was."""
    after = []
    originals: dict[str, list[tuple[Annotation, Annotation]]] = defaultdict(list)
    for annotation in before:
        if not _is_replaced_by_round(schema, annotation):
            after.append(annotation)
        elif sent := convert_to_schema(schema, annotation, size):
            originals[_hash_shape(sent)].append((annotation, sent))
    for annotation in result:
        attributes = annotation["attributes"] | {ROUND_ATTRIBUTE: round_number}
        if same := originals[_hash_shape(annotation)]:
            # It may have more than the vendor saw: the polygon inside a box, or other attributes.
            annotation, sent = same.pop(0)
            unasked = {
                name: value for name, value in annotation["attributes"].items() if name not in sent["attributes"]
            }
            attributes = unasked | attributes
        after.append(annotation | {"source": target, "confidence": None, "attributes": attributes})
    return without_ids(after)


def diff_annotations(before: list[Annotation], after: list[Annotation]) -> tuple[set[int], set[int]]:
    """The places in each list of the annotations that the other lacks. Being confirmed by a round is no difference."""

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
    """Asking for polygons of cars replaces boxes of cars too, or each car would be there twice."""
    is_area_asked = any(schema.asks_for(kind, annotation["label"]) for kind in AREA_TYPES)
    return find_requested_type(schema, annotation) is not None or (annotation["type"] in AREA_TYPES and is_area_asked)


def _hash_shape(annotation: Annotation) -> str:
    geometry = annotation.get(GEOMETRY_KEY_BY_TYPE[annotation["type"]] or "")
    return hash_content([annotation["type"], annotation["label"], geometry, annotation.get("polygons")])
