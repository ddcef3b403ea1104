"""The changes that users make to vendor accounts, label schemas and rounds. Pages, the API and the admin share them."""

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
from django.db.models import Exists, Max, OuterRef, Q, QuerySet
from django.utils import timezone

from curation.accounts import audit
from curation.accounts.encryption import decrypt, encrypt
from curation.accounts.models import Project
from curation.assets.catalogue import label_sources
from curation.assets.label_sources import PREDICTIONS, get_prediction_sources
from curation.assets.services import check_asset_ids
from curation.core.sql import advisory_lock, execute, fetch_all, id_array
from curation.formats.annotations import clean_name, normalize_label
from curation.formats.values import storable_text
from curation.jobs.models import Job
from curation.jobs.services import cancel_job, start_job
from curation.labeling.jobs import CANCEL, POLL, REVIEW, SEND
from curation.labeling.models import OPEN, TO_RESEND, TO_REVIEW, DeletedSchema, Item, LabelSchema, Round, VendorAccount
from curation.labeling.progress import lock_round, mark_cancelled, reopen_abandoned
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
_POLL_INTERVAL = timedelta(minutes=5)
_POLL_JOB_RETENTION = timedelta(minutes=10)


def find_account(project: Project, name: str) -> VendorAccount:
    return _find_by_name(project.vendor_accounts.all(), name, "vendor account")


def clean_account(account: VendorAccount, secret: str, webhook_secret: str, own_url: str) -> None:
    """Validate and complete a new or edited account, without saving it.

    An empty secret keeps the stored one. `own_url` is the default for the account's public URL.
    """
    if account.vendor not in VENDORS:
        raise InvalidInput(f"The vendor must be one of {', '.join(VENDORS)}.")
    account.name = clean_display_name(account.name, "account")
    vendor = account.vendor_info
    account.url = clean_url(account.url.strip(PASTED_WHITESPACE) or vendor.hosted_url, f"{vendor.title}'s URL")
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
    if not secret and (stored is None or stored.url != account.url):  # A stored key must never go to another host.
        raise InvalidInput("Give the account's API key. It is needed again whenever the URL changes.")
    if account.project.vendor_accounts.filter(name=account.name).exclude(pk=account.pk).exists():
        raise _build_name_conflict(account)
    needs_webhook_secret = not vendor.issues_webhook_secret and not _has_webhook_secret(account)
    if secret and not webhook_secret and needs_webhook_secret:
        webhook_secret = secrets.token_hex(24)
    account.encrypted_secret = encrypt(secret) or account.encrypted_secret
    account.encrypted_webhook_secret = encrypt(webhook_secret) or account.encrypted_webhook_secret


def save_account(account: VendorAccount, secret: str, webhook_secret: str, own_url: str) -> VendorAccount:
    clean_account(account, secret, webhook_secret, own_url)
    try:
        with transaction.atomic():
            verb = "added" if account.pk is None else "replaced the key of" if secret else "changed"
            account.save()
            audit.record(account.project, "{} the vendor account “{}”", verb, account)
    except IntegrityError:
        raise _build_name_conflict(account) from None
    return account


@transaction.atomic
def delete_account(account: VendorAccount) -> None:
    audit.name_attempt("delete the vendor account “{}”", account)
    if account.rounds.exists():
        raise Conflict(f"The account “{account}” has rounds, and stays as their record. Revoke its key at the vendor.")
    account.delete()
    action = "Delete an account that has no rounds"
    audit.record(account.project, "deleted the vendor account “{}”", account, action=action)


def check_account(account: VendorAccount) -> str:
    """Try the account's key without changing anything at the vendor, and return a message for the user."""
    audit.record(account.project, "tested the key of the vendor account “{}”", account)
    with open_connector(account, in_background=False) as connector:
        identity = connector.transport.redact(connector.check_credentials())
    message = f"Connected to {account.vendor_info.title}: {identity}."
    if connector.fetches_images and _is_loopback(account.public_url) and not _is_loopback(account.url):
        message += f" But it cannot fetch images from {account.public_url}: give the account SceneBox's public URL."
    return message


def _has_open_rounds(account: VendorAccount) -> bool:
    return account.rounds.exclude(place={}).exclude(state__in=[Round.State.DONE, Round.State.CANCELLED]).exists()


def _has_webhook_secret(account: VendorAccount) -> bool:
    """Return whether the account has a webhook secret that the server's present key can decrypt."""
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
    """Return the normalized name of an account or a schema. It must be usable as a part of a URL's path."""
    name = normalize_label(name)
    fits_in_path = "/" not in name and name.strip(".") != ""
    if not fits_in_path or len(name) > _MAX_NAME_CHARACTERS or storable_text(name) != name:
        raise InvalidInput(f"Name the {noun} with up to {_MAX_NAME_CHARACTERS} characters, and no slash.")
    return name


