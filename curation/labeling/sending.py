"""The job that sends a round, a batch at a time."""

from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Min
from django.utils import timezone

from curation.assets.changes import AssetChange
from curation.assets.probing import probe_assets
from curation.assets.writes import write_assets
from curation.formats.images import MAX_DISPLAY_SIDE, get_display_format
from curation.jobs.lease import Lease, job_step
from curation.jobs.registry import JobKind
from curation.labeling.at_vendor import Line, line_to_vendor
from curation.labeling.links import task_of
from curation.labeling.merging import labels_digest, stored_labels
from curation.labeling.models import Item, Round
from curation.labeling.prelabels import as_asked
from curation.labeling.progress import hand_back_rejects, lock_round, save_items, settle
from scenebox.errors import Conflict

_FIRST_POLL = timedelta(seconds=30)


@job_step("open_round")
def open_round(lease: Lease) -> None:
    with line_to_vendor(lease) as line:
        _check_sending(line.round)
        place = line.round.place or line.connector.open(line.order)
        Round.objects.filter(pk=line.round.pk).update(place=place, poll_due_at=timezone.now() + _FIRST_POLL)
        items = line.round.items
        lease.progress(done=items.exclude(state=Item.State.WAITING).count(), total=items.count())
        _spawn_next(lease, line.round, after=-1)


@job_step("send_batch")
def send_batch(lease: Lease) -> None:
    with line_to_vendor(lease) as line:
        _check_sending(line.round)
        items = list(line.round.items.filter(batch=lease.payload, state=Item.State.WAITING).select_related("asset"))
        _prepare(line, items)
        sendable = [item for item in items if item.state == Item.State.WAITING]
        tasks = [task_of(line.round, item) for item in sendable]
        reports = (
            {each.asset_id: each for each in line.connector.send(line.order, lease.payload, tasks)} if tasks else {}
        )
        for item in sendable:
            if report := reports.get(str(item.asset_id)):
                item.state, item.vendor_id, item.vendor_url = Item.State.SENT, report.vendor_id, report.url
            else:
                item.state, item.note = Item.State.UNSENT, f"{line.round.account.kind.title} did not take the image."
        with lease.finishing():
            lock_round(line.round.pk)
            save_items(sendable, ["state", "vendor_id", "vendor_url", "note"])
            lease.progress(done=len(items))
            _spawn_next(lease, line.round, after=lease.payload)


@job_step("start_work")
def start_work(lease: Lease) -> None:
    with line_to_vendor(lease) as line:
        _check_sending(line.round)
        if line.round.items.exclude(vendor_id="").exists():
            line.connector.start(line.order)
        with lease.finishing():
            locked = lock_round(line.round.pk)
            locked.state = Round.State.OUT
            settle(locked)
            hand_back_rejects(locked)
            lease.add_problems(locked.items.filter(state=Item.State.UNSENT).values_list("asset__uri", "note"))


def _check_sending(round_: Round) -> None:
    if round_.state != Round.State.SENDING:
        raise Conflict(f"{round_} is {round_.state}, and nothing more of it is sent.")
    if round_.links_revoked:
        raise Conflict(f"The links of {round_} are revoked, so the vendor could not fetch the images.")


def _spawn_next(lease: Lease, round_: Round, after: int) -> None:
    waiting = round_.items.filter(state=Item.State.WAITING, batch__gt=after)
    if (batch := waiting.aggregate(first=Min("batch"))["first"]) is not None:
        lease.spawn(send_batch, [batch])


def _prepare(line: Line, items: list[Item]) -> None:
    """Fixes what is sent before the vendor is called, so that a retry sends the same. Nobody pays for a broken file."""
    probes = {item.asset_id: AssetChange(item.asset.uri, item.asset.source_id) for item in items}
    failures = probe_assets(line.lease.project, list(probes.values()))
    prelabels, targets = stored_labels(probes, line.round.prelabels), stored_labels(probes, line.round.target)
    for item in items:
        facts = probes[item.asset_id].facts
        item.note = str(failures.get(item.asset.uri) or _why_unfit(item, facts))
        if item.note:
            item.state = Item.State.UNSENT
        if item.note or item.image:
            continue
        item.image = {name: facts[name] for name in ("width", "height", "sha256")} | {
            "suffix": get_display_format(facts)
        }
        # A reject that has no result goes out with the pre-labels, and the knowledge of the target, that it had.
        offered = prelabels.get(item.asset_id, item.prelabels or [])
        asked = (as_asked(line.round.schema, each, (facts["width"], facts["height"])) for each in offered)
        item.prelabels = list(filter(None, asked))
        item.target_digest = item.target_digest or labels_digest(targets.get(item.asset_id))
    with transaction.atomic():
        _check_sending(lock_round(line.round.pk))
        save_items(items, ["state", "note", "image", "prelabels", "target_digest"])
        if unprobed := [
            probes[item.asset_id] for item in items if not item.note and "sha256" not in item.asset.properties
        ]:
            write_assets(line.lease.project, unprobed)


def _why_unfit(item: Item, facts: dict[str, Any]) -> str:
    if (item.image or item.asset.properties).get("sha256", facts["sha256"]) != facts["sha256"]:
        return "The file has changed since it was indexed. Index its source again."
    if max(facts["width"], facts["height"]) > MAX_DISPLAY_SIDE:
        return f"The image is more than {MAX_DISPLAY_SIDE:,} pixels wide or high, which vendors do not take."
    return ""


SEND = JobKind(
    "send_round",
    phases=(open_round, start_work),
    spawned=(send_batch,),
    actions_template="labeling/results/round_link.html",
)
