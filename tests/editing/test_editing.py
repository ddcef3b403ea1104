import pytest

from curation.assets.services import describe_assets, find_asset
from curation.core.parsing import parse_value
from curation.editing import viewer_edits
from curation.editing.services import apply_edit, field_edit, tag_edit
from scenebox import InvalidInput
from tests.support.queries import add_records


def own_metadata(ids):
    return [{k: v for k, v in asset["metadata"].items() if k != "asset"} for asset in describe_assets(ids)]


@pytest.mark.parametrize(
    ("text", "kind", "types", "words"),
    [
        ("1,5", "auto", {"float"}, "holds numbers"),
        ("yes", "auto", {"boolean"}, "holds true or false"),
        (" ", "auto", set(), "Give a value"),
        ("{'a': 1}", "auto", set(), "not valid JSON"),
        ("[" * 100_000, "json", set(), "not valid JSON"),
        ("[NaN]", "json", set(), "cannot be stored"),
        ("[" * 40 + "]" * 40, "json", set(), "nested more than"),
    ],
    ids=range(7),
)
def test_values_that_could_mean_something_else_are_refused(text, kind, types, words):
    with pytest.raises(InvalidInput, match=words):
        field_edit("a", parse_value(text, kind, types))


@pytest.mark.parametrize("name", ["", "a..b", "`open", "asset", "asset.width"])
def test_unusable_field_names_are_refused(name):
    with pytest.raises(InvalidInput):
        field_edit(name, 1)


def test_a_nested_field_is_set_beside_its_neighbours_and_never_over_a_value(project):
    documents = [{"camera": {"lens": "wide", "iso": 1}}, {}, {"camera": "front"}]
    ids, refused = add_records(project, enumerate({"metadata": each} for each in documents)), {}
    assert apply_edit(project, ids, field_edit("camera.lens", 2**70), refused) == 2
    assert own_metadata(ids) == [{"camera": {"lens": 2**70, "iso": 1}}, {"camera": {"lens": 2**70}}, documents[2]]
    assert list(refused.values()) == ["camera holds a value or a list, and not fields."]
    apply_edit(project, ids[:2], field_edit("camera.lens", None, remove=True))
    apply_edit(project, ids[1:], field_edit("camera", None, remove=True))
    apply_edit(project, ids[2:], field_edit("`a.b`", 1))
    assert own_metadata(ids) == [{"camera": {"iso": 1}}, {}, {"a.b": 1}]


def test_tags_are_tidied_and_added_once(project):
    ids = add_records(project, [(0, {})])
    assert [apply_edit(project, ids, tag_edit(text)) for text in ("a,  b c ,,cafe\u0301", "caf\xe9, a")] == [1, 0]
    apply_edit(project, ids, tag_edit("a", remove=True))
    assert find_asset(project, str(ids[0])).properties["tags"] == ["b c", "caf\xe9"]


def test_fixing_one_label_leaves_the_others_and_their_ids(project):
    given = [{"label": "cat", "bbox": [1, 2, 3.5, 4], "category_id": 17, "n": n} for n in range(3)]
    ids = add_records(project, [(0, {"annotations": [*given, {"label": "cat", "source": "model"}]})])
    asset, before = find_asset(project, str(ids[0])), describe_assets(ids)[0]["annotations"]
    with pytest.raises(InvalidInput, match="above zero"):
        viewer_edits.correct_box(asset, before[1]["id"], "dog", [0, 0, 0, 1])
    viewer_edits.correct_box(asset, before[1]["id"], " dog ")
    after = describe_assets(ids)[0]["annotations"]
    assert after.pop(1) | {"id": ""} == before.pop(1) | {"id": "", "label": "dog", "attributes": {"n": 1}}
    assert after == before
