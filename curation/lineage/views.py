"""The part of a set's page that shows its origins and uses."""

from django.http import HttpResponse

from curation.accounts.access import Access
from curation.core.pages import ProjectRequest, project_page
from curation.lineage.origins import find_origins
from curation.lineage.uses import find_uses
from curation.sets.lookup import find_set


@project_page(Access.READ)
def set_lineage(request: ProjectRequest, set_id: str) -> HttpResponse:
    asset_set = find_set(request.project, set_id, or_deleted=True)
    uses = find_uses(asset_set, request.caller.projects())
    return request.render("lineage/_lineage.html", set=asset_set, origins=find_origins(asset_set), uses=uses)
