"""Stores each original once for a project, in media shards, and finds and reads it there.

Smaller copies lie in shards of their own, under the digests of their originals. A shard's `resize` says which it holds.
"""

import hashlib
import itertools
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, NamedTuple

from django.db import transaction

from curation.assets.probing import file_digest, map_in_threads
from curation.assets.store import open_store, write_to_store
from curation.core.sql import copy_rows, fetch_all
from curation.limits.quotas import count_unchecked_write
from scenebox import jsontext
from scenebox.errors import NotFound
from scenebox.shards.writer import END_OF_TAR, TAR_UNIT, tar_member
from streaming.models import PackFile, Shard
from streaming.resizing import Resized

MAX_SHARD_BYTES = 128 * 2**20
MAX_SHARD_SAMPLES = 20_000
_THREADS = 16
_MAX_BYTES_IN_MEMORY = 32 * 2**20
_MAX_FILES_IN_MEMORY = 5_000


class Location(NamedTuple):
    """A place in a media shard that holds the original with this digest, or its smaller copy."""

    digest: bytes
    shard: PackFile
    offset: int
    length: int
    resized: Resized | None = None

    @property
    def stored_digest(self) -> bytes:
        """Return the digest of the bytes that lie here."""
        return bytes.fromhex(self.resized.sha256) if self.resized else self.digest


class Member(NamedTuple):
    """What a shard is to hold for the original with this digest."""

    digest: bytes
    content: bytes
    resized: Resized | None = None


@dataclass(frozen=True)
class NewShard:
    """A media shard that is in the store, and may not have its rows yet."""

    file: PackFile
    members: list[tuple[bytes, int, int, Resized | None]]
    """Each member has a digest, an offset, a length, and its facts if it is a smaller copy."""

    @transaction.atomic
    def save(self) -> list[Location]:
        """Give the shard its rows, and return its members."""
        shard = save_file(self.file)
        # The row is locked because another worker may be saving the same bytes.
        shard = PackFile.objects.select_for_update(no_key=True).get(pk=shard.pk)
        shard.members.all().delete()
        rows = (
            (shard.pk, *place, resized and jsontext.dumps(resized._asdict()).decode())
            for *place, resized in self.members
        )
        copy_rows('streaming_packedmedia (shard_id, digest, "offset", length, resized)', rows)
        return [Location(digest, shard, offset, length, resized) for digest, offset, length, resized in self.members]


def store_file(project_id: int, kind: str, suffix: str, content: IO[bytes], replaces: bool = False) -> PackFile:
    """Write a file into the store under the name that its bytes give it, and return its unsaved row.

    Call this and save the row inside `holding_reservations`. One that `replaces` a larger file is not held to the
    quota, or a full project could free nothing.
    """
    size = content.seek(0, 2)
    content.seek(0)
    file = PackFile(project_id=project_id, kind=kind, name=f"{file_digest(content)}.{suffix}", size=size)
    if replaces:
        content.seek(0)
        open_store().write(file.key, content)
        count_unchecked_write(project_id)
    else:
        write_to_store(project_id, file.key, content)
    return file


def save_file(file: PackFile) -> PackFile:
    """Return the row of the file with these bytes, which is `file` itself unless there was one already."""
    defaults = {name: getattr(file, name) for name in ("kind", "size", "resize", "recipe", "details")}
    return PackFile.objects.get_or_create(project_id=file.project_id, name=file.name, defaults=defaults)[0]


def find_stored(files: Iterable[PackFile | Shard]) -> set[str]:
    """Return the names of those files that the store has, at the right size."""
    store, unique = open_store(), list({file.name: file for file in files}.values())

    def is_stored(file: PackFile | Shard) -> bool:
        try:
            return store.stat(file.key).size == file.size
        except NotFound:
            return False

    return {file.name for file in itertools.compress(unique, map_in_threads(is_stored, unique, _THREADS))}


def write_shard(
    project_id: int, kind: str, members: Iterable[Member], resize: str = "", replaces: bool = False
) -> NewShard | None:
    """Write each digest's media into one tar in the store. Return None if there are none."""
    places = []
    # With the setting in its members' names, a shard never has the bytes, and so the name, of one with another setting.
    suffix = f".{resize.replace(' ', '')}" if resize else ""
    with tempfile.TemporaryFile() as file:
        for digest, media, resized in members:
            places.append((digest, file.tell() + TAR_UNIT, len(media), resized))
            file.write(tar_member(digest.hex() + suffix, media))
        if not places:
            return None
        file.write(END_OF_TAR)
        shard = store_file(project_id, kind, "tar", file, replaces)
    shard.resize = resize
    return NewShard(shard, places)


