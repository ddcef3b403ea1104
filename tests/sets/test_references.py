"""A saved query keeps the set that it meant."""

import pytest

from curation.dashboards.scope import Scope
from curation.dashboards.services import create_dashboard
from curation.query.services import count_assets
from curation.sets.references import Redirect
from curation.sets.services import create_set, delete_set, rename_set, restore_set
from curation.splits.services import start_split
from scenebox import QueryError
from tests.support.pages import add_scenes
from tests.support.queries import add_records


@pytest.fixture
def first(project):
    """Return a set that has one of the project's three assets."""
    add_records(project, [(number, {"metadata": {"n": number}}) for number in range(3)])
    return create_set(project, None, "first", "n = 0")


def test_only_references_to_the_name_are_rewritten():
    kept = """a = 'in_set("mid")' and `in_set("mid")` = 1 and in_set("middle") and """
    query = kept + """(IN_SET( 'Mid' ) or in_set("m\\u0069d@v2"))"""
    assert Redirect("mid", "first").rewrite_query(query) == kept + """(IN_SET( "first" ) or in_set("first@v2"))"""


def test_live_sets_and_dashboards_keep_a_set_that_they_named_by_its_middle_name(project, first):
    rename_set(first, "Middle")
    create_set(project, None, "rest", 'not in_set("Middle")', live=True)
    dashboard = create_dashboard(project, None, "d", Scope("middle", 'in_set("middle")', "rest"), [])
    rename_set(first, "Last")
    create_set(project, None, "Middle", "")
    dashboard.refresh_from_db()
    assert count_assets(project, 'in_set("rest")') == 2
    assert Scope.from_dashboard(dashboard) == Scope("first", 'in_set("first")', "rest", ("ground_truth",))


@pytest.mark.parametrize("by_renaming", [False, True])
def test_a_query_whose_set_is_gone_never_follows_a_stranger(project, first, by_renaming):
    project.sets.create(name="old", slug="old", live=True, query='in_set("lost")')
    if by_renaming:
        rename_set(first, "lost")
    else:
        create_set(project, None, "lost", "")
    with pytest.raises(QueryError, match="'lost' is gone"):
        count_assets(project, 'in_set("old")')


def test_queries_wait_for_a_set_in_the_trash_while_a_stranger_has_its_name(project, first):
    create_set(project, None, "rest", 'not in_set("first")', live=True)
    job = start_split(project, None, "first", {"a": 0.5, "b": 0.5})
    delete_set(first)
    create_set(project, None, "first", "")
    with pytest.raises(QueryError, match="has been deleted"):
        count_assets(project, 'in_set("rest")')
    restored = restore_set(first)
    job.refresh_from_db()
    assert (count_assets(project, 'in_set("rest")'), job.params["set_id"]) == (2, restored.slug)


@pytest.mark.slow
def test_streams_agree_with_counts_after_a_name_has_moved(server, sec, tmp_path):
    def rename(set_id, name):
        assert server.api("PATCH", f"projects/{sec.project}/sets/{set_id}/", json={"name": name}).status == 200

    add_scenes(sec, tmp_path, 5)
    sec.create_set("a", "speed < 1")
    sec.create_set("b", "speed > 1")
    rename("a", "holdout")
    query = 'not in_set("holdout")'
    sec.create_set("train", query, live=True)
    assert len(sec.get_streamable_set("train")) == len(sec.get_streamable_set(query=query)) == 4
    rename("a", "retired")
    rename("b", "holdout")
    assert len(sec.get_streamable_set("train")) == sec.count('in_set("train")') == 4
    assert len(sec.get_streamable_set(query=query)) == sec.count(query) == 2
