"""Keeps the results of an unfinished `map_assets` on this machine, in an SQLite file."""

import hashlib
import json
import sqlite3
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from scenebox.errors import Conflict, SceneBoxError

_FORMAT = 1
_KEPT_SECONDS = 30 * 86_400
_BYTES_PER_BATCH = 16 * 2**20
# A write survives a killed process at once, and costs no fsync. The lock keeps a second process out until the end.
_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS state (json TEXT);
CREATE TABLE IF NOT EXISTS results (
    asset_id TEXT PRIMARY KEY, media TEXT, labels TEXT, json BLOB, is_own INTEGER, is_current INTEGER
);
"""


class Inputs(NamedTuple):
    """An asset's id, and digests of what the function gets of it."""

    asset_id: str
    media: str
    labels: str


class Journal:
    """The results so far. Those of this function are its *own*, and those of the version being streamed *current*.

    The current ones are always the first of that version's order, so their number says where to go on.
    """

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        row = database.execute("SELECT json FROM state").fetchone()
        self._state: dict[str, Any] = json.loads(row[0]) if row else {"function": {}, "snapshot": ""}
        self.is_finished = False

    @property
    def change_key(self) -> str:
        """Return the key that makes all writes one change, even if a later process does the rest."""
        return self._state["change"]

    def count(self, column: str = "is_current") -> int:
        return self._database.execute(f"SELECT count(*) FROM results WHERE {column}").fetchone()[0]

    def find_differences(self, function: dict[str, str]) -> list[str]:
        """Return the parts in which a function is not the one that gave the results."""
        known = self._state["function"]
        return sorted(name for name in {*known, *function} if function.get(name) not in known.get(name, ()))

    def begin(self, function: dict[str, str], snapshot: str, resume: bool | None) -> None:
        """Decide which results count for this function and version. Another function's stay for `resume`."""
        with self._database:
            if resume is False:
                self._database.execute("DELETE FROM results")
            if resume is False or self.find_differences(function):
                self._state["function"] = {}
                if not resume or "change" not in self._state:
                    self._state |= {"change": uuid.uuid4().hex, "is_storing": False}
                    self._database.execute("UPDATE results SET is_own = 0, is_current = 0")
            if resume:
                self._database.execute("UPDATE results SET is_own = 1")
            if snapshot != self._state["snapshot"]:
                self._state["snapshot"] = snapshot
                self._database.execute("UPDATE results SET is_current = 0")
            self.note_function(function)

    def note_function(self, function: dict[str, str]) -> None:
        """Accept this state of the function too. One that counts its calls, or caches, changes as it runs."""
        known = self._state["function"]
        self._save(function={name: list({*known.get(name, ()), digest}) for name, digest in function.items()})

    def find(self, inputs: Inputs) -> bytes | None:
        """Return the function's result for these inputs, if it has given one."""
        # Once some results are stored, they are themselves what has changed in the metadata.
        row = self._database.execute(
            "SELECT json FROM results WHERE asset_id = ? AND media = ? AND (labels = ? OR ?) AND is_own",
            (*inputs, self._state["is_storing"]),
        ).fetchone()
        return row[0] if row else None

    def add(self, inputs: Sequence[Inputs], results: Sequence[bytes]) -> None:
        """Record the results of the next assets in the version's order."""
        rows = [(*each, result) for each, result in zip(inputs, results, strict=True)]
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, 1, 1)", rows)

    def read_for_storing(self) -> Iterator[dict[str, Any]]:
        """Yield the current results by asset id, a few megabytes at a time."""
        self._save(is_storing=True)
        batch: dict[str, Any] = {}
        size = 0
        for asset_id, result in self._database.execute("SELECT asset_id, json FROM results WHERE is_current"):
            batch[asset_id] = json.loads(result)
            size += len(asset_id) + len(result)
            if size >= _BYTES_PER_BATCH:
                yield batch
                batch, size = {}, 0
        if batch:
            yield batch

    def _save(self, **changes: Any) -> None:
        self._state |= changes
        with self._database:
            self._database.execute("DELETE FROM state")
            self._database.execute("INSERT INTO state VALUES (?)", [json.dumps(self._state)])


@contextmanager
def open_journal(call: Any) -> Iterator[Journal]:
    """Open the journal of a call, which is described as JSON. It is deleted if it ends up finished."""
    import platformdirs  # Other calls need not wait for this import.

    folder = platformdirs.user_cache_path("scenebox") / "map_assets"
    path = folder / f"{hashlib.sha256(json.dumps(call).encode()).hexdigest()[:32]}.v{_FORMAT}.sqlite"
    advice = "map_assets keeps its progress there. Make room, or delete it to start again."
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _remove_abandoned(folder)
        database = sqlite3.connect(path, timeout=0)
    except (OSError, sqlite3.Error) as error:
        raise SceneBoxError(f"Cannot write to {folder}: {error}. {advice}") from None
    try:
        database.executescript(_SCHEMA)
        journal = Journal(database)
        yield journal
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise Conflict("The same call of map_assets is running already on this machine.") from None
        raise SceneBoxError(f"Cannot use {path}: {error}. {advice}") from None
    finally:
        database.close()
    if journal.is_finished:
        path.unlink(missing_ok=True)


def _remove_abandoned(folder: Path) -> None:
    for path in folder.glob("*.sqlite"):
        with suppress(OSError, ValueError):  # Another process may be removing it.
            files = list(folder.glob(f"{path.name}*"))
            if max(file.stat().st_mtime for file in files) < time.time() - _KEPT_SECONDS:
                for file in files:
                    file.unlink()
