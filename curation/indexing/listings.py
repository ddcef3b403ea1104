"""The phases for files that list many assets: COCO, CVAT, tables and split lists.

They are read one after another, so that it is always the same file that wins an image which two of them label.
"""

import functools
import hashlib
import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Substr

from curation.assets.changes import AssetChange
from curation.assets.ledger import extend_classes
from curation.assets.sql import execute, fetch_all, id_array
from curation.formats import coco, yolo
from curation.formats.annotations import clean_name
from curation.formats.companions import read_for_many_assets
from curation.formats.listings import Listing
from curation.formats.rows import NoKey
from curation.formats.splits import split_of_file
from curation.indexing import pairing
from curation.indexing.configs import read_configs
from curation.indexing.finder import NameFinder, folders_around, uri_range
from curation.indexing.models import Companion
from curation.indexing.results import remember_ids, results_listing
from curation.indexing.run import IndexRun
from curation.indexing.statements import (
    ASSETS_PER_WRITE,
    LAST_RANK,
    group_by_asset,
    in_known_spelling,
    rank_of,
    respelled,
)
from curation.jobs.lease import Lease, in_batches
from scenebox import jsontext
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput

_FILES_AT_ONCE = 64
_NO_ASSET_FOR_FILE = "No indexed file is named like it, beside it or in a folder such as images."
_FILES_TO_NAME_ONE_BY_ONE = 20


def read_label_listings(lease: Lease) -> None:
    run = IndexRun(lease)
    read_configs(run)
    _Reader(run).read_all(_unpaired(run).filter(uri__iregex=r"\.(json|xml)$").exclude(format=Companion.RESULTS))


def read_other_listings(lease: Lease) -> None:
    """After the files for single assets, whose labels count before a table's."""
    run = IndexRun(lease)
    _Reader(run, reads_results=True).read_all(_unpaired(run).exclude(uri__iregex=r"\.(ya?ml|names|labels)$"))
    for file in _unpaired(run).filter(read_by_job=lease.job.pk, name_keys__isnull=False).iterator():
        run.project.companions.filter(pk=file.pk).update(context=_context(run, file))
    lease.add_problems(_standing_problems(run))


