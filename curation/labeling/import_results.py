"""Reads a round's tasks from the vendor, validates their results, and updates the round's items."""

from dataclasses import dataclass, field, replace
from typing import Any

from django.db import transaction

from curation.assets.changes import MAX_ANNOTATIONS_PER_ASSET, AssetChange
from curation.assets.services import is_valid_id
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.core.causes import caused_by, current_cause
from curation.formats.annotations import clean_annotation, get_bounds_warnings, normalize_label
from curation.formats.values import storable_text
from curation.labeling.links import build_task
from curation.labeling.models import Item, Round
from curation.labeling.prelabels import Size, restore_prelabels
from curation.labeling.progress import (
    ABANDONED_NOTE,
    lock_round,
    release_unsent_rejects,
    save_items,
    update_round_state,
)
from curation.labeling.schemas import Schema
from curation.labeling.vendor_session import VendorSession
from curation.labeling.vendors.base import TaskReport, TaskStatus
from curation.labeling.vendors.shapes import hash_content
from curation.labeling.vendors.transport import MALFORMED_RESPONSE_ERRORS, Postponed, VendorError
from scenebox.errors import InvalidInput, NotFound, PermissionDenied, Unavailable
from scenebox.geometry import Annotation

State = Item.State
_TASKS_PER_BATCH = 100
_IDS_PER_UPDATE = 5_000
_MAX_NEW_FAILURES = 3
_MAX_NOTES = 5
_MAX_RESTARTS = 3
_FETCH_FAILED_NOTE = "Its result could not be fetched, and the next check tries again."
_STATE_BY_STATUS = {
    TaskStatus.UNTOUCHED: State.SENT,
    TaskStatus.STARTED: State.STARTED,
    TaskStatus.SKIPPED: State.SKIPPED,
    TaskStatus.FAILED: State.FAILED,
    TaskStatus.WITHDRAWN: State.DELETED,
}
_UPDATED_COLUMNS = ["state", "vendor_id", "vendor_url", "revision", "result_digest", "note", "verdict"]


@dataclass(frozen=True)
class _ItemUpdate:
    """The state and result that an item should have according to the vendor's report."""

    report: TaskReport
    state: str
    note: str = ""
    result: list[Annotation] | None = None


@dataclass
class _Pass:
    """How far a pass over the vendor's tasks has come. It is the chunk's payload between turns."""

    cursor: Any = None
    done_at_cursor: list[str] = field(default_factory=list)
    """The ids of the tasks on the cursor's page that need not be looked at again."""
    listed_asset_ids: list[int] = field(default_factory=list)
    duplicate_tasks: dict[str, int] = field(default_factory=dict)
    """Maps the id of each extra task to its asset's id. A request that reaches the vendor late can create one."""
    unavailable: str = ""
    """Why a result could not be fetched."""
    new_failures: int = 0
    """Counts the results that first failed in this pass. If older failures counted, they would block the rest."""
    overlaps_sending: bool = False
    restarts: int = 0


