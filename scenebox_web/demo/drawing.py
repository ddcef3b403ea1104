"""Draws a scene, and annotates what it drew."""

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageOps

from scenebox.geometry import Annotation, encode_mask
from scenebox_web.demo.scenes import COLOURS, HEIGHT, WIDTH, Scene, SceneObject

_SMOOTHING = 2
_SKIES = {"clear": ("#5eb0ee", "#d9f0ff"), "dusk": ("#5b5aa6", "#ffbe7d"), "night": ("#16224d", "#4a5c94")}
_OVERCAST = ("#8494a8", "#d5dce4")
_GROUNDS = {"backyard": "#7db760", "street": "#686d77", "beach": "#ecd9a6", "forest": "#4f8650"}
_LIGHTS = {"day": "#ffffff", "dusk": "#ffe2cc", "night": "#8f9acb"}
_FUR, _PAW, _MUZZLE, _DARK, _GLASS, _SKIN = "#74492a", "#55331b", "#dcbd93", "#24262b", "#cfe8f7", "#dfa77c"
_PAINT = "paint"
_JOINTS = [(0.5, 0.1), (0.5, 0.24), (0.07, 0.54), (0.93, 0.54), (0.5, 0.56), (0.34, 0.97), (0.66, 0.97)]
# Each figure is a list of shapes, whose coordinates are fractions of the object's box.
_FIGURES: dict[str, list[tuple[str, tuple[float, ...], str]]] = {
    "ball": [("oval", (0, 0, 1, 1), _PAINT), ("oval", (0.2, 0.15, 0.45, 0.4), "#ffffff")],
    "tree": [
        ("block", (0.43, 0.6, 0.57, 1), "#5a3d24"),
        ("outline", (0, 0.84, 0.5, 0.3, 1, 0.84), "#1d6b3c"),
        ("outline", (0.1, 0.58, 0.5, 0.12, 0.9, 0.58), "#237c45"),
        ("outline", (0.22, 0.33, 0.5, 0, 0.78, 0.33), "#2b8d4f"),
    ],
    "car": [
        ("outline", (0.14, 0.42, 0.27, 0, 0.64, 0, 0.82, 0.42), _PAINT),
        ("block", (0, 0.38, 1, 0.84), _PAINT),
        ("outline", (0.22, 0.38, 0.31, 0.08, 0.44, 0.08, 0.44, 0.38), _GLASS),
        ("outline", (0.48, 0.38, 0.48, 0.08, 0.61, 0.08, 0.74, 0.38), _GLASS),
        ("block", (0.92, 0.47, 1, 0.58), "#fff3b0"),
        *[("oval", (left, 0.6, left + 0.2, 1), _DARK) for left in (0.12, 0.67)],
        *[("oval", (left, 0.72, left + 0.08, 0.88), "#b8bdc7") for left in (0.18, 0.73)],
    ],
    "person": [
        *[("block", (left, 0.52, left + 0.22, 1), "#2f3a52") for left in (0.24, 0.54)],
        ("outline", (0.26, 0.22, 0, 0.52, 0.14, 0.56, 0.5, 0.2, 0.86, 0.56, 1, 0.52, 0.74, 0.22), _SKIN),
        ("block", (0.22, 0.2, 0.78, 0.6), _PAINT),
        ("oval", (0.27, 0, 0.73, 0.17), "#3a2a20"),
        ("oval", (0.31, 0.04, 0.73, 0.2), _SKIN),
    ],
    "sitting": [
        *[("oval", (left, 0, left + 0.19, 0.17), _PAW) for left in (0.2, 0.61)],
        *[("oval", (0.08, 0.35, 0.92, 1), _FUR), ("oval", (0.3, 0.54, 0.7, 0.94), "#93653f")],
        ("oval", (0.22, 0.03, 0.78, 0.48), _FUR),
        *[("oval", (left, 0.78, left + 0.28, 1), _PAW) for left in (0, 0.72)],
        *[("oval", (left, 0.19, left + 0.05, 0.235), _DARK) for left in (0.36, 0.59)],
        *[("oval", (0.39, 0.26, 0.61, 0.41), _MUZZLE), ("oval", (0.46, 0.28, 0.54, 0.33), _DARK)],
    ],
    "standing": [
        *[("block", (left, 0.55, left + 0.12, 0.98), _PAW) for left in (0.18, 0.6)],
        *[("block", (left, 0.5, left + 0.14, 1), _FUR) for left in (0.04, 0.47)],
        *[("oval", (0, 0.1, 0.78, 0.78), _FUR), ("oval", (0.67, 0, 0.78, 0.17), _PAW)],
        *[("oval", (0.64, 0.07, 0.95, 0.52), _FUR), ("oval", (0.85, 0.27, 1, 0.45), _MUZZLE)],
        *[("oval", (0.96, 0.3, 1, 0.36), _DARK), ("oval", (0.82, 0.2, 0.855, 0.25), _DARK)],
    ],
}


