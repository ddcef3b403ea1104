import io
import shutil
import statistics
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from curation.enrichment import diversity
from curation.enrichment.mapping import inside
from curation.formats.readers.vectors import read_vectors
from scenebox import Conflict, InvalidInput, NotFound, SceneBoxWarning
from tests.support import needs
from tests.support.images import by_path, write_image, write_images

SIGLIP, DINO = "google/siglip-base-patch16-224", "facebook/dinov2-small"


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def clustered(sec, folder, count=120, clusters=4):
    """Asset `n` lies in cluster `n % clusters`."""
    sec.add_source(folder)
    records = ({"uri": folder / f"{n}.jpg", "metadata": {"n": n, "cluster": n % clusters}} for n in range(count))
    ids, random = sec.add_assets(records, probe=False), np.random.default_rng(0)
    vectors = 10 * np.eye(16)[np.arange(count) % clusters] + random.normal(size=(count, 16))
    assert sec.add_embeddings(ids, vectors) == count
    return np.array(ids), vectors


def found_ids(results):
    return [result["id"] for result in results]


@pytest.mark.parametrize(("query", "rows"), [("", range(120)), ("cluster = 1", range(1, 120, 4)), ("n < 9", range(9))])
def test_similarity_is_exact_and_stays_inside_the_filter(sec, tmp_path, query, rows):
    ids, vectors = clustered(sec, tmp_path)
    scores = unit(vectors) @ unit(vectors[4])
    expected = sorted(set(rows) - {4}, key=lambda row: -scores[row])[:20]
    results = sec.similar(ids[4], query=query, limit=20)
    assert found_ids(results) == ids[expected].tolist()
    np.testing.assert_allclose([result["score"] for result in results], scores[expected], atol=1e-5)
    assert len(sec.assets_in_set(sec.create_set("alike", ids=found_ids(results)))) == len(expected)


def test_every_write_shows_in_the_next_search_even_after_the_cache_is_damaged(server, sec, tmp_path):
    ids, vectors = clustered(sec, tmp_path, 20)
    target = torch.ones(16, dtype=torch.bfloat16, requires_grad=True)
    assert sec.similar(vector=target)[0]["score"] < 0.9
    assert sec.add_embeddings(ids[:3], [*vectors[:2], target.tolist()]) == 1
    assert sec.similar(vector=target, limit=1) == [{"id": ids[2], "score": 1.0}]
    for path in (server.data_dir / "cache" / "vectors").rglob("*.npy"):
        path.write_bytes(path.read_bytes()[:200])
    [late] = sec.add_assets([{"uri": tmp_path / "late.jpg"}], probe=False)
    with pytest.warns(SceneBoxWarning, match="1 of the matching assets have no vector"):
        assert found_ids(sec.similar(vector=target, limit=1)) == [ids[2]]
    with pytest.raises(NotFound, match="has no vector"):
        sec.similar(late)
    assert (sec.add_embeddings([late], -np.ones((1, 16))), sec.add_embeddings([late], -np.ones((1, 16)))) == (1, 0)
    assert sec.similar(vector=target, limit=99)[-1] == {"id": late, "score": -1.0}
    assert sec.similar(vector=target, query="n > 99") == []


def test_faulty_vectors_are_refused_whole(server, sec, tmp_path):
    ids, _ = clustered(sec, tmp_path, 4)
    for given_ids, vectors, error, words in (
        (ids[:2], np.ones((2, 8)), InvalidInput, "must have 16 numbers here, not 8"),
        (ids[:2], np.ones((3, 16)), InvalidInput, "one vector for each of the 2 ids"),
        (ids[:2], [[1.0] * 16, [np.nan] * 16], InvalidInput, f"vector of {ids[1]} is all zeros, or holds NaN"),
        (ids[:2], [[1.0] * 16, [1.0]], InvalidInput, "all have one length"),
        ([ids[0], "999999999"], np.ones((2, 16)), NotFound, "no asset '999999999'"),
    ):
        with pytest.raises(error, match=words):
            sec.add_embeddings(given_ids, vectors)
    for vectors in ([[0, 0]], [["1", "2"]], "not base64", [[]], {}, [[1, 10**400]]):
        body = {"name": "other", "ids": [str(ids[0])], "vectors": vectors}
        assert server.api("POST", f"projects/{sec.project}/embeddings/", json=body).status == 400
    assert [(each["name"], each["count"]) for each in sec.embeddings()] == [("default", 4)]
    assert sec.similar(vector=np.ones(16))[0]["score"] < 0.9
    with pytest.raises(InvalidInput, match="model that reads text"):
        sec.similar(text="a cat")
    with pytest.raises(Conflict, match="were brought by users"):
        sec.compute_embeddings(DINO, name="default")


