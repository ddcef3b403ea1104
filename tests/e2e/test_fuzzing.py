"""Schemathesis makes requests from our OpenAPI schema, valid and not, and none may end in a 500.

`FUZZ_EXAMPLES=300` makes a deeper run. No worker takes the jobs that they start, and no name resolves.
"""

import os
import socket
import time
from collections import Counter
from contextlib import suppress

import hypothesis
import pytest
import schemathesis
from hypothesis import strategies

from curation.accounts.models import ApiToken
from curation.accounts.services import issue_token
from curation.jobs import runner
from scenebox_web.wsgi import application
from tests.support.callers import api_calls, call, user, with_token
from tests.support.images import write_coco, write_images

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 8))
BASE = "/api/v1/projects/local"


@pytest.fixture
def known(project, tmp_path):
    """For each name of a parameter, values that exist. Made-up ones would hardly ever get past a 404."""
    api, source = with_token(user(project, is_superuser=True)), tmp_path / "source"
    write_images(source, 3)
    write_coco(source / "labels.json", {"0001.jpg": [{"bbox": [1, 2, 3, 4]}]})

    def post(path, body):
        assert call(api, "post", f"{BASE}/{path}/", body)[1] is None
        while chunk := runner.claim_chunk():
            runner.run_chunk(chunk)

    post("index", {"source": str(source), "set_id": "all"})
    post("sets/all/versions", {})
    ids = list(map(str, project.assets.values_list("pk", flat=True)))
    post("embeddings", {"name": "known", "ids": ids, "vectors": [[1, 2], [2, 1], [0, 1]]})
    post("label-schemas", {"name": "known", "classes": {"box": ["cat"]}})
    post("vendor-accounts", {"name": "known", "vendor": "cvat", "secret": "key", "url": "http://127.0.0.1:9"})
    post("sets", {"name": "other", "query": ""})
    made = project.rounds.create(
        number=1, account=project.vendor_accounts.get(), schema_content=project.label_schemas.get().content
    )
    made.items.create(asset_id=ids[0], batch=0)
    return {
        **{name: ["all", "all@v1", "other"] for name in ("set_id", "first", "second")},
        **{name: ["all@v1"] for name in ("version", "old", "new")},
        **{name: ["known"] for name in ("account", "schema", "embeddings")},
        **{name: ["asset.width", "object.label", "asset.name"] for name in ("field", "by", "sort", "group_by")},
        **{name: [str(source)] for name in ("source", "folder", "uri")},
        "name": ["known", "fresh"],
        "query": ["", 'object(label = "cat")'],
        "asset_id": ids,
        "ids": [ids[:1], ids],
        "set_ids": [["all", "other"]],
        "fields": [["asset.width", "object.label"]],
        "job_id": list(project.jobs.values_list("pk", flat=True)),
        "number": [1],
    }


@pytest.mark.timeout(300 + 10 * EXAMPLES)
@pytest.mark.django_db(transaction=True)
def test_no_request_makes_the_api_answer_500(project, known, monkeypatch, settings, caplog):
    def refuse(*_, **__):
        raise socket.gaierror("Made-up addresses are not called.")

    settings.ALLOWED_HOSTS = ["localhost"]
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    token = issue_token(ApiToken(user=user(project, is_superuser=True), name="fuzzing"))
    headers, statuses, crashes = {"Authorization": f"Bearer {token}"}, Counter(), {}
    schema = schemathesis.openapi.from_wsgi("/api/v1/schema/", application, headers=headers)
    schema.config.generation.update(with_security_parameters=False)
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) == len(list(api_calls())) - 1  # The schema itself.

    for operation in sorted(operations, key=lambda operation: operation.method == "delete"):
        for mode in schemathesis.GenerationMode:

            @hypothesis.given(operation.as_strategy(generation_mode=mode), strategies.randoms(use_true_random=True))
            @hypothesis.settings(max_examples=EXAMPLES, suppress_health_check=list(hypothesis.HealthCheck))
            def send(case, chance):
                for part in (case.path_parameters, case.body):
                    for name in sorted(known.keys() & part.keys()) if isinstance(part, dict) else ():
                        if chance.random() < 0.75:
                            part[name] = chance.choice(known[name])
                if "project" in (case.path_parameters or {}):
                    case.path_parameters["project"] = "local"
                caplog.clear()
                status = case.call(headers=headers).status_code
                statuses[status] += 1
                if status == 500:
                    crashes[case.operation.label] = f"{case.path_parameters} {case.body!r:.300} {caplog.text[-500:]}"

            # A call without parameters cannot be made wrongly.
            with suppress(*[hypothesis.errors.Unsatisfiable] * mode.is_negative):
                send()
    assert not crashes, "\n\n".join(f"{label} {crash}" for label, crash in crashes.items())
    assert sum(count for status, count in statuses.items() if status < 300) > statuses.total() / 10
