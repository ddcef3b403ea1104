"""The client's calls that make sets, change their members and commit them."""

import warnings
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from scenebox.clients.jobs import run_job
from scenebox.clients.results import AssetSet, SetLineage, Version
from scenebox.clients.transport import Transport, as_list, quote_segment
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import SceneBoxWarning

_IDS_PER_PAGE = 100_000

DEFAULT_LABEL_SOURCES = (GROUND_TRUTH,)
"""A call that gets this very object knows that its caller has not chosen any label sources."""


class SetCalls:
    """The methods of `SceneEngineClient` for sets, which are named groups of assets."""

    _transport: Transport

    def create_set(
        self, name: str, query: str | None = None, ids: Iterable[str] | None = None, live: bool = False
    ) -> str:
        """Create a set, and return its id, which is a slug of the name.

        Args:
            name: The set's name. One that is taken raises `Conflict`.
            query: A query that picks the members.
            ids: The members' ids, in place of a query.
            live: Whether the set keeps following its query. Otherwise its members are listed once, now.
        """
        request = {"name": name, "live": live, **build_selection(query, ids)}
        return self._transport.call("POST", "sets/", request, repeatable=False)["id"]

    def sets(self) -> list[AssetSet]:
        """Return the project's sets, oldest first, except those in the trash.

        Each has its `id`, `name`, `live`, `locked`, `query` and `created_at`.
        """
        return list(self._transport.pages("sets/"))

    def rename_set(self, set_id: str, name: str) -> None:
        """Give a set another name. Its id stays.

        Args:
            set_id: The set.
            name: Its new name. One that is taken raises `Conflict`.
        """
        self._transport.call("PATCH", f"sets/{quote_segment(set_id)}/", {"name": name})

    def change_set_query(self, set_id: str, query: str) -> None:
        """Give a live set another query.

        Args:
            set_id: The live set.
            query: The query that picks its members from now on.
        """
        self._transport.call("PATCH", f"sets/{quote_segment(set_id)}/", {"query": query})

    def lock_set(self, set_id: str, locked: bool = True) -> None:
        """Lock a set, so that its members, query and name cannot be changed. Its assets can still be edited.

        Args:
            set_id: The set.
            locked: False unlocks it.
        """
        self._transport.call("PATCH", f"sets/{quote_segment(set_id)}/", {"locked": locked})

    def set_lineage(self, set_id: str) -> SetLineage:
        """Return the lists `origins` and `uses`: where a set came from, and what uses it or one of its versions.

        Each entry has a `kind`, such as `"split"` or `"run"`. Its `name`, `url`, `detail` and `query` may be empty.

        Args:
            set_id: The set.
        """
        return self._transport.call("GET", f"sets/{quote_segment(set_id)}/lineage/")

    def add_assets_to_set(self, set_id: str, query: str | None = None, ids: Iterable[str] | None = None) -> int:
        """Add a query's matches, or the assets with these ids, to a static set. Return how many are new to it.

        Args:
            set_id: The set.
            query: A query that picks the assets.
            ids: The assets' ids, in place of a query.
        """
        return self._transport.call("POST", f"sets/{quote_segment(set_id)}/add/", build_selection(query, ids))[
            "changed"
        ]

    def remove_assets_from_set(self, set_id: str, query: str | None = None, ids: Iterable[str] | None = None) -> int:
        """Remove a query's matches, or the assets with these ids, from a static set. Return how many were in it.

        Args:
            set_id: The set.
            query: A query that picks the assets.
            ids: The assets' ids, in place of a query.
        """
        return self._transport.call("POST", f"sets/{quote_segment(set_id)}/remove/", build_selection(query, ids))[
            "changed"
        ]

    def assets_in_set(self, set_id: str) -> list[str]:
        """Return the ids of the assets in a set, or in a version such as `"train@v3"`.

        Args:
            set_id: The set or version.
        """
        return fetch_member_ids(self._transport, set_id)

    def commit_set(self, set_id: str, message: str = "", label_sources: Iterable[str] = (GROUND_TRUTH,)) -> str:
        """Freeze the set's members, metadata and annotations as a version. Robot logs are left out, with a warning.

        Args:
            set_id: The set to commit.
            message: A note for the set's history.
            label_sources: The label sources whose annotations the version holds.

        Returns:
            The version's id, as `"name@vN"`. A set that has not changed keeps its newest version.
        """
        request = {"message": message, "label_sources": as_list(label_sources)}
        result = run_job(self._transport, f"sets/{quote_segment(set_id)}/versions/", request)["result"]
        for message in result.get("warnings", []):
            warnings.warn(SceneBoxWarning(message), stacklevel=2)
        return result["version"]

    def versions(self, set_id: str) -> list[Version]:
        """Return the set's versions, oldest first.

        Each has its `id`, `author`, `message`, `query`, `asset_count` and `created_at`.

        Args:
            set_id: The set.
        """
        return list(self._transport.pages(f"sets/{quote_segment(set_id)}/versions/"))


def fetch_member_ids(transport: Transport, set_id: str) -> list[str]:
    """Return the ids of all assets in a set or version, however many pages they take."""
    path = f"sets/{quote_segment(set_id)}/assets/?limit={_IDS_PER_PAGE}"
    page = transport.call("GET", path)
    ids = list(page["results"])
    while page["next_cursor"]:
        page = transport.call("GET", f"{path}&cursor={quote(page['next_cursor'])}")
        ids += page["results"]
    return ids


def build_selection(query: str | None, ids: Iterable[str] | None) -> dict[str, Any]:
    return {"query": query, "ids": None if ids is None else as_list(ids)}


def build_label_source_request(label_sources: Iterable[str]) -> dict[str, Any]:
    """Return the part of a request that names label sources. Only those that the caller gave must fit a version."""
    return {"label_sources": as_list(label_sources), "exact_label_sources": label_sources is not DEFAULT_LABEL_SOURCES}