def _unpaired(run: IndexRun) -> QuerySet[Companion]:
    return run.companions().filter(asset_id=None).exclude(format__in=[Companion.BROKEN, Companion.CONFIG, "ambiguous"])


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
        self._has_split = functools.cache(self._look_for_split)
        self._has_sidecars = functools.cache(self._look_for_sidecars)

    def read_all(self, files: QuerySet[Companion]) -> None:
        run = self._run
        waiting = files.exclude(read_by_job=run.lease.job.pk).exclude(format=Companion.NOTHING, name_keys=None)
        order = sorted((self._handicap(uri), uri, pk) for uri, pk in waiting.values_list("uri", "pk").iterator())
        for batch in in_batches(order, _FILES_AT_ONCE):
            rows = files.in_bulk([pk for _, _, pk in batch])
            contents = run.read_small([file for file in rows.values() if not file.format])
            for handicap, _, pk in batch:
                run.lease.check()
                if (file := rows.get(pk)) and (not file.format or file.context != _context(run, file)):
                    self._read(file, handicap, contents.pop(pk) if pk in contents else run.read(file))
            run.lease.checkpoint(None)

    def _handicap(self, uri: str) -> int:
        """COCO's instances go before its other files. A file for a split whose folder is absent goes last."""
        name = uri.rpartition("/")[2]
        around = list(folders_around(uri, self._run.folder))[:2][-1]
        split = split_of_file(name) if name.lower().endswith(".json") else None
        return 2 * ("instances" not in name.lower()) + (split is not None and not self._has_split(around, split))

    def _look_for_split(self, folder: str, split: str) -> bool:
        return self._run.assets(folder).filter(uri__iregex=rf"^.{{{min(len(folder), 255)}}}(.*[^a-z])?{split}").exists()

    def _look_for_sidecars(self, folder: str) -> bool:
        paired = self._run.companions(folder).exclude(asset_id=None).annotate(name=Substr("uri", len(folder) + 1))
        return paired.exclude(name__contains="/").exists()

    def _read(self, file: Companion, handicap: int, content: bytes | Exception) -> None:
        run, notes = self._run, list[str]()
        finder = NameFinder(run.project, file.uri, run.place.uri(""))
        format = Companion.NOTHING
        listing: Listing | None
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
                self._apply(file, handicap, listing, finder, notes)
        except InvalidInput as error:
            notes.append(str(error))
        run.mark_read(file, format, notes)
        has_names = bool(finder.keys) or format == Companion.RESULTS
        file.scope, file.name_keys, file.context = finder.scope, list(finder.keys) if has_names else None, ""
        file.save(update_fields=["format", "problems", "read_by_job", "scope", "name_keys", "context"])

    def _listing(self, file: Companion, content: bytes, finder: NameFinder, notes: list[str]) -> Listing | None:
        suffix = file.uri.rpartition(".")[2].lower()
        try:
            listing = read_for_many_assets(self._run.key_of(file.uri), content, finder.count_found, notes)
        except InvalidInput as error:
            # Sources are full of settings and notes, which are nobody's problem.
            if suffix != "txt" and not (suffix == "json" and isinstance(error, NoKey)):
                raise
            listing = None
        if listing is None:
            is_yolo = suffix == "txt" and content.strip() and yolo.looks_like_labels(content[:2_000].decode("latin-1"))
            is_sidecar = suffix == "json" and self._has_sidecars(file.uri[: file.uri.rfind("/") + 1])
            notes[:] = [_NO_ASSET_FOR_FILE] if is_yolo or is_sidecar else []
        return listing

    def _apply(self, file: Companion, handicap: int, listing: Listing, finder: NameFinder, notes: list[str]) -> None:
        run = self._run
        listing, found = finder.assets_of(listing)
        if listing.format == "voc":
            found = [pairing.guarded(file.uri, result) for result in found]
        if listing.format == "coco":
            remember_ids(run.project, file.uri, listing, found)
        said, unmatched = group_by_asset(listing, found, lone_notes := list[str]())
        notes += [f"None of the {unmatched:,} files that it names is there."] if unmatched > 3 and not said else []
        notes += lone_notes if said else lone_notes[:3]

        label_source = GROUND_TRUTH
        if listing.format == Companion.RESULTS:
            label_source = _source_for_results(file.uri)
        elif any(statement.labels for statement in listing.statements):
            file.rank = (LAST_RANK if listing.format == "voc" else rank_of(listing.format)) + handicap
            file.save(update_fields=["rank"])
        before = dict(np.frombuffer(file.said or b"", "<i8").reshape(-1, 2).tolist())
        now: dict[int, int] = {}
        lost_to: Counter[str] = Counter()
        spellings = in_known_spelling(run.project, listing)
        classes = listing.classes
        for batch in in_batches(said, ASSETS_PER_WRITE):
            owners = run.owners([one.asset.id for one in batch], label_source) if file.rank else {}
            changes = []
            for one in batch:
                owner = owners.get(one.asset.id)
                has_lost = owner is not None and owner[2] != file.pk and owner[:2] < (file.rank, file.uri)
                lost_to.update([_described(run, owner)] if owner and has_lost else [])
                change = respelled(one.change(listing, None if has_lost else label_source, notes), spellings)
                change.imported, change.imported_from = True, file.pk
                change.defaults = {} if has_lost else change.defaults
                now[one.asset.id] = _hash(change)
                if before.get(one.asset.id) == now[one.asset.id]:
                    change.metadata = {}  # Edits made since stay, until the file says something new.
                changes.append(change)
            if classes and any(change.labels for change in changes):
                classes = extend_classes(run.project, map(_checked_label, classes)) and []
            with transaction.atomic():
                notes += [f"{run.key_of(uri)}: {reason}" for uri, reason in run.write(changes).items()]
                run.lease.checkpoint(None)
        hint = "To have both, give this one to import_annotations with another label_source."
        notes += [
            f"{n:,} of its images are labelled by {other} too, which is used. {hint}" for other, n in lost_to.items()
        ]
        if dropped := _release(file, before.keys() - now.keys()):
            notes.append(f"{dropped:,} assets are no longer in it. They keep the labels that it gave them.")
        file.said = np.array(list(now.items()), "<i8").tobytes()
        file.save(update_fields=["said"])


def _checked_label(name: str) -> str:
    return clean_name(name, "label")


def _described(run: IndexRun, owner: tuple[int, str, int]) -> str:
    is_of_one_asset = rank_of("voc") <= owner[0] < LAST_RANK
    return f"their own .{owner[1].rpartition('.')[2]} files" if is_of_one_asset else run.key_of(owner[1])


def _source_for_results(uri: str) -> str:
    """Predictions never become ground truth by lying in a folder."""
    name = re.sub(r"\s+", "_", uri.rpartition("/")[2].rpartition(".")[0])[:200]
    return name if name not in ("", GROUND_TRUTH) else "predictions"


def _hash(change: AssetChange) -> int:
    digest = hashlib.blake2b(jsontext.dumps(change.metadata, sort_keys=True), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def _release(file: Companion, asset_ids: set[int]) -> int:
    return execute(
        "UPDATE assets_labels SET imported_from = 0 WHERE asset_id = ANY(%s::bigint[]) AND imported_from = %s",
        [id_array(asset_ids), file.pk],
    )
