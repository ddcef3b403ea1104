import pytest

from scenebox import Conflict, IntegrityError, InvalidInput, NotFound, QueryError
from tests.support.images import streamed, write_image, write_images


@pytest.fixture
def files(tmp_path):
    return write_images(tmp_path, 6)


@pytest.fixture
def ids(sec, files):
    sec.add_source(files[0].parent)
    records = [{"uri": path, "metadata": {"n": n}, "annotations": [{"label": "cat"}]} for n, path in enumerate(files)]
    return sec.add_assets(records)


def test_a_static_set_keeps_its_members_and_a_live_one_follows_its_query(sec, ids):
    sec.create_set("static", query="n < 2")
    sec.create_set("live", query="n < 2", live=True)
    sec.update_metadata(ids[5], {"n": 0})
    assert sec.assets_in_set("static") == ids[:2]
    assert sec.assets_in_set("live") == [*ids[:2], ids[5]]
    assert sec.count('in_set("live") and not in_set("static")') == 1
    with pytest.raises(InvalidInput, match="live set"):
        sec.add_assets_to_set("live", ids=ids)


def test_members_are_added_and_removed_by_query_or_id(sec, ids):
    sec.create_set("s")
    assert sec.add_assets_to_set("s", ids=ids[:2] * 2) == 2
    assert sec.add_assets_to_set("s", query="n < 4") == 2
    assert sec.remove_assets_from_set("s", ids=[]) == 0
    assert sec.remove_assets_from_set("s", query='in_set("s") and n in (0, 3)') == 2
    assert sec.assets_in_set("s") == ids[1:3]
    with pytest.raises(InvalidInput, match="either a query or ids"):
        sec.remove_assets_from_set("s")


def test_a_failed_set_is_not_left_half_made(server, sec, ids, tmp_path):
    other = server.new_project(f"other-{sec.project}")
    with pytest.raises(NotFound, match=ids[0]):
        other.create_set("s", ids=ids)
    with pytest.raises(QueryError):
        other.create_set("s", query="n = 1")
    assert other.create_set("s") == "s"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "set_id"),
    [("Night Rain!", "night-rain"), ("夜の雨", "夜の雨"), ("दिन", "दिन"), ("a/b.c", "a-b-c"), ("train_v2", "train_v2")],
)
def test_a_set_id_is_a_slug_in_any_script(sec, ids, name, set_id):
    assert sec.create_set(name, ids=ids) == set_id
    assert sec.assets_in_set(name) == sec.assets_in_set(sec.commit_set(set_id)) == ids
    with pytest.raises(Conflict, match="taken"):
        sec.create_set(name.upper())


def test_unknown_sets_and_versions_are_named(sec, ids):
    sec.create_set("train", ids=ids)
    with pytest.raises(NotFound, match="Did you mean train"):
        sec.assets_in_set("trian")
    with pytest.raises(NotFound, match="has no version"):
        sec.get_streamable_set("train@v1")
    with pytest.raises(QueryError, match="Did you mean train") as raised:
        sec.count('n = 1 or in_set("trian")')
    assert raised.value.position == 9
    with pytest.raises(InvalidInput, match="never change"):
        sec.add_assets_to_set(sec.commit_set("train"), ids=ids)


@pytest.mark.slow
def test_a_version_is_made_only_by_a_change_and_never_changes(server, sec, ids, files):
    sec.create_set("s", query="n < 3")
    assert sec.commit_set("s", "first") == "s@v1"
    sec.update_metadata(ids[5], {"outside": True})
    sec.add_assets([{"uri": files[0], "annotations": [{"label": "cat"}]}])
    assert sec.commit_set("s") == "s@v1"

    sec.add_assets([{"uri": files[0], "annotations": [{"label": "ant"}]}])
    sec.remove_assets_from_set("s", ids=[ids[1]])
    assert sec.commit_set("s") == "s@v2"
    old, new = sec.get_streamable_set("s@v1"), sec.get_streamable_set("s@v2")
    assert (old.classes, new.classes) == (["cat"], ["cat", "ant"])
    assert [annotations[0]["label"] for _, _, annotations in streamed(old).values()] == ["cat"] * 3
    assert sec.count('in_set("s@v1") and not in_set("s@v2")') == 1

    sec.add_assets([{"uri": files[0], "annotations": [{"label": "cat"}]}])
    sec.add_assets_to_set("s", ids=[ids[1]])
    assert sec.get_streamable_set("s").version == "s@v3"
    assert len(server.jobs(sec, "pack_media")) == 2  # v3 has v1's snapshot, and so its shards.


@pytest.mark.slow
def test_predictions_reach_a_version_only_when_asked_for(sec, ids, files):
    sec.create_set("s", ids=ids[:1])
    first = sec.get_streamable_set("s")
    sec.add_assets([{"uri": files[0], "annotations": [{"label": "guess", "source": "model"}]}])
    assert sec.get_streamable_set("s").version == first.version

    [(_, _, annotations)] = streamed(sec.get_streamable_set("s", label_sources=["model", "ground_truth"])).values()
    assert [a["label"] for a in annotations] == ["cat", "guess"]
    with pytest.raises(InvalidInput, match=r"no label source 'modle'\. It has: model"):
        sec.commit_set("s", label_sources=["modle"])
    with pytest.raises(InvalidInput, match="holds the label sources"):
        sec.get_streamable_set(first.version, label_sources=["model"])


@pytest.mark.slow
def test_a_commit_probes_what_was_added_unprobed_and_names_what_is_gone(sec, tmp_path):
    sec.add_source(tmp_path)
    sec.add_assets([{"uri": write_image(tmp_path / "here.jpg")}, {"uri": tmp_path / "late.jpg"}], probe=False)
    assert sec.count("exists(asset.sha256)") == 0
    sec.create_set("s", query="")
    with pytest.raises(IntegrityError, match=r"late\.jpg"):
        sec.commit_set("s")
    write_image(tmp_path / "late.jpg")
    assert sec.commit_set("s") == "s@v1"
    assert sec.count("asset.width = 32") == 2

    (tmp_path / "here.jpg").unlink()
    sec.index(tmp_path)
    with pytest.raises(IntegrityError, match=r"here\.jpg"):
        sec.commit_set("s")


def test_an_empty_set_streams_nothing(sec, ids):
    streamable_set = sec.get_streamable_set(query="n > 99")
    loader = streamable_set.pytorch_dataloader(batch_size=4, shuffle=True)
    assert (len(streamable_set), len(loader), list(loader)) == (0, 0, [])
