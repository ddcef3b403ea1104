from contextlib import nullcontext

import pytest


@pytest.fixture(autouse=True)
def commits_in_the_transaction(monkeypatch):
    """The test's transaction has begun, and rolling it back is much quicker than flushing the database."""
    monkeypatch.setattr("curation.sets.drafts.repeatable_read", nullcontext)
