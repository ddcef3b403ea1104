"""The client's calls for enrichment, duplicates and embeddings."""

import base64
import os
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from scenebox.clients.jobs import answer_after_jobs, run_job
from scenebox.clients.reports import Report, report_of, set_made_by
from scenebox.clients.transport import Transport, as_list, segment
from scenebox.errors import InvalidInput, SceneBoxError, SceneBoxWarning, name_some

_NUMBERS_PER_REQUEST = 2**21


class InsightCalls:
    """`embeddings` names the vectors to use. It is needed only if the project has several."""

    _transport: Transport

    def enrich(self, query: str = "", enrichers: Iterable[str] = (), force: bool = False) -> Report:
        """Measures the matching images that have not been measured, and groups the project's duplicates."""
        request = {"query": query, "enrichers": as_list(enrichers), "force": force}
        return report_of(self._transport, run_job(self._transport, "enrich/", request))

    def duplicate_groups(self, query: str = "") -> list[list[str]]:
        """The ids in each group that has two or more matches, the best first."""
        return self._transport.call("POST", "duplicate-groups/", {"query": query})["groups"]

    def keep_best(self, name: str, query: str = "", keep: Iterable[str] = ()) -> str:
        """Makes a set of the matches, with only the best of each duplicate group, or else its ids among `keep`."""
        return set_made_by(self._transport, "keep-best/", {"name": name, "query": query, "keep": as_list(keep)})

    def add_embeddings(self, ids: Iterable[str], vectors: Any, name: str = "default") -> int:
        """`vectors` is an array, tensor or list with a row for each id. Returns how many were new or different."""
        ids = as_list(ids)
        rows, written = _as_rows(ids, vectors), 0
        step = max(1, min(50_000, _NUMBERS_PER_REQUEST // rows.shape[1]))
        for start in range(0, len(ids), step):
            packed = base64.b64encode(rows[start : start + step].tobytes()).decode()
            request = {"name": name, "ids": ids[start : start + step], "vectors": packed}
            try:
                written += self._transport.call("POST", "embeddings/", request)["written"]
            except SceneBoxError as error:
                note = f" The first {start:,} vectors were written; sending them again does no harm." * (start > 0)
                raise type(error)(f"{error}{note}", error.details) from None
        return written

    def compute_embeddings(self, model: str | os.PathLike[str], query: str = "", name: str | None = None) -> Report:
        """`model` is on the Hugging Face hub, or in a folder on the workers. Its first use needs an administrator."""
        request = {"model": os.fspath(model), "query": query, "name": name}
        return report_of(self._transport, run_job(self._transport, "compute-embeddings/", request))

    def embeddings(self) -> list[dict[str, Any]]:
        return list(self._transport.pages("embeddings/"))

    def delete_embeddings(self, name: str) -> None:
        self._transport.call("DELETE", f"embeddings/{segment(name)}/", repeatable=False)

    def similar(
        self,
        asset_id: str | None = None,
        text: str | None = None,
        vector: Any = None,
        query: str = "",
        limit: int = 50,
        embeddings: str | None = None,
    ) -> list[dict[str, Any]]:
        """`{"id", "score"}` of the matches that are most like an asset, a text or a vector, the closest first."""
        request = {"asset_id": asset_id, "text": text, "query": query, "limit": limit, "embeddings": embeddings}
        request["vector"] = None if vector is None else _as_numbers(vector).ravel().tolist()
        found = answer_after_jobs(self._transport, "similar/", request)
        if count := found["without_vector"]:
            warnings.warn(SceneBoxWarning(f"{count:,} of the matching assets have no vector."), stacklevel=2)
        return [{"id": id_, "score": score} for id_, score in zip(found["ids"], found["scores"], strict=True)]

    def embedding_map(self, query: str = "", embeddings: str | None = None) -> tuple[list[str], np.ndarray]:
        """The ids of the matches that have a vector, and their `[N, 2]` places from 0 to 1."""
        found = answer_after_jobs(self._transport, "embedding-map/", {"query": query, "embeddings": embeddings})
        return found["ids"], np.array(found["places"]).reshape(-1, 2)

    def pick_diverse(self, name: str, count: int, query: str = "", embeddings: str | None = None) -> str:
        """Makes a set of the `count` most diverse matches, and returns its id."""
        request = {"name": name, "count": count, "query": query, "embeddings": embeddings}
        return set_made_by(self._transport, "pick-diverse/", request)


def _as_numbers(given: Any) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            return np.asarray(given.detach().cpu().float() if hasattr(given, "detach") else given, "<f4")
    except (TypeError, ValueError, OverflowError):
        raise InvalidInput("Vectors must hold only numbers, and all have one length.") from None


def _as_rows(ids: list[str], vectors: Any) -> np.ndarray:
    """All are checked before the first is sent."""
    rows = _as_numbers(vectors)
    if rows.ndim != 2 or len(rows) != len(ids) or not rows.size:
        raise InvalidInput(f"Give one vector for each of the {len(ids):,} ids. These have the shape {rows.shape}.")
    if faulty := [str(ids[row]) for row in np.flatnonzero(~(np.isfinite(rows).all(axis=1) & rows.any(axis=1)))]:
        raise InvalidInput(f"The vector of {name_some(faulty)} is all zeros, or holds NaN or infinity.")
    return rows
