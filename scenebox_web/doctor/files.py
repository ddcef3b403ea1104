"""Checks the store and the sources by using them, down to fetching a signed URL."""

import io
import itertools
import os
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from django.conf import settings
from django.db import connection

from curation import storage
from curation.assets.models import Source
from curation.assets.signed_urls import UrlSigner
from curation.assets.sources import open_source
from curation.assets.store import open_store
from curation.storage.url_check import SAMPLE_BYTES, check_url
from scenebox.errors import IntegrityError, NotFound, PermissionDenied, SceneBoxError, Unavailable
from scenebox_web import startup
from scenebox_web.doctor.findings import Finding, Status
from scenebox_web.doctor.services import WebServer
from scenebox_web.store_owner import get_marker_key

_URL_SECONDS = 600
_LISTED_FILES = 200
_TRIED_FILES = 3
_THREADS = 8
_Report = Callable[..., Finding]


def check_store(web: WebServer | None, has_tables: bool) -> Iterator[Finding]:
    """Write, read and delete a small file, and fetch its URL meanwhile."""
    report = partial(_report, "store", settings.SCENEBOX_STORE)
    key, content = f"check-{uuid.uuid4().hex}", os.urandom(2 * SAMPLE_BYTES)
    store = open_store()
    is_bucket = storage.is_bucket(store.root)
    try:
        store.check()
        store.write(key, io.BytesIO(content))
        try:
            if store.read(key)[0] != content:
                raise IntegrityError("A file came back changed.")
            finding = _check_stored_url(report, store, key, web)
        finally:
            store.delete(key)
    except SceneBoxError as error:
        advice = "Check SCENEBOX_STORE, and that the server's user may write there and has space."
        if is_bucket:
            advice = "Check SCENEBOX_STORE and its endpoint. Its keys must list, read, write and delete."
        yield report(Status.FAILED, str(error), advice)
        return
    yield finding
    if has_tables:
        try:
            store.stat(get_marker_key())
        except NotFound:
            advice = "Run this command with the server's SCENEBOX_STORE. If that has been emptied, restore a backup."
            yield report(Status.WARNING, "No server has used it with this database.", advice)


def _check_stored_url(report: _Report, store: storage.Storage, key: str, web: WebServer | None) -> Finding:
    done = "A file was written and read."
    if url := store.presigned_url(key, _URL_SECONDS):
        wanted = int(time.time()) + settings.SCENEBOX_URL_TTL
        if (expiry := store.get_url_expiry(wanted)) < wanted:
            done += f" URLs end with the role's keys, in {max(0, expiry - time.time()) / 60:.0f} minutes."
        return _check_bucket_url(report, done, url, store, key)
    if storage.is_bucket(store.root):
        return report(Status.FAILED, f"{done} No URL can be signed.", "Give the account's key, and not a signature.")
    return _check_server_url(report, done, web and UrlSigner(web.url).stored(key), web, store, key)


def check_sources(web: WebServer | None) -> Iterator[Finding]:
    """Check the sources side by side, so that the waits for several dead hosts do not add up."""
    sources = Source.objects.filter(project__deleted_at=None).select_related("project").order_by("project__name", "uri")
    outside_store = [each for each in sources if not storage.contains_or_equals(settings.SCENEBOX_STORE, each.uri)]
    if not outside_store:
        yield Finding("source", Status.OK, "No project has a source outside the store.")

    def check(source: Source) -> Finding:
        report = partial(_report, "source", f"{source.uri} in {source.project.name}")
        try:
            return _check_source(report, source, web)
        except SceneBoxError as error:
            return report(Status.FAILED, str(error), _advise_on_source(source, error))
        finally:
            connection.close()

    with ThreadPoolExecutor(_THREADS) as pool:
        yield from pool.map(check, outside_store)


