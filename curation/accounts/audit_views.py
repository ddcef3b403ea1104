"""The pages of the audit log, for a project and for the whole server, and their CSV files."""

from typing import Any

from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import FileResponse, HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from curation.accounts import audit, audit_log
from curation.accounts.access import Access, Caller, signed_in_user
from curation.accounts.audit_serializers import AuditFilterSerializer
from curation.accounts.models import AuditEntry, Project
from curation.core.forms import ApiField, PageForm, PageNumberForm
from curation.core.pages import ProjectRequest, project_page

_ENTRIES_PER_PAGE = 50
_MAX_USERS_OFFERED = 500


class AuditFilterForm(PageForm):
    typed = ApiField(AuditFilterSerializer, "search", label="Search")
    user = ApiField(AuditFilterSerializer, "user")
    via = ApiField(AuditFilterSerializer, "via", label="Through")
    outcome = ApiField(AuditFilterSerializer, "outcome", initial=audit_log.ALL)
    since = ApiField(AuditFilterSerializer, "since", label="From")
    until = ApiField(AuditFilterSerializer, "until")


@project_page(Access.ADMINISTER, "GET")
def project_log(request: ProjectRequest) -> HttpResponse:
    return request.render("accounts/audit.html", **_build_context(request.http, request.project))


@project_page(Access.ADMINISTER, "GET")
def export_project_log(request: ProjectRequest) -> FileResponse:
    return _export(request.http, request.project)


@require_safe
def server_log(request: HttpRequest) -> HttpResponse:
    _require_administrator(request)
    return render(request, "accounts/audit.html", _build_context(request, None))


@require_safe
def export_server_log(request: HttpRequest) -> FileResponse:
    _require_administrator(request)
    return _export(request, None)


def _require_administrator(request: HttpRequest) -> None:
    audit.name_attempt("read the server's audit log")
    if not (caller := Caller(signed_in_user(request))).is_administrator:
        caller.refuse(Access.ADMINISTER)


def _find_entries(request: HttpRequest, project: Project | None) -> tuple[QuerySet[AuditEntry], dict[str, Any]]:
    filters = AuditFilterForm(request.GET).validated_data()
    filters["search"] = filters.pop("typed")
    return audit_log.find_entries(project, **filters), filters


def _build_context(request: HttpRequest, project: Project | None) -> dict[str, Any]:
    entries, filters = _find_entries(request, project)
    paginator = Paginator(entries.select_related("project").order_by("-pk"), _ENTRIES_PER_PAGE)
    page = paginator.get_page(PageNumberForm(request.GET).validated_data()["page"])
    users = audit_log.find_entries(project).order_by("user").values_list("user", flat=True).distinct()
    return {
        "page": page,
        "lines": audit_log.describe_entries(list(page)),
        "filters": filters,
        "is_filtered": any((filters | {"outcome": filters["outcome"] != audit_log.ALL}).values()),
        "users": sorted({*users[:_MAX_USERS_OFFERED], filters["user"]} - {""}),
        "ways": AuditEntry.Via.choices,
    }


def _export(request: HttpRequest, project: Project | None) -> FileResponse:
    file = audit_log.write_csv(_find_entries(request, project)[0])
    name = f"audit-log-{project.name}.csv" if project else "audit-log.csv"
    return FileResponse(file, as_attachment=True, filename=name, content_type="text/csv; charset=utf-8")
