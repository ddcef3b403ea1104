"""Projects' storage quotas, and the time that each user's slow requests have taken."""

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models

from curation.accounts.models import Project


class StorageQuota(models.Model):
    """The most bytes that a project may have in the store. A project without this row has no quota."""

    project = models.OneToOneField(Project, models.CASCADE, primary_key=True, related_name="storage_quota")
    size = models.BigIntegerField()
    used = models.BigIntegerField(default=0)
    """This is the last measurement and all writes since. Deletions show only in the next measurement."""
    measured_at = models.DateTimeField(null=True)
    writes = models.JSONField(default=dict)
    """This has the size and the Unix time of each write that is under way, which a measurement would miss."""

    def __str__(self) -> str:
        return f"The quota of {self.project}"


class SlowRequests(models.Model):
    """The state of one user's rate limit, which all web processes share."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, primary_key=True, related_name="+")
    paid_off_at = models.DateTimeField()
    """At the allowed rate, the user's slow requests would have taken until this time."""
    routes = ArrayField(models.TextField())
    """These are the routes of those requests. The user's other requests are never refused."""

    def __str__(self) -> str:
        return f"The slow requests of {self.user}"
