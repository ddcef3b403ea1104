"""Projects, memberships, tokens, sign-in links and audit entries."""

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.core.validators import RegexValidator
from django.db import models
from django.utils import timezone

PROJECT_NAME = RegexValidator(
    r"\A\w[\w .-]*(?<! )\Z",
    "Use letters, digits, spaces, '.', '-' and '_', and start with a letter or digit.",
)


class LiveProjectManager(models.Manager["Project"]):
    """Leaves out the projects that have been deleted, and whose rows are still being removed."""

    def get_queryset(self) -> models.QuerySet["Project"]:
        return super().get_queryset().filter(deleted_at=None)


class Project(models.Model):
    """A namespace for assets and sets, and the unit of access."""

    name = models.CharField(max_length=100, unique=True, validators=[PROJECT_NAME])
    created_at = models.DateTimeField(auto_now_add=True)
    deleted_at = models.DateTimeField(null=True, editable=False)

    objects = LiveProjectManager()
    including_deleted = models.Manager()  # noqa: DJ012 (The first manager is the default.)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class Membership(models.Model):
    """A user's role in a project."""

    class Role(models.TextChoices):
        VIEWER = "viewer"
        CURATOR = "curator"
        ADMINISTRATOR = "administrator"

    project = models.ForeignKey(Project, models.CASCADE, related_name="memberships")
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="memberships")
    role = models.CharField(max_length=20, choices=Role, default=Role.CURATOR)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "user"], name="one_role_per_project")]

    def __str__(self) -> str:
        return f"{self.user} in {self.project}"


class ApiToken(models.Model):
    """Lets a program act as a user. Only the digest of its secret is stored."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="api_tokens")
    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    start = models.CharField("starts with", max_length=12, editable=False)
    read_only = models.BooleanField(default=False, help_text="May search and stream, and change nothing.")
    expires_at = models.DateTimeField(null=True, blank=True)
    revoked = models.BooleanField(default=False)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        verbose_name = "API token"

    def __str__(self) -> str:
        return self.name

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()


class AuditEntry(models.Model):
    """One change, or one refused attempt. Names are kept as text, so that an entry outlives what it speaks of."""

    class Via(models.TextChoices):
        PAGE = "page", "A page"
        ADMIN = "admin", "The admin"
        TOKEN = "token", "A token"
        READ_ONLY_TOKEN = "read_only_token", "A read-only token"
        COMMAND = "command", "A command"

    project = models.ForeignKey(Project, models.SET_NULL, null=True, related_name="audit_entries", db_index=False)
    project_name = models.TextField(db_default="", default="")
    also_in = ArrayField(models.BigIntegerField(), null=True, help_text="The projects that a token opened then.")
    user = models.TextField()
    token = models.TextField(blank=True, help_text="The name and start of the API token, if one was used.")
    via = models.CharField(max_length=20, choices=Via, db_default=Via.PAGE, default=Via.PAGE)
    sentence = models.TextField(db_default="", default="", help_text="Without its subject. Old entries have none.")
    links = models.JSONField(db_default=[], default=list, help_text="Where the sentence names rows that have a page.")
    action = models.TextField()
    details = models.JSONField(default=dict)
    refused = models.BooleanField(db_default=False, default=False)
    status = models.PositiveSmallIntegerField(null=True, help_text="The HTTP status of a refusal.")
    times = models.PositiveIntegerField(db_default=1, default=1, help_text="How many equal refusals it stands for.")
    job_id = models.BigIntegerField(null=True, help_text="The job that this started.")
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        verbose_name_plural = "audit log"
        indexes = [
            models.Index(fields=["project", "id"], name="audit_of_project"),
            models.Index(fields=["created_at"], name="audit_by_time"),
            models.Index(fields=["job_id"], condition=models.Q(job_id__isnull=False), name="audit_of_job"),
        ]

    def __str__(self) -> str:
        return self.action


class SignInLink(models.Model):
    """Signs a user in once, without a password. Only the digest of its code is stored."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE)
    digest = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"Sign-in link of {self.user}"