class _Canvas:
    """Draws at a multiple of the given coordinates, so that scaling the picture down smooths its edges."""

    def __init__(self, picture: Image.Image) -> None:
        self.pen = ImageDraw.Draw(picture, "RGBA")

    def draw(self, shape: str, numbers: Sequence[float], fill: str, **options: Any) -> None:
        getattr(self.pen, shape)([number * _SMOOTHING for number in numbers], fill=fill, **options)


def draw_scene(scene: Scene) -> Image.Image:
    rng = random.Random(scene.seed)
    weather, light = scene.metadata["weather"], scene.metadata["light"]
    sky = _SKIES.get(light) or _SKIES.get(weather, _OVERCAST)
    picture = Image.new("RGB", (WIDTH * _SMOOTHING, HEIGHT * _SMOOTHING))
    gradient = ImageOps.colorize(Image.linear_gradient("L"), sky[0], sky[1])
    picture.paste(gradient.resize((picture.width, scene.horizon * _SMOOTHING), Image.Resampling.NEAREST))
    canvas = _Canvas(picture)
    if weather == "clear":
        x, y = rng.randint(20, 450), scene.horizon - 95 if light == "dusk" else 22
        canvas.draw("ellipse", [x, y, x + 40, y + 40], "#fff3c4")
    for _ in range(rng.randint(0, 2) if weather == "clear" else 6):
        x, y = rng.randint(-40, WIDTH), rng.randint(8, 80)
        canvas.draw("rounded_rectangle", [x, y, x + rng.randint(70, 130), y + 22], "#ffffff70", radius=22)
    _draw_background(canvas, scene, rng)
    for obj in scene.objects:
        left, top, width, height = obj.box
        canvas.draw("ellipse", [left - 4, top + height - 6, left + width + 4, top + height + 5], "#00000028")
        _draw_object(canvas.pen, obj, _SMOOTHING)
    for _ in range(150 if weather in ("rain", "snow") else 0):
        x, y = rng.randrange(WIDTH), rng.randrange(HEIGHT)
        if weather == "rain":
            canvas.draw("line", [x, y, x - 3, y + 12], "#e3ebf5a0", width=2)
        else:
            canvas.draw("ellipse", [x, y, x + 3, y + 3], "#ffffff")
    return ImageChops.multiply(picture.reduce(_SMOOTHING), Image.new("RGB", (WIDTH, HEIGHT), _LIGHTS[light]))


def build_annotations(scene: Scene) -> list[Annotation]:
    annotations = list(map(_build_annotation, scene.objects))
    if lane := _get_lane(scene):
        annotations.append({"label": "lane", "points": lane})
    if pond := _get_pond(scene):
        annotations.append({"label": "pond", "polygons": [pond]})
    return annotations


