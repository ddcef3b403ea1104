"""The API for manifests and their URLs, the public key, eviction, and the use of the store."""

from typing import cast

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.accounts.models import ApiToken
from curation.core.api import ApiView
from curation.indexing.services import warn_about_indexing
from curation.jobs.models import Job
from curation.jobs.serializers import JobSerializer, job_started
from curation.limits.quotas import get_quota, set_quota
from curation.sets.logs import warn_about_logs
from curation.sets.lookup import find_version, is_version_reference, members_query
from curation.sets.serializers import VersionReferenceSerializer
from curation.sets.services import get_version_or_commit
from scenebox.errors import InvalidInput
from scenebox.shards.manifest import FORMAT_VERSION, PLAN_FORMAT_VERSION
from streaming import manifests, services
from streaming.eviction import start_eviction, start_freeing
from streaming.serializers import (
    FileNamesSerializer,
    FileUrlsSerializer,
    PublicKeySerializer,
    QuotaSerializer,
    StorageSerializer,
    StreamRequestSerializer,
    StreamResponseSerializer,
)
from streaming.usage import measure_storage


class StreamableSets(ApiView):
    access = {"post": Access.READ}
    throttle_classes = ()  # All ranks of a training ask at once, as one user.

    @extend_schema(request=StreamRequestSerializer, responses=StreamResponseSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Return the signed manifest of a set as it is now, or the job that must end first.

        After a job, ask again with the version as `set_id`; after a pack job, without `force_recreate`.
        """
        body = self.body(StreamRequestSerializer)
        needs_plan = body["filter"] is not None or body["selection"] or body["columns"] or body["resize"]
        formats = body["formats"] or [FORMAT_VERSION]
        if needs_plan and PLAN_FORMAT_VERSION not in formats:
            raise InvalidInput("A filter, a selection, columns and smaller copies need format 2 among the formats.")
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
            members = members_query(body["set_id"]) if body["set_id"] else body["query"]
            warnings += warn_about_indexing(self.project) + warn_about_logs(self.project, members)
        if isinstance(version, Job):
            return _stream_response(warnings, job=version)
        base_url, force = request.build_absolute_uri("/"), body["force_recreate"]
        if not needs_plan and services.choose_format(version, formats) == FORMAT_VERSION:
            pack = services.get_or_start_shards(version, user, body["compression"], force)
            if isinstance(pack, Job):
                return _stream_response(warnings, str(version), job=pack)
            manifest = manifests.signed_manifest(version, pack, base_url, key, has_all_urls=not body["formats"])
            return _stream_response(warnings, str(version), manifest=manifest)
        plan = services.find_plan(version, body["selection"], body["filter"], body["resize"])
        built = services.get_or_start_plan(version, plan, user, force, body["columns"])
        if isinstance(built, Job):
            return _stream_response(warnings, str(version), job=built)
        grant = {"version": version.pk, "compression": body["compression"], "signing_key": key.pk, "user": user.pk}
        grant["token"] = cast(ApiToken, request.auth).pk
        manifest = manifests.signed_plan_manifest(version, plan, body["columns"], base_url, key, grant)
        return _stream_response(warnings, str(version), manifest=manifest)


def _stream_response(
    warnings: list[str], version: str | None = None, job: Job | None = None, manifest: str | None = None
) -> Response:
    return Response(
        StreamResponseSerializer({"version": version, "job": job, "manifest": manifest, "warnings": warnings}).data
    )


class FileUrls(ApiView):
    access = {"post": Access.READ}
    throttle_classes = ()

    @extend_schema(request=FileNamesSerializer, responses=FileUrlsSerializer)
    def post(self, request: Request, project: str) -> Response:
        """Return expiring URLs of shards and other files that a manifest names. One that is gone is left out."""
        names = self.body(FileNamesSerializer)["names"]
        return Response({"urls": manifests.sign_urls(self.project, names, request.build_absolute_uri("/"))})


class Storage(ApiView):
    access = {"get": Access.READ}

    @extend_schema(responses=StorageSerializer)
    def get(self, request: Request, project: str) -> Response:
        """Return the bytes that the project has in the store, by kind."""
        return Response(StorageSerializer(measure_storage(self.project)).data)


class Quota(ApiView):
    access = {"get": Access.READ, "put": Access.ADMINISTER}
    audit_actions = {"put": "Set the storage quota"}

    @extend_schema(responses=QuotaSerializer)
    def get(self, request: Request, project: str) -> Response:
        """Return the most bytes that the project may have in the store."""
        return Response({"bytes": get_quota(self.project)})

    @extend_schema(request=QuotaSerializer, responses=QuotaSerializer)
    def put(self, request: Request, project: str) -> Response:
        """Set or lift the quota. Only an administrator of the server may."""
        set_quota(self.caller, self.project, self.body(QuotaSerializer)["bytes"])
        return self.get(request, project)


class FreeStorage(ApiView):
    access = {"post": Access.ADMINISTER}
    audit_actions = {"post": "Free the files in the store that can be rebuilt"}

    @extend_schema(request=None, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Remove unused files, idle compact and smaller copies, and self-contained shards that are spare."""
        return job_started(start_freeing(self.project, self.caller.user))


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


urlpatterns = [
    path("streamable-sets/", StreamableSets.as_view()),
    path("file-urls/", FileUrls.as_view()),
    path("evictions/", Evictions.as_view()),
    path("storage/", Storage.as_view()),
    path("storage/quota/", Quota.as_view()),
    path("storage/free/", FreeStorage.as_view()),
]
server_urlpatterns = [path("public-key/", PublicKey.as_view())]
