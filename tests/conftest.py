"""The fixtures that all tests share, and the three tiers of tests.

Tiers
    make test-fast   Every test without a marker. `pytest -m 'not slow'` does the same, as long tests count as slow.
    make test        Also the tests marked `slow`, which need a real part: Chromium, `scenebox serve`, S3, Azurite, a
                     model, or a trainer in a subprocess. A test that uses a slow fixture is marked for you. Mark it
                     yourself if it starts a `Server`, loads a model, gets a slow fixture by `getfixturevalue`, or
                     takes a second or more.
    make test-all    Also the tests marked `long`: long matrices, heavy installs, and further cases of a real part that
                     `make test` has covered.

A test that lacks a program, a model or the sample data skips and says what to install. With `CI` set, it fails.

Quick fixtures. Each test process starts one PostgreSQL server for them, without fsync.
    project, db      Django's ORM and test client, on a database that no worker watches: the test runs the chunks of its
                     jobs itself. Its writes are rolled back, or flushed under `django_db(transaction=True)`.
    server, sec      The WSGI application and a worker as threads of the test process, and a client of a new project.
                     It speaks real HTTP, retries chunks without a back-off, and answers queries by SQL. It has a
                     database of its own, so one test cannot use both this and `project` or `db`.

Slow fixtures
    real_server, real_sec   A real `scenebox serve` with gunicorn, Celery and the query cache, for tests about those.
    s3_server, s3_sec       Another one, whose store is in a bucket.
    page                    Chromium, signed in to `server`.
    s3, azure, postgres     SeaweedFS, Azurite, and a PostgreSQL server such as a cluster would use.
"""

import gc
import itertools
import os
from collections import Counter
from contextlib import ExitStack, closing, suppress

import hypothesis
import pytest

from tests.support import needs
from tests.support.database import running_database, with_migrated_database
from tests.support.enrichers import install_enrichers
from tests.support.in_process import InProcessServer
from tests.support.s3 import SeaweedFs
from tests.support.server import Server
from tests.support.services import Postgres, running_azurite

pytest_plugins = ["tests.support.browser", "tests.support.varied_project"]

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

# With torch and Django loaded, each full garbage collection visits a million objects.
gc.set_threshold(20_000, 20, 20)

_project_numbers = itertools.count()
_SLOW_FIXTURES = {"real_server", "browser", "s3", "azure", "postgres", "run_script"}
_SLOWEST_FOLDERS = ("e2e", "released", "stored")
_IN_PROCESS_SERVER = pytest.StashKey()


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    """Mark the tests that use a real part as slow before `-m` selects among them, and order the selected ones."""
    for item in items:
        if _SLOW_FIXTURES.intersection(item.fixturenames) or item.get_closest_marker("long"):
            item.add_marker(pytest.mark.slow)
    result = yield
    if hasattr(config, "workerinput"):
        # The processes take whole files in this order. With the quick files last, they finish at about the same time.
        slow_tests = Counter(item.path for item in items if item.get_closest_marker("slow"))
        items.sort(key=lambda item: (item.path.parent.name not in _SLOWEST_FOLDERS, -slow_tests[item.path]))
    return result


def pytest_collection_finish():
    gc.freeze()  # The imported modules live until the end, so no collection needs to visit them.


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Let the in-process server run only during the tests that use it."""
    from django.contrib.contenttypes.models import ContentType

    ContentType.objects.clear_cache()  # The two databases give content types different ids, and Django has one cache.
    uses_server = "in_process_server" in item.fixturenames
    if uses_server and ({"db", "transactional_db"} & set(item.fixturenames) or item.get_closest_marker("django_db")):
        pytest.fail("A test cannot use both the in-process server and `db`. Use `real_server` beside `db`.")
    if server := item.config.stash.get(_IN_PROCESS_SERVER, None):
        if uses_server:
            server.resume()
        else:
            server.pause()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Add the logs of the real servers that a failed test used to its report."""
    report = yield
    if report.failed:
        for server in {value for value in getattr(item, "funcargs", {}).values() if isinstance(value, Server)}:
            report.sections.append(("The end of the server's log", server.output[-3_000:]))
    return report


