"""Lays out an evaluation's curves, its confusion matrix, and the intervals of a comparison."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from curation.core.formatting import format_count, format_percent
from curation.evaluation.links import GridLinks

CLASSES_IN_MATRIX = 15
MAX_CLASSES_IN_MATRIX = 100
_MIX_UPS_LISTED = 10
Cell = dict[str, Any]


class Frame(NamedTuple):
    """The plot inside a curve's SVG. It runs across from `least` to `most`, and up from 0 to 1."""

    least: float = 0
    most: float = 1
    left: int = 34
    top: int = 8
    width: int = 354
    height: int = 200

    def x(self, value: float) -> float:
        return round(self.left + (value - self.least) / (self.most - self.least) * self.width, 1)

    def y(self, value: float) -> float:
        return round(self.top + (1 - value) * self.height, 1)

    @property
    def ticks(self) -> list[tuple[float, str, float, str]]:
        """Return the place and text of each tick across, and of the one up that goes with it."""
        shares = [step / 5 for step in range(6)]
        values = [self.least + share * (self.most - self.least) for share in shares]
        return [(self.x(x), f"{x:.4g}", self.y(y), f"{y:g}") for x, y in zip(values, shares, strict=True)]

    def trace(self, xs: Iterable[float], ys: Iterable[float | None]) -> str:
        """Return the points of a polyline, without those at which the figure is undefined."""
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in zip(xs, ys, strict=True) if y is not None)


def draw_curves(curves: dict[str, Any], counts: dict[str, Any], confidence: float | None) -> dict[str, Any]:
    """Return the context of both curves, with marks for the chosen confidence, whose figures are `counts`."""
    by_recall, series = curves["precision_recall"], curves["confidence"]
    thresholds = series["confidence"]
    square, frame = Frame(), Frame(thresholds[0], thresholds[-1])
    step = frame.width / (len(thresholds) - 1)
    columns = [
        {
            "confidence": threshold,
            "x": round(frame.x(threshold) - step / 2, 1),
            "tip": f"From {threshold:.2f}: precision {_format(precision)}, recall {_format(recall)}",
        }
        for threshold, precision, recall in zip(thresholds, series["precision"], series["recall"], strict=True)
    ]
    is_defined = None not in (counts["recall"], counts["precision"])
    return {
        "frame": frame,
        "square": square,
        "precision_recall": square.trace(by_recall["recall"], by_recall["precision"]),
        "dot": (square.x(counts["recall"]), square.y(counts["precision"])) if is_defined else None,
        "lines": {name: frame.trace(thresholds, series[name]) for name in ("precision", "recall", "F1")},
        "threshold_x": frame.x(frame.least if confidence is None else confidence),
        "columns": columns,
        "column_width": round(step, 2),
        "best_confidence": curves["best_confidence"] if curves["best_confidence"] > frame.least else None,
    }


def _format(figure: float | None) -> str:
    return "undefined" if figure is None else f"{figure:.2f}"


def draw_confusion(confusion: dict[str, Any], links: GridLinks, focus: str | None, is_whole: bool) -> dict[str, Any]:
    """Return the context of a matrix. Of many classes it has those that are confused most, or most with `focus`."""
    cells, classes, has_pixels = confusion["cells"], confusion["classes"], confusion["unit"] == "pixels"
    totals: Counter[str | None] = Counter()
    for cell in cells:
        totals[cell["actual"]] += cell["count"]
    mix_ups = sorted(
        (cell for cell in cells if _is_mix_up(cell) and focus in (None, cell["actual"], cell["predicted"])),
        key=lambda cell: (-cell["count"], -totals[cell["actual"]]),
    )
    fits = len(classes) <= (MAX_CLASSES_IN_MATRIX if is_whole else CLASSES_IN_MATRIX)
    shown: list[str | None] = list(classes if fits else _choose_classes(cells, mix_ups, focus))

    def mark(cell: Cell) -> Cell:
        actual, predicted, count = cell["actual"], cell["predicted"], cell["count"]
        share = "" if actual is None else f" ({format_percent(count, totals[actual])} of {actual})"
        return cell | {
            "url": links.where(actual=actual, predicted=predicted)["pixels" if has_pixels else "cell"],
            "size": round(100 * count / totals[actual]),
            "is_right": actual == predicted,
            "tip": f"{format_count(count, 'pixel' if has_pixels else 'object')}: {_describe_cell(cell)}{share}",
        }

    rows = shown + [None] * any(cell["actual"] is None for cell in cells)
    columns = shown + [None] * any(cell["predicted"] is None for cell in cells)
    by_place = {(cell["actual"], cell["predicted"]): cell for cell in cells}
    return {
        "columns": columns,
        "rows": [
            (actual, [mark(by_place[actual, other]) if (actual, other) in by_place else None for other in columns])
            for actual in rows
        ],
        "mix_ups": list(map(mark, mix_ups[:_MIX_UPS_LISTED])),
        "shown_count": len(shown),
        "class_count": len(classes),
        "can_show_all": CLASSES_IN_MATRIX < len(classes) <= MAX_CLASSES_IN_MATRIX,
        "has_pixels": has_pixels,
    }


def _is_mix_up(cell: Cell) -> bool:
    return cell["actual"] != cell["predicted"] and None not in (cell["actual"], cell["predicted"])


def _choose_classes(cells: Sequence[Cell], mix_ups: Sequence[Cell], focus: str | None) -> list[str]:
    """Return the classes of the commonest mix-ups, followed by those with the most other errors."""
    names = [focus, *(cell[side] for cell in mix_ups for side in ("actual", "predicted"))]
    if focus is None:
        worst_first = sorted(cells, key=lambda cell: (cell["actual"] == cell["predicted"], -cell["count"]))
        names += [cell["actual"] or cell["predicted"] for cell in worst_first]
    return [name for name in dict.fromkeys(names) if name is not None][:CLASSES_IN_MATRIX]


def _describe_cell(cell: Cell) -> str:
    actual, predicted = cell["actual"], cell["predicted"]
    if actual is None:
        return f"no label, predicted as {predicted}" if predicted else "no label and no prediction"
    return f"labelled {actual}, " + (f"predicted as {predicted}" if predicted else "with no prediction")


def draw_intervals(differences: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    """Return a row for each difference, with its `verdict` and its place in percent on an axis that all rows share."""
    ends = [abs(row[end]) for row in differences.values() for end in ("difference", "low", "high") if row[end]]
    reach = max(ends, default=1.0) * 1.05
    rows = []
    for name, row in differences.items():
        places = {
            end: round(50 + 50 * row[end] / reach, 1) for end in ("difference", "low", "high") if row[end] is not None
        }
        signed = {end: f"{round(row[end], 3) + 0:+.3f}".replace("-", "−") for end in places}
        rows.append(row | {"name": name, "places": places, "signed": signed, "verdict": _judge(row)})
    return rows


def _judge(row: dict[str, Any]) -> str:
    """Call a difference better or worse only if its interval leaves out 0."""
    if row["low"] is None or row["high"] is None:
        return ""
    if row["low"] == row["high"] == 0:
        return "same"
    return "better" if row["low"] > 0 else "worse" if row["high"] < 0 else "unclear"
