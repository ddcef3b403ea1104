"""The API for projects, their members and invitations, and the server's users."""

from django.contrib.auth.models import User
from django.db.models import F
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts import invitations, passwords, services, users
from curation.accounts.access import Access
from curation.accounts.serializers import (
    GroupRoleSerializer,
    InvitationSerializer,
    LinkSerializer,
    MemberSerializer,
    NewInvitationSerializer,
    ProjectSerializer,
    UserSerializer,
)
from curation.core.api import ApiView

_NO_STORE = {"Cache-Control": "no-store"}


class Projects(ApiView):
    access = {"get": Access.READ, "post": Access.ADMINISTER}
    audit_actions = {"post": "Make a project"}

    @extend_schema(responses=ProjectSerializer(many=True))
    def get(self, request: Request) -> Response:
        """List the projects that the caller may see."""
        return self.paginate(self.caller.projects(), ProjectSerializer)

    @extend_schema(request=ProjectSerializer, responses={201: ProjectSerializer})
    def post(self, request: Request) -> Response:
        """Make a project. Needs an administrator."""
        project = services.create_project(self.body(ProjectSerializer)["name"])
        return Response(ProjectSerializer(project).data, status=201)


class Members(ApiView):
    access = {"get": Access.READ, "post": Access.ADMINISTER}
    audit_actions = {"post": "Set a user's role"}

    @extend_schema(responses=MemberSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """List the project's members."""
        rows = self.project.memberships.annotate(username=F("user__username"))
        return self.paginate(rows, MemberSerializer)

    @extend_schema(request=MemberSerializer, responses={204: None})
    def post(self, request: Request, project: str) -> Response:
        """Set a user's role. Null takes them out of the project, unless one of their groups has a role in it."""
        services.set_role(self.project, self.caller, **self.body(MemberSerializer))
        return Response(status=204)


class GroupRoles(ApiView):
    access = {"get": Access.ADMINISTER, "post": Access.ADMINISTER}
    audit_actions = {"post": "Set a group's role"}

    @extend_schema(responses=GroupRoleSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """List the groups at the single sign-on provider that have a role in the project."""
        return self.paginate(self.project.group_roles.all(), GroupRoleSerializer)

    @extend_schema(request=GroupRoleSerializer, responses={204: None})
    def post(self, request: Request, project: str) -> Response:
        """Set a group's role. Null takes the group out of the project."""
        services.set_group_role(self.project, self.caller, **self.body(GroupRoleSerializer))
        return Response(status=204)


class Invitations(ApiView):
    access = {"get": Access.ADMINISTER, "post": Access.ADMINISTER}
    audit_actions = {"post": "Invite"}

    @extend_schema(responses=InvitationSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """List the invitations that are open."""
        return self.paginate(invitations.open_invitations().filter(project=self.project), InvitationSerializer)

    @extend_schema(request=InvitationSerializer, responses={201: NewInvitationSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Make a link that lets one person join the project within a week."""
        invitation, link = invitations.invite(self.project, self.caller.user, **self.body(InvitationSerializer))
        described = InvitationSerializer(invitation).data | {"url": request.build_absolute_uri(link)}
        return Response(described, status=201, headers=_NO_STORE)


class InvitationDetail(ApiView):
    access = {"delete": Access.ADMINISTER}
    audit_actions = {"delete": "Withdraw an invitation"}

    @extend_schema(responses={204: None})
    def delete(self, request: Request, project: str, invitation_id: int) -> Response:
        """Withdraw an invitation."""
        invitations.withdraw(self.project, invitation_id)
        return Response(status=204)


class Users(ApiView):
    access = {"get": Access.ADMINISTER}

    @extend_schema(responses=UserSerializer(many=True))
    def get(self, request: Request) -> Response:
        """List the server's users."""
        return self.paginate(User.objects.all(), UserSerializer)


class UserDetail(ApiView):
    access = {"patch": Access.ADMINISTER, "delete": Access.ADMINISTER}
    audit_actions = {"patch": "Change a user", "delete": "Delete a user"}

    @extend_schema(request=UserSerializer, responses=UserSerializer)
    def patch(self, request: Request, username: str) -> Response:
        """Give or take the administration of the server, or switch a user on or off. The last administrator stays."""
        user, changes = users.find_user(username), self.body(UserSerializer)
        users.update_user(user, is_administrator=changes.get("is_superuser"), is_active=changes.get("is_active"))
        return Response(UserSerializer(user).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, username: str) -> Response:
        """Delete a user, unless they are the last administrator. Their schedules pass to an administrator."""
        users.delete_user(users.find_user(username))
        return Response(status=204)


class ResetLink(ApiView):
    access = {"post": Access.ADMINISTER}
    audit_actions = {"post": "Make a reset link"}

    @extend_schema(request=None, responses={201: LinkSerializer})
    def post(self, request: Request, username: str) -> Response:
        """Make a link with which the user chooses a new password within a day."""
        link = passwords.issue_reset_link(users.find_user(username), self.caller.user)
        return Response({"url": request.build_absolute_uri(link)}, status=201, headers=_NO_STORE)


urlpatterns = [
    path("projects/", Projects.as_view()),
    path("projects/<str:project>/members/", Members.as_view()),
    path("projects/<str:project>/group-roles/", GroupRoles.as_view()),
    path("projects/<str:project>/invitations/", Invitations.as_view()),
    path("projects/<str:project>/invitations/<int:invitation_id>/", InvitationDetail.as_view()),
    path("users/", Users.as_view()),
    path("users/<str:username>/", UserDetail.as_view()),
    path("users/<str:username>/reset-link/", ResetLink.as_view()),
]
