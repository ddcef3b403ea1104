"""PostgreSQL, Redis and Azurite, as processes on loopback."""

import base64
import itertools
import os
import subprocess
from contextlib import contextmanager, suppress
from urllib.parse import quote

import psutil
import psycopg
import redis
from azure.storage.blob import BlobServiceClient

from scenebox_web.embedded.processes import kill_and_wait
from tests.support import needs
from tests.support.waiting import free_port, is_listening, wait_until


class Service:
    """A process with a folder of its own, which can be killed and started again."""

    def __init__(self, folder, command, environment=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.command, self.environment = folder, list(map(str, command)), environment
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, env=self.environment, cwd=self.folder)
        return self

    def kill(self):
        if self.process and self.process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                parent = psutil.Process(self.process.pid)
                parent.suspend()  # Otherwise it could start a child after the children were listed.
                kill_and_wait([*parent.children(recursive=True), parent])
            self.process.wait()

    @property
    def output(self):
        return (self.folder / "log").read_text(errors="replace")


class Postgres(Service):
    """An outside PostgreSQL. It has TCP, a password and an English sort order, and SceneBox is no superuser."""

    PASSWORD = "it's p@ss/ word://"

    def __init__(self, folder, programs=None):
        """`programs` is the folder of another version's programs, which may have been built without ICU."""
        self.port, self._numbers = free_port(), itertools.count()
        initdb, postgres = (programs / name if programs else needs.program(name) for name in ("initdb", "postgres"))
        (data := folder / "data").mkdir(mode=0o700, parents=True)
        prefix = []
        if os.geteuid() == 0:  # PostgreSQL refuses root. The capability lets `nobody` enter root's temporary folders.
            os.chown(data, 65534, 65534)
            prefix = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--securebits=+no_setuid_fixup"]
            prefix += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        (folder / "password").write_text(self.PASSWORD)
        options = ["--username=owner", f"--pwfile={folder / 'password'}", "--auth=scram-sha-256", "--no-sync"]
        options += ["--encoding=UTF8", "--locale=C"]
        if programs is None:
            options += ["--locale-provider=icu", "--icu-locale=en-US"]
        subprocess.run([*prefix, initdb, "-D", data, *options], check=True, capture_output=True)
        settings = ["-h", "127.0.0.1", "-p", self.port, "-k", "", "-c", "max_connections=300", "-c", "jit=off"]
        settings += ["-c", "fsync=off"]  # Killing a process loses nothing that it has written.
        super().__init__(folder, [*prefix, postgres, "-D", data, *settings])

    def start(self):
        (self.folder / "data" / "postmaster.pid").unlink(missing_ok=True)
        super().start()
        wait_until(self._is_ready, "PostgreSQL")
        return self

    def connect(self, name="postgres", **options):
        return psycopg.connect(
            host="127.0.0.1", port=self.port, user="owner", password=self.PASSWORD, dbname=name, **options
        )

    def new_database(self):
        """Create a database and its owner, and return its name and its URL."""
        name = f"scenebox_{next(self._numbers)}"
        with self.connect(autocommit=True) as connection:
            connection.execute(f"CREATE USER {name} PASSWORD $${self.PASSWORD}$$")
            connection.execute(f"CREATE DATABASE {name} OWNER {name}")
        return name, f"postgres://{name}:{quote(self.PASSWORD, safe='')}@127.0.0.1:{self.port}/{name}"

    def _is_ready(self):
        with suppress(psycopg.OperationalError), self.connect():
            return True
        return False


class Redis(Service):
    PASSWORD = "the-password-of-redis"

    def __init__(self, folder):
        self.port = free_port()
        self.url = f"redis://:{self.PASSWORD}@127.0.0.1:{self.port}/0"
        options = ["--bind", "127.0.0.1", "--port", self.port, "--save", "", "--requirepass", self.PASSWORD]
        super().__init__(folder, [needs.program("redis-server"), *options])

    def start(self):
        super().start()
        wait_until(lambda: is_listening(self.port), "Redis")
        return self

    def flush(self):
        with redis.Redis.from_url(self.url) as client:
            client.flushall()


class Azure:
    ACCOUNT, KEY = "tests", base64.b64encode(b"only for tests").decode()

    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}/{self.ACCOUNT}"
        self.client = BlobServiceClient(self.url, {"account_name": self.ACCOUNT, "account_key": self.KEY})
        self.connection_string = f"AccountName={self.ACCOUNT};AccountKey={self.KEY};BlobEndpoint={self.url};"
        self._numbers = itertools.count()

    def new_container(self, **options):
        return self.client.create_container(f"container-{next(self._numbers)}", **options).container_name


@contextmanager
def running_azurite(folder):
    port = free_port()
    options = ["--blobHost", "127.0.0.1", "--blobPort", port, "--inMemoryPersistence", "--silent"]
    command = [needs.program("azurite-blob"), *options, "--disableTelemetry", "--skipApiVersionCheck"]
    with Service(folder, command, os.environ | {"AZURITE_ACCOUNTS": f"{Azure.ACCOUNT}:{Azure.KEY}"}):
        wait_until(lambda: is_listening(port), "Azurite")
        yield Azure(port)
