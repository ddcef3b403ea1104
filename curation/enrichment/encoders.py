"""Runs Hugging Face models. This is the only module that imports torch, and `extra.get_encoder` guards it."""

import functools
import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from django.conf import settings
from huggingface_hub import hf_hub_download
from PIL import Image

from scenebox.errors import Conflict, InvalidInput


class Encoder:
    """Turns images, and with some models texts, into vectors. It reads only safetensors, and runs no model's code."""

    def __init__(self, name: str, revision: str) -> None:
        self._name = name
        self._options: dict[str, Any] = {"trust_remote_code": False}
        if os.path.isabs(name):
            self.revision = _hash_weights(Path(name))
        else:
            # The hub's cache names a file's folder after its commit.
            self.revision = revision or Path(hf_hub_download(name, "config.json")).parent.name
            self._options["revision"] = self.revision
        if revision not in ("", self.revision):
            raise Conflict(f"The weights in {name} have changed. Compute new embeddings under another name.")
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        model = transformers.AutoModel.from_pretrained(name, use_safetensors=True, dtype="float32", **self._options)
        self._model = model.to(self._device).eval()
        self._image_processor = transformers.AutoImageProcessor.from_pretrained(name, **self._options)
        self.takes_text = hasattr(model, "get_text_features")

    def encode_images(self, images: list[Image.Image]) -> np.ndarray:
        inputs = self._image_processor(images=images, return_tensors="pt", input_data_format="channels_last")
        return self._run(getattr(self._model, "get_image_features", self._model), inputs)

    def encode_text(self, text: str) -> np.ndarray:
        """Return an array with one row."""
        # SigLIP reads the last position, so it needs the padding that it was trained with.
        length = self._model.config.text_config.max_position_embeddings
        inputs = self._tokenizer([text], padding="max_length", max_length=length, truncation=True, return_tensors="pt")
        return self._run(self._model.get_text_features, inputs)

    @functools.cached_property
    def _tokenizer(self) -> Any:
        return transformers.AutoTokenizer.from_pretrained(self._name, **self._options)

    @torch.inference_mode()
    def _run(self, forward: Any, inputs: Any) -> np.ndarray:
        output = forward(**inputs.to(self._device))
        # A classifier's checkpoint has no weights for ViT's pooler, which would then be random in each process.
        is_pooled = self._model.config.model_type not in ("vit", "deit") and output.get("pooler_output") is not None
        features = output.pooler_output if is_pooled else output.last_hidden_state[:, 0]
        return features.flatten(1).cpu().numpy()


_loaded: dict[tuple[str, str], Encoder] = {}


def load_encoder(name: str, revision: str) -> Encoder:
    """Return the model's encoder. An empty `revision` takes the newest. Only the last one used stays in memory."""
    if (name, revision) not in _loaded:
        _loaded.clear()
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        torch.set_num_threads(max(1, (os.cpu_count() or 1) // settings.SCENEBOX_WORKER_PROCESSES))
        try:
            encoder = Encoder(name, revision)
        except (OSError, ValueError, ImportError) as error:
            reason = " ".join(str(error).split())[:400]
            raise InvalidInput(f"The model {name} cannot be loaded. {reason}") from None
        _loaded[name, revision] = _loaded[name, encoder.revision] = encoder
    return _loaded[name, revision]


def _hash_weights(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