class ResultImporter:
    """Makes one pass over the vendor's tasks, in as many turns as that takes.

    Each batch commits by itself, so results appear as they are read.
    """

    def __init__(self, session: VendorSession) -> None:
        self.session = session
        self._pass = _Pass(**session.lease.payload or {})
        self._pass.overlaps_sending |= session.round.state == Round.State.SENDING

    def run(self) -> str:
        """Import everything that can be read. If some results were unavailable, return why."""
        connector, done = self.session.connector, set(self._pass.done_at_cursor)
        listing = connector.list_tasks(self.session.spec, self._pass.cursor)
        try:
            for reports in in_batches((each for each in listing if each.vendor_id not in done), _TASKS_PER_BATCH):
                self.session.lease.check()
                self._import_batch(reports)
            self._withdraw_duplicates()
        except (Postponed, Unavailable) as interruption:
            if connector.transport.has_progressed:
                self.session.lease.checkpoint(vars(self._pass))
            if isinstance(interruption, Postponed):
                interruption.reason = self._pass.unavailable
            raise
        if not self._pass.overlaps_sending:  # Tasks that were created between two turns may not have been listed.
            self._mark_unlisted()
        return self._pass.unavailable

    def start_over(self) -> None:
        """Make the step's next attempt a whole pass. Each turn's progress forgives failures, so this has a limit."""
        if self.session.lease.payload and self._pass.restarts < _MAX_RESTARTS:
            self.session.remember(vars(_Pass(restarts=self._pass.restarts + 1)))

    def _import_batch(self, reports: list[TaskReport]) -> None:
        ids = [int(report.asset_id) for report in reports if is_valid_id(report.asset_id)]
        items = self.session.round.items.filter(asset_id__in=ids, image__isnull=False, resent_in=None).defer("replaced")
        if self.session.round.state == Round.State.SENDING:  # The sending job may still be adding their pre-labels.
            items = items.exclude(state=State.WAITING)
        known = {str(item.asset_id): item for item in items}
        updates: dict[int, _ItemUpdate] = {}
        try:
            for report in reports:
                item = known.get(report.asset_id)
                if item and self._is_current_task(item, report, updates.get(item.pk)):
                    if update := self._build_update(item, report):
                        updates[item.pk] = update
                    self._pass.listed_asset_ids.append(item.asset_id)
                self._move_past(report)
        finally:
            if updates:
                self._save(updates)

    def _move_past(self, report: TaskReport) -> None:
        if report.cursor != self._pass.cursor:
            self._pass.cursor, self._pass.done_at_cursor = report.cursor, []
        self._pass.done_at_cursor.append(report.vendor_id)
        self.session.connector.transport.has_progressed = True

    def _withdraw_duplicates(self) -> None:
        connector, listed = self.session.connector, set(self._pass.listed_asset_ids)
        duplicates = [vendor_id for vendor_id, asset_id in self._pass.duplicate_tasks.items() if asset_id in listed]
        for vendor_ids in in_batches(duplicates, connector.withdrawal_size):
            connector.withdraw_tasks(self.session.spec, vendor_ids)
            connector.transport.has_progressed = True
            for vendor_id in vendor_ids:
                del self._pass.duplicate_tasks[vendor_id]

    def _is_current_task(self, item: Item, report: TaskReport, earlier: _ItemUpdate | None) -> bool:
        """Return whether the item should follow this task, and remember the task if it is an untouched duplicate."""
        own_id = earlier.report.vendor_id if earlier else item.vendor_id
        state = earlier.state if earlier else item.state
        if own_id in ("", report.vendor_id):
            return True
        if report.status == TaskStatus.FINISHED:
            return state not in Item.WITH_RESULT
        if state == State.DELETED:
            return report.status != TaskStatus.WITHDRAWN
        if report.status == TaskStatus.UNTOUCHED:
            self._pass.duplicate_tasks[report.vendor_id] = item.asset_id
        return False

    def _build_update(self, item: Item, report: TaskReport) -> _ItemUpdate | None:
        """Fetch and validate the task's result if it is new. Return None if the item should stay as it is."""
        is_same_task = item.vendor_id == report.vendor_id
        if report.read is None:
            state = _STATE_BY_STATUS[report.status]
            return None if is_same_task and item.state == state else _ItemUpdate(report, state, report.reason)
        if (is_same_task and item.revision == report.revision) or self._pass.new_failures > _MAX_NEW_FAILURES:
            return None
        round_ = self.session.round
        task = build_task(self.session.round, item)
        try:
            size = (task.width, task.height)
            returned = report.read(task)
            if returned is None:
                started = _ItemUpdate(replace(report, status=TaskStatus.STARTED), State.STARTED)
                return None if item.has_result else started
            result, notes = clean_result(round_.schema, size, item.prelabels or [], returned, round_.source)
        except (NotFound, PermissionDenied, VendorError) as error:
            note = f"{_FETCH_FAILED_NOTE} {error}"
            self.session.lease.problem(item.asset.uri, note)
            # Without a revision, the next poll fetches the result again.
            return None if item.has_result else _ItemUpdate(replace(report, revision=""), State.FAILED, note)
        except InvalidInput as error:
            return _ItemUpdate(report, State.FAILED, str(error))
        except Unavailable as error:
            self._pass.unavailable = str(error)
            if not item.note.startswith(_FETCH_FAILED_NOTE):
                self._pass.new_failures += 1
            round_.items.filter(pk=item.pk, state__in=Item.UNFINISHED).update(note=f"{_FETCH_FAILED_NOTE} {error}")
            return None
        except MALFORMED_RESPONSE_ERRORS as error:
            detail = self.session.connector.transport.describe_malformed(error)
            return _ItemUpdate(
                report, State.FAILED, f"Its labels are not in the form that the vendor documents. {detail}"
            )
        return _ItemUpdate(report, State.LABELLED if result else State.EMPTY, " ".join(notes[:_MAX_NOTES]), result)

    @transaction.atomic
    def _save(self, updates: dict[int, _ItemUpdate]) -> None:
        round_ = lock_round(self.session.round.pk)
        # The items are read again, because they may have been reviewed during the calls to the vendor.
        items = round_.items.filter(pk__in=updates, resent_in=None).select_related("asset")
        updated = [item for item in items.defer("prelabels", "replaced") if _should_apply(item, updates[item.pk])]
        changes = []
        for item in updated:
            if change := _apply_update(round_, item, _adapt_to_cancelling(round_, item, updates[item.pk])):
                changes.append(change)
        save_items(updated, _UPDATED_COLUMNS)
        if changes:
            # The labels are the vendor's work, whoever asked for the poll.
            author = f"{round_.account.vendor_info.title} ({round_.account})"
            action = f"Receive results of labeling round {round_.number} from {author}"
            with caused_by(replace(current_cause(), author=author, action=action)):
                write_assets(self.session.lease.project, changes)
        if any(item.state == State.CANCELLED for item in updated):
            release_unsent_rejects(round_)
        update_round_state(round_)

    @transaction.atomic
    def _mark_unlisted(self) -> None:
        """Flag the items whose tasks were not listed, and mark those that were flagged before as deleted.

        One listing is not enough, because pages shift when a task is deleted while they are being read.
        """
        round_ = lock_round(self.session.round.pk)
        tracked = round_.items.filter(state__in=[State.SENT, State.STARTED, State.ABANDONED])
        listed = set(self._pass.listed_asset_ids)
        rows = list(tracked.values_list("asset_id", "is_unlisted"))
        absent = [(asset_id, was_absent) for asset_id, was_absent in rows if asset_id not in listed]
        tracked.filter(is_unlisted=True).update(is_unlisted=False)
        for batch in in_batches(absent, _IDS_PER_UPDATE):
            absent_twice = [asset_id for asset_id, was_absent in batch if was_absent]
            absent_once = [asset_id for asset_id, was_absent in batch if not was_absent]
            gone = tracked.filter(asset_id__in=absent_twice)
            if gone.filter(state=State.ABANDONED).update(state=State.CANCELLED, note="", vendor_url=""):
                release_unsent_rejects(round_)
            gone.update(state=State.DELETED)
            tracked.filter(asset_id__in=absent_once).update(is_unlisted=True)
        update_round_state(round_)


