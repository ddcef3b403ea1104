"""X."""

import ipaddress
import itertools
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from typing import TypeVar
from urllib.parse import urlsplit

from django.contrib.auth.models import User
from django.db import IntegrityError, transaction
from django.db.models import Max, Q, QuerySet
from django.utils import timezone

from curation.accounts.encryption import decrypt, encrypt
from curation.accounts.models import Project
from curation.assets.catalogue import label_sources
from curation.assets.services import check_asset_ids
from curation.core.sql import advisory_lock, execute, fetch_all, id_array
from curation.formats.annotations import clean_name, normalize_label
from curation.formats.values import storable_text
from curation.jobs.models import Job
from curation.jobs.services import cancel_job, start_job
from curation.labeling.jobs import CANCEL, POLL, REVIEW, SEND
from curation.labeling.models import OPEN, TO_RESEND, TO_REVIEW, Item, LabelSchema, Round, VendorAccount
from curation.labeling.progress import lock_round, mark_cancelled
from curation.labeling.review import Decision
from curation.labeling.schemas import Schema
from curation.labeling.vendor_session import open_connector
from curation.labeling.vendors import VENDORS
from curation.query.services import matching_ids
from curation.sets.lookup import find_set_or_version, members_query
from curation.storage.credentials import MAX_SECRET_CHARACTERS, PASTED_WHITESPACE, clean_header_value, clean_url
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import Conflict, InvalidInput, NotFound, name_some

Named = TypeVar("Named", LabelSchema, VendorAccount)
_MAX_NAME_CHARACTERS = 100
MAX_ITEMS = 100_000
_POLL_INTERVAL, _POLL_JOB_RETENTION = timedelta(minutes=5), timedelta(minutes=10)


def find_account(project: Project, name: str) -> VendorAccount:
    return _find_by_name(project.vendor_accounts.all(), name, "vendor account")


def clean_account(account: VendorAccount, secret: str, webhook_secret: str, own_url: str) -> None:
    """Completes a new or edited account, without saving it. An empty secret leaves the stored one."""
    if account.vendor not in VENDORS:
        raise InvalidInput(f"The vendor must be one of {', '.join(VENDORS)}.")
    account.name = clean_display_name(account.name, "account")
    account.url = clean_url(
        account.url.strip(PASTED_WHITESPACE) or account.vendor_info.hosted_url, f"{account.vendor_info.title}'s URL"
    )
    account.public_url = clean_url(account.public_url.strip(PASTED_WHITESPACE) or own_url, "SceneBox's URL")
    account.organization = clean_header_value(account.organization, "organization", 100)
    secret = clean_header_value(secret, "key", MAX_SECRET_CHARACTERS)
    webhook_secret = clean_header_value(webhook_secret, "webhook secret", MAX_SECRET_CHARACTERS)
    stored = VendorAccount.objects.filter(pk=account.pk).first()
    if stored and stored.vendor != account.vendor:
        raise InvalidInput("An account's vendor cannot change. Add another account.")
    if stored and (stored.url, stored.organization) != (account.url, account.organization) and _has_open_rounds(stored):
        raise Conflict(
            "The account has rounds out, whose tasks are not at another URL or organization. Add an account."
        )
    if not secret and (stored is None or stored.url != account.url):  # Or the stored key would go to another host.
        raise InvalidInput("Give the account's API key. It is needed again whenever the URL changes.")
    if account.project.vendor_accounts.filter(name=account.name).exclude(pk=account.pk).exists():
        raise _build_name_conflict(account)
    if (
        secret
        and not account.vendor_info.issues_webhook_secret
        and not webhook_secret
        and not _has_webhook_secret(account)
    ):
        webhook_secret = secrets.token_hex(24)
    account.encrypted_secret = encrypt(secret) or account.encrypted_secret
    account.encrypted_webhook_secret = encrypt(webhook_secret) or account.encrypted_webhook_secret


