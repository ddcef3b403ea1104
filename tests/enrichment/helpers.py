"""The helpers that the tests of duplicates and embeddings share."""

import numpy as np

from tests.support.images import by_path


def normalize(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def add_clusters(sec, folder, count=120, clusters=4):
    """Add assets with vectors, of which number `n` lies in cluster `n % clusters`. Return the ids and vectors."""
    sec.add_source(folder)
    records = ({"uri": folder / f"{n}.jpg", "metadata": {"n": n, "cluster": n % clusters}} for n in range(count))
    ids, random = sec.add_assets(records, probe=False), np.random.default_rng(0)
    vectors = 10 * np.eye(16)[np.arange(count) % clusters] + random.normal(size=(count, 16))
    assert sec.add_embeddings(ids, vectors) == count
    return np.array(ids), vectors


def get_ids(results):
    return [result["id"] for result in results]


def get_properties_by_path(sec):
    return {path: asset["metadata"]["asset"] for path, asset in by_path(sec).items()}


def get_grouped_paths(sec, query=""):
    paths = {properties["id"]: path for path, properties in get_properties_by_path(sec).items()}
    return [[paths[id_] for id_ in ids] for ids in sec.duplicate_groups(query)]
