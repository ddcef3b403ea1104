"""The dialog that lists, saves, renames and deletes views of the grid, and the link that opens one."""

from django.http import HttpResponse
from django.shortcuts import redirect
from django_htmx.http import trigger_client_event

from curation.accounts.access import Access
from curation.browse import services
from curation.browse.forms import SaveViewForm, ViewNameForm
from curation.core.pages import ProjectRequest, project_page


@project_page(Access.READ)
def list_views(request: ProjectRequest) -> HttpResponse:
    views = sorted(request.project.saved_views.all(), key=lambda view: view.name.casefold())
    return request.render("browse/grid/_saved_views.html", views=views)


@project_page(Access.READ)
def open_view(request: ProjectRequest, view_id: int) -> HttpResponse:
    return redirect(services.get_address(services.find_view(request.project, view_id)))


@project_page(Access.WRITE)
def save_view(request: ProjectRequest) -> HttpResponse:
    data = request.validate(SaveViewForm)
    view = services.save_view(
        request.project, request.caller.user, data["name"], data["q"], data["version"], data["options"], data["replace"]
    )
    return trigger_client_event(HttpResponse(status=204), "done", {"message": f"Saved the view “{view}”."})


@project_page(Access.WRITE)
def rename_view(request: ProjectRequest, view_id: int) -> HttpResponse:
    services.rename_view(services.find_view(request.project, view_id), request.validate(ViewNameForm)["name"])
    return redirect(request.url("saved-views"))


@project_page(Access.WRITE)
def delete_view(request: ProjectRequest, view_id: int) -> HttpResponse:
    services.delete_view(services.find_view(request.project, view_id))
    return redirect(request.url("saved-views"))
