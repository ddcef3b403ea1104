from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.core.api import ApiView, QueryField
from curation.jobs.models import Job
from curation.jobs.serializers import JobSerializer, job_started
from curation.sets.lookup import find_version
from curation.sets.serializers import VersionReferenceSerializer, label_sources_field
from curation.sets.services import get_version_or_commit
from scenebox.constants import COMPRESSIONS
from streaming import keys, services
from streaming.eviction import start_eviction


class StreamRequestSerializer(serializers.Serializer):
    set_id = serializers.CharField(default=None, allow_null=True, help_text="A set, or a version as name@v1.")
    query = QueryField(default=None, allow_null=True)
    label_sources = label_sources_field()
    compression = serializers.ChoiceField(COMPRESSIONS, default="auto")
    force_recreate = serializers.BooleanField(default=False)
    key_id = serializers.CharField(default=None, allow_null=True, help_text="To sign with; by default the newest.")


class StreamAnswerSerializer(serializers.Serializer):
    version = serializers.CharField(allow_null=True, help_text="Null while `job` is a commit, whose result names it.")
    job = JobSerializer(allow_null=True)
    manifest = serializers.CharField(allow_null=True, help_text="A JWS, once there is no job to wait for.")


class PublicKeySerializer(serializers.Serializer):
    public_key = serializers.CharField()


class StreamableSets(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=StreamRequestSerializer, responses=StreamAnswerSerializer)
    def post(self, request: Request, project: str) -> Response:
        """The signed manifest of a set as it is now, or the job that must end first.

        After a job, ask again with the version as `set_id`; after a pack job, without `force_recreate`.
        """
        given, user = self.body(StreamRequestSerializer), self.caller.user
        key = keys.key_for(given["key_id"])
        version = get_version_or_commit(
            self.project, user, given["set_id"], given["query"], given["label_sources"], given["force_recreate"]
        )
        if isinstance(version, Job):
            return _answer(job=version)
        pack = services.pack_or_build(version, user, given["compression"], given["force_recreate"])
        if isinstance(pack, Job):
            return _answer(str(version), job=pack)
        manifest = services.signed_manifest(version, pack, request.build_absolute_uri("/"), key)
        return _answer(str(version), manifest=manifest)


def _answer(version: str | None = None, job: Job | None = None, manifest: str | None = None) -> Response:
    return Response(StreamAnswerSerializer({"version": version, "job": job, "manifest": manifest}).data)


class Evictions(ApiView):
    access = {"post": Access.ADMINISTER}
    audit_actions = {"post": "Verify a version and, if it passes, take its shards out of the store"}

    @extend_schema(request=VersionReferenceSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Verify a version and, if it passes, take its shards out of the store. Streaming builds them again."""
        version = find_version(self.project, self.body(VersionReferenceSerializer)["version"])
        return job_started(start_eviction(version, self.caller.user))


class PublicKey(ApiView):
    access = {"get": Access.READ}

    @extend_schema(responses=PublicKeySerializer)
    def get(self, request: Request) -> Response:
        """The key that verifies manifests, as PEM text."""
        return Response({"public_key": keys.current_key().public_pem})


urlpatterns = [path("streamable-sets/", StreamableSets.as_view()), path("evictions/", Evictions.as_view())]
server_urlpatterns = [path("public-key/", PublicKey.as_view())]
