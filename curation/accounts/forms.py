"""The forms for members, the audit log and personal tokens."""

from django import forms

from curation.accounts.serializers import MemberSerializer
from curation.core.forms import ApiField, PageForm

_NEVER = "never"


class RoleForm(PageForm):
    """Sets a user's role. A blank role takes the user out of the project."""

    username = ApiField(MemberSerializer, "username", label="User name")
    role = ApiField(MemberSerializer, "role", required=False)


class AuditFilterForm(PageForm):
    typed = forms.CharField(label="Search", required=False)


class LifetimeField(forms.IntegerField):
    """Holds a number of days, or None for the word "never". A blank is an error, so no token is endless by accident."""

    def clean(self, value: str | None) -> int | None:
        return None if value == _NEVER else super().clean(value)


class TokenForm(PageForm):
    """Describes a new personal token. `services.create_personal_token` checks the name and the lifetime."""

    name = forms.CharField(required=False)
    read_only = forms.BooleanField(required=False)
    days = LifetimeField()
