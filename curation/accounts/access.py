"""Decides who may do what. Pages and the API both ask here."""

import enum
from dataclasses import dataclass
from typing import cast

from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.http import HttpRequest

from curation.accounts.models import Membership, Project
from scenebox.errors import NotFound, PermissionDenied


class Access(enum.IntEnum):
    """The levels of access to a project. Each includes those below it."""

    READ = 1
    WRITE = 2
    ADMINISTER = 3


ACCESS_OF_ROLE: dict[str, Access] = {
    Membership.Role.VIEWER: Access.READ,
    Membership.Role.CURATOR: Access.WRITE,
    Membership.Role.ADMINISTRATOR: Access.ADMINISTER,
}


@dataclass(frozen=True)
class Caller:
    """The user behind a request, and whether their token limits them to reading."""

    user: User
    read_only: bool = False

    @property
    def is_administrator(self) -> bool:
        """Return whether the caller administers the whole server."""
        return self.user.is_superuser and not self.read_only

    def projects(self) -> QuerySet[Project]:
        """Return the projects that the caller may see."""
        if self.user.is_superuser:
            return Project.objects.all()
        return Project.objects.filter(memberships__user=self.user)

    def access_to(self, project: Project) -> Access:
        if self.read_only:
            return Access.READ
        if self.user.is_superuser:
            return Access.ADMINISTER
        return ACCESS_OF_ROLE[project.memberships.get(user=self.user).role]

    def project(self, name: str, needed: Access) -> Project:
        """Return the named project, if the caller has this access to it.

        Somebody else's project is answered like one that does not exist, so that names do not leak.
        """
        project = None if "\0" in name else self.projects().filter(name=name).first()
        if project is None:
            raise NotFound(f"There is no project {name!r}, or you are not a member of it.")
        self.require(needed, project)
        return project

    def require(self, needed: Access, project: Project) -> None:
        """Raise `PermissionDenied` unless the caller has this access to a project that they can see."""
        if needed > Access.READ and self.access_to(project) < needed:
            self.refuse(needed)

    def refuse(self, needed: Access) -> None:
        """Raise the `PermissionDenied` that explains what the caller lacks."""
        if self.read_only:
            raise PermissionDenied("This token is read-only.")
        who = "an administrator" if needed == Access.ADMINISTER else "a curator of the project"
        raise PermissionDenied(f"Only {who} may do this.")


def signed_in_user(request: HttpRequest) -> User:
    """Return the user of a page's request. The middleware has turned away everybody who is not signed in."""
    return cast(User, request.user)
