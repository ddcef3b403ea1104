"""Writes the demo's folder: each asset, and beside it a sidecar with its metadata and annotations."""

import json
import shutil
from pathlib import Path
from typing import Any

from scenebox.geometry import Annotation
from scenebox_web.demo.pictures import annotations_of, draw_heat, draw_scene
from scenebox_web.demo.scenes import Scene, make_scene
from scenebox_web.demo.sensors import write_clip, write_sweep

_PICTURES = 240
_README = "Everything here is synthetic. SceneBox drew the scenes, and made up their labels, places and times.\n"


def generate(folder: Path) -> Path:
    """Does nothing if the folder is there. It draws the same scenes every time."""
    if folder.exists():
        return folder
    unfinished = folder.with_name(folder.name + ".new")
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir(parents=True)
    (unfinished / "README.md").write_text(_README)
    for number in range(_PICTURES):
        stem = unfinished / f"synthetic-{number:03}"
        # The rarer kinds come early, where the grid's first page shows them.
        scene = make_scene(number, "street" if number in (8, 13, 40, 45) else None)
        if number in (8, 40):
            annotations = write_clip(stem.with_suffix(".webm"), scene)
        elif number in (13, 45):
            annotations = write_sweep(stem.with_suffix(".bin"), number)
        elif number in (22, 50):
            draw_heat(scene).save(stem.with_suffix(".tif"))
            annotations = annotations_of(scene)[: len(scene.things)]
        else:
            draw_scene(scene).save(stem.with_suffix(".jpg"), quality=90)
            annotations = annotations_of(scene)
        stem.with_suffix(".json").write_text(json.dumps(_sidecar(scene, annotations)))
    return unfinished.rename(folder)


def _sidecar(scene: Scene, annotations: list[Annotation]) -> dict[str, Any]:
    return scene.metadata | ({"annotations": annotations} if annotations else {})
