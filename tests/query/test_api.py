"""The query API, as the client reaches it and as its schema describes it."""

import jsonschema
import pytest
from drf_spectacular.generators import SchemaGenerator

from curation.query.api import urlpatterns


@pytest.fixture
def sec(sec, tmp_path):
    """Return a client of a project with three assets."""
    sec.add_source(tmp_path)
    scenes = [("rain", 1, ["car", "car"]), ("rain", 2.5, ["bus"]), ("sun", [3, "fast"], [])]
    records = [
        {
            "uri": tmp_path / f"{number}.jpg",
            "metadata": {"weather": weather, "speed": speed},
            "annotations": [{"label": label} for label in labels],
        }
        for number, (weather, speed, labels) in enumerate(scenes)
    ]
    sec.add_assets(records, probe=False)
    return sec


def test_the_client_reaches_every_query_call(sec):
    speed = {"scope": "metadata", "path": "speed", "count": 3, "types": {"integer": 2, "float": 1, "string": 1}}
    assert speed in sec.fields()
    assert sec.count('object(label = "car")', unit="object") == 2
    assert [found["annotation"]["label"] for found in sec.search_objects(sort="object.label", offset=1)] == ["car"] * 2
    assert [asset["metadata"]["speed"] for asset in sec.search(sort="speed", offset=1, limit=1)] == [2.5]
    assert [entry["count"] for entry in sec.histogram("speed", bins=2)["bins"]] == [1, 1, 1]
    assert sec.breakdown("weather", "object.label")["counts"] == [[1, 1], [0, 0]]
    assert sec.facets(["weather"], containing="SU")["weather"]["values"] == [{"value": "sun", "count": 1}]
    assert sec.complete("speed > 1 and we")["suggestions"][0]["text"] == "weather"


def to_strict_json_schema(schema):
    """Translate OpenAPI's `nullable`, and forbid the properties that an object's schema does not list."""
    if isinstance(schema, list):
        return [to_strict_json_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    strict = {key: to_strict_json_schema(value) for key, value in schema.items()}
    if "properties" in schema:
        strict["additionalProperties"] = False
    return {"anyOf": [strict, {"type": "null"}]} if schema.get("nullable") else strict


def test_responses_have_exactly_the_shape_that_the_schema_describes(sec):
    schema = to_strict_json_schema(SchemaGenerator(patterns=urlpatterns).get_schema(public=True))
    responses = [
        ("/facets/", sec.facets(["weather", "speed"])),
        ("/histogram/", sec.histogram("speed")),
        ("/breakdown/", sec.breakdown("weather", "speed")),
        ("/complete/", sec.complete("object(")),
        ("/complete/", sec.complete("weather = ")),
        (
            "/search-objects/",
            {"results": list(sec.search_objects()), "next_cursor": None, "previous_cursor": None, "count": 3},
        ),
    ]
    for path, response in responses:
        described = schema["paths"][path]["post"]["responses"]["200"]["content"]["application/json"]["schema"]
        validator = jsonschema.Draft4Validator(described | {"components": schema["components"]})
        validator.validate(response)
        assert not validator.is_valid(response | {"unexpected": 1})