def _find_by_name(rows: QuerySet[Named], name: str, noun: str) -> Named:
    if found := rows.filter(name=storable_text(normalize_label(name))).first():
        return found
    known = name_some(list(rows.order_by("name").values_list("name", flat=True)[:100])) or "none"
    raise NotFound(f"The project has no {noun} {name[:_MAX_NAME_CHARACTERS]!r}. It has: {known}.")


def find_schema(project: Project, name: str) -> LabelSchema:
    return _find_by_name(project.label_schemas.all(), name, "label schema")


@transaction.atomic
def save_schema(project: Project, name: str, schema: Schema) -> LabelSchema:
    """Save a schema, replacing any of the same name. Rounds keep the copy that they were sent with."""
    name = clean_display_name(name, "schema")
    saved, is_new = project.label_schemas.update_or_create(name=name, defaults={"content": schema.as_json()})
    audit.record(project, "{} the label schema “{}”", "made" if is_new else "changed", saved)
    return saved


@transaction.atomic
def delete_schema(saved: LabelSchema) -> None:
    """Move a schema to the trash. Rounds keep the copy that they were sent with."""
    saved.project.deleted_schemas.create(name=saved.name, content=saved.content)
    saved.delete()
    audit.record(saved.project, "moved the label schema “{}” to the trash", saved, action="Delete a label schema")


@transaction.atomic
def restore_schema(deleted: DeletedSchema) -> LabelSchema:
    """Bring a schema back from the trash. If another has taken its name, it gets a numbered one."""
    schemas, name, number = deleted.project.label_schemas, deleted.name, 1
    while schemas.filter(name=name).exists():
        number += 1
        name = f"{deleted.name[: _MAX_NAME_CHARACTERS - 10]} {number}"
    deleted.delete()
    restored = schemas.create(name=name, content=deleted.content)
    audit.record(deleted.project, "restored the label schema “{}” from the trash", restored)
    return restored


@dataclass(frozen=True)
class AssetSelection:
    """The assets that a round would send, and a warning for each kind of asset that it leaves out."""

    ids: list[int]
    warnings: list[str]
    abandoned: int = 0
    """How many are left out only because a cancelled round's tasks for them are still at a vendor."""


def select_assets(project: Project, set_id: str, include_abandoned: bool = False) -> tuple[str, AssetSelection]:
    """Return the full reference of a set or version, and those of its assets that can be sent now."""
    chosen = find_set_or_version(project, set_id)
    ids = matching_ids(project, members_query(chosen))
    if len(ids) > MAX_ITEMS:
        raise InvalidInput(f"A round takes at most {MAX_ITEMS:,} assets, and {chosen} has {len(ids):,}. Split it.")
    return str(chosen), _select_sendable(project, ids.tolist(), include_abandoned)


def plan_round(
    set_id: str,
    account: VendorAccount,
    schema: LabelSchema,
    prelabels: str = "",
    target: str = GROUND_TRUTH,
    include_abandoned: bool = False,
) -> tuple[Round, AssetSelection]:
    """Validate a new round, and return it unsaved with its assets."""
    project = account.project
    account.vendor_info.connector.check_schema(schema.schema, bool(prelabels))
    sources = label_sources(project)
    if prelabels and prelabels not in sources:
        raise NotFound(f"The project has no label source {prelabels[:100]!r}. It has: {name_some(sources) or 'none'}.")
    if target not in sources:
        target = clean_name(normalize_label(target), "target label source")
    if project.rounds.filter(source=target).exists():
        raise InvalidInput(f"{target} holds a round's own results. Choose another target, such as {GROUND_TRUTH}.")
    if target in get_prediction_sources(project):
        raise InvalidInput(f"{target} holds predictions, so accepted labels would be hidden. Choose another target.")
    reference, selection = select_assets(project, set_id, include_abandoned)
    _check_not_empty(selection, f"The set {reference} is empty.")
    round_ = Round(
        project=project,
        account=account,
        set_id=reference,
        schema_name=schema.name,
        schema_content=schema.content,
        prelabels=prelabels,
        target=target,
    )
    return round_, selection


def send_set(
    user: User | None,
    set_id: str,
    account: VendorAccount,
    schema: LabelSchema,
    prelabels: str,
    target: str,
    include_abandoned: bool = False,
) -> Round:
    """Create a round for a set or version, and start the job that sends it."""
    round_, planned = plan_round(set_id, account, schema, prelabels, target, include_abandoned)
    with transaction.atomic():
        _lock_rounds(account.project)
        # Another round may have taken some meanwhile.
        selection = _select_sendable(account.project, planned.ids, include_abandoned)
        warnings = list(dict.fromkeys(planned.warnings + selection.warnings))
        _start_round(round_, user, AssetSelection(selection.ids, warnings))
    return round_


