"""What all pages of a project share."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST, require_safe

from curation.accounts.access import Access, Caller
from curation.accounts.admin_tools import user_of
from curation.accounts.models import Project


@dataclass(frozen=True)
class Visit:
    request: HttpRequest
    caller: Caller
    project: Project

    def render(self, template: str, status: int = 200, **context: Any) -> HttpResponse:
        shared = {
            "project": self.project,
            "projects": self.caller.projects(),
            "may_write": functools.cache(lambda: self.caller.access_to(self.project) >= Access.WRITE),
        }
        return render(self.request, template, shared | context, status=status)


def project_page(needed: Access) -> Callable[[Callable[..., HttpResponse]], Callable[..., HttpResponse]]:
    """Checks the user's access to the project in the URL. Pages that write take POST, and the others GET."""

    def decorate(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
        @functools.wraps(view)
        def checked(request: HttpRequest, project: str, **arguments: Any) -> HttpResponse:
            caller = Caller(user_of(request))
            return view(Visit(request, caller, caller.project(project, needed)), **arguments)

        return require_safe(checked) if needed == Access.READ else require_POST(checked)

    return decorate


@require_safe
def home(request: HttpRequest) -> HttpResponse:
    project = Caller(user_of(request)).projects().order_by("pk").first()
    return redirect("explore", project.name) if project else render(request, "browse/no_project.html")
