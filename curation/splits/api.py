"""The API for splits, leak reports, samples and combinations."""

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.core.api import ApiView
from curation.jobs.serializers import JobSerializer, job_started
from curation.sets.serializers import SetSerializer
from curation.splits import services
from curation.splits.serializers import CombinationSerializer, LeaksSerializer, SampleSerializer, SplitSerializer


class Splits(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Split a set, or continue the split with these options"}

    @extend_schema(request=SplitSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Split a set, or continue the split with these options. The job's result has the parts and their ratios."""
        return job_started(services.start_split(self.project, self.caller.user, **self.body(SplitSerializer)))


class LeakReports(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=LeaksSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Find the assets of the second set that are in the first, have a duplicate there, or share a group."""
        return job_started(services.start_leak_report(self.project, self.caller.user, **self.body(LeaksSerializer)))


class Samples(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Make a set of a seeded or class-balanced sample"}

    @extend_schema(request=SampleSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Make a set of a seeded or class-balanced sample."""
        return job_started(services.start_sample(self.project, self.caller.user, **self.body(SampleSerializer)))


class Combinations(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Make a set of the union, intersection or difference of others"}

    @extend_schema(request=CombinationSerializer, responses={201: SetSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Make a set of the union, intersection or difference of others."""
        asset_set = services.combine_sets(self.project, self.caller.user, **self.body(CombinationSerializer))
        return Response(SetSerializer(asset_set).data, status=201)


urlpatterns = [
    path("splits/", Splits.as_view()),
    path("leak-reports/", LeakReports.as_view()),
    path("samples/", Samples.as_view()),
    path("combinations/", Combinations.as_view()),
]
