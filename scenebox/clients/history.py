"""The client's calls that read the history, undo changes and restore a version's labels."""

import itertools
from collections.abc import Iterator

from scenebox.clients.jobs import Report, run_job_for_report
from scenebox.clients.results import Change
from scenebox.clients.transport import Transport
from scenebox.errors import InvalidInput

_MAX_CHANGES_PER_PAGE = 1_000


class HistoryCalls:
    """The methods of `SceneEngineClient` for the history, in which one call, bulk action or job is one change."""

    _transport: Transport

    def history(self, asset_id: str | None = None, limit: int | None = None) -> Iterator[Change]:
        """Iterate over the changes to labels, metadata, tags and set members, newest first.

        Args:
            asset_id: List only the changes to this asset.
            limit: The most changes to list.

        Returns:
            A dict for each change, with its `id`, `at`, `author`, `action`, and the number of `assets` that it
            touched. With `asset_id` it also has `added`, `sets`, and `differences` with `before` and `after`.
        """
        if limit is not None and (not isinstance(limit, int) or limit < 0):
            raise InvalidInput(f"limit must be None or a whole number of 0 or more, not {limit!r}.")
        filters = {"limit": str(min(limit or _MAX_CHANGES_PER_PAGE, _MAX_CHANGES_PER_PAGE))}
        if asset_id is not None:
            filters["asset_id"] = str(asset_id)
        return itertools.islice(self._transport.pages("history/", **filters), limit)

    def changed_assets(self, change_id: int) -> list[str]:
        """Return the ids of the assets that a change wrote, put into a set or took out of one.

        Args:
            change_id: The `id` of a change from `history()`.
        """
        return self._transport.call("GET", f"history/{int(change_id)}/assets/")["ids"]

    def undo(self, change_id: int) -> Report:
        """Reverse a change, as a new change. Undoing that one redoes it.

        What has been edited since is left alone, and named in the report's `problems`. Assets that the change added
        go to the trash. A change that has been undone already raises `Conflict`.

        Args:
            change_id: The `id` of a change from `history()`.
        """
        if not (str(change_id).isascii() and str(change_id).isdigit()):
            raise InvalidInput(f"undo takes the id of a change from history(), not {str(change_id)[:60]}.")
        return run_job_for_report(self._transport, f"history/{change_id}/undo/", {})

    def restore_labels(self, version: str, query: str = "") -> Report:
        """Put a version's annotations back on its assets, with their ids, as one change that can be undone.

        Args:
            version: The version, such as `"train@v3"`. Only the label sources that it holds are replaced.
            query: Restore only those of its assets that match this query today.
        """
        return run_job_for_report(self._transport, "restore-labels/", {"version": version, "query": query})
