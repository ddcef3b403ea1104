"""Reads Label Studio's exports in the forms JSON and JSON-MIN: a list of tasks, each with an image and its results."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from curation.formats.annotations import clean_annotations, normalize_label
from curation.formats.images import MAX_PIXELS
from curation.formats.label_studio_regions import parse_region
from curation.formats.media import has_media_suffix
from curation.formats.readers.base import InputFile, ParsedFile, Reader, Record, Size, convert_parse_errors, parse_size
from curation.formats.readers.splits import split_from_file
from curation.formats.text import parse_json
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

_SIGN = re.compile(r'"(?:from_name|was_cancelled|inner_id|annotation_id|lead_time)"\s*:')
_UPLOAD = re.compile(r"/?(?:data/)?upload/(?:[0-9]+/)?")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})?-")
_KIND_BY_TAG = {
    "rectangle": "box",
    "polygon": "polygon",
    "ellipse": "ellipse",
    "keypoint": "keypoints",
    "brush": "mask",
    "vector": "polyline",
}
_TAG_BY_KEY = {"rle": "brush", "vertices": "vector", "points": "polygon", "radiusX": "ellipse", "height": "rectangle"}
_ANSWER_KEYS = {"textarea": "text", "number": "number", "rating": "rating", "datetime": "datetime"}
_CHOICE_TYPES = ("choices", "taxonomy")
_SHORT_FORM_KEYS = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time")
_NAMES_TRIED = 200
_Entry = dict[str, Any]


def _claims(file: InputFile) -> bool:
    # A sidecar may well have a key such as `annotation_id`.
    return _SIGN.search(file.head) is not None and (not file.is_paired or '"was_cancelled"' in file.head)


def _read(file: InputFile) -> ParsedFile | None:
    document = parse_json(file.text)
    tasks = [_expand_short_form(task) for task in (document if isinstance(document, list) else [document])]
    if not any(tasks):
        return None
    records, split = [], split_from_file(file.path)
    types = {
        str(entry.get("type"))
        for task in tasks
        if task
        for each in _get_submitted(task)
        for entry in each.get("result") or []
    }
    # In a project that only asks for text or numbers, a result without regions does not mean that the image is empty.
    has_labels = not types or any(_get_kind({"type": type}) or type in _CHOICE_TYPES for type in types)
    for number, task in enumerate(tasks, 1):
        if task and (record := _read_task(task, file.notes)):
            record.split, record.location = split, f"Task {str(task.get('id', number))[:40]}"
            record.labels = record.labels if has_labels else None
            records.append(record)
        else:
            file.notes.append(f"Task number {number} is left out: it names no image.")
    if count := sum(bool(task.get("predictions")) for task in tasks if task):
        file.notes.append(f"The predictions of {count:,} tasks are not read.")
    file.note_dropped("keys of its tasks", (key for key in ("meta", "drafts") if any(t and t.get(key) for t in tasks)))
    # Label Studio puts a random prefix before the name of an uploaded file. The user may have either copy.
    names = [record.name for record in records[:_NAMES_TRIED]]
    originals = [_UPLOAD_PREFIX.sub("", name) for name in names]
    if originals != names and file.count_matches(originals) > file.count_matches(names):
        for record in records:
            record.name = _UPLOAD_PREFIX.sub("", record.name)
    return ParsedFile("label_studio", records)


def _expand_short_form(task: Any) -> _Entry | None:
    """Return a task in the full form, or None if it is none. JSON-MIN has a key for each control, beside the data."""
    if not isinstance(task, dict):
        return None
    if isinstance(task.get("data"), dict):
        return task if task.keys() & {"annotations", "completions", "predictions"} else None
    if "annotation_id" not in task or "annotator" not in task:
        return None
    data, entries = {}, []
    for key, value in task.items():
        if (
            value
            and isinstance(value, list)
            and all(isinstance(item, dict) and "original_width" in item for item in value)
        ):
            for region in value:
                tag = next((tag for sign, tag in _TAG_BY_KEY.items() if sign in region), "keypoint")
                entries.append(region | {"from_name": key, "type": tag, "value": region})
        elif key not in _SHORT_FORM_KEYS:
            data[key] = value  # A choice looks just like data here, so it becomes a field too.
    return {"id": task.get("id"), "data": data, "annotations": [{"result": entries}] if entries else []}


def _read_task(task: _Entry, notes: list[str]) -> Record | None:
    names = {key: _get_file_name(value) for key, value in task["data"].items() if isinstance(value, str)}
    media_keys = [key for key, name in names.items() if has_media_suffix(name)]
    if len(media_keys) > 1:
        # Nothing in an export says which of them a region was drawn on, unless its control is named after it.
        targets = {entry.get("to_name") for each in _get_submitted(task) for entry in each.get("result") or []}
        media_keys = [key for key in media_keys if key in targets]
    if len(media_keys) != 1:
        return None
    name = names[media_keys[0]]
    fields = {key: value for key, value in task["data"].items() if key != media_keys[0] and value != ""}
    submitted = _get_submitted(task)
    if not submitted:
        return Record(name, metadata=fields.copy)
    if len(submitted) > 1:
        notes.append(
            f"{name[:200]}: It has {len(submitted)} annotations. The ground truth, or else the newest, is read."
        )
    chosen = max(
        reversed(submitted), key=lambda each: (bool(each.get("ground_truth")), str(each.get("updated_at", "")))
    )
    regions, answers = _group_entries(chosen.get("result") or [], notes)
    classes = [{"label": normalize_label(label)} for entry in answers for label in _get_choices(entry)]
    fields |= {entry["from_name"]: _get_answer(entry) for entry in answers if entry["type"] in _ANSWER_KEYS}
    return Record(name, partial(_load_annotations, regions, classes), fields.copy)


def _get_submitted(task: _Entry) -> list[_Entry]:
    return [each for each in task.get("annotations") or task.get("completions") or [] if not each.get("was_cancelled")]


def _get_file_name(address: str) -> str:
    """Return the path in the address under which Label Studio serves a file."""
    if not re.match(r"/data/|https?://", address):
        return address
    parts = urlsplit(address)
    if "/local-files" in parts.path:
        return parse_qs(parts.query.replace("+", "%2B")).get("d", [""])[0]
    path = unquote(parts.path)
    return path[match.end() :] if (match := _UPLOAD.match(path)) else path


def _group_entries(entries: list[_Entry], notes: list[str]) -> tuple[list[list[_Entry]], list[_Entry]]:
    """Return the entries of each region, which share an id, and the answers about the whole image."""
    by_id = defaultdict(list)
    for position, entry in enumerate(entries):
        by_id[entry.get("id") or position].append(entry)
    regions, answers = [], []
    for group in by_id.values():
        if any(map(_get_kind, group)):
            regions.append(group)
            continue
        for entry in group:
            if entry.get("type") in (*_CHOICE_TYPES, *_ANSWER_KEYS):
                answers.append(entry)
            else:
                notes.append(f"Results of the type {str(entry.get('type'))[:40]!r} are not read.")
    return regions, answers


def _get_kind(entry: _Entry) -> str | None:
    return _KIND_BY_TAG.get(str(entry.get("type")).removesuffix("labels"))


def _get_choices(entry: _Entry) -> list[str]:
    """Return the chosen classes. A taxonomy's is a path, whose parts are joined by slashes."""
    return entry["value"].get("choices") or ["/".join(path) for path in entry["value"].get("taxonomy", [])]


