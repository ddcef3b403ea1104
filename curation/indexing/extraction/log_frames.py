"""The step that extracts the images and clouds of one recording, which is one robot log or the files of a split one.

A first pass notes every message's times, and all transforms and calibrations. The frames follow from those alone, so a
job that resumes finds the same ones. A second pass stores the messages that were chosen.
"""

import copy
import functools
import hashlib
import io
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

from django.db import transaction

from curation.assets.changes import AssetChange
from curation.assets.models import Asset
from curation.assets.probing import FILE_ERRORS, file_digest
from curation.assets.sources import locate_original
from curation.core.batching import in_weighed_batches
from curation.core.formatting import format_count
from curation.core.sql import fetch_all, id_array
from curation.formats import logs, media
from curation.formats.annotations import without_ids
from curation.formats.jpeg import read_jpeg_info
from curation.indexing.extraction.geometry import Geometry
from curation.indexing.extraction.sequences import ExtractedSequence, Fields, get_folder_key, open_sequence
from curation.indexing.extraction.series import StoredMessage, open_database
from curation.indexing.extraction.survey import MEDIA_KINDS, Faults, Survey, make_key, number_messages
from curation.indexing.extraction.synchronizing import choose_reference, synchronize
from curation.jobs.lease import Lease, job_step
from curation.limits.quotas import reserving_space
from curation.storage import Entry, Storage
from scenebox import jsontext
from scenebox.errors import InvalidInput, name_some
from scenebox.geometry import Annotation

_MESSAGES_PER_WRITE = 256
_BYTES_PER_WRITE = 32 * 2**20
_THREADS = 8


class _Chosen(NamedTuple):
    """A message that is to become an asset."""

    part: int
    position: int
    """How many of the requested messages have been read up to here, through all parts."""
    key_without_suffix: str
    message: logs.Message
    stored: StoredMessage


class _File(NamedTuple):
    key: str
    data: bytes | memoryview
    facts: Fields


@job_step("extract_log")
def extract_log(lease: Lease) -> None:
    found = Asset.including_trash.filter(project=lease.project).select_related("source").in_bulk(lease.payload["parts"])
    parts = [found[pk] for pk in lease.payload["parts"] if pk in found]
    if parts:
        name = logs.get_recording_name([part.properties for part in parts])
        with (
            open_sequence(lease, parts, name) as sequence,
            closing(open_database()) as database,
            closing(_Recording(lease, parts)) as recording,
        ):
            try:
                _extract(lease, recording, Survey(database), sequence)
            except _UnreadablePart as error:
                lease.problem(*error.args)
    lease.progress(done=lease.payload["total"] - lease.payload["next"])


def spawn_logs(lease: Lease, ids: list[int]) -> None:
    """Spawn a chunk for each recording that has one of these logs as a part."""
    if not ids:
        return
    # Parts in the trash count too, so that deleting one leaves the steps of the others as they are.
    statement = """
        SELECT (((metadata -> 'asset') - 'topics' - 'damage' - 'dropped') || jsonb_build_object('total', (
            SELECT coalesce(sum((topic -> 'count')::bigint), 0)
            FROM jsonb_array_elements(metadata #> '{asset,topics}') AS topic
            WHERE topic ->> 'kind' = ANY(%s) AND (%s OR topic ->> 'name' = ANY(%s::text[]))
        )))::text FROM assets_asset
        WHERE project_id = %s AND metadata #>> '{asset,type}' = 'log'
            AND (NOT metadata -> 'asset' ? 'missing' OR id = ANY(%s::bigint[]))
    """
    topics = lease.params.get("topics") or []
    rows = fetch_all(statement, [list(MEDIA_KINDS), not topics, topics, lease.project.pk, id_array(ids)])
    wanted, payloads = set(ids), []
    for parts in logs.group_parts([jsontext.loads(facts) for (facts,) in rows]):
        if chosen := {int(part["id"]): part["total"] for part in parts if int(part["id"]) in wanted}:
            part_ids, total = [int(part["id"]) for part in parts], sum(chosen.values())
            payloads.append({"parts": part_ids, "chosen": list(chosen), "next": 0, "total": total})
            lease.progress(total=total)
    lease.spawn(extract_log, payloads)


class _UnreadablePart(Exception):
    """Its arguments are a file's path and the reason. Without that file, the others' steps would be wrong."""


