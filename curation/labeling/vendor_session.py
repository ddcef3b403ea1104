"""Opens connections to vendors, and lets only one job at a time talk to the vendor about a round."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

from django.db import Error as DatabaseError
from django.urls import reverse

from curation.accounts.encryption import decrypt
from curation.core.sql import execute
from curation.jobs.lease import Lease, LeaseLost
from curation.labeling.models import Round, VendorAccount
from curation.labeling.vendors.base import Connector, Credentials, RoundSpec

_LOCK = "hashtextextended('labeling round ' || %s, 0)"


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


@contextmanager
def open_vendor_session(lease: Lease) -> Iterator[VendorSession]:
    """Lock the job's round, and connect to its vendor.

    The job's lease is not enough, because a worker that has lost its lease may still be creating tasks that the next
    worker must find.
    """
    round_id = lease.params["round"]
    execute(f"SELECT pg_advisory_lock({_LOCK})", [str(round_id)])
    try:
        if not lease.own_row().exists():
            raise LeaseLost
        round_ = Round.objects.select_related("account").get(pk=round_id)
        with open_connector(round_.account) as connector:
            yield VendorSession(lease, round_, connector)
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