def save_account(account: VendorAccount, secret: str, webhook_secret: str, own_url: str) -> VendorAccount:
    clean_account(account, secret, webhook_secret, own_url)
    try:
        with transaction.atomic():
            account.save()
    except IntegrityError:
        raise _build_name_conflict(account) from None
    return account


def delete_account(account: VendorAccount) -> None:
    if account.rounds.exists():
        raise Conflict(f"The account “{account}” has rounds, and stays as their record. Revoke its key at the vendor.")
    account.delete()


def check_account(account: VendorAccount) -> str:
    """Calls the vendor, and changes nothing there."""
    with open_connector(account, in_background=False) as connector:
        message = (
            f"Connected to {account.vendor_info.title}: {connector.transport.redact(connector.check_credentials())}."
        )
    if _is_loopback(account.public_url) and not _is_loopback(account.url):
        message += f" But it cannot fetch images from {account.public_url}: give the account SceneBox's public URL."
    return message


def _has_open_rounds(account: VendorAccount) -> bool:
    return account.rounds.exclude(place={}).exclude(state__in=[Round.State.DONE, Round.State.CANCELLED]).exists()


def _has_webhook_secret(account: VendorAccount) -> bool:
    try:
        return bool(decrypt(account.encrypted_webhook_secret))
    except Conflict:
        return False


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback or ipaddress.ip_address(host).is_unspecified
    except ValueError:
        return host == "localhost"


def _build_name_conflict(account: VendorAccount) -> Conflict:
    return Conflict(f"The project has a vendor account named “{account}” already.")


def clean_display_name(name: str, noun: str) -> str:
    name = normalize_label(name)
    if (
        not name
        or len(name) > _MAX_NAME_CHARACTERS
        or "/" in name
        or storable_text(name) != name
        or not name.strip(".")
    ):
        raise InvalidInput(f"Name the {noun} with up to {_MAX_NAME_CHARACTERS} characters, and no slash.")
    return name


def _find_by_name(rows: QuerySet[Named], name: str, noun: str) -> Named:
    if found := rows.filter(name=storable_text(normalize_label(name))).first():
        return found
    known = name_some(list(rows.order_by("name").values_list("name", flat=True)[:100])) or "none"
    raise NotFound(f"The project has no {noun} {name[:_MAX_NAME_CHARACTERS]!r}. It has: {known}.")


def find_schema(project: Project, name: str) -> LabelSchema:
    return _find_by_name(project.label_schemas.all(), name, "label schema")


def save_schema(project: Project, name: str, schema: Schema) -> LabelSchema:
    """Replaces one of that name. Rounds keep the schema that they were sent with."""
    name = clean_display_name(name, "schema")
    return project.label_schemas.update_or_create(name=name, defaults={"content": schema.as_json()})[0]


@dataclass(frozen=True)
class AssetSelection:
    """The assets that a round would take, and a sentence for each kind that it leaves out."""

    ids: list[int]
    warnings: list[str]


def select_assets(project: Project, set_id: str) -> tuple[str, AssetSelection]:
    chosen = find_set_or_version(project, set_id)
    ids = matching_ids(project, members_query(chosen))
    if len(ids) > MAX_ITEMS:
        raise InvalidInput(f"A round takes at most {MAX_ITEMS:,} assets, and {chosen} has {len(ids):,}. Split it.")
    return str(chosen), _select_sendable(project, ids.tolist())


def plan_round(
    set_id: str, account: VendorAccount, schema: LabelSchema, prelabels: str = "", target: str = GROUND_TRUTH
) -> tuple[Round, AssetSelection]:
    """Raises for whatever would be refused, and saves nothing."""
    project = account.project
    account.vendor_info.connector.check_schema(schema.schema, bool(prelabels))
    sources = label_sources(project)
    if prelabels and prelabels not in sources:
        raise NotFound(f"The project has no label source {prelabels[:100]!r}. It has: {name_some(sources) or 'none'}.")
    target = target if target in sources else clean_name(normalize_label(target), "target label source")
    if project.rounds.filter(source=target).exists():
        raise InvalidInput(f"{target} holds a round's own results. Choose another target, such as {GROUND_TRUTH}.")
    reference, selection = select_assets(project, set_id)
    _check_not_empty(selection, f"The set {reference} is empty.")
    asked = {"schema_name": schema.name, "schema_content": schema.content, "prelabels": prelabels, "target": target}
    return Round(project=project, account=account, set_id=reference, **asked), selection


