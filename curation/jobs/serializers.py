from rest_framework import serializers
from rest_framework.response import Response

from curation.jobs.models import Job


class JobSerializer(serializers.ModelSerializer):
    class Meta:
        model = Job
        fields = [
            "id",
            "kind",
            "title",
            "state",
            "done",
            "total",
            "result",
            "error",
            "created_at",
            "finished_at",
        ]


class ProblemSerializer(serializers.Serializer):
    path = serializers.CharField()
    reason = serializers.CharField()


class AfterJobSerializer(serializers.Serializer):
    job = JobSerializer(allow_null=True, help_text="If there is one, wait for it and ask again.")


def job_started(job: Job) -> Response:
    return Response(JobSerializer(job).data, status=202)


def job_pending(job: Job) -> Response:
    return Response({"job": JobSerializer(job).data})
