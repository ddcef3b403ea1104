"""The loop that keeps every project's cache fresh. One process runs it beside each web server."""

import logging
import shutil
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NoReturn

import pyarrow as pa
from django.conf import settings
from django.db import Error as DatabaseError
from django.db import close_old_connections

from curation.assets.models import Ledger
from curation.query.columnar.compaction import refresh_cache
from curation.query.columnar.files import project_folder
from curation.query.columnar.state import CacheState

logger = logging.getLogger(__name__)
_POLL_SECONDS = 0.5
_QUIET_SECONDS = 3
_LONGEST_PAUSE = 300
_PROJECTS_AT_ONCE = 3


def run_refresher() -> NoReturn:
    projects: dict[int, _Project] = {}
    pool = ThreadPoolExecutor(_PROJECTS_AT_ONCE)
    while True:
        try:
            close_old_connections()
            revisions = dict(Ledger.objects.filter(revision__gt=0).values_list("project_id", "revision"))
        except DatabaseError:
            time.sleep(_QUIET_SECONDS)  # Requests and the workers already report that the database is away.
            continue
        if revisions.keys() != projects.keys():
            projects = {id_: projects.get(id_) or _Project(id_) for id_ in revisions}
            for folder in set(Path(settings.SCENEBOX_CACHE_DIR).glob("project-*")) - set(map(project_folder, projects)):
                shutil.rmtree(folder, ignore_errors=True)
        for id_, revision in revisions.items():
            projects[id_].tend(revision, pool)
        time.sleep(_POLL_SECONDS)


class _Project:
    def __init__(self, id_: int) -> None:
        self._id = id_
        self._revision, self._written_at = 0, 0.0
        self._settled: CacheState | None = None
        self._running: Future[None] | None = None
        self._failures, self._paused_until = 0, 0.0

    def tend(self, revision: int, pool: ThreadPoolExecutor) -> None:
        now = time.monotonic()
        if revision != self._revision:
            self._revision, self._written_at = revision, now
        is_settled = self._settled and self._settled.revision == revision and self._settled.is_unchanged()
        if not is_settled and now >= self._paused_until and (self._running is None or self._running.done()):
            self._running = pool.submit(self._refresh, now - self._written_at >= _QUIET_SECONDS)

    def _refresh(self, is_quiet: bool) -> None:
        self._settled = None
        try:
            close_old_connections()
            view = refresh_cache(self._id, is_quiet)
            self._settled, self._failures = view if is_quiet else None, 0
        except Exception as error:
            logger.warning("The query cache of project %s could not be refreshed: %r", self._id, error)
            self._paused_until = time.monotonic() + min(2**self._failures - 1, _LONGEST_PAUSE)
            self._failures += 1
        pa.default_memory_pool().release_unused()
