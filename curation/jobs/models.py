"""Jobs, their chunks and the problems that they report."""

from django.conf import settings
from django.contrib.postgres.functions import RandomUUID
from django.db import models
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from curation.accounts.models import Project


class Job(models.Model):
    """One run of a kind of job, with its progress and its result or error."""

    class State(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        SUCCEEDED = "succeeded"
        FAILED = "failed"
        CANCELLED = "cancelled"

    ACTIVE = (State.QUEUED, State.RUNNING)
    EXPIRED_KEY = "expired"
    """A job has this key while its rows are being deleted."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="jobs")
    kind = models.CharField(max_length=50)
    title = models.TextField()
    key = models.CharField(max_length=200, blank=True, help_text="Callers with the same key share one job.")
    params = models.JSONField(default=dict)
    state = models.CharField(max_length=20, choices=State, default=State.QUEUED)
    phase = models.PositiveSmallIntegerField(default=0)
    chunk_count = models.PositiveIntegerField(default=0)
    done = models.BigIntegerField(default=0)
    total = models.BigIntegerField(default=0)
    result = models.JSONField(default=dict)
    error = models.JSONField(null=True)
    retry_reason = models.TextField(blank=True, default="", help_text="Why a chunk is to be tried again.")
    created_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True)
    created_at = models.DateTimeField(auto_now_add=True)
    started_at = models.DateTimeField(null=True, help_text="When a worker took it up, after the latest retry.")
    done_at_start = models.BigIntegerField(default=0)
    finished_at = models.DateTimeField(null=True)
    change_key = models.UUIDField(db_default=RandomUUID(), help_text="All that it writes is part of this change.")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["project", "key"],
                condition=Q(state__in=["queued", "running"]) & ~Q(key=""),
                name="one_active_job_per_key",
            )
        ]
        indexes = [models.Index(fields=["key"], condition=Q(state="succeeded") & ~Q(key=""), name="jobs_to_reuse")]

    def __str__(self) -> str:
        return self.title

    def get_absolute_url(self) -> str:
        return reverse("job", args=[self.project.name, self.pk])

    @property
    def is_active(self) -> bool:
        return self.state in self.ACTIVE

    @property
    def queue(self) -> str:
        """Return the name of the queue that new chunks of the job wait in."""
        return f"{self.project_id}/{self.created_by_id or ''}/{self.kind}"

    @property
    def seconds(self) -> float:
        """Return how long the job has run since it was last started."""
        if self.started_at is None or self.state == self.State.QUEUED:
            return 0
        return max(0, ((self.finished_at or timezone.now()) - self.started_at).total_seconds())

    @property
    def rate(self) -> float:
        """Return the items finished in a second since the job was last started."""
        return max(0, self.done - self.done_at_start) / self.seconds if self.seconds else 0

    @property
    def seconds_left(self) -> float | None:
        return (self.total - self.done) / self.rate if self.is_active and self.rate else None


class JobInput(models.Model):
    """A job's bulky input. It is kept out of the job's own row, which every chunk reads and writes."""

    job = models.OneToOneField(Job, models.CASCADE, primary_key=True, related_name="+")
    content = models.BinaryField()

    def __str__(self) -> str:
        return f"Input of job {self.job_id}"


class Chunk(models.Model):
    """One call of a step. Its rows are deleted when the job succeeds."""

    class State(models.TextChoices):
        PENDING = "pending"
        RUNNING = "running"
        DONE = "done"
        HALTED = "halted"

    job = models.ForeignKey(Job, models.CASCADE, related_name="chunks")
    step = models.CharField(max_length=50)
    turn = models.PositiveIntegerField(help_text="Its place in its job.")
    queue = models.TextField(db_collation="C", default="", help_text="The project's id, the user's id and the kind.")
    round = models.BigIntegerField(default=0, help_text="Of a queue's chunks, those of the lowest round run next.")
    worker = models.UUIDField(null=True, help_text="The worker that leased it last.")
    payload = models.BinaryField()
    output = models.BinaryField(null=True)
    state = models.CharField(max_length=20, choices=State, default=State.PENDING)
    attempt = models.PositiveIntegerField(default=0)
    failures = models.PositiveSmallIntegerField(default=0)
    due_at = models.DateTimeField(help_text="When it may start or, once running, when its lease ends.")

    class Meta:
        indexes = [
            models.Index(fields=["queue", "round", "turn", "id"], condition=Q(state="pending"), name="chunks_pending"),
            models.Index(fields=["due_at"], condition=Q(state="running"), name="chunks_running"),
            models.Index(
                fields=["job", "round"], condition=Q(state__in=["pending", "running"]), name="chunks_left_of_job"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.step} {self.turn} of job {self.job_id}"


class Turn(models.Model):
    """When a project or a queue last got a worker."""

    name = models.TextField(primary_key=True, db_collation="C", help_text="A project's id, or a queue's name.")
    taken_at = models.DateTimeField()
    round = models.BigIntegerField(help_text="The highest round that a queue has begun.")

    def __str__(self) -> str:
        return f"Turn of {self.name}"


class Requester(models.Model):
    """Somebody who has asked for a job that equal requests share."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="requesters", db_index=False)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    token_id = models.BigIntegerField(default=0, help_text="The API token that asked, or 0 for a page.")
    has_withdrawn = models.BooleanField(default=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["job", "user", "token_id"], name="one_request_per_caller")]

    def __str__(self) -> str:
        return f"Request of user {self.user_id} for job {self.job_id}"


class IdempotencyKey(models.Model):
    """The response to a write, which is given again if the same token repeats the request with the same key."""

    digest = models.CharField(primary_key=True, max_length=64, help_text="Of the token's id and the key.")
    request_digest = models.CharField(max_length=64)
    status = models.PositiveSmallIntegerField()
    encrypted_body = models.TextField()
    change_id = models.BigIntegerField(null=True)
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)

    def __str__(self) -> str:
        return self.digest


class Problem(models.Model):
    """Something wrong with one file or record, which did not stop its job."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="problems")
    path = models.TextField()
    reason = models.TextField()

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"