class _Recording:
    """Reads a recording's files, of which one is open at a time, since that may be a copy from a bucket."""

    def __init__(self, lease: Lease, parts: list[Asset]) -> None:
        self._lease, self.parts = lease, parts
        self._files = ExitStack()
        self._open: tuple[int, logs.Log] | None = None
        self.damage: dict[str, list[str]] = {}

    def read(self, index: int, topics: Sequence[str]) -> Iterator[logs.Message]:
        part = self.parts[index]
        try:
            if self._open is None or self._open[0] != index:
                self.close()
                self._open = index, self._open_log(part)
            log = self._open[1]
            for message in log.read(topics):
                self._lease.check()
                yield message
        except FILE_ERRORS as error:
            raise _UnreadablePart(part.properties["path"], str(error)) from None
        self.damage.setdefault(part.properties["path"], list(log.problems))

    def _open_log(self, part: Asset) -> logs.Log:
        part_storage, key = locate_original(part)
        file, entry = part_storage.fetch(key, media.MAX_BYTES["log"])
        self._files.enter_context(file)
        digest = part.properties.get("sha256")
        if digest is None or (entry.fingerprint != part.fingerprint and file_digest(file) != digest):
            raise InvalidInput("The log has not been read yet, or has changed since. Index its source.")
        return self._files.enter_context(logs.open_log(file))

    def close(self) -> None:
        self._open = None
        self._files.close()


def _extract(lease: Lease, recording: _Recording, survey: Survey, sequence: ExtractedSequence) -> None:
    topics = _merge_topics(recording.parts)
    for index in range(len(recording.parts)):
        survey.add_part(index, recording.read(index, [name for name, topic in topics.items() if topic["readable"]]))
    available = sorted(survey.sensors)
    notes: list[str] = []
    if sequence.only_numbers:
        requested, options = [], sequence.earlier
    else:
        params = dict.fromkeys(["topics", "reference", "tolerance"]) | lease.params
        notes = _describe_topics(params, topics, available, survey)
        requested = [topic for topic in available if topic in (params["topics"] or available)]
        options = _choose_options(params, survey, available, requested, sequence.earlier) if requested else {}
    if options.get("reference") in available:
        tolerances = {topic: seconds for topic, seconds in options["tolerances"].items() if topic in available}
        extraction = _Extraction(lease, recording, survey, sequence, options | {"tolerances": tolerances})
        sequence.begin(options)
        extraction.store(requested)
        sequence.finish(extraction.describe_asset)
        notes += extraction.describe_problems()
    if not sequence.only_numbers:
        lease.add_problems((path, reason) for path, reasons in recording.damage.items() for reason in reasons)
        lease.add_problems(
            (recording.parts[0].properties["path"], each) for each in [*notes, *survey.faults.describe()]
        )


def _merge_topics(parts: list[Asset]) -> dict[str, Fields]:
    """Return the topics of all parts by name. One counts as readable if it is so anywhere."""
    topics: dict[str, Fields] = {}
    for topic in (topic for part in parts for topic in part.properties.get("topics", [])):
        known = topics.get(topic["name"], {"count": 0, "readable": False})
        topics[topic["name"]] = (known if known["readable"] else topic) | {"count": known["count"] + topic["count"]}
    return topics


def _choose_options(params: Fields, survey: Survey, available: list[str], topics: list[str], earlier: Fields) -> Fields:
    """Return what decides the frames. Topics that were extracted before stay in them, and so does their reference."""
    reference = params["reference"] or earlier.get("reference")
    if not params["reference"] and reference not in available:
        reference = choose_reference(survey, topics)
    tolerances = earlier.get("tolerances", {}) | dict.fromkeys(topics, params["tolerance"])
    return {"fps": params["fps"], "format": params["format"], "reference": reference, "tolerances": tolerances}


def _describe_topics(params: Fields, topics: dict[str, Fields], available: list[str], survey: Survey) -> list[str]:
    """Return a sentence for each topic that was asked for and gives nothing."""
    named = dict.fromkeys([*(params["topics"] or []), *filter(None, [params["reference"]])])
    unreadable = [topic for topic in topics.values() if not topic["readable"]]
    notes = [
        f"{topic['name']} cannot be read. {topic['reason']}"
        for topic in unreadable
        if topic["name"] in named or ("kind" in topic and not (params["topics"] and topic["kind"] in MEDIA_KINDS))
    ]
    others = [f"{topic['name']} ({topic['type'] or 'no type'})" for topic in unreadable if "kind" not in topic]
    if others and not params["topics"]:
        notes.append(f"These topics cannot be read, because their types are not known: {name_some(others, most=30)}.")
    if not available:
        return [_describe_log_without_media(topics, survey), *notes]
    for name in sorted(named.keys() - available):
        consequence = ", so nothing is extracted" if name == params["reference"] else ""
        notes.append(f"It has no images or clouds in {name!r}{consequence}. These have some: {name_some(available)}.")
    return notes


