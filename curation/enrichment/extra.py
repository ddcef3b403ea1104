"""Guards the optional `embeddings` extra, so that torch is imported only when a worker needs a model."""

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

from curation.enrichment.models import Space
from scenebox.errors import SceneBoxError

if TYPE_CHECKING:
    from curation.enrichment.encoders import Encoder, Predictor

INSTALL_HINT = "run pip install '.[server,embeddings]' in SceneBox's checkout on each worker, and restart it"


def is_extra_installed() -> bool:
    return all(find_spec(package) for package in ("torch", "transformers"))


def get_install_hint() -> str:
    """Return how to install the extra, or nothing if this server has it."""
    return "" if is_extra_installed() else INSTALL_HINT


def get_encoder(space: Space) -> "Encoder":
    """Return the encoder of the space's model."""
    _prepare_import()
    from curation.enrichment.encoders import Encoder, load_model

    return load_model(Encoder, space.model, space.revision)


def get_predictor(model: str, revision: str) -> "Predictor":
    """Return a detector or classifier. An empty `revision` takes the newest."""
    _prepare_import()
    from curation.enrichment.encoders import Predictor, load_model

    return load_model(Predictor, model, revision)


def _prepare_import() -> None:
    """Raise an error that says how to install the extra, if it is missing."""
    if not is_extra_installed():
        raise SceneBoxError(f"The worker lacks the embeddings extra: {INSTALL_HINT}.")
    # Hugging Face's libraries read their switches when they are imported.
    for switch in ("HF_HUB_DISABLE_TELEMETRY", "DISABLE_SAFETENSORS_CONVERSION"):
        os.environ.setdefault(switch, "1")
