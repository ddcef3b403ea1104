"""`add_assets` and `update_metadata`."""

import datetime
import enum
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from scenebox import InvalidInput, NotFound, SceneBoxWarning
from tests.support.images import streamed, write_image


@pytest.fixture
def image(sec, tmp_path):
    sec.add_source(tmp_path)
    return write_image(tmp_path / "a.jpg")


def own_metadata(asset_metadata):
    return {key: value for key, value in asset_metadata.items() if key != "asset"}


def test_any_json_comes_back_exactly_from_search_and_from_shards(sec, image):
    metadata = {
        "text": ["0012345", "20240624_120000", "", "e+1", "😀 \\ \t\n\"'"],
        "whole": [9007199254740993, -(2**63), 10**30 + 1],
        "float": [1.0, 1e23, 1.5e300, 5e-324, 0.1],
        "nested": {"a.b": [{"x": [[1], []]}], "": None, "yes": True},
    }
    sec.add_assets([{"uri": image, "metadata": metadata}])
    [found] = sec.search("whole = 9007199254740993 and whole = 1000000000000000000000000000001 and float = 1e23")
    [(_, packed, _)] = streamed(sec.get_streamable_set(query="")).values()
    for returned in (found["metadata"], packed):
        assert own_metadata(returned) == metadata
        assert {type(value) for value in returned["float"]} == {float}
    assert sec.count("whole = 9007199254740992") == 0


def test_numpy_values_dates_and_enums_are_sent_as_json(sec, image):
    Sky = enum.Enum("Sky", {"CLEAR": "clear"})
    values = {"n": np.int64(3), "v": np.array([0.5]), "day": datetime.date(2024, 6, 1), "sky": Sky.CLEAR}
    sec.add_assets([{"uri": image, "metadata": values, "annotations": [{"label": 3, "bbox": np.arange(1, 5)}]}])
    assert sec.count('n = 3 and v = 0.5 and day = "2024-06-01" and object(label = "3" and area = 12)') == 1
    assert sec.count('sky = "clear"') == 1


def test_what_cannot_be_stored_is_replaced_and_reported(sec, image):
    metadata = {"nan": float("nan"), "inf": [float("-inf")], "nul": "a\0b", "asset": "mine"}
    with pytest.warns(SceneBoxWarning, match=r"nan was replaced.*-inf was replaced.*NUL.*user_asset"):
        sec.add_assets([{"uri": image, "metadata": metadata}])
    [asset] = sec.search()
    assert own_metadata(asset["metadata"]) == {"nan": None, "inf": [None], "nul": "a\ufffdb", "user_asset": "mine"}


def test_a_known_uri_merges_metadata_and_replaces_only_the_given_label_sources(sec, image):
    annotations = [{"label": "cat", "bbox": [1, 1, 2, 2]}, {"label": "fox", "source": "model", "confidence": 0.4}]
    first = sec.add_assets([{"uri": image, "metadata": {"a": 1, "b": 1}, "annotations": annotations}])
    second = sec.add_assets([{"uri": image, "metadata": {"b": True}, "annotations": [{"label": "dog", "pose": "up"}]}])
    [asset] = sec.search("a = 1 and b = true")
    assert first == second == [asset["id"]]
    assert [(a["label"], a["source"], a["type"], a["attributes"]) for a in asset["annotations"]] == [
        ("dog", "ground_truth", "classification", {"pose": "up"}),
        ("fox", "model", "classification", {}),
    ]
    with pytest.warns(SceneBoxWarning, match="removed 1 annotation of ground_truth"):
        sec.add_assets([{"uri": image, "annotations": []}])
    assert sec.count('labelled("ground_truth") and objects() = 1') == 1


