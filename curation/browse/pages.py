"""What all pages of a project share."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest, HttpResponse, QueryDict
from django.http.response import HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.cache import patch_vary_headers
from django.views.decorators.http import require_http_methods, require_safe
from django_htmx.http import HttpResponseClientRedirect

from curation.accounts import audit
from curation.accounts.access import Access, Caller
from curation.accounts.admin_tools import user_of
from curation.accounts.models import Project
from curation.formats.values import storable_text
from scenebox.errors import InvalidInput, SceneBoxError

View = Callable[..., HttpResponseBase]
REFUSAL_HEADER = "SceneBox-Refusal"


@dataclass(frozen=True)
class Visit:
    request: HttpRequest
    caller: Caller
    project: Project

    @property
    def given(self) -> QueryDict:
        """The form of a POST, or else the URL's parameters."""
        return self.request.POST if self.request.method == "POST" else self.request.GET

    def text(self, name: str, default: str = "") -> str:
        text = self.given.get(name, default)
        if storable_text(text) != text:
            raise InvalidInput(f"The {name} cannot hold a NUL or an invalid character.")
        return text

    def number(self, name: str, default: int = 0, least: int = 0, most: int = 2**53) -> int:
        """For places and sizes in the URL, where the nearest allowed number serves better than an error."""
        text = self.given.get(name, "")
        return min(max(int(text), least), most) if text.isascii() and text.isdigit() and len(text) < 20 else default

    def wants(self, element_id: str) -> bool:
        """Whether htmx asks for just this part of the page."""
        return self.request.headers.get("HX-Target") == element_id

    def url(self, name: str, /, *arguments: Any, **query: Any) -> str:
        return reverse(name, args=[self.project.name, *arguments], query={k: v for k, v in query.items() if v})

    def render(self, template: str, /, **context: Any) -> HttpResponse:
        access = functools.cache(lambda: self.caller.access_to(self.project))
        shared = {
            "project": self.project,
            "projects": self.caller.projects(),
            "may_write": lambda: access() >= Access.WRITE,
            "may_administer": lambda: access() >= Access.ADMINISTER,
        }
        response = render(self.request, template, shared | context)
        patch_vary_headers(response, ["HX-Target"])
        return response

    def go_to(self, name: str, /, *arguments: Any, **query: Any) -> HttpResponse:
        url = self.url(name, *arguments, **query)
        return HttpResponseClientRedirect(url) if self.request.headers.get("HX-Request") else redirect(url)


def project_page(needed: Access, method: str | None = None) -> Callable[[View], View]:
    """Checks the user's access to the project in the URL. By default, pages that write take POST and others GET."""
    method = method or ("GET" if needed == Access.READ else "POST")

    def decorate(view: View) -> View:
        @require_http_methods(["GET", "HEAD"] if method == "GET" else [method])
        @functools.wraps(view)
        def checked(request: HttpRequest, project: str, **arguments: Any) -> HttpResponseBase:
            caller = Caller(user_of(request))
            visit = Visit(request, caller, caller.project(project, needed))
            try:
                response = view(visit, **arguments)
            except SceneBoxError as error:
                if request.headers.get("HX-Request"):
                    return refusal_of(error)
                raise
            if method == "POST" and needed > Access.READ:
                audit.record(visit.project, caller.user, _action_of(request), visit.given.dict() | arguments)
            return response

        return checked

    return decorate


def _action_of(request: HttpRequest) -> str:
    """Routes are named for what they do, as `rename-set` is."""
    return str(request.resolver_match and request.resolver_match.url_name).replace("-", " ").capitalize()


def refusal_of(error: SceneBoxError) -> HttpResponse:
    """The page shows it in the form that caused it. A taken name is no failure of HTTP, so the status is 200."""
    headers = {REFUSAL_HEADER: error.code, "HX-Reswap": "none", "Cache-Control": "no-store"}
    return HttpResponse(str(error), content_type="text/plain; charset=utf-8", headers=headers)


@require_safe
def home(request: HttpRequest) -> HttpResponse:
    project = Caller(user_of(request)).projects().order_by("pk").first()
    return redirect("explore", project.name) if project else render(request, "browse/no_project.html")
