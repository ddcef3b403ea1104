"""Embeddings that real models compute. Each model is loaded once."""

import shutil
import statistics
from pathlib import Path

import numpy as np
import pytest

from scenebox import InvalidInput
from tests.enrichment.helpers import get_ids
from tests.support import needs
from tests.support.images import by_path, write_image, write_images

SIGLIP = "google/siglip-base-patch16-224"
DINO = "facebook/dinov2-small"


def test_a_text_search_ranks_images_with_that_label_first(real_server, real_sec, shared_data):
    needs.model(SIGLIP)
    real_sec.index(shared_data / "coco-subset")
    assert real_sec.compute_embeddings(SIGLIP).added == 76
    labels = {asset["id"]: {each["label"] for each in asset["annotations"]} for asset in real_sec.search()}
    common = [each["value"] for each in real_sec.facets(["object.label"])["object.label"]["values"][:10]]
    precisions = {}
    for label in dict.fromkeys(["toilet", "airplane", *common]):
        text = f"{'an' if label[0] in 'aeiou' else 'a'} {label}"
        hits = [label in labels[id_] for id_ in get_ids(real_sec.similar(text=text, limit=5))]
        images = sum(label in found for found in labels.values())
        precisions[label] = f"{statistics.mean(hits):.1f} of {images} images"
        assert all(hits[:images]) or label not in ("toilet", "airplane")
    print("Precision at 5:", precisions)
    outside = get_ids(real_sec.similar(text="a toilet", query='not object(label = "toilet")', limit=70))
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
    assert get_ids(sec.similar(ids["twin.png"], limit=1, embeddings="ours")) == [ids["0001.jpg"]]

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
