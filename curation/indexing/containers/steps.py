"""The phases of indexing for containers. They do for members what the scan and the later phases do for loose files.

A container is listed once, and hands its samples to chunks that read their media. Their labels follow when moves and
COCO files are settled. A member's fingerprint is that of the container which it was last seen in, so those that a
changed container has lost are known by it.
"""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from curation import storage
from curation.assets.catalogue import extend_classes
from curation.assets.changes import AssetChange
from curation.assets.models import Asset
from curation.assets.probing import FILE_ERRORS, map_in_threads, probe_assets, reader_thread_count
from curation.core.batching import in_batches
from curation.core.sql import fetch_all
from curation.formats.annotations import clean_name
from curation.formats.media import has_media_suffix
from curation.formats.readers import registry, sidecars
from curation.formats.readers.base import InputFile, ParsedFile
from curation.formats.readers.splits import split_from_file
from curation.formats.values import storable_text
from curation.indexing import scan
from curation.indexing.asset_records import ASSETS_PER_WRITE, MAX_NOTES_PER_FILE, AssetRecords
from curation.indexing.containers import tars
from curation.indexing.containers.labels import SampleRecord
from curation.indexing.containers.parquet_files import ImageTable
from curation.indexing.containers.samples import Sample
from curation.indexing.deleted_files import find_deleted_uris
from curation.indexing.file_counts import group_problems
from curation.indexing.finder import fetch_candidates_by_id
from curation.indexing.folders import get_uri_range
from curation.indexing.index_run import IndexRun, LabelOwner, ReadResult, has_auxiliary_files
from curation.indexing.models import AuxiliaryFile
from curation.indexing.moves import select_possible_moves
from curation.indexing.neighbours import Neighbours, SourceSurroundings
from curation.indexing.path_patterns import IncludePatterns
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from scenebox import jsontext
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput

_CANDIDATE = r"\.(tar|parquet)$"
_SAMPLES_PER_CHUNK = 500
_BYTES_PER_CHUNK = 128 * 2**20
_CHANGED = "It changed while it was being read. Index it again."
_MORE_PROBLEMS = "There are more problems in this file."


def _has_candidates(job: Job) -> bool:
    return has_auxiliary_files(job, uri__iregex=_CANDIDATE)


@job_step("plan_containers", _has_candidates)
def plan_containers(lease: Lease) -> None:
    """Have the new and changed containers listed, and count the members of the others."""
    run = IndexRun(lease)
    stale = []
    for file in _get_candidates(run).iterator():
        lease.check()
        may_have_members = file.format == AuxiliaryFile.CONTAINER or _is_tar(file)
        if run.is_unread(file) or (may_have_members and file.context != _build_context(run, file)):
            stale.append({"file": file.pk, "fingerprint": "", "done": 0})
        elif may_have_members:
            lease.count(unchanged=_get_members(run, file).filter(fingerprint=file.fingerprint).count())
    lease.spawn(list_container, stale)


@job_step("list_container")
def list_container(lease: Lease) -> None:
    """Spawn chunks for a container's samples. The payload counts those that have one, in case the worker stops."""
    run = IndexRun(lease)
    file = run.get_auxiliary_files().filter(pk=lease.payload["file"]).first()
    if file is None:
        return
    notes: list[str] = []
    format, count = AuxiliaryFile.NOTHING, 0
    try:
        with ExitStack() as handles:
            entry = run.storage.stat(run.get_key(file.uri))
            file.fingerprint = entry.fingerprint
            done = lease.payload["done"] if lease.payload["fingerprint"] == entry.fingerprint else 0
            handle = handles.enter_context(run.storage.open(entry.key))
            class_names: dict[str, list[str]] = {}
            if _is_tar(file):
                include = IncludePatterns(lease.params.get("include", []))
                tar = tars.Tar(handle, lambda name: has_media_suffix(name) or include.matches(f"{entry.key}/{name}"))
                is_unpacked = not _get_members(run, file).exists() and tar.lies_unpacked(run.storage, entry.key)
                format = AuxiliaryFile.UNPACKED if is_unpacked else format
                samples = iter(()) if is_unpacked else tar.list_samples(entry.version_id, notes)
            else:
                table = ImageTable(handle, handles.enter_context(run.storage.open(entry.key)))
                if not table.has_images:
                    return
                samples, class_names = table.list_samples(entry.version_id, notes), table.read_class_names()
            count = done
            for batch in _split_into_chunks(itertools.islice(samples, done, None)):
                progress = {"file": file.pk, "fingerprint": entry.fingerprint}
                lease.spawn(
                    read_members, [progress | {"samples": list(map(Sample.to_json, batch)), "classes": class_names}]
                )
                lease.progress(total=len(batch))
                with transaction.atomic():
                    if not count:
                        _start_reading(run, file, AuxiliaryFile.CONTAINER)
                    count += len(batch)
                    lease.checkpoint(progress | {"done": count})
    except FILE_ERRORS as error:
        notes.append(str(error))
        # Only a fault of the content is remembered, because access may be granted without the file changing.
        format = AuxiliaryFile.BROKEN if isinstance(error, InvalidInput) else ""
    with lease.finishing():
        if not count:
            _start_reading(run, file, format)
        _add_notes(run, file.pk, notes, is_incomplete=not format)


