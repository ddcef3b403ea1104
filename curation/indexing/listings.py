"""The phases for files that list many assets: COCO, CVAT, tables and split lists.

They are read one after another, so that it is always the same file that wins an image which two of them label.
"""

import functools
from collections.abc import Iterator

from django.db.models import QuerySet
from django.db.models.functions import Substr

from curation.core.batching import in_batches
from curation.core.sql import fetch_all
from curation.formats.readers import coco, yolo
from curation.formats.readers.auxiliary_files import read_multi_asset_file
from curation.formats.readers.base import ParsedFile
from curation.formats.readers.table_records import NoKeyColumn
from curation.indexing.configs import read_configs
from curation.indexing.finder import NameFinder, handicap, uri_range
from curation.indexing.folders import folder_of, home_of
from curation.indexing.listed import apply_listing
from curation.indexing.models import Companion
from curation.indexing.results import results_listing
from curation.indexing.run import IndexRun
from curation.jobs.lease import Lease, job_step
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput

_FILES_AT_ONCE = 64
_ATTEMPTS_AT_ONE_FILE, _ATTEMPT_MARK = 3, "!"
_NO_ASSET_FOR_FILE = "No indexed file is named like it, beside it or in a folder such as images."
_FILES_TO_NAME_ONE_BY_ONE = 20


@job_step("read_label_listings")
def read_label_listings(lease: Lease) -> None:
    run = IndexRun(lease)
    read_configs(run)
    _Reader(run).read_all(_unpaired(run).filter(uri__iregex=r"\.(json|xml)$").exclude(format=Companion.RESULTS))


@job_step("read_other_listings")
def read_other_listings(lease: Lease) -> None:
    """After the files for single assets, whose labels count before a table's."""
    run = IndexRun(lease)
    _Reader(run, reads_results=True).read_all(_unpaired(run).exclude(uri__iregex=r"\.(ya?ml|names|labels)$"))
    for file in _unpaired(run).filter(read_by_job=lease.job.pk, name_keys__isnull=False).iterator():
        run.project.companions.filter(pk=file.pk).update(context=_context(run, file))
    lease.add_problems(_standing_problems(run))


def _unpaired(run: IndexRun) -> QuerySet[Companion]:
    settled = [Companion.BROKEN, Companion.CONFIG, Companion.AMBIGUOUS]
    return run.companions().filter(asset_id=None).exclude(format__in=settled)


def _context(run: IndexRun, file: Companion) -> str:
    """Changes when an asset with one of the file's names arrives, or another file takes or leaves one."""
    [counts] = fetch_all(
        """
        SELECT count(*), count(other.id)
        FROM assets_asset AS asset
        LEFT JOIN assets_labels AS labels ON labels.asset_id = asset.id AND labels.source = %s AND %s
        LEFT JOIN indexing_companion AS other ON other.id = labels.imported_from AND other.id <> %s
        WHERE asset.project_id = %s AND asset.uri >= %s AND asset.uri < %s
            AND asset.name_key IN (SELECT unnest(name_keys) FROM indexing_companion WHERE id = %s)
        """,
        [GROUND_TRUTH, file.rank is not None, file.pk, run.project.pk, *uri_range(file.scope), file.pk],
    )
    return f"{counts} {run.project.coco_ids.count() if file.format == Companion.RESULTS else ''}"


def _standing_problems(run: IndexRun) -> Iterator[tuple[str, str]]:
    """Those of unchanged files too, so that a report always tells the state of the whole source."""
    for folder, reason, count, uris in fetch_all(
        """
        SELECT substring(uri FROM '^.*/'), reason, count(*),
            CASE WHEN count(*) <= %s OR bool_or(format = %s) THEN array_agg(uri) ELSE ARRAY[min(uri)] END
        FROM indexing_companion, jsonb_array_elements_text(problems) WITH ORDINALITY AS problem (reason, number)
        WHERE project_id = %s AND uri >= %s AND uri < %s AND problems <> '[]' GROUP BY 1, 2 ORDER BY 1, min(number)
        """,
        [_FILES_TO_NAME_ONE_BY_ONE, Companion.BROKEN, run.project.pk, *uri_range(run.folder)],
    ):
        if len(uris) == count:
            yield from ((run.key_of(uri), reason) for uri in uris)
        else:
            yield run.key_of(folder), f"{count:,} files, such as {uris[0].rpartition('/')[2]}: {reason}"


