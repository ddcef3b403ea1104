"""Opens an evaluation's frozen content. Queries run on it as they do on a version's, through the query cache."""

import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from curation.evaluation import engine, files
from curation.evaluation.capture import to_images
from curation.evaluation.models import Evaluation
from curation.query.columnar.versions import CachedSnapshot, SnapshotSource, open_snapshot
from curation.query.services import match_frozen
from curation.query.versions import VersionCatalogue, read_snapshot
from curation.sets.snapshots import read_file

Answer = TypeVar("Answer")
_RESULTS_IN_MEMORY = 4


class FrozenCatalogue(VersionCatalogue):
    """Looks up an evaluation's fields. As in live queries, predictions are hidden unless `source` is named."""

    def __init__(self, evaluation: Evaluation, snapshot: CachedSnapshot) -> None:
        super().__init__(evaluation.project, snapshot)
        self._predictions = evaluation.predictions
        self.own_evaluation = evaluation.name

    def get_prediction_sources(self) -> frozenset[str]:
        return frozenset([self._predictions])


def load_result(evaluation: Evaluation) -> engine.Result:
    return load_result_by_digest(evaluation.project_id, evaluation.result_digest)


load_result_by_digest = functools.lru_cache(_RESULTS_IN_MEMORY)(files.read_result)


def get_digests(*evaluations: Evaluation) -> tuple[str, ...]:
    """Return a key for answers that are kept in memory. After a restore, an id can mean another evaluation."""
    return tuple(digest for each in evaluations for digest in (each.result_digest, each.assets_digest))


def read_frozen(evaluation: Evaluation, read: Callable[[FrozenCatalogue], Answer]) -> Answer:
    """Call `read` with the frozen assets' catalogue. It must be safe to repeat."""
    source = _get_source(evaluation)
    return read_snapshot(
        source.reference, lambda: open_snapshot(source), lambda snapshot: read(FrozenCatalogue(evaluation, snapshot))
    )


def select_ids(evaluation: Evaluation, query: str) -> np.ndarray:
    """Return the ascending ids of the scored assets that matched the query when they were frozen."""
    if not query.strip():
        return load_result(evaluation).asset_ids
    return read_frozen(evaluation, lambda catalogue: match_frozen(catalogue, query))


def read_assets(evaluation: Evaluation, ids: Sequence[int]) -> list[dict[str, Any]]:
    """Return the `id`, `metadata` and `annotations` of scored assets as they were frozen, with both label sources."""
    return read_frozen(evaluation, lambda catalogue: catalogue.snapshot.describe_assets(ids))


def read_images(evaluation: Evaluation) -> Iterator[engine.Image]:
    """Yield all scored assets as the engine was given them, in any order."""
    key = files.get_assets_key(evaluation.project_id, evaluation.assets_digest)
    for rows in read_file(key, files.ASSETS_SCHEMA.names):
        yield from to_images(rows, (evaluation.ground_truth, evaluation.predictions))


def read_ids(evaluation: Evaluation) -> np.ndarray:
    """Return the ids of the scored assets, in any order, without loading the result."""
    groups = read_file(files.get_assets_key(evaluation.project_id, evaluation.assets_digest), ["asset_id"])
    return np.concatenate([group["asset_id"].to_numpy() for group in groups])


def is_cache_needed(project_id: int, digest: str) -> bool:
    return Evaluation.objects.filter(project=project_id, assets_digest=digest).exists()


def _get_source(evaluation: Evaluation) -> SnapshotSource:
    project_id, digest, count = evaluation.project_id, evaluation.assets_digest, evaluation.asset_count

    def read_from(start: int) -> Generator[pa.Table, None, None]:
        yield from read_file(files.get_assets_key(project_id, digest), rows=range(start, count))

    return SnapshotSource(f"The evaluation “{evaluation}”", project_id, digest, count, read_from)
