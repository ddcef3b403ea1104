"""Runs a module in FiftyOne's environment, with a MongoDB of its own, on loopback and with telemetry off."""

import json
import os
import socket
import subprocess
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any


def add_fiftyone_options(parser: ArgumentParser) -> None:
    parser.add_argument("--fiftyone", type=Path, default=Path(".venv-fiftyone/bin/python"))
    parser.add_argument("--mongod", type=Path, default=Path(".venv-mongodb/bin/mongod"))


def run_in_fiftyone(options: Namespace, module: str, *arguments: object) -> dict[str, Any]:
    """Run the module, and return the JSON that it writes to the path which follows its arguments."""
    work = options.work / "fiftyone"
    (work / "database").mkdir(parents=True, exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {
        "FIFTYONE_DATABASE_URI": f"mongodb://127.0.0.1:{port}",
        "FIFTYONE_DO_NOT_TRACK": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        "HOME": str(work),
    }
    flags = ["--dbpath", str(work / "database"), "--bind_ip", "127.0.0.1", "--port", str(port), "--nounixsocket"]
    result_path = work / "timings.json"
    command = [options.fiftyone, "-m", module, *map(str, arguments), result_path]
    with subprocess.Popen([options.mongod, *flags], stdout=subprocess.DEVNULL) as database:
        try:
            subprocess.run(command, env=os.environ | settings, check=True)
        finally:
            database.terminate()
    return json.loads(result_path.read_text())
