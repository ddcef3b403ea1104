"""Brings a round's items in line with what the vendor says of them."""

from dataclasses import dataclass, field, replace

from django.db import transaction

from curation.assets.changes import AssetChange
from curation.assets.services import is_valid_id
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.formats.values import storable_text
from curation.labeling.at_vendor import Line
from curation.labeling.links import task_of
from curation.labeling.models import Item, Round
from curation.labeling.progress import lock_round, save_items, settle
from curation.labeling.results import checked_result
from curation.labeling.vendors.base import Report, Status
from curation.labeling.vendors.calls import UNEXPECTED_SHAPE, Refused
from curation.labeling.vendors.shapes import revision_of
from scenebox.errors import InvalidInput, NotFound, PermissionDenied, Unavailable
from scenebox.geometry import Annotation

State = Item.State
_BATCH, _MOST_UNAVAILABLE, _MOST_NOTES = 100, 3, 5
_UNFETCHED = "Its result could not be fetched, and the next check tries again."
_STATES = {
    Status.UNTOUCHED: State.SENT,
    Status.STARTED: State.STARTED,
    Status.SKIPPED: State.SKIPPED,
    Status.FAILED: State.FAILED,
    Status.WITHDRAWN: State.DELETED,
}
_WRITTEN = ["state", "vendor_id", "vendor_url", "revision", "result_digest", "note", "verdict"]


@dataclass(frozen=True)
class _News:
    report: Report
    state: str
    note: str = ""
    result: list[Annotation] | None = None


