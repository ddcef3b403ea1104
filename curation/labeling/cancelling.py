"""Ends a round early. What is finished is kept, and what nobody has touched is taken back from the vendor."""

from contextlib import suppress

from django.contrib.auth.models import User
from django.db import transaction

from curation.core.batching import in_batches
from curation.jobs.lease import Lease, job_step
from curation.jobs.registry import JobKind
from curation.jobs.services import cancel_job, start_job
from curation.labeling.at_vendor import line_to_vendor
from curation.labeling.models import Item, Round
from curation.labeling.progress import hand_back_rejects, lock_round
from curation.labeling.taking_back import TakingBack
from scenebox.errors import Conflict

_BATCH = 100
_STAYS = "Its task was not withdrawn, and stays at the vendor."


@transaction.atomic
def cancel_round(round_: Round, user: User | None, force: bool = False) -> Round:
    """Its links stop at once. With `force` the vendor is not called, for when it cannot be."""
    locked = lock_round(round_.pk)
    if locked.state == Round.State.DONE:
        raise Conflict(f"{locked} is done, and cannot be cancelled.")
    if locked.state == Round.State.CANCELLED:
        return locked
    if locked.job and (force or locked.state != Round.State.CANCELLING):
        with suppress(Conflict):
            cancel_job(locked.job)
    if force:
        locked.job = None
        _close(locked)
    else:
        title, key = f"Cancel labeling round {locked.number} at {locked.account}", f"cancel-round:{locked.pk}"
        locked.job = start_job(CANCEL, locked.project, user, title, {"round": locked.pk}, key)
        locked.state = Round.State.CANCELLING
        locked.save()
    return locked


@job_step("withdraw_tasks")
def withdraw_tasks(lease: Lease) -> None:
    with line_to_vendor(lease) as line:
        unavailable = TakingBack(line).run() if line.round.place else None
        untouched = line.round.items.filter(state=Item.State.SENT)
        for vendor_ids in in_batches(list(untouched.values_list("vendor_id", flat=True)), _BATCH):
            lease.check()
            withdrawn = set(vendor_ids) - line.connector.withdraw(line.order, vendor_ids)
            untouched.filter(vendor_id__in=withdrawn).update(state=Item.State.CANCELLED, vendor_url="")
        if unavailable:
            raise unavailable
        with lease.finishing():
            _close(lock_round(line.round.pk))


def _close(locked: Round) -> None:
    unfinished = locked.items.filter(state__in=Item.UNFINISHED)
    unfinished.exclude(vendor_id="").update(note=_STAYS)
    unfinished.update(state=Item.State.CANCELLED)
    hand_back_rejects(locked)
    locked.state = Round.State.CANCELLED
    locked.save()


CANCEL = JobKind("cancel_round", phases=(withdraw_tasks,), actions_template="labeling/results/round_link.html")
