"""Gets manifests from the server."""

from contextlib import closing
from dataclasses import dataclass
from typing import Any

from scenebox.clients.jobs import wait_for
from scenebox.clients.transport import Transport
from scenebox.errors import IntegrityError
from scenebox.loader.streamable import StreamableSet
from scenebox.shards.manifest import public_key_id, verify_manifest


@dataclass(frozen=True)
class ManifestRenewal:
    """Asks for the same version again, for its fresh URLs. A class, so that it can travel to worker processes."""

    transport: Transport
    version: str
    compression: str
    key_id: str
    """Of the key that the loader verifies with, which the server may have replaced since."""

    def __call__(self) -> str:
        with closing(self.transport.impatient()) as transport:
            request = {"set_id": self.version, "compression": self.compression, "key_id": self.key_id}
            return _signed_manifest(transport, request)[1]


def get_streamable_set(transport: Transport, request: dict[str, Any], public_key: str) -> StreamableSet:
    key_id = public_key_id(public_key)
    version, signed = _signed_manifest(transport, request | {"key_id": key_id})
    manifest = verify_manifest(signed, public_key)
    if (manifest.project, manifest.version) != (transport.project, version):
        raise IntegrityError(f"The manifest is for {manifest.version} in {manifest.project}, not for {version}.")
    return StreamableSet(signed, public_key, ManifestRenewal(transport, version, request["compression"], key_id))


def _signed_manifest(transport: Transport, request: dict[str, Any]) -> tuple[str, str]:
    """Waits for the commit and the pack, where either is needed."""
    while True:
        answer = transport.call("POST", "streamable-sets/", request)
        if answer["manifest"]:
            return answer["version"], answer["manifest"]
        job = wait_for(transport, answer["job"])
        request = request | {"set_id": answer["version"] or job["result"]["version"], "query": None}
        if answer["version"]:
            request["force_recreate"] = False
