"""The client's calls that get a version packed, fetch its signed manifest, and look after the store."""

import dataclasses
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from scenebox.clients.jobs import run_job, wait_for_job
from scenebox.clients.runs import Run
from scenebox.clients.sets import DEFAULT_LABEL_SOURCES, build_label_source_request
from scenebox.clients.transport import Transport
from scenebox.constants import DEFAULT_CLIP_FRAMES, DEFAULT_QUALITY
from scenebox.errors import IntegrityError, SceneBoxWarning
from scenebox.loader.handle import ManifestHandle, check_has_resize
from scenebox.loader.streamable import StreamableSet
from scenebox.loader.units import check_clip_options, check_unit, open_version
from scenebox.shards.manifest import FORMAT_VERSION, PLAN_FORMAT_VERSION, Manifest, public_key_id, verify_manifest
from scenebox.shards.resize import check_resize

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
        classes: Iterable[str] | Mapping[str, Iterable[str]] | None = None,
        unit: str = "asset",
        short_side: int | None = None,
        long_side: int | None = None,
        quality: int = DEFAULT_QUALITY,
        clip_frames: int = DEFAULT_CLIP_FRAMES,
        clip_stride: int | None = None,
    ) -> StreamableSet:
        """Return a set, version or query, ready to be streamed. It is committed and packed first if it has changed.

        Args:
            set_id: A set, or a version such as `"train@v3"`. Name a version when several ranks make this call.
            query: A query, in place of `set_id`.
            force_recreate: Whether to read all that is packed of the version, and pack again what is damaged or lost.
            compression: `"none"`, `"gzip"`, or `"auto"`, which compresses only if that saves enough. It applies to
                self-contained shards, such as those of `shard_urls`.
            label_sources: The label sources whose annotations the samples carry. By default they are a
                version's own, or else `ground_truth`. A version that holds others than those given is refused.
            classes: The classes whose annotations the samples keep, or a dict from new names to lists of them.
                `label_index` follows their order, from 0.
            unit: `"asset"`, `"object"` for a sample of each annotation's crop, `"frame"` for a sample of all the
                sensors at one step of a drive, or `"clip"` for a sample of consecutive frames of a video.
            short_side: Streams stored, upright copies of the images whose shorter side has at most this many pixels,
                from 1 to 16,384. The annotations' geometry and a camera's intrinsics are scaled to match.
            long_side: The same for the longer side, in place of `short_side`.
            quality: The JPEG quality of those copies, from 1 to 100.
            clip_frames: The number of frames in a clip.
            clip_stride: The frames from one clip's start to the next one's. By default that is `clip_frames`.

        Raises:
            IntegrityError: An original no longer matches its digest, or the manifest is not the one asked for.
        """
        check_unit(unit)
        resize = check_resize(short_side, long_side, quality)
        clip_options = check_clip_options(unit, clip_frames, clip_stride, is_resized=resize is not None)
        resize_request = resize.arguments if resize else {}
        public_key = self._pinned_key or self.public_key()
        key_id = public_key_id(public_key)
        request = {
            "set_id": set_id,
            "query": query,
            "force_recreate": force_recreate,
            "compression": compression,
            **build_label_source_request(label_sources),
            "key_id": key_id,
            "formats": [FORMAT_VERSION, PLAN_FORMAT_VERSION],
            **resize_request,
        }
        version, signed = _fetch_signed_manifest(self._transport, request)
        manifest = verify_manifest(signed, public_key)
        if (manifest.project, manifest.version) != (self._transport.project, version):
            raise IntegrityError(f"The manifest is for {manifest.version} in {manifest.project}, not for {version}.")
        check_has_resize(manifest, resize)
        formats = [FORMAT_VERSION if isinstance(manifest, Manifest) else PLAN_FORMAT_VERSION]
        renewal = ManifestRenewal(self._transport, version, compression, key_id, {"formats": formats, **resize_request})
        source = open_version(ManifestHandle(signed, public_key, renewal), classes, unit, clip_options)
        return StreamableSet.from_source(source, forces_shards=force_recreate)

    def storage(self) -> dict[str, int]:
        """Return the bytes that the project has in the store, by kind. docs/storage.md describes the kinds."""
        return self._transport.call("GET", "storage/")

    def free_storage(self) -> dict[str, int]:
        """Remove what can be rebuilt and no training needs now, and return what was freed. This needs an administrator.

        That is unused files, compact and smaller copies that are idle, and the self-contained shards of versions whose
        media are packed.
        """
        return run_job(self._transport, "storage/free/", {})["result"]

    def storage_quota(self) -> int | None:
        """Return the most bytes that the project may have in the store, or None if it has no quota."""
        return self._transport.call("GET", "storage/quota/")["bytes"]

    def set_storage_quota(self, size: int | None) -> None:
        """Set the project's quota in bytes, or lift it with None. This needs an administrator of the server.

        Args:
            size: The most bytes that the project may have in the store, or None.
        """
        self._transport.call("PUT", "storage/quota/", {"bytes": size})

    def evict_shards(self, version: str) -> dict[str, int]:
        """Delete the shards and smaller copies that only this version uses, and return what was freed.

        This needs an administrator. It is refused unless `verify` passes, because streaming builds them again from
        the originals.

        Args:
            version: The version, such as `"train@v3"`.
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
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    """These are further members of the request."""

    def __call__(self) -> str:
        request = {"set_id": self.version, "compression": self.compression, "key_id": self.key_id}
        if self.options.get("filter") is not None:  # A query may take longer than a renewal.
            return _fetch_signed_manifest(self.transport, request | self.options)[1]
        with closing(self.transport.with_timeout(_RENEWAL_TIMEOUT_SECONDS)) as transport:
            return _fetch_signed_manifest(transport, request | self.options)[1]

    def with_options(self, **options: Any) -> "ManifestRenewal":
        return dataclasses.replace(self, options=self.options | options)

    def open_run(self, name: str) -> Run:
        """Return the run of this name in the version's project. Its first record starts it."""
        return Run(self.transport, name)

    def sign_urls(self, names: Sequence[str]) -> dict[str, str]:
        with closing(self.transport.with_timeout(_RENEWAL_TIMEOUT_SECONDS)) as transport:
            return transport.call("POST", "file-urls/", {"names": list(names)})["urls"]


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
