"""The admin pages for users, projects, tokens and the audit log."""

from typing import Any

from django.contrib import admin, messages
from django.contrib.auth import admin as auth_admin
from django.contrib.auth.models import Group, User
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from curation.accounts import audit, services, users
from curation.accounts.access import Caller, signed_in_user
from curation.accounts.models import ApiToken, AuditEntry, Membership, Project
from curation.core.admin import DeletingAdmin, ReadOnlyAdmin, list_changes

admin.site.unregister([Group, User])  # Access comes from memberships; groups would suggest otherwise.


@admin.register(User)
class UserAdmin(DeletingAdmin, auth_admin.UserAdmin):
    """Leaves out Django's groups, permissions and staff status, which decide nothing here."""

    fieldsets = [
        (None, {"fields": ["username", "password", "first_name", "last_name", "email"]}),
        ("Access", {"fields": ["is_active", "is_superuser"], "description": "Roles are set in each project."}),
        ("Dates", {"fields": ["last_login", "date_joined"]}),
    ]
    readonly_fields = ["last_login", "date_joined"]
    list_display = ["username", "email", "is_active", "administers_server", "last_login"]
    list_filter = ["is_active", "is_superuser"]
    filter_horizontal = []
    saves_by_services = True
    deletion_consequence = "A user goes with their tokens and roles, and their schedules pass to an administrator."

    @admin.display(boolean=True, description="Administers the server", ordering="is_superuser")
    def administers_server(self, user: User) -> bool:
        return user.is_superuser

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **options: Any) -> Any:
        if db_field.name == "is_superuser":
            options |= {"label": "Administers the server", "help_text": "Sees every project, and uses these pages."}
        return super().formfield_for_dbfield(db_field, request, **options)

    def save_model(self, request: HttpRequest, obj: User, form: Any, change: bool) -> None:
        if not change:
            obj.save()
            audit.record(None, "made the user {}", obj)
            return
        users.update_user(obj, is_administrator=obj.is_superuser, is_active=obj.is_active)
        obj.save(update_fields=["username", "first_name", "last_name", "email"])
        if changes := list_changes(form, leave_out=["is_superuser", "is_active"]):
            audit.record(None, "changed the {} of the user {}", changes, form.initial["username"])

    @transaction.atomic
    def user_change_password(self, request: HttpRequest, id: str, form_url: str = "") -> HttpResponse:
        return super().user_change_password(request, id, form_url)

    def log_change(self, request: HttpRequest, obj: User, message: Any) -> Any:
        if request.path.endswith("/password/"):  # That page has no other hook for a password that has been saved.
            audit.record(None, "{} the password of {}", "set" if obj.has_usable_password() else "removed", obj)
        return super().log_change(request, obj, message)

    def delete_row(self, request: HttpRequest, row: User) -> str:
        return users.delete_user(row)


class MembershipInline(admin.TabularInline):
    model = Membership
    fields = ["user", "role"]
    extra = 1


@admin.register(Project)
class ProjectAdmin(admin.ModelAdmin):
    list_display = ["name", "created_at"]
    search_fields = ["name"]
    inlines = [MembershipInline]

    def save_model(self, request: HttpRequest, obj: Project, form: Any, change: bool) -> None:
        if not change:
            obj.pk = services.create_project(obj.name).pk
            obj.refresh_from_db()
        elif "name" in form.changed_data:
            obj.save(update_fields=["name"])
            audit.record(obj, "renamed the project “{}” to “{}”", form.initial["name"], obj.name)

    def save_formset(self, request: HttpRequest, form: Any, formset: Any, change: bool) -> None:
        """Give the roles before taking any away, as somebody would on the Members page."""
        project, caller = form.instance, Caller(signed_in_user(request))
        before = dict(project.memberships.values_list("pk", "user__username"))
        roles = {member.user.username: member.role for member in formset.save(commit=False)}
        replaced = [*formset.deleted_objects, *(member for member, _ in formset.changed_objects)]
        leaving = {before[member.pk]: None for member in replaced if member.pk in before}
        for username, role in sorted((leaving | roles).items(), key=lambda item: item[1] is None):
            services.set_role(project, caller, username, role)


@admin.register(ApiToken)
class ApiTokenAdmin(DeletingAdmin):
    list_display = ["name", "user", "start", "read_only", "expires_at", "revoked"]
    list_filter = ["read_only", "revoked"]
    list_select_related = ["user"]
    deletion_consequence = "Programs that use a deleted token stop working."

    def get_readonly_fields(self, request: HttpRequest, obj: ApiToken | None = None) -> list[str]:
        return ["user", "start", "created_at"] if obj else []

    def save_model(self, request: HttpRequest, obj: ApiToken, form: Any, change: bool) -> None:
        if not change:
            # The secret is kept on the object, because a message would pass through a cookie or the session table.
            vars(obj)["secret"] = services.issue_token(obj)
            return
        obj.save()
        if "revoked" in form.changed_data:
            audit.record_token(obj, "revoked" if obj.revoked else "reinstated")
        if changes := list_changes(form, leave_out=["revoked"]):
            audit.record_token(obj, f"changed the settings ({changes}) of")

    def response_add(self, request: HttpRequest, obj: ApiToken, post_url_continue: Any = None) -> HttpResponse:
        messages.success(request, f"The token “{obj}” was made.")
        context = {
            **self.admin_site.each_context(request),
            "title": "New token",
            "secret": vars(obj)["secret"],
        }
        return TemplateResponse(request, "admin/new_token.html", context)

    @transaction.atomic
    def delete_row(self, request: HttpRequest, row: ApiToken) -> str:
        row.delete()
        audit.record_token(row, "deleted")
        return f"Deleted the token “{row}”."


@admin.register(AuditEntry)
class AuditAdmin(ReadOnlyAdmin):
    list_display = ["created_at", "project_name", "__str__", "via", "token"]
    list_display_links = ["created_at"]
    list_filter = ["project", "refused", "via"]
    search_fields = ["user", "token", "action", "sentence"]
    exclude = ["links", "also_in", "job_id"]
