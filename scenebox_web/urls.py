"""Joins the routes of all apps."""

from django.contrib import admin
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.urls import include, path
from django.views.decorators.http import require_safe
from drf_spectacular.renderers import OpenApiJsonRenderer, OpenApiYamlRenderer
from drf_spectacular.views import SpectacularAPIView
from rest_framework.permissions import IsAuthenticated

from curation.accounts import urls as accounts_urls
from curation.accounts.models import Project
from curation.browse import urls as browse_urls
from scenebox_web.monitoring.metrics import metrics
from streaming import urls as streaming_urls
from streaming.api import server_urlpatterns


@login_not_required
@require_safe
def health(request: HttpRequest) -> HttpResponse:
    """Answer 200 if the database does. The server accepts work by writing rows, so it needs nothing else."""
    Project.objects.exists()
    return HttpResponse("ok\n", content_type="text/plain")


_project_api = [
    path("", include(f"{app}.api"))
    for app in (
        "curation.jobs",
        "curation.assets",
        "curation.query",
        "curation.browse",
        "curation.sets",
        "curation.history",
        "curation.indexing",
        "curation.exports",
        "curation.editing",
        "curation.labeling",
        "curation.enrichment",
        "curation.splits",
        "curation.runs",
        "curation.drives",
        "curation.versions",
        "curation.dashboards",
        "curation.evaluation",
        "curation.lineage",
        "curation.trash",
        "streaming",
    )
]
_project_pages = [
    path("", include("curation.accounts.urls")),
    path("", include("curation.jobs.urls")),
    path("", include("curation.browse.urls")),
    path("", include("curation.sets.urls")),
    path("", include("curation.history.urls")),
    path("", include("curation.indexing.urls")),
    path("", include("curation.exports.urls")),
    path("", include("curation.editing.urls")),
    path("", include("curation.enrichment.urls")),
    path("", include("curation.splits.urls")),
    path("", include("curation.runs.urls")),
    path("", include("curation.drives.urls")),
    path("", include("curation.versions.urls")),
    path("", include("curation.lineage.urls")),
    path("", include("curation.trash.urls")),
    path("", include("streaming.urls")),
    path("labeling/", include("curation.labeling.urls")),
    path("dashboards/", include("curation.dashboards.urls")),
    path("models/", include("curation.evaluation.urls")),
]
_schema = SpectacularAPIView.as_view(
    permission_classes=[IsAuthenticated], renderer_classes=[OpenApiJsonRenderer, OpenApiYamlRenderer]
)

urlpatterns = [
    path("healthz", health),
    path("metrics", metrics),
    path("api/v1/schema/", _schema),
    path("api/v1/", include("curation.accounts.api")),
    path("api/v1/", include("curation.accounts.audit_api")),
    path("api/v1/", include(server_urlpatterns)),
    path("api/v1/projects/<str:project>/", include(_project_api)),
    path("admin/", admin.site.urls),
    path("", include(accounts_urls.server_urlpatterns)),
    path("", include(browse_urls.server_urlpatterns)),
    path("", include("curation.assets.urls")),
    path("", include(streaming_urls.server_urlpatterns)),
    path("", include("curation.labeling.public")),
    path("projects/<str:project>/", include(_project_pages)),
]

handler400 = "scenebox_web.errors.bad_request"
handler403 = "scenebox_web.errors.forbidden"
handler404 = "scenebox_web.errors.not_found"
handler500 = "scenebox_web.errors.server_error"
