"""The API for the audit log of a project, and for that of the whole server."""

from typing import Any

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts import audit_log
from curation.accounts.access import Access
from curation.accounts.audit_serializers import AuditFilterSerializer, AuditSerializer
from curation.accounts.models import AuditEntry, Project
from curation.core.api import ApiView


class _AuditView(ApiView):
    access = {"get": Access.ADMINISTER}

    def list_entries(self, project: Project | None) -> Response:
        filters = AuditFilterSerializer(data=self.request.query_params)
        filters.is_valid(raise_exception=True)
        entries = audit_log.find_entries(project, **filters.validated_data).select_related("project")
        return self.paginate_with(entries, _serialize)


def _serialize(entries: list[AuditEntry]) -> Any:
    return AuditSerializer(audit_log.describe_entries(entries), many=True).data


class AuditLog(_AuditView):
    @extend_schema(parameters=[AuditFilterSerializer], responses=AuditSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """List who has changed what in the project, oldest first. `outcome` adds the refused attempts."""
        return self.list_entries(self.project)


class ServerAuditLog(_AuditView):
    @extend_schema(
        operation_id="server_audit_log_list", parameters=[AuditFilterSerializer], responses=AuditSerializer(many=True)
    )
    def get(self, request: Request) -> Response:
        """List the entries of all projects, and those about users and the server, oldest first."""
        return self.list_entries(None)


urlpatterns = [
    path("audit-log/", ServerAuditLog.as_view()),
    path("projects/<str:project>/audit-log/", AuditLog.as_view()),
]
