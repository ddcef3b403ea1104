import base64
import binascii
from typing import Any

import numpy as np
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.core.api import ApiView, QueryField
from curation.enrichment import diversity, embedding, keeping, mapping, similarity, spaces
from curation.enrichment.enriching import start_enriching
from curation.enrichment.models import Space
from curation.jobs.models import Job
from curation.jobs.serializers import AfterJobSerializer, JobSerializer, job_pending, job_started
from scenebox.constants import MAX_DIMENSIONS, MAX_IDS_PER_REQUEST
from scenebox.errors import InvalidInput


class ScopeSerializer(serializers.Serializer):
    query = QueryField(default="")


class EnrichSerializer(ScopeSerializer):
    enrichers = serializers.ListField(child=serializers.CharField(), default=list, max_length=50)
    force = serializers.BooleanField(default=False, help_text="Also do again what is done.")


class GroupsSerializer(serializers.Serializer):
    groups = serializers.ListField(child=serializers.ListField(child=serializers.CharField()))


class KeepBestSerializer(ScopeSerializer):
    name = serializers.CharField(help_text="Of the new set.")
    keep = serializers.ListField(default=list, max_length=MAX_IDS_PER_REQUEST, help_text="Instead of the best.")


class SpaceSerializer(serializers.ModelSerializer):
    class Meta:
        model = Space
        fields = ["name", "model", "revision", "takes_text", "dimensions", "count"]


class VectorsSerializer(serializers.Serializer):
    name = serializers.CharField()
    ids = serializers.ListField(min_length=1, max_length=MAX_IDS_PER_REQUEST)
    vectors = serializers.JSONField(help_text="A list for each id, or all as little-endian float32 in base64.")


class WrittenSerializer(serializers.Serializer):
    written = serializers.IntegerField(help_text="Those that were new or different.")


class ComputeSerializer(ScopeSerializer):
    model = serializers.CharField(help_text="owner/name on the Hugging Face hub, or a folder on the workers.")
    name = serializers.CharField(default=None, allow_null=True, help_text="By default, the end of the model's.")


class InSpaceSerializer(ScopeSerializer):
    embeddings = serializers.CharField(default=None, allow_null=True, help_text="Needed if there are several.")


class SimilarSerializer(InSpaceSerializer):
    asset_id = serializers.CharField(default=None, allow_null=True)
    text = serializers.CharField(default=None, allow_null=True)
    vector = serializers.ListField(default=None, allow_null=True, max_length=MAX_DIMENSIONS)
    limit = serializers.IntegerField(default=50, min_value=1, max_value=similarity.MAX_RESULTS)


class RankingSerializer(AfterJobSerializer):
    ids = serializers.ListField(child=serializers.CharField(), required=False)
    scores = serializers.ListField(child=serializers.FloatField(), required=False)
    without_vector = serializers.IntegerField(required=False)


class MapSerializer(AfterJobSerializer):
    ids = serializers.ListField(child=serializers.CharField(), required=False)
    places = serializers.ListField(child=serializers.ListField(child=serializers.FloatField()), required=False)


class DiverseSerializer(InSpaceSerializer):
    name = serializers.CharField(help_text="Of the new set.")
    count = serializers.IntegerField()


