"""Puts into words what a change did to an asset, and how an undo has ended."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from curation.assets.differences import Difference, describe_path
from curation.assets.fields import format_path
from curation.assets.models import Change
from curation.core.formatting import format_count, format_value
from curation.history.services import Effect

_MAX_ROWS = 30
_MAX_CLASSES_NAMED = 5


@dataclass(frozen=True)
class Row:
    """One line of a table of before and after. A value that did not exist is an empty string."""

    name: str
    before: str = ""
    after: str = ""


@dataclass(frozen=True)
class EffectTable:
    rows: list[Row]
    unlisted: int


def describe_effect(effect: Effect) -> EffectTable:
    rows = [Row("Asset", after="added to the project")] if effect.was_added else []
    for membership in effect.memberships:
        name = membership.asset_set.name if membership.asset_set else "a deleted set"
        rows.append(Row("Set", after=name) if membership.was_added else Row("Set", before=name))
    total = len(rows) + len(effect.differences)
    rows += map(_describe_difference, effect.differences[:_MAX_ROWS])
    return EffectTable(rows[:_MAX_ROWS], max(0, total - _MAX_ROWS))


def _describe_difference(difference: Difference) -> Row:
    path = difference["path"]
    match path:
        case ["order", source]:
            return Row(source, after="in another order")
        case ["metadata", *keys]:
            name = format_path(keys)
        case ["tags", _]:
            name = "Tag"
        case ["labels", source] | ["labels", source, _]:
            name = source
        case ["labels", source, _, "label"]:
            name = f"{source}: class"
        case ["labels", source, _, part, *keys]:
            detail = format_path(keys) if keys else part.replace("geometry", "shape")
            name = f"{source}: {detail} of {difference['label']}"
        case ["trashed"]:
            name = "Asset"
        case _:
            name = describe_path(difference).removeprefix("the ")
    before = _describe_value(path, difference["before"]) if "before" in difference else ""
    after = _describe_value(path, difference["after"]) if "after" in difference else ""
    return Row(name, before, after)


def _describe_value(path: list[str], value: Any) -> str:
    match path:
        case ["tags", tag]:
            return tag
        case ["labels", _]:
            return _count_classes(Counter(annotation["label"] for annotation in value.values()))
        case ["labels", _, _]:
            return f"{value['label']} ({_describe_shape(value['geometry'])})"
        case ["labels", _, _, "geometry"]:
            return _describe_shape(value)
        case ["trashed"]:
            return "in the trash" if value else "in the project"
    return format_value(value)


def _count_classes(counts: Counter[str]) -> str:
    named = [f"{count:,} {label}" for label, count in counts.most_common(_MAX_CLASSES_NAMED)]
    if len(counts) > _MAX_CLASSES_NAMED:
        named.append(f"{format_count(counts.total(), 'annotation')} in all")
    return ", ".join(named) or "no annotations"


def _describe_shape(geometry: dict[str, Any]) -> str:
    if box := geometry.get("bbox"):
        return "{} at {:g}, {:g}, {:g} × {:g}".format(geometry["type"], *box)
    if cuboid := geometry.get("cuboid"):
        return "cuboid at {:g}, {:g}, {:g}, {:g} × {:g} × {:g}".format(*cuboid["center"], *cuboid["size"])
    return geometry["type"]


def describe_outcome(undo: Change) -> str:
    """Return the message for an undo or a redo whose job has ended."""
    if undo.job and undo.job.error:
        return undo.job.error["message"]
    action = undo.action.removeprefix(Change.UNDO_PREFIX).removeprefix(Change.REDO_PREFIX)
    verb = "undone" if undo.is_undo else "redone"
    message = f"{verb.capitalize()}: {action}." if undo.touched_count else f"Not {verb}: {action}."
    if undo.job and (left_alone := undo.job.result.get("left_alone")):
        return f"{message} Later work on {format_count(left_alone)} was left alone."
    if undo.job and (problem := undo.job.problems.first()):
        return f"{message} {problem.path}: {problem.reason}"
    return message if undo.touched_count else f"{message} There was nothing left to put back."