@pytest.fixture(scope="session", autouse=True)
def config_folder(tmp_path_factory):
    """Keep all tests and their subprocesses away from the logins that the real user has saved."""
    os.environ["SCENEBOX_CONFIG_DIR"] = str(tmp_path_factory.mktemp("config"))


@pytest.fixture(scope="session")
def database(tmp_path_factory, django_db_blocker):
    """Start this process's PostgreSQL server, and return its data directory."""
    with ExitStack() as cleanup:
        with django_db_blocker.unblock():
            data = cleanup.enter_context(running_database(tmp_path_factory.mktemp("server") / "data dir"))
        yield data


@pytest.fixture(scope="session")
def django_db_setup(database):
    """Replace pytest-django's own set-up, since `database` has made the test database."""


@pytest.fixture(scope="session")
def enricher_packages(tmp_path_factory):
    """Return a folder in which a team's package of enrichers is installed."""
    return install_enrichers(tmp_path_factory.mktemp("packages"))


@pytest.fixture(scope="session")
def in_process_server(database, django_db_blocker, enricher_packages, pytestconfig):
    with InProcessServer(database, django_db_blocker, enricher_packages) as running:
        pytestconfig.stash[_IN_PROCESS_SERVER] = running
        yield running


@pytest.fixture(scope="session")
def server(in_process_server):
    """Return the server behind `sec` and `page`. A module may override it."""
    return in_process_server


@pytest.fixture
def sec(server):
    """Return a client of a new project on `server`."""
    if isinstance(server, InProcessServer):
        server.resume()  # The set-up hook does not see a fixture that the test asks for by `getfixturevalue`.
    yield from _new_project(server)


@pytest.fixture(scope="session")
def real_server(tmp_path_factory, enricher_packages):
    """Start a real `scenebox serve`, which tests share and so must not kill."""
    path = os.pathsep.join(filter(None, [str(enricher_packages), os.environ.get("PYTHONPATH")]))
    data_dir = with_migrated_database(tmp_path_factory.mktemp("real-server") / "data dir")
    with Server(data_dir, PYTHONPATH=path) as running:
        yield running


@pytest.fixture
def real_sec(real_server):
    """Return a client of a new project on `real_server`."""
    yield from _new_project(real_server)


def _new_project(server):
    client = server.new_project(f"project-{next(_project_numbers)}")
    yield client
    # An open round would make the server go on polling a port that another test may get.
    for round_ in client.labeling_rounds():
        if round_.state != "done":
            round_.cancel(force=True)


@pytest.fixture(scope="session", autouse=True)
def seaweedfs(request, tmp_path_factory):
    """Start SeaweedFS at once if a test will need it, since it idles for 15 seconds before it takes files."""
    with closing(SeaweedFs(tmp_path_factory.mktemp("s3"))) as server:
        if any("s3" in item.fixturenames for item in request.session.items):
            with suppress(pytest.skip.Exception, pytest.fail.Exception):  # Only those tests may miss the program.
                server.start()
        yield server


@pytest.fixture(scope="session")
def s3(seaweedfs):
    return seaweedfs.wait_until_ready()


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
    """Start a second real server, whose store is in a bucket."""
    settings = {"AWS_ENDPOINT_URL": s3.url, "SCENEBOX_STORE": f"s3://{s3.new_bucket()}/derived"}
    with Server(with_migrated_database(tmp_path_factory.mktemp("s3-server")), **settings) as running:
        yield running


@pytest.fixture
def s3_sec(s3_server):
    return s3_server.new_project(f"project-{next(_project_numbers)}")


@pytest.fixture(scope="session")
def shared_data():
    return needs.shared_data()


@pytest.fixture
def project(db, settings, tmp_path):
    """Return a project in the test database, with a source at `tmp_path / "source"`."""
    from curation.accounts.services import create_project
    from curation.assets.sources import register_source

    settings.SCENEBOX_STORE = str(tmp_path / "store")
    settings.SCENEBOX_CACHE_DIR = tmp_path / "cache"
    (tmp_path / "source").mkdir()
    created = create_project("local")
    register_source(created, str(tmp_path / "source"), None)
    return created
