"""X."""

from dataclasses import dataclass, field, replace

from django.db import transaction

from curation.assets.changes import MAX_ANNOTATIONS_PER_ASSET, AssetChange
from curation.assets.services import is_valid_id
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.formats.annotations import clean_annotation, get_bounds_warnings, normalize_label
from curation.formats.values import storable_text
from curation.labeling.links import build_task
from curation.labeling.models import Item, Round
from curation.labeling.prelabels import Size, restore_prelabels
from curation.labeling.progress import lock_round, save_items, update_round_state
from curation.labeling.schemas import Schema
from curation.labeling.vendor_session import VendorSession
from curation.labeling.vendors.base import TaskReport, TaskStatus
from curation.labeling.vendors.shapes import hash_content
from curation.labeling.vendors.transport import MALFORMED_RESPONSE_ERRORS, VendorError
from scenebox.errors import InvalidInput, NotFound, PermissionDenied, Unavailable
from scenebox.geometry import Annotation

State = Item.State
_TASKS_PER_BATCH, _MAX_UNAVAILABLE, _MAX_NOTES = 100, 3, 5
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
    report: TaskReport
    state: str
    note: str = ""
    result: list[Annotation] | None = None


@dataclass
class ResultImporter:
    """One pass over the vendor's listing. Each batch commits by itself, so results arrive as they are read."""

    session: VendorSession
    _listed_asset_ids: set[int] = field(default_factory=set)
    _duplicate_tasks: dict[str, int] = field(default_factory=dict)
    """Second tasks for the same image, by their id, as a request that arrived late can leave."""
    _unavailable: Unavailable | None = None
    _new_failures: int = 0
    """Results that failed before do not count, or a few of them would keep all later ones from being read."""

    def run(self) -> Unavailable | None:
        """Returns why some results are still to be fetched."""
        for reports in in_batches(self.session.connector.list_tasks(self.session.spec), _TASKS_PER_BATCH):
            self.session.lease.check()
            self._import_batch(reports)
        self._mark_unlisted()
        duplicates = (
            vendor_id for vendor_id, asset_id in self._duplicate_tasks.items() if asset_id in self._listed_asset_ids
        )
        for vendor_ids in in_batches(duplicates, _TASKS_PER_BATCH):
            self.session.connector.withdraw_tasks(self.session.spec, vendor_ids)
        return self._unavailable

    def _import_batch(self, reports: list[TaskReport]) -> None:
        ids = [int(report.asset_id) for report in reports if is_valid_id(report.asset_id)]
        items = self.session.round.items.filter(asset_id__in=ids, image__isnull=False, resent_in=None).defer("replaced")
        if self.session.round.state == Round.State.SENDING:  # The job that sends them may have more to add.
            items = items.exclude(state=State.WAITING)
        known = {str(item.asset_id): item for item in items}
        update: dict[int, _ItemUpdate] = {}
        for report in reports:
            item = known.get(report.asset_id)
            if item and self._is_current_task(item, report, update.get(item.pk)):
                self._listed_asset_ids.add(item.asset_id)
                if found := self._build_update(item, report):
                    update[item.pk] = found
        if update:
            self._save(update)

    def _is_current_task(self, item: Item, report: TaskReport, earlier: _ItemUpdate | None) -> bool:
        own_id, state = (earlier.report.vendor_id, earlier.state) if earlier else (item.vendor_id, item.state)
        if own_id in ("", report.vendor_id):
            return True
        if report.status == TaskStatus.FINISHED:
            return state not in Item.WITH_RESULT
        if state == State.DELETED:
            return report.status != TaskStatus.WITHDRAWN
        if report.status == TaskStatus.UNTOUCHED:
            self._duplicate_tasks[report.vendor_id] = item.asset_id
        return False

    def _build_update(self, item: Item, report: TaskReport) -> _ItemUpdate | None:
        is_same_task = item.vendor_id == report.vendor_id
        if report.read is None:
            state = _STATE_BY_STATUS[report.status]
            return None if is_same_task and item.state == state else _ItemUpdate(report, state, report.reason)
        if (is_same_task and item.revision == report.revision) or self._new_failures > _MAX_UNAVAILABLE:
            return None
        round_, task = self.session.round, build_task(self.session.round, item)
        try:
            size, returned = (task.width, task.height), report.read(task)
            result, notes = clean_result(round_.schema, size, item.prelabels or [], returned, round_.source)
        except (NotFound, PermissionDenied, VendorError) as error:
            self.session.lease.problem(item.asset.uri, note := f"{_FETCH_FAILED_NOTE} {error}")
            return None if item.has_result else _ItemUpdate(replace(report, revision=""), State.FAILED, note)
        except InvalidInput as error:
            return _ItemUpdate(report, State.FAILED, str(error))
        except Unavailable as error:
            self._unavailable = error
            self._new_failures += not item.note.startswith(_FETCH_FAILED_NOTE)
            round_.items.filter(pk=item.pk, state__in=Item.UNFINISHED).update(note=f"{_FETCH_FAILED_NOTE} {error}")
            return None
        except MALFORMED_RESPONSE_ERRORS as error:
            detail = self.session.connector.transport.redact(f"{type(error).__name__}: {error}")
            return _ItemUpdate(
                report, State.FAILED, f"Its labels are not in the form that the vendor documents. {detail}"
            )
        return _ItemUpdate(report, State.LABELLED if result else State.EMPTY, " ".join(notes[:_MAX_NOTES]), result)

    @transaction.atomic
    def _save(self, update: dict[int, _ItemUpdate]) -> None:
        round_ = lock_round(self.session.round.pk)
        # Read again: they may have been reviewed while the vendor was being asked.
        items = (
            round_.items.filter(pk__in=update, resent_in=None).select_related("asset").defer("prelabels", "replaced")
        )
        updated = [item for item in items if _should_apply(item, update[item.pk])]
        changes = [change for item in updated if (change := _apply_update(round_, item, update[item.pk]))]
        save_items(updated, _UPDATED_COLUMNS)
        if changes:
            write_assets(self.session.lease.project, changes)
        update_round_state(round_)

    @transaction.atomic
    def _mark_unlisted(self) -> None:
        """Pages shift when tasks are deleted during a listing, so it takes two listings to call one deleted."""
        round_ = lock_round(self.session.round.pk)
        tracked = round_.items.filter(state__in=[State.SENT, State.STARTED])
        rows = list(tracked.values_list("asset_id", "is_unlisted"))
        absent = [(asset_id, was_absent) for asset_id, was_absent in rows if asset_id not in self._listed_asset_ids]
        tracked.filter(is_unlisted=True).update(is_unlisted=False)
        for batch in in_batches(absent, 5_000):
            tracked.filter(asset_id__in=[id_ for id_, again in batch if again]).update(state=State.DELETED)
            tracked.filter(asset_id__in=[id_ for id_, again in batch if not again]).update(is_unlisted=True)
        update_round_state(round_)


