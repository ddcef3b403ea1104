"""Both query engines leave the trash out, and the cache follows it without being built again."""

import pytest

from curation.query.columnar.compaction import refresh_cache
from curation.query.columnar.state import get_fresh_state
from curation.query.facets import get_facets
from curation.query.services import count_assets
from curation.sets.services import create_set
from curation.trash.assets import move_assets
from tests.support.queries import add_records, list_matches, only_cache, only_sql

CAR = {"label": "car", "bbox": [1, 2, 3, 4]}


@pytest.fixture
def ids(project):
    ids = add_records(project, [(n, {"metadata": {"n": n}, "annotations": [CAR]}) for n in range(10)])
    create_set(project, None, "all", "")
    refresh_cache(project.pk)
    return ids


def assert_both_engines_see(project, expected):
    for engine in (only_sql, only_cache):
        with engine():
            for query in ("", 'in_set("all")', "not n < 0", 'object(label = "car")'):
                assert list_matches(project, query) == expected
            assert list_matches(project, "", "-n") == expected[::-1]
            assert count_assets(project, "", "object") == len(expected)
            assert len(get_facets(project, ["n"], "", 50)["n"]["values"]) == len(expected)


def get_segment_files(project):
    return {layer.segment.file.path for layer in get_fresh_state(project.pk).layers if layer.segment.file}


def test_a_deletion_is_a_tombstone_and_a_restore_lifts_it(project, ids):
    files = get_segment_files(project)
    assert move_assets(project, ids[:2], trashed=True) == 2
    assert_both_engines_see(project, ids[2:])
    refresh_cache(project.pk)
    assert_both_engines_see(project, ids[2:])
    assert get_segment_files(project) == files

    assert move_assets(project, ids[:1], trashed=False) == 1
    assert_both_engines_see(project, ids[:1] + ids[2:])
    refresh_cache(project.pk)
    assert_both_engines_see(project, ids[:1] + ids[2:])


@pytest.mark.parametrize("count", [7, 10])
def test_assets_come_back_after_compaction_has_dropped_their_rows(project, ids, count):
    move_assets(project, ids[:count], trashed=True)
    state = refresh_cache(project.pk)
    assert [id_ for layer in state.layers for id_ in layer.segment.rows.ids] == ids[count:]
    assert_both_engines_see(project, ids[count:])

    move_assets(project, ids, trashed=False)
    assert_both_engines_see(project, ids)
    refresh_cache(project.pk)
    assert_both_engines_see(project, ids)