@transaction.atomic
def resend_rejects(previous: Round, user: User | None) -> Round:
    """Start a new round for the rejects. Each goes out with its result as pre-labels, and the reviewer's comment."""
    _lock_rounds(previous.project)
    rejects = lock_round(previous.pk).items.filter(TO_RESEND)
    reject_ids = list(rejects.order_by("asset_id").values_list("asset_id", flat=True))
    selection = _select_sendable(previous.project, reject_ids)
    _check_not_empty(selection, f"{previous} has no rejects that have not been sent again.")
    copied = ("project", "account", "set_id", "schema_name", "schema_content", "target")
    round_ = Round(previous=previous, prelabels=previous.source, **{name: getattr(previous, name) for name in copied})
    try:
        round_.account.vendor_info.connector.check_schema(round_.schema, has_prelabels=True)
    except InvalidInput:  # The vendor takes no pre-labels with this schema.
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


@transaction.atomic
def set_links_revoked(round_: Round, revoked: bool) -> None:
    Round.objects.filter(pk=round_.pk).update(links_revoked=revoked)
    audit.record(round_.project, "{} the links to the images of {}", "revoked" if revoked else "renewed", round_)


def _lock_rounds(project: Project) -> None:
    """Let only one round of the project start at a time, so that two cannot take the same asset."""
    advisory_lock(f"labeling project {project.pk}")


def _select_sendable(project: Project, ids: list[int], include_abandoned: bool = False) -> AssetSelection:
    """Keep the assets that are images, and are neither at a vendor nor waiting for review in another round."""
    statement = """
        SELECT id FROM assets_asset
        WHERE id = ANY(%s::bigint[]) AND deleted_at IS NULL AND metadata #>> '{asset,type}' = 'image'
    """
    images = {asset_id for (asset_id,) in fetch_all(statement, [id_array(ids)])}
    held = Item.objects.filter(OPEN, round__project=project).exclude(round__state=Round.State.DONE)
    held = held.exclude(round__state=Round.State.CANCELLED, state__in=[Item.State.SKIPPED, Item.State.FAILED])
    out = _get_round_numbers(held, images)
    abandoned = _get_round_numbers(_get_abandoned_items(project), images - out.keys())
    warnings = []
    if out:
        warnings.append(f"{_describe_left_out(len(out))}: already out, or waiting for review, in {_name_rounds(out)}.")
    if abandoned:
        reason = f"still at the vendor from the cancelled {_name_rounds(abandoned)}"
        if include_abandoned:
            warnings.append(f"Of these assets, {len(abandoned):,} may be labelled and billed twice: {reason}.")
        else:
            remedy = "Withdraw those tasks first, or send the assets anyway (in a script, with include_abandoned=True)"
            warnings.append(f"{_describe_left_out(len(abandoned))}: {reason}. {remedy}.")
    if len(images) < len(ids):
        warnings.append(f"{_describe_left_out(len(ids) - len(images))}: only images can be sent.")
    held_back = set() if include_abandoned else set(abandoned)
    sendable = images - out.keys() - held_back
    return AssetSelection([id_ for id_ in ids if id_ in sendable], warnings, len(held_back))


def _get_abandoned_items(project: Project) -> QuerySet[Item]:
    """Return the items that cancelled rounds have left at vendors, unless somebody has sent their assets again."""
    later = Item.objects.filter(asset_id=OuterRef("asset_id"), round_id__gt=OuterRef("round_id"))
    sent_again = later.exclude(state__in=[Item.State.UNSENT, Item.State.CANCELLED])
    cancelled = Item.objects.filter(round__project=project, round__state=Round.State.CANCELLED)
    return cancelled.filter(~Exists(sent_again), state=Item.State.ABANDONED)


def _get_round_numbers(items: QuerySet[Item], asset_ids: set[int]) -> dict[int, int]:
    """Return the number of the item's round for each of these assets that has one of the items."""
    rows = items.values_list("asset_id", "round__number").iterator()
    return {asset_id: number for asset_id, number in rows if asset_id in asset_ids}


def _name_rounds(numbers_by_asset: dict[int, int]) -> str:
    numbers = sorted(set(numbers_by_asset.values()))
    return f"{'rounds' if len(numbers) > 1 else 'round'} {', '.join(map(str, numbers[:20]))}"


def _describe_left_out(count: int) -> str:
    return "1 asset is left out" if count == 1 else f"{count:,} assets are left out"


def _check_not_empty(selection: AssetSelection, reason: str) -> None:
    if not selection.ids:
        raise Conflict(f"There is nothing to send. {' '.join(selection.warnings) or reason}")


