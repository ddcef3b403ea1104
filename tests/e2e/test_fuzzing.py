"""Schemathesis makes valid and invalid requests from the OpenAPI schema. None may end in a 500 or break the schema.

Every run sends the same requests, and `FUZZ_SEED=7` chooses others. No worker takes the jobs that they start, and no
host name resolves.
"""

import os
import random
import socket
import time
from collections import Counter
from contextlib import suppress

import hypothesis
import pytest
import schemathesis
from hypothesis.internal.conjecture import providers

from curation.accounts.models import ApiToken
from curation.accounts.services import issue_token
from scenebox_web.wsgi import application
from tests.e2e.api_schema import ResponseValidator
from tests.support.callers import api_calls, user

SEED = int(os.environ.get("FUZZ_SEED", 0))
EXAMPLES = 30
KNOWN_VALUE_SHARE = 0.75

pytestmark = pytest.mark.long


@pytest.fixture
def known_values(project, sample_ids):
    """Return values that exist, by the name of their parameter. Random ones would hardly ever get past a 404."""
    images = [sample_ids["image"], sample_ids["rejected_image"]]
    return {
        **dict.fromkeys(["set_id", "first", "second"], ("all", "all@v1", "other")),
        **dict.fromkeys(["version", "old", "new"], ("all@v1", "all@v2")),
        **dict.fromkeys(["account", "schema", "embeddings"], ("known",)),
        **dict.fromkeys(["field", "by", "sort", "group_by"], ("asset.width", "object.label", "asset.name")),
        **dict.fromkeys(["source", "folder", "uri"], (sample_ids["folder"],)),
        "name": ["known", "fresh"],
        "query": ["", 'object(label = "cat")'],
        "asset_id": [*images, sample_ids["video"]],
        "ids": [images[:1], images],
        "set_ids": [["all", "other"]],
        "fields": [["asset.width", "object.label"]],
        "job_id": list(project.jobs.order_by("pk").values_list("pk", flat=True)),
        "number": [1],
        **dict.fromkeys(["evaluation_id", "baseline"], (sample_ids["evaluation"], sample_ids["baseline"])),
    }


def insert_known_values(case, known_values, rng):
    for part in (case.path_parameters, case.body):
        if isinstance(part, dict):
            for name in sorted(known_values.keys() & part.keys()):
                if rng.random() < KNOWN_VALUE_SHARE:
                    part[name] = rng.choice(known_values[name])
    if "project" in (case.path_parameters or {}):
        case.path_parameters["project"] = "local"


def generate_cases(operation, mode, count):
    """Return up to `count` requests for an operation, which depend only on the seed and the schema."""
    cases = []

    @hypothesis.seed(f"{SEED} {operation.label} {mode.value}")
    @hypothesis.settings(max_examples=count, suppress_health_check=list(hypothesis.HealthCheck))
    @hypothesis.given(operation.as_strategy(generation_mode=mode))
    def collect(case):
        cases.append(case)

    if mode.is_negative:
        with suppress(hypothesis.errors.Unsatisfiable):  # A call without parameters cannot be made wrongly.
            collect()
    else:
        collect()
    return cases


@pytest.mark.timeout(1_200)
def test_no_request_ends_in_a_500_or_breaks_the_schema(project, known_values, openapi, monkeypatch, settings, caplog):
    def refuse(*_, **__):
        raise socket.gaierror("Made-up addresses are not called.")

    settings.ALLOWED_HOSTS = ["localhost"]
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    # Hypothesis also draws constants from every imported module, so the requests would depend on the earlier tests.
    monkeypatch.setattr(providers, "_get_local_constants", providers.Constants)
    monkeypatch.setattr(providers, "CONSTANTS_CACHE", {})
    token = issue_token(ApiToken(user=user(project, is_superuser=True), name="fuzzing"))
    headers = {"Authorization": f"Bearer {token}"}
    schema = schemathesis.openapi.from_wsgi("/api/v1/schema/", application, headers=headers)
    schema.config.generation.update(with_security_parameters=False)
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) == len(list(api_calls())) - 1  # Schemathesis leaves out the schema's own route.

    validator, rng = ResponseValidator(openapi), random.Random(SEED)
    statuses, failures = Counter(), []
    # Deletions go last, so that the other calls find their objects.
    for operation in sorted(operations, key=lambda operation: operation.method == "delete"):
        for mode in schemathesis.GenerationMode:
            for case in generate_cases(operation, mode, EXAMPLES):
                insert_known_values(case, known_values, rng)
                caplog.clear()
                response = case.call(headers=headers)
                status = response.status_code
                statuses[status] += 1
                if status == 500:
                    failures.append(f"{operation.label} {case.path_parameters} {case.body!r:.300} {caplog.text[-500:]}")
                elif status < 300:
                    [content_type] = response.headers.get("content-type", [None])
                    failures += validator.find_violations(
                        operation.method, operation.path, status, content_type, response.content
                    )
    assert not failures, "\n\n".join(dict.fromkeys(failures))
    assert sum(count for status, count in statuses.items() if status < 300) > statuses.total() / 10
