"""The arrangement of docker/compose.yaml, as processes that have no folder in common."""

import json
import subprocess
from contextlib import ExitStack

import urllib3

from tests.support.server import SCENEBOX, ServerCalls, server_environment
from tests.support.services import Redis, Service
from tests.support.waiting import free_port, wait_until

SECRET_KEY = "the secret key of a cluster that exists only for tests"


class Role(Service):
    """A `scenebox web` or `scenebox worker` with a home, a temporary folder and a data directory of its own."""

    def __init__(self, folder, arguments, settings):
        own = dict.fromkeys(["HOME", "TMPDIR"], str(folder)) | {"SCENEBOX_DATA_DIR": str(folder / "data")}
        super().__init__(folder, [*SCENEBOX, *arguments], server_environment(**settings, **own))

    def lines(self):
        """Return the log's records. A line that is not JSON is an error."""
        return [json.loads(line) for line in self.output.splitlines()]


class Web(Role, ServerCalls):
    def __init__(self, folder, settings):
        port = free_port()
        self.url, self.token = f"http://127.0.0.1:{port}", None
        super().__init__(folder, ["web", "--port", port], settings)

    def manage(self, *arguments):
        return subprocess.check_output([*SCENEBOX, "manage", *arguments], env=self.environment, text=True)

    def is_healthy(self):
        assert self.process.poll() is None, self.output
        try:
            return urllib3.request("GET", f"{self.url}/healthz", retries=False, timeout=5).status == 200
        except urllib3.exceptions.HTTPError:
            return False


class Cluster(ExitStack):
    def __init__(self, folder, postgres, webs=2, workers=2, **settings):
        super().__init__()
        self.postgres, self.redis = postgres, Redis(folder / "redis")
        self.database, url = postgres.new_database()
        settings |= {"DATABASE_URL": url, "CELERY_BROKER_URL": self.redis.url, "SCENEBOX_SECRET_KEY": SECRET_KEY}
        self.webs = [Web(folder / f"web-{number}", settings) for number in range(webs)]
        self.workers = [Role(folder / f"worker-{number}", ["worker"], settings) for number in range(workers)]

    def __enter__(self):
        """Start all processes at once, so that they race to migrate the empty database."""
        try:
            for service in (self.redis, *self.webs, *self.workers):
                self.enter_context(service)
            self.wait_until_healthy()
            [token_file] = [path for web in self.webs if (path := web.folder / "data" / "admin-token").exists()]
        except BaseException:
            self.close()
            raise
        for web in self.webs:
            web.token = token_file.read_text()
        return self

    def wait_until_healthy(self):
        wait_until(lambda: all(web.is_healthy() for web in self.webs), "the web servers", 180)
