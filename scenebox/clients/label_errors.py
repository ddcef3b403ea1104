"""The calls of an `Evaluation` that fix its labels, and that find further data to label."""

import warnings
from collections.abc import Mapping
from typing import Any

from scenebox.clients.results import LabelError, SimilarToSlice
from scenebox.clients.transport import Transport, quote_segment
from scenebox.errors import InvalidInput, SceneBoxWarning


class FixingCalls:
    """The methods of `Evaluation` that act on what it found."""

    _transport: Transport
    id: int

    def label_errors(
        self, limit: int = 100, query: str = "", kind: str | None = None, state: str | None = "open"
    ) -> list[LabelError]:
        """Return the labels that are likely to be wrong or missing, the likeliest first.

        Args:
            limit: The most to return.
            query: Look only at these assets.
            kind: One of `"wrong_class"`, `"missing"`, `"spurious"` and `"badly_placed"`.
            state: `"open"`, `"accepted"`, `"dismissed"`, or `"outdated"` if the label has been edited since the
                evaluation. None gives all.

        Returns:
            A dict for each, with its `asset_id`, `annotation_id`, `kind`, `suggestion`, `score` and `state`, and the
            `annotation` and `prediction` as they were evaluated.
        """
        request = {"limit": limit, "query": query, "kind": kind, "state": state}
        return self._transport.call("POST", f"evaluations/{self.id}/label-errors/", request)["results"]

    def accept(self, error: Mapping[str, Any] | str) -> LabelError:
        """Apply the suggestion of one of `label_errors` to today's labels, and return the error as it is now.

        Its `change_id` is the one to `undo`. Accepting it again changes nothing. If the label has been edited since
        the evaluation, this raises `Conflict` and leaves it alone.

        Args:
            error: One of `label_errors()`, or its `key`.
        """
        return self._decide(error, "accept")

    def dismiss(self, error: Mapping[str, Any] | str) -> LabelError:
        """Take one of `label_errors` out of the queue, and leave its label as it is.

        Args:
            error: One of `label_errors()`, or its `key`.
        """
        return self._decide(error, "dismiss")

    def reopen(self, error: Mapping[str, Any] | str) -> LabelError:
        """Put a dismissed error back into the queue.

        Args:
            error: One of `label_errors()`, or its `key`.
        """
        return self._decide(error, "reopen")

    def find_similar(self, query: str, limit: int = 200, embeddings: str | None = None) -> SimilarToSlice:
        """Find the unlabelled assets that look most like those of a slice. Both need embeddings.

        Args:
            query: A query for the slice, such as that of one of `weak_slices()`.
            limit: The maximum number of results.
            embeddings: The name of the vectors to use. It is needed only if the project has several.

        Returns:
            Their `ids` and `scores`, the most similar first, and a `query` that matches exactly them.
        """
        request = {"query": query, "limit": limit, "embeddings": embeddings}
        found = self._transport.call("POST", f"evaluations/{self.id}/similar/", request)
        if found["without_vector"]:
            message = f"{found['without_vector']:,} unlabelled assets have no vector, and so were not compared."
            warnings.warn(SceneBoxWarning(message), stacklevel=2)
        return found

    def _decide(self, error: Mapping[str, Any] | str, action: str) -> LabelError:
        key = error.get("key") if isinstance(error, Mapping) else error
        if not key or not isinstance(key, str):
            raise InvalidInput(f"{action} takes one of label_errors(), or its key, not {str(error)[:60]}.")
        return self._transport.call("POST", f"evaluations/{self.id}/label-errors/{quote_segment(key)}/{action}/")
