"""Users' own vectors, and the search among them."""

import io

import numpy as np
import pytest
import torch

from curation.formats.readers.vectors import read_vectors
from scenebox import Conflict, InvalidInput, NotFound, SceneBoxWarning
from tests.enrichment.helpers import add_clusters, get_ids, normalize


@pytest.mark.parametrize(("query", "rows"), [("", range(120)), ("cluster = 1", range(1, 120, 4)), ("n < 9", range(9))])
def test_similarity_is_exact_and_stays_inside_the_filter(sec, tmp_path, query, rows):
    ids, vectors = add_clusters(sec, tmp_path)
    scores = normalize(vectors) @ normalize(vectors[4])
    expected = sorted(set(rows) - {4}, key=lambda row: -scores[row])[:20]
    results = sec.similar(ids[4], query=query, limit=20)
    assert get_ids(results) == ids[expected].tolist()
    np.testing.assert_allclose([result["score"] for result in results], scores[expected], atol=1e-5)
    assert len(sec.assets_in_set(sec.create_set("alike", ids=get_ids(results)))) == len(expected)


def test_every_write_shows_in_the_next_search_even_after_the_cache_is_damaged(server, sec, tmp_path):
    ids, vectors = add_clusters(sec, tmp_path, 20)
    target = torch.ones(16, dtype=torch.bfloat16, requires_grad=True)
    assert sec.similar(vector=target)[0]["score"] < 0.9
    assert sec.add_embeddings(ids[:3], [*vectors[:2], target.tolist()]) == 1
    assert sec.similar(vector=target, limit=1) == [{"id": ids[2], "score": 1.0}]
    for path in (server.data_dir / "cache" / "vectors").rglob("*.npy"):
        path.write_bytes(path.read_bytes()[:200])
    [late] = sec.add_assets([{"uri": tmp_path / "late.jpg"}], probe=False)
    with pytest.warns(SceneBoxWarning, match="1 of the matching assets have no vector"):
        assert get_ids(sec.similar(vector=target, limit=1)) == [ids[2]]
    with pytest.raises(NotFound, match="has no vector"):
        sec.similar(late)
    assert (sec.add_embeddings([late], -np.ones((1, 16))), sec.add_embeddings([late], -np.ones((1, 16)))) == (1, 0)
    assert sec.similar(vector=target, limit=99)[-1] == {"id": late, "score": -1.0}
    assert sec.similar(vector=target, query="n > 99") == []


def test_faulty_vectors_are_refused_whole(server, sec, tmp_path):
    ids, _ = add_clusters(sec, tmp_path, 4)
    for sent_ids, vectors, error, words in (
        (ids[:2], np.ones((2, 8)), InvalidInput, "must have 16 numbers here, not 8"),
        (ids[:2], np.ones((3, 16)), InvalidInput, "one vector for each of the 2 ids"),
        (ids[:2], [[1.0] * 16, [np.nan] * 16], InvalidInput, f"vector of {ids[1]} is all zeros, or holds NaN"),
        (ids[:2], [[1.0] * 16, [1.0]], InvalidInput, "all have one length"),
        ([ids[0], "999999999"], np.ones((2, 16)), NotFound, "no asset '999999999'"),
    ):
        with pytest.raises(error, match=words):
            sec.add_embeddings(sent_ids, vectors)
    for vectors in ([[0, 0]], [["1", "2"]], "not base64", [[]], {}, [[1, 10**400]]):
        body = {"name": "other", "ids": [str(ids[0])], "vectors": vectors}
        assert server.api("POST", f"projects/{sec.project}/embeddings/", json=body).status == 400
    assert [(each["name"], each["count"]) for each in sec.embeddings()] == [("default", 4)]
    assert sec.similar(vector=np.ones(16))[0]["score"] < 0.9
    with pytest.raises(InvalidInput, match="model that reads text"):
        sec.similar(text="a cat")
    with pytest.raises(Conflict, match="were brought by users"):
        sec.compute_embeddings("facebook/dinov2-small", name="default")


def test_several_embeddings_are_kept_apart(sec, tmp_path):
    ids, _ = add_clusters(sec, tmp_path, 4)
    sec.add_embeddings(ids, [[1, 0], [0, 1], [0, 1], [1, 0.1]], name="flat")
    with pytest.raises(InvalidInput, match="Name one of them: default"):
        sec.similar(ids[0])
    sec.delete_embeddings("default")
    assert get_ids(sec.similar(ids[0], limit=1)) == [ids[3]]


def build_npz(save=np.savez, **arrays):
    save(file := io.BytesIO(), **arrays)
    return io.BytesIO(file.getvalue())


def test_a_file_of_vectors_reads_the_same_however_it_was_saved():
    vectors = np.arange(1, 7).reshape(2, 3)
    for ids, stored in ((["7", "8"], vectors), ([7, 8], np.asfortranarray(vectors, ">f2")), ([b"7", b"8"], vectors)):
        read_ids, read = read_vectors(build_npz(np.savez_compressed, ids=ids, vectors=stored))
        assert (read_ids, read.tolist()) == (["7", "8"], vectors.tolist())
    for file in (
        io.BytesIO(build_npz(ids=[7, 8], vectors=vectors).getvalue()[:-30]),
        build_npz(ids=np.array([7, None]), vectors=vectors),
        build_npz(ids=["é".encode(), b"8"], vectors=vectors),
        build_npz(ids=[7], vectors=vectors),
        build_npz(names=[7, 8], vectors=vectors),
    ):
        with pytest.raises(InvalidInput, match=r"numpy\.savez"):
            read_vectors(file)
