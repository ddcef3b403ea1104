"""A server that lacks the `embeddings` extra."""

import pytest
from django.contrib.auth.models import User

from curation.accounts.access import Caller
from curation.enrichment import extra, services
from curation.jobs import runner
from curation.jobs.scheduling import claim_chunk


@pytest.mark.django_db(transaction=True)
def test_pages_and_jobs_say_how_to_get_the_extra(project, client, monkeypatch):
    monkeypatch.setattr(extra, "find_spec", lambda name: None)
    client.force_login(administrator := User.objects.create(username="admin", is_superuser=True))
    pages = [client.post("/projects/local/panel/", {"panel": panel}) for panel in ("similar", "map")]
    pages += [client.get(f"/projects/local/{path}") for path in ("embeddings/", "?text=a+dog")]
    for page in pages:
        assert "[server,embeddings]" in page.text
    job = services.start_embedding(project, Caller(administrator), "facebook/dinov2-small")
    runner.run_chunk(claim_chunk())
    job.refresh_from_db()
    assert "pip install '.[server,embeddings]'" in job.error["message"]
