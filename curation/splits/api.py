from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from curation.accounts.access import Access
from curation.core.api import ApiView
from curation.jobs.serializers import JobSerializer, job_started
from curation.sets.serializers import SetSerializer
from curation.splits import leaks, sampling, splitting
from scenebox.constants import GROUND_TRUTH


class GroupedSerializer(serializers.Serializer):
    group_by = serializers.ListField(child=serializers.CharField(), default=list, max_length=10, help_text="Fields.")


class DrawnSerializer(serializers.Serializer):
    set_id = serializers.CharField(help_text="A set, or a version as name@v1.")
    seed = serializers.IntegerField(default=0, min_value=-(2**63), max_value=2**63 - 1)
    label_source = serializers.CharField(default=GROUND_TRUTH, trim_whitespace=False)


class SplitSerializer(GroupedSerializer, DrawnSerializer):
    ratios = serializers.JSONField(help_text='As in {"train": 0.8, "val": 0.2}.')
    stratify_by = serializers.CharField(default=None, allow_null=True, help_text="A field, or label.")


class LeaksSerializer(GroupedSerializer):
    first = serializers.CharField()
    second = serializers.CharField(help_text="Its assets are the ones that are listed.")


class SampleSerializer(DrawnSerializer):
    name = serializers.CharField()
    count = serializers.IntegerField(max_value=2**53)
    balance_by = serializers.CharField(default=None, allow_null=True, help_text="A field, or label.")


class CombinationSerializer(serializers.Serializer):
    name = serializers.CharField()
    operation = serializers.ChoiceField(list(sampling.OPERATIONS))
    set_ids = serializers.ListField(child=serializers.CharField(), max_length=100)
    live = serializers.BooleanField(default=False)


class Splits(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Split a set, or continue the split with these options"}

    @extend_schema(request=SplitSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Split a set, or continue the split with these options. The job's result has the parts and their ratios."""
        return job_started(splitting.start_split(self.project, self.caller.user, **self.body(SplitSerializer)))


class LeakReports(ApiView):
    access = {"post": Access.READ}

    @extend_schema(request=LeaksSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Find the assets of the second set that are in the first, have a duplicate there, or share a group."""
        return job_started(leaks.start_leak_report(self.project, self.caller.user, **self.body(LeaksSerializer)))


class Samples(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Make a set of a seeded or class-balanced sample"}

    @extend_schema(request=SampleSerializer, responses={202: JobSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Make a set of a seeded or class-balanced sample."""
        return job_started(sampling.start_sample(self.project, self.caller.user, **self.body(SampleSerializer)))


class Combinations(ApiView):
    access = {"post": Access.WRITE}
    audit_actions = {"post": "Make a set of the union, intersection or difference of others"}

    @extend_schema(request=CombinationSerializer, responses={201: SetSerializer})
    def post(self, request: Request, project: str) -> Response:
        """Make a set of the union, intersection or difference of others."""
        made = sampling.combine_sets(self.project, self.caller.user, **self.body(CombinationSerializer))
        return Response(SetSerializer(made).data, status=201)


urlpatterns = [
    path("splits/", Splits.as_view()),
    path("leak-reports/", LeakReports.as_view()),
    path("samples/", Samples.as_view()),
    path("combinations/", Combinations.as_view()),
]
