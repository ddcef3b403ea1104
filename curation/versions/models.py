"""The stored result of comparing two snapshots."""

import enum

import numpy as np
from django.db import models
from django.db.models.functions import Now
from zlib_ng import zlib_ng

from curation.sets.models import Snapshot

ENTRY = np.dtype([("id", "<i8"), ("old_row", "<i8"), ("new_row", "<i8"), ("changes", "u1")])
"""An entry describes one changed asset. Its row number is -1 in the snapshot that lacks the asset."""
_COLUMNS = ENTRY.names or ()


def pack_entries(entries: np.ndarray) -> bytes:
    """Compress the entries as differences between neighbours, which are small because rows mostly go up by one."""
    steps = np.diff(np.stack([entries[name].astype("<i8") for name in _COLUMNS]), prepend=0)
    return zlib_ng.compress(steps.tobytes(), 2)


def unpack_entries(packed: bytes | memoryview) -> np.ndarray:
    columns = np.frombuffer(zlib_ng.decompress(packed), "<i8").reshape(len(_COLUMNS), -1).cumsum(axis=1)
    entries = np.zeros(columns.shape[1], ENTRY)
    for name, column in zip(_COLUMNS, columns, strict=True):
        entries[name] = column
    return entries


class Change(enum.IntFlag):
    """The ways in which an asset can differ between two versions."""

    added = enum.auto()
    removed = enum.auto()
    relabelled = enum.auto()
    metadata_changed = enum.auto()
    media_changed = enum.auto()


class Diff(models.Model):
    """The differences between two snapshots. Snapshots never change, so it is right until it expires."""

    old = models.ForeignKey(Snapshot, models.CASCADE, related_name="+")
    new = models.ForeignKey(Snapshot, models.CASCADE, related_name="+")
    entries = models.BinaryField(help_text="Rows of `ENTRY`, in the snapshots' order.")
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        constraints = [models.UniqueConstraint(fields=["old", "new"], name="one_diff_per_pair")]

    def __str__(self) -> str:
        return f"From {self.old} to {self.new}"

    def entries_by_change(self) -> dict[str, np.ndarray]:
        entries = unpack_entries(self.entries)
        return {name: entries[entries["changes"] & change.value > 0] for name, change in Change.__members__.items()}

    def class_count_changes(self) -> list[dict[str, str | int]]:
        """Return the classes whose number of annotations differs, with the largest difference first."""
        old, new = self.old.class_counts or {}, self.new.class_counts or {}
        counts = [(label, old.get(label, 0), new.get(label, 0)) for label in sorted(old | new)]
        counts.sort(key=lambda entry: -abs(entry[2] - entry[1]))
        return [{"label": label, "old": before, "new": after} for label, before, after in counts if before != after]
