"""The loop that keeps every project's cache fresh. One process runs it beside each web server."""

import logging
import math
import shutil
import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NoReturn

import pyarrow as pa
from django.conf import settings
from django.db import Error as DatabaseError
from django.db import close_old_connections

from curation.assets.models import Ledger
from curation.query.columnar.compaction import refresh_cache
from curation.query.columnar.files import get_project_folder
from curation.query.columnar.outcomes import clean_outcome_cache
from curation.query.columnar.state import CacheState
from curation.query.columnar.versions import clean_version_cache

logger = logging.getLogger(__name__)
_POLL_SECONDS = 0.5
_QUIET_SECONDS = 3
"""A project counts as quiet once nothing has been written to it for this long."""
_MAX_BACKOFF_SECONDS = 300
_PROJECTS_AT_ONCE = 3
_VERSION_CLEANING_SECONDS = 60


def run_refresher() -> NoReturn:
    """Poll the projects' revisions for ever, and refresh each cache that is behind, damaged or missing."""
    refreshers: dict[int, _ProjectRefresher] = {}
    pool = ThreadPoolExecutor(_PROJECTS_AT_ONCE)
    versions_cleaned_at = -math.inf
    while True:
        try:
            close_old_connections()
            revisions = dict(Ledger.objects.filter(revision__gt=0).values_list("project_id", "revision"))
            if time.monotonic() > versions_cleaned_at + _VERSION_CLEANING_SECONDS:
                clean_version_cache()
                clean_outcome_cache()
                versions_cleaned_at = time.monotonic()
        except DatabaseError:
            time.sleep(_QUIET_SECONDS)  # Requests and the workers already report that the database is away.
            continue
        if revisions.keys() != refreshers.keys():
            refreshers = {id_: refreshers.get(id_) or _ProjectRefresher(id_) for id_ in revisions}
            _remove_other_folders(refreshers)
        for project_id, revision in revisions.items():
            refreshers[project_id].refresh_if_needed(revision, pool)
        time.sleep(_POLL_SECONDS)


def _remove_other_folders(project_ids: Iterable[int]) -> None:
    """Delete the caches of all projects but these."""
    folders = set(Path(settings.SCENEBOX_CACHE_DIR).glob("project-*"))
    for folder in folders - set(map(get_project_folder, project_ids)):
        shutil.rmtree(folder, ignore_errors=True)


class _ProjectRefresher:
    """Runs one project's refreshes, one at a time, and backs off after failures."""

    def __init__(self, project_id: int) -> None:
        self._project_id = project_id
        self._revision = 0
        self._written_at = 0.0
        self._compacted: CacheState | None = None  # This is set only if the last refresh left nothing to do.
        self._running: Future[None] | None = None
        self._failures = 0
        self._paused_until = 0.0

    def refresh_if_needed(self, revision: int, pool: ThreadPoolExecutor) -> None:
        now = time.monotonic()
        if revision != self._revision:
            self._revision = revision
            self._written_at = now
        state = self._compacted
        is_up_to_date = state is not None and state.revision == revision and state.is_unchanged()
        is_running = self._running is not None and not self._running.done()
        if not is_up_to_date and not is_running and now >= self._paused_until:
            self._running = pool.submit(self._refresh, is_quiet=now - self._written_at >= _QUIET_SECONDS)

    def _refresh(self, is_quiet: bool) -> None:
        self._compacted = None
        try:
            close_old_connections()
            state = refresh_cache(self._project_id, is_quiet)
            self._compacted = state if is_quiet else None
            self._failures = 0
        except Exception as error:
            logger.warning("The query cache of project %s could not be refreshed: %r", self._project_id, error)
            self._paused_until = time.monotonic() + min(2**self._failures - 1, _MAX_BACKOFF_SECONDS)
            self._failures += 1
        pa.default_memory_pool().release_unused()
