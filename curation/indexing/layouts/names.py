"""Gives each drive a name that no other drive of the project has, and keeps it from run to run."""

import functools
import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from curation.core.sql import advisory_lock, fetch_all, id_array
from curation.formats.values import storable_text
from curation.indexing.index_run import IndexRun
from curation.indexing.models import Dataset
from scenebox.errors import name_some

_MAX_NAME_CHARACTERS = 200
_MAX_FOLDERS_IN_NAME = 3


@dataclass(eq=False)
class Drive:
    """A sequence that is about to be written."""

    own_name: str
    """This is what its dataset calls it."""
    folder: str
    """If the name is taken, the names of this folder and of those around it go in front."""
    asset_ids: set[int] = field(default_factory=set)
    name: str = ""

    def __post_init__(self) -> None:
        self.own_name = storable_text(self.own_name)[-_MAX_NAME_CHARACTERS:]

    def iter_names(self, present: str | None) -> Iterator[str]:
        """Yield ever longer names. The `present` one comes first if it is such a name, as it is after a move."""
        if present and f"/{present}".endswith(f"/{self.own_name}"):
            yield present
        folders = [name[-_MAX_NAME_CHARACTERS // 2 :] for name in self.folder.split("/") if name]
        for start in range(len(folders), max(len(folders) - _MAX_FOLDERS_IN_NAME, 0) - 1, -1):
            yield "/".join([*folders[start:], self.own_name])
        yield from (f"{number}/{self.own_name}" for number in itertools.count(2))


class SequenceNamer:
    """Names the drives of one dataset."""

    def __init__(self, run: IndexRun, dataset: Dataset) -> None:
        self._run, self._dataset = run, dataset
        self._given: set[str] = set()
        self._lengthened: list[str] = []

    def name_drives(self, drives: Sequence[Drive]) -> None:
        """Name those that have no name. The same transaction must write it to one of each drive's assets."""
        waiting = [drive for drive in dict.fromkeys(drives) if not drive.name]
        if not waiting:
            return
        advisory_lock(f"sequences:{self._run.project.pk}")
        present = self._fetch_present_names(waiting)
        choices = {drive: drive.iter_names(present.get(drive)) for drive in waiting}
        while choices:
            wishes = {drive: next(names) for drive, names in choices.items()}
            holders = self._fetch_holders(list(wishes.values()))
            for drive, name in wishes.items():
                others = [holder for holder in holders[name] if holder[0] not in drive.asset_ids]
                if name == present.get(drive):
                    # Assets that have left the drive, or whose files are gone, do not take its name from it.
                    others = [holder for holder in others if not holder[1] and holder[0] not in self._former_ids]
                if not others and name not in self._given:
                    drive.name = name
                    self._given.add(name)
                    del choices[drive]
                    if name not in (drive.own_name, present.get(drive)):
                        self._lengthened.append(name)

    def report_new_names(self) -> None:
        if self._lengthened:
            self._run.lease.problem(
                self._run.shorten(self._dataset.uri) or "./",
                "Other drives have the names of some of its sequences, so these have their folders in front: "
                f"{name_some(self._lengthened, most=3)}.",
            )
            self._lengthened = []

    @functools.cached_property
    def _former_ids(self) -> set[int]:
        return set(self._dataset.asset_ids.tolist())

    def _fetch_present_names(self, drives: list[Drive]) -> dict[Drive, str]:
        """Return for each drive the sequence that most of its assets have now, if any has one."""
        statement = "SELECT id, metadata #>> '{asset,sequence}' FROM assets_asset WHERE id = ANY(%s::bigint[])"
        names = dict(fetch_all(statement, [id_array(asset_id for drive in drives for asset_id in drive.asset_ids)]))
        found = {drive: list(filter(None, map(names.get, sorted(drive.asset_ids)))) for drive in drives}
        return {drive: statistics.mode(some) for drive, some in found.items() if some}

    def _fetch_holders(self, names: list[str]) -> dict[str, list[tuple[int, bool]]]:
        """Return by name the id of each asset that has it, and whether its file is missing. The trash counts too."""
        holders = defaultdict(list)
        for name, asset_id, is_missing in fetch_all(
            """
            SELECT metadata #>> '{asset,sequence}', id, metadata -> 'asset' ? 'missing' FROM assets_asset
            WHERE project_id = %s AND metadata #> '{asset,sequence}' IS NOT NULL
                AND metadata #> '{asset,sequence}' = ANY(ARRAY(SELECT to_jsonb(name) FROM unnest(%s::text[]) AS name))
            """,
            [self._run.project.pk, names],
        ):
            holders[name].append((asset_id, is_missing))
        return holders
