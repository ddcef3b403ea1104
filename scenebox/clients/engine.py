"""`SceneEngineClient`, a thin front over the other modules of this package."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from scenebox.clients import exports, streaming, uploads
from scenebox.clients import records as record_calls
from scenebox.clients.assets import AssetManager
from scenebox.clients.enrichment import InsightCalls
from scenebox.clients.jobs import run_job
from scenebox.clients.labeling import LabelingCalls
from scenebox.clients.query import QueryCalls
from scenebox.clients.reports import Report, report_of
from scenebox.clients.sets import SetCalls
from scenebox.clients.transport import Transport, as_list, segment
from scenebox.constants import DEFAULT_PROJECT, DEFAULT_URL, GROUND_TRUTH, AssetsConstants
from scenebox.errors import NotFound
from scenebox.loader.streamable import StreamableSet


class SceneEngineClient(QueryCalls, SetCalls, InsightCalls, LabelingCalls):
    """Calls that start a job wait for it. Wherever a `set_id` is read, `"name@v3"` names a version.

    With `public_key` (PEM text), manifests must be signed by that key, and the server is not asked for its own.
    """

    def __init__(
        self,
        auth_token: str | None = None,
        scene_engine_url: str | None = None,
        project: str = DEFAULT_PROJECT,
        public_key: str | None = None,
    ) -> None:
        url = scene_engine_url or os.environ.get("SCENEBOX_URL") or DEFAULT_URL
        token = os.environ.get("SCENEBOX_TOKEN", "") if auth_token is None else auth_token
        self._transport = Transport(url, token, project)
        self._pinned_key = public_key

    @property
    def project(self) -> str:
        return self._transport.project

    def create_project(self, name: str) -> None:
        self._transport.call("POST", "/projects/", {"name": name}, repeatable=False)

    def add_source(
        self,
        source: str | os.PathLike[str],
        *,
        endpoint: str = "",
        key_id: str = "",
        secret: str = "",
        region: str = "",
        public_endpoint: str = "",
    ) -> None:
        """Lets the project read a folder or a prefix in a bucket, without indexing it. Needs an administrator.

        An endpoint and keys hold for everything under the prefix, and replace those that it had.
        """
        login = {"endpoint": endpoint, "public_endpoint": public_endpoint, "region": region, "key_id": key_id}
        self._transport.call("POST", "sources/", {"uri": _place(source), "secret": secret, **login})

    def index(
        self, source: str | os.PathLike[str], set_id: str | None = None, path_pattern: str | None = None
    ) -> Report:
        """Indexes a folder or a prefix in a bucket, as the server sees it, with its labels and metadata."""
        request = {"source": _place(source), "set_id": set_id, "path_pattern": path_pattern}
        return report_of(self._transport, run_job(self._transport, "index/", request))

    def schedule_index(
        self, source: str | os.PathLike[str], minutes: int, set_id: str | None = None, path_pattern: str | None = None
    ) -> None:
        """Has the server index the source now, and then every so many minutes."""
        request = {"folder": _place(source), "minutes": minutes, "set_id": set_id or ""}
        self._transport.call("POST", "schedules/", request | {"path_pattern": path_pattern or ""})

    def schedules(self) -> list[dict[str, Any]]:
        return list(self._transport.pages("schedules/"))

    def unschedule_index(self, source: str | os.PathLike[str]) -> None:
        spellings = {_place(source).rstrip("/"), os.path.realpath(source)}
        if not (found := [schedule for schedule in self.schedules() if schedule["folder"] in spellings]):
            raise NotFound(f"{source} has no schedule. schedules() lists them.")
        self._transport.call("DELETE", f"schedules/{found[0]['id']}/")

    def import_metadata(
        self, file: str | os.PathLike[str], key: str | None = None, dry_run: bool = False, encoding: str | None = None
    ) -> Report:
        """Merges a table on this machine into the assets that its column `key` names; by default it is found."""
        request = {"upload": uploads.upload_file(self._transport, file), "key": key, "encoding": encoding}
        return report_of(self._transport, run_job(self._transport, "import-metadata/", request | {"dry_run": dry_run}))

    def import_annotations(
        self,
        path: str | os.PathLike[str],
        format: str = "auto",
        label_source: str = GROUND_TRUTH,
        dry_run: bool = False,
    ) -> Report:
        """Replaces the label source's annotations on the assets that a file, folder or ZIP archive here names."""
        request = {"format": format.lower(), "label_source": label_source, "dry_run": dry_run}
        request["upload"] = uploads.upload_labels(self._transport, path)
        return report_of(self._transport, run_job(self._transport, "import-annotations/", request))

    def extract_frames(
        self, query: str = "", fps: float | None = 1.0, set_id: str | None = None, format: str = "jpg"
    ) -> Report:
        """Makes image assets of the videos that match, and adds them to `set_id`. `fps=None` takes every frame."""
        request = {"query": query, "fps": fps, "set_id": set_id, "format": format}
        return report_of(self._transport, run_job(self._transport, "extract-frames/", request))

    def add_assets(self, records: Iterable[Mapping[str, Any]], probe: bool = True) -> list[str | None]:
        """Adds or updates assets from dicts of `uri`, `metadata` and `annotations`, and returns their ids.

        A record whose file cannot be read gets None, and a warning that gives the reason.
        """
        return record_calls.add_records(self._transport, records, probe)

    def update_metadata(self, asset_id: str, values: Mapping[str, Any], remove: Iterable[str] = ()) -> None:
        """Sets top-level keys, as `dict.update` does, and drops those in `remove`."""
        request = {"values": values, "remove": as_list(remove)}
        answer = self._transport.call("PATCH", f"assets/{segment(asset_id)}/metadata/", request)
        record_calls.warn_of(answer["problems"], stacklevel=3)

    def export_set(
        self,
        set_id: str,
        format: str,
        path: str | os.PathLike[str],
        label_sources: Iterable[str] = (GROUND_TRUTH,),
        media: bool | None = None,
        overwrite: bool = False,
    ) -> Report:
        """Writes the set, committed first if it has changed, into a folder on this machine.

        The originals come too, unless `media` is False or `path` names one file, such as `train.json`.
        """
        request = {"set_id": set_id, "format": format, "media": media, "label_sources": as_list(label_sources)}
        return exports.export_set(self._transport, request, path, overwrite)

    def get_streamable_set(
        self,
        set_id: str | None = None,
        query: str | None = None,
        force_recreate: bool = False,
        compression: str = "auto",
        label_sources: Iterable[str] = (GROUND_TRUTH,),
    ) -> StreamableSet:
        """The set or query as it is now, committed and packed first if it has changed."""
        request: dict[str, Any] = {
            "set_id": set_id,
            "query": query,
            "force_recreate": force_recreate,
            "compression": compression,
        }
        request["label_sources"] = as_list(label_sources)
        return streaming.get_streamable_set(self._transport, request, self._pinned_key or self.public_key())

    def get_asset_manager(self, asset_type: str = AssetsConstants.IMAGES_ASSET_ID) -> AssetManager:
        return AssetManager(self._transport, asset_type)

    def public_key(self) -> str:
        """The key that verifies this server's manifests, as PEM text."""
        return self._transport.call("GET", "/public-key/")["public_key"]


def _place(source: str | os.PathLike[str]) -> str:
    """A relative path that exists here means that folder, not one beside the server's process."""
    text = os.fspath(source)
    return os.path.abspath(text) if os.path.isdir(text) and not os.path.isabs(text) else text