def cut_by_size(sizes: Iterable[int], max_bytes: int, max_count: int) -> Iterator[slice]:
    """Cut a list into stretches that stay within both limits, unless one item is larger."""
    start = stop = total = 0
    for size in sizes:
        if stop > start and (total + size > max_bytes or stop - start == max_count):
            yield slice(start, stop)
            start, total = stop, 0
        stop += 1
        total += size
    if stop > start:
        yield slice(start, stop)


def cut_into_shards(sizes: Iterable[int]) -> Iterator[slice]:
    return cut_by_size((size + 2 * TAR_UNIT for size in sizes), MAX_SHARD_BYTES, MAX_SHARD_SAMPLES)


def cut_into_reads(sizes: Iterable[int]) -> Iterator[slice]:
    """Cut a list of files into stretches that may be held in memory."""
    return cut_by_size(sizes, _MAX_BYTES_IN_MEMORY, _MAX_FILES_IN_MEMORY)


def list_locations(project_id: int, digests: Collection[bytes], resize: str = "") -> list[Location]:
    """Return every place that the database has for these originals, or for their copies, the oldest shard first."""
    rows = fetch_all(
        """
        SELECT digest, shard_id, "offset", length, resized::text FROM streaming_packedmedia
        WHERE digest = ANY(%s::bytea[]) ORDER BY shard_id
        """,
        [list(set(digests))],
    )
    shards = PackFile.objects.filter(project=project_id, resize=resize).in_bulk({row[1] for row in rows})
    return [
        Location(digest, shards[pk], offset, length, resized and Resized(**jsontext.loads(resized)))
        for digest, pk, offset, length, resized in rows
        if pk in shards
    ]


def list_members(shard: PackFile) -> list[Location]:
    """Return all the places in a shard, in their order."""
    return [
        Location(bytes(row.digest), shard, row.offset, row.length, Resized(**row.resized) if row.resized else None)
        for row in shard.members.order_by("offset")
    ]


def find_locations(project_id: int, digests: Collection[bytes], resize: str = "") -> list[Location]:
    """Do as `list_locations` does, but leave out the shards that the store has lost."""
    locations = list_locations(project_id, digests, resize)
    stored = find_stored({location.shard for location in locations})
    return [location for location in locations if location.shard.name in stored]


def read_locations(locations: Sequence[Location]) -> dict[Location, bytes]:
    """Read these places, and return the bytes of those that match their digests."""
    by_shard = defaultdict(list)
    for location in sorted(set(locations), key=lambda location: location.offset):
        by_shard[location.shard.key].append(location)
    store, found = open_store(), {}

    def read_shard(key: str) -> None:
        with suppress(NotFound), store.open(key) as file:
            for location in by_shard[key]:
                file.seek(location.offset)
                data = file.read(location.length)
                if hashlib.sha256(data).digest() == location.stored_digest:
                    found[location] = data

    map_in_threads(read_shard, list(by_shard), _THREADS)
    return found


def read_packed(locations: Iterable[Location]) -> dict[bytes, bytes]:
    """Return the media for each digest, from the first of its places that is sound. All must fit in memory."""
    found: dict[bytes, bytes] = {}
    untried = list(locations)
    while untried:
        first = set({location.digest: location for location in reversed(untried)}.values())
        found |= {location.digest: data for location, data in read_locations(list(first)).items()}
        untried = [location for location in untried if location.digest not in found and location not in first]
    return found


def find_damaged(locations: Sequence[Location]) -> Iterator[Location]:
    """Read every byte of these places, and yield those that do not match their digests."""
    locations = sorted(locations, key=lambda location: (location.shard.pk, location.offset))
    for batch in cut_into_reads(location.length for location in locations):
        sound = read_locations(locations[batch])
        yield from (location for location in locations[batch] if location not in sound)


def copy_members(project_id: int, kind: str, members: Sequence[Location], replaces: bool = False) -> NewShard | None:
    """Write those of these packed media that are sound into a new shard. All must be originals, or of one size."""

    def read() -> Iterator[Member]:
        for batch in cut_into_reads(member.length for member in members):
            found = read_locations(members[batch])
            yield from (Member(each.digest, found[each], each.resized) for each in members[batch] if each in found)

    return write_shard(project_id, kind, read(), members[0].shard.resize, replaces) if members else None


def withdraw_plans(shard: PackFile) -> None:
    """Have every plan that reads this shard made again. It keeps its other files. Call this with the store's lock."""
    shard.plans.update(evicted=True)
    part_plans = PackFile.objects.filter(project=shard.project_id, kind=PackFile.Kind.PLAN)
    part_plans.filter(details__files__contains=[shard.name]).update(recipe="")
