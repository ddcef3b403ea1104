"""Makes one segment out of the current rows of several, without asking the database."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from curation.query.cache.cells import mask_of_rows
from curation.query.cache.dictionary import rank_keys
from curation.query.cache.segments import Column, Rows, Segment, is_of_objects
from curation.query.cache.state import Part


def merged(parts: Sequence[Part]) -> Segment:
    tables = [part.segment.rows for part in parts]
    kept = [np.flatnonzero(part.current_rows()) for part in parts]
    ids = np.concatenate([table.ids[of] for table, of in zip(tables, kept, strict=True)])
    object_counts = np.concatenate([np.diff(table.starts)[of] for table, of in zip(tables, kept, strict=True)])
    order = np.argsort(ids, kind="stable")
    rows = Rows.of(ids[order], object_counts[order])
    moves = [_new_places(table, of, rows) for table, of in zip(tables, kept, strict=True)]
    holders = defaultdict(list)
    for part, move in zip(parts, moves, strict=True):
        for name in part.segment.names:
            holders[name].append((part.segment, move[is_of_objects(name)]))
    return Segment(rows, holders, lambda name: _merged_column(rows, name, holders[name]))


def _new_places(old: Rows, kept: np.ndarray, new: Rows) -> tuple[np.ndarray, np.ndarray]:
    """For each asset and for each object its new row, or -1."""
    assets = np.full(len(old.ids), -1)
    assets[kept] = np.searchsorted(new.ids, old.ids[kept])
    owners = assets.take(old.owners)
    positions = np.arange(len(owners)) - old.starts.take(old.owners)
    return assets, np.where(owners < 0, -1, new.starts.take(owners) + positions)


def _merged_column(table: Rows, name: str, holders: list[tuple[Segment, np.ndarray]]) -> Column:
    all_rows, all_places, pieces, key_count = [], [], [], 0
    for segment, new_places in holders:
        column = segment.column(name)
        rows, codes = column.cells.pairs()
        rows = new_places.take(rows)
        rows, codes = rows[rows >= 0], codes[rows >= 0]
        is_used = mask_of_rows(len(column.dictionary), codes)
        pieces += [
            (kind, keys.filter(is_used[column.dictionary.span(kind)])) for kind, keys in column.dictionary.keys.items()
        ]
        all_rows.append(rows)
        all_places.append((np.cumsum(is_used) + key_count - 1).take(codes))
        key_count += int(is_used.sum())
    dictionary, new_codes = rank_keys(pieces)
    codes = np.concatenate(new_codes).take(np.concatenate(all_places))
    return table.column(name, dictionary, np.concatenate(all_rows), codes)
