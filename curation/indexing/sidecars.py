"""The phases for files that are each about one asset: VOC's XML, YOLO's rows, and sidecars."""

import hashlib
from collections.abc import Iterator

from django.db.models import QuerySet

from curation.assets.catalogue import extend_classes
from curation.assets.changes import AssetChange
from curation.core.batching import in_batches
from curation.core.sql import execute
from curation.formats.readers.auxiliary_files import SINGLE_ASSET_SUFFIXES, read_single_asset_file
from curation.formats.readers.base import ParsedFile
from curation.formats.readers.yolo import YoloConfig, may_be_config
from curation.indexing.configs import Configs
from curation.indexing.finder import candidates_by_id, pair_files
from curation.indexing.matching import NO_ASSET, Candidate
from curation.indexing.models import Companion
from curation.indexing.run import IndexRun, Owner
from curation.indexing.statements import Said, rank_of
from curation.jobs.lease import Lease, job_step
from scenebox import jsontext
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput

_FILES_PER_CHUNK = 500
_SUFFIX = r"\.(" + "|".join(suffix[1:] for suffix in SINGLE_ASSET_SUFFIXES) + ")$"


@job_step("plan_pairing")
def plan_pairing(lease: Lease) -> None:
    lease.spawn(pair_companions, list(_ranges(_may_pair(IndexRun(lease)), "uri")))


@job_step("pair_companions")
def pair_companions(lease: Lease) -> None:
    """Reads no file. One that is ambiguous is settled here, and one without an asset is left to the listings."""
    run = IndexRun(lease)
    files = [file for file in _may_pair(run).filter(uri__range=lease.payload) if not _lists_classes(file.uri)]
    changed = []
    for file, found in zip(files, pair_files(run.project, [file.uri for file in files]), strict=True):
        before = (file.asset_id, file.format, file.problems)
        asset_id = found.id if isinstance(found, Candidate) else None
        if asset_id != file.asset_id or (found is NO_ASSET and file.format == Companion.AMBIGUOUS):
            file.asset_id, file.format, file.problems = asset_id, "", []
        if isinstance(found, str) and found is not NO_ASSET:
            file.format, file.problems = Companion.AMBIGUOUS, [found]
        changed += [file] if before != (file.asset_id, file.format, file.problems) else []
    with lease.finishing():
        _save(changed)


@job_step("plan_sidecars")
def plan_sidecars(lease: Lease) -> None:
    """By asset, so that one chunk sees all the files that compete for it."""
    lease.spawn(read_sidecars, list(_ranges(IndexRun(lease).companions().exclude(asset_id=None), "asset_id")))


@job_step("read_sidecars")
def read_sidecars(lease: Lease) -> None:
    run = IndexRun(lease)
    files = list(run.companions().filter(asset_id__range=lease.payload).order_by("uri"))
    assets = candidates_by_id(run.project, {file.asset_id or 0 for file in files})
    asset_of = {file.pk: assets[file.asset_id or 0] for file in files}
    configs = Configs.around(run.project, [*(file.uri for file in files), *(asset.uri for asset in assets.values())])
    owners = run.owners(list(assets), GROUND_TRUTH)
    contexts = _Contexts(configs, owners)
    stale = [file for file in files if not file.format or file.context != contexts.of(file, asset_of[file.pk])]

    contents = run.read_small(stale)
    changes, notes_of = {}, {}
    classes: dict[tuple[str, ...], None] = {}
    for file in stale:
        lease.check()
        notes = notes_of[file.pk] = list[str]()
        content = contents.pop(file.pk) if file.pk in contents else run.read(file)
        if listing := _listing(run, file, asset_of[file.pk], content, configs, notes):
            changes[file.pk] = Said(asset_of[file.pk], listing.records).change(listing, GROUND_TRUTH, notes)
            file.rank = rank_of(listing.format) if changes[file.pk].labels else None
            classes[tuple(listing.classes)] = None
    for file in sorted((file for file in stale if file.rank and file.pk in changes), key=lambda f: (f.rank, f.uri)):
        _claim(run, file, changes[file.pk], owners, notes_of[file.pk])
    if labels := [label for of_config in classes for label in of_config]:
        extend_classes(run.project, labels)

    with lease.finishing():
        refused = run.write(list(changes.values()))
        for file in stale:
            asset = asset_of[file.pk]
            run.mark_read(file, file.format, notes_of[file.pk] + ([refused[asset.uri]] if asset.uri in refused else []))
            file.context = contexts.of(file, asset)
            if file.lists_many:
                file.asset_id, file.format, file.read_by_job = None, "", None
        _save(stale)


