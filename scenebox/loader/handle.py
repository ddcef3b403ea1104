"""Holds a version's verified manifest, and keeps the URLs of its files fresh."""

import base64
import itertools
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import urllib3

from scenebox import jsontext
from scenebox.connections import pool_for, raise_if_untrusted
from scenebox.constants import MAX_FILE_URLS_PER_REQUEST
from scenebox.errors import IntegrityError, InvalidInput, SceneBoxError, Unavailable, error_from_json
from scenebox.shards.index import decode_index
from scenebox.shards.manifest import (
    FORMAT_VERSION,
    PLAN_FORMAT_VERSION,
    AnyManifest,
    Manifest,
    get_resize,
    verify_manifest,
)
from scenebox.shards.plans import PartPlan
from scenebox.shards.resize import Resize, describe_resize

_NEARLY_EXPIRED_SECONDS = 600
_MAX_EARLY_SECONDS = 120
"""This is less than the five minutes before their end at which the server gets new keys for an IAM role."""
_MIN_EARLY_SECONDS = 2
_GRANT_POLL_SECONDS = 0.5
_GRANT_TIMEOUT_SECONDS = 60


@runtime_checkable
class UrlSigner(Protocol):
    def sign_urls(self, names: Sequence[str]) -> dict[str, str]:
        """Return URLs for those of the files that the store still has."""


@runtime_checkable
class ManifestServer(UrlSigner, Protocol):
    """The server, as the loader of one version sees it."""

    def __call__(self) -> str:
        """Return the signed manifest with fresh URLs, after waiting for whatever must be built."""

    def with_options(self, **options: Any) -> "ManifestServer":
        """Return a server that adds these members to its requests for the manifest."""