def _should_apply(item: Item, update: _ItemUpdate) -> bool:
    """A result always counts. Other news undo no review or cancellation, and a deletion takes nothing back."""
    if update.report.status == TaskStatus.FINISHED:
        return True
    return not (item.verdict or item.state == State.CANCELLED or (item.has_result and update.state == State.DELETED))


def _apply_update(round_: Round, item: Item, update: _ItemUpdate) -> AssetChange | None:
    report, digest = update.report, "" if update.result is None else hash_content(update.result)
    item.vendor_id, item.vendor_url, item.revision = report.vendor_id, report.url, report.revision
    if (item.state, item.result_digest) == (update.state, digest):
        item.note = storable_text(update.note) if update.state == State.FAILED else item.note
        return None
    had_result, note = item.has_result, storable_text(update.note)
    if item.verdict:
        note = f"It was changed at the vendor after it had been {item.verdict}. {note}".strip()
    item.state, item.result_digest, item.note, item.verdict = update.state, digest, note, ""
    if update.result is not None:
        return AssetChange(item.asset.uri, labels={round_.source: update.result})
    return AssetChange(item.asset.uri, drop=[round_.source]) if had_result else None


def clean_result(
    schema: Schema, size: Size, prelabels: list[Annotation], returned: list[Annotation], source: str
) -> tuple[list[Annotation], list[str]]:
    """The annotations as they are stored, and a sentence for each oddity. Raises if the result cannot be trusted."""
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
    asked = schema.attributes if shape["type"] != "classification" else []
    values = {each.name: each.parse(shape["attributes"].get(each.name)) for each in asked}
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
