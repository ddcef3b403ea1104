"""The client's calls for the sequences and frames of drives."""

from scenebox.clients.results import Asset, DriveSequence
from scenebox.clients.transport import Transport, quote_segment


class DriveCalls:
    """The methods of `SceneEngineClient` that look at drives. docs/drives.md has the details."""

    _transport: Transport

    def sequences(self, query: str = "", version: str | None = None) -> list[DriveSequence]:
        """List the sequences that the matching assets belong to, in the order of their names.

        Args:
            query: A query that picks the assets. Each figure is of those alone.
            version: A version to look at instead of the project.

        Returns:
            For each sequence, its `name`, its `sensors`, its numbers of `frames` and `assets`, its `first_step` and
            `last_step`, and its `first_time` and `last_time` in nanoseconds. What is not known is None.
        """
        return self._transport.call("POST", "sequences/", {"query": query, "version": version})["sequences"]

    def frame(self, asset_id: str) -> dict[str, Asset]:
        """Return the assets of an asset's frame by their sensors, each as `{"id", "metadata", "annotations"}`.

        Args:
            asset_id: The asset's id.

        Raises:
            NotFound: There is no such asset, or it is in no frame.
            Conflict: Two assets of the frame have the same sensor.
        """
        return self._transport.call("GET", f"assets/{quote_segment(asset_id)}/frame/")["assets"]
