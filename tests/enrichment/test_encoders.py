"""Embeddings that real models compute. Each model is loaded once."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from scenebox import InvalidInput
from tests.enrichment.helpers import get_ids
from tests.support import needs
from tests.support.images import by_path, write_image, write_images

SIGLIP = "google/siglip-base-patch16-224"
DINO = "facebook/dinov2-small"
PROMINENT_LABELS = ["toilet", "airplane", "book", "car", "boat", "sink", "dining table", "bus", "bowl", "laptop"]
# SigLIP reaches 0.59 to 1 on the prominent labels, and a random order about 0.15.
MIN_AVERAGE_PRECISION = 0.5
# These objects are tiny in most of their photos, so only the clearest are found. "person" is in neither list: people
# fill less than 2% of all their photos but one, and SigLIP ranks them no better than chance.
BACKGROUND_LABELS = ["chair", "cup", "bottle"]


def search_for_label(sec, label, assets):
    """Rank all images by a text that names the label, and return for each rank whether its image has the label."""
    article = "an" if label[0] in "aeiou" else "a"
    labels = {asset["id"]: {annotation["label"] for annotation in asset["annotations"]} for asset in assets}
    return [label in labels[id_] for id_ in get_ids(sec.similar(text=f"{article} {label}", limit=len(assets)))]


def compute_average_precision(hits):
    ranks = np.flatnonzero(hits) + 1
    return np.mean(np.arange(1, len(ranks) + 1) / ranks)


def list_labels_found_well(sec, assets):
    return [
        label
        for label in PROMINENT_LABELS
        if compute_average_precision(search_for_label(sec, label, assets)) >= MIN_AVERAGE_PRECISION
    ]


def shuffle_cached_vectors(server, assets):
    """Give each image another one's vector in the file that searches read, in the same way on every run."""
    ids = [int(asset["id"]) for asset in sorted(assets, key=lambda asset: asset["metadata"]["asset"]["uri"])]
    [path] = [path for path in (server.data_dir / "cache" / "vectors").rglob("*.npy") if ids[0] in np.load(path)["id"]]
    records = np.load(path, mmap_mode="r+")
    rows = np.searchsorted(records["id"], ids)
    records["vector"][rows] = records["vector"][np.random.default_rng(0).permutation(rows)]
    records.flush()


@pytest.mark.long
def test_a_text_search_ranks_images_with_that_label_first(real_server, real_sec, shared_data):
    needs.model(SIGLIP)
    real_sec.index(shared_data / "coco-subset")
    assert real_sec.compute_embeddings(SIGLIP).added == 76
    assets = list(real_sec.search())
    assert list_labels_found_well(real_sec, assets) == PROMINENT_LABELS
    for label in ("toilet", "airplane"):
        hits = search_for_label(real_sec, label, assets)
        assert all(hits[: min(5, sum(hits))]), label
    for label in BACKGROUND_LABELS:
        assert any(search_for_label(real_sec, label, assets)[:3]), label

    labels = {asset["id"]: {each["label"] for each in asset["annotations"]} for asset in assets}
    outside = get_ids(real_sec.similar(text="a toilet", query='not object(label = "toilet")', limit=70))
    assert sorted(outside) == sorted(id_ for id_, found in labels.items() if "toilet" not in found)
    assert len([job for job in real_server.jobs(real_sec, "embed_text") if "toilet" in job["title"]]) == 1

    loaded = {
        " ".join(each.cmdline())
        for each in real_server.descendants()
        if "libtorch" in Path(f"/proc/{each.pid}/maps").read_text()
    }
    assert [("worker" in command) for command in loaded] == [True], "Only the worker may load torch."

    # This control shows that no label passes by chance.
    shuffle_cached_vectors(real_server, assets)
    assert list_labels_found_well(real_sec, assets) == []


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
    assert get_ids(sec.similar(ids["twin.png"], limit=1, embeddings="ours")) == [ids["0001.jpg"]]
    assert sec.similar(image=folder / "0002.jpg", limit=1) == [
        {"id": ids["0002.jpg"], "score": pytest.approx(1, abs=1e-4)}
    ]

    write_image(folder / "twin.png", 2)
    sec.index(folder)
    assert [(each["name"], each["count"], each["dimensions"]) for each in sec.embeddings()] == [
        ("brought", 5, 2),
        ("ours", 4, 384),
    ]
    assert sec.compute_embeddings(model).added == 1
    assert get_ids(sec.similar(ids["twin.png"], limit=1, embeddings="ours")) == [ids["0002.jpg"]]
    with pytest.raises(InvalidInput, match="cannot be loaded"):
        sec.compute_embeddings(folder)
    with pytest.raises(InvalidInput, match="owner/name"):
        sec.compute_embeddings("../ours")
