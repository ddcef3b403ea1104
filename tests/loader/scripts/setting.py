"""What the `run_script` fixture left in the working directory."""

import json
from pathlib import Path

from scenebox.loader import StreamableSet

OPTIONS = json.loads(Path("options.json").read_text())


def streamable_set(number=0):
    return StreamableSet.from_manifest(f"{number}.manifest", Path("key.pem").read_text())


def numbers(batch):
    return [entry["n"] for entry in batch[1]]


def report(result, rank=0):
    Path(f"result-{rank}.json").write_text(json.dumps(result))
