"""The data directory, which holds a server's keys, embedded database, store and cache."""

import fcntl
import json
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from scenebox.constants import DATA_DIR_VARIABLE, DEFAULT_DATA_DIR, TOKEN_FILE
from scenebox.errors import Conflict, InvalidInput

VARIABLE = DATA_DIR_VARIABLE
DEFAULT = DEFAULT_DATA_DIR
# These files hold the state of a running server.
SOCKET_FOLDER = "database-socket"
PROCESSES = "processes.json"
_METRICS_KEPT_SECONDS = 30 * 86_400


class DataDir:
    def __init__(self, path: str | None = None) -> None:
        self.path = Path(path or os.environ.get(VARIABLE) or DEFAULT).expanduser().resolve()
        self.admin_token = self.path / TOKEN_FILE
        self.secret_key = self.path / "secret-key"
        self.database = self.path / "database"
        self.database_log = self.path / "database.log"
        self.older_database_log = self.path / "database.log.1"
        self.store = self.path / "store"
        self.cache = self.path / "cache"
        self.metrics = self.path / "metrics"
        self.demo = self.path / "demo"
        self.restoring = self.path / "restoring"

    def create(self) -> None:
        try:
            if not self.path.is_dir():
                self.path.mkdir(parents=True, exist_ok=True)
                self.path.chmod(0o711)  # Under root, the database's own user must be able to pass through.
            self.store.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise InvalidInput(f"Cannot use {self.path} as the data directory: {error.strerror}.") from None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the directory until the block ends. The system releases the lock if its holder dies."""
        self.create()
        try:
            descriptor = os.open(self.path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise InvalidInput(f"Cannot use {self.path} as the data directory: {error.strerror}.") from None
        with os.fdopen(descriptor, "r+") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Conflict(
                    f"The data directory {self.path} is in use by process {lock.read().strip()}. "
                    "Stop that one, or choose another --data-dir."
                ) from None
            lock.truncate()
            print(os.getpid(), file=lock, flush=True)
            yield

    def write_state(self, name: str, value: Any) -> None:
        """Store a JSON value about the running server in the file `name`. None deletes the file."""
        if value is None:
            (self.path / name).unlink(missing_ok=True)
        else:
            write_private(self.path / name, json.dumps({"directory": str(self.path), "value": value}))

    def read_state(self, name: str) -> Any:
        """Return what `write_state` stored in this very directory, or None."""
        # A copy of the directory must not take the original's processes and socket for its own.
        state = json.loads(read_text_or_empty(self.path / name) or "{}")
        return state["value"] if state.get("directory") == str(self.path) else None

    def remove_idle_metrics(self) -> None:
        """Remove the counters of web servers that are long gone. Each host name and port has its own folder."""
        oldest_kept = time.time() - _METRICS_KEPT_SECONDS
        for folder in self.metrics.glob("*"):
            with suppress(OSError):  # Another web server may be removing it.
                if all(path.stat().st_mtime < oldest_kept for path in (folder, *folder.iterdir())):
                    shutil.rmtree(folder)

    def refuse_if_half_restored(self) -> None:
        if self.restoring.exists():
            raise Conflict(f"A restore into {self.path} was cut off. Run the same `scenebox restore` again.")

    def ensure_secret_key(self) -> None:
        if not (self.secret_key.exists() or os.environ.get("SCENEBOX_SECRET_KEY")):
            write_private(self.secret_key, secrets.token_urlsafe(64))


def write_private(path: Path, text: str) -> None:
    """Write a file atomically, so that only its owner can read it."""
    partial = path.with_name(path.name + ".partial")
    partial.unlink(missing_ok=True)
    with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def is_disk_full(folder: Path | str, needed_bytes: int) -> bool:
    """Return whether a folder's disk has less room than this. A folder that is not there has no disk to be full."""
    try:
        return shutil.disk_usage(folder).free < needed_bytes
    except OSError:
        return False


def read_text_or_empty(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
