"""Validates label schemas, which say what annotators are asked for, and converts them to and from text."""

import csv
import functools
import io
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from curation.formats import shapes
from curation.formats.annotations import clean_name, normalize_label
from curation.formats.values import storable_text
from scenebox.errors import InvalidInput

SHAPE_TYPES = {
    "box": "Boxes",
    "polygon": "Polygons",
    "mask": "Masks",
    "polyline": "Polylines",
    "keypoints": "Points",
    "classification": "Classification",
}
ATTRIBUTE_TYPES = ("choice", "text", "number", "checkbox")
ROUND_ATTRIBUTE = "labeling_round"
MAX_CLASSES = 1_000
MAX_ATTRIBUTES = 50
MAX_INSTRUCTION_CHARACTERS = 20_000
_FORMAT_VERSION = 1
_TYPE_ALIASES = {"point": "keypoints", "points": "keypoints", "bbox": "box"}
_CHECKBOX_VALUES = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class Attribute:
    """A question that annotators answer about each shape."""

    name: str
    type: str
    choices: list[str] = field(default_factory=list)

    def parse(self, value: Any) -> str | float | bool | None:
        """Convert an answer to this attribute's type, since some vendors send every value as text.

        An unanswered checkbox is False, and any other unanswered attribute is None.
        """
        if value in (None, "", []):
            return False if self.type == "checkbox" else None
        if self.type == "number":
            number = shapes.parse_number(value, f"The attribute {self.name!r}")
            return int(number) if number.is_integer() else number
        if self.type == "checkbox" and str(value).lower() in _CHECKBOX_VALUES:
            return _CHECKBOX_VALUES[str(value).lower()]
        if isinstance(value, str | int | float) and (self.type == "text" or str(value) in self.choices):
            return str(value)
        raise InvalidInput(f"The attribute {self.name!r} cannot be {str(value)[:60]!r}.")


@dataclass(frozen=True)
class Schema:
    """The classes, attributes and instructions of a labeling round."""

    classes: dict[str, list[str]]
    """The class names for each shape type that is asked for."""
    attributes: list[Attribute] = field(default_factory=list)
    """These apply to every shape, but not to classifications."""
    instructions: str = ""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Schema":
        classes = {kind: stored["classes"][kind] for kind in SHAPE_TYPES if kind in stored["classes"]}
        return cls(classes, [Attribute(**each) for each in stored["attributes"]], stored["instructions"])

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"version": _FORMAT_VERSION}

    def asks_for(self, kind: str, label: str) -> bool:
        return (kind, label) in self._requested_pairs

    def get_attributes(self, kind: str) -> list[Attribute]:
        """Return the attributes that are asked of annotations of this type."""
        return [] if kind == "classification" else self.attributes

    @property
    def shapes(self) -> dict[str, list[str]]:
        return {kind: labels for kind, labels in self.classes.items() if kind != "classification"}

    @property
    def image_classes(self) -> list[str]:
        return self.classes.get("classification", [])

    @functools.cached_property
    def shape_labels(self) -> list[str]:
        return list(dict.fromkeys(label for labels in self.shapes.values() for label in labels))

    @property
    def summary(self) -> str:
        return "; ".join(f"{SHAPE_TYPES[kind]}: {', '.join(labels)}" for kind, labels in self.classes.items())

    @property
    def names(self) -> list[str]:
        """Every class, attribute and choice name that is sent to the vendor."""
        attribute_names = [name for attribute in self.attributes for name in (attribute.name, *attribute.choices)]
        return self.shape_labels + self.image_classes + attribute_names

    @functools.cached_property
    def _requested_pairs(self) -> set[tuple[str, str]]:
        return {(kind, label) for kind, labels in self.classes.items() for label in labels}


def clean_schema(classes: Any, attributes: Any = (), instructions: str = "") -> Schema:
    """Validate and normalize a schema's parts, or raise `InvalidInput`."""
    if not isinstance(classes, dict) or not any(classes.values()):
        raise InvalidInput('Give the classes of at least one shape type, as in {"box": ["car", "person"]}.')
    by_type: dict[str, list[str]] = {}
    for raw, labels in classes.items():
        kind = _TYPE_ALIASES.get(raw, raw)
        if kind not in SHAPE_TYPES:
            raise InvalidInput(f"Vendors cannot be asked for {raw[:40]!r}. Choose from {', '.join(SHAPE_TYPES)}.")
        if kind in by_type:
            raise InvalidInput(f"The shape type {kind} is given twice.")
        by_type[kind] = _clean_names(labels, "class")
    if not isinstance(attributes, list | tuple) or len(attributes) > MAX_ATTRIBUTES:
        raise InvalidInput(f"The attributes must be a list of at most {MAX_ATTRIBUTES}.")
    if len(instructions) > MAX_INSTRUCTION_CHARACTERS or storable_text(instructions) != instructions:
        raise InvalidInput(f"The instructions have a NUL or more than {MAX_INSTRUCTION_CHARACTERS:,} characters.")
    schema = Schema(
        {kind: by_type[kind] for kind in SHAPE_TYPES if by_type.get(kind)},
        list(map(_clean_attribute, attributes)),
        instructions.replace("\r\n", "\n").strip(),
    )
    _clean_names([attribute.name for attribute in schema.attributes], "attribute")
    if schema.attributes and not schema.shapes:
        raise InvalidInput("Attributes describe shapes, and this schema asks for classification alone.")
    return schema


