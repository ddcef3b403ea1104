"""The base of a project's pages: the access check, validated input and rendering."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from django.core.paginator import Page, Paginator
from django.http import HttpRequest, HttpResponse, QueryDict
from django.http.response import HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.cache import patch_vary_headers
from django.views.decorators.http import require_http_methods
from django_htmx.http import HttpResponseClientRedirect

from curation.accounts import audit
from curation.accounts.access import Access, Caller, signed_in_user
from curation.accounts.models import Project
from curation.core.causes import current_cause, name_change
from curation.core.forms import PageForm, PageNumberForm
from curation.core.readable import readable
from curation.formats.values import storable_text
from scenebox.errors import InvalidInput, RateLimited, SceneBoxError

View = Callable[..., HttpResponseBase]
Purpose = Callable[[QueryDict], str]
"""Tells from a form that has not been validated what it asks for, as in "Delete a label schema"."""
REFUSAL_HEADER = "SceneBox-Refusal"


@dataclass(frozen=True)
class ProjectRequest:
    """A request for a page of a project, from a caller whose access has been checked."""

    http: HttpRequest
    caller: Caller
    project: Project

    @property
    def data(self) -> QueryDict:
        return self.http.POST if self.http.method == "POST" else self.http.GET

    def text(self, name: str, default: str = "") -> str:
        text = self.data.get(name, default)
        if storable_text(text) != text:
            raise InvalidInput(f"The {name} cannot hold a NUL or an invalid character.")
        return text

    def number(self, name: str, default: int = 0, least: int = 0, most: int = 2**53) -> int:
        text = self.data.get(name, "")
        return min(max(int(text), least), most) if text.isascii() and text.isdigit() and len(text) < 20 else default

    @property
    def is_htmx(self) -> bool:
        return bool(self.http.headers.get("HX-Request"))

    def targets(self, element_id: str) -> bool:
        """Return whether htmx asks for just this element of the page."""
        return self.http.headers.get("HX-Target") == element_id

    def validate(self, form_class: type[PageForm], **form_options: Any) -> dict[str, Any]:
        """Return the cleaned body of a POST, or else the URL's parameters. Raise `InvalidInput` if any is wrong."""
        return form_class(_input(self.http), self.http.FILES, **form_options).validated_data()

    def paginate(self, rows: Any, per_page: int) -> Page:
        """Return the page that the request names. One past the end gives the last, since lists can shrink."""
        return Paginator(rows, per_page).get_page(self.validate(PageNumberForm)["page"])

    def url(self, route: str, /, *arguments: Any, **query: Any) -> str:
        """Return the address of one of this project's routes. Empty parameters are left out."""
        parameters = {name: value for name, value in query.items() if value}
        return reverse(route, args=[self.project.name, *arguments], query=parameters)

    def render(self, template: str, /, **context: Any) -> HttpResponse:
        # Many fragments never ask for the caller's role, so it is looked up only when a template does.
        access = functools.cache(lambda: self.caller.access_to(self.project))
        shared = {
            "project": self.project,
            "projects": self.caller.projects(),
            "may_write": lambda: access() >= Access.WRITE,
            "may_administer": lambda: access() >= Access.ADMINISTER,
        }
        response = render(self.http, template, shared | context)
        patch_vary_headers(response, ["HX-Target"])
        return response

    def redirect(self, route: str, /, *arguments: Any, **query: Any) -> HttpResponse:
        """Send the whole browser window to one of this project's routes, also when htmx made the request."""
        url = self.url(route, *arguments, **query)
        return HttpResponseClientRedirect(url) if self.is_htmx else redirect(url)


def project_page(needed: Access, method: str | None = None, purpose: Purpose | None = None) -> Callable[[View], View]:
    """Decorate a view so that it checks the user's access to the project in the URL, and gets a `ProjectRequest`.

    By default, pages that write take POST and the others GET. A page that does several things needs a `purpose`,
    since the audit log would otherwise enter a refusal under the route's name.
    """
    method = method or ("GET" if needed == Access.READ else "POST")

    def decorate(view: View) -> View:
        @require_http_methods(["GET", "HEAD"] if method == "GET" else [method])
        @functools.wraps(view)
        def checked(http: HttpRequest, project: str, **arguments: Any) -> HttpResponseBase:
            caller = Caller(signed_in_user(http))
            if notes := current_cause().request:
                notes.action, notes.is_write = _audit_action(http), method == "POST" and needed > Access.READ
                notes.fields = http.POST.dict() | arguments
                notes.purpose = purpose(http.POST) if purpose else ""
            request = ProjectRequest(http, caller, caller.project(project, needed))
            name_change(_audit_action(http))
            try:
                return view(request, **arguments)
            except SceneBoxError as error:
                if request.is_htmx and not isinstance(error, RateLimited):
                    return refusal_response(error)
                raise

        return checked

    return decorate


def by_flag(field: str, when_set: str, otherwise: str) -> Purpose:
    """Choose a page's purpose by whether a field is ticked or filled in."""
    return lambda form: otherwise if form.get(field, "").lower() in ("", "false") else when_set


def by_choice(field: str, purposes: Mapping[str, str]) -> Purpose:
    """Choose a page's purpose by the value of a field. Any other value leaves the route's name."""
    return lambda form: purposes.get(form.get(field, ""), "")


def refusal_response(error: SceneBoxError) -> HttpResponse:
    """Return an error in the way that makes the page show it inside the form that caused it.

    The status is 200, because a name that is already taken, for example, is no failure of HTTP.
    """
    audit.note_refusal(error)
    headers = {REFUSAL_HEADER: error.code, "HX-Reswap": "none", "Cache-Control": "no-store"}
    return HttpResponse(readable(error), content_type="text/plain; charset=utf-8", headers=headers)


def _input(http: HttpRequest) -> QueryDict:
    return http.POST if http.method == "POST" else http.GET


def _audit_action(http: HttpRequest) -> str:
    """Turn the route's name into the audit log's short name: `rename-set` becomes "Rename set"."""
    return str(http.resolver_match and http.resolver_match.url_name).replace("-", " ").capitalize()