def send_set(
    user: User | None, set_id: str, account: VendorAccount, schema: LabelSchema, prelabels: str, target: str
) -> Round:
    round_, planned = plan_round(set_id, account, schema, prelabels, target)
    with transaction.atomic():
        _lock_rounds(account.project)
        selection = _select_sendable(account.project, planned.ids)  # Another round may have taken some meanwhile.
        _start_round(round_, user, AssetSelection(selection.ids, planned.warnings + selection.warnings))
    return round_


@transaction.atomic
def resend_rejects(previous: Round, user: User | None) -> Round:
    """Each goes out with its rejected result as pre-labels, and with the reviewer's comment."""
    _lock_rounds(previous.project)
    rejects = lock_round(previous.pk).items.filter(TO_RESEND)
    selection = _select_sendable(
        previous.project, list(rejects.order_by("asset_id").values_list("asset_id", flat=True))
    )
    _check_not_empty(selection, f"{previous} has no rejects that have not been sent again.")
    same = ("project", "account", "set_id", "schema_name", "schema_content", "target")
    round_ = Round(previous=previous, prelabels=previous.source, **{name: getattr(previous, name) for name in same})
    try:
        round_.account.vendor_info.connector.check_schema(round_.schema, True)
    except InvalidInput:
        round_.prelabels = ""
    _start_round(round_, user, selection)
    execute(
        """
        WITH old AS (
            UPDATE labeling_item SET resent_in_id = %s WHERE round_id = %s AND asset_id = ANY(%s::bigint[]) RETURNING *
        )
        UPDATE labeling_item AS new
        SET brief = old.comment, prelabels = old.prelabels, target_digest = old.target_digest
        FROM old WHERE new.round_id = old.resent_in_id AND new.asset_id = old.asset_id
        """,
        [round_.pk, previous.pk, id_array(selection.ids)],
    )
    return round_


def set_links_revoked(round_: Round, revoked: bool) -> None:
    Round.objects.filter(pk=round_.pk).update(links_revoked=revoked)


def _lock_rounds(project: Project) -> None:
    """Or two rounds that start at once would both find an asset free."""
    advisory_lock(f"labeling project {project.pk}")


def _select_sendable(project: Project, ids: list[int]) -> AssetSelection:
    statement = "SELECT id FROM assets_asset WHERE id = ANY(%s::bigint[]) AND metadata #>> '{asset,type}' = 'image'"
    images = {asset_id for (asset_id,) in fetch_all(statement, [id_array(ids)])}
    held = Item.objects.filter(OPEN, round__project=project).exclude(round__state=Round.State.DONE)
    held = held.exclude(round__state=Round.State.CANCELLED, state__in=[Item.State.SKIPPED, Item.State.FAILED])
    out = {id_: number for id_, number in held.values_list("asset_id", "round__number").iterator() if id_ in images}
    warnings = []
    if out:
        numbers = sorted(set(out.values()))
        rounds = f"round{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:20]))}"
        warnings.append(f"{_describe_left_out(len(out))}: already out, or waiting for review, in {rounds}.")
    if len(images) < len(ids):
        warnings.append(f"{_describe_left_out(len(ids) - len(images))}: only images can be sent.")
    return AssetSelection([id_ for id_ in ids if id_ in images and id_ not in out], warnings)


def _describe_left_out(count: int) -> str:
    return "1 asset is left out" if count == 1 else f"{count:,} assets are left out"


def _check_not_empty(selection: AssetSelection, reason: str) -> None:
    if not selection.ids:
        raise Conflict(f"There is nothing to send. {' '.join(selection.warnings) or reason}")


