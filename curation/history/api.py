"""The API that lists the history, undoes changes and restores a version's labels."""

from typing import Any

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.assets.models import Asset, Change
from curation.assets.services import find_asset
from curation.core.api import ApiView, NewestFirstPagination
from curation.history import services
from curation.history.restore import start_restore
from curation.history.serializers import (
    ChangedAssetsSerializer,
    ChangeSerializer,
    ChangeWithEffectSerializer,
    EffectSerializer,
    HistoryFilterSerializer,
    RestoreLabelsSerializer,
)
from curation.history.undo import start_undo
from curation.jobs.serializers import JobSerializer, job_started
from curation.sets.lookup import find_version


class History(ApiView):
    access = {"get": Access.READ}
    pagination_class = NewestFirstPagination

    @extend_schema(parameters=[HistoryFilterSerializer], responses=ChangeWithEffectSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """List the changes of the project or of one asset, newest first."""
        if "asset_id" not in request.query_params:
            return self.paginate(services.get_changes(self.project), ChangeSerializer)
        asset = find_asset(self.project, request.query_params["asset_id"], or_trashed=True)
        return self.paginate_with(services.get_asset_changes(asset), lambda page: _serialize_with_effects(page, asset))


def _serialize_with_effects(changes: list[Change], asset: Asset) -> list[dict[str, Any]]:
    effects = services.get_effects(changes, [asset])
    return [
        {**ChangeSerializer(change).data, **EffectSerializer(effects[change.key, asset.pk]).data} for change in changes
    ]


class ChangedAssets(ApiView):
    access = {"get": Access.READ}

    @extend_schema(responses=ChangedAssetsSerializer)
    def get(self, request: Request, project: str, change_id: int) -> Response:
        """Return the ids of the assets that a change wrote, put into a set or took out of one."""
        ids = services.fetch_touched_ids(services.find_change(self.project, change_id))
        return Response({"ids": list(map(str, ids.tolist()))})


class Undo(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Undo a change"}

    @extend_schema(request=None, responses={202: JobSerializer})
    def post(self, request: Request, project: str, change_id: int) -> Response:
        """Reverse a change, as a new change. The job's problems name what was edited since and is left alone."""
        return job_started(start_undo(services.find_change(self.project, change_id), self.caller.user))


class RestoreLabels(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Restore a version's labels"}

    @extend_schema(request=RestoreLabelsSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Put a version's annotations back on its assets, as one change that can be undone."""
        body = self.body(RestoreLabelsSerializer)
        return job_started(start_restore(find_version(self.project, body["version"]), self.caller.user, body["query"]))


urlpatterns = [
    path("history/", History.as_view()),
    path("history/<int:change_id>/undo/", Undo.as_view()),
    path("history/<int:change_id>/assets/", ChangedAssets.as_view()),
    path("restore-labels/", RestoreLabels.as_view()),
]
