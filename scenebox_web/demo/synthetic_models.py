"""Makes up the predictions of two detectors. No model runs: they are the true boxes with noise, misses and mix-ups."""

import random
from dataclasses import dataclass

from curation.formats.annotations import clean_annotation
from scenebox.geometry import Annotation
from scenebox_web.demo.drawing import build_annotations
from scenebox_web.demo.scenes import HEIGHT, LABELS, WIDTH, Scene

_OBJECT_LABELS = LABELS[:5]


@dataclass(frozen=True)
class SyntheticModel:
    """The chances of a detector's mistakes. It finds nearly everything, unless it snows or the object is a ball."""

    name: str
    noise: float
    """A box's edges are off by about this share of its size."""
    misses_in_snow: float
    misses_of_balls: float

    def predict(self, scene: Scene) -> list[Annotation]:
        """Return the detections in a scene. They come from what was drawn, so they disagree with a wrong label."""
        rng = random.Random(f"{self.name} {scene.seed}")
        has_snow = scene.metadata["weather"] == "snow"
        detections = []
        for truth in build_annotations(scene):
            label, box = truth["label"], truth.get("bbox") or clean_annotation(truth, [])["bbox"]
            if rng.random() < (self.misses_in_snow if has_snow else self.misses_of_balls if label == "ball" else 0):
                if rng.random() < 0.3:
                    detections.append(self._detect(rng, rng.choice(_OBJECT_LABELS), box, rng.uniform(0.1, 0.3)))
                continue
            detections.append(self._detect(rng, label, box, rng.uniform(0.35 if has_snow else 0.75, 0.99)))
            if rng.random() < 0.08:
                detections.append(self._detect(rng, label, box, rng.uniform(0.1, 0.35)))
        if rng.random() < 0.25:
            box = [rng.uniform(0, WIDTH - 60), rng.uniform(0, HEIGHT - 60), rng.uniform(25, 60), rng.uniform(25, 60)]
            detections.append(self._detect(rng, rng.choice(_OBJECT_LABELS), box, rng.uniform(0.05, 0.29)))
        return detections

    def _detect(self, rng: random.Random, label: str, box: list[float], confidence: float) -> Annotation:
        x, y, width, height = box
        shifts = [rng.gauss(0, self.noise * length) for length in (width, height, width, height)]
        noisy = [round(length + shift, 1) for length, shift in zip((x, y, width, height), shifts, strict=True)]
        return {"label": label, "bbox": noisy, "confidence": round(confidence, 2)}


MODELS = (
    SyntheticModel("synthetic-model-1", noise=0.04, misses_in_snow=0.8, misses_of_balls=0),
    SyntheticModel("synthetic-model-2", noise=0.025, misses_in_snow=0.1, misses_of_balls=0.4),
)
