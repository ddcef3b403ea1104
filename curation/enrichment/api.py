"""The API for measures, duplicates and embeddings."""

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.core.api import ApiView
from curation.enrichment import projection, query_images, services, similarity
from curation.enrichment.deduplicate import list_duplicate_groups
from curation.enrichment.serializers import (
    ComputeSerializer,
    DiverseSerializer,
    EnrichSerializer,
    GroupsSerializer,
    InSpaceSerializer,
    KeepBestSerializer,
    MapSerializer,
    RankingSerializer,
    ScopeSerializer,
    SimilarSerializer,
    SpaceSerializer,
    VectorsSerializer,
    WrittenSerializer,
    parse_vectors,
)
from curation.enrichment.spaces import find_space, name_keys, normalize_vectors
from curation.jobs.serializers import JobSerializer, job_pending, job_started
from scenebox.errors import InvalidInput


class Enrich(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {
        "post": "Measure the matching images that have not been measured, and group the project's duplicates"
    }

    @extend_schema(request=EnrichSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Measure the matching images that have not been measured, and group the project's duplicates."""
        return job_started(services.start_enriching(self.project, self.caller.user, **self.body(EnrichSerializer)))


class DuplicateGroups(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=ScopeSerializer, responses=GroupsSerializer)
    def post(self, request: Request, project: str) -> Response:
        """List the duplicate groups with two or more matches. In each, the best comes first."""
        groups = list_duplicate_groups(self.project, self.body(ScopeSerializer)["query"])
        return Response({"groups": [list(map(str, ids)) for ids in groups]})


class KeepBest(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Make a set of the matches, with only the best of each duplicate group"}

    @extend_schema(request=KeepBestSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Make a set of the matches, with only the best of each duplicate group."""
        return job_started(services.start_keep_best(self.project, self.caller.user, **self.body(KeepBestSerializer)))


class Embeddings(ApiView):
    access = {"get": Access.READ, "post": Access.WRITE}
    audit_actions = {"post": "Add or replace vectors of your own"}

    @extend_schema(responses=SpaceSerializer(many=True))
    def get(self, request: Request, project: str) -> Response:
        """List the project's embeddings."""
        return self.paginate(self.project.spaces.all(), SpaceSerializer)

    @extend_schema(request=VectorsSerializer, responses=WrittenSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Add or replace vectors of your own."""
        data = self.body(VectorsSerializer)
        vectors = parse_vectors(data["vectors"], len(data["ids"]))
        written = services.add_vectors(self.project, data["name"], data["ids"], vectors, data["unit"])
        return Response({"written": written})


class EmbeddingsDetail(ApiView):
    access = {"delete": Access.WRITE}
    audit_actions = {"delete": "Delete these embeddings, with all their vectors"}

    @extend_schema(responses={204: None})
    def delete(self, request: Request, project: str, name: str) -> Response:
        """Delete these embeddings, with all their vectors."""
        services.delete_space(self.project, name)
        return Response(status=204)


class ComputeEmbeddings(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Compute the vectors that matching images lack"}

    @extend_schema(request=ComputeSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Compute the vectors that matching images or objects lack. A model's first use needs an administrator."""
        return job_started(services.start_embedding(self.project, self.caller, **self.body(ComputeSerializer)))


class Similar(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=SimilarSerializer, responses=RankingSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Find the matches that are most like an asset or an object, a text, an image or a vector."""
        data = self.body(SimilarSerializer)
        if sum(data[name] is not None for name in ("asset_id", "text", "image", "vector")) != 1:
            raise InvalidInput("Give one of asset_id, text, image and vector.")
        if (data["annotation_id"] is not None) != (data["asset_id"] is not None and data["unit"] == "object"):
            raise InvalidInput('To compare with an object, give its asset_id and annotation_id, and the unit "object".')
        for_text, for_image = data["text"] is not None, data["image"] is not None
        space = find_space(self.project, data["embeddings"], for_text, data["unit"], for_image)
        example_id = None
        if data["text"]:
            vector = similarity.get_text_vector(space, data["text"])
            if vector is None:
                return job_pending(services.start_text_embedding(space, self.caller.user, data["text"]))
        elif for_image:
            query_images.check_takes_images(space)
            image = query_images.store_image(self.project, data["image"])
            vector = query_images.get_image_vector(space, image)
            if vector is None:
                return job_pending(services.start_image_embedding(space, self.caller.user, image))
        elif data["asset_id"]:
            example = ":".join(filter(None, (data["asset_id"], data["annotation_id"])))
            example_id, vector = similarity.get_example(space, example)
        else:
            vector = normalize_vectors(parse_vectors([data["vector"]], 1), space.dimensions, ["the search"])[0]
        ranking = similarity.find_nearest(space, data["query"], vector, data["limit"], example_id)
        ids = name_keys(space, ranking.ids)
        return Response({"ids": ids, "scores": ranking.scores, "without_vector": ranking.without_vector, "job": None})


class EmbeddingMap(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=InSpaceSerializer, responses=MapSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Return where the matches lie on the 2D map."""
        data = self.body(InSpaceSerializer)
        space = find_space(self.project, data["embeddings"], unit=data["unit"])
        points = projection.find_points(space, data["query"])
        if points is None:
            return job_pending(services.start_projection(space, self.caller.user))
        ids = name_keys(space, points["id"].tolist())
        return Response({"ids": ids, "places": points["position"].astype(float).round(5).tolist(), "job": None})


class PickDiverse(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Make a set of the most diverse matches"}

    @extend_schema(request=DiverseSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Make a set of the most diverse matches."""
        data = self.body(DiverseSerializer)
        space = find_space(self.project, data.pop("embeddings"))
        return job_started(services.start_pick_diverse(space, self.caller.user, **data))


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
