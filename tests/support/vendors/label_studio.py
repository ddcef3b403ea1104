"""Runs a real Label Studio server, and acts as an annotator through its API."""

import io
import os
import subprocess
from contextlib import contextmanager

import urllib3
from PIL import Image

from tests.support import needs
from tests.support.server import server_environment
from tests.support.vendors.base import download
from tests.support.waiting import free_port, wait_until

TOKEN = "0123456789abcdef0123456789abcdef01234567"
ENVIRONMENT = needs.CHECKOUT / ".venv-label-studio"
_OFFLINE = {"COLLECT_ANALYTICS": "false", "LATEST_VERSION_CHECK": "false", "SENTRY_DSN": "", "FRONTEND_SENTRY_DSN": ""}


class LabelStudio:
    def __init__(self, url):
        self.url = url

    def call(self, method, path, body=None):
        headers = {"Authorization": f"Token {TOKEN}"}
        answer = urllib3.request(
            method, f"{self.url}/api/{path}", json=body, headers=headers, retries=False, timeout=60
        )
        assert answer.status < 300, answer.data
        return answer.json() if answer.data else None

    def tasks(self, round_):
        """Return the round's tasks by asset id, and check that no asset has two."""
        project = round_.url.split("/")[-2]
        found = self.call("GET", f"tasks/?project={project}&fields=all&page_size=1000")["tasks"]
        tasks = {task["data"]["asset_id"]: task for task in found}
        assert len(tasks) == len(found)
        return tasks

    def image(self, task):
        return Image.open(io.BytesIO(download(task["data"]["image"])[1]))

    def submit(self, task, regions, **more):
        return self.call("POST", f"tasks/{task['id']}/annotations/", {"result": regions, **more})

    def is_up(self):
        try:
            return urllib3.request("GET", f"{self.url}/health", retries=False).status == 200
        except urllib3.exceptions.HTTPError:
            return False


@contextmanager
def running_label_studio(folder):
    if not (ENVIRONMENT / "installed").exists():
        needs.missing("Label Studio is not installed; run make test-labeling")
    port = free_port()
    command = [ENVIRONMENT / "bin" / "label-studio", "start", "--no-browser", "--internal-host", "127.0.0.1"]
    command += ["--port", str(port), "--username", "dev@example.com", "--password", "dev-password-1"]
    command += ["--user-token", TOKEN, "--enable-legacy-api-token"]
    # It refuses to send webhooks to loopback unless it is told otherwise.
    settings = _OFFLINE | {"LABEL_STUDIO_BASE_DATA_DIR": os.fspath(folder), "SSRF_PROTECTION_ENABLED": "false"}
    with open(folder / "log", "wb") as log:
        process = subprocess.Popen(command, env=server_environment(**settings), cwd=folder, stdout=log, stderr=log)
    try:
        studio = LabelStudio(f"http://127.0.0.1:{port}")
        wait_until(lambda: studio.is_up() or process.poll() is not None, "Label Studio", 400)
        assert process.poll() is None, (folder / "log").read_text()
        yield studio
    finally:
        process.kill()
        process.wait()
