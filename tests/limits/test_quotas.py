"""A project stays within its storage quota, and a refusal leaves nothing half-written."""

import io
import zipfile

import pytest

from curation.accounts.access import Caller
from curation.assets.store import store_temporary_file
from curation.exports import jobs as export_jobs
from curation.jobs.lease import Lease
from curation.limits.quotas import check_space, get_quota, reserving_space, set_quota
from scenebox import QuotaExceeded
from streaming import media
from streaming.usage import measure_storage
from tests.support.callers import call, signed_in, user, with_token
from tests.support.images import by_path, streamed, write_images, write_text
from tests.support.media import write_video
from tests.support.waiting import wait_until


@pytest.fixture
def files(sec, tmp_path):
    """Commit 20 images as `s@v1`, and return their size."""
    paths = write_images(tmp_path / "images", 20)
    sec.index(tmp_path / "images", set_id="s")
    sec.commit_set("s")
    return sum(path.stat().st_size for path in paths)


def leave_room(sec, size):
    sec.set_storage_quota(sum(sec.storage().values()) + size)


def test_writes_under_way_count_and_what_was_deleted_makes_room(project, settings, tmp_path):
    set_quota(Caller(user(project, is_superuser=True)), project, 100)
    store_temporary_file(project, "a", io.BytesIO(bytes(40)))
    with reserving_space(project.pk, 50):
        check_space(project.pk, 10)
        with pytest.raises(QuotaExceeded, match=r"needs 11 bytes more .* uses 90 bytes of its quota of 100") as refusal:
            store_temporary_file(project, "b", io.BytesIO(bytes(11)))
    assert refusal.value.details == {"quota": 100, "used": 90, "needed": 11}
    store_temporary_file(project, "c", io.BytesIO(bytes(60)))
    assert sorted(project.temporary_files.values_list("name", flat=True)) == ["a", "c"]


def test_a_packed_file_counts_between_its_write_and_its_row(sec, files, monkeypatch):
    write, finishing, unsaved, counted = media.write_to_store, Lease.finishing, [], []

    def note_write(project_id, key, content):
        write(project_id, key, content)
        unsaved.append(content.seek(0, 2))

    def measure_as_another_worker_would(lease, *output):
        if unsaved:
            with pytest.raises(QuotaExceeded) as refusal:
                check_space(lease.project.pk, 2**40)
            counted.append(refusal.value.details["used"] - sum(measure_storage(lease.project).values()) - sum(unsaved))
            unsaved.clear()
        return finishing(lease, *output)

    monkeypatch.setattr(media, "write_to_store", note_write)
    monkeypatch.setattr(Lease, "finishing", measure_as_another_worker_would)
    leave_room(sec, 2**20)
    sec.get_streamable_set("s")
    assert counted == [0, 0]  # These are the media shard, and the documents with their plan.


def test_only_the_servers_administrators_set_a_quota_and_every_member_sees_it(project):
    api, page = "/api/v1/projects/local/storage/quota/", "/projects/local/storage/"
    owner, administrator = user(project, is_superuser=True), user(project, "administrator")
    assert call(with_token(administrator), "put", api, {"bytes": 5})[0] == 403
    assert call(with_token(owner, read_only=True), "put", api, {"bytes": 5})[0] == 403
    assert signed_in(administrator).post(f"{page}quota/", {"gigabytes": 1}).status_code == 403
    for wrong in ("-1", "nan", "1e30", "much"):
        assert signed_in(owner).post(f"{page}quota/", {"gigabytes": wrong}).status_code == 400
    assert get_quota(project) is None

    signed_in(owner).post(f"{page}quota/", {"gigabytes": "1.5"})
    assert with_token(administrator).get(api).json() == {"bytes": 3 * 2**29}
    assert 'value="1.5"' in signed_in(owner).get(page).text
    text = signed_in(user(project, "viewer")).get(page).text
    assert "of 1.5\xa0GB used" in text and 'name="gigabytes"' not in text
    signed_in(owner).post(f"{page}quota/", {"gigabytes": ""})
    assert get_quota(project) is None


