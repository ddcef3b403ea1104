"""Draws a scene, and annotates what it drew."""

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageOps

from scenebox.geometry import Annotation, encode_mask
from scenebox_web.demo.figures import JOINTS, draw_thing
from scenebox_web.demo.scenes import HEIGHT, WIDTH, Scene, Thing

_SMOOTHING = 2
_SKIES = {"clear": ("#5eb0ee", "#d9f0ff"), "dusk": ("#5b5aa6", "#ffbe7d"), "night": ("#16224d", "#4a5c94")}
_OVERCAST = ("#8494a8", "#d5dce4")
_GROUNDS = {"backyard": "#7db760", "street": "#686d77", "beach": "#ecd9a6", "forest": "#4f8650"}
_LIGHTS = {"day": "#ffffff", "dusk": "#ffe2cc", "night": "#8f9acb"}


class _Canvas:
    """Takes the picture's pixels, and draws larger to smooth the edges."""

    def __init__(self, picture: Image.Image) -> None:
        self.pen = ImageDraw.Draw(picture, "RGBA")

    def draw(self, form: str, numbers: Sequence[float], fill: str, **options: Any) -> None:
        getattr(self.pen, form)([number * _SMOOTHING for number in numbers], fill=fill, **options)


def draw_scene(scene: Scene) -> Image.Image:
    chance, (weather, light) = random.Random(scene.seed), (scene.metadata[name] for name in ("weather", "light"))
    sky = _SKIES.get(light) or _SKIES.get(weather, _OVERCAST)
    picture = Image.new("RGB", (WIDTH * _SMOOTHING, HEIGHT * _SMOOTHING))
    gradient = ImageOps.colorize(Image.linear_gradient("L"), sky[0], sky[1])
    picture.paste(gradient.resize((picture.width, scene.horizon * _SMOOTHING), Image.Resampling.NEAREST))
    canvas = _Canvas(picture)
    if weather == "clear":
        x, y = chance.randint(20, 450), scene.horizon - 95 if light == "dusk" else 22
        canvas.draw("ellipse", [x, y, x + 40, y + 40], "#fff3c4")
    for _ in range(chance.randint(0, 2) if weather == "clear" else 6):
        x, y = chance.randint(-40, WIDTH), chance.randint(8, 80)
        canvas.draw("rounded_rectangle", [x, y, x + chance.randint(70, 130), y + 22], "#ffffff70", radius=22)
    _draw_place(canvas, scene, chance)
    for thing in scene.things:
        left, top, width, height = thing.box
        canvas.draw("ellipse", [left - 4, top + height - 6, left + width + 4, top + height + 5], "#00000028")
        draw_thing(canvas.pen, thing, _SMOOTHING)
    for _ in range(150 if weather in ("rain", "snow") else 0):
        x, y = chance.randrange(WIDTH), chance.randrange(HEIGHT)
        if weather == "rain":
            canvas.draw("line", [x, y, x - 3, y + 12], "#e3ebf5a0", width=2)
        else:
            canvas.draw("ellipse", [x, y, x + 3, y + 3], "#ffffff")
    return ImageChops.multiply(picture.reduce(_SMOOTHING), Image.new("RGB", (WIDTH, HEIGHT), _LIGHTS[light]))


def annotations_of(scene: Scene) -> list[Annotation]:
    annotations = list(map(_annotation, scene.things))
    if lane := _lane(scene):
        annotations.append({"label": "lane", "points": lane})
    if pond := _pond(scene):
        annotations.append({"label": "pond", "polygons": [pond]})
    return annotations


