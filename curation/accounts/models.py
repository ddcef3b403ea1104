"""Projects, memberships, tokens, links that work once, identities at a provider, and audit entries."""

from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.contrib.postgres.fields import ArrayField
from django.core.validators import RegexValidator
from django.db import models
from django.utils import timezone

PROJECT_NAME = RegexValidator(
    r"\A\w[\w .-]*(?<! )\Z",
    "Use letters, digits, spaces, '.', '-' and '_', and start with a letter or digit.",
)


def server_administrators() -> models.QuerySet[User]:
    """Return the active administrators of the whole server, oldest first."""
    return User.objects.filter(is_superuser=True, is_active=True).order_by("pk")


def pass_to_administrator(collector: Any, field: Any, rows: Any, using: str) -> None:
    """An `on_delete` that gives a deleted user's rows to the oldest administrator who stays. Migrations name it."""
    leaving = [user.pk for user in collector.data[User]]
    if heir := server_administrators().exclude(pk__in=leaving).first():
        collector.add_field_update(field, heir, rows)
    else:
        models.PROTECT(collector, field, rows, using)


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

    def lock_members(self) -> None:
        """Make other changes of roles wait for this transaction, so the last two administrators cannot both leave."""
        Project.including_deleted.select_for_update(no_key=True).get(pk=self.pk)


class Membership(models.Model):
    """A user's role in a project."""

    class Role(models.TextChoices):
        VIEWER = "viewer"
        CURATOR = "curator"
        ADMINISTRATOR = "administrator"

    project = models.ForeignKey(Project, models.CASCADE, related_name="memberships")
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="memberships")
    role = models.CharField(max_length=20, choices=Role, default=Role.CURATOR)
    from_groups = models.BooleanField(default=False, db_default=False, editable=False)
    """Whether the role follows the user's groups at the provider. A role that was given by hand does not."""

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "user"], name="one_role_per_project")]

    def __str__(self) -> str:
        return f"{self.user} in {self.project}"


class GroupRole(models.Model):
    """The role that the members of a group at the single sign-on provider have in a project."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="group_roles")
    group = models.CharField(max_length=300)
    role = models.CharField(max_length=20, choices=Membership.Role)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "group"], name="one_role_per_group")]

    def __str__(self) -> str:
        return f"{self.group} in {self.project}"


class Identity(models.Model):
    """Ties a user to an account at the single sign-on provider, and keeps their groups as of the last sign-in."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, related_name="identity")
    issuer = models.TextField()
    subject = models.TextField()
    groups = ArrayField(models.TextField(), default=list)
    administers_by_group = models.BooleanField(default=False)
    """Whether a group made the user an administrator of the server. Only then does leaving the group end that."""

    class Meta:
        verbose_name_plural = "identities"
        constraints = [models.UniqueConstraint(fields=["issuer", "subject"], name="one_user_per_identity")]

    def __str__(self) -> str:
        return f"{self.subject} at {self.issuer}"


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
        return f"{self.subject} {self.predicate}"

    @property
    def subject(self) -> str:
        """Return who acted. An author who is no user is stored in parentheses, which no user's name can have."""
        return self.user[1:-1].capitalize() if self.user.startswith("(") else self.user

    @property
    def predicate(self) -> str:
        """Return the rest of the sentence. An entry of the first release has only its action."""
        text = self.sentence or f"did “{self.action}”"
        return text if text.endswith((".", "?")) else f"{text}."


class SignInLink(models.Model):
    """Signs a user in once, without a password. Only the digest of its code is stored."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE)
    digest = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"Sign-in link of {self.user}"


class Invitation(models.Model):
    """Lets one person join a project. It names no account, so it opens none. Only its code's digest is stored."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="invitations")
    role = models.CharField(max_length=20, choices=Membership.Role)
    note = models.CharField(max_length=100, blank=True, help_text="Whom it is for.")
    digest = models.CharField(max_length=64, unique=True)
    created_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"Invitation to {self.project}"


class PasswordReset(models.Model):
    """Lets a user choose a new password once. Only the digest of its code is stored."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    digest = models.CharField(max_length=64, unique=True)
    password_digest = models.CharField(max_length=64)
    """The digest of the password's hash when the link was made. Any later change of the password ends the link."""
    created_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, null=True, related_name="+")
    """None stands for a command on the server."""
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"Reset link of {self.user}"