class Enrich(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {
        "post": "Measure the matching images that have not been measured, and group the project's duplicates"
    }

    @extend_schema(request=EnrichSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Measure the matching images that have not been measured, and group the project's duplicates."""
        return job_started(start_enriching(self.project, self.caller.user, **self.body(EnrichSerializer)))


class DuplicateGroups(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=ScopeSerializer, responses=GroupsSerializer)
    def post(self, request: Request, project: str) -> Response:
        """The duplicate groups with two or more matches. In each, the best comes first."""
        groups = keeping.groups_in(self.project, self.body(ScopeSerializer)["query"])
        return Response({"groups": [list(map(str, ids)) for ids in groups]})


class KeepBest(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Make a set of the matches, with only the best of each duplicate group"}

    @extend_schema(request=KeepBestSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Make a set of the matches, with only the best of each duplicate group."""
        return job_started(keeping.start_keeping_best(self.project, self.caller.user, **self.body(KeepBestSerializer)))


class Embeddings(ApiView):
    access = {"get": Access.READ, "post": Access.WRITE}
    audit_actions = {"post": "Add or replace vectors of your own"}

    @extend_schema(responses=SpaceSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """The project's embeddings."""
        return self.paginate(self.project.spaces.all(), SpaceSerializer)

    @extend_schema(request=VectorsSerializer, responses=WrittenSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Add or replace vectors of your own."""
        given = self.body(VectorsSerializer)
        vectors = _as_rows(given["vectors"], len(given["ids"]))
        return Response({"written": spaces.add_vectors(self.project, given["name"], given["ids"], vectors)})


class EmbeddingsDetail(ApiView):
    access = {"delete": Access.WRITE}
    audit_actions = {"delete": "Delete these embeddings, with all their vectors"}

    @extend_schema(responses={204: None})
    def delete(self, request: Request, project: str, name: str) -> Response:
        """Delete these embeddings, with all their vectors."""
        spaces.find_space(self.project, name).delete()
        return Response(status=204)


class ComputeEmbeddings(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Compute the vectors that matching images lack"}

    @extend_schema(request=ComputeSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Compute the vectors that matching images lack. A model's first use needs an administrator."""
        return job_started(embedding.start_embedding(self.project, self.caller, **self.body(ComputeSerializer)))


class Similar(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=SimilarSerializer, responses=RankingSerializer)
    def post(self, request: Request, project: str) -> Response:
        """The matches that are most like an asset, a text or a vector."""
        given = self.body(SimilarSerializer)
        if sum(given[name] is not None for name in ("asset_id", "text", "vector")) != 1:
            raise InvalidInput("Give one of asset_id, text and vector.")
        space = spaces.find_space(self.project, given["embeddings"], for_text=given["text"] is not None)
        if given["asset_id"]:
            vector: np.ndarray | Job = similarity.vector_of_asset(space, given["asset_id"])
        elif given["text"]:
            vector = embedding.vector_of_text(space, self.caller.user, given["text"])
        else:
            [vector] = spaces.normalised(_as_rows([given["vector"]], 1), space.dimensions, ["the search"])
        if isinstance(vector, Job):
            return job_pending(vector)
        found = similarity.nearest(space, given["query"], vector, given["limit"], int(given["asset_id"] or 0))
        return Response(vars(found) | {"ids": list(map(str, found.ids)), "job": None})


class EmbeddingMap(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=InSpaceSerializer, responses=MapSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Where the matches lie on the 2D map, from 0 to 1."""
        given = self.body(InSpaceSerializer)
        space = spaces.find_space(self.project, given["embeddings"])
        if isinstance(points := mapping.points_or_job(space, self.caller.user, given["query"]), Job):
            return job_pending(points)
        places = points["place"].astype(float).round(5).tolist()
        return Response({"ids": list(map(str, points["id"].tolist())), "places": places, "job": None})


class PickDiverse(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Make a set of the most diverse matches"}

    @extend_schema(request=DiverseSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Make a set of the most diverse matches."""
        given = self.body(DiverseSerializer)
        space = spaces.find_space(self.project, given.pop("embeddings"))
        return job_started(diversity.start_picking(space, self.caller.user, **given))


def _as_rows(given: Any, count: int) -> np.ndarray:
    try:
        if isinstance(given, str):
            return np.frombuffer(base64.b64decode(given, validate=True), "<f4").reshape(count, -1)
        if (rows := np.array(given)).ndim == 2 and len(rows) == count and rows.dtype.kind in "if":
            return rows
    except (ValueError, binascii.Error):
        pass
    raise InvalidInput(f"Give {count:,} vector{'s' * (count > 1)} of numbers, all of one length.")


urlpatterns = [
    path("enrich/", Enrich.as_view()),
    path("duplicate-groups/", DuplicateGroups.as_view()),
    path("keep-best/", KeepBest.as_view()),
    path("embeddings/", Embeddings.as_view()),
    path("embeddings/<str:name>/", EmbeddingsDetail.as_view()),
    path("compute-embeddings/", ComputeEmbeddings.as_view()),
    path("similar/", Similar.as_view()),
    path("embedding-map/", EmbeddingMap.as_view()),
    path("pick-diverse/", PickDiverse.as_view()),
]