class ManifestHandle:
    """Holds a verified manifest, and replaces it when its URLs are renewed.

    All loaders of a `StreamableSet` and their threads share one. It can be pickled and forked.

    Attributes:
        manifest: The newest manifest.
        signed: That manifest's signed text.
        index: The block index of format 1. Unless the manifest includes it, it is None until a loader has fetched it.
        plans: The plans of format 2 that loaders have fetched, by the names of their files.
        layout: This number goes up whenever a renewal shows that the version is read from other files now.
    """

    manifest: AnyManifest
    _urls: dict[str, str]
    _renewal_due_at: float

    def __init__(
        self,
        signed: str,
        public_key: str | bytes,
        renewal: Callable[[], str] | None,
        urls: dict[str, str] | None = None,
    ) -> None:
        self._public_key = public_key
        self._renewal = renewal
        self.index: np.ndarray | None = None
        self.plans: dict[str, PartPlan] = {}
        self.layout = 0
        # This is used as an ordered set. One request signs many of these names, as they will be needed soon.
        self._expected_names: dict[str, None] = {}
        self._adopt(signed, verify_manifest(signed, public_key))
        self._urls |= urls or {}
        if isinstance(self.manifest, Manifest) and self.manifest.inline_index:
            self.index = decode_index(base64.b64decode(self.manifest.inline_index))
        # Each process has its own lock, because one that is held during a fork stays held in the child.
        self._locks_by_pid: dict[int, threading.Lock] = {}
        self._last_failure_at = 0.0
        self._last_failure_message = ""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_locks_by_pid": {}}

    @property
    def format(self) -> int:
        return FORMAT_VERSION if isinstance(self.manifest, Manifest) else PLAN_FORMAT_VERSION

    @property
    def can_renew(self) -> bool:
        """Return whether there is a server to ask. A manifest that was read from a file has none."""
        return self._renewal is not None

    @property
    def server(self) -> Callable[[], str] | None:
        """Return the way to the server, if there is one."""
        return self._renewal

    @property
    def any_url(self) -> str:
        """Return a URL of the store, or "" for a version that has no files."""
        # This must not wait for the lock. In a worker, its caller is the thread that receives a renewal's answer.
        return next(iter(self._urls.values()), "")

    def set_renewal(self, renewal: Callable[[], str] | None) -> "ManifestHandle":
        """Replace the way to the server, and return this handle."""
        self._renewal = renewal
        return self

    def expect(self, names: Iterable[str]) -> None:
        """Note that the URLs of these files will be asked for."""
        with self._lock:
            self._expected_names.update(dict.fromkeys(names))

    def get_url(self, name: str) -> str | None:
        """Return a file's URL, which the server signs first if need be. Return None if the file is gone."""
        if url := self._urls.get(name):
            return url
        called_at = time.time()
        with self._lock:
            if name not in self._urls and isinstance(server := self._renewal, UrlSigner):
                others = (other for other in self._expected_names if other not in self._urls)
                names = [name, *itertools.islice(others, MAX_FILE_URLS_PER_REQUEST - 1)]
                self._urls = self._urls | self._ask_server(lambda: server.sign_urls(names), called_at)
                for gone in set(names) - self._urls.keys():
                    self._expected_names.pop(gone, None)
            return self._urls.get(name)

    def get_urls(self, names: Sequence[str]) -> dict[str, str]:
        """Return the URL of the first file unless that is gone, and any others that take no further request."""
        self.expect(names)
        self.get_url(names[0])
        urls = self._urls
        return {name: urls[name] for name in names if name in urls}

    def get_unlisted_urls(self, names: Sequence[str]) -> dict[str, str]:
        """Return the URLs of those of these files for which the manifest has none."""
        self.expect(names)
        listed = _list_urls(self.manifest)
        return {name: url for name in names if name not in listed and (url := self.get_url(name))}

    def renew(self, refused: AnyManifest) -> None:
        """Replace the manifest whose URL was refused, unless that has been done already.

        Of all the threads that call this at once, only the first asks the server. The others share its outcome.
        """
        called_at = time.time()
        with self._lock:
            if self._renewal is None or self.manifest is not refused:
                return
            signed = self._ask_server(self._renewal, called_at)
            renewed = verify_manifest(signed, self._public_key)
            check_has_resize(renewed, get_resize(refused))
            if _identify_samples(renewed) != _identify_samples(refused):
                raise IntegrityError(f"{refused.version} now has other shards than before. Get the set again.")
            has_moved = _identify_files(renewed) != _identify_files(refused)
            self._adopt(signed, renewed)
            self.layout += has_moved

    def renew_if_due(self) -> None:
        """Try once to renew the URLs shortly before they expire. If that fails, they are used until one is refused."""
        manifest = self.manifest
        if time.time() >= self._renewal_due_at:
            self._renewal_due_at = math.inf
            with suppress(SceneBoxError):
                self.renew(manifest)

    def renew_if_nearly_expired(self) -> None:
        """Try to renew URLs that are about to go to other code, which cannot renew them when they are refused."""
        if self.manifest.expires_at - time.time() < _NEARLY_EXPIRED_SECONDS:
            with suppress(Unavailable):
                self.renew(self.manifest)

    def derive(self, purpose: str, query: str | None = None, columns: Sequence[str] = ()) -> "ManifestHandle":
        """Return a handle of format 2 on the samples that match a query, with these columns besides its own."""
        if not isinstance(server := self._renewal, ManifestServer):
            raise InvalidInput(f"{purpose} needs the server. Call it first, and save the manifest of what it returns.")
        own_columns = [] if isinstance(self.manifest, Manifest) or query is not None else self.manifest.columns
        server = server.with_options(formats=[PLAN_FORMAT_VERSION], columns=sorted({*own_columns, *columns}))
        derived = self._open_related(server.with_options(filter=query))
        assert not isinstance(derived.manifest, Manifest)
        derived._renewal = server.with_options(selection=derived.manifest.selection)
        return derived

    def open_self_contained(self, force: bool = False) -> "ManifestHandle":
        """Return a handle of format 1 on the version, whose self-contained shards are built first if need be."""
        if isinstance(self.manifest, Manifest):
            return self
        if not isinstance(server := self._renewal, ManifestServer):
            return self._open_related(_GrantedShards(self.manifest.shards_url))
        server = server.with_options(formats=[FORMAT_VERSION], columns=[])
        opened = self._open_related(server.with_options(force_recreate=force))
        opened._renewal = server
        return opened

    @property
    def _lock(self) -> threading.Lock:
        return self._locks_by_pid.setdefault(os.getpid(), threading.Lock())

    def _adopt(self, signed: str, manifest: AnyManifest) -> None:
        self._urls = _list_urls(manifest)
        files = manifest.shards if isinstance(manifest, Manifest) else manifest.parts
        self._expected_names.update(dict.fromkeys(file.name for file in files))
        # A manifest that seems to be expired when it comes is not renewed early, since this clock may be wrong.
        early = min(_MAX_EARLY_SECONDS, (manifest.expires_at - time.time()) / 4)
        self._renewal_due_at = manifest.expires_at - early if early >= _MIN_EARLY_SECONDS else math.inf
        self.manifest = manifest
        self.signed = signed

    def _ask_server(self, ask: Callable[[], Any], called_at: float) -> Any:
        """Call `ask`, unless the server has failed another thread while this one waited for the lock."""
        if self._last_failure_at > called_at:
            raise Unavailable(self._last_failure_message)
        try:
            return ask()
        except Unavailable as error:
            self._last_failure_at = time.time()
            self._last_failure_message = str(error)
            raise

    def _open_related(self, fetch: Callable[[], str]) -> "ManifestHandle":
        related = ManifestHandle(fetch(), self._public_key, None)
        own, other = self.manifest, related.manifest
        if (other.project, other.version, other.snapshot) != (own.project, own.version, own.snapshot):
            raise IntegrityError(f"The manifest is for {other.version} in {other.project}, not for {own.version}.")
        check_has_resize(other, get_resize(own))
        return related


