"""Things that a test needs from outside the project. Without one it skips, except in CI, where it fails."""

import os
import shutil
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]


def missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def shared_data():
    folder = CHECKOUT.parent / "shared" / "data"
    return folder if folder.is_dir() else missing("../shared/data is not there")


def program(*names):
    path = os.pathsep.join(
        [f"{CHECKOUT}/.tools/bin", f"{CHECKOUT}/.tools/azurite/node_modules/.bin", os.environ["PATH"]]
    )
    found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
    return found or missing(f"{names[0]} is not installed; see docs/development.md")


def model(name):
    """The folder of a model that `make models` has downloaded."""
    from huggingface_hub import try_to_load_from_cache  # Not before the tests have switched the hub off.

    found = try_to_load_from_cache(name, "model.safetensors")
    return Path(found).parent if isinstance(found, str) else missing(f"{name} is not downloaded; run make models")
