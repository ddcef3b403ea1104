"""Notes when a row was last used, for the rows that expire once nobody uses them."""

from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

UNUSED_DAYS = 30
"""A selection or hidden set is kept for this long after its last use, and then while something saved names it."""
_PRECISION = timedelta(days=1)


def note_use(rows: QuerySet) -> None:
    """Set `used_at` to now, at most once a day. This waits for a removal that is under way, so call it first."""
    now = timezone.now()
    rows.filter(used_at__lt=now - _PRECISION).update(used_at=now)


def note_use_later(rows: QuerySet, used_at: datetime) -> None:
    """Do the same after the current transaction, in which a query's read-only snapshot may be open."""
    if used_at < timezone.now() - _PRECISION:
        transaction.on_commit(lambda: note_use(rows), robust=True)
