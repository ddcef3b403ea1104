"""Stored selections, the keys of objects, and sorting by the objects that match, on both engines."""

import pytest

from curation.accounts.services import create_project
from curation.assets.services import describe_assets, find_asset
from curation.editing.annotations import delete_annotation
from curation.query.columnar.compaction import refresh_cache
from curation.query.field_values import get_field, read_object_values
from curation.query.keys import Members, object_key
from curation.query.selections import select_assets, selection_query
from curation.query.services import count_assets, describe_members, find_members, matching_ids
from curation.sets.services import create_set
from scenebox import QueryError
from tests.support.queries import add_records, list_matches, only_cache, only_sql

SCORES = [{"chair": 0.2, "table": 0.99}, {"chair": 0.9, "table": 0.1}, {"table": 0.5, "chair": 0.6}, {"table": 0.7}]


@pytest.fixture(params=[only_cache, only_sql])
def ids(request, project):
    records = [
        {"metadata": {"n": n}, "annotations": [{"label": label, "confidence": score} for label, score in row.items()]}
        for n, row in enumerate(SCORES)
    ]
    added = add_records(project, enumerate(records))
    refresh_cache(project.pk, is_quiet=True)
    with request.param():
        yield added


def list_scores(project, query):
    described = describe_members(project, find_members(project, query, "object"), "object")
    return [each["annotation"]["confidence"] for each in described.values()]


def test_assets_are_sorted_by_the_objects_that_match(project, ids):
    def order(query, sort):
        return [ids.index(id_) for id_ in list_matches(project, query, sort, page_size=1)]

    assert order('object(label = "chair")', "-object.confidence") == [1, 2, 0]
    assert order('object(label = "chair")', "object.confidence") == [0, 2, 1]
    assert order('object(label = "chair") or n = 3', "-object.confidence") == [1, 2, 0, 3]
    assert order('asset(object(label = "chair"))', "-object.confidence") == [0, 1, 2]
    assert order("", "-object.confidence") == [0, 1, 3, 2]


def test_a_selection_of_objects_narrows_a_query_and_outlasts_edits(project, ids):
    everything = find_members(project, "", "object")
    pairs = [(int(asset["id"]), each["id"]) for asset in describe_assets(ids) for each in asset["annotations"]]
    assert everything.keys.tolist() == [object_key(*pair) for pair in pairs]
    assert everything.asset_ids.tolist() == [asset_id for asset_id, _ in pairs]

    chosen = everything.take([5, 1, 2])
    selected = selection_query(project, chosen, "object")
    assert selection_query(project, everything.take([1, 2, 2, 5]), "object") == selected
    assert list_scores(project, selected) == [0.99, 0.9, 0.6]
    assert list_scores(project, f'object(label = "chair") and n < 2 and {selected}') == [0.9]
    assert matching_ids(project, f"not {selected}").tolist() == ids[3:]
    assert count_assets(project, f"asset({selected})", "object") == 6
    assert count_assets(project, f'in_set("{create_set(project, None, "live", selected, live=True)}")') == 3
    for field, expected in (("object.label", ["chair", "table", "chair"]), ("n", [2, 0, 1])):
        column = read_object_values(get_field(project, field), chosen)
        assert [column.values[code] for code in column.codes[column.rows.argsort()]] == expected

    delete_annotation(find_asset(project, str(ids[0])), pairs[0][1])  # The selected table moves up by one position.
    assert list_scores(project, selected) == [0.99, 0.9, 0.6]


def test_a_selection_of_assets_is_known_only_to_its_project(project, ids):
    selected = select_assets(project, [ids[2], ids[0]])
    assert matching_ids(project, selected).tolist() == [ids[0], ids[2]]
    assert count_assets(project, selected, "object") == 4
    for unit in ("asset", "object"):
        assert count_assets(project, selection_query(project, Members.of_assets([]), unit), unit) == 0
    for query, message in ((selected, "has no selection"), ("in_selection(1.5)", "by its number")):
        with pytest.raises(QueryError, match=message):
            count_assets(create_project(f"other-{len(message)}"), query)
    with pytest.raises(QueryError, match="cannot stand inside"):
        count_assets(project, f"object({selected})")