def test_what_search_returned_can_be_sent_back_unchanged(sec, image):
    shapes = [
        {"label": "a", "type": "polygon", "points": [[1, 2], [5, 2], [5, 8]]},
        {"label": "b", "points": [1, 2, 5, 8]},
        {"label": "c", "keypoints": [1, 2, 2, 5, 8, 1, 0, 0, 0]},
        {"label": "d", "mask": {"size": [24, 32], "counts": [26, 6, 90, 6, 640]}},
        {"label": "e", "cuboid": {"center": [0, 0, 0], "size": [1, 1, 1]}},
    ]
    sec.add_assets([{"uri": image, "metadata": {"a": 1}, "annotations": shapes}])
    [before] = sec.search()
    assert [a["type"] for a in before["annotations"]] == ["polygon", "polyline", "keypoints", "mask", "cuboid"]
    assert [a.get("bbox") for a in before["annotations"]] == [[1, 2, 4, 6]] * 3 + [[1, 2, 5, 6], None]
    sec.add_assets([{"uri": image, "metadata": before["metadata"], "annotations": before["annotations"]}])
    assert list(sec.search()) == [before]


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize("probe", [True, False])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"metadata": [1]}, "JSON object"),
        ({"metadata": nested(40)}, "32 levels"),
        ({"metadata": {"big": "x" * 2**21}}, "over 1,048,576"),
        ({"metadata": {"set": {1}}}, "JSON has no set"),
        ({"weather": "rain"}, 'Put it in "metadata"'),
        ({"annotations": [{"bbox": [1, 2, 3, 4]}]}, "annotation 0: The label"),
        ({"annotations": [{"label": "a", "bbox": [1, 2, 3]}]}, "list of 4 numbers"),
        ({"annotations": [{"label": "a", "type": "polygon"}]}, "needs 'polygons'"),
    ],
)
def test_one_bad_record_writes_none(sec, image, fault, words, probe):
    with pytest.raises(InvalidInput, match=words):
        sec.add_assets([{"uri": write_image(image.with_name("good.jpg"))}, {"uri": image, **fault}], probe=probe)
    assert sec.count() == 0


def test_unreadable_files_are_listed_and_stop_nothing(sec, image):
    image.with_name("empty.jpg").touch()
    records = [{"uri": image.with_name(name)} for name in ("empty.jpg", "a.jpg", "gone.jpg")]
    with pytest.warns(SceneBoxWarning, match=r"is empty.*does not exist") as warned:
        ids = sec.add_assets(records)
    assert ids == [None, next(sec.search())["id"], None]
    assert (sec.count(), len(warned[0].message.problems)) == (1, 2)
    with pytest.raises(InvalidInput, match="None of the files"):
        sec.add_assets(records[:1])


@pytest.mark.slow
def test_ids_follow_the_records_across_requests_and_rival_writers(server, sec, image):
    records = [{"uri": image.with_name(f"{n}.jpg"), "metadata": {"n": n}} for n in range(5_500)]
    with ThreadPoolExecutor(3) as pool:
        orders = [records, records[::-1], records]
        results = list(pool.map(lambda order: server.client(sec.project).add_assets(order, probe=False), orders))
    assert results[0] == results[1][::-1] == results[2] == [asset["id"] for asset in sec.search(sort="n")]
    assert {"scope": "metadata", "path": "n", "types": {"integer": 5_500}, "count": 5_500} in sec.fields()


def test_update_metadata_merges_and_removes(sec, image):
    [asset_id] = sec.add_assets([{"uri": image, "metadata": {"a": 1, "b": 2, "c": 3}}])
    sec.update_metadata(asset_id, {"a": "x", "d": 4}, remove=["b", "never there"])
    assert own_metadata(next(sec.search())["metadata"]) == {"a": "x", "c": 3, "d": 4}
    assert sec.count("b = 2") == 0
    with pytest.raises(InvalidInput, match="SceneBox's own"):
        sec.update_metadata(asset_id, {}, remove="asset")
    for unknown in ("999999999", "abc", "", "../x", "9" * 30):
        with pytest.raises(NotFound):
            sec.update_metadata(unknown, {"a": 1})
