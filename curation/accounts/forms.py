"""The forms for projects, members, users, passwords and personal tokens."""

from typing import Any

from django import forms

from curation.accounts.serializers import GroupRoleSerializer, InvitationSerializer, MemberSerializer, ProjectSerializer
from curation.core.forms import ApiField, PageForm, PageNumberForm

_NEVER = "never"


class ProjectForm(PageForm):
    name = ApiField(ProjectSerializer, "name")


class NewMemberForm(PageForm):
    username = ApiField(MemberSerializer, "username", label="User name")
    role = ApiField(MemberSerializer, "role")


class RoleForm(PageForm):
    """Sets a user's role. A blank role takes the user out of the project."""

    username = ApiField(MemberSerializer, "username", label="User name")
    role = ApiField(MemberSerializer, "role", required=False)


class LifetimeField(forms.IntegerField):
    """Holds a number of days, or None for the word "never". A blank is an error, so no token is endless by accident."""

    def clean(self, value: str | None) -> int | None:
        return None if value == _NEVER else super().clean(value)


class TokenForm(PageForm):
    """Describes a new personal token. `services.create_personal_token` checks the name and the lifetime."""

    name = forms.CharField(required=False)
    read_only = forms.BooleanField(required=False)
    days = LifetimeField()


class GroupRoleForm(PageForm):
    """Sets a group's role. A blank role takes the group out of the project."""

    group = ApiField(GroupRoleSerializer, "group")
    role = ApiField(GroupRoleSerializer, "role", required=False)


class InvitationForm(PageForm):
    role = ApiField(InvitationSerializer, "role")
    note = ApiField(InvitationSerializer, "note", label="For")


class UserSearchForm(PageNumberForm):
    typed = forms.CharField(label="Search", required=False)


class UserForm(PageForm):
    """Names a user, and what to change about them. What is left out stays."""

    username = ApiField(MemberSerializer, "username", label="User name")
    is_administrator = forms.NullBooleanField()
    is_active = forms.NullBooleanField()


class PasswordField(forms.CharField):
    """Holds a password. Its name must be in `AXES_SENSITIVE_PARAMETERS`, or a wrong attempt would store it."""

    def __init__(self, label: str) -> None:
        super().__init__(label=label, strip=False, max_length=1_000)


class OldPasswordForm(PageForm):
    old_password = PasswordField("Current password")


class NewPasswordForm(PageForm):
    new_password1 = PasswordField("New password")
    new_password2 = PasswordField("New password again")

    def clean(self) -> dict[str, Any]:
        if not self.errors and self.cleaned_data["new_password1"] != self.cleaned_data["new_password2"]:
            raise forms.ValidationError("The two new passwords differ.")
        return super().clean()


class NewAccountForm(NewPasswordForm):
    username = ApiField(MemberSerializer, "username", label="User name")
