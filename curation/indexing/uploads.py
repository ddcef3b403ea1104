"""Stores and opens what users send from their own machines: one file, or a ZIP archive of a folder."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from django.db import transaction

from curation.accounts import audit
from curation.accounts.models import Project
from curation.assets.models import TemporaryFile
from curation.assets.store import build_temporary_file, open_store, write_to_store
from curation.formats.readers.registry import get_size_limit, get_suffixes, is_claimed_media
from curation.formats.values import storable_text
from curation.storage.base import check_size_limit, is_hidden
from scenebox.constants import MASK_SUFFIXES, MAX_UPLOAD_BYTES
from scenebox.errors import InvalidInput, NotFound, SceneBoxError

MAX_UNPACKED_BYTES = 8 * 2**30


def save_upload(project: Project, name: str, stream: IO[bytes] | None, length: int) -> TemporaryFile:
    """Keep the upload as a temporary file in the store, once all its `length` bytes have arrived."""
    check_size_limit(length, MAX_UPLOAD_BYTES)
    with tempfile.TemporaryFile() as file:
        if stream is not None:
            shutil.copyfileobj(stream, file, 2**20)
        if not length or file.tell() != length:
            raise InvalidInput("The file is empty, or did not arrive whole. Send it with a Content-Length.")
        upload = build_temporary_file(project, storable_text(name).replace("\\", "/"))
        write_to_store(project.pk, upload.key, file)
    try:
        with transaction.atomic():
            upload.save()
            audit.record(project, "uploaded {}", upload)
    except Exception:
        with suppress(SceneBoxError):  # The weekly clean-up finds a file that is left.
            open_store().delete(upload.key)
        raise
    return upload


def find_upload(project: Project, upload_id: str) -> TemporaryFile:
    if upload := project.temporary_files.filter(pk=upload_id).first():
        return upload
    raise NotFound("The upload is unknown, or has expired. Send the file again.")


class Upload:
    """Gives access to the files of an upload.

    `paths` are those on the user's machine, because they tell which files lie beside which.
    """

    def __init__(self, name: str, file: IO[bytes], unpack: bool, only_masks: bool = False) -> None:
        self._file, self._only_masks = file, only_masks
        self._archive: zipfile.ZipFile | None = None
        self.name = name
        self._members: dict[str, zipfile.ZipInfo] = {}
        self.paths = [name]
        self._prefix_length = len(name.rpartition("/")[0].rpartition("/")[0])
        if unpack and name.lower().endswith(".zip"):
            self.name = name[:-4]
            self._prefix_length = len(self.name.rpartition("/")[0])
            self._open_archive()

    def shorten(self, path: str) -> str:
        """Return the path from the uploaded folder on, so that the folders around that suggest no split."""
        return path[self._prefix_length :].lstrip("/")

    def read(self, path: str) -> bytes:
        if self._archive is None:
            check_size_limit(self._file.seek(0, 2), get_size_limit(path))
            self._file.seek(0)
            return self._file.read()
        check_size_limit(self._members[path].file_size, get_size_limit(path))
        try:
            with self._archive.open(self._members[path]) as member:
                return member.read(self._members[path].file_size + 1)
        except (zipfile.BadZipFile, zlib.error, RuntimeError, OSError, EOFError) as error:
            raise InvalidInput(f"It cannot be unpacked: {error}") from None

    def _select_masks(self, names: Iterable[str]) -> set[str]:
        """Return the pictures that lie where masks do, though their images need not be there.

        If there are none and the user has asked for masks, all pictures count.
        """
        pictures = {name for name in names if name.lower().endswith(MASK_SUFFIXES)}
        masks = {name for name in pictures if is_claimed_media(self.shorten(f"{self.name}/{name}"), lambda _: True)}
        return pictures if self._only_masks and not masks else masks

    def _open_archive(self) -> None:
        try:
            self._archive = zipfile.ZipFile(self._file)
        except (zipfile.BadZipFile, UnicodeDecodeError, NotImplementedError) as error:
            raise InvalidInput(f"The archive cannot be read: {error}") from None
        members = {storable_text(member.filename).replace("\\", "/"): member for member in self._archive.infolist()}
        masks = self._select_masks(members)
        for name, member in members.items():
            if (name.lower().endswith(get_suffixes()) or name in masks) and not any(map(is_hidden, name.split("/"))):
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise InvalidInput("The archive must be compressed with Deflate, as most programs do it.")
                self._members[f"{self.name}/{name}"] = member
        if sum(member.file_size for member in self._members.values()) > MAX_UNPACKED_BYTES:
            raise InvalidInput(f"The archive's label files may unpack to at most {MAX_UNPACKED_BYTES:,} bytes.")
        self.paths = sorted(self._members)


@contextmanager
def open_upload(project: Project, upload_id: str, unpack: bool, only_masks: bool = False) -> Iterator[Upload]:
    """Open a stored upload. With `unpack`, a ZIP archive counts as the folder that it holds."""
    upload = find_upload(project, upload_id)
    with open_store().fetch(upload.key)[0] as file:
        yield Upload(upload.name, file, unpack, only_masks)