def _get_answer(entry: _Entry) -> Any:
    answer = entry["value"].get(_ANSWER_KEYS.get(entry["type"], entry["type"]))
    return answer[0] if isinstance(answer, list) and len(answer) == 1 else answer


def _load_annotations(
    regions: list[list[_Entry]], classes: list[Annotation], size: Size | None, notes: list[str]
) -> list[Annotation]:
    labelled = [(group, label) for group in regions for label in list(_get_labels(group)) or [""]]
    found = clean_annotations(labelled, notes, lambda pair: _convert_region(pair[0], pair[1], size, notes), "Region")
    return found + clean_annotations(classes, notes)


def _get_labels(group: list[_Entry]) -> Iterator[str]:
    values = (value for entry in group for key, value in entry["value"].items() if key.endswith("labels"))
    yield from dict.fromkeys(label for labels in values for label in ([labels] if isinstance(labels, str) else labels))


@convert_parse_errors()
def _convert_region(group: list[_Entry], label: str, size: Size | None, notes: list[str]) -> dict[str, Any]:
    kind, shape = next((kind, entry) for entry in group if (kind := _get_kind(entry)))
    seen = parse_size(shape.get("original_width"), shape.get("original_height"))
    size = size or seen
    if size is None or size[0] * size[1] > MAX_PIXELS:
        raise InvalidInput("Its coordinates are percentages of the image, whose size is not known yet. Index it.")
    if seen and abs(seen[0] * size[1] / (seen[1] * size[0]) - 1) > 0.02:
        notes.append(
            f"It was labelled at {seen[0]}x{seen[1]}, but upright it is {size[0]}x{size[1]}. Check its shapes."
        )
    if not label:
        label = shape.get("from_name", "")
        notes.append(f"A region has no label, so it is named after its control, {str(label)[:80]!r}.")
    others = (entry for entry in group if entry is not shape and not entry["type"].endswith("labels"))
    attributes = {entry["from_name"]: _get_answer(entry) for entry in others}
    if comment := (shape.get("meta") or {}).get("text"):
        attributes["meta"] = comment
    geometry = parse_region(kind, shape["value"], *size)
    return {"label": normalize_label(label), "confidence": shape.get("score"), "attributes": attributes, **geometry}


READER = Reader("label_studio", (".json",), _claims, _read, rank=22)