@job_step("read_members")
def read_members(lease: Lease) -> None:
    """Bring the assets of some samples up to date. The output is the payload, with only the samples that have one."""
    run = IndexRun(lease)
    file = run.get_auxiliary_files().filter(pk=lease.payload["file"]).first()
    if file is None:
        return
    fingerprint = lease.payload["fingerprint"]
    samples = {f"{file.uri}/{sample.name}": sample for sample in map(Sample.from_json, lease.payload["samples"])}
    known = scan.fetch_known_assets(run, samples)
    for uri in find_deleted_uris(run.project, samples):
        # A trashed asset follows its container, so that it can be read when it comes back.
        if uri not in known or known[uri].fingerprint == fingerprint:
            del samples[uri]
    changes, stale = [], []
    for uri, sample in samples.items():
        asset = known.get(uri)
        changes.append(change := AssetChange(uri, asset.source_id if asset else lease.params["source"], imported=True))
        if not asset or asset.fingerprint != fingerprint or asset.is_missing:
            change.version_id, change.properties = sample.version_id, {} if has_media_suffix(uri) else {"type": "file"}
            stale.append(change)
    failures = probe_assets(run.project, stale, max((samples[change.uri].size for change in stale), default=0))
    lease.progress(done=len(lease.payload["samples"]))
    if _report_if_changed(run, file, fingerprint):
        return
    for change in stale:
        change.fingerprint = fingerprint
    usable = [change for change in changes if change.uri not in failures]
    entries = {uri: storage.Entry(run.get_key(uri), sample.size, fingerprint) for uri, sample in samples.items()}
    scan.apply_path_pattern(lease, usable, entries, known)
    problems = [(samples[uri].name, str(error)) for uri, error in failures.items()]
    for change in usable:
        problems += [(samples[change.uri].name, sentence) for sentence in scan.get_dropped_parts(change, known)]
    digests = {uri: asset.digest for uri, asset in known.items()}
    held = select_possible_moves(run, usable, digests)
    with lease.finishing(lease.payload | {"samples": [samples[change.uri].to_json() for change in usable]}):
        scan.write_media(run, usable, held, digests)
        is_incomplete = not all(isinstance(error, InvalidInput) for error in failures.values())
        _add_notes(run, file.pk, _describe(problems), is_incomplete)


@job_step("find_lost_members", _has_candidates)
def find_lost_members(lease: Lease) -> None:
    """Mark the assets as missing that their container no longer holds. The scan has done so where that is gone."""
    run = IndexRun(lease)
    for file in _get_candidates(run).iterator():
        lost = _get_members(run, file).exclude(fingerprint=file.fingerprint)
        lost = lost.exclude(uri__in=lease.job.held_files.values("uri"))
        for uris in in_batches(list(lost.values_list("uri", flat=True)), ASSETS_PER_WRITE):
            lease.check()
            scan.mark_missing(lease, list(uris))


