"""The client's calls for image measures, duplicates and embeddings."""

import base64
import io
import os
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from scenebox.clients.jobs import Report, post_until_ready, run_job_for_report, run_job_for_set
from scenebox.clients.results import Embeddings, SimilarAsset, SimilarObject
from scenebox.clients.transport import Transport, as_list, as_object_ids, quote_segment
from scenebox.constants import MAX_QUERY_IMAGE_BYTES
from scenebox.errors import InvalidInput, SceneBoxError, SceneBoxWarning, name_some

_MAX_VECTORS_PER_REQUEST = 50_000
_MAX_FLOATS_PER_REQUEST = 2**21


class EnrichmentCalls:
    """The methods of `SceneEngineClient` that measure and compare images."""

    _transport: Transport

    def enrich(self, query: str = "", enrichers: Iterable[str] = (), force: bool = False) -> Report:
        """Measure the brightness, contrast, blur and perceptual hash of images, then group the project's duplicates.

        Args:
            query: A query that picks the images.
            enrichers: The names of your own enrichers to run, which must be installed on the workers.
            force: Whether to measure images again that have been measured before.
        """
        request = {"query": query, "enrichers": as_list(enrichers), "force": force}
        return run_job_for_report(self._transport, "enrich/", request)

    def duplicate_groups(self, query: str = "") -> list[list[str]]:
        """Return the ids in each group of duplicates that has two or more matches, with the best asset first.

        Args:
            query: A query that picks the assets.
        """
        return self._transport.call("POST", "duplicate-groups/", {"query": query})["groups"]

    def keep_best(self, name: str, query: str = "", keep: Iterable[str] = ()) -> str:
        """Make a set of the matches with only the best of each group of duplicates, and return its id.

        Args:
            name: The new set's name.
            query: A query that picks the assets.
            keep: The ids of assets to keep in place of the best of their groups.
        """
        return run_job_for_set(self._transport, "keep-best/", {"name": name, "query": query, "keep": as_list(keep)})

    def add_embeddings(self, ids: Iterable[Any], vectors: Any, name: str = "default", unit: str = "asset") -> int:
        """Store vectors that you computed yourself, and return how many were new or different.

        Args:
            ids: The assets' ids, or the objects' `(asset_id, annotation_id)` pairs.
            vectors: An array, tensor or list with one row for each id. All rows are checked before any is sent.
            name: The name under which the vectors are kept.
            unit: `"object"` for vectors of objects, which cannot share a name with those of assets.
        """
        ids = as_object_ids(ids) if unit == "object" else as_list(ids)
        rows = _validate_vectors(ids, vectors)
        batch_size = max(1, min(_MAX_VECTORS_PER_REQUEST, _MAX_FLOATS_PER_REQUEST // rows.shape[1]))
        written = 0
        for start in range(0, len(ids), batch_size):
            batch = slice(start, start + batch_size)
            encoded = base64.b64encode(rows[batch].tobytes()).decode()
            request = {"name": name, "ids": ids[batch], "vectors": encoded, "unit": unit}
            try:
                written += self._transport.call("POST", "embeddings/", request)["written"]
            except SceneBoxError as error:
                note = f" The first {start:,} vectors were written; sending them again does no harm." if start else ""
                raise type(error)(f"{error}{note}", error.details) from None
        return written

    def compute_embeddings(
        self, model: str | os.PathLike[str], query: str = "", name: str | None = None, unit: str = "asset"
    ) -> Report:
        """Have the workers compute a vector for each matching image or object that has none yet.

        Args:
            model: A model's name on the Hugging Face hub, or its folder on the workers. Its first use needs an
                administrator.
            query: A query that picks the images.
            name: The name under which the vectors are kept. By default it follows from the model.
            unit: `"object"` for a vector of each matching object's crop.
        """
        request = {"model": os.fspath(model), "query": query, "name": name, "unit": unit}
        return run_job_for_report(self._transport, "compute-embeddings/", request)

    def embeddings(self) -> list[Embeddings]:
        """Describe each named collection of vectors in the project."""
        return list(self._transport.pages("embeddings/"))

    def delete_embeddings(self, name: str) -> None:
        """Delete all vectors that are kept under this name.

        Args:
            name: The name of one of `embeddings()`.
        """
        self._transport.call("DELETE", f"embeddings/{quote_segment(name)}/", repeatable=False)

    def similar(
        self,
        asset_id: str | None = None,
        text: str | None = None,
        vector: Any = None,
        query: str = "",
        limit: int = 50,
        embeddings: str | None = None,
        image: Any = None,
    ) -> list[SimilarAsset]:
        """Find the assets that are most like an asset, a text, a vector or an image. Give exactly one of the four.

        Args:
            asset_id: An asset to compare with.
            text: A description to compare with, if the vectors come from a model that reads text.
            vector: An array, tensor or list to compare with.
            query: A query that picks the candidates. Those that have no vector are counted in a warning.
            limit: The maximum number of results.
            embeddings: The name of the vectors to use. It is needed only if the project has several.
            image: A path on this machine, a file's bytes or a Pillow image to compare with, if the vectors come from a
                model. It does not become an asset.

        Returns:
            An `{"id", "score"}` dict for each result, the closest first. The score is the cosine similarity.
        """
        ranking = self._rank(
            "asset", vector, image, asset_id=asset_id, text=text, query=query, limit=limit, embeddings=embeddings
        )
        return [{"id": id_, "score": score} for id_, score in ranking]

    def similar_objects(
        self,
        asset_id: str | None = None,
        annotation_id: str | None = None,
        text: str | None = None,
        vector: Any = None,
        query: str = "",
        limit: int = 50,
        embeddings: str | None = None,
        image: Any = None,
    ) -> list[SimilarObject]:
        """Find the query's matching objects that are most like an object, a text, a vector or an image.

        Args:
            asset_id: The asset that has the object to compare with.
            annotation_id: That object's `id`.
            text: A description to compare with, if the vectors come from a model that reads text.
            vector: An array, tensor or list to compare with.
            query: A query whose matching objects are the candidates.
            limit: The maximum number of results.
            embeddings: The name of the vectors to use. It is needed only if the project has several.
            image: A path on this machine, a file's bytes or a Pillow image to compare with.

        Returns:
            An `{"asset_id", "annotation_id", "score"}` dict for each result, the closest first.
        """
        example = {"asset_id": asset_id, "annotation_id": annotation_id, "text": text}
        ranking = self._rank("object", vector, image, **example, query=query, limit=limit, embeddings=embeddings)
        pairs = ((id_.split(":", 1), score) for id_, score in ranking)
        return [{"asset_id": ids[0], "annotation_id": ids[1], "score": score} for ids, score in pairs]

    def _rank(self, unit: str, vector: Any, image: Any, **request: Any) -> Iterable[tuple[str, float]]:
        request |= {"unit": unit, "vector": None if vector is None else _to_float32(vector).ravel().tolist()}
        if image is not None:
            request["image"] = base64.b64encode(_read_image(image)).decode()
        response = post_until_ready(self._transport, "similar/", request)
        if count := response["without_vector"]:
            warnings.warn(SceneBoxWarning(f"{count:,} of the matching {unit}s have no vector."), stacklevel=3)
        return zip(response["ids"], response["scores"], strict=True)

    def embedding_map(
        self, query: str = "", embeddings: str | None = None, unit: str = "asset"
    ) -> tuple[list[Any], np.ndarray]:
        """Return the ids of the matches that have a vector, and their `[N, 2]` coordinates from 0 to 1 on the map.


        Args:
            query: A query that picks the assets.
            embeddings: The name of the vectors to use. It is needed only if the project has several.
            unit: With `"object"`, each id is an `(asset_id, annotation_id)` pair.
        """
        request = {"query": query, "embeddings": embeddings, "unit": unit}
        response = post_until_ready(self._transport, "embedding-map/", request)
        ids = [tuple(id_.split(":", 1)) for id_ in response["ids"]] if unit == "object" else response["ids"]
        return ids, np.array(response["places"]).reshape(-1, 2)

    def pick_diverse(self, name: str, count: int, query: str = "", embeddings: str | None = None) -> str:
        """Make a set of the `count` matches that differ most from each other, and return its id.


        Args:
            name: The new set's name.
            count: The number of assets to take.
            query: A query that picks the assets.
            embeddings: The name of the vectors to use. It is needed only if the project has several.
        """
        request = {"name": name, "count": count, "query": query, "embeddings": embeddings}
        return run_job_for_set(self._transport, "pick-diverse/", request)


def _read_image(image: Any) -> bytes:
    """Return the bytes of an image's file. One byte past the limit is enough for the server to refuse it."""
    if isinstance(image, bytes):
        return image[: MAX_QUERY_IMAGE_BYTES + 1]
    if hasattr(image, "getexif"):
        from scenebox.images import upright_rgb  # Most programs that use the client never need Pillow.

        upright_rgb(image.copy(), for_display=True).save(png := io.BytesIO(), "PNG", compress_level=1)
        return _read_image(png.getvalue())
    if not isinstance(image, str | os.PathLike):
        raise InvalidInput(f"Give the image as a path, as bytes or as a Pillow image, not as {type(image).__name__}.")
    try:
        with open(image, "rb") as file:
            return file.read(MAX_QUERY_IMAGE_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"The image {os.fspath(image)} cannot be read: {error.strerror}.") from None


def _to_float32(values: Any) -> np.ndarray:
    try:
        if hasattr(values, "detach"):  # This recognizes a tensor without importing torch.
            values = values.detach().cpu().float()
        with np.errstate(over="ignore"):
            return np.asarray(values, "<f4")
    except (TypeError, ValueError, OverflowError):
        raise InvalidInput("Vectors must hold only numbers, and all have one length.") from None


def _validate_vectors(ids: list[str], vectors: Any) -> np.ndarray:
    """Return the vectors as a matrix with one row for each id, or raise if any of them has no direction."""
    rows = _to_float32(vectors)
    if rows.ndim != 2 or len(rows) != len(ids) or not rows.size:
        raise InvalidInput(f"Give one vector for each of the {len(ids):,} ids. These have the shape {rows.shape}.")
    is_valid = np.isfinite(rows).all(axis=1) & rows.any(axis=1)
    if invalid_ids := [str(ids[row]) for row in np.flatnonzero(~is_valid)]:
        raise InvalidInput(f"The vector of {name_some(invalid_ids)} is all zeros, or holds NaN or infinity.")
    return rows
