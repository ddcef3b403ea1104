"""Writes and reads the file from which a machine without a token streams. docs/formats.md describes it."""

from contextlib import closing, suppress
from typing import Any

from scenebox import jsontext
from scenebox.errors import IntegrityError, InvalidInput, Unavailable
from scenebox.loader.fetch import Downloader, retry_if_moved
from scenebox.loader.handle import ManifestHandle
from scenebox.loader.options import ClipOptions
from scenebox.loader.readers import PlanReader
from scenebox.loader.sources import Source, VersionSource, rebuild_source
from scenebox.loader.units import open_version
from scenebox.shards.manifest import Manifest

FORMAT_VERSION = 1
_KIND = "scenebox-stream"


def encode_stream(source: Source) -> str:
    """Return the text of the file, with fresh URLs if the server responds. A plain version is just its manifest."""
    entries = list(map(_describe_version, source.versions))
    first = entries[0]
    if isinstance(source, VersionSource) and (first["urls"], first["classes"], first["unit"]) == ({}, None, "asset"):
        return first["manifest"]
    return jsontext.dumps({"kind": _KIND, "format": FORMAT_VERSION, "stream": source.describe(iter(entries))}).decode()


def _describe_version(version: VersionSource) -> dict[str, Any]:
    handle = version.handle
    with suppress(Unavailable):
        handle.renew(handle.manifest)
    urls = handle.get_unlisted_urls(_list_files(handle))
    entry = {"manifest": handle.signed, "urls": urls, "classes": version.class_view, "unit": version.unit}
    return entry | (version.clip_options.arguments if version.clip_options else {})


def _list_files(handle: ManifestHandle) -> list[str]:
    manifest = handle.manifest
    if isinstance(manifest, Manifest):
        return [shard.name for shard in manifest.shards]
    with closing(Downloader(handle)) as downloader:
        plans, _ = retry_if_moved(PlanReader(handle, downloader).get_plans, range(len(manifest.parts)))
    names = [part.name for part in manifest.parts] + [file.name for plan in plans for file in plan.files]
    return names + [name for files in manifest.columns.values() for name, _ in files]


def decode_stream(text: str, public_key: str | bytes) -> Source:
    """Return the source that `encode_stream` wrote. Each of its manifests is verified."""
    if not text.startswith("{"):
        return VersionSource(ManifestHandle(text, public_key, None))

    def open_entry(entry: dict[str, Any]) -> VersionSource:
        handle = ManifestHandle(entry["manifest"], public_key, None, entry["urls"])
        clip_options = (
            ClipOptions.check(entry["clip_frames"], entry["clip_stride"]) if entry["unit"] == "clip" else None
        )
        return open_version(handle, entry["classes"], entry["unit"], clip_options)

    try:
        saved = jsontext.loads(text)
        if saved["kind"] == _KIND and saved["format"] != FORMAT_VERSION:
            raise IntegrityError(f"The saved stream has format {saved['format']}. Upgrade the SceneBox client.")
        return rebuild_source(saved["stream"], open_entry)
    except (IntegrityError, InvalidInput):
        raise
    except (ValueError, KeyError, TypeError, RecursionError):
        raise IntegrityError("The file is not a manifest, or was altered.") from None
