"""Keeps users' text as text in CSV files that people open in a spreadsheet."""

import re
from typing import Any

from curation.core.dates import is_date
from curation.formats.writers.tables import format_cell

_LOOKS_NUMERIC = re.compile(r"[\d.,($€£][\d\s.,:/%()$€£eE+-]*")


def format_spreadsheet_cell(value: Any) -> str:
    """Return a value's cell. Text that could be taken for a formula or a number gets an apostrophe."""
    cell = format_cell(value, "")
    # A spreadsheet would turn the class 007 into 7, and the size 1-2 into a date.
    return f"'{cell}" if isinstance(value, str) and _LOOKS_NUMERIC.fullmatch(cell) and not is_date(cell) else cell
