"""Opens connections to vendors, and lets only one job at a time talk to the vendor about a round."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from django.db import Error as DatabaseError
from django.urls import reverse

from curation.accounts.encryption import decrypt
from curation.core.sql import execute, fetch_all
from curation.jobs.lease import Lease, LeaseLost, TryLater
from curation.labeling.models import Round, VendorAccount
from curation.labeling.vendors.base import Connector, Credentials, RoundSpec
from curation.labeling.vendors.transport import Postponed
from scenebox import jsontext

_LOCK = "hashtextextended('labeling round ' || %s, 0)"
_LOCK_RETRY_SECONDS = 0.5


@dataclass(frozen=True)
class VendorSession:
    """A job's exclusive connection to the vendor of one round."""

    lease: Lease
    round: Round
    connector: Connector

    @property
    def spec(self) -> RoundSpec:
        round_ = self.round
        name = f"scenebox-round-{round_.number}-{round_.key[:8]}"
        description = f"Round {round_.number} of the SceneBox project {self.lease.project.name}."
        webhook = build_webhook_url(round_.account) if round_.account.encrypted_webhook_secret else ""
        return RoundSpec(name, description, round_.schema, webhook, round_.place)

    def remember(self, payload: Any) -> None:
        """Store the payload with which the step runs next. Unlike `Lease.checkpoint`, this forgives no failure."""
        if not self.lease.own_row().update(payload=jsontext.dumps(payload)):
            raise LeaseLost


@contextmanager
def open_vendor_session(lease: Lease) -> Iterator[VendorSession]:
    """Lock the job's round, and connect to its vendor for one turn. A step waits for neither in its worker.

    The job's lease is not enough, because a worker that has lost its lease may still be creating tasks that the next
    worker must find.
    """
    round_id = lease.params["round"]
    [(is_locked,)] = fetch_all(f"SELECT pg_try_advisory_lock({_LOCK})", [str(round_id)])
    if not is_locked:
        raise TryLater(_LOCK_RETRY_SECONDS)
    try:
        if not lease.own_row().exists():
            raise LeaseLost
        round_ = Round.objects.select_related("account").get(pk=round_id)
        with open_connector(round_.account) as connector:
            yield VendorSession(lease, round_, connector)
    except Postponed as postponed:
        raise TryLater(postponed.seconds, postponed.reason) from None
    finally:
        with suppress(DatabaseError):  # If the connection was lost, PostgreSQL has released the lock.
            execute(f"SELECT pg_advisory_unlock({_LOCK})", [str(round_id)])


def open_connector(account: VendorAccount, in_background: bool = True) -> closing[Connector]:
    """Return the account's connector as a context manager. Only background calls are retried."""
    credentials = Credentials(
        title=account.vendor_info.title,
        url=account.url,
        secret=decrypt(account.encrypted_secret),
        organization=account.organization,
        webhook_secret=decrypt(account.encrypted_webhook_secret),
    )
    return closing(account.vendor_info.connector(credentials, in_background))


def build_webhook_url(account: VendorAccount) -> str:
    return account.public_url + reverse("vendor-webhook", args=[account.pk])