def _choose_source_name(round_: Round) -> str:
    """Return a name for the round's label source that nothing uses, such as `round-3` or else `round-3-2`."""
    project = round_.project
    taken = {*label_sources(project), *project.rounds.values_list("target", flat=True), round_.target}
    taken.update(project.label_sources.values_list("name", flat=True))
    base = f"round-{round_.number}"
    candidates = itertools.chain([base], (f"{base}-{suffix}" for suffix in itertools.count(2)))
    return next(name for name in candidates if name not in taken)


def _start_round(round_: Round, user: User | None, selection: AssetSelection) -> None:
    """Number and save the round, add its items in batches of the vendor's size, and start the sending job."""
    _check_not_empty(selection, "")
    project = round_.project
    round_.number = (project.rounds.aggregate(last=Max("number"))["last"] or 0) + 1
    round_.source = _choose_source_name(round_)
    round_.created_by = user
    round_.warnings = selection.warnings
    round_.save()
    project.label_sources.create(name=round_.source, kind=PREDICTIONS, round_number=round_.number)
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
    """Return a job that will import everything that was finished before this call. A waiting job is reused."""
    locked = lock_round(round_.pk)
    now = timezone.now()
    if locked.is_poll_waiting and locked.poll_job and locked.poll_job.is_active:
        if user:  # A job without a creator is deleted by the next poll, but this user may be waiting for it.
            Job.objects.filter(pk=locked.poll_job.pk, created_by=None).update(created_by=user)
        return locked.poll_job
    earlier = locked.project.jobs.filter(kind=POLL.name, params__round=locked.pk).exclude(state__in=Job.ACTIVE)
    earlier.filter(Q(created_by=None) | Q(finished_at__lt=now - _POLL_JOB_RETENTION)).delete()
    title = f"Check labeling round {locked.number} at {locked.account}"
    job = locked.poll_job = start_job(POLL, locked.project, user, title, {"round": locked.pk})
    locked.is_poll_waiting = True
    locked.poll_due_at = now + _POLL_INTERVAL
    locked.save()
    return job


@transaction.atomic
def start_due_polls() -> None:
    """Start a poll for each open round whose poll is due. This runs as a periodic task."""
    now = timezone.now()
    due = Round.objects.filter(state__in=Round.UNDER_WAY, poll_due_at__lte=now).exclude(rests_until__gt=now)
    idle = due.exclude(poll_job__state__in=Job.ACTIVE)
    for round_ in idle.select_for_update(of=["self"], no_key=True, skip_locked=True):
        request_poll(round_, None)


@transaction.atomic
def cancel_round(round_: Round, user: User | None, force: bool = False) -> Round:
    """End the round's links at once, and start the job that withdraws its tasks.

    With `force`, the round is cancelled without calling the vendor, which helps when the vendor cannot be reached.
    Cancelling a cancelled round tries again to withdraw the tasks that it has left at the vendor.
    """
    locked = lock_round(round_.pk)
    if locked.state == Round.State.DONE:
        raise Conflict(f"{locked} is done, and cannot be cancelled.")
    if locked.state == Round.State.CANCELLED and (force or not reopen_abandoned(locked)):
        return locked
    if locked.job and (force or locked.state != Round.State.CANCELLING):
        with suppress(Conflict):
            cancel_job(locked.job)
    if force:
        locked.job = None
        mark_cancelled(locked, has_asked_vendor=False)
        audit.record(locked.project, "cancelled {} without asking the vendor", locked)
    else:
        title = f"Cancel labeling round {locked.number} at {locked.account}"
        key = f"cancel-round:{locked.pk}"
        locked.job = start_job(CANCEL, locked.project, user, title, {"round": locked.pk}, key)
        locked.state = Round.State.CANCELLING
        locked.save()
    return locked


def start_review(round_: Round, user: User | None, ids: Sequence[str] | None, decision: Decision) -> Job:
    """Start a job that reviews these assets or, without ids, all that wait for review and can get the verdict."""
    if ids is None:
        decision = replace(decision, overrules=False)
        states = Item.WITH_RESULT if decision.verdict == Item.Verdict.ACCEPTED else Item.RETURNED
        chosen = set(round_.items.filter(TO_REVIEW, state__in=states).values_list("asset_id", flat=True))
    else:
        chosen = set(check_asset_ids(round_.project, ids))
        unknown_ids = chosen - set(round_.items.values_list("asset_id", flat=True))
        if unknown_ids:
            raise NotFound(f"{round_} has no asset {name_some(list(map(str, sorted(unknown_ids))))}.")
    verb = "Accept" if decision.verdict == Item.Verdict.ACCEPTED else "Reject"
    title = f"{verb} {len(chosen):,} of labeling round {round_.number}"
    params = {"round": round_.pk, "decision": asdict(decision)}
    return start_job(REVIEW, round_.project, user, title, params, bulk=sorted(chosen))
