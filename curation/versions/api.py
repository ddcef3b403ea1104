"""The API that compares and verifies versions."""

import numpy as np
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.core.api import ApiView
from curation.jobs.models import Job
from curation.jobs.serializers import JobSerializer, job_pending, job_started
from curation.sets.lookup import find_version
from curation.sets.serializers import VersionReferenceSerializer
from curation.versions.diffs import get_or_start_diff
from curation.versions.serializers import DiffSerializer, PairSerializer
from curation.versions.verification import start_verification


class Diffs(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=PairSerializer, responses=DiffSerializer)
    def post(self, request: Request, project: str) -> Response:
        """What differs between two versions, which may be of different sets."""
        data = self.body(PairSerializer)
        old, new = (find_version(self.project, data[side]) for side in ("old", "new"))
        if isinstance(diff := get_or_start_diff(old, new, self.caller.user), Job):
            return job_pending(diff)
        ids = {
            name: list(map(str, np.sort(entries["id"]).tolist())) for name, entries in diff.entries_by_change().items()
        }
        return Response({"ids": ids, "classes": diff.class_count_changes(), "job": None})


class Verifications(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=VersionReferenceSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Read a version's originals. The job's problems list those that were overwritten or removed."""
        version = find_version(self.project, self.body(VersionReferenceSerializer)["version"])
        return job_started(start_verification(version, self.caller.user))


urlpatterns = [path("diffs/", Diffs.as_view()), path("verifications/", Verifications.as_view())]