@pytest.mark.slow
def test_an_export_that_does_not_fit_says_what_to_free_and_works_after_that(sec, files, tmp_path):
    leave_room(sec, files * 3 // 2)
    sec.export_set("s", "coco", tmp_path / "first")
    before = sec.storage()
    with pytest.raises(QuotaExceeded, match=r"To make room, delete finished exports \(.* KB\), or delete versions"):
        sec.export_set("s", "voc", tmp_path / "second")
    assert sec.storage() == before and not (tmp_path / "second").exists()
    assert (sec.delete_exports(), sec.storage()["temporary"]) == (2, 0)
    sec.export_set("s", "coco", tmp_path / "again")
    assert len(list((tmp_path / "again").rglob("*.jpg"))) == 20


@pytest.mark.slow
def test_an_export_that_runs_out_of_room_midway_leaves_no_archive(sec, files, tmp_path, monkeypatch):
    monkeypatch.setattr(export_jobs, "_FILES_PER_PART", 7)
    leave_room(sec, files + 1)  # The originals fit, but not the archives around them.
    with pytest.raises(QuotaExceeded):
        sec.export_set("s", "coco", tmp_path / "out")
    wait_until(lambda: sec.storage()["temporary"] == 0, "the archives to go")


@pytest.mark.slow
def test_a_full_project_can_be_browsed_edited_and_streamed_and_stores_nothing_more(server, sec, files, tmp_path):
    packed = sec.get_streamable_set("s")
    leave_room(sec, 0)
    before, [asset, *_] = sec.storage(), sec.assets_in_set("s")
    thumbnail = server.browser().get(f"{server.url}/projects/{sec.project}/assets/{asset}/thumbnail")
    assert thumbnail.content.startswith(b"\xff\xd8")
    sec.tag("new", query="")
    for refused in (
        lambda: sec.commit_set("s"),
        packed.shard_urls,
        lambda: sec.add_files(tmp_path / "images"),
        lambda: sec.import_metadata(write_text(tmp_path / "a.csv", "file,a\n0000.jpg,1\n")),
    ):
        with pytest.raises(QuotaExceeded, match="free or evict packed versions"):
            refused()
    assert sec.storage() == before
    assert len(streamed(sec.get_streamable_set("s@v1"))) == 20
    assert sec.evict_shards("s@v1")["bytes_freed"] > files
    assert sec.commit_set("s") == "s@v2"
    with pytest.raises(QuotaExceeded):
        sec.get_streamable_set("s")
    sec.set_storage_quota(None)
    assert len(streamed(sec.get_streamable_set("s"))) == 20


@pytest.mark.long
def test_an_archive_that_unpacks_to_more_than_fits_adds_nothing(sec, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in write_images(tmp_path / "images", 3):
            archive.writestr(path.name, path.read_bytes() + bytes(100_000))
    sec.set_storage_quota(200_000)
    with pytest.raises(QuotaExceeded):
        sec.add_files(tmp_path / "a.zip")
    assert sec.count() == 0
    wait_until(lambda: not any(sec.storage().values()), "the upload to go")
    sec.set_storage_quota(310_000)
    sec.add_files(tmp_path / "a.zip")
    assert sec.count() == 3


@pytest.mark.long
def test_frames_that_do_not_fit_are_refused(sec, tmp_path):
    write_video(tmp_path / "a.mp4")
    sec.index(tmp_path)
    sec.set_storage_quota(100)
    with pytest.raises(QuotaExceeded):
        sec.extract_frames("")
    assert list(by_path(sec)) == ["a.mp4"]


@pytest.mark.long
def test_an_asset_is_erased_from_a_shared_shard_though_the_project_is_full(sec, files):
    sec.get_streamable_set("s")
    sec.get_streamable_set(query='asset.name != "0000.jpg"')
    sec.set_storage_quota(1)
    before = sec.storage()["media"]
    sec.delete_assets(query='asset.name = "0000.jpg"')
    sec.delete_version("s@v1")
    sec.empty_trash()
    assert 0 < sec.storage()["media"] < before
