"""Finds, counts and saves a round's items, and keeps the round's state in step with them."""

from collections.abc import Iterable, Sequence

from django.db.models import Count, F, Q, QuerySet

from curation.accounts.models import Project
from curation.core.sql import execute, id_array, jsonb_text
from curation.labeling.models import OPEN, TO_RESEND, TO_REVIEW, Item, Round
from scenebox.errors import InvalidInput, NotFound

COUNTS = ("total", *Item.State.values, *Item.Verdict.values, "unfinished", "to_review", "to_resend")
ABANDONED_NOTE = "Its task was not withdrawn, and stays at the vendor."


def get_rounds(project: Project) -> QuerySet[Round]:
    return project.rounds.select_related("account", "job", "poll_job", "previous", "created_by")


def find_round(project: Project, number: int) -> Round:
    if found := get_rounds(project).filter(number=number).first():
        return found
    raise NotFound(f"The project has no labeling round {number}.")


def lock_round(round_id: int) -> Round:
    """Lock the round's row until the transaction ends, and return it freshly read."""
    return Round.objects.select_for_update(no_key=True).get(pk=round_id)


def save_items(items: Iterable[Item], columns: Sequence[str]) -> None:
    """Save these columns of the items in one statement. Django's `bulk_update` is too slow at building its own."""
    rows = [{column: getattr(item, column) for column in ("id", *columns)} for item in items]
    execute(
        f"""
        UPDATE labeling_item AS item SET {", ".join(f"{column} = new.{column}" for column in columns)}
        FROM jsonb_populate_recordset(NULL::labeling_item, %s::jsonb) AS new
        WHERE item.id = new.id AND item.id = ANY(%s::bigint[])
        """,
        [jsonb_text(rows), id_array(row["id"] for row in rows)],
    )


def update_round_state(locked: Round) -> None:
    """Mark a locked round as done if nothing is left to label or review, and reopen it otherwise."""
    if locked.state in (Round.State.OUT, Round.State.DONE):
        locked.state = Round.State.OUT if locked.items.filter(OPEN).exists() else Round.State.DONE
        locked.save(update_fields=["state"])


def release_unsent_rejects(round_: Round) -> None:
    """Return the rejects that this round cancelled or could not send to the previous round, which can resend them."""
    stranded = round_.items.filter(state__in=[Item.State.CANCELLED, Item.State.UNSENT]).values("asset_id")
    Item.objects.filter(round=round_.previous, resent_in=round_, asset_id__in=stranded).update(resent_in=None)


def count_items(rounds: Iterable[Round]) -> dict[int, dict[str, int]]:
    """Return all of `COUNTS` for each round, by its primary key, in one query."""
    counts_by_round = {round_.pk: dict.fromkeys(COUNTS, 0) for round_ in rounds}
    items = Item.objects.filter(round_id__in=counts_by_round)
    groups = items.values_list("round_id", "state", "verdict", F("resent_in_id")).annotate(Count("pk"))
    for round_id, state, verdict, resent_in, count in groups:
        counts = counts_by_round[round_id]
        counts["total"] += count
        counts[state] += count
        if verdict:
            counts[verdict] += count
        if state in Item.UNFINISHED:
            counts["unfinished"] += count
        if state in Item.RETURNED and not verdict:
            counts["to_review"] += count
        if verdict == Item.Verdict.REJECTED and resent_in is None:
            counts["to_resend"] += count
    return counts_by_round


def get_items(round_: Round, only: str = "") -> QuerySet[Item]:
    """Return the round's items, or only those that one of `COUNTS` counts."""
    items = round_.items.select_related("asset", "resent_in", "reviewed_by").defer("prelabels", "replaced")
    if only in Item.State.values:
        return items.filter(state=only)
    if only in Item.Verdict.values:
        return items.filter(verdict=only)
    if only == "unfinished":
        return items.filter(state__in=Item.UNFINISHED)
    if only in ("to_review", "to_resend"):
        return items.filter(TO_REVIEW if only == "to_review" else TO_RESEND)
    if only not in ("", "total"):
        raise InvalidInput(f"Items cannot be chosen by {only[:40]!r}. Choose from {', '.join(COUNTS[1:])}.")
    return items


def mark_cancelled(locked: Round, has_asked_vendor: bool) -> None:
    """Cancel a locked round. Of its unfinished items, those whose tasks may remain at the vendor are abandoned."""
    unfinished = locked.items.filter(state__in=Item.UNFINISHED)
    # The tasks of a batch that was being sent may exist, although their ids have not come back.
    at_vendor = ~Q(vendor_id="") if has_asked_vendor else Q(image__isnull=False)
    unfinished.filter(at_vendor).update(state=Item.State.ABANDONED, note=ABANDONED_NOTE)
    unfinished.update(state=Item.State.CANCELLED)
    release_unsent_rejects(locked)
    locked.state = Round.State.CANCELLED
    locked.save()


def reopen_abandoned(locked: Round) -> int:
    """Make a locked round's abandoned items unfinished again, so that they can be withdrawn. Return their number."""
    abandoned = locked.items.filter(state=Item.State.ABANDONED)
    unconfirmed = abandoned.filter(vendor_id="").update(state=Item.State.WAITING, note="")
    return unconfirmed + abandoned.update(state=Item.State.SENT, note="")
