"""Turns a table's rows into records of metadata and of an export's annotations, and finds the column of names."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from curation.formats.annotations import clean_annotations, clean_name
from curation.formats.media import get_media_type, has_media_suffix
from curation.formats.readers.base import ParsedFile, Record, Size
from curation.formats.readers.celeba import convert_celeba, is_celeba
from curation.formats.readers.delimited import is_usual_key_column, simplify_column_name
from curation.formats.readers.tables import ANNOTATIONS_COLUMN, FILE_COLUMN, LABELLED_COLUMN, OWN_PREFIX, Table
from scenebox.errors import InvalidInput, name_some
from scenebox.geometry import Annotation

CountMatches = Callable[[Sequence[str]], int]
"""This returns how many of the given names are those of assets."""

_OWN_KEYS = ("asset.uri", FILE_COLUMN, "asset.path", "asset.name")
_SAMPLE_ROWS = 1_000


class NoKeyColumn(InvalidInput):
    """No column names assets, so the table may be about something else altogether."""


class _KeyScore(NamedTuple):
    """Ranks a column as the table's key. Earlier fields count for more."""

    has_matches: bool
    has_usual_name: bool
    has_media_suffixes: bool
    share_matched: float
    has_folders: bool


def choose_key(table: Table, wanted: str | None, count_matches: CountMatches, is_explicit: bool = True) -> str:
    """Return the column that names the assets: the one that the user wants, or else the one that fits best.

    `is_explicit` is false for a table that was only found among the media, and not given by the user.
    """
    if wanted is not None:
        return _find_column(table, wanted)
    own_keys = [name for name in _OWN_KEYS if name in table.columns and table.is_export]
    scores = {}
    for column in own_keys or table.columns:
        if score := _score_key(table, column, count_matches, is_explicit):
            scores[column] = score
    highest = max(scores.values(), default=None)
    best = [column for column, score in scores.items() if score == highest]
    if not best:
        columns = [name for name in table.columns if name != FILE_COLUMN]
        raise NoKeyColumn(
            f"No column names indexed files. The columns are: {name_some(columns, most=30)}. "
            "Index the files first, or name the column with key=."
        )
    if best[0] not in _OWN_KEYS and any(table.get_names(other) != table.get_names(best[0]) for other in best[1:]):
        raise InvalidInput(f"The columns {name_some(best)} all name files. Choose one with key=.")
    return best[0]


def read_metadata_rows(path: str, table: Table, key: str, notes: list[str]) -> ParsedFile:
    """Return a record for each row. The rows of one of our exports also hold annotations."""
    asset_records = []
    has_labels = ANNOTATIONS_COLUMN in table.columns or LABELLED_COLUMN in table.columns
    for number, name in enumerate(_get_asset_names(table, key)):
        location = table.locate(number)
        if not name:
            notes.append(f"{location} is left out: it has no {key!r}.")
            continue
        labels = partial(_load_exported_annotations, table, number) if has_labels else None
        asset_records.append(Record(name, labels, partial(_get_fields, table, number, key), location=location))
    parsed = ParsedFile(table.format, asset_records, key=key, columns=table.columns)
    if LABELLED_COLUMN in table.columns:
        cells = table.get_values(LABELLED_COLUMN)
        parsed.label_sources = sorted(
            {clean_name(n, "label source") for cell in cells if isinstance(cell, list) for n in cell}
        )
    return convert_celeba(table, parsed) if is_celeba(path, table) else parsed


def group_rows(table: Table, key: str) -> dict[str, list[int]]:
    """Return the numbers of the rows for each name."""
    rows: dict[str, list[int]] = {}
    for number, name in enumerate(_get_asset_names(table, key)):
        rows.setdefault(name, []).append(number)
    return rows


def _find_column(table: Table, wanted: str) -> str:
    matches = [name for name in table.columns if name == wanted]
    if not matches:
        matches = [name for name in table.columns if simplify_column_name(name) == simplify_column_name(wanted)]
    if len(matches) != 1:
        raise InvalidInput(f"There is no column {wanted!r}. The columns are: {name_some(table.columns, most=30)}.")
    return matches[0]


def _score_key(table: Table, column: str, count_matches: CountMatches, is_explicit: bool) -> _KeyScore | None:
    """Judge a column by a sample of its cells. Return None if it cannot be the key."""
    all_names = [name for name in table.get_names(column) if name]
    names = all_names[:: len(all_names) // _SAMPLE_ROWS + 1]
    if not names:
        return None
    # A column of logs usually tells where the rows' images came from.
    are_files = any(has_media_suffix(name) and get_media_type(name) != "log" for name in names)
    are_numbers = all(map(_is_number, names))
    # In a table that was only found, numbers under a plain `id` may as well be those of categories.
    is_doubtful_id = are_numbers and not is_explicit and simplify_column_name(column) == "id"
    is_usual = is_usual_key_column(column) and not is_doubtful_id
    # Bare numbers count only under a name like `image_id`, since elsewhere they are likely to be positions.
    are_distinct_words = len(set(names)) == len(names) and not are_numbers
    if not (are_files or is_usual or are_distinct_words):
        return None
    matches = count_matches(names)
    if not matches and is_usual and len(names) < len(all_names):
        matches = min(1, count_matches(all_names))  # The sample may have missed the few files that are indexed.
    if not (matches or are_files):
        return None
    has_folders = any("/" in name or "\\" in name for name in names)
    return _KeyScore(matches > 0, is_usual and not are_numbers, are_files, matches / len(names), has_folders)


def _get_asset_names(table: Table, key: str) -> list[str]:
    names = table.get_names(key)
    return [name.removeprefix("'") for name in names] if key in _OWN_KEYS and table.raw_cells else names


def _is_number(text: str) -> bool:
    return text.isdigit() and not text.startswith("00")


def _get_fields(table: Table, number: int, key: str) -> dict[str, Any]:
    return {
        name: value
        for name, value in table.rows[number].items()
        if name != key and not (table.is_export and name.startswith(OWN_PREFIX))
    }


def _load_exported_annotations(
    table: Table, number: int, size: Size | None, notes: list[str]
) -> list[Annotation] | None:
    row = table.rows[number]
    raw = row.get(ANNOTATIONS_COLUMN) or []
    if not isinstance(raw, list):
        raise InvalidInput("Its annotations are not a list. A spreadsheet may have cut the cell short.")
    return clean_annotations(raw, notes) if raw or row.get(LABELLED_COLUMN) else None
