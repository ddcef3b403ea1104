"""Turns the groups that a single sign-on provider names into roles. What was given by hand is left alone."""

from collections.abc import Collection

from django.contrib.auth.models import User
from django.db.models import Q, QuerySet

from curation.accounts import audit
from curation.accounts.access import ACCESS_OF_ROLE
from curation.accounts.models import Identity, Project
from curation.accounts.users import check_administrator_remains, set_administrator
from scenebox.errors import Conflict


def update_groups(identity: Identity, groups: Collection[str], administrator_groups: Collection[str]) -> None:
    """Store a user's groups, and give and take the roles that follow from them. Call it inside a transaction."""
    user = identity.user
    identity.groups = sorted(set(groups))
    _update_administration(identity, should_administer=not set(groups).isdisjoint(administrator_groups))
    identity.save()
    affected = Q(pk__in=Project.objects.filter(group_roles__group__in=identity.groups))
    affected |= Q(pk__in=user.memberships.filter(from_groups=True).values("project"))
    for project in Project.objects.filter(affected).order_by("pk"):
        project.lock_members()
        apply_group_roles(project, User.objects.filter(pk=user.pk), by=user)


def _update_administration(identity: Identity, should_administer: bool) -> None:
    user = identity.user
    if should_administer and not user.is_superuser:
        set_administrator(user, True)
        identity.administers_by_group = True
        audit.record(None, "became an administrator of the server through a group", by=user)
    elif identity.administers_by_group and not should_administer:
        try:
            check_administrator_remains([user])
        except Conflict:
            audit.record(None, "left the administrators' group, and stayed the server's last administrator", by=user)
        else:
            set_administrator(user, False)
            identity.administers_by_group = False
            audit.record(None, "left the administrators' group, and no longer administers the server", by=user)


def apply_group_roles(project: Project, users: QuerySet[User], by: User | None = None) -> None:
    """Give each user the highest role that their groups have in the project, whose members the caller has locked.

    `by` is the one user, if they are signing in.
    """
    role_of_group = dict(project.group_roles.values_list("group", "role"))
    members = {member.user_id: member for member in project.memberships.filter(user__in=users)}
    for identity in Identity.objects.filter(user__in=users).select_related("user").order_by("pk"):
        user, member = identity.user, members.get(identity.user_id)
        roles = [role_of_group[group] for group in identity.groups if group in role_of_group]
        role = max(roles, key=ACCESS_OF_ROLE.__getitem__) if roles else None
        if member and (member.role == role or not member.from_groups):
            continue
        if role:
            project.memberships.update_or_create(user=user, defaults={"role": role, "from_groups": True})
            if by:
                audit.record(project, "got the role {} through a group", role, by=by)
            else:
                audit.record(project, "gave {} the role {} through a group", user, role)
        elif member:
            member.delete()
            if by:
                audit.record(project, "left the project, in which their groups have no role", by=by)
            else:
                audit.record(project, "removed {}, whose groups have no role in the project", user)