def check_has_resize(manifest: AnyManifest, wanted: Resize | None) -> None:
    """Raise `IntegrityError` unless the manifest has the smaller copies, or the originals, that were asked for."""
    if (found := get_resize(manifest)) != wanted:
        raise IntegrityError(
            f"The manifest of {manifest.version} has {describe_resize(found)}, and not {describe_resize(wanted)}. "
            "The server may be older than this client."
        )


def _list_urls(manifest: AnyManifest) -> dict[str, str]:
    if isinstance(manifest, Manifest):
        return {file.name: file.url for file in (manifest.index, *manifest.shards) if file.url}
    return dict(manifest.urls)


def _identify_samples(manifest: AnyManifest) -> tuple[Any, ...]:
    """Return what must stay the same when URLs are renewed."""
    if isinstance(manifest, Manifest):
        return manifest.snapshot, manifest.index.sha256
    blocks = [(part.samples, part.bytes, part.block_samples) for part in manifest.parts]
    return manifest.snapshot, manifest.selection, manifest.image_size, blocks


def _identify_files(manifest: AnyManifest) -> Any:
    return None if isinstance(manifest, Manifest) else (manifest.parts, manifest.columns)


@dataclass(frozen=True)
class _GrantedShards:
    """Fetches a manifest of format 1 without a token, through the URL that one of format 2 has for that."""

    url: str

    def __call__(self) -> str:
        query = ""
        with pool_for(self.url, timeout=_GRANT_TIMEOUT_SECONDS, retries=False) as pool:
            while not (response := self._post(pool, query))["manifest"]:
                query = f"?job={response['job']}"
                time.sleep(_GRANT_POLL_SECONDS)
        return response["manifest"]

    def _post(self, pool: urllib3.PoolManager, query: str) -> dict[str, Any]:
        try:
            response = jsontext.loads(pool.request("POST", self.url + query).data)
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            raise_if_untrusted(error, self.url)
            raise Unavailable("Self-contained shards are built by the server, which does not respond.") from None
        if "error" in response:
            raise error_from_json(response["error"])
        return response
