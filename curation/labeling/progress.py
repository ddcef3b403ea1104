"""X."""

from collections import Counter
from collections.abc import Iterable, Sequence

from django.db.models import Count, F, QuerySet

from curation.accounts.models import Project
from curation.core.sql import execute, id_array, jsonb_text
from curation.labeling.models import OPEN, TO_RESEND, TO_REVIEW, Item, Round
from scenebox.errors import InvalidInput, NotFound

COUNTS = ("total", *Item.State.values, *Item.Verdict.values, "unfinished", "to_review", "to_resend")
_NOT_WITHDRAWN_NOTE = "Its task was not withdrawn, and stays at the vendor."


def get_rounds(project: Project) -> QuerySet[Round]:
    return project.rounds.select_related("account", "job", "poll_job", "previous", "created_by")


def find_round(project: Project, number: int) -> Round:
    if found := get_rounds(project).filter(number=number).first():
        return found
    raise NotFound(f"The project has no labeling round {number}.")


def lock_round(round_id: int) -> Round:
    return Round.objects.select_for_update(no_key=True).get(pk=round_id)


def save_items(items: Iterable[Item], columns: Sequence[str]) -> None:
    """`bulk_update` spends longer on building its statement than a vendor does on answering."""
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
    """A round is done when nothing is left to label or review. A result that changes opens it again."""
    if locked.state in (Round.State.OUT, Round.State.DONE):
        locked.state = Round.State.OUT if locked.items.filter(OPEN).exists() else Round.State.DONE
        locked.save(update_fields=["state"])


def release_unsent_rejects(round_: Round) -> None:
    """Those that this round will not bring back can be reviewed, and sent again, in the round that they came from."""
    stranded = round_.items.filter(state__in=[Item.State.CANCELLED, Item.State.UNSENT]).values("asset_id")
    Item.objects.filter(round=round_.previous, resent_in=round_, asset_id__in=stranded).update(resent_in=None)


def count_items(rounds: Iterable[Round]) -> dict[int, dict[str, int]]:
    """By the round's key, each of `COUNTS`."""
    counts = {each.pk: Counter(dict.fromkeys(COUNTS, 0)) for each in rounds}
    groups = Item.objects.filter(round_id__in=counts).values_list("round_id", "state", "verdict", F("resent_in_id"))
    for round_id, state, verdict, resent_in, count in groups.annotate(Count("pk")):
        names = ["total", state, verdict]
        names += ["unfinished"] * (state in Item.UNFINISHED) + ["to_review"] * (state in Item.RETURNED and not verdict)
        names += ["to_resend"] * (verdict == Item.Verdict.REJECTED and resent_in is None)
        counts[round_id].update(dict.fromkeys(filter(None, names), count))
    return {round_id: dict(each) for round_id, each in counts.items()}


def get_items(round_: Round, only: str = "") -> QuerySet[Item]:
    """`shown` is one of `COUNTS`."""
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


def mark_cancelled(locked: Round) -> None:
    unfinished = locked.items.filter(state__in=Item.UNFINISHED)
    unfinished.exclude(vendor_id="").update(note=_NOT_WITHDRAWN_NOTE)
    unfinished.update(state=Item.State.CANCELLED)
    release_unsent_rejects(locked)
    locked.state = Round.State.CANCELLED
    locked.save()
