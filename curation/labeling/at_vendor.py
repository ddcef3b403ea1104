"""What the jobs that call a vendor share."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from django.db import Error as DatabaseError

from curation.core.sql import execute
from curation.jobs.lease import Lease, LeaseLost
from curation.labeling.accounts import connect, webhook_url
from curation.labeling.models import Round
from curation.labeling.vendors.base import Connector, Order

_LOCK = "hashtextextended('labeling round ' || %s, 0)"


@dataclass(frozen=True)
class Line:
    """A job's sole connection to the vendor about one round."""

    lease: Lease
    round: Round
    connector: Connector

    @property
    def order(self) -> Order:
        round_ = self.round
        name = f"scenebox-round-{round_.number}-{round_.key[:8]}"
        description = f"Round {round_.number} of the SceneBox project {self.lease.project.name}."
        webhook = webhook_url(round_.account) if round_.account.encrypted_webhook_secret else ""
        return Order(name, description, round_.schema, webhook, round_.place)


@contextmanager
def line_to_vendor(lease: Lease) -> Iterator[Line]:
    """One at a time: a worker that has lost its lease may still be sending what the next one would look for."""
    round_id = lease.params["round"]
    execute(f"SELECT pg_advisory_lock({_LOCK})", [str(round_id)])
    try:
        if not lease.own_row().exists():
            raise LeaseLost
        round_ = Round.objects.select_related("account").get(pk=round_id)
        with connect(round_.account) as connector:
            yield Line(lease, round_, connector)
    finally:
        with suppress(DatabaseError):  # A lost connection has let go of the lock.
            execute(f"SELECT pg_advisory_unlock({_LOCK})", [str(round_id)])
