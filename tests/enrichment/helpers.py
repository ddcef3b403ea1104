"""The helpers that the tests of duplicates and embeddings share."""

import numpy as np
from PIL import Image, ImageColor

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


class ColourEncoder:
    """Stands in for a model. An image's vector is its mean colour, and a text's is the colour that it names."""

    revision, takes_text = "1", True

    def encode_images(self, images):
        return np.array([np.asarray(image).mean(axis=(0, 1)) for image in images])

    def encode_text(self, text):
        return np.array([ImageColor.getrgb(text)], float)


def add_shades(sec, folder, count, monkeypatch):
    """Add and embed images that go from red to blue, and return their ids in that order."""
    monkeypatch.setattr("curation.enrichment.jobs.get_encoder", lambda space: ColourEncoder())
    sec.add_source(folder)
    for number, blue in enumerate(np.linspace(0, 255, count).astype(int).tolist()):
        Image.new("RGB", (32, 24), (255 - blue, 0, blue)).save(folder / f"{number}.png")
    ids = sec.add_assets({"uri": folder / f"{number}.png", "metadata": {"n": number}} for number in range(count))
    sec.compute_embeddings("tests/colours")
    return ids
