"""Waits for jobs, showing their progress on a terminal."""

import time
from typing import Any

from tqdm import tqdm

from scenebox.clients.transport import Transport
from scenebox.errors import Unavailable, error_from_json

# Jobs carry on after the server restarts, so a wait should outlast that too.
_PATIENCE_SECONDS = 120


def wait_for(transport: Transport, job: dict[str, Any]) -> dict[str, Any]:
    """The finished job. Raises the job's own error if it fails."""
    last_answer = time.monotonic()
    with tqdm(desc=job["title"][:60], unit="", disable=None, leave=False, delay=0.5) as bar:
        while job["state"] in ("queued", "running"):
            try:
                job = transport.call("GET", f"jobs/{job['id']}/?wait=true")
                last_answer = time.monotonic()
            except Unavailable:
                if time.monotonic() - last_answer > _PATIENCE_SECONDS:
                    raise
            bar.total = job["total"] or None
            bar.update(job["done"] - bar.n)
    if job["state"] != "succeeded":
        raise error_from_json(job["error"])
    return job


def run_job(transport: Transport, path: str, request: dict[str, Any]) -> dict[str, Any]:
    return wait_for(transport, transport.call("POST", path, request, repeatable=False))


def answer_after_jobs(transport: Transport, path: str, request: dict[str, Any]) -> dict[str, Any]:
    """For calls that answer with a `job` while there is work to be done first."""
    while (answer := transport.call("POST", path, request))["job"]:
        wait_for(transport, answer["job"])
    return answer
