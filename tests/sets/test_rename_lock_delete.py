"""Renaming, locking and deleting sets."""

import pytest

from scenebox import Conflict, NotFound, QueryError
from tests.support.images import write_images


def change(server, sec, set_id, method="PATCH", **values):
    return server.api(method, f"projects/{sec.project}/sets/{set_id}/", json=values)


def test_a_renamed_set_answers_to_its_id_and_its_new_name(server, sec):
    sec.create_set("old")
    sec.create_set("other")
    assert change(server, sec, "old", name="New name").json()["id"] == "old"
    assert sec.count('in_set("old") or in_set("new name")') == 0
    assert change(server, sec, "other", name="new-name").status == 409
    with pytest.raises(Conflict):
        sec.create_set("New Name")
    assert [entry["text"] for entry in sec.complete('in_set("new')["suggestions"]] == ['"old"']


def test_a_locked_set_refuses_every_change_and_can_still_be_committed(server, sec, tmp_path):
    write_images(tmp_path, 2)
    sec.index(tmp_path, set_id="test")
    change(server, sec, "test", locked=True)
    for call in (sec.add_assets_to_set, sec.remove_assets_from_set, lambda set_id, _: sec.index(tmp_path, set_id)):
        with pytest.raises(Conflict, match="is locked"):
            call("test", "")
    assert [change(server, sec, "test", name="b").status, change(server, sec, "test", "DELETE").status] == [409, 409]
    assert sec.commit_set("test") == "test@v1"
    change(server, sec, "test", locked=False)
    assert sec.remove_assets_from_set("test", "") == 2


@pytest.mark.slow
def test_the_versions_of_a_deleted_set_never_come_to_mean_anything_else(server, sec, tmp_path):
    write_images(tmp_path, 2)
    sec.index(tmp_path, set_id="train")
    sec.create_set("scratch", "")
    version = sec.commit_set("train")
    assert [change(server, sec, name, "DELETE").status for name in ("train", "scratch")] == [204, 204]
    assert (sec.count(), sec.count(f'in_set("{version}")'), len(sec.get_streamable_set(version))) == (2, 2, 2)
    with pytest.raises(NotFound, match="has been deleted"):
        sec.get_streamable_set("train")
    with pytest.raises(QueryError, match="has been deleted"):
        sec.count('in_set("train")')
    with pytest.raises(Conflict, match="deleted set"):
        sec.create_set("train")
    assert sec.create_set("scratch") == "scratch"
