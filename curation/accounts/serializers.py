"""The API's forms of projects, members and audit entries."""

from rest_framework import serializers

from curation.accounts.models import AuditEntry, Membership


class ProjectSerializer(serializers.Serializer):
    name = serializers.CharField()
    created_at = serializers.DateTimeField(read_only=True)


class MemberSerializer(serializers.Serializer):
    username = serializers.CharField()
    role = serializers.ChoiceField(Membership.Role.choices, allow_null=True)


class AuditSerializer(serializers.ModelSerializer):
    details = serializers.DictField(child=serializers.CharField(), help_text="Parts of the request, shortened.")

    class Meta:
        model = AuditEntry
        fields = ["created_at", "user", "token", "action", "details"]
