"""Links that let one person join a project, with their own account or a new one."""

import secrets
from datetime import timedelta

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.urls import reverse
from django.utils import timezone

from curation.accounts import audit
from curation.accounts.access import ACCESS_OF_ROLE
from curation.accounts.encryption import digest
from curation.accounts.models import Invitation, Membership, Project
from curation.accounts.passwords import store_password
from curation.accounts.services import delete_expired_links
from curation.accounts.users import create_user
from scenebox.errors import Conflict, NotFound

LIFETIME = timedelta(days=7)
MAX_OPEN = 100


def open_invitations() -> QuerySet[Invitation]:
    """Return the invitations that work. One ends when its author no longer administers the project."""
    administers_project = Membership.objects.filter(
        project=OuterRef("project"), user=OuterRef("created_by"), role=Membership.Role.ADMINISTRATOR
    )
    return Invitation.objects.filter(
        Q(created_by__is_superuser=True) | Exists(administers_project),
        created_by__is_active=True,
        project__deleted_at=None,
        expires_at__gt=timezone.now(),
    ).select_related("project", "created_by")


@transaction.atomic
def invite(project: Project, author: User, role: str, note: str = "") -> tuple[Invitation, str]:
    """Return a new invitation and the path of its link, which cannot be recovered afterwards."""
    delete_expired_links()
    if open_invitations().filter(project=project).count() >= MAX_OPEN:
        raise Conflict(f"The project has {MAX_OPEN} open invitations. Withdraw one first.")
    code = secrets.token_urlsafe(32)
    invitation = project.invitations.create(
        role=role, note=note, digest=digest(code), created_by=author, expires_at=timezone.now() + LIFETIME
    )
    audit.record(project, "invited {} as {}", _describe_guest(invitation), role)
    return invitation, reverse("invitation", args=[code])


@transaction.atomic
def withdraw(project: Project, invitation_id: int) -> None:
    if (invitation := project.invitations.select_for_update().filter(pk=invitation_id).first()) is None:
        raise NotFound(f"The project has no invitation {invitation_id}. It may have been accepted.")
    invitation.delete()
    audit.record(project, "withdrew the invitation of {} as {}", _describe_guest(invitation), invitation.role)


def _describe_guest(invitation: Invitation) -> str:
    return f"“{invitation.note}”" if invitation.note else "somebody"


def find_invitation(code: str, lock: bool = False) -> Invitation:
    invitations = open_invitations().select_for_update(of=["self"]) if lock else open_invitations()
    if (invitation := invitations.filter(digest=digest(code)).first()) is None:
        raise NotFound("This invitation has been used or withdrawn, or has expired. Ask for a new one.")
    return invitation


def find_sufficient_role(invitation: Invitation, user: User) -> str | None:
    """Return the user's role in the project, if the invitation would give them no more than that."""
    member = invitation.project.memberships.filter(user=user).first()
    return member.role if member and ACCESS_OF_ROLE[member.role] >= ACCESS_OF_ROLE[invitation.role] else None


@transaction.atomic
def accept(code: str, user: User) -> Project:
    """Use up an invitation for a user who is signed in. It never lowers a role."""
    invitation = find_invitation(code, lock=True)
    project = invitation.project
    project.lock_members()
    if role := find_sufficient_role(invitation, user):
        raise Conflict(f"You are a member already, as {role}. The invitation is still unused.")
    project.memberships.update_or_create(user=user, defaults={"role": invitation.role, "from_groups": False})
    invitation.delete()
    audit.record(project, "joined the project as {}, invited by {}", invitation.role, invitation.created_by, by=user)
    return project


@transaction.atomic
def accept_with_new_account(code: str, username: str, password: str) -> tuple[User, Project]:
    """Make an account and use up the invitation for it. A refused name or password leaves the invitation open."""
    invitation = find_invitation(code, lock=True)
    user = create_user(username)
    store_password(user, password)
    audit.record(None, "made their account, invited by {}", invitation.created_by, by=user)
    return user, accept(code, user)
