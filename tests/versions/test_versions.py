import os

import pytest
import urllib3

from curation.jobs.services import cancel_job, retry_job
from curation.sets import snapshots
from curation.sets.services import create_set
from curation.versions import diffs
from scenebox import IntegrityError, NotFound
from streaming.eviction import start_eviction
from streaming.services import get_or_start_shards
from tests.support.images import encoded, picture, streamed, write_image, write_images
from tests.support.queries import add_records
from tests.versions.helpers import add_files, committed, work

CAT, DOG = ({"label": label, "bbox": [1, 1, 5, 5]} for label in ("cat", "dog"))


def cats(sec, folder, count=20):
    sec.add_source(folder)
    paths = write_images(folder, count)
    ids = sec.add_assets({"uri": path, "metadata": {"n": 1}, "annotations": [CAT]} for path in paths)
    sec.create_set("cats", "n = 1")
    return ids, paths


def epoch(sec, reference):
    loader = sec.get_streamable_set(reference).pytorch_dataloader(batch_size=6, shuffle=True, seed=3)
    return [(images.tolist(), metadata, annotations) for images, metadata, annotations in loader]


def shard_bytes(sec, reference, **options):
    return [urllib3.request("GET", url).data for url in sec.get_streamable_set(reference, **options).shard_urls()]


@pytest.mark.slow
def test_a_diff_tells_the_kinds_of_change_apart_and_history_says_who_and_why(server, sec, tmp_path):
    ids, paths = cats(sec, tmp_path)
    sec.enrich()
    old = sec.commit_set("cats", "First")
    [added] = sec.add_assets([{"uri": write_image(tmp_path / "new.jpg", 50), "annotations": [DOG, DOG]}])
    sec.add_assets_to_set("cats", ids=[added])
    sec.remove_assets_from_set("cats", ids=ids[:1])
    sec.add_assets(
        [{"uri": paths[1], "annotations": [DOG]}, {"uri": paths[2], "annotations": [], "metadata": {"n": True}}]
    )
    sec.add_assets([{"uri": paths[6], "annotations": [DOG | {"source": "model"}]}])
    sec.add_assets([{"uri": write_image(paths[3], 51)}, {"uri": write_image(paths[4], 52), "metadata": {"n": 2}}])
    new = sec.commit_set("cats", "Second")

    diff = sec.diff_versions(old, new)
    assert (diff.added, diff.removed, diff.relabelled) == ([added], ids[:1], ids[1:3])
    assert (diff.metadata_changed, diff.media_changed) == ([ids[2], ids[4]], ids[3:5])
    assert diff.classes == {"cat": (20, 17), "dog": (0, 3)}
    assert (sec.diff_versions(new, old).added, sec.diff_versions(old, old).relabelled) == (ids[:1], [])
    assert sec.diff_versions(old, new) == diff
    assert len(server.jobs(sec, "diff")) == 3
    assert sec.diff_versions(sec.commit_set(sec.create_set("empty")), old).added == ids
    history = [(each["id"], each["author"], each["message"], each["query"]) for each in sec.versions("cats")]
    assert history == [(old, "admin", "First", "n = 1"), (new, "admin", "Second", "n = 1")]
    with pytest.raises(NotFound, match="Write it as name@v1"):
        sec.diff_versions(old, "cats")


@pytest.mark.slow
def test_an_old_version_streams_as_it_did_after_edits_and_after_eviction(sec, tmp_path):
    ids, paths = cats(sec, tmp_path)
    old = sec.commit_set("cats")
    before = epoch(sec, old)
    sec.add_assets({"uri": path, "annotations": [DOG], "metadata": {"n": 2}} for path in paths[::2])
    sec.remove_assets_from_set("cats", ids=ids[:5])
    sec.enrich()
    assert epoch(sec, "cats") != before
    assert epoch(sec, old) == before
    assert sec.evict_shards(old)["bytes_freed"] > 0
    assert epoch(sec, old) == before


@pytest.mark.slow
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_evicted_shards_are_rebuilt_to_the_same_bytes_and_shared_ones_stay(server, sec, tmp_path, compression):
    _, paths = cats(sec, tmp_path, 70)
    old = sec.commit_set("cats")
    sec.add_assets([{"uri": paths[0], "annotations": [DOG]}])
    new = sec.commit_set("cats")
    before, urls = (
        shard_bytes(sec, old, compression=compression),
        sec.get_streamable_set(new, compression=compression).shard_urls(),
    )
    outcome = sec.evict_shards(old)
    # The two versions also share one media shard.
    assert (outcome["shards_evicted"], outcome["shards_shared"]) == (1, len(before) - 1 + 1)
    assert {urllib3.request("GET", url).status for url in urls} == {200}
    assert sec.evict_shards(new)["shards_evicted"] == len(urls) + 1
    assert {urllib3.request("GET", url).status for url in urls} == {404}
    assert shard_bytes(sec, old, compression=compression) == before


