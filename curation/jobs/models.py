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

    def __str__(self) -> str:
        return self.title

    def get_absolute_url(self) -> str:
        return reverse("job", args=[self.project.name, self.pk])

    @property
    def is_active(self) -> bool:
        return self.state in self.ACTIVE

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
    turn = models.PositiveIntegerField(help_text="Its place in its job. The lowest turn of all jobs runs next.")
    payload = models.BinaryField()
    output = models.BinaryField(null=True)
    state = models.CharField(max_length=20, choices=State, default=State.PENDING)
    attempt = models.PositiveIntegerField(default=0)
    failures = models.PositiveSmallIntegerField(default=0)
    due_at = models.DateTimeField(help_text="When it may start or, once running, when its lease ends.")

    class Meta:
        indexes = [
            models.Index(fields=["turn", "id"], condition=Q(state="pending"), name="chunks_to_claim"),
            models.Index(fields=["job"], condition=Q(state__in=["pending", "running"]), name="chunks_unfinished"),
        ]

    def __str__(self) -> str:
        return f"{self.step} {self.turn} of job {self.job_id}"


class Problem(models.Model):
    """Something wrong with one file or record, which did not stop its job."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="problems")
    path = models.TextField()
    reason = models.TextField()

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"
