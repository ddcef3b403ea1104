"""Lists the samples of a tar file. As in WebDataset, members whose names agree up to the first dot are one sample."""

import itertools
import os
import posixpath
import re
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO

from curation.assets.probing import FILE_ERRORS
from curation.formats.images import describe_placeholder
from curation.formats.readers import registry
from curation.indexing.containers.samples import CLASS_SUFFIXES, LabelFile, Sample, build_version_id, clean_member_name
from curation.indexing.folders import get_folder, iter_parent_folders
from curation.storage import Member, Storage
from curation.storage.base import is_hidden
from scenebox.errors import InvalidInput, name_some

MAX_MEMBERS = 2_000_000
_HEADERS_INSPECTED = 20_000
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"PK\x03\x04")
_MASK_PART = re.compile(r"\.(?:mask|seg|segmentation|annotation|label|gt|semantic)s?\.png$", re.IGNORECASE)
_UNRELATED = "Members that are no media, or are labels but not named like their media, are not read"
_REPEATED = "Samples whose name occurs twice are left out, since their labels cannot be told apart"
_UNUSABLE = "Links, sparse files and names that are no safe path are not read"
_TAR_ERRORS = (tarfile.TarError, ValueError, OverflowError, RecursionError)


class Tar:
    """A tar file, of which only the headers are read. `is_asset` tells by a member's name whether it is wanted."""

    def __init__(self, file: IO[bytes], is_asset: Callable[[str], bool]) -> None:
        self._file, self._is_asset = file, is_asset

    def lies_unpacked(self, source: Storage, key: str) -> bool:
        """Return whether its first media is also a file beside it, or in a folder of its name, as after unpacking."""
        self._file.seek(0)
        with suppress(*_TAR_ERRORS):
            for info, _ in itertools.islice(_read_headers(self._file), _HEADERS_INSPECTED):
                name = clean_member_name(info.name)
                if name and info.isreg() and self._is_asset(name) and not any(map(is_hidden, name.split("/"))):
                    folders = (get_folder(key), key.rpartition(".")[0] + "/")
                    return any(_has_file(source, folder + name, info.size) for folder in folders)
        return False

    def list_samples(self, object_version: str, notes: list[str]) -> Iterator[Sample]:
        """Yield a sample for each asset. A sample's members need not lie together.

        Raises:
            InvalidInput: The file is no plain tar, or is past a limit.
        """
        groups: dict[str, dict[str, Member]] = defaultdict(dict)
        left_out: dict[str, list[str]] = defaultdict(list)
        paths, repeated = set(), set()
        for name, member in _list_members(self._file, left_out, notes):
            if name in paths:
                repeated.add(_get_sample_key(name))
            groups[_get_sample_key(name)][name] = member
            paths.update([name, *iter_parent_folders(name)])
        for key, group in groups.items():
            if key in repeated:
                left_out[_REPEATED] += group
                continue
            version_ids = {name: build_version_id(member, name, object_version) for name, member in group.items()}
            media = [name for name in group if self._is_asset(name) and not _is_mask(name, group, paths)]
            others = {name: version_ids[name] for name in group.keys() - media}
            label_files = _assign_label_files(key, media, others, left_out[_UNRELATED])
            for name in media:
                files = [
                    each._replace(is_shared=len(media) > 1 and stem not in (name, name.rpartition(".")[0]))
                    for stem in _get_stems(key, name)
                    for each in label_files.get(stem, [])
                ]
                yield Sample(name, version_ids[name], group[name].size, files)
        notes += [f"{reason}: {name_some(names, most=3)}." for reason, names in left_out.items() if names]


def _has_file(source: Storage, key: str, size: int) -> bool:
    try:
        return source.stat(key).size == size
    except FILE_ERRORS:
        return False


def _is_mask(name: str, sample: dict[str, Member], paths: set[str]) -> bool:
    return (len(sample) > 1 and bool(_MASK_PART.search(name))) or registry.is_claimed_media(name, paths.__contains__)


def _get_sample_key(name: str) -> str:
    folder, base = posixpath.split(name)
    return posixpath.join(folder, base.partition(".")[0])


