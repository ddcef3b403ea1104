"""Django's admin site, limited to superusers and with every change and refusal in the audit log."""

import functools
from typing import Any

from django.conf import settings
from django.contrib import admin
from django.contrib.admin import apps
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.decorators import method_decorator

from scenebox.errors import PermissionDenied


class AdminSite(admin.AdminSite):
    site_header = site_title = "SceneBox admin"
    index_title = "Administration"

    @property
    def login_form(self) -> Any:  # type: ignore[override]
        """Return the ordinary form. The admin's own demands staff status, which nobody sets here."""
        from django.contrib.auth.forms import AuthenticationForm

        return AuthenticationForm

    def has_permission(self, request: HttpRequest) -> bool:
        # These pages show every project, so being staff is not enough.
        return request.user.is_active and request.user.is_superuser

    def admin_view(self, view: Any, cacheable: bool = False) -> Any:
        protected = super().admin_view(view, cacheable)

        @functools.wraps(protected)
        def noting_refusal(request: HttpRequest, *arguments: Any, **options: Any) -> HttpResponse:
            from curation.accounts import audit

            if not self.has_permission(request):
                audit.name_attempt("open the admin")
                audit.note_refusal(PermissionDenied("Only an administrator of the server may do this."))
            return protected(request, *arguments, **options)

        return noting_refusal

    @method_decorator(login_not_required)
    def login(self, request: HttpRequest, extra_context: Any = None) -> Any:
        # Django's page asks for a password, which users of single sign-on do not have.
        if settings.SCENEBOX_OIDC and request.method == "GET" and not request.user.is_authenticated:
            return redirect(reverse("sign-in", query={"next": request.GET.get("next") or reverse("admin:index")}))
        return super().login(request, extra_context)

    def password_change(self, request: HttpRequest, extra_context: Any = None) -> Any:
        # Django's page enters nothing in the audit log, and demands an old password even of those who have none.
        return redirect("profile")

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