@job_step("plan_member_labels", lambda job: job.chunks.filter(step=read_members.name).exists())
def plan_member_labels(lease: Lease) -> None:
    chunks = lease.job.chunks.filter(step=read_members.name, output__isnull=False).order_by("turn")
    lease.spawn(read_member_labels, list(chunks.values_list("pk", flat=True)))


@job_step("read_member_labels")
def read_member_labels(lease: Lease) -> None:
    """Apply the labels and metadata of the samples that one chunk of `read_members` has output."""
    run = IndexRun(lease)
    found = jsontext.loads(bytes(lease.job.chunks.get(pk=lease.payload).output or b""))
    file = run.get_auxiliary_files().filter(pk=found["file"]).first()
    if file is None:
        return
    key = run.get_key(file.uri)
    samples = {f"{file.uri}/{sample.name}": sample for sample in map(Sample.from_json, found["samples"])}
    ids = Asset.including_trash.filter(project=run.project, uri__in=samples).values_list("pk", flat=True)
    assets = fetch_candidates_by_id(run.project, set(ids))
    contents = _read_label_files(run, key, samples.values())
    if _report_if_changed(run, file, found["fingerprint"]):
        return

    owners = run.fetch_label_owners(list(assets), GROUND_TRUTH)
    claim = LabelOwner(sidecars.READER.rank, file.uri, file.pk)
    neighbours = Neighbours(SourceSurroundings(run), key)
    changes, problems = [], []
    class_lists: dict[tuple[str, ...], None] = {}
    for asset in sorted(assets.values()):
        lease.check()
        sample, notes = samples[asset.uri], list[str]()
        record = SampleRecord(notes)
        if sample.row:
            record.add_row(sample.row, found["classes"], sample.owns_labels, run.options)
        for member in sample.label_files:
            content, file_notes = contents[member.version_id], list[str]()
            if isinstance(content, Exception):
                file_notes.append(str(content))
            else:
                path = f"{key}/{member.name}"
                record.add_file(member, InputFile(path, content, file_notes, run.options, neighbours, is_paired=True))
            notes += [f"Its {member.kind}: {note}" for note in file_notes]
        records = [record.build(split_from_file(key))]
        change = AssetRecords(asset, records).build_change(ParsedFile("", records), GROUND_TRUTH, notes)
        change.imported, change.imported_from = True, file.pk
        owner = owners.get(asset.id)
        if change.labels and owner and owner.file_id != file.pk and owner < claim:
            change.labels = {}
            notes.append(f"It is labelled by {run.shorten(owner.uri)} too, which is used.")
        if change.labels:
            class_lists[tuple(record.class_names)] = None
        changes.append(change)
        problems += [(sample.name, note) for note in dict.fromkeys(notes)]
    try:
        if labels := [clean_name(label, "label") for class_list in class_lists for label in class_list]:
            extend_classes(run.project, labels)
    except InvalidInput as error:
        problems.append(("", f"Its list of classes is not used: {error}"))
    with lease.finishing():
        problems += [(samples[uri].name, reason) for uri, reason in run.write(changes).items()]
        row = _add_notes(run, file.pk, _describe(problems))
        if row and (class_lists or neighbours.to_json()):
            row.rank = claim.rank if class_lists else row.rank
            row.neighbours = _merge_lookups(row.neighbours, neighbours.to_json())
            row.save(update_fields=["rank", "neighbours"])


def record_contexts(run: IndexRun) -> None:
    """Note that this job has read its containers to the end. Until then, the next job would read them again."""
    read = _get_candidates(run).filter(read_by_job=run.lease.job.pk).exclude(format=AuxiliaryFile.UNPACKED)
    for file in read.iterator():
        if file.format == AuxiliaryFile.CONTAINER or _is_tar(file):
            run.project.auxiliary_files.filter(pk=file.pk).update(context=_build_context(run, file))


def _get_candidates(run: IndexRun) -> QuerySet[AuxiliaryFile]:
    return run.get_auxiliary_files().filter(uri__iregex=_CANDIDATE).exclude(format=AuxiliaryFile.LINK)


def _is_tar(file: AuxiliaryFile) -> bool:
    return file.uri.lower().endswith(".tar")


