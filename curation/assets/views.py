"""Serves the files that no bucket can, to whoever holds a signed URL, with Range support."""

import os
import re
from contextlib import suppress
from typing import IO

from django.contrib.auth.decorators import login_not_required
from django.http import FileResponse, HttpRequest, HttpResponse, HttpResponseRedirect
from django.http.response import HttpResponseBase
from django.views.decorators.http import require_safe

from curation import storage
from curation.assets.models import Asset
from curation.assets.previews import open_original
from curation.assets.signed_urls import read_grant
from curation.assets.sources import locate_original
from curation.assets.store import open_store
from curation.formats.media import CONTENT_TYPES
from scenebox.errors import NotFound

_REDIRECT_SECONDS = 600
_ONE_RANGE = re.compile(r"bytes=(?:(\d{1,18})-(\d{0,18})|-(\d{1,18}))")


@login_not_required
@require_safe
def signed_file(request: HttpRequest, grant: str, name: str) -> HttpResponseBase:
    target = read_grant(grant, name)
    if target.get("redirects") and (url := open_store().presigned_url(target["key"], _REDIRECT_SECONDS)):
        return HttpResponseRedirect(url)
    file = open_store().open(target["key"]) if "key" in target else _open_original(target["asset"])
    size = file.seek(0, os.SEEK_END)
    wanted = _parse_range(request.headers.get("Range", ""), size)
    if wanted is not None and len(wanted) == 0:
        file.close()
        return HttpResponse(status=416, headers={"Content-Range": f"bytes */{size}"})
    part = range(size) if wanted is None else wanted
    # The type comes from the signed name, so a file can never be served as a page.
    content_type = CONTENT_TYPES.get(name.rpartition(".")[2], "application/octet-stream")
    response = FileResponse(_FileSlice(file, part), content_type=content_type, status=200 if wanted is None else 206)
    response["Content-Length"] = len(part)
    response["Accept-Ranges"] = "bytes"
    if wanted is not None:
        response["Content-Range"] = f"bytes {part.start}-{part.stop - 1}/{size}"
    return response


def _open_original(asset_id: int) -> IO[bytes]:
    asset = Asset.including_trash.select_related("source").filter(pk=asset_id).first()
    if asset is None:
        raise NotFound("The asset no longer exists.")
    source, key = locate_original(asset)
    if storage.Member.parse(asset.version_id) and source.stat(key).fingerprint != asset.fingerprint:
        with open_original(asset):  # This raises if the range holds other bytes now, which may be another sample's.
            pass
    return source.open(key)


def _parse_range(header: str, size: int) -> range | None:
    """Return the bytes that a single range asks for. Any other header gives None, which means the whole file."""
    found = _ONE_RANGE.fullmatch(header)
    if not found:
        return None
    first, last, suffix = found.groups()
    if suffix:
        return range(max(0, size - int(suffix)), size)
    return range(int(first), min(int(last) + 1, size) if last else size)


class _FileSlice:
    """Reads a range of a file. It offers `fileno`, so that the web server can use sendfile up to Content-Length."""

    def __init__(self, file: IO[bytes], part: range) -> None:
        file.seek(part.start)
        self._file = file
        self._remaining = len(part)
        self.close = file.close
        with suppress(OSError):
            file.fileno()
            self.fileno = file.fileno

    def read(self, size: int) -> bytes:
        data = self._file.read(min(size, self._remaining))
        self._remaining -= len(data)
        return data
