"""The API's forms of the audit log's filters and entries."""

from rest_framework import serializers

from curation.accounts import audit_log
from curation.accounts.models import AuditEntry


class AuditFilterSerializer(serializers.Serializer):
    search = serializers.CharField(default="", allow_blank=True, max_length=300, help_text="Words that all occur.")
    user = serializers.CharField(default="", allow_blank=True)
    via = serializers.ChoiceField(AuditEntry.Via.choices, default="", help_text="`token` includes read-only ones.")
    outcome = serializers.ChoiceField(audit_log.OUTCOMES, default=audit_log.DONE)
    since = serializers.DateField(default=None, help_text="The first day, in UTC.")
    until = serializers.DateField(default=None, help_text="The last day, in UTC.")


class AuditLinkSerializer(serializers.Serializer):
    text = serializers.CharField()
    url = serializers.CharField(help_text="The path of a page on this server.")


class AuditSerializer(serializers.Serializer):
    id = serializers.IntegerField(source="entry.pk")
    created_at = serializers.DateTimeField(source="entry.created_at")
    project = serializers.CharField(source="entry.project_name", help_text="Empty if it concerns the whole server.")
    user = serializers.CharField(source="entry.user")
    via = serializers.ChoiceField(AuditEntry.Via.choices, source="entry.via")
    token = serializers.CharField(source="entry.token", help_text="The name and start of the token, if one was used.")
    sentence = serializers.CharField(source="entry")
    links = AuditLinkSerializer(many=True, help_text="What the sentence names, as far as it still exists.")
    refused = serializers.BooleanField(source="entry.refused")
    times = serializers.IntegerField(source="entry.times", help_text="How many equal refusals it stands for.")
    action = serializers.CharField(source="entry.action", help_text="A short name for what was asked.")
    details = serializers.DictField(
        source="entry.details", child=serializers.CharField(), help_text="Parts of the request, shortened."
    )
