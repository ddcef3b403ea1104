"""The OpenAPI schema describes every response. The route walk and the fuzz test check responses against it."""

import json

import pytest

from tests.e2e.api_schema import ResponseValidator

FREE_FORM_PROPERTIES = {
    "Annotation.attributes": "Users choose the attributes of an annotation.",
    "FoundAnnotation.attributes": "Users choose the attributes of an annotation.",
    "Asset.metadata": "Users choose the fields of an asset.",
    "Object.metadata": "Users choose the fields of an asset.",
    "Difference.before": "A difference holds whatever value the asset had.",
    "Difference.after": "A difference holds whatever value the asset got.",
    "Conflict.mine": "A conflict holds whatever value the asset has.",
    "Conflict.file": "A conflict holds whatever value the file gives.",
    "ErrorDetail.details": "Each error code has details of its own.",
    "Job.result": "Each kind of job has a result of its own.",
}
"""These properties may have any shape, each for the given reason."""


def find_untyped(schema, components, label):
    """Yield the label of each part of a schema that any value, or any object, would satisfy."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        if name in components:
            others = {key: component for key, component in components.items() if key != name}
            yield from find_untyped(components[name], others, name)
    elif choices := [*schema.get("allOf", []), *schema.get("oneOf", []), *schema.get("anyOf", [])]:
        for choice in choices:
            yield from find_untyped(choice, components, label)
    elif schema.get("properties"):
        for name, child in schema["properties"].items():
            yield from find_untyped(child, components, f"{label}.{name}")
    elif schema.get("type") == "object":
        values = schema.get("additionalProperties")
        yield from find_untyped(values if isinstance(values, dict) else {}, components, label)
    elif schema.get("type") == "array":
        yield from find_untyped(schema.get("items", {}), components, label)
    elif "type" not in schema and "enum" not in schema:
        yield label


def test_every_response_has_a_real_schema(openapi):
    untyped = set()
    for path, operations in openapi["paths"].items():
        if path == "/api/v1/schema/":
            continue
        for method, operation in operations.items():
            for status, response in operation["responses"].items():
                label = f"{method.upper()} {path} {status}"
                if status != "204" and not status.startswith("3") and not response.get("content"):
                    untyped.add(label)
                for content in response.get("content", {}).values():
                    untyped.update(find_untyped(content["schema"], openapi["components"]["schemas"], label))
    missing = sorted(untyped - FREE_FORM_PROPERTIES.keys())
    assert not missing, "Give these a serializer:\n" + "\n".join(missing)


@pytest.mark.parametrize(
    ("status", "body", "is_valid"),
    [
        (200, {"count": 1}, True),
        (200, {"count": "1"}, False),
        (200, {}, False),
        (200, {"count": 1, "undeclared": 1}, False),
        (201, {"count": 1}, False),
    ],
)
def test_the_validator_notices_a_wrong_response(openapi, status, body, is_valid):
    path, content = "/api/v1/projects/{project}/count/", json.dumps(body).encode()
    violations = ResponseValidator(openapi).find_violations("post", path, status, "application/json", content)
    assert (violations == []) == is_valid
