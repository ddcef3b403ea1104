"""Searching with an image that is no asset."""

import pytest
from PIL import Image

from curation.enrichment import query_images
from scenebox import InvalidInput, NotFound
from tests.enrichment.helpers import add_shades, get_ids
from tests.support.images import encoded, picture


def test_the_client_searches_with_a_path_bytes_or_pixels(server, sec, tmp_path, monkeypatch):
    ids = add_shades(sec, tmp_path, 4, monkeypatch)
    sec.add_embeddings(ids[:1], [[1, 0]], name="brought")
    assert sec.similar(image=tmp_path / "3.png", limit=1) == [{"id": ids[3], "score": 1}]
    assert get_ids(sec.similar(image=(tmp_path / "3.png").read_bytes(), query="n < 3")) == ids[2::-1]
    assert len(server.jobs(sec, "embed_query_image")) == 1
    assert get_ids(sec.similar(image=Image.new("RGBA", (9, 9), "red"))) == ids
    assert sec.count() == 4

    monkeypatch.setattr(query_images, "MAX_QUERY_IMAGE_BYTES", 2**20)
    for message, options in {
        "is not a JPEG": {"image": b"No picture"},
        "at most 1 MB": {"image": bytes(2**20 + 1)},
        "cannot be read": {"image": tmp_path / "absent.png"},
        "not as list": {"image": [1, 2]},
        "Give one of": {"image": tmp_path / "0.png", "text": "red"},
        "no model to read a new image": {"image": tmp_path / "0.png", "embeddings": "brought"},
    }.items():
        with pytest.raises(InvalidInput, match=message):
            sec.similar(**options)


def test_only_the_latest_images_and_those_of_saved_views_are_kept(project, monkeypatch):
    monkeypatch.setattr(query_images, "_IMAGES_KEPT", 2)

    def store(seed):
        return query_images.store_image(project, encoded(picture(seed))).key

    saved, repeated = store(0), store(1)
    project.saved_views.create(name="mine", options={"image": saved})
    old = store(2)
    assert store(1) == repeated
    newest = store(3)
    assert set(project.query_images.values_list("key", flat=True)) == {saved, repeated, newest}
    with pytest.raises(NotFound, match="Give it again"):
        query_images.find_image(project, old)
