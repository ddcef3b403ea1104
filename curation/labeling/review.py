"""Accepting and rejecting results."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from curation.assets.changes import AssetChange
from curation.assets.services import check_asset_ids
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.core.sql import execute, id_array
from curation.formats.annotations import without_ids
from curation.formats.values import storable_text
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.labeling.merging import labels_digest, merged, stored_labels
from curation.labeling.models import TO_REVIEW, Item, Round
from curation.labeling.progress import lock_round, save_items, settle
from curation.labeling.vendors.shapes import revision_of
from scenebox.errors import InvalidInput, NotFound, name_some
from scenebox.geometry import Annotation

MAX_COMMENT_CHARACTERS = 2_000
_ITEMS_PER_CHUNK = 200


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
class Case:
    """An item, with what the target and the round's own source say of it now. None is for "has not looked"."""

    round: Round
    item: Item
    before: list[Annotation] | None
    result: list[Annotation] | None

    @property
    def after(self) -> list[Annotation]:
        size, round_ = (self.item.sent_image["width"], self.item.sent_image["height"]), self.round
        return merged(round_.schema, size, self.before or [], self.result or [], round_.target, round_.number)

    @property
    def token(self) -> str:
        """Changes with anything that a reviewer is shown."""
        item = self.item
        return revision_of([item.state, item.verdict, item.comment, *map(labels_digest, (self.before, self.result))])

    @property
    def has_target_changed(self) -> bool:
        return self.item.image is not None and labels_digest(self.before) != self.item.target_digest

    def obstacle(self, verdict: str) -> str:
        item = self.item
        if item.resent_in_id:
            return "It has been sent out again, and is reviewed in that round."
        if not item.may_be_rejected or (verdict == Item.Verdict.ACCEPTED and self.result is None):
            return f"It has no result: its state is “{item.get_state_display()}”."
        if verdict == Item.Verdict.ACCEPTED and item.asset.properties.get("sha256") != item.sent_image["sha256"]:
            return "The image has changed since it was sent, so the result is of another picture."
        return ""

    def warning(self, verdict: str) -> str:
        changed = f"Its labels in {self.round.target} have changed since it was "
        if verdict == Item.Verdict.REJECTED:
            is_stuck = self.item.replaced is not None and self.has_target_changed
            return f"{changed}accepted, so rejecting leaves them as they are." * is_stuck
        since = "sent" if self.item.replaced is None else "accepted"
        return (f"{changed}{since}, and accepting replaces them. " * self.has_target_changed + self.item.note).strip()


def cases_of(round_: Round, asset_ids: Sequence[int]) -> list[Case]:
    befores, results = stored_labels(asset_ids, round_.target), stored_labels(asset_ids, round_.source)
    items = round_.items.filter(asset_id__in=asset_ids).select_related("asset").defer("prelabels").order_by("asset_id")
    return [
        Case(round_, item, befores.get(item.asset_id), results.get(item.asset_id) if item.has_result else None)
        for item in items
    ]


@transaction.atomic
def review(
    round_: Round, user: User | None, asset_ids: Sequence[int], decision: Decision, seen: str | None = None
) -> dict[str, str]:
    """Returns, by URI, why an item was left as it was. `seen` is the `token` of what the reviewer had in view."""
    locked = lock_round(round_.pk)
    statement = "SELECT FROM assets_asset WHERE id = ANY(%s::bigint[]) ORDER BY id FOR NO KEY UPDATE"
    execute(statement, [id_array(asset_ids)])
    held_back, decided, changes = {}, [], {}
    for case in cases_of(locked, asset_ids):
        item, is_new = case.item, case.item.verdict != decision.verdict
        reason = case.obstacle(decision.verdict) or (case.warning(decision.verdict) * (is_new and not decision.force))
        if is_new and item.verdict and not decision.overrules:
            reason = f"It has been {item.verdict} meanwhile."
        if seen not in (None, case.token):
            reason = "Its labels or its review have changed since this page was loaded. Reload it, and look again."
        if reason:
            held_back[item.asset.uri] = reason
            continue
        if is_new and (change := _merge(case) if decision.verdict == Item.Verdict.ACCEPTED else _undo_merge(case)):
            changes[item] = change
        item.verdict, item.reviewed_by, item.reviewed_at = decision.verdict, user, timezone.now()
        item.comment = item.comment if decision.comment is None else decision.comment.strip()
        decided.append(item)
    if changes:
        write_assets(round_.project, list(changes.values()))
        written = stored_labels((item.asset_id for item in changes), locked.target)
        for item in changes:
            item.target_digest = labels_digest(written.get(item.asset_id))
    save_items(decided, ["verdict", "comment", "reviewed_by_id", "reviewed_at", "replaced", "target_digest"])
    settle(locked)
    return held_back


def _merge(case: Case) -> AssetChange:
    if case.item.replaced is None or case.has_target_changed:
        case.item.replaced = {"annotations": case.before}
    return AssetChange(case.item.asset.uri, labels={case.round.target: case.after})


def _undo_merge(case: Case) -> AssetChange | None:
    replaced, case.item.replaced = case.item.replaced, None
    if replaced is None or case.has_target_changed:
        return None
    if replaced["annotations"] is None:
        return AssetChange(case.item.asset.uri, drop=[case.round.target])
    return AssetChange(case.item.asset.uri, labels={case.round.target: without_ids(replaced["annotations"])})


def start_review(round_: Round, user: User | None, ids: Sequence[str] | None, decision: Decision) -> Job:
    """Without ids, it takes all that wait for review and can get this verdict."""
    if ids is None:
        decision = replace(decision, overrules=False)
        states = Item.WITH_RESULT if decision.verdict == Item.Verdict.ACCEPTED else Item.RETURNED
        chosen = set(round_.items.filter(TO_REVIEW, state__in=states).values_list("asset_id", flat=True))
    else:
        chosen = set(check_asset_ids(round_.project, ids))
        if strangers := chosen - set(round_.items.values_list("asset_id", flat=True)):
            raise NotFound(f"{round_} has no asset {name_some(list(map(str, sorted(strangers))))}.")
    verb = "Accept" if decision.verdict == Item.Verdict.ACCEPTED else "Reject"
    title, params = f"{verb} {len(chosen):,} of labeling round {round_.number}", {"round": round_.pk}
    return start_job(REVIEW, round_.project, user, title, params | {"decision": asdict(decision)}, bulk=sorted(chosen))


@job_step("plan_review")
def plan_review(lease: Lease) -> None:
    ids = lease.bulk_input()
    lease.spawn(review_items, in_batches(ids, _ITEMS_PER_CHUNK))
    lease.progress(total=len(ids))


@job_step("review_items")
def review_items(lease: Lease) -> None:
    round_ = lease.project.rounds.get(pk=lease.params["round"])
    with lease.finishing():
        held_back = review(round_, lease.job.created_by, lease.payload, Decision(**lease.params["decision"]))
        lease.add_problems(held_back.items())
        lease.count(updated=len(lease.payload) - len(held_back), unchanged=len(held_back))
        lease.progress(done=len(lease.payload))


REVIEW = JobKind(
    "review_round",
    phases=(plan_review,),
    spawned=(review_items,),
    retry_from_start=False,
    actions_template="labeling/results/round_link.html",
)