def _start_round(round_: Round, user: User | None, selection: AssetSelection) -> None:
    _check_not_empty(selection, "")
    project = round_.project
    round_.number = (project.rounds.aggregate(last=Max("number"))["last"] or 0) + 1
    taken = {*label_sources(project), *project.rounds.values_list("target", flat=True), round_.target}
    names = (f"round-{round_.number}" + f"-{n}" * (n > 1) for n in itertools.count(1))
    round_.source = next(name for name in names if name not in taken)
    round_.created_by, round_.warnings = user, selection.warnings
    round_.save()
    execute(
        """
        INSERT INTO labeling_item (round_id, asset_id, batch)
        SELECT %s, id, (place - 1) / %s FROM unnest(%s::bigint[]) WITH ORDINALITY AS chosen (id, place)
        """,
        [round_.pk, round_.account.vendor_info.connector.batch_size, id_array(selection.ids)],
    )
    title = f"Send labeling round {round_.number} to {round_.account}"
    round_.job = start_job(SEND, project, user, title, {"round": round_.pk}, f"send-round:{round_.pk}")
    round_.save()


@transaction.atomic
def request_poll(round_: Round, user: User | None) -> Job:
    """The job sees all that was finished before this call."""
    locked, now = lock_round(round_.pk), timezone.now()
    if locked.is_poll_waiting and locked.poll_job and locked.poll_job.is_active:
        if user:  # Somebody waits for it now, so it must outlast the next one.
            Job.objects.filter(pk=locked.poll_job.pk, created_by=None).update(created_by=user)
        return locked.poll_job
    earlier = locked.project.jobs.filter(kind=POLL.name, params__round=locked.pk).exclude(state__in=Job.ACTIVE)
    earlier.filter(Q(created_by=None) | Q(finished_at__lt=now - _POLL_JOB_RETENTION)).delete()
    title = f"Check labeling round {locked.number} at {locked.account}"
    job = locked.poll_job = start_job(POLL, locked.project, user, title, {"round": locked.pk})
    locked.is_poll_waiting, locked.poll_due_at = True, now + _POLL_INTERVAL
    locked.save()
    return job


@transaction.atomic
def start_due_polls() -> None:
    now = timezone.now()
    due = Round.objects.filter(state__in=Round.UNDER_WAY, poll_due_at__lte=now).exclude(rests_until__gt=now)
    idle = due.exclude(poll_job__state__in=Job.ACTIVE)
    for round_ in idle.select_for_update(of=["self"], no_key=True, skip_locked=True):
        request_poll(round_, None)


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
        mark_cancelled(locked)
    else:
        title, key = f"Cancel labeling round {locked.number} at {locked.account}", f"cancel-round:{locked.pk}"
        locked.job = start_job(CANCEL, locked.project, user, title, {"round": locked.pk}, key)
        locked.state = Round.State.CANCELLING
        locked.save()
    return locked


def start_review(round_: Round, user: User | None, ids: Sequence[str] | None, decision: Decision) -> Job:
    """Without ids, it takes all that wait for review and can get this verdict."""
    if ids is None:
        decision = replace(decision, overrules=False)
        states = Item.WITH_RESULT if decision.verdict == Item.Verdict.ACCEPTED else Item.RETURNED
        chosen = set(round_.items.filter(TO_REVIEW, state__in=states).values_list("asset_id", flat=True))
    else:
        chosen = set(check_asset_ids(round_.project, ids))
        if unknown_ids := chosen - set(round_.items.values_list("asset_id", flat=True)):
            raise NotFound(f"{round_} has no asset {name_some(list(map(str, sorted(unknown_ids))))}.")
    verb = "Accept" if decision.verdict == Item.Verdict.ACCEPTED else "Reject"
    title, params = f"{verb} {len(chosen):,} of labeling round {round_.number}", {"round": round_.pk}
    return start_job(REVIEW, round_.project, user, title, params | {"decision": asdict(decision)}, bulk=sorted(chosen))
