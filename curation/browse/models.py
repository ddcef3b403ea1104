"""Views of the grid that have a name, and the orders that the grid is paging through."""

from django.conf import settings
from django.db import models
from django.urls import reverse

from curation.accounts.models import Project


class SavedView(models.Model):
    """An address of the grid that all members of a project find by name. It stores no results."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="saved_views")
    name = models.CharField(max_length=200)
    query = models.TextField(blank=True)
    version = models.TextField(blank=True, help_text="Empty for today's assets.")
    options = models.JSONField(default=dict, help_text="The other parameters of the address.")
    created_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_view_per_name")]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("saved-view", args=[self.project.name, self.pk])


class StoredOrder(models.Model):
    """Holds results in the order in which they were shown, so that edits cannot shift the pages that follow."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="stored_orders")
    digest = models.CharField(max_length=64)
    rows = models.BinaryField(help_text="An array of records, as a .npy file.")
    shown_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "digest"], name="one_order_per_digest")]

    def __str__(self) -> str:
        return self.digest[:12]
