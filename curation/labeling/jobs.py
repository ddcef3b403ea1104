"""The background jobs that send, poll, cancel and review a round."""

import time
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Min
from django.utils import timezone

from curation.assets.changes import AssetChange
from curation.assets.probing import probe_assets
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.formats.images import MAX_DISPLAY_SIDE, get_display_format
from curation.jobs.lease import Lease, job_step
from curation.jobs.registry import JobKind
from curation.labeling.import_results import ResultImporter
from curation.labeling.links import build_task
from curation.labeling.models import Item, Round
from curation.labeling.prelabels import convert_to_schema
from curation.labeling.progress import (
    lock_round,
    mark_cancelled,
    release_unsent_rejects,
    save_items,
    update_round_state,
)
from curation.labeling.review import Decision, apply_decision, get_stored_labels, hash_labels
from curation.labeling.vendor_session import VendorSession, open_vendor_session
from scenebox.errors import Conflict

_FIRST_POLL_DELAY = timedelta(seconds=30)
_MIN_REST_SECONDS = 3
_TASKS_PER_WITHDRAWAL = 100
_REVIEWS_PER_CHUNK = 200
_ACTIONS_TEMPLATE = "labeling/results/round_link.html"


@job_step("open_round")
def open_round(lease: Lease) -> None:
    """Create the round's project at the vendor, and queue the first batch."""
    with open_vendor_session(lease) as session:
        _check_sending(session.round)
        place = session.round.place or session.connector.create_project(session.spec)
        Round.objects.filter(pk=session.round.pk).update(place=place, poll_due_at=timezone.now() + _FIRST_POLL_DELAY)
        items = session.round.items
        lease.progress(done=items.exclude(state=Item.State.WAITING).count(), total=items.count())
        _spawn_next_batch(lease, session.round, after=-1)


@job_step("send_batch")
def send_batch(lease: Lease) -> None:
    """Send the waiting items of one batch, and queue the next batch."""
    with open_vendor_session(lease) as session:
        _check_sending(session.round)
        items = list(session.round.items.filter(batch=lease.payload, state=Item.State.WAITING).select_related("asset"))
        _prepare_items(session, items)
        sendable = [item for item in items if item.state == Item.State.WAITING]
        tasks = [build_task(session.round, item) for item in sendable]
        sent = session.connector.send_batch(session.spec, lease.payload, tasks) if tasks else []
        reports = {report.asset_id: report for report in sent}
        for item in sendable:
            if report := reports.get(str(item.asset_id)):
                item.state = Item.State.SENT
                item.vendor_id = report.vendor_id
                item.vendor_url = report.url
            else:
                item.state = Item.State.UNSENT
                item.note = f"{session.round.account.vendor_info.title} did not take the image."
        with lease.finishing():
            lock_round(session.round.pk)
            save_items(sendable, ["state", "vendor_id", "vendor_url", "note"])
            lease.progress(done=len(items))
            _spawn_next_batch(lease, session.round, after=lease.payload)


@job_step("start_work")
def start_work(lease: Lease) -> None:
    """Tell the vendor that all batches are there, and report the items that could not be sent."""
    with open_vendor_session(lease) as session:
        _check_sending(session.round)
        if session.round.items.exclude(vendor_id="").exists():
            session.connector.start_labeling(session.spec)
        with lease.finishing():
            locked = lock_round(session.round.pk)
            locked.state = Round.State.OUT
            update_round_state(locked)
            release_unsent_rejects(locked)
            lease.add_problems(locked.items.filter(state=Item.State.UNSENT).values_list("asset__uri", "note"))


def _check_sending(round_: Round) -> None:
    if round_.state != Round.State.SENDING:
        raise Conflict(f"{round_} is {round_.state}, and nothing more of it is sent.")
    if round_.links_revoked:
        raise Conflict(f"The links of {round_} are revoked, so the vendor could not fetch the images.")


def _spawn_next_batch(lease: Lease, round_: Round, after: int) -> None:
    waiting = round_.items.filter(state=Item.State.WAITING, batch__gt=after)
    if (batch := waiting.aggregate(first=Min("batch"))["first"]) is not None:
        lease.spawn(send_batch, [batch])


