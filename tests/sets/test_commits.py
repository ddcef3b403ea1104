"""A commit writes its snapshot in parts, reads only what has changed, and shows the set at one instant."""

import json
import random

import numpy as np
import pytest

from curation.assets.models import Labels
from curation.core import bitmaps
from curation.jobs.models import Chunk
from curation.jobs.runner import release_all_leases, run_chunk
from curation.jobs.scheduling import claim_chunk
from curation.query.services import matching_ids
from curation.sets import capture, drafts, parts
from curation.sets.members import change_members, find_version_page
from curation.sets.services import change_query, create_set, start_commit
from curation.sets.snapshots import read_rows
from scenebox.shards.documents import sort_key
from tests.support.queries import add_records
from tests.versions.helpers import add_files, committed, work

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(parts, "MAX_MEAN_ROWS", 8)
    monkeypatch.setattr(drafts, "MAX_ROWS_IN_ONE_READ", 10)


@pytest.fixture
def read_ids(monkeypatch):
    """Return a list that gets the id of each asset whose row a commit reads from the database."""
    ids = []

    def read_assets(project, wanted, *arguments):
        ids.extend(wanted.tolist())
        return capture.read_assets(project, wanted, *arguments)

    monkeypatch.setattr(drafts, "read_assets", read_assets)
    return ids


def assert_equals_the_set(version):
    project = version.project
    ids = matching_ids(project, f'in_set("{version.asset_set}")').tolist()
    labels = dict(Labels.objects.filter(source="ground_truth").values_list("asset_id", "annotations"))
    expected = [(id_, project.assets.get(pk=id_).metadata, labels.get(id_, [])) for id_ in sorted(ids, key=sort_key)]
    rows = read_rows(version.snapshot)
    assert [(row["asset_id"], json.loads(row["metadata"]), json.loads(row["annotations"])) for row in rows] == expected
    assert matching_ids(project, f'in_set("{version}")').tolist() == ids
    assert version.snapshot.asset_count == len(ids)
    assert sum(version.snapshot.class_counts.values()) == sum(len(annotations) for _, _, annotations in expected)


@pytest.mark.slow
def test_commit_after_commit_equals_the_set_however_it_changes(project, tmp_path):
    rng = random.Random(0)
    ids = add_files(project, tmp_path, range(48), metadata={"n": 5})
    banned = create_set(project, None, "banned")
    live = create_set(project, None, "live", 'n > 2 and not in_set("banned")', live=True)
    for step in range(12):
        numbers = rng.sample(range(48), rng.choice([1, 4, 30]))
        if step % 4 == 0:
            add_records(project, [(n, {"metadata": {"n": rng.randrange(9)}}) for n in numbers])
        elif step % 4 == 1:
            add_records(project, [(n, {"annotations": [{"label": rng.choice("abc")}]}) for n in numbers])
        elif step % 4 == 2:
            change_members(banned, np.sort([ids[n] for n in numbers]), add=step != 6)
        else:
            change_query(live, f'n > {rng.choice([-1, 7])} and not in_set("banned")')
        assert_equals_the_set(version := committed(project, live))
    assert len({version.snapshot.parts.count() for version in live.versions.all()}) > 1
    assert committed(project, create_set(project, None, "twin", 'in_set("live")')).snapshot == version.snapshot


@pytest.mark.slow
def test_a_commit_reads_and_writes_only_what_has_changed(project, tmp_path, read_ids):
    ids = add_files(project, tmp_path, range(40), metadata={"n": 1})
    asset_set = create_set(project, None, "most", ids=list(map(str, ids[1:])))
    first = committed(project, asset_set)
    read_ids.clear()
    add_records(project, [(0, {"metadata": {"n": 2}})])
    assert (committed(project, asset_set), read_ids) == (first, [])

    add_records(project, [(7, {"metadata": {"n": 2}})])
    second = committed(project, asset_set)
    assert read_ids == [ids[7]]
    assert (len(second.snapshot.keys), len(set(second.snapshot.keys) - set(first.snapshot.keys))) == (8, 1)
    assert find_version_page(second, limit=5, cursor=str(ids[10])).ids == ids[11:16]


@pytest.mark.slow
def test_a_write_between_two_parts_is_wholly_in_the_version_and_a_crash_repeats_one_part(project, tmp_path, read_ids):
    add_files(project, tmp_path, range(40), metadata={"n": 1})
    asset_set = create_set(project, None, "live", "n < 9", live=True)
    job = start_commit(asset_set, None)
    work(job, until="write_draft_part")
    for _ in range(3):
        run_chunk(claim_chunk())
    claim_chunk()
    release_all_leases()  # This is what a server does when it starts after a crash.
    add_records(project, [(n, {"metadata": {"n": 2 if n % 5 else 9}}) for n in range(20)])
    work(job, until="plan_second_draft")
    assert len(read_ids) == len(set(read_ids)) == 40
    work()
    assert len(read_ids) == 40 + 16 and not Chunk.objects.exists()
    assert_equals_the_set(version := asset_set.versions.get())
    assert len(list((tmp_path / "store").rglob("*.parquet"))) == len(set(version.snapshot.keys))


@pytest.mark.slow
def test_a_damaged_part_of_the_last_version_does_not_stop_the_next(project, tmp_path):
    add_files(project, tmp_path, range(20), metadata={"n": 1})
    first = committed(project, asset_set := create_set(project, None, "all", ""))
    for key in first.snapshot.keys:
        (tmp_path / "store" / key).write_bytes(b"damaged")
    add_records(project, [(7, {"metadata": {"n": 2}})])
    assert_equals_the_set(second := committed(project, asset_set))
    (tmp_path / "store" / second.snapshot.keys[0]).write_bytes(b"damaged")
    assert committed(project, asset_set, reads_everything=True) == second
    assert_equals_the_set(second)


def test_bitmaps_keep_any_ids():
    ids = np.array([0, 7, 8, 8_191, 8_192, 2**40 + 3])
    assert bitmaps.from_blocks(reversed(list(bitmaps.to_blocks(ids)))).tolist() == ids.tolist()
    assert bitmaps.from_blocks(bitmaps.to_blocks(ids[:0])).tolist() == []
