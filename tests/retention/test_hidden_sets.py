"""Hidden sets and selections go once nobody uses them, unless something saved names them."""

from unittest import mock

import numpy as np
import pytest

from curation.jobs import runner
from curation.jobs.scheduling import claim_chunk
from curation.query.selections import select_assets
from curation.query.services import count_assets
from curation.runs.models import Run
from curation.sets.lookup import find_version, members_query
from curation.sets.members import get_or_create_picked_set
from curation.sets.models import SetMember
from curation.sets.services import create_set, delete_set, get_or_create_query_set
from scenebox.errors import NotFound, QueryError
from scenebox_web.retention import hidden_sets, jobs, saved_names
from scenebox_web.retention.schedule import apply_retention
from tests.retention.helpers import expire, wait
from tests.support.callers import signed_in, user
from tests.support.outcomes import add_scenes, evaluate
from tests.support.queries import add_records
from tests.versions.helpers import add_files, committed


def pick(project, ids):
    return members_query(get_or_create_picked_set(project, np.array(ids)))


def works(project, query):
    try:
        return count_assets(project, query) > 0
    except QueryError as error:
        assert "Unless it is saved, a selection is kept for 30 days" in str(error)
        return False


@pytest.mark.slow
@pytest.mark.parametrize("select", [pick, select_assets])
def test_only_what_nobody_uses_or_names_goes_and_its_address_says_so(
    project, select, django_capture_on_commit_callbacks
):
    ids = add_records(project, [(number, {}) for number in range(9)])
    unused, again, visited, *saved = queries = [select(project, [each]) for each in ids]
    create_set(project, None, "live", saved[0].replace("in_selection(", "IN_SELECTION (\n0"), live=True)
    delete_set(create_set(project, None, "trashed", saved[1], live=True))
    project.dashboards.create(name="board", query=saved[2])
    project.jobs.create(kind="leak_report", state="succeeded", result={"leaking": [{"query": saved[3]}]})
    project.saved_views.create(name="view", query=saved[4])
    project.sets.create(name="derived", slug="derived", origin_query=saved[5])
    expire(project, days=29)
    assert works(project, unused)
    select(project, [ids[1]])
    with django_capture_on_commit_callbacks(execute=True):
        count_assets(project, visited)

    expire(project, days=2)
    assert [query for query in queries if works(project, query)] == [again, visited, *saved]
    assert not SetMember.objects.filter(asset=ids[0]).exists()
    assert "kept for 30 days" in signed_in(user(project, "viewer")).get("/projects/local/", {"q": unused}).text
    assert works(project, select(project, [ids[0]]))
    project.dashboards.all().delete()
    expire(project, days=31)
    assert [query for query in queries if works(project, query)] == [*saved[:2], *saved[3:]]


def test_a_saved_lasso_an_edit_that_can_be_retried_and_an_evaluation_keep_theirs(project):
    seen = {"annotations": [{"label": "car", "bbox": [0, 0, 9, 9]}], "label_sources": ["old"]}
    ids = add_scenes(project, [seen, seen, {"annotations": seen["annotations"]}])
    queries = [select_assets(project, [each]) for each in ids[:2]]
    lasso, edited = project.stored_selections.order_by("pk").values_list("pk", flat=True)
    project.saved_views.create(name="view", options={"lasso": lasso})
    project.jobs.create(kind="edit_objects", state="failed", params={"selection": edited})
    queries.append(evaluate(project, "old").notes[0]["query"])
    project.jobs.filter(kind="evaluate").delete()
    expire(project, days=31)
    assert all(works(project, query) for query in queries)


@pytest.mark.parametrize("select", [pick, select_assets])
def test_what_is_given_out_again_during_the_search_for_names_stays(project, select):
    ids, search = add_records(project, [(0, {})]), saved_names._search
    query = select(project, ids)
    with mock.patch.object(saved_names, "_search", lambda *given: select(project, ids) and search(*given)):
        result = expire(project, days=31)
    assert works(project, query) and result["selections"] + result["hidden_sets"] == 0


def test_no_query_sees_a_set_with_half_its_members(project, monkeypatch):
    monkeypatch.setattr(hidden_sets, "_MEMBERS_PER_BATCH", 1)
    monkeypatch.setattr(jobs, "_SECONDS_PER_CHUNK", -1)
    ids = add_records(project, [(number, {}) for number in range(3)])
    query = pick(project, ids)
    wait(31)
    apply_retention()
    while SetMember.objects.count() == 3:
        runner.run_chunk(claim_chunk())
    assert SetMember.objects.count() == 2 and not works(project, query)
    assert count_assets(project, pick(project, ids)) == 3


@pytest.mark.slow
def test_a_bare_querys_versions_go_with_their_files_unless_somebody_needs_them(project, tmp_path):
    add_files(project, tmp_path, range(5))
    sets = [get_or_create_query_set(project, f'asset.name = "{number}.jpg"') for number in range(5)]
    unused, streamed, shown = (committed(project, each) for each in sets[:3])
    described = committed(project, sets[3], message="For the paper")
    named = committed(project, create_set(project, None, "named", 'asset.name = "4.jpg"'))
    loader = Run.objects.create(project=project, name="run").loaders.create(stream={}, samples=1, options={})
    loader.inputs.create(position=0, version=streamed, was_found=True, is_drawn=True, details={})
    project.saved_views.create(name="view", version=str(shown))
    [file] = (tmp_path / "store" / key for key in unused.snapshot.keys)

    assert expire(project, days=89)["hidden_sets"] == 1
    assert file.exists() and project.versions.count() == 5
    assert expire(project, days=2)["hidden_sets"] == 1
    assert not file.exists() and set(project.versions.all()) == {streamed, shown, described, named}
    with pytest.raises(NotFound, match="kept for 90 days after their last use"):
        find_version(project, str(unused))
    assert committed(project, get_or_create_query_set(project, sets[0].query)).number == 2
