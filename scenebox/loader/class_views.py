"""Checks the `classes` argument of a stream, and applies it to annotations."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from scenebox.errors import InvalidInput, name_some
from scenebox.geometry import Annotation
from scenebox.shards.manifest import AnyManifest

ClassView = dict[str, list[str]]
"""A view has each of a stream's classes in order, with the version's classes that it stands for."""
LabelMap = dict[str, tuple[str, int]]
"""A map has each of a version's labels that a stream keeps, with its name and its index in the stream."""


def check_class_view(classes: Any, manifest: AnyManifest) -> ClassView:
    """Return the view for a list of classes, or for a dict from new names to one or more of the version's."""
    if isinstance(classes, Mapping):
        pairs = [(new, _list_names(olds)) for new, olds in classes.items()]
    elif isinstance(classes, set | frozenset):
        raise InvalidInput("classes cannot be a set, because its order gives each class its index. Pass a list.")
    else:
        pairs = [(name, [name]) for name in _list_names(classes)]
    if not pairs or not all(isinstance(new, str) and olds for new, olds in pairs):
        raise InvalidInput(f"classes must be a list of names, or a dict from names to lists of them, not {classes!r}.")
    seen = set()
    for old in (old for _, olds in pairs for old in olds):
        if old in seen:
            raise InvalidInput(f"classes names {old!r} twice, and an annotation can have only one class.")
        if old not in manifest.classes:
            similar = difflib.get_close_matches(str(old), manifest.classes) or manifest.classes
            raise InvalidInput(f"{manifest.version} has no class {old!r}. It has: {name_some(similar) or 'none'}.")
        seen.add(old)
    # They are sorted because they may have come as a set, whose order differs from process to process.
    return {str(new): sorted(map(str, olds)) for new, olds in pairs}


def _list_names(names: Any) -> list[Any]:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise InvalidInput(f"A class is named by text, and classes has {names!r}.")
    return listed


def map_labels(view: ClassView, stream_classes: Sequence[str]) -> LabelMap:
    indexes = {name: index for index, name in enumerate(stream_classes)}
    return {old: (new, indexes[new]) for new, olds in view.items() for old in olds}


def relabel(annotations: list[Annotation], label_map: LabelMap) -> list[Annotation]:
    """Return the annotations that the map keeps, after changing their `label` and `label_index` in place."""
    kept = []
    for annotation in annotations:
        if entry := label_map.get(annotation["label"]):
            annotation["label"], annotation["label_index"] = entry
            kept.append(annotation)
    return kept