def _describe_log_without_media(topics: dict[str, Fields], survey: Survey) -> str:
    if not topics:
        return "It has no messages."
    listed = name_some([f"{name} ({topic['count']:,})" for name, topic in topics.items()])
    sentences = [f"It has no images or point clouds that can be read. Its topics, with their messages: {listed}."]
    for name, fixes in sorted(survey.fixes.items())[:1]:
        latitude, longitude, _ = fixes.first_value
        positions = format_count(fixes.count, "position")
        sentences.append(f"{name} has {positions}, the first at {latitude:.6f}, {longitude:.6f}.")
    return " ".join(sentences)


class _Extraction:
    """Knows a recording's frames, and stores their messages."""

    def __init__(
        self, lease: Lease, recording: _Recording, survey: Survey, sequence: ExtractedSequence, options: Fields
    ) -> None:
        self._lease, self._recording, self._survey, self._sequence = lease, recording, survey, sequence
        self._format = options["format"]
        self._frames = synchronize(survey, options["reference"], options["fps"], options["tolerances"])
        self._topics = {_get_topic_folder(topic): topic for topic in survey.sensors}
        self._extracted_topics = options["tolerances"].keys()
        self._folders = [get_folder_key(part) for part in recording.parts]
        self._labels = list(map(_fetch_classifications, recording.parts))
        self._geometry = Geometry(survey)
        self._faults = Faults(copy.deepcopy(lease.payload.get("faults")))

    def describe_problems(self) -> list[str]:
        return [*self._frames.notes, *self._geometry.notes, *self._faults.describe()]

    def describe_asset(self, properties: Fields) -> Fields | None:
        """Return the fields that an asset of this or an earlier extraction should have."""
        folder, topic_folder, name = properties["path"].split("/")
        if folder not in self._folders or (topic := self._topics.get(topic_folder)) is None:
            return None
        number = int(name.rpartition("_")[2].partition(".")[0])
        message = self._survey.sensors[topic].get_message(make_key(self._folders.index(folder), number))
        if message is None or message.log_time != properties["log_time"]:
            return None
        return self._describe_message(topic, message, properties, [])

    def _describe_message(self, topic: str, message: StoredMessage, facts: Fields, notes: list[str]) -> Fields:
        is_in_frame = topic in self._extracted_topics and topic not in self._frames.unmatched
        return {
            "sensor": topic,
            "step": message.step if is_in_frame else None,
            "time_offset": message.time_offset if is_in_frame else None,
            "timestamp": getattr(message, self._frames.clock),
            "header_time": message.header_time,
            "log_time": message.log_time,
            **self._geometry.describe(topic, message, facts, notes),
        }

    def store(self, topics: list[str]) -> None:
        batches = in_weighed_batches(
            self._read_chosen(topics), _MESSAGES_PER_WRITE, lambda each: len(each.message.data), _BYTES_PER_WRITE
        )
        # Each batch is committed only once the next has begun, so the disk and the database work at the same time.
        with ThreadPoolExecutor(_THREADS) as pool, ThreadPoolExecutor(1) as writer:
            previous = ExitStack()
            try:
                for batch in batches:
                    current = ExitStack()
                    current.enter_context(self._storing(batch, pool, writer))
                    try:
                        previous.close()
                    except BaseException:
                        with current:
                            raise
                    previous = current
            finally:
                previous.close()  # If the quota refuses a batch, the one before it is still kept.

    @contextmanager
    def _storing(self, batch: list[_Chosen], pool: ThreadPoolExecutor, writer: ThreadPoolExecutor) -> Iterator[None]:
        """Write a batch's files during the block, and its assets after it, unless it raises."""
        lease = self._lease
        existing = self._sequence.find_existing([each.key_without_suffix for each in batch])
        files = self._encode_all([each for each in batch if each.key_without_suffix not in existing], pool)
        # Frames count for the quota by their rows, so the reservation lasts until those are committed.
        with reserving_space(lease.project.pk, sum(len(file.data) for _, file in files)):
            stored = writer.submit(_store_files, self._sequence.storage, [file for _, file in files], pool)
            changes = list(itertools.starmap(self._build_change, files))
            checkpoint = {"next": batch[-1].position, "faults": copy.deepcopy(self._faults.counts)}
            batch.clear()  # Each file's memory is then freed as soon as it is written.
            files.clear()
            yield
            for change, (digest, entry) in zip(changes, stored.result(), strict=True):
                change.properties["sha256"] = digest
                change.fingerprint, change.version_id = entry.fingerprint, entry.version_id
            self._write(changes, list(existing.values()), checkpoint)

    def _read_chosen(self, topics: list[str]) -> Iterator[_Chosen]:
        position, done = 0, self._lease.payload["next"]
        for index, part in enumerate(self._recording.parts):
            if not topics or part.pk not in self._lease.payload["chosen"]:
                continue
            for number, message in number_messages(self._recording.read(index, topics)):
                position += 1
                topic = message.topic.name
                stored = self._survey.sensors[topic].get_message(make_key(index, number))
                if position > done and stored and stored.step is not None:
                    name = f"{part.pk}_{_get_topic_folder(topic).rpartition('-')[0]}_{number:06}."
                    key = f"{self._folders[index]}/{_get_topic_folder(topic)}/{name}"
                    yield _Chosen(index, position, key, _detach(message), stored)

    def _encode_all(self, chosen: list[_Chosen], pool: ThreadPoolExecutor) -> list[tuple[_Chosen, _File]]:
        pending: list[tuple[_Chosen, Callable[[], _File]]] = []
        for each in chosen:
            with self._leaving_out(each):
                content = each.message.decode()
                assert isinstance(content, logs.Picture | logs.Cloud)
                encode = functools.partial(self._encode, each, content)
                # A JPEG is only checked, which takes less time than handing it to a thread.
                is_quick = isinstance(content, logs.Picture) and content.jpeg is not None
                pending.append((each, encode if is_quick else pool.submit(encode).result))
        files = []
        for each, get_file in pending:
            with self._leaving_out(each):
                files.append((each, get_file()))
        return files

    @contextmanager
    def _leaving_out(self, chosen: _Chosen) -> Iterator[None]:
        try:
            yield
        except InvalidInput as error:
            self._faults.add(chosen.message.topic.name, f"Left out. {error}")

    def _encode(self, chosen: _Chosen, content: logs.Picture | logs.Cloud) -> _File:
        jpeg = content.jpeg if isinstance(content, logs.Picture) else None
        data, suffix = content.to_file(self._format) if jpeg is None else (jpeg, "jpg")
        key = chosen.key_without_suffix + suffix
        facts = read_jpeg_info(memoryview(data)) if suffix == "jpg" else media.read_media_info(key, io.BytesIO(data))
        return _File(key, data, facts | {"bytes": len(data)})

    def _build_change(self, chosen: _Chosen, file: _File) -> AssetChange:
        part, topic = self._recording.parts[chosen.part], chosen.message.topic.name
        notes: list[str] = []
        fields = self._describe_message(topic, chosen.stored, file.facts, notes)
        for note in notes:
            self._faults.add(topic, note)
        properties = {"missing": None, "log": str(part.pk)} | file.facts | fields
        change = self._sequence.build_change(part, file.key, properties)
        change.labels = self._labels[chosen.part]
        return change

    def _write(self, changes: list[AssetChange], existing_ids: list[int], checkpoint: Fields) -> None:
        lease = self._lease
        with transaction.atomic():
            self._sequence.write(changes, existing_ids)
            lease.progress(done=checkpoint["next"] - lease.payload["next"])
            lease.payload |= checkpoint
            lease.checkpoint(lease.payload)


