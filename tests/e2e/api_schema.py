"""Compares the API's responses with its OpenAPI schema."""

import copy

import requests
import schemathesis


class ResponseValidator:
    """Checks successful responses. A key that the schema does not declare counts as a violation."""

    def __init__(self, document):
        document = copy.deepcopy(document)
        for component in document["components"]["schemas"].values():
            if "properties" in component:
                component.setdefault("additionalProperties", False)
        self._schema = schemathesis.openapi.from_dict(document)

    def find_violations(self, method, path, status, content_type, content):
        """Return a message for each fault of a response. `path` is the schema's, such as "/api/v1/projects/"."""
        operation = self._schema[path][method]
        if str(status) not in operation.definition.raw["responses"]:
            return [f"{operation.label} does not document the status {status}."]
        if content_type != "application/json":
            return []
        response = schemathesis.Response(
            status_code=status,
            headers={"content-type": [content_type]},
            content=content,
            request=requests.Request(method, "http://testserver/").prepare(),
            elapsed=0,
            verify=False,
        )
        try:
            operation.validate_response(response)
        except (AssertionError, BaseExceptionGroup) as error:
            failures = getattr(error, "exceptions", [error])
            return [f"{operation.label} breaks its schema: {failure.message:.300}" for failure in failures]
        return []
