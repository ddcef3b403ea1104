"""The admin pages for projects, tokens and the audit log."""

from typing import Any

from django.contrib import admin, messages
from django.contrib.auth.models import Group
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from curation.accounts import services
from curation.accounts.models import ApiToken, AuditEntry, Membership, Project
from curation.core.admin import ReadOnlyAdmin

admin.site.unregister(Group)  # Access comes from memberships; groups would suggest otherwise.


class MembershipInline(admin.TabularInline):
    model = Membership
    extra = 1


@admin.register(Project)
class ProjectAdmin(admin.ModelAdmin):
    list_display = ["name", "created_at"]
    search_fields = ["name"]
    inlines = [MembershipInline]

    def has_delete_permission(self, request: HttpRequest, obj: Project | None = None) -> bool:
        """Allow deleting only a project without sources, since Django would load all its rows to confirm it."""
        return obj is not None and not obj.sources.exists()


@admin.register(ApiToken)
class ApiTokenAdmin(admin.ModelAdmin):
    list_display = ["name", "user", "start", "read_only", "expires_at", "revoked"]
    list_filter = ["read_only", "revoked"]
    list_select_related = ["user"]

    def get_readonly_fields(self, request: HttpRequest, obj: ApiToken | None = None) -> list[str]:
        return ["user", "start", "created_at"] if obj else []

    def save_model(self, request: HttpRequest, obj: ApiToken, form: Any, change: bool) -> None:
        if change:
            obj.save()
        else:
            # The secret is kept on the object, because a message would pass through a cookie or the session table.
            vars(obj)["secret"] = services.issue_token(obj)

    def response_add(self, request: HttpRequest, obj: ApiToken, post_url_continue: Any = None) -> HttpResponse:
        messages.success(request, f"The token “{obj}” was made.")
        context = {
            **self.admin_site.each_context(request),
            "title": "New token",
            "secret": vars(obj)["secret"],
        }
        return TemplateResponse(request, "admin/new_token.html", context)


@admin.register(AuditEntry)
class AuditAdmin(ReadOnlyAdmin):
    list_display = ["created_at", "project", "user", "action", "details"]
    list_filter = ["project"]
    list_select_related = ["project"]
    search_fields = ["user", "action"]