def draw_thermal_image(scene: Scene) -> Image.Image:
    """Draw the scene as a thermal camera would, with 12-bit values in a 16-bit image."""
    warmth = Image.linear_gradient("L").resize((WIDTH, HEIGHT)).point(lambda value: 30 + value // 4)
    for obj in scene.objects:
        _draw_object(ImageDraw.Draw(warmth), obj, ink={"bear": 235, "person": 215, "car": 160}.get(obj.label, 110))
    noise = np.random.default_rng(scene.seed).integers(0, 90, (HEIGHT, WIDTH))
    return Image.fromarray((np.asarray(warmth, np.int64) * 16 + noise).astype(np.uint16))


def _build_annotation(obj: SceneObject) -> Annotation:
    x, y, width, height = obj.box
    annotation: Annotation = {"label": obj.label, "type": "box", "bbox": obj.box, "attributes": obj.attributes}
    if obj.label == "person":
        annotation["keypoints"] = [[round(x + width * across), round(y + height * down), 2] for across, down in _JOINTS]
    if obj.label == "tree":
        silhouette = Image.new("L", (WIDTH, HEIGHT))
        _draw_object(ImageDraw.Draw(silhouette), obj, ink=1)
        annotation |= {"type": "mask", "mask": encode_mask(np.asarray(silhouette))}
    return annotation


def _get_lane(scene: Scene) -> list[list[float]]:
    steps = range(0, WIDTH + 1, 64) if scene.metadata["scene"] == "street" else []
    return [[x, round(scene.horizon + 95 + 10 * math.sin(x / 170 + scene.seed))] for x in steps]


def _get_pond(scene: Scene) -> list[list[float]]:
    if scene.metadata["scene"] != "forest" or scene.seed % 3:
        return []
    x, y, angles = 100 + scene.seed * 37 % 300, scene.horizon + 26, np.linspace(0, math.tau, 20, endpoint=False)
    return [
        [round(x + (80 + 9 * math.sin(3 * turn)) * math.cos(turn)), round(y + 16 * math.sin(turn))] for turn in angles
    ]


def _draw_background(canvas: _Canvas, scene: Scene, rng: random.Random) -> None:
    location, horizon, has_snow = scene.metadata["scene"], scene.horizon, scene.metadata["weather"] == "snow"
    for x in range(-60, WIDTH, 70 if location == "street" else 150):
        top = horizon - rng.randint(45, 125)
        if location == "street":
            canvas.draw(
                "rectangle", [x, top, x + 64, horizon], rng.choice(["#9aa3b5", "#b9aa9b", "#7f8ba3", "#c58f7a"])
            )
            for left, y in [(x + across, y) for across in (9, 27, 45) for y in range(top + 10, horizon - 18, 19)]:
                canvas.draw("rectangle", [left, y, left + 10, y + 10], rng.choice(["#fdf1c0", "#55617a", "#55617a"]))
        elif location == "forest":
            canvas.draw("polygon", [x - 60, horizon, x + 70, top, x + 200, horizon], rng.choice(["#6f8fa3", "#5f8193"]))
        elif location == "backyard":
            canvas.draw("ellipse", [x, top + 20, x + 170, horizon + 50], rng.choice(["#4f9456", "#43854f"]))
    canvas.draw(
        "rectangle", [0, horizon, WIDTH, HEIGHT], "#eef3f8" if has_snow and location != "street" else _GROUNDS[location]
    )
    if location == "backyard":
        for x in range(2, WIDTH, 17):
            picket = [x, horizon + 4, x, horizon - 36, x + 7, horizon - 43, x + 14, horizon - 36, x + 14, horizon + 4]
            canvas.draw("polygon", picket, "#f1e7d4" if scene.seed % 2 else "#c29868")
    elif location == "beach":
        canvas.draw("rectangle", [0, horizon - 34, WIDTH, horizon + 14], "#3b9bc9")
        for x in range(-20, WIDTH, 60):
            canvas.draw("ellipse", [x, horizon + 8, x + 80, horizon + 20], "#f3fbff")
    elif location == "street":
        canvas.draw("rectangle", [0, horizon, WIDTH, horizon + 16], "#eef3f8" if has_snow else "#b7bac1")
        canvas.draw(
            "line", [number for point in _get_lane(scene) for number in point], "#f2e9c9", width=7, joint="curve"
        )
    if pond := _get_pond(scene):
        canvas.draw("polygon", [number for point in pond for number in point], "#69b4d8")


def _draw_object(canvas: ImageDraw.ImageDraw, obj: SceneObject, scale: int = 1, ink: int | None = None) -> None:
    """Draw the object in its colours, or as a silhouette if `ink` is given."""
    x, y, width, height = (scale * length for length in obj.box)
    for shape, shares, colour in _FIGURES[obj.attributes.get("pose", obj.label)]:
        xs = [x + width * (1 - share if obj.faces_left else share) for share in shares[::2]]
        ys = [y + height * share for share in shares[1::2]]
        if colour == _PAINT:
            colour = COLOURS[obj.attributes["colour"]]
        fill = colour if ink is None else ink
        if shape == "outline":
            canvas.polygon(list(zip(xs, ys, strict=True)), fill)
        elif shape == "oval":
            canvas.ellipse((min(xs), ys[0], max(xs), ys[1]), fill)
        else:
            canvas.rounded_rectangle((min(xs), ys[0], max(xs), ys[1]), width * 0.05, fill)
