"""SeaweedFS as the S3 server. Unlike a mock, it checks signatures and expiry."""

import itertools
import json
import os
import random
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import boto3
import botocore
import psutil

from tests.support import needs
from tests.support.waiting import is_listening, wait_until

_MAX_STARTS, _IDLE_PERCENT = 4, 20


class S3:
    KEYS = {"key_id": "key-of-a-source", "secret": "secret-of-a-source"}
    """The server accepts these keys as well as those in the environment."""

    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"
        config = botocore.config.Config(request_checksum_calculation="when_required", retries={"max_attempts": 0})
        self.client = boto3.client("s3", endpoint_url=self.url, config=config)
        self._numbers = itertools.count()

    def new_bucket(self):
        name = f"bucket-{next(self._numbers)}"
        self.client.create_bucket(Bucket=name)
        return name

    def put(self, bucket, key, data):
        self.client.put_object(Bucket=bucket, Key=key, Body=data)

    def upload(self, folder, prefix="data"):
        bucket = self.new_bucket()
        with ThreadPoolExecutor(4) as pool:
            files = [path for path in folder.rglob("*") if path.is_file()]
            list(
                pool.map(
                    lambda path: self.put(bucket, f"{prefix}/{path.relative_to(folder)}", path.read_bytes()), files
                )
            )
        return f"s3://{bucket}/{prefix}"

    def is_ready(self):
        """Return whether two new buckets take a file.

        The first may take one at once. The master then makes no volume for 15 s, and drops some of the waiting writes.
        """
        try:
            for _ in range(2):
                self.put(self.new_bucket(), "ready", b"yes")
        except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            return False
        return True


def _find_four_ports():
    """Return four free ports in a row. SeaweedFS also listens 10,000 above each, so those are free too."""
    while True:
        first = random.SystemRandom().randrange(12_000, 22_000)
        try:
            with ExitStack() as held:
                for port in (first + n + more for n in range(4) for more in (0, 10_000)):
                    held.enter_context(socket.create_server(("127.0.0.1", port)))
            return range(first, first + 4)
        except OSError:
            continue


class SeaweedFs:
    """The server's process."""

    def __init__(self, folder):
        self._folders = (folder / f"start-{number}" for number in itertools.count(1))
        self._process = self._port = None

    def start(self):
        """Start it, and again if it is busy while idle.

        After some starts, the gateway and the master of version 4.18 talk in an endless loop, which takes two cores.
        """
        for _ in range(_MAX_STARTS):
            self.close()
            self._launch()
            wait_until(lambda: is_listening(self._port), "SeaweedFS")
            if psutil.Process(self._process.pid).cpu_percent(1) < _IDLE_PERCENT:
                return

    def wait_until_ready(self):
        """Return the `S3`, once it takes files."""
        if self._process is None:
            self.start()
        s3 = S3(self._port)
        wait_until(s3.is_ready, "SeaweedFS")
        return s3

    def _launch(self):
        weed = needs.program("weed")
        (folder := next(self._folders)).mkdir()
        master, volume, filer, self._port = _find_four_ports()
        keys = {"accessKey": os.environ["AWS_ACCESS_KEY_ID"], "secretKey": os.environ["AWS_SECRET_ACCESS_KEY"]}
        other = {"accessKey": S3.KEYS["key_id"], "secretKey": S3.KEYS["secret"]}
        actions = ["Admin", "Read", "Write", "List", "Tagging"]
        identity = {"name": "tests", "credentials": [keys, other], "actions": actions}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [
            *(weed, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-master.telemetry=false", f"-master.port={master}", "-master.volumeSizeLimitMB=256"),
            *(f"-volume.port={volume}", "-volume.max=1000", "-filer", f"-filer.port={filer}"),
            *("-s3", f"-s3.port={self._port}", "-s3.port.iceberg=0", f"-s3.config={folder / 's3.json'}"),
        ]
        with (folder / "log").open("w") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder)

    def close(self):
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None
