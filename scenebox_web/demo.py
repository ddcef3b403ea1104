"""Draws a small synthetic data set: scenes with boxed objects, in COCO layout."""

import json
import random
import shutil
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

PATH_PATTERN = "{scene}/{weather}/*.jpg"
LABELS = ("bear", "car", "ball", "tree")
_IMAGES = 300
_WIDTH, _HEIGHT = 480, 360
_GROUNDS = {"backyard": "#6fa85a", "street": "#74787f", "beach": "#e6d3a0", "forest": "#3f6f45"}
_SKIES = {"clear": "#9fd2f5", "rain": "#8794a3", "sunset": "#f2a56b"}
_COLOURS = {"red": "#d6453d", "blue": "#3569c9", "yellow": "#f0c634", "white": "#f4f4f0"}
Box = tuple[float, float, float, float]


def generate(folder: Path) -> Path:
    """Does nothing if the folder is there. The same seed draws the same pictures."""
    if folder.exists():
        return folder
    unfinished = folder.with_name(folder.name + ".new")
    shutil.rmtree(unfinished, ignore_errors=True)
    chance = random.Random(0)
    images, annotations = [], []
    for number in range(_IMAGES):
        scene, weather = chance.choice(list(_GROUNDS)), chance.choice(list(_SKIES))
        path = unfinished / scene / weather / f"synthetic-{number:03}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        picture, objects = _draw_scene(chance, scene, weather)
        picture.save(path, quality=88)
        name = str(path.relative_to(unfinished))
        images.append({"id": number, "file_name": name, "width": _WIDTH, "height": _HEIGHT})
        annotations += [{"image_id": number, **drawn} for drawn in objects]
    coco = {
        "info": {"description": "Synthetic scenes drawn by SceneBox."},
        "categories": [{"id": number, "name": label} for number, label in enumerate(LABELS)],
        "images": images,
        "annotations": annotations,
    }
    (unfinished / "instances.json").write_text(json.dumps(coco))
    return unfinished.rename(folder)


def _draw_scene(chance: random.Random, scene: str, weather: str) -> tuple[Image.Image, list[dict[str, Any]]]:
    picture = Image.new("RGB", (_WIDTH, _HEIGHT), _SKIES[weather])
    canvas = ImageDraw.Draw(picture)
    horizon = chance.randint(130, 190)
    canvas.rectangle((0, horizon, _WIDTH, _HEIGHT), _GROUNDS[scene])
    if weather != "rain":
        x, y = chance.randint(20, 420), horizon - 45 if weather == "sunset" else 18
        canvas.ellipse((x, y, x + 40, y + 40), "#fff3c4")
    objects = []
    # From back to front, and each in a column of its own, so that none hides another.
    places = sorted((chance.randint(horizon + 30, _HEIGHT - 8), column) for column in range(4))
    for bottom, column in places[: chance.randint(1, 4)] if chance.random() < 0.95 else []:
        label = chance.choice(LABELS)
        attributes = {"pose": chance.choice(["sitting", "standing"])} if label == "bear" else {}
        attributes |= {"colour": chance.choice(list(_COLOURS))} if label in ("car", "ball") else {}
        width = round((50 + 60 * (bottom - horizon) / (_HEIGHT - horizon)) * (0.45 if label == "ball" else 1))
        tallness = {"car": 0.55, "tree": 1.6, "bear": 0.7 if attributes.get("pose") == "standing" else 1.15}
        height = round(width * tallness.get(label, 1))
        box = (column * 120 + chance.randint(2, 118 - width), bottom - height, width, height)
        _draw_object(canvas, label, attributes, box)
        objects.append({"category_id": LABELS.index(label), "bbox": box, "attributes": attributes})
    for _ in range(120 if weather == "rain" else 0):
        x, y = chance.randrange(_WIDTH), chance.randrange(_HEIGHT)
        canvas.line((x, y, x - 3, y + 11), "#c9d3de")
    return picture, objects


def _draw_object(canvas: ImageDraw.ImageDraw, label: str, attributes: dict[str, str], box: Box) -> None:
    paint, fur, dark = _COLOURS.get(attributes.get("colour", ""), ""), "#6b4527", "#24262b"
    ovals, blocks = canvas.ellipse, canvas.rectangle
    parts: dict[str, list[tuple[Any, Box, str]]] = {
        "ball": [(ovals, (0, 0, 1, 1), paint), (ovals, (0.2, 0.15, 0.45, 0.4), "#ffffff")],
        "tree": [(blocks, (0.42, 0.55, 0.58, 1), "#5a3d24"), (ovals, (0, 0, 1, 0.7), "#1f7a3a")],
        "car": [
            *[(blocks, (0, 0.38, 1, 0.82), paint), (blocks, (0.22, 0, 0.75, 0.4), paint)],
            *[(blocks, (0.28, 0.08, 0.69, 0.36), "#cfe8f7")],
            *[(ovals, (left, 0.62, left + 0.21, 1), dark) for left in (0.12, 0.67)],
        ],
        "sitting": [
            *[(ovals, (left, 0, left + 0.2, 0.17), fur) for left in (0.2, 0.6)],
            *[(ovals, (0.08, 0.35, 0.92, 1), fur), (ovals, (0.22, 0.04, 0.78, 0.48), fur)],
            *[(ovals, (left, 0.8, left + 0.3, 1), "#4f3119") for left in (0, 0.7)],
            *[(ovals, (0.4, 0.26, 0.6, 0.4), "#d8b98f"), (ovals, (0.46, 0.27, 0.54, 0.32), dark)],
        ],
        "standing": [
            *[(blocks, (left, 0.55, left + 0.13, 1), fur) for left in (0.08, 0.55)],
            *[(ovals, (0, 0.12, 0.78, 0.78), fur), (ovals, (0.64, 0.08, 0.96, 0.52), fur)],
            *[(ovals, (0.68, 0, 0.79, 0.17), fur), (ovals, (0.86, 0.27, 1, 0.44), "#d8b98f")],
        ],
    }
    x, y, width, height = box
    for draw, (left, top, right, bottom), colour in parts[attributes.get("pose", label)]:
        draw((x + left * width, y + top * height, x + right * width - 1, y + bottom * height - 1), colour)
