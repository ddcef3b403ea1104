"""Vendor accounts, label schemas, labeling rounds and their items."""

import functools
import secrets
from typing import Any

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.urls import reverse

from curation.accounts.models import Project
from curation.assets.models import Asset
from curation.jobs.models import Job
from curation.labeling.schemas import Schema
from curation.labeling.vendors import VENDORS, Vendor


class VendorAccount(models.Model):
    """A project's account at a labeling vendor. Its secrets are stored encrypted."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="vendor_accounts")
    name = models.CharField(max_length=100)
    vendor = models.CharField(max_length=20, choices={key: vendor.title for key, vendor in VENDORS.items()})
    url = models.CharField("URL", max_length=500, blank=True, help_text="Leave it empty for the hosted service.")
    organization = models.CharField(max_length=100, blank=True, help_text="For teams at CVAT and Segments.ai.")
    public_url = models.CharField(
        "SceneBox's URL", max_length=500, blank=True, help_text="Where the vendor and its annotators reach SceneBox."
    )
    encrypted_secret = models.TextField(editable=False)
    encrypted_webhook_secret = models.TextField(editable=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_vendor_account_per_name")]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("labeling", args=[self.project.name])

    @property
    def vendor_info(self) -> Vendor:
        return VENDORS[self.vendor]


class LabelSchema(models.Model):
    """A `Schema` that is saved under a name."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="label_schemas")
    name = models.CharField(max_length=100)
    content = models.JSONField(editable=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_label_schema_per_name")]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("labeling", args=[self.project.name])

    @property
    def schema(self) -> Schema:
        return Schema.from_json(self.content)


class DeletedSchema(models.Model):
    """A label schema in the trash."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="deleted_schemas")
    name = models.CharField(max_length=100)
    content = models.JSONField()
    deleted_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.name


def random_key() -> str:
    """Return a key for a new round. The first migration imports this function."""
    return secrets.token_hex(20)


class Round(models.Model):
    """A set of images that is sent to a vendor. Code that changes a round or its items first locks the round's row."""

    class State(models.TextChoices):
        SENDING = "sending"
        OUT = "out"
        DONE = "done"
        CANCELLING = "cancelling"
        CANCELLED = "cancelled"

    UNDER_WAY = (State.SENDING, State.OUT)

    project = models.ForeignKey(Project, models.CASCADE, related_name="rounds")
    number = models.PositiveIntegerField()
    state = models.CharField(max_length=20, choices=State, default=State.SENDING)
    account = models.ForeignKey(VendorAccount, models.RESTRICT, related_name="rounds")
    set_id = models.TextField(help_text="What was sent. The round outlives the set.")
    schema_name = models.CharField(max_length=100)
    schema_content = models.JSONField(help_text="A copy, since the saved schema may change.")
    prelabels = models.TextField(blank=True, help_text="The label source that was sent along.")
    source = models.TextField(help_text="The label source that holds the results.")
    target = models.TextField(help_text="The label source into which accepted results are merged.")
    previous = models.ForeignKey("self", models.SET_NULL, null=True, related_name="next_rounds")
    warnings = models.JSONField(default=list)
    key = models.CharField(max_length=40, default=random_key, editable=False)
    place = models.JSONField(default=dict, help_text="Its ids and URL at the vendor.")
    links_revoked = models.BooleanField(default=False)
    job = models.ForeignKey(Job, models.SET_NULL, null=True, related_name="+", help_text="Sends or cancels it.")
    poll_job = models.ForeignKey(Job, models.SET_NULL, null=True, related_name="+")
    is_poll_waiting = models.BooleanField(default=False, help_text="That job has not asked the vendor anything yet.")
    poll_due_at = models.DateTimeField(null=True)
    rests_until = models.DateTimeField(null=True, help_text="Bounds the polling that webhooks can cause.")
    polled_at = models.DateTimeField(null=True)
    created_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "number"], name="one_round_per_number")]

    def __str__(self) -> str:
        return f"Round {self.number}"

    def get_absolute_url(self) -> str:
        return reverse("round", args=[self.project.name, self.number])

    @functools.cached_property
    def schema(self) -> Schema:
        return Schema.from_json(self.schema_content)

    @property
    def is_under_way(self) -> bool:
        return self.state in self.UNDER_WAY

    @property
    def links_work(self) -> bool:
        return self.is_under_way and not self.links_revoked


class Item(models.Model):
    """One image in one round, with its state at the vendor and its review."""

    class State(models.TextChoices):
        WAITING = "waiting", "Waiting"
        SENT = "sent", "Sent"
        STARTED = "started", "Started"
        LABELLED = "labelled", "Labelled"
        EMPTY = "empty", "Found nothing"
        SKIPPED = "skipped", "Skipped"
        FAILED = "failed", "Failed"
        UNSENT = "unsent", "Not sent"
        DELETED = "deleted", "Deleted at the vendor"
        CANCELLED = "cancelled", "Cancelled"
        ABANDONED = "abandoned", "Still at the vendor"

    class Verdict(models.TextChoices):
        ACCEPTED = "accepted"
        REJECTED = "rejected"

    UNFINISHED = (State.WAITING, State.SENT, State.STARTED)
    WITH_RESULT = (State.LABELLED, State.EMPTY)
    RETURNED = (*WITH_RESULT, State.SKIPPED, State.FAILED)

    round = models.ForeignKey(Round, models.CASCADE, related_name="items", db_index=False)
    asset = models.ForeignKey(Asset, models.CASCADE, related_name="+", db_constraint=False)
    batch = models.PositiveIntegerField()
    state = models.CharField(max_length=20, choices=State, db_default=State.WAITING)
    image = models.JSONField(null=True, help_text="The width, height, sha256 and suffix of what was sent.")
    prelabels = models.JSONField(null=True)
    brief = models.TextField(db_default="", help_text="The comment that went out with it.")
    target_digest = models.TextField(db_default="", help_text="Of the target's labels, as this round last knew them.")
    vendor_id = models.TextField(db_default="")
    vendor_url = models.TextField(db_default="")
    is_unlisted = models.BooleanField(db_default=False, help_text="The vendor's last listing lacked it.")
    revision = models.TextField(db_default="")
    result_digest = models.TextField(db_default="")
    note = models.TextField(db_default="", help_text="Why it failed, or what is odd about its result.")
    verdict = models.CharField(max_length=20, choices=Verdict, db_default="")
    comment = models.TextField(db_default="")
    reviewed_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, db_index=False)
    reviewed_at = models.DateTimeField(null=True)
    replaced = models.JSONField(null=True, help_text="Once merged: the target's `annotations` before that.")
    resent_in = models.ForeignKey(Round, models.SET_NULL, null=True, related_name="+", db_index=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["round", "asset"], name="one_item_per_asset")]
        indexes = [models.Index(fields=["round", "batch"], name="items_by_batch")]

    def __str__(self) -> str:
        return f"Asset {self.asset_id} in round {self.round_id}"

    @property
    def has_result(self) -> bool:
        return self.state in self.WITH_RESULT

    @property
    def may_be_rejected(self) -> bool:
        """Whether it can be rejected. An item without a result can be, since that is how it is sent out again."""
        return self.state in (*self.RETURNED, self.State.DELETED) and self.resent_in_id is None

    @property
    def sent_image(self) -> dict[str, Any]:
        return self.image or {}


TO_REVIEW = Q(state__in=Item.RETURNED, verdict="")
OPEN = Q(state__in=Item.UNFINISHED) | TO_REVIEW
TO_RESEND = Q(verdict=Item.Verdict.REJECTED, resent_in=None)