def test_several_embeddings_are_kept_apart(sec, tmp_path):
    ids, _ = clustered(sec, tmp_path, 4)
    sec.add_embeddings(ids, [[1, 0], [0, 1], [0, 1], [1, 0.1]], name="flat")
    with pytest.raises(InvalidInput, match="Name one of them: default"):
        sec.similar(ids[0])
    sec.delete_embeddings("default")
    assert found_ids(sec.similar(ids[0], limit=1)) == [ids[3]]


def test_the_most_diverse_cover_every_cluster_of_the_filter(sec, tmp_path):
    clustered(sec, tmp_path, clusters=8)
    picked = sec.pick_diverse("budget", 7, query="cluster != 3")
    assert sorted(each["metadata"]["cluster"] for each in sec.search(f'in_set("{picked}")')) == [0, 1, 2, 4, 5, 6, 7]
    assert len(sec.assets_in_set(sec.pick_diverse("all", 500))) == 120
    with pytest.raises(Conflict, match="is taken"):
        sec.pick_diverse("budget", 1)


@settings(max_examples=30)
@given(st.integers(0, 99), st.integers(1, 60), st.booleans())
def test_picking_in_batches_equals_picking_one_at_a_time(seed, count, with_copies):
    vectors = unit(np.random.default_rng(seed).normal(size=(60, 5))).astype(np.float32)
    vectors[30:] = vectors[:30] if with_copies else vectors[30:]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(diversity, "_CANDIDATES", 7)
        picks = [row for batch in diversity.farthest_first(vectors, np.arange(60), count) for row in batch]
    assert len(set(picks)) == len(picks) == count
    for step in range(1, count):
        likeness = (vectors @ vectors[picks[:step]].T).max(axis=1)
        assert likeness[picks[step]] <= likeness.min() + 1e-5


def test_the_map_keeps_clusters_apart_and_old_points_in_place(sec, tmp_path):
    ids, vectors = clustered(sec, tmp_path)
    _, before = sec.embedding_map()
    added = sec.add_assets([{"uri": tmp_path / f"new-{n}.jpg"} for n in range(8)], probe=False)
    sec.add_embeddings(added, vectors[:8] + 0.3)
    mapped, places = sec.embedding_map()
    assert (mapped, places[:120].tolist()) == ([*ids, *added], before.tolist())
    distances = np.linalg.norm(places[:, None] - places, axis=2) + 9 * np.eye(128)
    assert np.array_equal(distances.argmin(axis=1) % 4, np.arange(128) % 4)
    assert sec.embedding_map("n = 5")[1].tolist() == [before[5].tolist()]


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_map_of_very_few_has_finite_places(sec, tmp_path, count):
    clustered(sec, tmp_path, count)
    assert (np.abs(sec.embedding_map()[1] - 0.5) <= 0.5).all()


def test_a_lasso_holds_what_it_goes_around_once_or_twice():
    bent = np.array([[0, 0], [4, 0], [4, 4], [3, 4], [3, 1], [0, 1]], float)
    places = np.array([[1, 0.5], [3.5, 3], [1, 3], [5, 0.5]])
    assert [inside(places, outline).tolist() for outline in (bent, bent[::-1], np.tile(bent, (2, 1)))] == [[0, 1]] * 3