def _get_stems(key: str, name: str) -> list[str]:
    """Return what the label files of `a.left.jpg` may be called, without their suffix."""
    return list(dict.fromkeys([key, name.rpartition(".")[0], name]))


def _assign_label_files(
    key: str, media: list[str], others: dict[str, str], unrelated: list[str]
) -> dict[str, list[LabelFile]]:
    """Return one sample's label files by the stem of the media that they describe."""
    stems = {stem for name in media for stem in _get_stems(key, name)}
    # Beside `a.jpg`, `a.meta.json` is a part of its sample. Beside `a.1.jpg`, `a.2.txt` is about another image.
    has_plain_name = any(name.rpartition(".")[0] == key for name in media)
    label_files: dict[str, list[LabelFile]] = defaultdict(list)
    for name, version_id in sorted(others.items()):
        stem, suffix = posixpath.splitext(name)
        field = stem[len(key) + 1 :]
        is_readable = suffix.lower() in (*CLASS_SUFFIXES, *registry.get_single_asset_suffixes())
        kind = f"{suffix} file"
        if is_readable and stem in stems:
            label_files[stem].append(LabelFile(name, version_id, kind))
        elif is_readable and _MASK_PART.search(name) and stem.rpartition(".")[0] in stems:
            label_files[stem.rpartition(".")[0]].append(LabelFile(name, version_id, f"mask .{field}{suffix}"))
        elif is_readable and has_plain_name and field.isidentifier():
            label_files[key].append(LabelFile(name, version_id, f".{field}{kind}", field))
        else:
            unrelated.append(name)
    return label_files


def _list_members(file: IO[bytes], left_out: dict[str, list[str]], notes: list[str]) -> list[tuple[str, Member]]:
    """Return the name and place of each regular file, also of tars that were joined end to end."""
    size = file.seek(0, os.SEEK_END)
    members: list[tuple[str, Member]] = []
    position = 0
    try:
        while position < size:
            file.seek(position)
            for info, end in _read_headers(file):
                if info.size < 0:
                    raise tarfile.ReadError
                position = end
                if len(members) >= MAX_MEMBERS:
                    raise InvalidInput(f"A tar file may have at most {MAX_MEMBERS:,} members. Split it up.")
                name = clean_member_name(info.name)
                if info.isdir() or any(map(is_hidden, info.name.split("/"))):
                    continue
                if name and info.isreg() and not info.issparse():
                    members.append((name, Member(info.offset_data, info.size, info.size)))
                else:
                    left_out[_UNUSABLE].append(info.name[:200])
            # tarfile takes a broken or absent header for the end, which only a block of zeros marks.
            file.seek(position)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError
            position = _skip_zeros(file)
    except InvalidInput:
        raise
    except _TAR_ERRORS:
        if not members:
            raise InvalidInput(_describe_unreadable(file)) from None
        last = _get_sample_key(members[-1][0])
        notes.append(f"It is cut off or damaged at the sample {last}, which is left out with all that follow.")
        return [(name, member) for name, member in members if _get_sample_key(name) != last]
    if not size:
        raise InvalidInput(_describe_unreadable(file))
    return members


def _read_headers(file: IO[bytes]) -> Iterator[tuple[tarfile.TarInfo, int]]:
    """Yield each header from the file's position on, and where its member ends."""
    with tarfile.open(fileobj=file, mode="r:") as tar:
        while info := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]
            yield info, tar.offset


def _skip_zeros(file: IO[bytes]) -> int:
    """Return the start of the first block from here on that is not empty, or else the end of the file."""
    while block := file.read(2**16):
        if rest := block.lstrip(b"\0"):
            return (file.tell() - len(rest)) // tarfile.BLOCKSIZE * tarfile.BLOCKSIZE
    return file.tell()


def _describe_unreadable(file: IO[bytes]) -> str:
    file.seek(0)
    start = file.read(200)
    if start.startswith(_COMPRESSED):
        return "It is compressed, so its members cannot be read where they lie. Decompress it to a plain tar file."
    return describe_placeholder(start) or "It is not a tar file, or is cut off before its first member."