def draw_heat(scene: Scene) -> Image.Image:
    """As a thermal camera would: 12 bits in a 16-bit image."""
    warmth = Image.linear_gradient("L").resize((WIDTH, HEIGHT)).point(lambda value: 30 + value // 4)
    for thing in scene.things:
        draw_thing(ImageDraw.Draw(warmth), thing, ink={"bear": 235, "person": 215, "car": 160}.get(thing.label, 110))
    noise = np.random.default_rng(scene.seed).integers(0, 90, (HEIGHT, WIDTH))
    return Image.fromarray((np.asarray(warmth, np.int64) * 16 + noise).astype(np.uint16))


def _annotation(thing: Thing) -> Annotation:
    x, y, width, height = thing.box
    annotation: Annotation = {"label": thing.label, "type": "box", "bbox": thing.box, "attributes": thing.attributes}
    if thing.label == "person":
        annotation["keypoints"] = [[round(x + width * across), round(y + height * down), 2] for across, down in JOINTS]
    if thing.label == "tree":
        silhouette = Image.new("L", (WIDTH, HEIGHT))
        draw_thing(ImageDraw.Draw(silhouette), thing, ink=1)
        annotation |= {"type": "mask", "mask": encode_mask(np.asarray(silhouette))}
    return annotation


def _lane(scene: Scene) -> list[list[float]]:
    steps = range(0, WIDTH + 1, 64) if scene.metadata["scene"] == "street" else []
    return [[x, round(scene.horizon + 95 + 10 * math.sin(x / 170 + scene.seed))] for x in steps]


def _pond(scene: Scene) -> list[list[float]]:
    if scene.metadata["scene"] != "forest" or scene.seed % 3:
        return []
    x, y, angles = 100 + scene.seed * 37 % 300, scene.horizon + 26, np.linspace(0, math.tau, 20, endpoint=False)
    return [
        [round(x + (80 + 9 * math.sin(3 * turn)) * math.cos(turn)), round(y + 16 * math.sin(turn))] for turn in angles
    ]


def _draw_place(canvas: _Canvas, scene: Scene, chance: random.Random) -> None:
    place, horizon, has_snow = scene.metadata["scene"], scene.horizon, scene.metadata["weather"] == "snow"
    for x in range(-60, WIDTH, 70 if place == "street" else 150):
        top = horizon - chance.randint(45, 125)
        if place == "street":
            canvas.draw(
                "rectangle", [x, top, x + 64, horizon], chance.choice(["#9aa3b5", "#b9aa9b", "#7f8ba3", "#c58f7a"])
            )
            for left, y in [(x + across, y) for across in (9, 27, 45) for y in range(top + 10, horizon - 18, 19)]:
                canvas.draw("rectangle", [left, y, left + 10, y + 10], chance.choice(["#fdf1c0", "#55617a", "#55617a"]))
        elif place == "forest":
            canvas.draw(
                "polygon", [x - 60, horizon, x + 70, top, x + 200, horizon], chance.choice(["#6f8fa3", "#5f8193"])
            )
        elif place == "backyard":
            canvas.draw("ellipse", [x, top + 20, x + 170, horizon + 50], chance.choice(["#4f9456", "#43854f"]))
    canvas.draw(
        "rectangle", [0, horizon, WIDTH, HEIGHT], "#eef3f8" if has_snow and place != "street" else _GROUNDS[place]
    )
    if place == "backyard":
        for x in range(2, WIDTH, 17):
            picket = [x, horizon + 4, x, horizon - 36, x + 7, horizon - 43, x + 14, horizon - 36, x + 14, horizon + 4]
            canvas.draw("polygon", picket, "#f1e7d4" if scene.seed % 2 else "#c29868")
    elif place == "beach":
        canvas.draw("rectangle", [0, horizon - 34, WIDTH, horizon + 14], "#3b9bc9")
        for x in range(-20, WIDTH, 60):
            canvas.draw("ellipse", [x, horizon + 8, x + 80, horizon + 20], "#f3fbff")
    elif place == "street":
        canvas.draw("rectangle", [0, horizon, WIDTH, horizon + 16], "#eef3f8" if has_snow else "#b7bac1")
        canvas.draw("line", [number for point in _lane(scene) for number in point], "#f2e9c9", width=7, joint="curve")
    if pond := _pond(scene):
        canvas.draw("polygon", [number for point in pond for number in point], "#69b4d8")
