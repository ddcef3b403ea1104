import pytest

from tests.support.indexer import Indexer


@pytest.fixture
def index(project, tmp_path, monkeypatch):
    return Indexer(project, tmp_path / "source", monkeypatch)