@dataclass
class TakingBack:
    """One pass over the vendor's listing. Each batch commits by itself, so results arrive as they are read."""

    line: Line
    _listed: set[int] = field(default_factory=set)
    _spare: dict[str, int] = field(default_factory=dict)
    """Second tasks for the same image, by their id, as a request that arrived late can leave."""
    _unavailable: Unavailable | None = None
    _new_failures: int = 0
    """Results that failed before do not count, or a few of them would keep all later ones from being read."""

    def run(self) -> Unavailable | None:
        """Returns why some results are still to be fetched."""
        for reports in in_batches(self.line.connector.reports(self.line.order), _BATCH):
            self.line.lease.check()
            self._take(reports)
        self._note_unlisted()
        spare = (vendor_id for vendor_id, asset_id in self._spare.items() if asset_id in self._listed)
        for vendor_ids in in_batches(spare, _BATCH):
            self.line.connector.withdraw(self.line.order, vendor_ids)
        return self._unavailable

    def _take(self, reports: list[Report]) -> None:
        ids = [int(report.asset_id) for report in reports if is_valid_id(report.asset_id)]
        items = self.line.round.items.filter(asset_id__in=ids, image__isnull=False, resent_in=None).defer("replaced")
        if self.line.round.state == Round.State.SENDING:  # The job that sends them may have more to add.
            items = items.exclude(state=State.WAITING)
        known = {str(item.asset_id): item for item in items}
        news: dict[int, _News] = {}
        for report in reports:
            item = known.get(report.asset_id)
            if item and self._is_its_task(item, report, news.get(item.pk)):
                self._listed.add(item.asset_id)
                if found := self._news_of(item, report):
                    news[item.pk] = found
        if news:
            self._save(news)

    def _is_its_task(self, item: Item, report: Report, earlier: _News | None) -> bool:
        own_id, state = (earlier.report.vendor_id, earlier.state) if earlier else (item.vendor_id, item.state)
        if own_id in ("", report.vendor_id):
            return True
        if report.status == Status.FINISHED:
            return state not in Item.WITH_RESULT
        if state == State.DELETED:
            return report.status != Status.WITHDRAWN
        if report.status == Status.UNTOUCHED:
            self._spare[report.vendor_id] = item.asset_id
        return False

    def _news_of(self, item: Item, report: Report) -> _News | None:
        is_same_task = item.vendor_id == report.vendor_id
        if report.read is None:
            state = _STATES[report.status]
            return None if is_same_task and item.state == state else _News(report, state, report.reason)
        if (is_same_task and item.revision == report.revision) or self._new_failures > _MOST_UNAVAILABLE:
            return None
        round_, task = self.line.round, task_of(self.line.round, item)
        try:
            size, returned = (task.width, task.height), report.read(task)
            result, notes = checked_result(round_.schema, size, item.prelabels or [], returned, round_.source)
        except (NotFound, PermissionDenied, Refused) as error:
            self.line.lease.problem(item.asset.uri, note := f"{_UNFETCHED} {error}")
            return None if item.has_result else _News(replace(report, revision=""), State.FAILED, note)
        except InvalidInput as error:
            return _News(report, State.FAILED, str(error))
        except Unavailable as error:
            self._unavailable = error
            self._new_failures += not item.note.startswith(_UNFETCHED)
            round_.items.filter(pk=item.pk, state__in=Item.UNFINISHED).update(note=f"{_UNFETCHED} {error}")
            return None
        except UNEXPECTED_SHAPE as error:
            detail = self.line.connector.calls.quoted(f"{type(error).__name__}: {error}")
            return _News(report, State.FAILED, f"Its labels are not in the form that the vendor documents. {detail}")
        return _News(report, State.LABELLED if result else State.EMPTY, " ".join(notes[:_MOST_NOTES]), result)

    @transaction.atomic
    def _save(self, news: dict[int, _News]) -> None:
        round_ = lock_round(self.line.round.pk)
        # Read again: they may have been reviewed while the vendor was being asked.
        items = round_.items.filter(pk__in=news, resent_in=None).select_related("asset").defer("prelabels", "replaced")
        taken = [item for item in items if _may_change(item, news[item.pk])]
        changes = [change for item in taken if (change := _apply(round_, item, news[item.pk]))]
        save_items(taken, _WRITTEN)
        if changes:
            write_assets(self.line.lease.project, changes)
        settle(round_)

    @transaction.atomic
    def _note_unlisted(self) -> None:
        """Pages shift when tasks are deleted during a listing, so it takes two listings to call one deleted."""
        round_ = lock_round(self.line.round.pk)
        tracked = round_.items.filter(state__in=[State.SENT, State.STARTED])
        rows = list(tracked.values_list("asset_id", "is_unlisted"))
        absent = [(asset_id, was_absent) for asset_id, was_absent in rows if asset_id not in self._listed]
        tracked.filter(is_unlisted=True).update(is_unlisted=False)
        for batch in in_batches(absent, 5_000):
            tracked.filter(asset_id__in=[id_ for id_, again in batch if again]).update(state=State.DELETED)
            tracked.filter(asset_id__in=[id_ for id_, again in batch if not again]).update(is_unlisted=True)
        settle(round_)


def _may_change(item: Item, news: _News) -> bool:
    """A result always counts. Other news undo no review or cancellation, and a deletion takes nothing back."""
    if news.report.status == Status.FINISHED:
        return True
    return not (item.verdict or item.state == State.CANCELLED or (item.has_result and news.state == State.DELETED))


def _apply(round_: Round, item: Item, news: _News) -> AssetChange | None:
    report, digest = news.report, "" if news.result is None else revision_of(news.result)
    item.vendor_id, item.vendor_url, item.revision = report.vendor_id, report.url, report.revision
    if (item.state, item.result_digest) == (news.state, digest):
        item.note = storable_text(news.note) if news.state == State.FAILED else item.note
        return None
    had_result, note = item.has_result, storable_text(news.note)
    if item.verdict:
        note = f"It was changed at the vendor after it had been {item.verdict}. {note}".strip()
    item.state, item.result_digest, item.note, item.verdict = news.state, digest, note, ""
    if news.result is not None:
        return AssetChange(item.asset.uri, labels={round_.source: news.result})
    return AssetChange(item.asset.uri, drop=[round_.source]) if had_result else None
