from collections.abc import Callable
from typing import Any

from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.deprecation import MiddlewareMixin
from django_htmx.http import HttpResponseClientRedirect

from scenebox_web.errors import as_refusal, error_response


class SignInRequired(LoginRequiredMiddleware):
    """Every page needs a signed-in user unless it says otherwise. API views check tokens themselves."""

    def handle_no_permission(self, request: HttpRequest, view_func: Callable[..., Any]) -> Any:
        if request.headers.get("HX-Request"):
            # A plain redirect would put the sign-in page inside the part of the page that was being loaded.
            return HttpResponseClientRedirect(reverse("sign-in"))
        return super().handle_no_permission(request, view_func)


class Refusals(MiddlewareMixin):
    """Lets pages raise the same errors as the API does."""

    def process_exception(self, request: HttpRequest, exception: Exception) -> HttpResponse | None:
        refusal = as_refusal(exception)
        return error_response(request, refusal) if refusal else None
