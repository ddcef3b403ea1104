import enum

import numpy as np
from django.db import models

from curation.sets.models import Snapshot

ENTRY = np.dtype([("id", "<i8"), ("old_row", "<i8"), ("new_row", "<i8"), ("changes", "u1")])
"""A row is -1 in the snapshot that lacks the asset."""


class Change(enum.IntFlag):
    added = enum.auto()
    removed = enum.auto()
    relabelled = enum.auto()
    metadata_changed = enum.auto()
    media_changed = enum.auto()


class Diff(models.Model):
    """Snapshots never change, so it is worked out once. It is derived, and can be made again."""

    old = models.ForeignKey(Snapshot, models.CASCADE, related_name="+")
    new = models.ForeignKey(Snapshot, models.CASCADE, related_name="+")
    entries = models.BinaryField(help_text="Rows of `ENTRY`, in the snapshots' order.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["old", "new"], name="one_diff_per_pair")]

    def __str__(self) -> str:
        return f"From {self.old} to {self.new}"

    def by_change(self) -> dict[str, np.ndarray]:
        entries = np.frombuffer(self.entries, ENTRY)
        return {name: entries[entries["changes"] & change.value > 0] for name, change in Change.__members__.items()}

    def moved_classes(self) -> list[dict[str, str | int]]:
        """The largest moves first."""
        old, new = self.old.class_counts or {}, self.new.class_counts or {}
        counts = [(label, old.get(label, 0), new.get(label, 0)) for label in sorted(old | new)]
        counts.sort(key=lambda entry: -abs(entry[2] - entry[1]))
        return [{"label": label, "old": before, "new": after} for label, before, after in counts if before != after]
