import numpy as np
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.core.api import ApiView
from curation.jobs.models import Job
from curation.jobs.serializers import AfterJobSerializer, JobSerializer, job_pending, job_started
from curation.sets.lookup import find_version
from curation.sets.serializers import VersionReferenceSerializer
from curation.versions.diffs import diff_or_job
from curation.versions.verification import start_verifying


class PairSerializer(serializers.Serializer):
    old = serializers.CharField(help_text="A version, as name@v1.")
    new = serializers.CharField()


class DiffSerializer(AfterJobSerializer):
    ids = serializers.DictField(
        child=serializers.ListField(child=serializers.CharField()),
        required=False,
        help_text="For added, removed, relabelled, metadata_changed and media_changed.",
    )
    classes = serializers.ListField(child=serializers.DictField(), required=False, help_text="label, old and new.")


class Diffs(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=PairSerializer, responses=DiffSerializer)
    def post(self, request: Request, project: str) -> Response:
        """What differs between two versions, which may be of different sets."""
        given = self.body(PairSerializer)
        old, new = (find_version(self.project, given[side]) for side in ("old", "new"))
        if isinstance(diff := diff_or_job(old, new, self.caller.user), Job):
            return job_pending(diff)
        ids = {name: list(map(str, np.sort(entries["id"]).tolist())) for name, entries in diff.by_change().items()}
        return Response({"ids": ids, "classes": diff.moved_classes(), "job": None})


class Verifications(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=VersionReferenceSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Read a version's originals. The job's problems list those that were overwritten or removed."""
        version = find_version(self.project, self.body(VersionReferenceSerializer)["version"])
        return job_started(start_verifying(version, self.caller.user))


urlpatterns = [path("diffs/", Diffs.as_view()), path("verifications/", Verifications.as_view())]