def _may_pair(run: IndexRun) -> QuerySet[Companion]:
    return run.companions().filter(lists_many=False, uri__iregex=_SUFFIX)


def _lists_classes(uri: str) -> bool:
    return uri.lower().endswith(".txt") and may_be_config(uri)


def _ranges(files: QuerySet[Companion], column: str) -> Iterator[list[object]]:
    values = files.order_by(column).values_list(column, flat=True).distinct()
    return ([batch[0], batch[-1]] for batch in in_batches(values.iterator(10_000), _FILES_PER_CHUNK))


def _config_of(file: Companion, asset: Candidate, configs: Configs) -> YoloConfig | None:
    return configs.for_labels(file.uri, asset.uri) if file.uri.lower().endswith(".txt") else None


class _Contexts:
    """All but its own content that decides what a file does to its asset."""

    def __init__(self, configs: Configs, owners: dict[int, Owner]) -> None:
        self._configs, self._owners = configs, owners
        self._digests: dict[int, str] = {}

    def of(self, file: Companion, asset: Candidate) -> str:
        owner = self._owners.get(asset.id) if file.rank else None
        return f"{asset.size if file.rank else ''} {owner and owner[2]} {self._names(file, asset)}"

    def _names(self, file: Companion, asset: Candidate) -> str:
        try:
            config = _config_of(file, asset, self._configs)
        except InvalidInput:
            return "disputed"
        if id(config) not in self._digests:
            content = jsontext.dumps(config and [config.names, config.keypoint_shape], sort_keys=True)
            self._digests[id(config)] = hashlib.sha256(content).hexdigest()[:16]
        return self._digests[id(config)]


def _listing(
    run: IndexRun, file: Companion, asset: Candidate, content: bytes | Exception, configs: Configs, notes: list[str]
) -> ParsedFile | None:
    file.format, file.rank = Companion.NOTHING, None
    if isinstance(content, Exception):
        file.format = file.format if isinstance(content, InvalidInput) else ""
        notes.append(str(content))
        return None
    try:
        config = _config_of(file, asset, configs)
        listing = read_single_asset_file(run.key_of(file.uri), content, config, notes)
    except InvalidInput as error:
        notes.append(str(error))
        return None
    file.lists_many, file.format = listing is None, listing.format if listing else ""
    return listing


def _claim(run: IndexRun, file: Companion, change: AssetChange, owners: dict[int, Owner], notes: list[str]) -> None:
    own = (file.rank or 0, file.uri, file.pk)
    owner = owners.get(file.asset_id or 0)
    if owner and owner[2] != file.pk and owner < own:
        change.labels = {}
        place = run.key_of(owner[1]) if owner[0] < rank_of("voc") else f"a .{owner[1].rpartition('.')[2]} file"
        notes[:] = [f"The image is labelled by {place} too, which is used."]
    else:
        owners[file.asset_id or 0] = own
        change.imported, change.imported_from = True, file.pk


def _save(files: list[Companion]) -> None:
    """The ORM's bulk update would take longer than reading the files."""
    columns = ("id", "asset_id", "format", "rank", "problems", "context", "read_by_job", "lists_many")
    if files:
        execute(
            f"""
            UPDATE indexing_companion AS file SET {", ".join(f"{name} = new.{name}" for name in columns[1:])}
            FROM jsonb_populate_recordset(NULL::indexing_companion, %s::jsonb) AS new WHERE file.id = new.id
            """,
            [jsontext.dumps([{name: getattr(file, name) for name in columns} for file in files]).decode()],
        )
