"""Splitting again keeps what people have done to the parts."""

import pytest

from curation.query.services import matching_ids
from curation.sets.lookup import find_set
from curation.sets.members import add_members, remove_members
from curation.sets.services import create_set
from curation.splits.models import Part
from curation.splits.services import start_split
from tests.support.queries import add_records
from tests.versions.helpers import work


def split(project):
    job = start_split(project, None, "all", {"train": 0.5, "val": 0.5})
    work()
    job.refresh_from_db()
    members = [set(map(str, matching_ids(project, f'in_set("all-{name}")'))) for name in ("train", "val")]
    assert [part["count"] for part in job.result["parts"]] == list(map(len, members))
    return *members, job.result


@pytest.mark.slow
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("is_from_release", [False, True])
def test_removed_and_moved_assets_stay_where_people_put_them(project, is_from_release):
    add_records(project, [(number, {}) for number in range(20)])
    create_set(project, None, "all", "", live=True)
    train, val, _ = split(project)
    if is_from_release:
        Part.objects.update(written=None)
    removed, moved = sorted(val)[:2]
    remove_members(find_set(project, "all-val"), ids=[removed, moved])
    add_members(find_set(project, "all-train"), ids=[moved])
    new = set(map(str, add_records(project, [(number, {}) for number in range(20, 24)])))

    for _ in range(2):
        new_train, new_val, result = split(project)
        assert (new_train - new, new_val - new) == (train | {moved}, val - {removed, moved})
        assert new < new_train | new_val
        assert result["edited"] == 2
        assert "kept your edits" in result["warnings"][-1]

    remove_members(find_set(project, "all-val"), "")
    new_train, new_val, result = split(project)
    assert (removed in new_val, moved in new_val, moved in new_train, result["edited"]) == (True, False, True, 1)