def _clean_attribute(raw: Any) -> Attribute:
    if not isinstance(raw, dict) or not set(raw) <= {"name", "type", "choices"}:
        raise InvalidInput(f"An attribute is an object with a name, a type and maybe choices, not {str(raw)[:60]}.")
    [name] = _clean_names([raw.get("name")], "attribute")
    choices = _clean_names(raw.get("choices") or [], "choice")
    kind = raw.get("type") or ("choice" if choices else "text")
    if name == ROUND_ATTRIBUTE or ":" in name:
        raise InvalidInput(f"An attribute cannot be named {ROUND_ATTRIBUTE}, or have a colon in its name.")
    if kind not in ATTRIBUTE_TYPES:
        raise InvalidInput(f"The type of the attribute {name!r} must be one of {', '.join(ATTRIBUTE_TYPES)}.")
    if kind == "choice" and len(choices) < 2:
        raise InvalidInput(f"The attribute {name!r} needs two or more choices, or the type text, number or checkbox.")
    if kind != "choice" and choices:
        raise InvalidInput(f"The attribute {name!r} is of type {kind}, which has no choices.")
    return Attribute(name, kind, choices)


def _clean_names(raw: Any, noun: str) -> list[str]:
    if not isinstance(raw, list | tuple) or len(raw) > MAX_CLASSES:
        raise InvalidInput(f"Each {noun} must be an entry in a list of at most {MAX_CLASSES:,}.")
    names = [clean_name(normalize_label(name), noun) for name in raw]
    for name, count in Counter(names).items():
        if count > 1:
            raise InvalidInput(f"The {noun} {name!r} is given twice.")
        if any(unicodedata.category(character) == "Cc" or character in "\ufffe\uffff" for character in name):
            raise InvalidInput(f"The {noun} {name!r} holds a control character.")
    return names


def parse_schema_text(texts: Mapping[str, Any]) -> Schema:
    """Build a schema from a form's texts: one for each shape type, `attributes` and `instructions`."""
    classes = {kind: parse_names(texts.get(kind, "")) for kind in SHAPE_TYPES}
    if not any(classes.values()):
        raise InvalidInput("Give the classes of at least one shape type.")
    return clean_schema(classes, _parse_attributes(texts.get("attributes", "")), texts.get("instructions", ""))


def format_schema_text(schema: Schema) -> dict[str, str]:
    """Return the form's texts from which `parse_schema_text` would build this schema."""
    classes = {kind: format_names(labels) for kind, labels in schema.classes.items()}
    return classes | {"attributes": _format_attributes(schema.attributes), "instructions": schema.instructions}


def parse_names(text: str) -> list[str]:
    """Split names at commas, tabs and line breaks. A name that has a comma must be in double quotes."""
    lines = text.replace("\ufeff", "").replace("\t", ",").splitlines()
    try:
        rows = [row for line in lines for row in csv.reader([line.strip()], skipinitialspace=True, strict=True)]
    except csv.Error:
        raise InvalidInput("A name that starts with a double quote must end with one, before the next comma.") from None
    return [name for row in rows for name in row if name.strip()]


def format_names(names: Iterable[str]) -> str:
    def quote(name: str) -> str:
        text = io.StringIO()
        csv.writer(text).writerow([name])
        return text.getvalue().strip()

    return ", ".join(map(quote, names))


def _parse_attributes(text: str) -> list[dict[str, Any]]:
    """Parse one attribute from each line, either with choices (`pose: sitting, standing`) or a type (`age: number`)."""
    attributes: list[dict[str, Any]] = []
    for line in filter(str.strip, text.replace("\ufeff", "").splitlines()):
        name, colon, rest = line.partition(":")
        if not colon:
            raise InvalidInput(f"Write {line.strip()[:60]!r} as a name, a colon, and its choices or its type.")
        kind = rest.strip().lower()
        if kind in ATTRIBUTE_TYPES:
            attributes.append({"name": name, "type": kind})
        else:
            attributes.append({"name": name, "type": "choice", "choices": parse_names(rest)})
    return attributes


def _format_attributes(attributes: Iterable[Attribute]) -> str:
    return "\n".join(f"{each.name}: {format_names(each.choices) or each.type}" for each in attributes)
