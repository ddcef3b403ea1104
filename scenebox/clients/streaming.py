"""The client's calls that get a version packed into shards, fetch its signed manifest, and evict its shards."""

import warnings
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from scenebox.clients.jobs import run_job, wait_for_job
from scenebox.clients.sets import DEFAULT_LABEL_SOURCES, build_label_source_request
from scenebox.clients.transport import Transport
from scenebox.errors import IntegrityError, SceneBoxWarning
from scenebox.loader.streamable import StreamableSet
from scenebox.shards.manifest import public_key_id, verify_manifest

# A training run waits while its URLs are renewed, so a server that hangs must be noticed soon.
_RENEWAL_TIMEOUT_SECONDS = 10


class StreamingCalls:
    """The methods of `SceneEngineClient` that lead to the loader. docs/streaming.md describes the loader."""

    _transport: Transport
    _pinned_key: str | None

    def get_streamable_set(
        self,
        set_id: str | None = None,
        query: str | None = None,
        force_recreate: bool = False,
        compression: str = "auto",
        label_sources: Iterable[str] = DEFAULT_LABEL_SOURCES,
    ) -> StreamableSet:
        """Return a set, version or query, ready to be streamed. It is committed and packed first if it has changed.

        Args:
            set_id: A set, or a version such as `"train@v3"`. Name a version when several ranks make this call.
            query: A query, in place of `set_id`.
            force_recreate: Whether to build every shard again.
            compression: `"none"`, `"gzip"`, or `"auto"`, which compresses only if that saves enough.
            label_sources: The label sources whose annotations the samples carry. By default they are a
                version's own, or else `ground_truth`. A version that holds others than those given is refused.

        Raises:
            IntegrityError: An original no longer matches its digest, or the manifest is not the one asked for.
        """
        public_key = self._pinned_key or self.public_key()
        key_id = public_key_id(public_key)
        request = {
            "set_id": set_id,
            "query": query,
            "force_recreate": force_recreate,
            "compression": compression,
            **build_label_source_request(label_sources),
            "key_id": key_id,
        }
        version, signed = _fetch_signed_manifest(self._transport, request)
        manifest = verify_manifest(signed, public_key)
        if (manifest.project, manifest.version) != (self._transport.project, version):
            raise IntegrityError(f"The manifest is for {manifest.version} in {manifest.project}, not for {version}.")
        return StreamableSet(signed, public_key, ManifestRenewal(self._transport, version, compression, key_id))

    def evict_shards(self, version: str) -> dict[str, int]:
        """Delete the shards that only this version uses, and return what was freed. This needs an administrator.

        It is refused unless `verify` passes, because streaming builds the shards again from the originals.
        """
        return run_job(self._transport, "evictions/", {"version": version})["result"]

    def public_key(self) -> str:
        """Return the key that verifies this server's manifests, as PEM text."""
        return self._transport.call("GET", "/public-key/")["public_key"]


@dataclass(frozen=True)
class ManifestRenewal:
    """Fetches the same version's manifest again when it is called, for the sake of its fresh URLs.

    It is a class and not a closure, so that it can be pickled for worker processes.
    """

    transport: Transport
    version: str
    compression: str
    key_id: str
    """This names the key that the loader verifies with, which the server may have replaced since."""

    def __call__(self) -> str:
        request = {"set_id": self.version, "compression": self.compression, "key_id": self.key_id}
        with closing(self.transport.with_timeout(_RENEWAL_TIMEOUT_SECONDS)) as transport:
            _, signed = _fetch_signed_manifest(transport, request)
        return signed


def _fetch_signed_manifest(transport: Transport, request: dict[str, Any]) -> tuple[str, str]:
    """Return the version's id and its signed manifest, after waiting for a commit and a pack if they are needed."""
    while True:
        response = transport.call("POST", "streamable-sets/", request)
        for message in response.get("warnings", []):
            warnings.warn(SceneBoxWarning(message), stacklevel=3)
        if response["manifest"]:
            return response["version"], response["manifest"]
        job = wait_for_job(transport, response["job"])
        # The next request names the version, so that an edit in the meantime cannot cause another commit.
        request = request | {"set_id": response["version"] or job["result"]["version"], "query": None}
        if response["version"]:  # The job was the pack, which must not be forced a second time.
            request["force_recreate"] = False
