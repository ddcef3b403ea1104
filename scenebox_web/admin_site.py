"""Django's admin site, limited to superusers and with every change in the audit log."""

from typing import Any

from django.contrib import admin
from django.contrib.admin import apps
from django.http import HttpRequest
from django.shortcuts import redirect


class AdminSite(admin.AdminSite):
    site_header = site_title = "SceneBox admin"
    index_title = "Administration"

    def has_permission(self, request: HttpRequest) -> bool:
        # These pages show every project, so being staff is not enough.
        return request.user.is_active and request.user.is_superuser

    def password_change(self, request: HttpRequest, extra_context: Any = None) -> Any:
        # Django's page demands the old password, which the owner of a new server does not have.
        if not request.user.has_usable_password():  # type: ignore[union-attr]
            return redirect("profile")
        return super().password_change(request, extra_context)

    def register(self, model_or_iterable: Any, admin_class: Any = None, **options: Any) -> None:
        from curation.core.admin import Audited

        audited = type(admin_class.__name__, (Audited, admin_class), {"__module__": admin_class.__module__})
        super().register(model_or_iterable, audited, **options)


class AdminConfig(apps.AdminConfig):
    default_site = "scenebox_web.admin_site.AdminSite"

    def ready(self) -> None:
        super().ready()
        # Whatever starts Django may start a job, so the Celery app must be configured by then.
        from scenebox_web import celery  # noqa: F401
