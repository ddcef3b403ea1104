"""The API for deleting and restoring."""

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.core.api import ApiView
from curation.jobs.serializers import JobSerializer, job_started
from curation.sets.serializers import MemberSelectionSerializer
from curation.trash.assets import resolve_ids_to_move, start_move
from curation.trash.serializers import RestoreAssetsSerializer


class DeleteAssets(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Move assets to the trash"}

    @extend_schema(request=MemberSelectionSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Move assets to the trash. The job's `result.updated` counts them."""
        ids = resolve_ids_to_move(self.project, **self.body(MemberSelectionSerializer))
        return job_started(start_move(self.project, self.caller.user, ids, trashed=True))


class RestoreAssets(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Restore assets from the trash"}

    @extend_schema(request=RestoreAssetsSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Bring assets back from the trash. The job's `result.updated` counts them."""
        ids = resolve_ids_to_move(self.project, None, self.body(RestoreAssetsSerializer)["ids"])
        return job_started(start_move(self.project, self.caller.user, ids, trashed=False))


urlpatterns = [
    path("delete-assets/", DeleteAssets.as_view()),
    path("restore-assets/", RestoreAssets.as_view()),
]
