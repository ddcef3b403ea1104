"""The background jobs that send, poll, cancel and review a round."""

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
from curation.labeling.vendors.base import Checkpoint
from curation.labeling.vendors.transport import Postponed
from scenebox.errors import Conflict, SceneBoxError, Unavailable

_FIRST_POLL_DELAY = timedelta(seconds=30)
_MIN_REST_SECONDS = 3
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
    """Send the waiting items of one batch, in as many turns as that takes, and queue the next batch.

    The payload is the batch's number. Once the items are prepared, it also holds the connector's checkpoint.
    """
    with open_vendor_session(lease) as session:
        _check_sending(session.round)
        is_prepared = isinstance(lease.payload, dict)
        payload = lease.payload if is_prepared else {"batch": lease.payload, "saved": {}}
        waiting = session.round.items.filter(batch=payload["batch"], state=Item.State.WAITING).select_related("asset")
        if not is_prepared:
            _prepare_items(session, list(waiting.all()), payload)
        saved = Checkpoint(payload["saved"], lambda values: session.remember(payload | {"saved": values}))
        if items := list(waiting.all()):
            _send_items(session, payload["batch"], items, saved)
        with lease.finishing():
            lock_round(session.round.pk)
            note = f"{session.round.account.vendor_info.title} did not take the image."
            lease.progress(done=waiting.update(state=Item.State.UNSENT, note=note))
            _spawn_next_batch(lease, session.round, after=payload["batch"])


def _send_items(session: VendorSession, batch: int, items: list[Item], saved: Checkpoint) -> None:
    """Send the items, and store the tasks of those that arrive, even if the rest must wait for another turn."""
    unsent = {str(item.asset_id): item for item in items}
    sent: list[Item] = []

    def store_sent() -> None:
        if sent:
            with transaction.atomic():
                lock_round(session.round.pk)
                save_items(sent, ["state", "vendor_id", "vendor_url"])
                session.lease.progress(done=len(sent))
                session.lease.checkpoint({"batch": batch, "saved": saved.values})

    tasks = [build_task(session.round, item) for item in items]
    try:
        for report in session.connector.send_batch(session.spec, batch, tasks, saved):
            session.lease.check()
            if item := unsent.pop(report.asset_id, None):
                item.state, item.vendor_id, item.vendor_url = Item.State.SENT, report.vendor_id, report.url
                sent.append(item)
                session.connector.transport.has_progressed = True
    except (Postponed, SceneBoxError):
        store_sent()
        raise
    store_sent()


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
        raise Conflict(f"The links of {round_} are revoked, so no more of its images go to the vendor.")


def _spawn_next_batch(lease: Lease, round_: Round, after: int) -> None:
    waiting = round_.items.filter(state=Item.State.WAITING, batch__gt=after)
    if (batch := waiting.aggregate(first=Min("batch"))["first"]) is not None:
        lease.spawn(send_batch, [batch])


def _prepare_items(session: VendorSession, items: list[Item], next_payload: dict[str, Any]) -> None:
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
        session.lease.progress(done=sum(item.state == Item.State.UNSENT for item in items))
        session.lease.checkpoint(next_payload)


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
    calls_vendor=True,
    actions_template=_ACTIONS_TEMPLATE,
)


@job_step("poll_round")
def poll_round(lease: Lease) -> None:
    """Import the round's new results from the vendor."""
    row = Round.objects.filter(pk=lease.params["round"])
    with open_vendor_session(lease) as session:
        row.filter(poll_job=lease.job).update(is_poll_waiting=False)
        try:
            importer = ResultImporter(session)
            if session.round.place and (unavailable := importer.run()):
                importer.start_over()
                raise Unavailable(unavailable)
            row.update(polled_at=timezone.now())
        finally:
            # Resting twice as long as the poll took keeps a stream of webhooks from occupying a worker.
            rest = timedelta(seconds=max(_MIN_REST_SECONDS, 2 * lease.job.seconds))
            row.update(rests_until=timezone.now() + rest)


POLL = JobKind("poll_round", phases=(poll_round,), calls_vendor=True, actions_template=_ACTIONS_TEMPLATE)


@job_step("withdraw_tasks")
def withdraw_tasks(lease: Lease) -> None:
    """Import the finished results, withdraw the tasks that nobody has touched, and mark the round as cancelled.

    The payload is the importer's until that has finished, and then names the last task that was asked for.
    """
    with open_vendor_session(lease) as session:
        payload = lease.payload
        if not payload or "after" not in payload:
            payload = {"after": "", "unavailable": _import_last_results(session)}
        untouched = session.round.items.filter(state=Item.State.SENT)
        remaining = untouched.filter(vendor_id__gt=payload["after"]).order_by("vendor_id")
        items = list(remaining.values_list("vendor_id", "pk"))
        for group in map(dict, in_batches(items, session.connector.withdrawal_size)):
            try:
                kept = session.connector.withdraw_tasks(session.spec, list(group))
            except (Postponed, Unavailable):
                if session.connector.transport.has_progressed:
                    lease.checkpoint(payload)
                raise
            withdrawn = [pk for vendor_id, pk in group.items() if vendor_id not in kept]
            untouched.filter(pk__in=withdrawn).update(state=Item.State.CANCELLED, vendor_url="")
            payload["after"] = list(group)[-1]
            session.connector.transport.has_progressed = True
            lease.check()
        if payload["unavailable"]:
            raise Unavailable(payload["unavailable"])
        with lease.finishing():
            mark_cancelled(lock_round(session.round.pk), has_asked_vendor=True)


def _import_last_results(session: VendorSession) -> str:
    """Bring a round that is being cancelled up to date. If some results were unavailable, return why."""
    if not session.round.place:
        return ""
    if not session.lease.payload and session.round.items.filter(state=Item.State.WAITING).exists():
        session.connector.stop_sending(session.spec)
    return ResultImporter(session).run()


CANCEL = JobKind("cancel_round", phases=(withdraw_tasks,), calls_vendor=True, actions_template=_ACTIONS_TEMPLATE)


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
