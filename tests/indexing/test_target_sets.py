"""Indexing into a set never brings back what somebody has removed from it."""

import pytest

from curation.history import retention
from curation.indexing.services import start_frame_extraction
from curation.sets.members import add_members, remove_members
from curation.sets.services import delete_set
from curation.trash.services import start_emptying
from tests.support.images import write_image
from tests.support.media import write_video


def get_names(asset_set):
    return sorted(member.asset.properties["name"] for member in asset_set.members.all())


@pytest.mark.slow
@pytest.mark.parametrize("has_expired", [False, True])
def test_a_removed_asset_stays_out_until_somebody_adds_it_again(index, settings, monkeypatch, has_expired):
    for seed, name in enumerate(["a.jpg", "b.jpg"]):
        write_image(index.source / name, seed)
    index(set_id="inbox")
    inbox, removed = index.project.sets.get(), [str(index.get("a.jpg").pk)]
    remove_members(inbox, ids=removed)
    if has_expired:
        settings.SCENEBOX_HISTORY_DAYS = -1
        monkeypatch.setattr(retention, "_SECONDS_PER_RUN", 600)
        retention.expire_changes()
        assert not index.project.changes.exists()

    write_image(index.source / "c.jpg", 2)
    index(set_id="inbox")
    assert get_names(inbox) == ["b.jpg", "c.jpg"]
    [(path, reason)] = index.problems
    assert (path, "1 asset (a.jpg)" in reason) == ("inbox", True)

    index(set_id="other")
    assert (get_names(index.project.sets.get(slug="other")), index.problems) == (["a.jpg", "b.jpg", "c.jpg"], [])
    add_members(inbox, ids=removed)
    index(set_id="inbox")
    assert (get_names(inbox), index.problems) == (["a.jpg", "b.jpg", "c.jpg"], [])

    delete_set(inbox)
    index.job = start_emptying(index.project, index.caller.user)
    index.work()
    assert not index.project.expired_removals.exists()


def test_a_removed_frame_stays_out(index):
    index.source.mkdir(exist_ok=True)
    write_video(index.source / "drive.mp4")
    index()

    def extract():
        index.job = start_frame_extraction(index.project, index.caller.user, "", 2, "jpg", "frames")
        index.work()

    extract()
    frames = index.project.sets.get()
    remove_members(frames, ids=[str(frames.members.first().asset_id)])
    extract()
    assert (frames.members.count(), [path for path, _ in index.problems]) == (3, ["frames"])