def _should_apply(item: Item, update: _ItemUpdate) -> bool:
    """Return whether the update counts. Only a finished task overrides a review or a cancellation."""
    if update.report.status == TaskStatus.FINISHED:
        return True
    if item.verdict or item.state == State.CANCELLED:
        return False
    # A result is kept even if its task is deleted later.
    return not (item.has_result and update.state == State.DELETED)


def _adapt_to_cancelling(round_: Round, item: Item, update: _ItemUpdate) -> _ItemUpdate:
    """Keep an unfinished task of a cancelled round abandoned, until it is finished or deleted at the vendor."""
    if round_.state == Round.State.CANCELLED and update.state in Item.UNFINISHED:
        return replace(update, state=State.ABANDONED, note=ABANDONED_NOTE)
    if item.state == State.ABANDONED and update.state == State.DELETED:
        return replace(update, state=State.CANCELLED)
    return update


def _apply_update(round_: Round, item: Item, update: _ItemUpdate) -> AssetChange | None:
    """Update the item in memory, and return the change that the round's label source needs, if any."""
    report = update.report
    digest = "" if update.result is None else hash_content(update.result)
    item.vendor_id = report.vendor_id
    item.vendor_url = report.url
    item.revision = report.revision
    if (item.state, item.result_digest) == (update.state, digest):
        if update.state == State.FAILED:
            item.note = storable_text(update.note)
        return None
    had_result = item.has_result
    note = storable_text(update.note)
    if item.verdict:
        note = f"It was changed at the vendor after it had been {item.verdict}. {note}".strip()
    item.state = update.state
    item.result_digest = digest
    item.note = note
    item.verdict = ""
    if update.result is not None:
        return AssetChange(item.asset.uri, labels={round_.source: update.result})
    return AssetChange(item.asset.uri, drop=[round_.source]) if had_result else None


