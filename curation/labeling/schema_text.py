"""A schema's classes and attributes as people type them into a form."""

import csv
import io
from collections.abc import Iterable, Mapping
from typing import Any

from curation.labeling.schema import ATTRIBUTE_TYPES, SHAPE_TYPES, Attribute, Schema, clean_schema
from scenebox.errors import InvalidInput


def read_form(typed: Mapping[str, Any]) -> Schema:
    """It has a text for each shape type, `attributes` and `instructions`."""
    classes = {kind: read_names(typed.get(kind, "")) for kind in SHAPE_TYPES}
    if not any(classes.values()):
        raise InvalidInput("Give the classes of at least one shape type.")
    return clean_schema(classes, read_attributes(typed.get("attributes", "")), typed.get("instructions", ""))


def write_form(schema: Schema) -> dict[str, str]:
    classes = {kind: write_names(labels) for kind, labels in schema.classes.items()}
    return classes | {"attributes": write_attributes(schema.attributes), "instructions": schema.instructions}


def read_names(text: str) -> list[str]:
    """Separated by commas, tabs or lines. A name with a comma stands in double quotes."""
    lines = text.replace("\ufeff", "").replace("\t", ",").splitlines()
    try:
        rows = [row for line in lines for row in csv.reader([line.strip()], skipinitialspace=True, strict=True)]
    except csv.Error:
        raise InvalidInput("A name that starts with a double quote must end with one, before the next comma.") from None
    return [name for row in rows for name in row if name.strip()]


def write_names(names: Iterable[str]) -> str:
    def quoted(name: str) -> str:
        csv.writer(text := io.StringIO()).writerow([name])
        return text.getvalue().strip()

    return ", ".join(map(quoted, names))


def read_attributes(text: str) -> list[dict[str, Any]]:
    """One a line: `pose: sitting, standing`, or a name and its type, as in `age: number`."""
    attributes: list[dict[str, Any]] = []
    for line in filter(str.strip, text.replace("\ufeff", "").splitlines()):
        name, colon, rest = line.partition(":")
        if not colon:
            raise InvalidInput(f"Write {line.strip()[:60]!r} as a name, a colon, and its choices or its type.")
        if (kind := rest.strip().lower()) in ATTRIBUTE_TYPES:
            attributes.append({"name": name, "type": kind})
        else:
            attributes.append({"name": name, "type": "choice", "choices": read_names(rest)})
    return attributes


def write_attributes(attributes: Iterable[Attribute]) -> str:
    return "\n".join(f"{each.name}: {write_names(each.choices) or each.type}" for each in attributes)