def saved(save=np.savez, **arrays):
    save(file := io.BytesIO(), **arrays)
    return io.BytesIO(file.getvalue())


def test_a_file_of_vectors_reads_the_same_however_it_was_saved():
    vectors = np.arange(1, 7).reshape(2, 3)
    for ids, stored in ((["7", "8"], vectors), ([7, 8], np.asfortranarray(vectors, ">f2")), ([b"7", b"8"], vectors)):
        found_ids, found = read_vectors(saved(np.savez_compressed, ids=ids, vectors=stored))
        assert (found_ids, found.tolist()) == (["7", "8"], vectors.tolist())
    for file in (
        io.BytesIO(saved(ids=[7, 8], vectors=vectors).getvalue()[:-30]),
        saved(ids=np.array([7, None]), vectors=vectors),
        saved(ids=["é".encode(), b"8"], vectors=vectors),
        saved(ids=[7], vectors=vectors),
        saved(names=[7, 8], vectors=vectors),
    ):
        with pytest.raises(InvalidInput, match=r"numpy\.savez"):
            read_vectors(file)


def test_a_text_search_ranks_images_with_that_label_first(real_server, real_sec, shared_data):
    needs.model(SIGLIP)
    real_sec.index(shared_data / "coco-subset")
    assert real_sec.compute_embeddings(SIGLIP).added == 76
    labels = {asset["id"]: {each["label"] for each in asset["annotations"]} for asset in real_sec.search()}
    common = [each["value"] for each in real_sec.facets(["object.label"])["object.label"]["values"][:10]]
    precisions = {}
    for label in dict.fromkeys(["toilet", "airplane", *common]):
        text = f"{'an' if label[0] in 'aeiou' else 'a'} {label}"
        hits = [label in labels[id_] for id_ in found_ids(real_sec.similar(text=text, limit=5))]
        images = sum(label in found for found in labels.values())
        precisions[label] = f"{statistics.mean(hits):.1f} of {images} images"
        assert all(hits[:images]) or label not in ("toilet", "airplane")
    print("Precision at 5:", precisions)
    outside = found_ids(real_sec.similar(text="a toilet", query='not object(label = "toilet")', limit=70))
    assert sorted(outside) == sorted(id_ for id_, found in labels.items() if "toilet" not in found)
    assert len([job for job in real_server.jobs(real_sec, "embed_text") if "toilet" in job["title"]]) == 1

    loaded = {
        " ".join(each.cmdline())
        for each in real_server.descendants()
        if "libtorch" in Path(f"/proc/{each.pid}/maps").read_text()
    }
    assert [("worker" in command) for command in loaded] == [True]


@pytest.mark.slow
def test_a_model_in_a_folder_computes_only_what_is_new_or_replaced(sec, tmp_path):
    shutil.copytree(needs.model(DINO), model := tmp_path / "ours")
    write_images(folder := tmp_path / "images", 3)
    write_image(folder / "tiny.png", 0, (3, 1))
    write_image(folder / "twin.png", 1)
    sec.index(folder)
    ids = {path: asset["id"] for path, asset in by_path(sec).items()}
    sec.add_embeddings(ids.values(), np.ones((5, 2)), name="brought")
    assert (sec.compute_embeddings(model).added, sec.compute_embeddings(model).unchanged) == (5, 5)
    assert found_ids(sec.similar(ids["twin.png"], limit=1, embeddings="ours")) == [ids["0001.jpg"]]

    write_image(folder / "twin.png", 2)
    sec.index(folder)
    assert [(each["name"], each["count"], each["dimensions"]) for each in sec.embeddings()] == [
        ("brought", 5, 2),
        ("ours", 4, 384),
    ]
    assert sec.compute_embeddings(model).added == 1
    assert found_ids(sec.similar(ids["twin.png"], limit=1, embeddings="ours")) == [ids["0002.jpg"]]
    with pytest.raises(InvalidInput, match="cannot be loaded"):
        sec.compute_embeddings(folder)
    with pytest.raises(InvalidInput, match="owner/name"):
        sec.compute_embeddings("../ours")
