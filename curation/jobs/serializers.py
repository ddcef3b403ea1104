"""The API's form of a job, and the responses with which other apps hand a job to the client."""

from rest_framework import serializers
from rest_framework.response import Response

from curation.jobs.models import Job


class ErrorDetailSerializer(serializers.Serializer):
    code = serializers.CharField()
    message = serializers.CharField()
    details = serializers.DictField()


class JobSerializer(serializers.ModelSerializer):
    result = serializers.DictField(read_only=True, help_text="Its entries depend on the kind of job.")
    error = ErrorDetailSerializer(read_only=True, allow_null=True)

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
            "retry_reason",
            "created_at",
            "finished_at",
        ]


class JobFilterSerializer(serializers.Serializer):
    state = serializers.ChoiceField(Job.State.values, required=False)
    newest_first = serializers.BooleanField(default=False)


class CancelJobSerializer(serializers.Serializer):
    for_everyone = serializers.BooleanField(
        default=False, help_text="Stop it even if others share it. This needs an administrator."
    )


class ProblemSerializer(serializers.Serializer):
    path = serializers.CharField()
    reason = serializers.CharField()


class AfterJobSerializer(serializers.Serializer):
    job = JobSerializer(allow_null=True, help_text="If there is one, wait for it and ask again.")


def job_started(job: Job) -> Response:
    """Respond that a job has been accepted."""
    return Response(JobSerializer(job).data, status=202)


def job_pending(job: Job) -> Response:
    """Respond that the client must wait for this job and then repeat its request."""
    return Response({"job": JobSerializer(job).data})