def _store_files(folder: Storage, files: list[_File], pool: ThreadPoolExecutor) -> list[tuple[str, Entry]]:
    """Return each file's digest and entry, once all are durable. This empties the list."""
    with folder.writing_many() as write:
        results = pool.map(lambda file: (hashlib.sha256(file.data).hexdigest(), write(file.key, file.data)), files)
        files.clear()
        return list(results)


def _detach(message: logs.Message) -> logs.Message:
    """Return a message that does not keep a much larger chunk in memory."""
    if memoryview(message.data.obj).nbytes <= 4 * len(message.data):
        return message
    return logs.Message(message.topic, message.log_time, memoryview(bytes(message.data)))


def _fetch_classifications(log: Asset) -> dict[str, list[Annotation]]:
    """Return the labels of the whole log by label source, which hold for each of its frames too."""
    by_source = {
        row.source: [each for each in without_ids(row.annotations) if each["type"] == "classification"]
        for row in log.labels.all()
    }
    return {source: annotations for source, annotations in by_source.items() if annotations}


@functools.lru_cache(1_000)
def _get_topic_folder(topic: str) -> str:
    """Return a name that is safe in any store. Its hash keeps `/a/b` and `/a_b` apart."""
    words = "_".join(re.findall("[A-Za-z0-9]+", topic))[-100:] or "topic"
    return f"{words}-{hashlib.sha256(topic.encode()).hexdigest()[:8]}"