def _check_source(report: _Report, source: Source, web: WebServer | None) -> Finding:
    files = open_source(source.project_id, source.uri)
    files.check()
    listed = list(itertools.islice(files.list(), _LISTED_FILES))
    keys = {files.uri(item.key): item.key for item in listed if isinstance(item, storage.Entry) and item.size}
    if not keys:
        if skipped := [item for item in listed if isinstance(item, storage.Skipped)]:
            raise PermissionDenied(skipped[0].reason)
        if not listed and source.project.assets.filter(uri__startswith=files.uri("")).exists():
            raise NotFound("It is empty, though assets were indexed in it.")
        return report(Status.OK, "It can be listed, and has no file to read.")
    assets = {asset.uri: asset for asset in source.project.assets.filter(uri__in=keys).select_related("source")}
    refusals = []
    for uri in sorted(keys, key=lambda uri: uri not in assets)[:_TRIED_FILES]:
        key = keys[uri]
        try:
            files.read_range(key, 0, SAMPLE_BYTES)
        except (NotFound, PermissionDenied) as error:
            refusals.append(error)
            continue
        done = "It was listed, and a file was read."
        if url := files.presigned_url(key, _URL_SECONDS):
            finding = _check_bucket_url(report, done, url, files, key)
        elif uri in assets:
            finding = _check_server_url(report, done, web and UrlSigner(web.url).original(assets[uri]), web, files, key)
        else:
            finding = report(Status.OK, f"{done} None of its first files is an asset, so no URL was fetched.")
        if refusals and finding.status == Status.OK:
            return report(Status.WARNING, str(refusals[0]), "Other files work. Index it to have all such files listed.")
        return finding
    raise refusals[0]


def _advise_on_source(source: Source, error: SceneBoxError) -> str:
    is_bucket = storage.is_bucket(source.uri)
    if isinstance(error, NotFound):
        first = "Bring its files back" if is_bucket else "Mount it at this path on every machine of the server"
        return f"{first}, or delete the source on the project's Data page."
    if not is_bucket:
        return "Let the server's user list the folder and read its files."
    if isinstance(error, Unavailable):
        return "Check that the service is up, and that this machine reaches its endpoint."
    return "Do as the message says. The source's endpoint and keys are set on the project's Data page."


def _check_bucket_url(report: _Report, done: str, url: str, files: storage.Storage, key: str) -> Finding:
    try:
        check_url(url, files, key)
    except SceneBoxError as error:
        own_url = files.without_public_endpoint().presigned_url(key, _URL_SECONDS) or url
        if own_url.partition("?")[0] == url.partition("?")[0]:
            return report(Status.FAILED, f"{done} {error}", startup.SIGNED_URL_ADVICE)
        advice = "Check the public endpoint. A proxy there must pass on the Host and Range headers unchanged."
        if not isinstance(error, Unavailable):
            return report(Status.FAILED, f"{done} {error}", advice)
        # A container often cannot reach the address under which its host publishes the bucket.
        finding = _check_bucket_url(report, done, own_url, files.without_public_endpoint(), key)
        if finding.status != Status.OK:
            return finding
        message = f"{done} A signed URL works at the server's own endpoint, but not at the public one. {error}"
        return report(Status.WARNING, message, "Check that browsers and trainers reach the public endpoint.")
    return report(Status.OK, f"{done} Its signed URL was fetched.")


def _check_server_url(
    report: _Report, done: str, url: str | None, web: WebServer | None, files: storage.Storage, key: str
) -> Finding:
    if not (url and web):
        advice = "Run this command again when the web server answers."
        return report(Status.WARNING, f"{done} Its signed URL leads to the web server, so it was not fetched.", advice)
    try:
        check_url(url, files, key, web.headers)
    except SceneBoxError as error:
        advice = "The web server needs the same secret key, store and mounts as this command, and the right to read."
        return report(Status.FAILED, f"{done} {error}", advice)
    return report(Status.OK, f"{done} Its signed URL was fetched from the web server.")


def _report(check: str, place: str, status: Status, message: str, advice: str = "") -> Finding:
    return Finding(check, status, f"{place}: {message}", advice)
