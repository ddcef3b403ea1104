"""Runs FiftyOne's script beside a MongoDB of its own, on loopback and with telemetry off."""

import json
import os
import socket
import subprocess
from pathlib import Path
from typing import Any


def measure_fiftyone(python: Path, mongod: Path, work: Path, count: int, runs: int) -> dict[str, Any]:
    (work / "database").mkdir(parents=True, exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {
        "FIFTYONE_DATABASE_URI": f"mongodb://127.0.0.1:{port}",
        "FIFTYONE_DO_NOT_TRACK": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        "HOME": str(work),
    }
    options = ["--dbpath", str(work / "database"), "--bind_ip", "127.0.0.1", "--port", str(port), "--nounixsocket"]
    with subprocess.Popen([mongod, *options], stdout=subprocess.DEVNULL) as database:
        try:
            script = [python, "-m", "benchmarks.fiftyone_peer", str(count), str(runs), work / "timings.json"]
            subprocess.run(script, env=os.environ | settings, check=True)
        finally:
            database.terminate()
    return json.loads((work / "timings.json").read_text())
