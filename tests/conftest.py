import itertools
import os

import hypothesis
import pytest

from tests.support import needs
from tests.support.enrichers import install_enrichers
from tests.support.s3 import running_s3
from tests.support.server import Server
from tests.support.services import Postgres, running_azurite

pytest_plugins = ["tests.support.browser"]

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
hypothesis.settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "SCENEBOX_"))] + ["RANK", "WORLD_SIZE"]:
    os.environ.pop(name, None)
# Nothing may reach a real cloud, even by mistake. Nothing listens on port 9.
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_ACCESS_KEY_ID": "test-key",
    "AWS_SECRET_ACCESS_KEY": "test-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "HF_HUB_OFFLINE": "1",
}
_project_numbers = itertools.count()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (running := getattr(item, "funcargs", {}).get("server")):
        report.sections.append(("The end of the server's log", running.output[-3_000:]))
    return report


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A real `scenebox serve`, shared by all tests. Each test has a project of its own."""
    folder = tmp_path_factory.mktemp("server")
    with Server(folder / "data dir", PYTHONPATH=str(install_enrichers(folder / "packages"))) as running:
        yield running


@pytest.fixture
def sec(server):
    client = server.new_project(f"project-{next(_project_numbers)}")
    yield client
    for round_ in client.labeling_rounds():  # Or the server would go on polling a port that another test may get.
        if round_.state != "done":
            round_.cancel(force=True)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with running_s3(tmp_path_factory.mktemp("s3")) as running:
        yield running


@pytest.fixture(scope="session")
def azure(tmp_path_factory):
    with running_azurite(tmp_path_factory.mktemp("azurite")) as running:
        yield running


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres")) as running:
        yield running


@pytest.fixture(scope="session")
def s3_server(s3, tmp_path_factory):
    """A second server, whose store is in a bucket."""
    settings = {"AWS_ENDPOINT_URL": s3.url, "SCENEBOX_STORE": f"s3://{s3.new_bucket()}/derived"}
    with Server(tmp_path_factory.mktemp("s3-server"), **settings) as running:
        yield running


@pytest.fixture
def s3_sec(s3_server):
    return s3_server.new_project(f"project-{next(_project_numbers)}")


@pytest.fixture(scope="session")
def shared_data():
    return needs.shared_data()


@pytest.fixture(scope="session")
def django_db_modify_db_settings(server):
    from django.conf import settings

    settings.DATABASES["default"]["HOST"] = str(server.socket_folder)


@pytest.fixture
def project(db, settings, tmp_path):
    """In the test process's own database, with a source at `tmp_path / "source"`."""
    from curation.accounts.services import create_project
    from curation.assets.sources import register_source

    settings.SCENEBOX_STORE = str(tmp_path / "store")
    settings.SCENEBOX_CACHE_DIR = tmp_path / "cache"
    (tmp_path / "source").mkdir()
    made = create_project("local")
    register_source(made, str(tmp_path / "source"), None)
    return made
