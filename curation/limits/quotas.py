"""Keeps each project's files in the store within its quota.

Measuring the store takes too long for every write. So writes are added to the last measurement, and the store is
measured again only before one would be refused.
"""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import NamedTuple

from django.db import transaction
from django.template.defaultfilters import filesizeformat
from django.utils import timezone

from curation.accounts import audit
from curation.accounts.access import Caller
from curation.accounts.models import Project
from curation.core.sql import execute
from curation.limits.models import StorageQuota
from scenebox.errors import PermissionDenied, QuotaExceeded

MAX_QUOTA_BYTES = 2**60
_LONGEST_WRITE_SECONDS = 3_600
_KINDS_NAMED = 3
_holder: ContextVar[ExitStack | None] = ContextVar("holder", default=None)


class Usage(NamedTuple):
    """Says how many bytes one kind of file takes."""

    size: int
    remedy: str
    """This says how to free them, as in "evict packed versions". It is empty if nobody can."""


_measure: Callable[[Project], list[Usage]]


def register_measurement(measure: Callable[[Project], list[Usage]]) -> None:
    """Say how to measure a project's files. The streaming app calls this at start-up."""
    global _measure
    _measure = measure


def get_quota(project: Project) -> int | None:
    return StorageQuota.objects.filter(project=project).values_list("size", flat=True).first()


@transaction.atomic
def set_quota(caller: Caller, project: Project, size: int | None) -> None:
    """Set the quota in bytes, or lift it with None. One below what is stored deletes nothing."""
    if not caller.is_administrator:  # A project's own administrators could otherwise lift theirs.
        raise PermissionDenied("Only an administrator of the server may set a quota.")
    if size is None:
        StorageQuota.objects.filter(project=project).delete()
        audit.record(project, "lifted the storage quota")
    else:
        StorageQuota.objects.update_or_create(project=project, defaults={"size": size, "measured_at": None})
        audit.record(project, "set the storage quota to {}", _format_size(size))


def check_space(project_id: int, size: int) -> None:
    """Raise `QuotaExceeded` unless this many more bytes fit. That spares a job the work which it could not keep."""
    _find_space(project_id, size, write_id=None, max_age=timedelta(0))


@contextmanager
def reserving_space(project_id: int, size: int, max_age: timedelta = timedelta(0)) -> Iterator[None]:
    """Count the bytes that the block writes into the store, or raise `QuotaExceeded` before it runs.

    A refusal may rest on a measurement that is up to `max_age` old.
    """
    write_id = uuid.uuid4().hex
    is_reserved = _find_space(project_id, size, write_id, max_age)
    try:
        yield
    finally:
        if is_reserved and (holder := _holder.get()):
            holder.callback(_release, project_id, write_id)
        elif is_reserved:
            _release(project_id, write_id)


@contextmanager
def holding_reservations() -> Iterator[None]:
    """Let the writes in this block count as under way until it ends.

    Some files are measured by their rows. Such a file needs this from its write until its row has been committed.
    """
    with ExitStack() as holder:
        holder.callback(_holder.reset, _holder.set(holder))
        yield


def _release(project_id: int, write_id: str) -> None:
    execute("UPDATE limits_storagequota SET writes = writes - %s WHERE project_id = %s", [write_id, project_id])


def count_unchecked_write(project_id: int) -> None:
    """Note a write that no quota may refuse, so that the next one measures the store again."""
    StorageQuota.objects.filter(project=project_id).update(measured_at=None)


def _find_space(project_id: int, size: int, write_id: str | None, max_age: timedelta) -> bool:
    """Return whether the project has a quota, or raise if the bytes do not fit it. With `write_id`, they are taken."""
    quotas, usage = StorageQuota.objects.filter(project=project_id), []
    if not size or not quotas.exists():
        return False
    with transaction.atomic():
        if (quota := quotas.select_for_update().first()) is None:
            return False
        seems_full = quota.used + size > quota.size
        if quota.measured_at is None or (seems_full and (not max_age or timezone.now() - quota.measured_at > max_age)):
            usage = _measure_again(quota)
        fits = quota.used + size <= quota.size
        if fits and write_id:
            quota.used += size
            quota.writes[write_id] = [size, time.time()]
        if usage or (fits and write_id):
            quota.save()
    if not fits:
        raise _build_refusal(quota, size, usage)
    return True


def _measure_again(quota: StorageQuota) -> list[Usage]:
    oldest = time.time() - _LONGEST_WRITE_SECONDS  # A killed worker leaves its write behind.
    quota.writes = {key: write for key, write in quota.writes.items() if write[1] > oldest}
    usage = _measure(quota.project)
    quota.used = sum(kind.size for kind in usage) + sum(size for size, _ in quota.writes.values())
    quota.measured_at = timezone.now()
    return usage


def _build_refusal(quota: StorageQuota, size: int, usage: list[Usage]) -> QuotaExceeded:
    largest = sorted((kind for kind in usage if kind.size and kind.remedy), reverse=True)[:_KINDS_NAMED]
    remedies = ", or ".join(f"{kind.remedy} ({_format_size(kind.size)})" for kind in largest)
    sentences = [
        f"This needs {_format_size(size)} more in the store, and the project uses {_format_size(quota.used)} of its "
        f"quota of {_format_size(quota.size)}.",
        f"To make room, {remedies}. The storage page lists what takes the space." if remedies else "",
        "An administrator of the server can raise the quota.",
    ]
    return QuotaExceeded(" ".join(filter(None, sentences)), {"quota": quota.size, "used": quota.used, "needed": size})


def _format_size(size: int) -> str:
    return filesizeformat(size).replace("\xa0", " ")
