"""Gives the scripts what the `run_script` fixture left in their working directory, and takes their results."""

import json
from pathlib import Path

from scenebox.loader import StreamableSet

OPTIONS = json.loads(Path("options.json").read_text())


def open_set(number=0):
    """Return one of the streamable sets that the test passed."""
    return StreamableSet.from_manifest(f"{number}.manifest", Path("key.pem").read_text())


def numbers(batch):
    """Return the field `n` of each sample in the batch."""
    _, metadata, _ = batch
    return [entry["n"] for entry in metadata]


def report(result, rank=0):
    """Hand this rank's result to the test."""
    Path(f"result-{rank}.json").write_text(json.dumps(result))