@pytest.mark.slow
def test_verify_lists_what_is_gone_and_eviction_is_then_refused(sec, tmp_path):
    ids, paths = cats(sec, tmp_path)
    version = sec.commit_set("cats")
    before = epoch(sec, version)
    assert sec.verify(version).ok
    stat, data = paths[0].stat(), paths[0].read_bytes()
    paths[0].write_bytes(data[:-9] + bytes([data[-9] ^ 1]) + data[-8:])
    os.utime(paths[0], ns=(stat.st_atime_ns, stat.st_mtime_ns))
    paths[1].unlink()
    found = sec.verify(version)
    assert (found.ok, found.overwritten, found.removed, found.lost) == (False, ids[:1], ids[1:2], ids[:2])
    assert (found.only_packed, found.damaged) == (ids[:2], [])
    assert [each["path"] for each in found.problems] == list(map(str, paths[:2]))
    with pytest.raises(IntegrityError, match=r"only copy .*0000\.jpg.*0001\.jpg"):
        sec.evict_shards(version)
    assert epoch(sec, version) == before


def test_a_buckets_object_versions_bring_back_what_was_overwritten_or_removed(s3, s3_sec):
    sec, bucket = s3_sec, s3.new_bucket()
    s3.client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    made = [s3.client.put_object(Bucket=bucket, Key=f"{n}.jpg", Body=encoded(picture(n))) for n in range(4)]
    sec.index(f"s3://{bucket}", set_id="all")
    version = sec.commit_set("all")
    before = shard_bytes(sec, version)
    s3.client.put_object(Bucket=bucket, Key="0.jpg", Body=encoded(picture(9)))
    s3.client.delete_object(Bucket=bucket, Key="1.jpg")
    sec.index(f"s3://{bucket}")
    found = sec.verify(version)
    assert (found.ok, len(found.overwritten), len(found.removed)) == (True, 1, 1)
    sizes = sec.storage()
    assert sec.evict_shards(version)["bytes_freed"] == sum(map(len, before)) + sizes["media"] + sizes["documents"]
    assert shard_bytes(sec, version) == before

    s3.client.delete_object(Bucket=bucket, Key="0.jpg", VersionId=made[0]["VersionId"])
    with pytest.raises(IntegrityError, match="only copy"):
        sec.evict_shards(version)
    assert len(streamed(sec.get_streamable_set(version))) == 4


@pytest.mark.slow
@pytest.mark.django_db(transaction=True)
def test_a_diff_over_many_row_groups_and_chunks_pairs_the_right_rows(project, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "_ROWS_PER_GROUP", 7)
    monkeypatch.setattr(diffs, "_ROWS_PER_CHUNK", 11)
    ids = add_files(project, tmp_path, range(90), annotations=[CAT])
    asset_set = create_set(project, None, "all", "not exists(left)", live=True)
    old = committed(project, asset_set)
    add_records(project, [(n, {"annotations": [DOG]}) for n in range(0, 60, 2)])
    add_records(project, [(n, {"metadata": {"a": 1} if n < 60 else {"left": 1}}) for n in range(0, 90, 3)])
    new = committed(project, asset_set)
    project.snapshots.update(class_counts=None)
    diffs.get_or_start_diff(old, new, None)
    work()
    diff = diffs.get_or_start_diff(old, new, None)
    found = {name: sorted(entries["id"]) for name, entries in diff.entries_by_change().items() if len(entries)}
    assert found == {"relabelled": ids[:60:2], "metadata_changed": ids[:60:3], "removed": ids[60::3]}
    assert diff.class_count_changes() == [{"label": "cat", "old": 90, "new": 50}, {"label": "dog", "old": 0, "new": 30}]


@pytest.mark.slow
@pytest.mark.django_db(transaction=True)
def test_a_pack_that_meant_to_share_an_evicted_shard_builds_it(project, tmp_path):
    add_files(project, tmp_path, range(40), annotations=[CAT])
    asset_set = create_set(project, None, "all", "")
    old = committed(project, asset_set)
    get_or_start_shards(old, None)
    add_records(project, [(0, {"annotations": [DOG]})])
    new = committed(project, asset_set)
    work(get_or_start_shards(new, None), until="publish_pack")
    work(start_eviction(old, None))
    assert project.shards.count() == 1
    work()
    shards = [entry.shard for entry in get_or_start_shards(new, None).entries.all()]
    assert sum(shard.samples for shard in shards) == 40
    assert all((tmp_path / "store" / shard.key).exists() for shard in shards)


@pytest.mark.django_db(transaction=True)
def test_an_eviction_that_was_stopped_half_way_finishes_when_it_is_retried(project, tmp_path):
    add_files(project, tmp_path, range(3))
    version = committed(project, create_set(project, None, "all", ""))
    work(get_or_start_shards(version, None))
    work(job := start_eviction(version, None), until="delete_shards")
    work(retry_job(cancel_job(job)))
    assert list((tmp_path / "store").rglob("*.tar*")) == []
