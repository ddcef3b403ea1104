"""Things that a test needs from outside the project. Without one it skips, except in CI, where it fails."""

import os
import shutil
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]


def missing(reason):
    """Skip the test for this reason, or fail it in CI."""
    if os.environ.get("CI", "").lower() in ("", "0", "false"):
        pytest.skip(reason)
    pytest.fail(reason, pytrace=False)


def shared_data(name="data"):
    """Return a folder of public samples that lies beside the checkout."""
    folder = CHECKOUT.parent / "shared" / name
    return folder if folder.is_dir() else missing(f"../shared/{name} is not there")


def program(*names):
    """Return the path of the first of these programs that is in .tools or on the PATH."""
    path = os.pathsep.join(
        [f"{CHECKOUT}/.tools/bin", f"{CHECKOUT}/.tools/azurite/node_modules/.bin", os.environ["PATH"]]
    )
    found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
    return found or missing(f"{names[0]} is not installed; `make tools` or the system's packages bring it")


def python314():
    """Return the path of a Python 3.14 that has the client's dependencies, torch and torchvision, and no Django."""
    python = CHECKOUT / ".venv-python314" / "bin" / "python"
    return python if python.exists() else missing("Python 3.14 is not installed; `make tools` brings it")


def trainers_python():
    """Return the path of a Python that has Ultralytics, Hugging Face's datasets, Ray, MLflow and torchvision."""
    python = CHECKOUT / ".venv-trainers" / "bin" / "python"
    return python if python.exists() else missing("Ultralytics is not installed; `make test-exports` brings it")


def model(name):
    """Return the folder of a model that `make models` has downloaded."""
    # The library reads HF_HUB_OFFLINE when it is imported, which must be after conftest.py has set it.
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(name, "model.safetensors")
    return Path(found).parent if isinstance(found, str) else missing(f"{name} is not downloaded; run make models")


def docs_tools():
    if not all((CHECKOUT / path).exists() for path in (".venv/docs-installed", "docs/_site/static/mermaid.min.js")):
        missing("Sphinx, Mermaid and a notebook kernel are not installed; `make docs` brings them")


def tensorflow_python():
    python = CHECKOUT / ".venv-tensorflow" / "bin" / "python"
    if not python.exists():
        missing("TensorFlow's environment is not there; `make .venv-tensorflow/installed` makes it")
    return python
