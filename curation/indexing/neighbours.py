"""Gives readers the files around the one that they read, such as a label map or a panoptic file's masks."""

import functools
import hashlib
import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence

from curation.core.sql import fetch_all
from curation.formats.readers.base import InputFile, ReadOptions
from curation.indexing.folders import get_folder, get_uri_range, iter_parent_folders
from curation.indexing.index_run import IndexRun
from curation.indexing.models import AuxiliaryFile
from curation.indexing.uploads import Upload
from scenebox.errors import InvalidInput

_BY_PATH = "./"


class Surroundings(ABC):
    """The files of a source or of an upload, by their paths in it."""

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.load_shared = functools.lru_cache(maxsize=64)(self.load)

    @abstractmethod
    def find_first(self, folder: str, pattern: str) -> str | None:
        """Return the first path that continues the folder as the shell pattern says."""

    @abstractmethod
    def load(self, path: str) -> InputFile | None:
        """Return the file, or None if there is none. Raise `InvalidInput` if it cannot be read."""


class Neighbours:
    """Answers one file's questions about its surroundings, and records them."""

    def __init__(self, surroundings: Surroundings, path: str) -> None:
        self._surroundings, self._path = surroundings, path
        self._lookups: dict[str, None] = {}
        self.used: dict[str, None] = {}

    def read(self, path: str) -> InputFile | None:
        # The file depends on the whole folder, since a lookup for each of many masks would slow every later run.
        self._lookups[f"{_BY_PATH}{get_folder(path)}*{posixpath.splitext(path)[1]}"] = None
        return self._use(self._surroundings.load(_resolve(self._path, path)))

    def find(self, patterns: Sequence[str]) -> InputFile | None:
        self._lookups |= dict.fromkeys(patterns)
        for folder in iter_parent_folders(self._path):
            for pattern in patterns:
                if path := self._surroundings.find_first(folder, pattern):
                    return self._use(self._surroundings.load_shared(path))
        return None

    def to_json(self) -> dict[str, list[str]] | None:
        """Return what the file's row keeps. The used files are named from its folder, as the source may move."""
        used = [posixpath.relpath(f"/{path}", f"/{get_folder(self._path)}") for path in self.used]
        return {"lookups": list(self._lookups), "used": used} if self._lookups else None

    def _use(self, file: InputFile | None) -> InputFile | None:
        if file:
            self.used[file.path] = None
        return file


class SourceSurroundings(Surroundings):
    """The auxiliary files of an index job's source."""

    def __init__(self, run: IndexRun) -> None:
        super().__init__(run.options)
        self._run = run

    def find_first(self, folder: str, pattern: str) -> str | None:
        uri = self._look(folder, pattern)[0]
        return uri and self._run.get_key(uri)

    def load(self, path: str) -> InputFile | None:
        row = self._run.project.auxiliary_files.filter(uri=self._run.source_root + path).only("uri").first()
        if row is None:
            return None
        content = self._run.read(row)
        if isinstance(content, Exception):
            raise InvalidInput(f"It needs {path}, which cannot be read: {content}")
        return InputFile(path, content, options=self.options)

    def summarize(self, file: AuxiliaryFile) -> str:
        """Return a text that changes when a neighbour that the file asked for arrives, changes or goes."""
        if not file.neighbours:
            return ""
        path = self._run.get_key(file.uri)
        digests = []
        for lookup in file.neighbours["lookups"]:
            if lookup.startswith(_BY_PATH):
                folder, _, pattern = _resolve(path, lookup).rpartition("/")
                digests.append(self._look(folder and f"{folder}/", pattern)[1])
            else:
                digests += [self._look(folder, lookup)[1] for folder in iter_parent_folders(path)]
        return " " + hashlib.sha256(repr(digests).encode()).hexdigest()[:16]

    def _look(self, folder: str, pattern: str) -> tuple[str | None, str | None]:
        job = self._run.lease.job
        return _fetch_matches(job.project_id, self._run.source_root + folder, pattern, (job.pk, job.started_at))


class UploadSurroundings(Surroundings):
    """The files of an uploaded archive."""

    def __init__(self, upload: Upload, options: ReadOptions) -> None:
        super().__init__(options)
        self._upload = upload
        self._full_paths = {upload.shorten(path): path for path in upload.paths}
        self._first: dict[tuple[str, str], str | None] = {}

    def find_first(self, folder: str, pattern: str) -> str | None:
        if (folder, pattern) not in self._first:
            fits = re.compile(f"{re.escape(folder)}(?i:{_to_regex(pattern)})").fullmatch
            self._first[folder, pattern] = next(filter(fits, self._full_paths), None)
        return self._first[folder, pattern]

    def load(self, path: str) -> InputFile | None:
        full_path = self._full_paths.get(path)
        return InputFile(path, self._upload.read(full_path), options=self.options) if full_path else None


def _resolve(file: str, path: str) -> str:
    return posixpath.normpath(get_folder(file) + path)


def _to_regex(pattern: str) -> str:
    return re.escape(pattern).replace(r"\*", "[^/]*").replace(r"\?", "[^/]")


@functools.lru_cache(maxsize=4_096)
def _fetch_matches(project_id: int, folder: str, pattern: str, run_key: object) -> tuple[str | None, str | None]:
    """Return the first URI that fits, and a digest of all that do.

    The rows stay as they are once a run has listed its folder, so its chunks share the answers under `run_key`.
    """
    [row] = fetch_all(
        """
        SELECT min(uri), md5(string_agg(uri || fingerprint, '' ORDER BY uri)) FROM indexing_companion
        WHERE project_id = %s AND uri >= %s AND uri < %s AND substr(uri, %s) ~* %s
        """,
        [project_id, *get_uri_range(folder), len(folder) + 1, f"^{_to_regex(pattern)}$"],
    )
    return row