def _get_members(run: IndexRun, file: AuxiliaryFile) -> QuerySet[Asset]:
    return run.get_assets(f"{file.uri}/").filter(version_id__startswith=storage.MEMBER_PREFIX)


def _build_context(run: IndexRun, file: AuxiliaryFile) -> str:
    """Return a text that changes with the patterns, the label maps, and the other files that label its members."""
    [(labelled_elsewhere,)] = fetch_all(
        """
        SELECT count(*) FROM assets_asset AS asset
        JOIN assets_labels AS labels ON labels.asset_id = asset.id AND labels.source = %s
        JOIN indexing_companion AS other ON other.id = labels.imported_from AND other.id <> %s
        WHERE asset.project_id = %s AND asset.uri >= %s AND asset.uri < %s
        """,
        [GROUND_TRUTH, file.pk, run.project.pk, *get_uri_range(f"{file.uri}/")],
    )
    patterns = [run.lease.params["path_pattern"], run.lease.params.get("include", [])]
    return f"{jsontext.dumps(patterns).decode()} {labelled_elsewhere}{SourceSurroundings(run).summarize(file)}"


def _split_into_chunks(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    batch: list[Sample] = []
    size = 0
    for sample in samples:
        batch.append(sample)
        size += sample.weight
        if len(batch) >= _SAMPLES_PER_CHUNK or size >= _BYTES_PER_CHUNK:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _start_reading(run: IndexRun, file: AuxiliaryFile, format: str) -> None:
    run.mark_read(file, format, [])
    file.context, file.neighbours, file.name_keys, file.packed_asset_ids = "", None, None, None
    file.save(update_fields=[*run.READ_FIELDS, "fingerprint", "context", "neighbours", "name_keys", "packed_asset_ids"])


def _add_notes(run: IndexRun, file_id: int, notes: list[str], is_incomplete: bool = False) -> AuxiliaryFile | None:
    """Add to a container's problems, and return its locked row. The next run reads an incomplete one again."""
    file = run.get_auxiliary_files().select_for_update().filter(pk=file_id).first()
    if file and (notes or is_incomplete):
        problems = list(dict.fromkeys([*file.problems, *map(storable_text, notes)]))
        file.problems = problems[:MAX_NOTES_PER_FILE] + ([_MORE_PROBLEMS] if problems[MAX_NOTES_PER_FILE:] else [])
        file.read_with = "" if is_incomplete else file.read_with
        file.save(update_fields=["problems", "read_with"])
    return file


def _describe(problems: list[tuple[str, str]]) -> list[str]:
    """Return a note for each member's problem, or one for all that share it."""
    return [f"{name}: {reason}" if name else reason for name, reason in group_problems(problems)]


def _report_if_changed(run: IndexRun, file: AuxiliaryFile, fingerprint: str) -> bool:
    """End the step, and return True, unless the container is still the one that was listed.

    Otherwise the listed ranges might have given one sample's image and another's labels.
    """
    try:
        if run.storage.stat(run.get_key(file.uri)).fingerprint == fingerprint:
            return False
        note = _CHANGED
    except FILE_ERRORS as error:
        note = str(error)
    with run.lease.finishing():
        _add_notes(run, file.pk, [note], is_incomplete=True)
    return True


def _read_label_files(run: IndexRun, key: str, samples: Iterable[Sample]) -> dict[str, ReadResult]:
    """Return the content of the samples' label files, by their version ids."""
    names = {member.version_id: member.name for sample in samples for member in sample.label_files}

    def read(version_id: str) -> ReadResult:
        name = names[version_id]
        try:
            return storage.locate(run.storage, version_id).read(f"{key}/{name}", registry.get_size_limit(name))[0]
        except FILE_ERRORS as error:
            return error

    contents = map_in_threads(read, list(names), reader_thread_count([run.storage.root], 0))
    return dict(zip(names, contents, strict=True))


def _merge_lookups(*recorded: dict[str, list[str]] | None) -> dict[str, Any] | None:
    """Join what several chunks have asked of a container's neighbours."""
    known = [each for each in recorded if each]
    return {name: sorted({item for each in known for item in each[name]}) for name in known[0]} if known else None
