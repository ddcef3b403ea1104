"""The API for a set's origins and uses."""

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.core.api import ApiView
from curation.lineage.origins import find_origins
from curation.lineage.uses import find_uses
from curation.sets.lookup import find_set


class RelationSerializer(serializers.Serializer):
    kind = serializers.CharField(help_text='Such as "query", "split", "run" or "dashboard".')
    name = serializers.CharField(allow_blank=True)
    url = serializers.CharField(allow_blank=True, help_text="The path of its page.")
    detail = serializers.CharField(allow_blank=True)
    query = serializers.CharField(allow_blank=True)


class SetLineageSerializer(serializers.Serializer):
    origins = RelationSerializer(many=True)
    uses = RelationSerializer(many=True)


class SetLineage(ApiView):
    access = {"get": Access.READ}

    @extend_schema(responses=SetLineageSerializer)
    def get(self, request: Request, project: str, set_id: str) -> Response:
        """Where a set came from, and what uses it or one of its versions."""
        asset_set = find_set(self.project, set_id, or_deleted=True)
        lineage = {"origins": find_origins(asset_set), "uses": find_uses(asset_set, self.caller.projects())}
        return Response(SetLineageSerializer(lineage).data)


urlpatterns = [path("sets/<str:set_id>/lineage/", SetLineage.as_view())]
