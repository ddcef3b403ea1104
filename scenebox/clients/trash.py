"""The client's calls that delete and restore. None of them touches an original."""

from collections.abc import Iterable

from scenebox.clients.jobs import run_job
from scenebox.clients.transport import Transport, as_list


class TrashCalls:
    """The methods of `SceneEngineClient` for the trash, and for deleting things for good."""

    _transport: Transport

    def delete_assets(self, query: str | None = None, ids: Iterable[str] | None = None) -> int:
        """Move a query's matches, or the assets with these ids, to the trash. Return how many moved.

        Their originals stay, and indexing does not bring them back. Versions that hold them do not change.
        """
        request = {"query": query, "ids": None if ids is None else as_list(ids)}
        return run_job(self._transport, "delete-assets/", request)["result"]["updated"]

    def restore_assets(self, ids: Iterable[str]) -> int:
        """Bring assets back from the trash, with their labels, sets and vectors. Return how many came back."""
        return run_job(self._transport, "restore-assets/", {"ids": as_list(ids)})["result"]["updated"]
