"""Old changes expire, and that never lets an undo overwrite later work."""

from datetime import timedelta

import pytest
from django.utils import timezone

from curation.assets.models import Change, ChangeEntry, MemberChange
from curation.history import retention
from curation.history.undo import start_undo


@pytest.fixture(autouse=True)
def no_time_limit(monkeypatch):
    monkeypatch.setattr(retention, "_SECONDS_PER_RUN", 600)


def age(*changes, days=91, **values):
    aged = Change.objects.filter(pk__in=[change.pk for change in changes])
    aged.update(at=timezone.now() - timedelta(days=days), **values)


def test_only_old_changes_expire_and_the_data_stays(curator, project, settings, django_assert_num_queries):
    ids = curator.write({})
    curator.call("sets/", {"name": "cars", "ids": ids})
    curator.set_fields(ids[0], speed=1)
    age(*project.changes.all())
    age(recent := curator.set_fields(ids[0], speed=2), days=89)
    retention.expire_changes()
    assert list(project.changes.all()) == [recent]
    assert (ChangeEntry.objects.count(), MemberChange.objects.count()) == (1, 0)
    with django_assert_num_queries(1):
        retention.expire_changes()
    settings.SCENEBOX_HISTORY_DAYS = 30
    retention.expire_changes()
    assert not project.changes.exists()
    assert (curator.values(ids, "speed"), curator.members("cars")) == ([2], ids)


def test_a_large_change_expires_in_batches_and_cannot_be_undone_meanwhile(curator, monkeypatch):
    monkeypatch.setattr(retention, "_SECONDS_PER_RUN", -1)
    monkeypatch.setattr(retention, "_ENTRIES_PER_BATCH", 2)
    curator.write({}, {}, {})
    curator.write(*[{"metadata": {"speed": 1}}] * 3)
    age(change := curator.latest)
    retention.expire_changes()
    assert change.entries.count() == 1
    assert curator.api.post(f"/api/v1/projects/local/history/{change.pk}/undo/").status_code == 404


def test_a_change_stays_while_it_is_being_undone(curator):
    ids = curator.write({})
    start_undo(change := curator.set_fields(ids[0], speed=1), curator.user)
    age(change)
    retention.expire_changes()
    curator.run_jobs()
    assert curator.values(ids, "speed") == [None]


def test_a_kept_change_still_leaves_alone_the_work_that_has_expired(curator, project):
    ids = curator.write({}, {}, {})
    curator.write(*[{"metadata": {"speed": 1}}] * 3)
    kept = curator.latest
    curator.set_fields(ids[0], speed=2)
    curator.set_fields(ids[0], speed=1)
    curator.undo(curator.set_fields(ids[1], speed=3))
    age(*project.changes.all())
    age(kept, keep=True)
    retention.expire_changes()
    assert list(project.changes.all()) == [kept]
    assert list(curator.undo(kept)) == ["0.jpg"]
    assert curator.values(ids, "speed") == [1, None, None]


def test_expired_work_still_protects_added_assets_and_set_members(curator, project):
    ids = curator.write({}, {}, {})
    added = curator.latest
    curator.call("sets/", {"name": "cars", "ids": ids[1:]})
    filled = curator.latest
    curator.set_fields(ids[0], speed=1)
    for action in ("remove", "add"):
        curator.call(f"sets/cars/{action}/", {"ids": ids[1:2]})
    age(*project.changes.filter(pk__gt=filled.pk))
    retention.expire_changes()
    curator.undo(filled)
    curator.undo(added)
    assert curator.members("cars") == ids[1:2]
    assert [str(asset.pk) for asset in project.assets.order_by("pk")] == ids[:2]
