"""Writes the API's OpenAPI schema as Markdown."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

Schema = dict[str, Any]

_PROJECT = "/api/v1/projects/{project}/"
_EXPLAINED_ONCE = ("project", "Idempotency-Key")
_LIMITS = {
    "minimum": "At least {:,}.",
    "maximum": "At most {:,}.",
    "maxLength": "Up to {:,} characters.",
    "maxItems": "Up to {:,} items.",
}


def describe_routes() -> Iterator[str]:
    paths = _generate_schema()["paths"]
    for heading, is_in_project, prefix in (("In a project", True, _PROJECT), ("On the server", False, "/api/v1/")):
        yield f"## {heading}\n\nThese paths follow `{prefix}`."
        for path in paths:
            if (path.startswith(_PROJECT) and path != _PROJECT) == is_in_project:
                for method, operation in paths[path].items():
                    yield f"### {method.upper()} {path.removeprefix(prefix)}"
                    yield from _describe_operation(operation)


def describe_schemas() -> Iterator[str]:
    for name, schema in _generate_schema()["components"]["schemas"].items():
        if "enum" in schema:  # Its values are given wherever it is used.
            continue
        yield f"## {name}"
        if "properties" not in schema:
            yield _describe_type(schema)
            continue
        yield schema.get("description", "")
        required = schema.get("required", [])
        yield _tabulate("Key", [(key, value, key in required) for key, value in schema["properties"].items()])


@cache
def _generate_schema() -> Schema:
    """Ask a process of its own, so that the build touches no data directory and autodoc's mocks do not reach Django."""
    command = [sys.executable, "-m", "scenebox_web", "manage", "spectacular", "--format", "openapi-json"]
    with TemporaryDirectory() as folder:
        environment = os.environ | {"SCENEBOX_DATA_DIR": folder}
        return json.loads(subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[2]))


def _describe_operation(operation: Schema) -> Iterator[str]:
    yield operation.get("description", "")
    sentences = [f"Takes {_describe_content(operation['requestBody'])}."] if "requestBody" in operation else []
    for status, response in operation["responses"].items():
        if status != "default":
            sentences.append(f"Answers {status} with {_describe_content(response)}.")
    yield " ".join(sentences)
    parameters = [
        (each["name"], each["schema"] | {"description": each.get("description", "")}, each.get("required", False))
        for each in operation.get("parameters", [])
        if each["in"] != "path" and each["name"] not in _EXPLAINED_ONCE
    ]
    if parameters:
        yield _tabulate("Parameter", parameters)


def _describe_content(message: Schema) -> str:
    forms = [
        _describe_type(content["schema"]) + ("" if media_type == "application/json" else f" as `{media_type}`")
        for media_type, content in message.get("content", {}).items()
    ]
    return ", or ".join(forms) or "no body"


def _describe_type(schema: Schema) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        target = _generate_schema()["components"]["schemas"][name]
        text = _describe_type(target) if "enum" in target else f"[{name}](schemas.md#{name.lower()})"
    elif "enum" in schema:
        text = ", ".join(f"`{json.dumps(value)}`" for value in schema["enum"])
    elif parts := schema.get("allOf") or schema.get("oneOf"):
        # A choice that may be null says so twice.
        text = " or ".join(each for each in map(_describe_type, parts) if each != "`null`")
    elif schema.get("type") == "array":
        text = f"list of {_describe_type(schema['items'])}"
    elif values := schema.get("additionalProperties"):
        text = f"object of {_describe_type(values)}"
    else:
        text = schema.get("format") or schema.get("type", "any")
    return f"{text} or null" if schema.get("nullable") else text


def _tabulate(heading: str, fields: list[tuple[str, Schema, bool]]) -> str:
    rows = [f"| {heading} | Type | Meaning |", "|---|---|---|"]
    for name, schema, is_required in fields:
        # The description of a choice ends in a list of the values, which its type shows.
        notes = ["Required." if is_required else "", schema.get("description", "").partition("* `")[0]]
        notes += [sentence.format(schema[limit]) for limit, sentence in _LIMITS.items() if limit in schema]
        if "default" in schema:
            notes.append(f"The default is `{json.dumps(schema['default'])}`.")
        meaning = " ".join(" ".join(notes).split()).replace("|", r"\|")
        rows.append(f"| `{name}` | {_describe_type(schema)} | {meaning} |")
    return "\n".join(rows)