class _Reader:
    def __init__(self, run: IndexRun, reads_results: bool = False) -> None:
        self._run, self._reads_results = run, reads_results
        self._has_sidecars = functools.cache(self._look_for_sidecars)

    def read_all(self, files: QuerySet[Companion]) -> None:
        run = self._run
        waiting = files.exclude(read_by_job=run.lease.job.pk).exclude(format=Companion.NOTHING, name_keys=None)
        order = sorted((self._handicap(uri), uri, pk) for uri, pk in waiting.values_list("uri", "pk").iterator())
        for batch in in_batches(order, _FILES_AT_ONCE):
            rows = files.in_bulk([pk for _, _, pk in batch])
            contents = run.read_small([file for file in rows.values() if not file.format])
            for penalty, _, pk in batch:
                run.lease.check()
                if (file := rows.get(pk)) and (not file.format or file.context != _context(run, file)):
                    self._read(file, penalty, contents.pop(pk) if pk in contents else self._large_content(file))
            run.lease.checkpoint(None)

    def _large_content(self, file: Companion) -> bytes | Exception:
        """A file that takes more memory than there is would stop each worker in turn, and with them the job."""
        attempts = file.context.count(_ATTEMPT_MARK)
        if attempts >= _ATTEMPTS_AT_ONE_FILE:
            return InvalidInput("Workers stopped while reading it, probably for want of memory. Split it up.")
        self._run.project.companions.filter(pk=file.pk).update(context=_ATTEMPT_MARK * (attempts + 1))
        return self._run.read(file)

    def _handicap(self, uri: str) -> int:
        return handicap(self._run.project, uri, home_of(uri, self._run.place.uri("")))

    def _look_for_sidecars(self, folder: str) -> bool:
        paired = self._run.companions(folder).exclude(asset_id=None).annotate(name=Substr("uri", len(folder) + 1))
        return paired.exclude(name__contains="/").exists()

    def _read(self, file: Companion, penalty: int, content: bytes | Exception) -> None:
        run, notes = self._run, list[str]()
        finder = NameFinder(run.project, file.uri, run.place.uri(""))
        format = Companion.NOTHING
        listing: ParsedFile | None
        try:
            if isinstance(content, Exception):
                format = format if isinstance(content, InvalidInput) else ""
                raise InvalidInput(str(content))
            if file.uri.lower().endswith(".json") and coco.may_be_results(content):
                format = Companion.RESULTS
                if not self._reads_results:
                    run.project.companions.filter(pk=file.pk).update(format=format, context="")
                    return
                listing = results_listing(run.project, file.uri, content, notes)
            else:
                listing = self._listing(file, content, finder, notes)
            del content
            if listing:
                format = listing.format
                apply_listing(run, file, penalty, listing, finder, notes)
        except InvalidInput as error:
            notes.append(str(error))
        run.mark_read(file, format, notes)
        has_names = bool(finder.keys) or format == Companion.RESULTS
        file.scope, file.name_keys, file.context = finder.scope, list(finder.keys) if has_names else None, ""
        file.save(update_fields=["format", "problems", "read_by_job", "scope", "name_keys", "context"])

    def _listing(self, file: Companion, content: bytes, finder: NameFinder, notes: list[str]) -> ParsedFile | None:
        suffix = file.uri.rpartition(".")[2].lower()
        try:
            listing = read_multi_asset_file(self._run.key_of(file.uri), content, finder.count_found, notes)
        except InvalidInput as error:
            # Sources are full of settings and notes, which are nobody's problem.
            if suffix != "txt" and not (suffix == "json" and isinstance(error, NoKeyColumn)):
                raise
            listing = None
        if listing is None:
            is_yolo = suffix == "txt" and yolo.has_label_rows(content)
            is_sidecar = suffix == "json" and self._has_sidecars(folder_of(file.uri))
            notes[:] = [_NO_ASSET_FOR_FILE] if is_yolo or is_sidecar else []
        return listing
