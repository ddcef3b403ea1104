"""Eviction, deletion and clean-up free shared files, and never the last copy of something that a version holds."""

import re
from unittest import mock

import numpy as np
import pytest

from curation.assets.models import Asset
from curation.jobs.lease import Lease, LeaseLost
from curation.jobs.runner import release_all_leases
from curation.jobs.services import cancel_job
from curation.sets.members import change_members
from curation.sets.services import create_set
from curation.trash.versions import start_version_deletion
from scenebox import IntegrityError
from scenebox_web.maintenance import clean_up
from streaming import sweeping
from streaming.eviction import start_eviction
from streaming.originals import read_media
from streaming.services import get_or_start_pack, get_or_start_shards
from tests.streaming.helpers import list_files, pack_in_format_1
from tests.support.images import streamed, write_image
from tests.support.queries import add_records
from tests.versions.helpers import add_files, committed, work

pytestmark = pytest.mark.slow

FEW = 'asset.name < "0010"'


def test_the_kinds_add_up_to_the_store_and_the_page_frees_what_is_spare(server, sec, files):
    sec.get_streamable_set(query=FEW).filter('asset.name != "0003.jpg"')
    sec.get_streamable_set("s").shard_urls()
    browser, page = server.browser(), f"{server.url}/projects/{sec.project}/storage/"
    browser.get(f"{server.url}/projects/{sec.project}/assets/{sec.assets_in_set('s')[0]}/thumbnail").raise_for_status()
    folder = list_files(server, sec, "media")[0].parents[1]
    sizes = sec.storage()
    assert sum(sizes.values()) == sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    assert {kind for kind, size in sizes.items() if size} == {"media", "documents", "shards", "snapshots", "thumbnails"}
    text = " ".join(re.sub("<[^>]*>", "", browser.get(page).text).split())
    assert "the matches of asset.name &lt; &quot;0010&quot; (v1) Also filtered by asset.name != " in text
    assert "s@v1" in text and "Free up to" in text

    assert sec.free_storage()["shards_evicted"] == 8
    assert list_files(server, sec, "media") and not list(folder.glob("shards/*.tar*"))
    assert "Free up to" not in browser.get(page).text
    assert len(streamed(sec.get_streamable_set("s"))) == 200


def test_a_version_that_streams_from_self_contained_shards_keeps_them_when_storage_is_freed(server, sec, files):
    streamable_set = pack_in_format_1(server, sec, "s")
    for path in files:
        path.unlink()
    # The shards are now the only copy, and the filter's media come from there.
    assert len(streamed(streamable_set.filter(FEW))) == 10
    assert sec.free_storage()["bytes_freed"] == 0


@pytest.mark.parametrize("is_packed", [True, False])
def test_evicting_one_version_keeps_the_last_copy_of_anothers_original(server, sec, files, is_packed):
    whole, original = sec.get_streamable_set("s").version, files[100].read_bytes()
    few = sec.get_streamable_set(query=FEW).version
    if not is_packed:
        assert sec.evict_shards(whole)["shards_shared"] == 1
    write_image(files[100], seed=999)
    assert sec.evict_shards(few)["shards_evicted"] == 0
    sec.free_storage()
    assert streamed(sec.get_streamable_set(whole), decode="bytes")["0100.jpg"][0] == original
    with pytest.raises(IntegrityError, match="only copy"):
        sec.evict_shards(whole)


def test_erasure_takes_an_asset_out_of_a_shard_that_other_versions_share(server, sec, files):
    def is_stored():
        return any(secret in path.read_bytes() for path in list_files(server, sec, "media"))

    secret, first = files[0].read_bytes(), sec.get_streamable_set("s").version
    sec.delete_assets('asset.name = "0000.jpg"')
    second = sec.get_streamable_set("s")
    report = sec.empty_trash()
    assert (report.versions, [key.split("/")[2] for key in report.shards]) == ([first], ["media"])
    assert is_stored()
    for path in files:
        path.unlink()
    sec.delete_version(first)
    assert not is_stored()
    assert len(streamed(second)) == 199
    assert sec.empty_trash().shards == []


def test_what_only_an_older_versions_self_contained_shards_hold_still_streams_and_outlives_them(server, sec, files):
    first, originals = pack_in_format_1(server, sec, "s").version, [path.read_bytes() for path in files]
    sec.tag(["seen"], query="")
    second = sec.commit_set("s")
    for path in files[5:15]:
        path.unlink()
    assert streamed(sec.get_streamable_set(query=FEW), decode="bytes")["0007.jpg"][0] == originals[7]
    sec.delete_version(first)
    assert sec.storage()["shards"] == 0
    assert streamed(sec.get_streamable_set(second), decode="bytes")["0012.jpg"][0] == originals[12]


