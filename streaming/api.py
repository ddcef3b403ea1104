"""The API for manifests, eviction and the public key."""

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.core.api import ApiView
from curation.indexing.services import warn_about_indexing
from curation.jobs.models import Job
from curation.jobs.serializers import JobSerializer, job_started
from curation.sets.lookup import find_version, is_version_reference
from curation.sets.serializers import VersionReferenceSerializer
from curation.sets.services import get_version_or_commit
from streaming import manifests, services
from streaming.eviction import start_eviction
from streaming.manifests import signed_manifest
from streaming.serializers import PublicKeySerializer, StreamRequestSerializer, StreamResponseSerializer


class StreamableSets(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=StreamRequestSerializer, responses=StreamResponseSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Return the signed manifest of a set as it is now, or the job that must end first.

        After a job, ask again with the version as `set_id`; after a pack job, without `force_recreate`.
        """
        body = self.body(StreamRequestSerializer)
        user = self.caller.user
        key = manifests.find_key(body["key_id"])
        version = get_version_or_commit(
            self.project,
            user,
            body["set_id"],
            body["query"],
            body["label_sources"],
            body["force_recreate"],
            body["exact_label_sources"],
        )
        warnings = services.warn_about_other_sources(self.project, body["set_id"], body["query"], body["label_sources"])
        if not is_version_reference(body["set_id"] or ""):
            warnings += warn_about_indexing(self.project)
        if isinstance(version, Job):
            return _stream_response(warnings, job=version)
        pack = services.get_or_start_pack(version, user, body["compression"], body["force_recreate"])
        if isinstance(pack, Job):
            return _stream_response(warnings, str(version), job=pack)
        manifest = signed_manifest(version, pack, request.build_absolute_uri("/"), key)
        return _stream_response(warnings, str(version), manifest=manifest)


def _stream_response(
    warnings: list[str], version: str | None = None, job: Job | None = None, manifest: str | None = None
) -> Response:
    return Response(
        StreamResponseSerializer({"version": version, "job": job, "manifest": manifest, "warnings": warnings}).data
    )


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
        """Return the key that verifies manifests, as PEM text."""
        return Response({"public_key": manifests.current_key().public_pem})


urlpatterns = [path("streamable-sets/", StreamableSets.as_view()), path("evictions/", Evictions.as_view())]
server_urlpatterns = [path("public-key/", PublicKey.as_view())]
