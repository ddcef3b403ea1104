"""Old revisions go, and whatever was built on them is built again."""

import pytest

from curation.assets.revisions import current_revision
from curation.query.columnar.compaction import refresh_cache
from curation.query.columnar.state import get_fresh_state
from curation.query.services import count_assets
from curation.sets.members import remove_members
from curation.sets.services import create_set
from curation.sets.snapshots import read_rows
from tests.retention.helpers import expire
from tests.support.queries import add_records, only_cache
from tests.versions.helpers import add_files, committed


def set_speed(project, number, speed):
    add_records(project, [(number, {"metadata": {"speed": speed}})])


def test_a_cache_that_was_fresh_goes_on_after_its_revision_has_grown_old(project):
    set_speed(project, 0, 1)
    set_speed(project, 1, 1)
    refresh_cache(project.pk)
    assert expire(project, days=89)["revisions"] == 0
    set_speed(project, 2, 1)
    assert expire(project, days=2)["revisions"] == 1
    assert project.revisions.count() == 2
    with only_cache():
        assert count_assets(project, "speed = 1") == 3


def test_a_cache_that_has_missed_expired_writes_is_not_believed(project):
    ids = add_records(project, [(number, {"metadata": {"speed": 1}}) for number in range(3)])
    cars = create_set(project, None, "cars", "")
    refresh_cache(project.pk)
    assert count_assets(project, 'in_set("cars")') == 3
    remove_members(cars, ids=[str(ids[2])])
    set_speed(project, 0, 2)
    set_speed(project, 1, 2)
    expire(project, days=91)
    assert [each.number for each in project.revisions.all()] == [current_revision(project)]
    assert get_fresh_state(project.pk) is None
    refresh_cache(project.pk)
    with only_cache():
        assert [count_assets(project, query) for query in ("speed = 2", 'in_set("cars")')] == [2, 2]


@pytest.mark.slow
def test_a_commit_takes_in_the_writes_whose_revisions_have_expired(project, tmp_path):
    ids = add_files(project, tmp_path, range(3), metadata={"speed": 1})
    cars, others = create_set(project, None, "cars", ""), create_set(project, None, "others", ids=[str(ids[1])])
    committed(project, cars)
    unchanged = committed(project, others)
    set_speed(project, 0, 7)
    remove_members(cars, ids=[str(ids[1])])
    set_speed(project, 2, 7)
    expire(project, days=91)
    rows = list(read_rows(committed(project, cars).snapshot, columns=["asset_id", "metadata"]))
    assert sorted(row["asset_id"] for row in rows) == [ids[0], ids[2]]
    assert all('"speed": 7' in row["metadata"] for row in rows)
    assert committed(project, others) == unchanged