def test_erasure_also_works_if_the_version_goes_first(server, sec, files):
    first = sec.get_streamable_set("s").version
    few = sec.get_streamable_set(query=FEW)
    sec.delete_version(first)
    sec.delete_assets('asset.name = "0100.jpg"')
    assert sec.empty_trash().shards == []
    assert not any(files[100].read_bytes() in path.read_bytes() for path in list_files(server, sec, "media"))
    assert len(streamed(few)) == 10


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    ("start", "last_step"), [(get_or_start_pack, "publish_plan"), (get_or_start_shards, "publish_pack")]
)
def test_a_clean_up_frees_what_a_cancelled_pack_has_left(project, tmp_path, monkeypatch, start, last_step):
    def remove_unused():
        list(clean_up.remove_unused(min_age=0, dry_run=False))
        return [path for path in (tmp_path / "store").rglob("*.*") if path.suffix != ".parquet"]

    monkeypatch.setattr(clean_up, "refuse_unless_only_owner", lambda: None)
    add_files(project, tmp_path, range(3))
    work(job := start(committed(project, create_set(project, None, "all", "")), None), until=last_step)
    assert len(remove_unused()) == (3 if last_step == "publish_plan" else 1)

    cancel_job(job)
    original = next((tmp_path / "source").rglob("*.jpg"))
    content = original.read_bytes()
    original.unlink()
    [kept] = remove_unused()
    assert kept.parent.name == "media" and content in kept.read_bytes()
    original.write_bytes(content)
    assert remove_unused() == []
    assert not project.shards.exists() and not project.pack_files.exists()


@pytest.mark.django_db(transaction=True)
def test_a_pack_that_meant_to_share_evicted_media_packs_them(project, tmp_path):
    add_files(project, tmp_path, range(5))
    asset_set = create_set(project, None, "all", "")
    work(get_or_start_pack(old := committed(project, asset_set), None))
    add_records(project, [(0, {"metadata": {"edited": True}})])
    work(get_or_start_pack(new := committed(project, asset_set), None), until="publish_plan")
    work(start_eviction(old, None))
    assert not project.pack_files.filter(kind="media").exists()
    work()
    files = get_or_start_pack(new, None).files.all()
    assert len(files) == 3 and all((tmp_path / "store" / file.key).exists() for file in files)


@pytest.mark.django_db(transaction=True)
def test_a_version_that_is_committed_during_a_sweep_keeps_its_media(project, tmp_path):
    add_files(project, tmp_path, range(3))
    old = committed(project, asset_set := create_set(project, None, "all", ""))
    work(get_or_start_pack(old, None))
    old.snapshot.plans.all().delete()
    [sweep] = sweeping.plan_shard_sweeps(project, project.pack_files.filter(kind="media"), verified=old.snapshot)
    add_records(project, [(0, {"metadata": {"edited": True}})])
    committed(project, asset_set)
    next((tmp_path / "source").rglob("*.jpg")).unlink()
    sweeping.sweep_shard(project, sweep, outcome := sweeping.Outcome())
    assert (outcome.removed, len(outcome.last_copies)) == ([], 1)


@pytest.fixture
def shared_shard(project, tmp_path):
    """Return three versions of 4, 3 and 2 assets in one shard, and the bytes that only the first two of them have."""
    ids = add_files(project, tmp_path, range(4))
    asset_set, versions = create_set(project, None, "all", ""), []
    for asset_id in ids[:3]:
        versions.append(committed(project, asset_set))
        work(get_or_start_pack(versions[-1], None))
        change_members(asset_set, np.array([asset_id]), add=False)
    Asset.objects.filter(pk__in=ids[:2]).delete()
    secrets = [(tmp_path / "source" / f"{number}.jpg").read_bytes() for number in range(2)]
    for path in (tmp_path / "source").iterdir():
        path.unlink()
    return versions, secrets


def assert_only_the_last_is_left(project, tmp_path, last, secrets):
    [shard] = project.pack_files.filter(kind="media")
    assert not any(secret in (tmp_path / "store" / shard.key).read_bytes() for secret in secrets)
    assert [type(content) for _, content in read_media(last.snapshot, range(2))] == [bytes, bytes]


@pytest.mark.django_db(transaction=True)
def test_a_crash_just_after_a_shard_is_deleted_loses_none_of_its_other_media(project, tmp_path, shared_shard):
    (first, second, last), secrets = shared_shard
    work(start_version_deletion(first, None))
    work(job := start_version_deletion(second, None), until="sweep_media_shard")
    with mock.patch.object(Lease, "_commit", side_effect=LeaseLost):
        work(job)
    release_all_leases()
    work()
    assert_only_the_last_is_left(project, tmp_path, last, secrets)


@pytest.mark.django_db(transaction=True)
def test_two_deletions_at_once_both_erase_their_media(project, tmp_path, shared_shard):
    (first, second, last), secrets = shared_shard
    jobs = []
    for version in (first, second):
        jobs.append(start_version_deletion(version, None))
        work(jobs[-1], until="sweep_media_shard")
    for job in jobs:
        work(job)
    assert_only_the_last_is_left(project, tmp_path, last, secrets)


@pytest.mark.django_db(transaction=True)
def test_deleting_a_version_leaves_a_running_pack_its_media(project, tmp_path):
    add_files(project, tmp_path, range(3))
    other = committed(project, create_set(project, None, "empty"))
    work(job := get_or_start_pack(committed(project, create_set(project, None, "all", "")), None), until="publish_plan")
    work(start_version_deletion(other, None))
    work()
    job.refresh_from_db()
    assert (job.state, job.result["media_packed"]) == ("succeeded", 3)
