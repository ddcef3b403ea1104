"""A plain model of edits, re-scans and undos. It shares no code with SceneBox.

An asset is a dict of cells. Their keys are `("field", name)`, `("tag", name)`, `("box", slot)`, `TRASHED`, `IN_SET`
and `PREDICTION`, and a cell that holds nothing is left out. A box is a dict of parts, each of which is addressed as
`("box", slot, part)`. Its slot is its place in the image, which no other box ever takes.
"""

import copy
from dataclasses import dataclass, field
from typing import NamedTuple

TRASHED, IN_SET, PREDICTION = ("trashed",), ("in set",), ("prediction",)


class Write(NamedTuple):
    asset: int
    cell: tuple
    before: object
    after: object

    def overlaps(self, other):
        shared = min(len(self.cell), len(other.cell))
        return self.asset == other.asset and self.cell[:shared] == other.cell[:shared]


@dataclass(eq=False)
class Change:
    writes: list[Write]
    undoes: "Change | None" = None
    is_undone: bool = False
    id: int | None = None

    @property
    def ancestors(self):
        return [self.undoes, *self.undoes.ancestors] if self.undoes else []

    @property
    def original(self):
        return [self, *self.ancestors][-1]


def read_cell(cells, cell):
    value = cells.get(cell[:2])
    return value[cell[2]] if value and len(cell) == 3 else value


def find_writes(before, after):
    """Return what differs between two states of all assets."""
    writes = []
    for asset in before:
        for cell in sorted(before[asset].keys() | after[asset].keys()):
            old, new = before[asset].get(cell), after[asset].get(cell)
            if cell[0] == "box" and old and new:
                writes += [Write(asset, (*cell, part), old[part], new[part]) for part in old if old[part] != new[part]]
            elif old != new:
                writes.append(Write(asset, cell, old, new))
    return copy.deepcopy(writes)


@dataclass
class Model:
    files: dict[int, dict]
    """The cells that the label file and the table gave at the last scan, by asset."""
    assets: dict[int, dict] = field(init=False)
    changes: list[Change] = field(default_factory=list)
    standing_edits: list[tuple[Write, Change]] = field(default_factory=list)
    """What people wrote, and have not since replaced or undone. No rule below reads this list."""

    def __post_init__(self):
        self.assets = copy.deepcopy(self.files)

    def edit(self, edited):
        """Take over a state that a person has made."""
        before, self.assets = self.assets, edited
        if change := self._record(before):
            self._release(lambda write, _: any(map(write.overlaps, change.writes)))
            self.standing_edits += [(write, change) for write in change.writes]
            self._release_what_the_files_say()
        return change

    def scan(self, files):
        """Apply what the files changed where nobody else has. Return the change, and the writes that clashed."""
        before = copy.deepcopy(self.assets)
        writes = find_writes({asset: self.files[asset] for asset in self.assets}, files)
        clashes = [write for write in writes if not self._apply(self._overlook_numbers(write))]
        self.files = copy.deepcopy(files)
        self._release_what_the_files_say()
        return self._record(before), clashes

    def undo(self, change):
        """Reverse what no later work has touched. Return the new change, and the writes that were left alone."""
        built_upon = self.find_built_upon(change)
        before, left_alone = copy.deepcopy(self.assets), []
        for write in change.writes:
            reversal = write._replace(before=write.after, after=write.before)
            if write in built_upon or not self._apply(reversal):
                left_alone.append(write)
        if undo := self._record(before, change):
            self._release(lambda _, author: author is change.original)
            for relative in self.changes:
                if relative.original is change.original:
                    relative.is_undone = len(relative.ancestors) % 2 != len(undo.ancestors) % 2
        return undo, left_alone

    def find_built_upon(self, change):
        """Return those of a change's writes that later work rests on. Undos, and what they undid, are no work."""
        later_changes = self.changes[self.changes.index(change) + 1 :]
        later = [write for each in later_changes if not (each.undoes or each.is_undone) for write in each.writes]
        return [write for write in change.writes if _is_built_upon(write, change.writes, later)]

    def purge(self):
        self.assets = {asset: cells for asset, cells in self.assets.items() if TRASHED not in cells}
        self._release(lambda write, _: write.asset not in self.assets)
        for change in self.changes:
            change.writes = [write for write in change.writes if write.asset in self.assets]

    def _apply(self, write):
        """Write a cell if it holds `before`. Return whether it now holds `after`."""
        cells = self.assets[write.asset]
        if write.cell[:2] not in cells and len(write.cell) == 3:
            return False
        if read_cell(cells, write.cell) == write.before:
            if len(write.cell) == 3:
                cells[write.cell[:2]][write.cell[2]] = write.after
            elif write.after is None:
                del cells[write.cell]
            else:
                cells[write.cell] = copy.deepcopy(write.after)
        return read_cell(cells, write.cell) == write.after

    def _overlook_numbers(self, write):
        """Let a file remove a box that differs from its own only in the exporter's numbers."""
        box = self.assets[write.asset].get(write.cell)
        if write.cell[0] == "box" and box and write.after is None:
            return write._replace(before=write.before | {name: box[name] for name in ("category_id", "coco_id")})
        return write

    def _record(self, before, undoes=None):
        if writes := find_writes(before, self.assets):
            self.changes.append(Change(writes, undoes))
            return self.changes[-1]
        return None

    def _release(self, condition):
        self.standing_edits = [edit for edit in self.standing_edits if not condition(*edit)]

    def _release_what_the_files_say(self):
        """Once a person and a file agree on a value, the file may change it again."""
        self._release(
            lambda write, _: write.after is not None and read_cell(self.files[write.asset], write.cell) == write.after
        )


def _is_built_upon(write, own, later):
    """Tell whether reversing one of a change's `own` writes would spoil the `later` ones."""
    own, later = ([each for each in writes if each.asset == write.asset] for writes in (own, later))
    if write.cell == TRASHED and write.before:
        return any(each.cell != IN_SET for each in later)
    if write.cell[0] == "box":
        # Replaced boxes do not come back beside a replacement that has been edited.
        whole = [each for each in own if each.cell[0] == "box" and len(each.cell) == 2]
        if any(each.before for each in whole) and any(each.after and any(map(each.overlaps, later)) for each in whole):
            return True
    if write.cell[2:] == ("category_id",):
        write = write._replace(cell=(*write.cell[:2], "label"))  # A class's number goes with its name.
    return any(map(write.overlaps, later))
