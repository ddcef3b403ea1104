"""Adds the API's error responses and its idempotency keys to its OpenAPI schema."""

from typing import Any

from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiParameter
from rest_framework import serializers

from curation.jobs.serializers import ErrorDetailSerializer
from scenebox.constants import IDEMPOTENCY_HEADER
from scenebox_web.idempotency import is_write


class ErrorSerializer(serializers.Serializer):
    error = ErrorDetailSerializer()


class SchemaWithErrors(AutoSchema):
    """Gives every operation a default response, since all errors have the same shape, and every write its key."""

    def get_override_parameters(self) -> list[Any]:
        if not is_write(self.view, self.method):
            return []
        description = "If the same JSON request comes again with this key within a day, it is only answered again."
        return [OpenApiParameter(IDEMPOTENCY_HEADER, str, OpenApiParameter.HEADER, description=description)]

    def get_operation(self, *args: Any, **kwargs: Any) -> Any:
        operation = super().get_operation(*args, **kwargs)
        if operation:
            error = self.resolve_serializer(ErrorSerializer(), "response").ref
            response = {"description": "An error.", "content": {"application/json": {"schema": error}}}
            operation["responses"]["default"] = response
        return operation
