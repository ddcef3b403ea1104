"""What each kind of thing looks like, in shares of its box."""

from PIL import ImageDraw

from scenebox_web.demo.scenes import COLOURS, Thing

_FUR, _PAW, _MUZZLE, _DARK, _GLASS, _SKIN = "#74492a", "#55331b", "#dcbd93", "#24262b", "#cfe8f7", "#dfa77c"
_PAINT = "paint"
JOINTS = [(0.5, 0.1), (0.5, 0.24), (0.07, 0.54), (0.93, 0.54), (0.5, 0.56), (0.34, 0.97), (0.66, 0.97)]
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


def draw_thing(canvas: ImageDraw.ImageDraw, thing: Thing, scale: int = 1, ink: int | None = None) -> None:
    """With `ink`, only its silhouette."""
    x, y, width, height = (scale * length for length in thing.box)
    for form, shares, colour in _FIGURES[thing.attributes.get("pose", thing.label)]:
        xs = [x + width * (1 - share if thing.faces_left else share) for share in shares[::2]]
        ys = [y + height * share for share in shares[1::2]]
        fill = ink if ink is not None else COLOURS[thing.attributes["colour"]] if colour == _PAINT else colour
        if form == "outline":
            canvas.polygon(list(zip(xs, ys, strict=True)), fill)
        elif form == "oval":
            canvas.ellipse((min(xs), ys[0], max(xs), ys[1]), fill)
        else:
            canvas.rounded_rectangle((min(xs), ys[0], max(xs), ys[1]), width * 0.05, fill)
