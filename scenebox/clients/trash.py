"""The client's calls that delete and restore. None of them touches a file outside the store."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from scenebox import display
from scenebox.clients.assets import source_uri
from scenebox.clients.jobs import Report, fetch_report, run_job, run_job_for_report
from scenebox.clients.results import Trash, TrashedAsset
from scenebox.clients.runs import wait_for_records
from scenebox.clients.sets import build_selection
from scenebox.clients.transport import Transport, as_list, quote_segment
from scenebox.errors import name_some


@dataclass(frozen=True, repr=False)
class PurgeReport:
    """Says what was removed for good, and where copies of the project's purged assets remain.

    Attributes:
        assets: The number of assets that were removed.
        sets: The number of sets that were removed.
        label_sources: The number of label sources that were removed.
        label_schemas: The number of label schemas that were removed.
        versions: The versions that still hold a purged asset. `delete_version` removes each with its shards.
        shards: The keys, in the server's store, of the shards that still hold one.
        problems: A `{"path", "reason"}` dict for each of those versions and evaluations, and for anything that had
            to stay.
        evaluations: The evaluations that still hold a purged asset's metadata and labels. `delete_evaluation`
            removes each.
    """

    assets: int = 0
    sets: int = 0
    label_sources: int = 0
    label_schemas: int = 0
    versions: list[str] = field(default_factory=list)
    shards: list[str] = field(default_factory=list)
    problems: list[dict[str, str]] = field(default_factory=list)
    evaluations: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        summary = f"{self.assets:,} assets, {self.sets:,} sets and {self.label_sources:,} label sources removed"
        if self.versions:
            summary += f"; purged assets remain in {name_some(self.versions)}, with {len(self.shards):,} shards"
        if self.evaluations:
            summary += f"; the evaluations that still hold purged assets are {name_some(self.evaluations)}"
        return summary

    def __repr__(self) -> str:
        return f"<PurgeReport: {self}>"

    def _repr_html_(self) -> str:
        removed = {
            "Assets": self.assets,
            "Sets": self.sets,
            "Label sources": self.label_sources,
            "Label schemas": self.label_schemas,
            "Purged assets remain in": ", ".join([*self.versions, *self.evaluations]),
        }
        return display.card("Removed for good", display.facts(removed), display.list_problems(self.problems))


class TrashCalls:
    """The methods of `SceneEngineClient` for the trash, and for deleting things for good."""

    _transport: Transport

    def delete_assets(self, query: str | None = None, ids: Iterable[str] | None = None) -> int:
        """Move a query's matches, or the assets with these ids, to the trash. Return how many moved.

        Their originals stay, and indexing does not bring them back. Versions that hold them do not change.

        Args:
            query: A query that picks the assets.
            ids: The assets' ids, in place of a query.
        """
        return run_job(self._transport, "delete-assets/", build_selection(query, ids))["result"]["updated"]

    def restore_assets(self, ids: Iterable[str]) -> int:
        """Bring assets back from the trash, with their labels, sets and vectors. Return how many came back.

        Args:
            ids: The assets' ids.
        """
        return run_job(self._transport, "restore-assets/", {"ids": as_list(ids)})["result"]["updated"]

    def trash(self) -> Trash:
        """Return the number of assets in the trash, and the sets, label sources and label schemas that are there."""
        return self._transport.call("GET", "trash/")

    def trashed_assets(self) -> Iterator[TrashedAsset]:
        """Iterate over the assets in the trash. Each has its `id`, `uri` and `deleted_at`."""
        return self._transport.pages("trashed-assets/")

    def delete_set(self, set_id: str) -> None:
        """Move a set to the trash. Its assets stay, and its versions still stream.

        A new set can take its name, unless it has versions.

        Args:
            set_id: The set.
        """
        self._transport.call("DELETE", f"sets/{quote_segment(set_id)}/", repeatable=False)

    def restore_set(self, set_id: str) -> str:
        """Bring a set back from the trash, and return its id. That is a new one if another set has taken its name.

        Args:
            set_id: The id of a set in `trash()`.
        """
        return self._transport.call("POST", f"sets/{quote_segment(set_id)}/restore/", repeatable=False)["id"]

    def delete_label_source(self, name: str) -> int:
        """Move a label source to the trash, and return how many assets had it. Indexing does not bring it back.

        Args:
            name: The label source.
        """
        return run_job(self._transport, "delete-label-source/", {"name": name})["result"]["updated"]

    def restore_label_source(self, name: str) -> Report:
        """Bring a label source back. Labels that were written under its name since stay, and are the `problems`.

        Args:
            name: The label source.
        """
        return run_job_for_report(self._transport, "restore-label-source/", {"name": name})

    def delete_label_schema(self, name: str) -> None:
        """Move a label schema to the trash. Rounds that were sent with it keep their own copy.

        Args:
            name: The schema's name.
        """
        self._transport.call("DELETE", f"label-schemas/{quote_segment(name)}/", repeatable=False)

    def restore_label_schema(self, name: str) -> str:
        """Bring a label schema back from the trash, and return its name. That gets a number if it has been taken.

        Args:
            name: The schema's name.
        """
        return self._transport.call("POST", "restore-label-schema/", {"name": name}, repeatable=False)["name"]

    def delete_version(self, version: str, force: bool = False) -> None:
        """Delete a version such as `"train@v3"` for good. This needs an administrator.

        The shards that no other version needs go too. Its number is never used again.

        Args:
            version: The version, such as `"train@v3"`.
            force: Whether to delete it even if a run used it.

        Raises:
            Conflict: A run used the version, and `force` is not set.
        """
        wait_for_records(self._transport)
        run_job(self._transport, "delete-version/", {"version": version, "force": force})

    def delete_source(self, source: str | os.PathLike[str]) -> PurgeReport:
        """Delete a source, given as its folder or prefix, and its assets for good. This needs an administrator.

        Args:
            source: The folder or prefix, as the server sees it.
        """
        return self._run_purge("delete-source/", {"source": source_uri(source)})

    def delete_project(self, name: str, force: bool = False) -> None:
        """Delete a project for good, with all its labels, versions, runs and history. This needs an administrator.

        Args:
            name: The project's name.
            force: Whether to delete it even if another project's run used one of its versions.

        Raises:
            Conflict: A run of another project used one of its versions, and `force` is not set.
        """
        wait_for_records(self._transport)
        path = f"/projects/{quote_segment(name)}/{'?force=true' if force else ''}"
        self._transport.call("DELETE", path, repeatable=False)

    def empty_trash(self) -> PurgeReport:
        """Remove what is in the trash for good, with its history, previews and vectors. This needs an administrator.

        Versions never change, so the report names those that still hold a purged asset.
        """
        return self._run_purge("empty-trash/", {})

    def _run_purge(self, path: str, request: dict[str, Any]) -> PurgeReport:
        job = run_job(self._transport, path, request)
        names = {report_field.name for report_field in dataclasses.fields(PurgeReport)}
        values = {name: value for name, value in job["result"].items() if name in names}
        return PurgeReport(**values, problems=fetch_report(self._transport, job).problems)
