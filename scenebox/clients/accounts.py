"""The client's calls for a project's members and invitations, and for the server's users."""

from scenebox.clients.results import Invitation, Member, User
from scenebox.clients.transport import Transport, quote_segment


class AccountCalls:
    """All but `members` need an administrator: of the project, or for the calls on users, of the whole server."""

    _transport: Transport

    def members(self) -> list[Member]:
        """Return the project's members. Each has its `username` and `role`."""
        return list(self._transport.pages("members/"))

    def set_role(self, username: str, role: str | None) -> None:
        """Make a user a `"viewer"`, `"curator"` or `"administrator"` of the project. None takes that role away.

        Args:
            username: The user's name.
            role: `"viewer"`, `"curator"`, `"administrator"` or None.
        """
        self._transport.call("POST", "members/", {"username": username, "role": role})

    def group_roles(self) -> dict[str, str]:
        """Return the role of each group at the single sign-on provider that has one in the project."""
        return {rule["group"]: rule["role"] for rule in self._transport.pages("group-roles/")}

    def set_group_role(self, group: str, role: str | None) -> None:
        """Give the members of a group at the single sign-on provider a role in the project. None takes it away.

        Args:
            group: The group's name, as the provider sends it.
            role: `"viewer"`, `"curator"`, `"administrator"` or None.
        """
        self._transport.call("POST", "group-roles/", {"group": group, "role": role}, repeatable=False)

    def invite(self, role: str = "viewer", note: str = "") -> str:
        """Return a link that lets one person join the project within a week.

        Args:
            role: `"viewer"`, `"curator"` or `"administrator"`.
            note: Whom it is for.
        """
        return self._transport.call("POST", "invitations/", {"role": role, "note": note}, repeatable=False)["url"]

    def invitations(self) -> list[Invitation]:
        """Return the open invitations. Each has its `id`, `role`, `note`, `created_by` and `expires_at`."""
        return list(self._transport.pages("invitations/"))

    def withdraw_invitation(self, invitation_id: int) -> None:
        """Make an invitation's link stop working.

        Args:
            invitation_id: The `id` of one of `invitations()`.
        """
        self._transport.call("DELETE", f"invitations/{int(invitation_id)}/", repeatable=False)

    def users(self) -> list[User]:
        """Return the server's users. Each has its `username`, `is_administrator`, `is_active` and `last_login`."""
        return list(self._transport.pages("/users/"))

    def update_user(self, username: str, is_administrator: bool | None = None, is_active: bool | None = None) -> None:
        """Give or take the administration of the server, or switch a user on or off. None leaves a thing as it is.

        Args:
            username: The user's name.
            is_administrator: Whether they administer the whole server.
            is_active: Whether they may sign in and use their tokens.
        """
        changes = {"is_administrator": is_administrator, "is_active": is_active}
        body = {name: value for name, value in changes.items() if value is not None}
        self._transport.call("PATCH", f"/users/{quote_segment(username)}/", body)

    def delete_user(self, username: str) -> None:
        """Delete a user with their tokens and roles. Their work stays, and their schedules pass to an administrator.

        Args:
            username: The user's name.
        """
        self._transport.call("DELETE", f"/users/{quote_segment(username)}/", repeatable=False)

    def reset_link(self, username: str) -> str:
        """Return a link with which a user chooses a new password, once and within a day.

        Args:
            username: The user's name.
        """
        return self._transport.call("POST", f"/users/{quote_segment(username)}/reset-link/", repeatable=False)["url"]
