"""Adds the API's error responses to its OpenAPI schema."""

from typing import Any

from drf_spectacular.openapi import AutoSchema
from rest_framework import serializers

from curation.jobs.serializers import ErrorDetailSerializer


class ErrorSerializer(serializers.Serializer):
    error = ErrorDetailSerializer()


class SchemaWithErrors(AutoSchema):
    """Gives every operation a default response, since all errors have the same shape."""

    def get_operation(self, *args: Any, **kwargs: Any) -> Any:
        operation = super().get_operation(*args, **kwargs)
        if operation:
            error = self.resolve_serializer(ErrorSerializer(), "response").ref
            response = {"description": "An error.", "content": {"application/json": {"schema": error}}}
            operation["responses"]["default"] = response
        return operation