def _prepare_items(session: VendorSession, items: list[Item]) -> None:
    """Store each item's image properties and pre-labels before the vendor is called, so that a retry sends the same.

    An item whose file is unusable is marked as unsent, so that nobody pays to have it labelled.
    """
    round_ = session.round
    # The version id says where a member of a tar or Parquet file lies.
    probes = {
        item.asset_id: AssetChange(item.asset.uri, item.asset.source_id, version_id=item.asset.version_id)
        for item in items
    }
    failures = probe_assets(session.lease.project, list(probes.values()))
    prelabels = get_stored_labels(probes, round_.prelabels)
    target_labels = get_stored_labels(probes, round_.target)
    for item in items:
        properties = probes[item.asset_id].properties
        item.note = str(failures.get(item.asset.uri) or _find_image_problem(item, properties))
        if item.note:
            item.state = Item.State.UNSENT
            continue
        if item.image:  # An earlier attempt has prepared it.
            continue
        item.image = {name: properties[name] for name in ("width", "height", "sha256")}
        item.image["suffix"] = get_display_format(properties)
        # A reject without a result keeps the pre-labels that were copied from its previous round.
        annotations = prelabels.get(item.asset_id, item.prelabels or [])
        size = properties["width"], properties["height"]
        converted = (convert_to_schema(round_.schema, annotation, size) for annotation in annotations)
        item.prelabels = [prelabel for prelabel in converted if prelabel]
        item.target_digest = item.target_digest or hash_labels(item.asset_id, target_labels.get(item.asset_id))
    with transaction.atomic():
        _check_sending(lock_round(round_.pk))
        save_items(items, ["state", "note", "image", "prelabels", "target_digest"])
        first_probed = [item for item in items if not item.note and "sha256" not in item.asset.properties]
        if first_probed:
            write_assets(session.lease.project, [probes[item.asset_id] for item in first_probed])


def _find_image_problem(item: Item, properties: dict[str, Any]) -> str:
    """Return why an image with these freshly read properties cannot be sent, or an empty string."""
    known = item.image or item.asset.properties
    if "sha256" in known and known["sha256"] != properties["sha256"]:
        return "The file has changed since it was indexed. Index its source again."
    if max(properties["width"], properties["height"]) > MAX_DISPLAY_SIDE:
        return f"The image is more than {MAX_DISPLAY_SIDE:,} pixels wide or high, which vendors do not take."
    return ""


SEND = JobKind(
    "send_round",
    phases=(open_round, start_work),
    spawned=(send_batch,),
    actions_template=_ACTIONS_TEMPLATE,
)


@job_step("poll_round")
def poll_round(lease: Lease) -> None:
    """Import the round's new results from the vendor."""
    row = Round.objects.filter(pk=lease.params["round"])
    with open_vendor_session(lease) as session:
        row.filter(poll_job=lease.job).update(is_poll_waiting=False)
        start = time.monotonic()
        try:
            unavailable = ResultImporter(session).run() if session.round.place else None
            if unavailable:
                raise unavailable
            row.update(polled_at=timezone.now())
        finally:
            # Resting twice as long as the poll took keeps a stream of webhooks from occupying a worker.
            rest = timedelta(seconds=max(_MIN_REST_SECONDS, 2 * (time.monotonic() - start)))
            row.update(rests_until=timezone.now() + rest)


POLL = JobKind("poll_round", phases=(poll_round,), actions_template=_ACTIONS_TEMPLATE)


@job_step("withdraw_tasks")
def withdraw_tasks(lease: Lease) -> None:
    """Import the finished results, withdraw the tasks that nobody has touched, and mark the round as cancelled."""
    with open_vendor_session(lease) as session:
        unavailable = ResultImporter(session).run() if session.round.place else None
        untouched = session.round.items.filter(state=Item.State.SENT)
        for vendor_ids in in_batches(list(untouched.values_list("vendor_id", flat=True)), _TASKS_PER_WITHDRAWAL):
            lease.check()
            withdrawn = set(vendor_ids) - session.connector.withdraw_tasks(session.spec, vendor_ids)
            untouched.filter(vendor_id__in=withdrawn).update(state=Item.State.CANCELLED, vendor_url="")
        if unavailable:
            raise unavailable
        with lease.finishing():
            mark_cancelled(lock_round(session.round.pk))


CANCEL = JobKind("cancel_round", phases=(withdraw_tasks,), actions_template=_ACTIONS_TEMPLATE)


@job_step("plan_review")
def plan_review(lease: Lease) -> None:
    ids = lease.bulk_input()
    lease.spawn(review_items, in_batches(ids, _REVIEWS_PER_CHUNK))
    lease.progress(total=len(ids))


@job_step("review_items")
def review_items(lease: Lease) -> None:
    round_ = lease.project.rounds.get(pk=lease.params["round"])
    with lease.finishing():
        skipped = apply_decision(round_, lease.job.created_by, lease.payload, Decision(**lease.params["decision"]))
        lease.add_problems(skipped.items())
        lease.count(updated=len(lease.payload) - len(skipped), unchanged=len(skipped))
        lease.progress(done=len(lease.payload))


REVIEW = JobKind(
    "review_round",
    phases=(plan_review,),
    spawned=(review_items,),
    retry_from_start=False,
    actions_template=_ACTIONS_TEMPLATE,
)
