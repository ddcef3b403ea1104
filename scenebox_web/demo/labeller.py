"""Labels the demo's images with a real data set's gaps and mistakes, so that an evaluation has something to find."""

from scenebox.geometry import Annotation
from scenebox_web.demo.drawing import build_annotations
from scenebox_web.demo.scenes import HEIGHT, VALIDATION_START, WIDTH, Scene

_MISTAKES = ("wrong class", "missing", "badly placed", "wrong class", "spurious", "missing")
_WRONG_CLASSES = {"bear": "person", "car": "bear"}


class Labeller:
    """Leaves the snow before the validation period unlabelled, and makes each of a few mistakes once within it."""

    def __init__(self) -> None:
        self._mistakes = list(_MISTAKES)

    def label(self, scene: Scene) -> list[Annotation] | None:
        """Return the scene's annotations, or None if it stays unlabelled."""
        is_validation, has_snow = scene.metadata["taken"] >= VALIDATION_START, scene.metadata["weather"] == "snow"
        if has_snow and not is_validation:
            return None
        annotations = build_annotations(scene)
        victim = next((each for each in annotations if each["label"] in _WRONG_CLASSES), None)
        # A model that fails in snow could not point to a wrong label there.
        if victim and is_validation and not has_snow and self._mistakes:
            _make_mistake(self._mistakes.pop(0), victim, annotations)
        return annotations


def _make_mistake(mistake: str, victim: Annotation, annotations: list[Annotation]) -> None:
    x, y, width, height = victim["bbox"]
    if mistake == "wrong class":
        victim |= {"label": _WRONG_CLASSES[victim["label"]], "attributes": {}}
    elif mistake == "missing":
        annotations.remove(victim)
    elif mistake == "badly placed":
        victim["bbox"] = [x, y - round(0.45 * height), width, height]
    else:
        annotations.append({"label": "car", "type": "box", "bbox": [WIDTH // 2, HEIGHT // 12, width, height]})
