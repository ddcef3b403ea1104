"""Starts rounds: from a set, or from the rejects of another."""

import itertools
from dataclasses import dataclass

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Max

from curation.accounts.models import Project
from curation.assets.catalogue import label_sources
from curation.core.sql import advisory_lock, execute, fetch_all, id_array
from curation.formats.annotations import clean_name, normalize_label
from curation.jobs.services import start_job
from curation.labeling.models import OPEN, TO_RESEND, Item, LabelSchema, Round, VendorAccount
from curation.labeling.progress import lock_round
from curation.labeling.sending import SEND
from curation.query.services import matching_ids
from curation.sets.lookup import find_set_or_version, members_query
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import Conflict, InvalidInput, NotFound, name_some

MAX_ITEMS = 100_000


@dataclass(frozen=True)
class Choice:
    """The assets that a round would take, and a sentence for each kind that it leaves out."""

    ids: list[int]
    warnings: list[str]


def choose_from_set(project: Project, set_id: str) -> tuple[str, Choice]:
    chosen = find_set_or_version(project, set_id)
    ids = matching_ids(project, members_query(chosen))
    if len(ids) > MAX_ITEMS:
        raise InvalidInput(f"A round takes at most {MAX_ITEMS:,} assets, and {chosen} has {len(ids):,}. Split it.")
    return str(chosen), _choose(project, ids.tolist())


def plan_round(
    set_id: str, account: VendorAccount, schema: LabelSchema, prelabels: str = "", target: str = GROUND_TRUTH
) -> tuple[Round, Choice]:
    """Raises for whatever would be refused, and saves nothing."""
    project = account.project
    account.kind.connector.check(schema.schema, bool(prelabels))
    sources = label_sources(project)
    if prelabels and prelabels not in sources:
        raise NotFound(f"The project has no label source {prelabels[:100]!r}. It has: {name_some(sources) or 'none'}.")
    target = target if target in sources else clean_name(normalize_label(target), "target label source")
    if project.rounds.filter(source=target).exists():
        raise InvalidInput(f"{target} holds a round's own results. Choose another target, such as {GROUND_TRUTH}.")
    reference, choice = choose_from_set(project, set_id)
    _check_not_empty(choice, f"The set {reference} is empty.")
    asked = {"schema_name": schema.name, "schema_content": schema.content, "prelabels": prelabels, "target": target}
    return Round(project=project, account=account, set_id=reference, **asked), choice


def send_set(
    user: User | None, set_id: str, account: VendorAccount, schema: LabelSchema, prelabels: str, target: str
) -> Round:
    round_, planned = plan_round(set_id, account, schema, prelabels, target)
    with transaction.atomic():
        _take_turn(account.project)
        choice = _choose(account.project, planned.ids)  # Another round may have taken some meanwhile.
        _start(round_, user, Choice(choice.ids, planned.warnings + choice.warnings))
    return round_


@transaction.atomic
def resend_rejects(previous: Round, user: User | None) -> Round:
    """Each goes out with its rejected result as pre-labels, and with the reviewer's comment."""
    _take_turn(previous.project)
    rejects = lock_round(previous.pk).items.filter(TO_RESEND)
    choice = _choose(previous.project, list(rejects.order_by("asset_id").values_list("asset_id", flat=True)))
    _check_not_empty(choice, f"{previous} has no rejects that have not been sent again.")
    same = ("project", "account", "set_id", "schema_name", "schema_content", "target")
    round_ = Round(previous=previous, prelabels=previous.source, **{name: getattr(previous, name) for name in same})
    try:
        round_.account.kind.connector.check(round_.schema, True)
    except InvalidInput:
        round_.prelabels = ""
    _start(round_, user, choice)
    execute(
        """
        WITH old AS (
            UPDATE labeling_item SET resent_in_id = %s WHERE round_id = %s AND asset_id = ANY(%s::bigint[]) RETURNING *
        )
        UPDATE labeling_item AS new
        SET brief = old.comment, prelabels = old.prelabels, target_digest = old.target_digest
        FROM old WHERE new.round_id = old.resent_in_id AND new.asset_id = old.asset_id
        """,
        [round_.pk, previous.pk, id_array(choice.ids)],
    )
    return round_


def set_links_revoked(round_: Round, revoked: bool) -> None:
    Round.objects.filter(pk=round_.pk).update(links_revoked=revoked)


def _take_turn(project: Project) -> None:
    """Or two rounds that start at once would both find an asset free."""
    advisory_lock(f"labeling project {project.pk}")


def _choose(project: Project, ids: list[int]) -> Choice:
    statement = "SELECT id FROM assets_asset WHERE id = ANY(%s::bigint[]) AND metadata #>> '{asset,type}' = 'image'"
    images = {asset_id for (asset_id,) in fetch_all(statement, [id_array(ids)])}
    held = Item.objects.filter(OPEN, round__project=project).exclude(round__state=Round.State.DONE)
    held = held.exclude(round__state=Round.State.CANCELLED, state__in=[Item.State.SKIPPED, Item.State.FAILED])
    out = {id_: number for id_, number in held.values_list("asset_id", "round__number").iterator() if id_ in images}
    warnings = []
    if out:
        numbers = sorted(set(out.values()))
        rounds = f"round{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:20]))}"
        warnings.append(f"{_left_out(len(out))}: already out, or waiting for review, in {rounds}.")
    if len(images) < len(ids):
        warnings.append(f"{_left_out(len(ids) - len(images))}: only images can be sent.")
    return Choice([id_ for id_ in ids if id_ in images and id_ not in out], warnings)


def _left_out(count: int) -> str:
    return "1 asset is left out" if count == 1 else f"{count:,} assets are left out"


def _check_not_empty(choice: Choice, reason: str) -> None:
    if not choice.ids:
        raise Conflict(f"There is nothing to send. {' '.join(choice.warnings) or reason}")


def _start(round_: Round, user: User | None, choice: Choice) -> None:
    _check_not_empty(choice, "")
    project = round_.project
    round_.number = (project.rounds.aggregate(last=Max("number"))["last"] or 0) + 1
    taken = {*label_sources(project), *project.rounds.values_list("target", flat=True), round_.target}
    names = (f"round-{round_.number}" + f"-{n}" * (n > 1) for n in itertools.count(1))
    round_.source = next(name for name in names if name not in taken)
    round_.created_by, round_.warnings = user, choice.warnings
    round_.save()
    execute(
        """
        INSERT INTO labeling_item (round_id, asset_id, batch)
        SELECT %s, id, (place - 1) / %s FROM unnest(%s::bigint[]) WITH ORDINALITY AS chosen (id, place)
        """,
        [round_.pk, round_.account.kind.connector.batch_size, id_array(choice.ids)],
    )
    title = f"Send labeling round {round_.number} to {round_.account}"
    round_.job = start_job(SEND, project, user, title, {"round": round_.pk}, f"send-round:{round_.pk}")
    round_.save()
