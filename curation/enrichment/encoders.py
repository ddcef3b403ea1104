"""Runs Hugging Face models. This is the only module that imports torch, and `extra` guards it."""

import functools
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import torch
import transformers
from django.conf import settings
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors import SafetensorError

from curation.enrichment.backbones import replace_timm_resnet
from scenebox.errors import Conflict, InvalidInput, name_some

_DETECTOR_MIN_CONFIDENCE = 0.05
_MULTI_LABEL_MIN_CONFIDENCE = 0.5


class _Model:
    """A model from the hub or a folder, at one revision. It reads only safetensors, and runs no model's code."""

    _advice_after_change: str
    _pinned_files: tuple[str, ...] = ("*.safetensors",)

    def __init__(self, name: str, revision: str) -> None:
        self._name = name
        self._options: dict[str, Any] = {"trust_remote_code": False}
        self.revision = self.find_revision(name, revision)
        if not os.path.isabs(name):
            self._options["revision"] = self.revision
        if revision not in ("", self.revision):
            raise Conflict(f"The weights in {name} have changed. {self._advice_after_change}")
        self._device = "cuda" if torch.cuda.is_available() else "cpu"

    @classmethod
    def find_revision(cls, name: str, revision: str) -> str:
        """Return the digest of a folder's model, or for one on the hub this revision or else its newest."""
        if os.path.isabs(name):
            return _hash_files(path for pattern in cls._pinned_files for path in Path(name).glob(pattern))
        # The hub's cache names a file's folder after its commit.
        return revision or Path(hf_hub_download(name, "config.json")).parent.name

    def _load(self, auto_class: Any, **options: Any) -> list[str]:
        """Load the model and its image processor, and return the weights that its files lack."""
        options |= {"use_safetensors": True, "dtype": "float32", "output_loading_info": True}
        model, outcome = auto_class.from_pretrained(self._name, **options, **self._options)
        self._model = model.to(self._device).eval()
        self._image_processor = transformers.AutoImageProcessor.from_pretrained(self._name, **self._options)
        return sorted(outcome["missing_keys"])

    def _prepare(self, images: list[Image.Image]) -> Any:
        return self._image_processor(images=images, return_tensors="pt", input_data_format="channels_last")


class Encoder(_Model):
    """Turns images, and with some models texts, into vectors."""

    _advice_after_change = "Compute new embeddings under another name."

    def __init__(self, name: str, revision: str) -> None:
        super().__init__(name, revision)
        self._load(transformers.AutoModel)
        self.takes_text = hasattr(self._model, "get_text_features")

    def encode_images(self, images: list[Image.Image]) -> np.ndarray:
        return self._run(getattr(self._model, "get_image_features", self._model), self._prepare(images))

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


class Predictor(_Model):
    """Turns an image into a detector's boxes or a classifier's classes."""

    _advice_after_change = "Predict again."
    _pinned_files = ("*.safetensors", "config.json", "preprocessor_config.json")  # These name the classes.

    def __init__(self, name: str, revision: str) -> None:
        super().__init__(name, revision)
        config = transformers.AutoConfig.from_pretrained(name, **self._options)
        architecture = " ".join(config.architectures or [])
        self._is_detector = "ForObjectDetection" in architecture
        # The library would give any other model a head of random weights.
        is_classifier = "ForImageClassification" in architecture or config.model_type == "timm_wrapper"
        if not self._is_detector and (not is_classifier or getattr(config, "problem_type", None) == "regression"):
            raise InvalidInput(f"It is neither an object detector nor an image classifier, but {architecture!r}.")
        auto_class = transformers.AutoModelForImageClassification
        if self._is_detector:
            auto_class = transformers.AutoModelForObjectDetection
        if missing := self._load(auto_class, config=config, key_mapping=replace_timm_resnet(config)):
            raise InvalidInput(f"Its files lack these weights: {name_some(missing, most=3)}.")

    @torch.inference_mode()
    def predict(self, image: Image.Image, size: tuple[int, int], min_confidence: float | None) -> list[dict[str, Any]]:
        """Return annotations, the most confident first. Boxes are scaled to `size`, a width and a height.

        It takes one image at a time, because the padding of a batch would make each result depend on the others.
        """
        try:
            inputs = self._prepare([image])
        except ValueError as error:
            raise InvalidInput(f"The model cannot take this image: {error}") from None
        output = self._model(**inputs.to(self._device))
        if output.logits.isnan().any():
            raise InvalidInput("The model's scores for this image are not numbers.")
        if self._is_detector:
            found = self._read_boxes(output, size, min_confidence)
        else:
            found = self._read_classes(output.logits[0], min_confidence)
        return sorted(found, key=lambda annotation: -annotation["confidence"])

    def _read_boxes(self, output: Any, size: tuple[int, int], min_confidence: float | None) -> list[dict[str, Any]]:
        threshold = _DETECTOR_MIN_CONFIDENCE if min_confidence is None else min_confidence
        [found] = self._image_processor.post_process_object_detection(
            output, threshold=threshold, target_sizes=[size[::-1]]
        )
        corners = np.clip(found["boxes"].cpu().double().numpy(), 0, size * 2).round(2)
        boxes = np.hstack([corners[:, :2], (corners[:, 2:] - corners[:, :2]).round(2)]).tolist()
        return [
            self._describe(index, score) | {"bbox": box}
            for index, score, box in zip(found["labels"].tolist(), found["scores"].tolist(), boxes, strict=True)
            if not (box[2] <= 0 or box[3] <= 0)  # Such a box lay outside the image. NaN is refused later.
        ]

    def _read_classes(self, logits: torch.Tensor, min_confidence: float | None) -> list[dict[str, Any]]:
        if len(logits) == 1 or getattr(self._model.config, "problem_type", None) == "multi_label_classification":
            scores = dict(enumerate(logits.sigmoid().tolist()))
            threshold = _MULTI_LABEL_MIN_CONFIDENCE if min_confidence is None else min_confidence
        else:
            scores, threshold = {int(logits.argmax()): float(logits.softmax(0).max())}, min_confidence or 0
        return [self._describe(index, score) for index, score in scores.items() if score >= threshold]

    def _describe(self, index: int, score: float) -> dict[str, Any]:
        return {"label": self._model.config.id2label.get(index, index), "confidence": round(score, 6)}


Model = TypeVar("Model", bound=_Model)
_loaded: dict[tuple[type[_Model], str, str], _Model] = {}


def load_model(model_class: type[Model], name: str, revision: str) -> Model:
    """Return the model. An empty `revision` takes the newest. Only the last one used stays in memory."""
    try:
        # A folder may hold a later checkpoint than the one in memory.
        key = model_class, name, revision or model_class.find_revision(name, "")
        if key not in _loaded:
            _loaded.clear()
            transformers.logging.set_verbosity_error()
            transformers.logging.disable_progress_bar()
            torch.set_num_threads(max(1, settings.SCENEBOX_CORES // settings.SCENEBOX_WORKER_PROCESSES))
            _loaded[key] = model_class(name, key[2])
    except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
        reason = " ".join(str(error).split())[:400]
        raise InvalidInput(f"The model {name} cannot be loaded. {reason}") from None
    return cast(Model, _loaded[key])


def _hash_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(paths):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
