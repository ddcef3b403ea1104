"""The options that say how label and metadata files are read."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict

from scenebox.clients.transport import as_list


class ReadOptions(TypedDict, total=False):
    """The keywords that `index`, `schedule_index` and both imports share. What is left out is detected.

    Attributes:
        delimiter: The character between a table's cells.
        header_row: The number of the line or row that has the columns' names, counted from 1.
        sheet: The only sheet of a workbook to read.
        date_order: The order of day, month and year in dates such as `01/02/2024`.
        column_types: The type of each named column. Cells that do not fit are reported, and get no value.
        box_format: What the four numbers of a table's box mean, where the columns' names do not say.
        box_units: Whether a table's boxes are in pixels, or in fractions of the image.
        mask_classes: The class of each value in masks, as a list that counts from 0, or as a dict by value or by a
            colour such as `"#ff0000"`. It takes the place of any label map.
    """

    delimiter: str | None
    header_row: int | None
    sheet: str | None
    date_order: Literal["dmy", "mdy", "ymd"] | None
    column_types: Mapping[str, Literal["text", "int", "number", "bool", "date"]] | None
    box_format: Literal["xyxy", "xywh", "cxcywh"] | None
    box_units: Literal["pixels", "fractions"] | None
    mask_classes: Iterable[str] | Mapping[Any, str] | None


def number_classes(classes: Iterable[str] | Mapping[Any, str]) -> dict[str, str]:
    numbered = classes.items() if isinstance(classes, Mapping) else enumerate(as_list(classes))
    return {str(number): name for number, name in numbered}


def build_read_options(encoding: str | None, options: ReadOptions) -> dict[str, Any]:
    """Return the options that are given, as fields of a request. A misspelt one raises before anything is sent."""
    if unknown := sorted(options.keys() - ReadOptions.__optional_keys__):
        raise TypeError(f"Unexpected keyword argument {unknown[0]!r}.")
    if (classes := options.get("mask_classes")) is not None:
        options = {**options, "mask_classes": number_classes(classes)}
    return {name: value for name, value in {"encoding": encoding, **options}.items() if value is not None}
