"""Runs the `scenebox` command and its server as a user would, and calls any server's API."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import requests
import urllib3

from scenebox.clients import SceneEngineClient
from scenebox_web.data_dir import DataDir
from tests.support.waiting import free_port, wait_until

SCENEBOX = (sys.executable, "-m", "scenebox_web")


def server_environment(**settings):
    """Return the environment for a subprocess, without the variables that are meant for the test process."""
    own = ("CELERY_BROKER_URL", "DJANGO_SETTINGS_MODULE")
    return {name: value for name, value in os.environ.items() if name not in own} | settings


def run(*arguments, **settings):
    command = [*SCENEBOX, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=server_environment(**settings), timeout=180)


def assert_one_line(process, words):
    """Check that a command failed with one line on stderr, which holds the words."""
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (1, "", 1), process.stderr
    assert words in process.stderr


class ServerCalls:
    """Ways to call a server. A subclass supplies `url`, `token` and `manage`."""

    def client(self, project="default", token=None):
        return SceneEngineClient(token or self.token, self.url, project)

    def new_project(self, name):
        self.client().create_project(name)
        return self.client(name)

    def api(self, method, path, token=None, **options):
        headers = {"Authorization": f"Bearer {token or self.token}"} | options.pop("headers", {})
        return urllib3.request(method, f"{self.url}/api/v1/{path}", headers=headers, retries=False, **options)

    def browser(self):
        """Return a `requests` session that is signed in as the administrator."""
        session = requests.Session()
        session.get(self.manage("sign_in_link", "--url", self.url).strip()).raise_for_status()
        return session

    def jobs(self, sec, kind):
        found = self.api("GET", f"projects/{sec.project}/jobs/?limit=1000").json()["results"]
        return [job for job in found if job["kind"] == kind]


class BaseServer(ServerCalls):
    """A server that has a `data_dir`."""

    @property
    def token(self):
        return (self.data_dir / "admin-token").read_text()

    def stored(self, name):
        """Return the path of the only file in the store that has this name."""
        [path] = (self.data_dir / "store").rglob(name)
        return path


class Server(BaseServer):
    """`scenebox serve` as a user starts it. Mark a test that starts one as `slow`."""

    def __init__(self, data_dir, *arguments, command=SCENEBOX, cwd=None, **settings):
        self.data_dir, self.port = Path(data_dir), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._command, self._arguments, self._cwd = list(command), list(map(str, arguments)), cwd
        self._environment = server_environment(**settings)
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def command_line(self):
        return [*self._command, "serve", *self._arguments, "--data-dir", str(self.data_dir), "--port", str(self.port)]

    def start(self):
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            self.command_line(), stdout=self._log, stderr=self._log, env=self._environment, cwd=self._cwd
        )
        try:
            wait_until(lambda: "Sign in" in self.output or self.process.poll() is not None, "the server", 120)
            assert self.process.poll() is None, self.output
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    @property
    def output(self):
        return os.pread(self._log.fileno(), 2**24, 0).decode(errors="replace")

    @property
    def socket_folder(self):
        return Path(DataDir(str(self.data_dir)).read_state("database-socket"))

    @property
    def sign_in_link(self):
        return re.search(r"http://\S+/sign-in/\S+", self.output)[0]

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def manage(self, *arguments):
        command = [*self._command, "manage", "--data-dir", str(self.data_dir), *arguments]
        return subprocess.run(command, env=self._environment, check=True, stdout=subprocess.PIPE, text=True).stdout
