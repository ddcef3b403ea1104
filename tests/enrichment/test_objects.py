"""The embeddings of objects: finding a mislabelled one, and what edits do to their vectors."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from scenebox import Conflict, InvalidInput, NotFound, SceneBoxWarning
from tests.support import needs
from tests.support.images import reasons

COLOURS = {"tomato": (220, 30, 20), "lime": (40, 210, 30)}
LEFT, RIGHT = [4, 4, 24, 24], [44, 4, 24, 24]
MODEL = "ours/colours"
TOMATOES, LIMES = 'object(label = "tomato")', 'object(label = "lime")'


@pytest.fixture
def encoder(monkeypatch):
    """Stand in for a model with one whose vector is the colour in the middle of a picture."""
    model = SimpleNamespace(revision="1", takes_text=False, before_encoding=lambda: None)

    def encode_images(images):
        model.before_encoding()
        return np.array([image.getpixel((image.width // 2, image.height // 2)) for image in images], float)

    model.encode_images = encode_images
    monkeypatch.setattr("curation.enrichment.jobs.get_encoder", lambda space: model)
    return model


def write_fruit(path, number):
    """Write a tomato beside a lime. The file lies on its side, and EXIF says how to turn it."""
    image = Image.new("RGB", (72, 32), "blue")
    for colour, (x, y, width, height) in zip(COLOURS.values(), (LEFT, RIGHT), strict=True):
        image.paste(tuple(value + 4 * number for value in colour), (x, y, x + width, y + height))
    exif = Image.Exif()
    exif[0x0112] = 6
    image.rotate(90, expand=True).save(path, quality=95, exif=exif)
    return path


def add_fruit(sec, folder, count):
    sec.add_source(folder)
    annotations = [{"label": "tomato", "bbox": LEFT}, {"label": "lime", "bbox": RIGHT}]
    return sec.add_assets(
        {"uri": write_fruit(folder / f"{n}.jpg", n), "annotations": annotations} for n in range(count)
    )


def list_objects(sec, query=""):
    return [(each["asset_id"], each["annotation"]["id"]) for each in sec.search_objects(query)]


def to_pairs(results):
    return [(each["asset_id"], each["annotation_id"]) for each in results]


def find_odd_one_on_map(sec):
    """Return the objects whose three nearest neighbours on the map all have another label."""
    labels = {
        (each["asset_id"], each["annotation"]["id"]): each["annotation"]["label"] for each in sec.search_objects()
    }
    ids, places = sec.embedding_map(unit="object")
    nearest = np.linalg.norm(places[:, None] - places, axis=2).argsort(axis=1)[:, 1:4]
    return [id_ for id_, rows in zip(ids, nearest, strict=True) if all(labels[ids[row]] != labels[id_] for row in rows)]


@pytest.mark.slow
def test_a_planted_mistake_is_found_by_likeness_and_on_the_map(sec, tmp_path, encoder):
    add_fruit(sec, tmp_path, 6)
    example, _, planted, *_ = list_objects(sec, TOMATOES)
    sec.update_annotation(*planted, label="lime")
    assert sec.compute_embeddings(MODEL, unit="object").added == 12

    first, second = sec.similar_objects(*example, query=LIMES, limit=2)
    assert to_pairs([first]) == [planted]
    assert first["score"] > 0.99 > 0.6 > second["score"]
    assert find_odd_one_on_map(sec) == [planted]
    sec.relabel_objects("tomato", ids=[first])
    assert find_odd_one_on_map(sec) == []
    assert sec.tag_objects("odd", ids=sec.similar_objects(*example, query='object(label = "none")')).annotations == 0
    assert sec.compute_embeddings(MODEL, unit="object").unchanged == 12


@pytest.mark.slow
def test_a_vector_follows_its_object_through_edits_the_trash_and_a_purge(sec, tmp_path, encoder):
    ids = add_fruit(sec, tmp_path, 3)
    example, moved, deleted = list_objects(sec, TOMATOES)

    def compute():
        return sec.compute_embeddings(MODEL, unit="object").added

    def find_tomatoes():
        return {*to_pairs(each for each in sec.similar_objects(*example) if each["score"] > 0.99)}

    def count_vectors():
        return sec.embeddings()[0]["count"]

    assert (compute(), find_tomatoes()) == (6, {moved, deleted})
    sec.update_annotation(*moved, bbox=RIGHT)
    with pytest.warns(SceneBoxWarning, match="1 of the matching objects have no vector"):
        assert find_tomatoes() == {deleted}
    with pytest.raises(NotFound, match="has moved"):
        sec.similar_objects(*moved)
    assert (compute(), find_tomatoes()) == (1, {deleted})

    sec.delete_annotation(*deleted)
    assert find_tomatoes() == set()
    sec.undo(next(sec.history())["id"])
    assert find_tomatoes() == {deleted}
    sec.delete_assets(ids=ids[2:])
    assert (compute(), find_tomatoes(), count_vectors()) == (0, set(), 6)
    sec.empty_trash()
    assert count_vectors() == 4
    sec.delete_annotation(*moved)
    assert (compute(), count_vectors()) == (0, 3)

    write_fruit(tmp_path / "0.jpg", 5)
    sec.index(tmp_path)
    assert (count_vectors(), compute()) == (1, 2)


def test_objects_that_get_no_vector_are_named(sec, tmp_path, encoder):
    [asset_id] = add_fruit(sec, tmp_path, 1)
    sec.add_annotation(asset_id, {"label": "salad"})
    sec.add_assets(
        [{"uri": tmp_path / "0.jpg", "annotations": [{"label": "far", "bbox": [500, 0, 5, 5], "source": "b"}]}]
    )
    [moving] = list_objects(sec, TOMATOES)
    encoder.before_encoding = lambda: sec.update_annotation(*moving, bbox=RIGHT)
    report = sec.compute_embeddings(MODEL, unit="object")
    assert "“far” lies outside the image" in reasons(report) and "without a box" in reasons(report)
    assert sec.embedding_map(unit="object")[0] == list_objects(sec, LIMES)


def test_vectors_that_users_bring_for_objects_never_mix_with_those_of_assets(sec, tmp_path):
    ids = add_fruit(sec, tmp_path, 2)
    objects = list_objects(sec)
    sec.add_embeddings(ids, np.eye(2))
    assert sec.add_embeddings(objects, [[1, 0], [0, 1], [1, 0.1], [1, 1]], "crops", unit="object") == 4
    sec.update_annotation(*objects[2], bbox=[1, 1, 9, 9])
    assert to_pairs(sec.similar_objects(vector=[1, 0])) == [objects[n] for n in (0, 2, 3, 1)]
    assert [each["id"] for each in sec.similar(vector=[0, 1])] == ids[::-1]
    for error, call in (
        (Conflict, lambda: sec.add_embeddings(ids, np.eye(2), "crops")),
        (NotFound, lambda: sec.add_embeddings([(ids[0], "none")], [[1, 0]], "crops", unit="object")),
        (InvalidInput, lambda: sec.similar(ids[0], embeddings="crops")),
        (InvalidInput, lambda: sec.similar_objects(ids[0])),
        (InvalidInput, lambda: sec.pick_diverse("varied", 1, embeddings="crops")),
    ):
        with pytest.raises(error):
            call()
    sec.delete_embeddings("crops")
    assert [(each["name"], each["unit"]) for each in sec.embeddings()] == [("default", "asset")]


@pytest.mark.long
def test_a_real_model_finds_a_toilet_that_is_labelled_as_an_airplane(sec, shared_data):
    model = needs.model("facebook/dinov2-small")
    sec.index(shared_data / "coco-subset")
    large = 'object(label in ("toilet", "airplane") and area > 15000)'
    example, planted, *_ = list_objects(sec, 'object(label = "toilet" and area > 15000)')
    sec.relabel_objects("airplane", ids=[planted])
    assert sec.compute_embeddings(model, large, unit="object").added == sec.count(large, unit="object")
    found = sec.similar_objects(*example, query='object(label = "airplane" and area > 15000)')
    assert len(found) > 3
    assert to_pairs(found)[0] == planted