def clean_result(
    schema: Schema, size: Size, prelabels: list[Annotation], returned: list[Annotation], source: str
) -> tuple[list[Annotation], list[str]]:
    """Return a result's annotations in their stored form, and a warning for each oddity.

    Vendors accept unknown classes and impossible coordinates silently, so these raise `InvalidInput` here.
    """
    if len(returned) > MAX_ANNOTATIONS_PER_ASSET:
        raise InvalidInput(f"It has more than {MAX_ANNOTATIONS_PER_ASSET:,} annotations.")
    notes: list[str] = []
    usable = []
    for raw in returned:
        shape = _parse_attributes(schema, raw | {"label": normalize_label(raw["label"])})
        cleaned = clean_annotation(shape, [])
        if not schema.asks_for(cleaned["type"], cleaned["label"]):
            raise InvalidInput(f"The schema does not ask for a {cleaned['type']} of the class {cleaned['label']!r}.")
        if _has_no_extent(cleaned):
            notes.append(f"A {cleaned['label']!r} {cleaned['type']} has no extent, and is left out.")
        elif _lies_outside(cleaned, size):
            raise InvalidInput(f"A {cleaned['label']!r} {cleaned['type']} lies outside the {size[0]}x{size[1]} image.")
        else:
            usable.append(shape | {"label": cleaned["label"]})
    annotations = [clean_annotation(shape, notes, source) for shape in restore_prelabels(prelabels, usable, notes)]
    return annotations, list(dict.fromkeys([*notes, *get_bounds_warnings(annotations, size)]))


def _parse_attributes(schema: Schema, shape: Annotation) -> Annotation:
    attributes = schema.get_attributes(shape["type"])
    values = {attribute.name: attribute.parse(shape["attributes"].get(attribute.name)) for attribute in attributes}
    return shape | {"attributes": {name: value for name, value in values.items() if value is not None}}


def _has_no_extent(shape: Annotation) -> bool:
    if shape["type"] == "polygon" and len(shape["polygons"][0]) < 3:
        return True
    if shape["type"] == "polyline":
        return max(shape["bbox"][2:]) <= 0
    return shape["type"] in ("box", "polygon", "mask") and min(shape["bbox"][2:]) <= 0


def _lies_outside(shape: Annotation, size: Size) -> bool:
    x, y, width, height = shape.get("bbox", (0, 0, 0, 0))
    return x > size[0] or y > size[1] or x + width < 0 or y + height < 0
