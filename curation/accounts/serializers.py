"""The API's forms of projects, members, invitations and users."""

from rest_framework import serializers

from curation.accounts.models import Membership


class ProjectSerializer(serializers.Serializer):
    name = serializers.CharField()
    created_at = serializers.DateTimeField(read_only=True)


class MemberSerializer(serializers.Serializer):
    username = serializers.CharField()
    role = serializers.ChoiceField(Membership.Role.choices, allow_null=True)


class GroupRoleSerializer(serializers.Serializer):
    group = serializers.CharField(max_length=300, help_text="The name that the single sign-on provider sends.")
    role = serializers.ChoiceField(Membership.Role.choices, allow_null=True)


class InvitationSerializer(serializers.Serializer):
    id = serializers.IntegerField(read_only=True)
    role = serializers.ChoiceField(Membership.Role.choices)
    note = serializers.CharField(max_length=100, allow_blank=True, default="", help_text="Whom it is for.")
    created_by = serializers.CharField(read_only=True)
    expires_at = serializers.DateTimeField(read_only=True)


class LinkSerializer(serializers.Serializer):
    url = serializers.CharField(help_text="It works once, and is not shown again.")


class NewInvitationSerializer(InvitationSerializer, LinkSerializer):
    pass


class UserSerializer(serializers.Serializer):
    username = serializers.CharField(read_only=True)
    is_administrator = serializers.BooleanField(source="is_superuser", required=False)
    is_active = serializers.BooleanField(required=False)
    last_login = serializers.DateTimeField(read_only=True, allow_null=True)
