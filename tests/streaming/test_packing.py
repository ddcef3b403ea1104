"""A project stores each original once, and a new version writes only its documents and the media that are new."""

import shutil
import tarfile

import pytest
from django.utils import timezone

from curation.sets import parts
from scenebox import IntegrityError, NotFound
from streaming import planning
from tests.streaming.helpers import ids_in, list_files
from tests.support.images import streamed, write_image
from tests.support.waiting import wait_until


def count_packed(server, sec):
    return [job["result"]["media_packed"] for job in server.jobs(sec, "pack_media")]


@pytest.mark.slow
def test_edits_queries_and_filters_read_no_original_and_write_no_media(server, sec, files):
    originals = {path.name: path.read_bytes() for path in files}
    first = sec.get_streamable_set("s")
    [shard] = list_files(server, sec, "media")
    with tarfile.open(shard) as tar:
        assert sorted(tar.extractfile(member).read() for member in tar) == sorted(originals.values())
    shutil.rmtree(files[0].parent)

    ids = sec.assets_in_set("s")
    sec.set_values("score", {asset_id: 2**70 + number for number, asset_id in enumerate(ids)})
    sec.add_annotation(ids[0], {"label": "new", "bbox": [0, 0, 5, 5]})
    second = sec.get_streamable_set("s")
    samples = streamed(second, decode="bytes")
    assert {name: sample[0] for name, sample in samples.items()} == originals
    assert sorted(sample[1]["score"] - 2**70 for sample in samples.values()) == list(range(200))
    assert [(each["label"], each["label_index"]) for each in second.get(ids[0])[2]] == [("new", 0)]
    assert first.get(ids[0])[2] == []
    assert len(streamed(sec.get_streamable_set(query='asset.name >= "0150"'))) == 50
    assert len(streamed(second.filter('asset.name < "0010"'))) == 10
    assert list_files(server, sec, "media") == [shard]
    assert count_packed(server, sec) == [200, 0, 0, 0]


@pytest.mark.slow
def test_only_new_bytes_are_packed_and_only_changed_parts_are_planned(server, sec, files, monkeypatch):
    monkeypatch.setattr(parts, "MAX_MEAN_ROWS", 60)
    sec.get_streamable_set("s")
    write_image(files[0].with_name("new.jpg"), seed=500)
    sec.index(files[0].parent, set_id="s")
    assert len(streamed(sec.get_streamable_set("s"))) == 201
    assert server.jobs(sec, "pack_media")[-1]["result"] == {"media_packed": 1, "parts_planned": 1, "parts_reused": 3}

    shutil.copy(files[0], files[0].with_name("copy.jpg"))
    sec.index(files[0].parent, set_id="s")
    assert streamed(sec.get_streamable_set("s"), decode="bytes")["copy.jpg"][0] == files[0].read_bytes()
    assert count_packed(server, sec) == [200, 1, 0]


@pytest.mark.slow
def test_the_order_does_not_depend_on_where_the_media_lie(server, sec, files):
    queries = ['asset.name < "0050"', 'asset.name >= "0150"']
    versions = [sec.get_streamable_set(query=query).version for query in queries]
    streamable_set = sec.get_streamable_set("s")
    order = ids_in(streamable_set.batches(8, shuffle=True, decode="bytes"))
    assert len(list_files(server, sec, "media")) == 3
    for version in (*versions, "s@v1"):
        sec.evict_shards(version)
    assert list_files(server, sec, "media") == list_files(server, sec, "plans") == []

    # The loader has the URLs of files that are gone, and so has the server pack the version again.
    assert ids_in(streamable_set.batches(8, shuffle=True, decode="bytes")) == order
    assert len(list_files(server, sec, "media")) == 1


@pytest.mark.slow
def test_the_disk_cache_serves_the_next_version(sec, files, tmp_path):
    options = {"cache_dir": tmp_path / "cache", "decode": "bytes"}
    streamed(sec.get_streamable_set("s"), **options)
    sec.tag(["seen"], query="")
    loader = sec.get_streamable_set("s").batches(50, **options)
    assert len(ids_in(loader)) == 200
    assert loader.stats.bytes_from_cache == sum(path.stat().st_size for path in files)


@pytest.mark.slow
def test_a_sparse_subset_of_small_files_is_copied_once_and_within_the_budget(server, sec, files, monkeypatch, settings):
    monkeypatch.setattr(planning, "MIN_WASTED_BYTES", 0)
    whole = sec.get_streamable_set("s")
    originals = {path.name: path.read_bytes() for path in files[:20]}
    shutil.rmtree(files[0].parent)
    subset = sec.get_streamable_set(query='asset.name < "0020"')
    assert {name: sample[0] for name, sample in streamed(subset, decode="bytes").items()} == originals
    copied = sec.storage()["copies"]
    assert 0 < copied < sec.storage()["media"] / 8

    sec.tag(["seen"], query="")
    streamed(sec.get_streamable_set(query='asset.name < "0020"'))
    assert sec.storage()["copies"] == copied
    settings.SCENEBOX_COMPACT_COPIES_MB = 1.5 * copied / 2**20
    assert len(streamed(whole.filter('asset.name >= "0180"'))) == 20
    assert sec.storage()["copies"] == copied  # Somebody may still hold URLs of the first copy.

    order = ids_in(subset.batches(5, shuffle=True))
    now = timezone.now()
    for module in ("copies", "sweeping"):
        monkeypatch.setattr(f"streaming.{module}.get_oldest_valid_signature", lambda: now)
    before = set(list_files(server, sec, "media"))
    streamed(whole.filter('asset.name >= "0100" and asset.name < "0120"'))
    wait_until(lambda: [job["state"] for job in server.jobs(sec, "trim_copies")] == ["succeeded"], "the trimming")
    assert len(before - set(list_files(server, sec, "media"))) == 1
    assert ids_in(subset.batches(5, shuffle=True)) == order


@pytest.mark.slow
def test_a_damaged_media_shard_is_named_and_repaired_for_every_version(server, sec, files):
    first = sec.get_streamable_set("s")
    sec.tag(["seen"], query="")
    second = sec.get_streamable_set("s")
    [path] = list_files(server, sec, "media")
    sound = path.read_bytes()
    path.write_bytes(sound[:700] + bytes([sound[700] ^ 1]) + sound[701:])
    for read in (streamed, lambda packed: list(packed.webdataset())):
        with pytest.raises(IntegrityError, match=path.name):
            read(second)
    found = sec.verify(second.version)
    assert (found.ok, len(found.damaged), found.lost) == (False, 1, [])

    assert len(streamed(sec.get_streamable_set("s", force_recreate=True))) == 200
    assert len(streamed(sec.get_streamable_set(first.version))) == 200
    assert count_packed(server, sec) == [200, 0, 1, 0]
    assert sec.verify(second.version).ok


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["media", "plans"])
def test_lost_files_are_named_and_written_again(server, sec, files, folder):
    streamable_set = sec.get_streamable_set("s")
    lost = {path: path.read_bytes() for path in list_files(server, sec, folder)}
    for path in lost:
        path.unlink()
    with pytest.raises(NotFound, match="is not in the store"):
        streamed(streamable_set)
    assert len(streamed(sec.get_streamable_set("s", force_recreate=True))) == 200
    assert {path: path.read_bytes() for path in list_files(server, sec, folder)} == lost


@pytest.mark.slow
def test_changed_media_fails_the_build_by_name_and_nothing_half_built_is_served(sec, files):
    originals = {path: path.read_bytes() for path in files[:3]}
    write_image(files[0], seed=999, size=(64, 64))
    files[1].write_bytes(originals[files[1]][:-1] + b"\0")
    files[2].unlink()
    for _ in range(2):
        with pytest.raises(IntegrityError, match=r"0000\.jpg.*0001\.jpg.*0002\.jpg") as raised:
            sec.get_streamable_set("s")
        assert [problem["path"] for problem in raised.value.problems] == list(map(str, files[:3]))
    for path, data in originals.items():
        path.write_bytes(data)
    assert len(streamed(sec.get_streamable_set("s"))) == 200


@pytest.mark.slow
def test_a_version_outlives_its_originals(sec, files):
    version, original = sec.get_streamable_set("s").version, files[0].read_bytes()
    write_image(files[0], seed=999)
    sec.index(files[0].parent)
    assert streamed(sec.get_streamable_set(version), decode="bytes")["0000.jpg"][0] == original
    assert streamed(sec.get_streamable_set("s"), decode="bytes")["0000.jpg"][0] == files[0].read_bytes()


@pytest.mark.slow
def test_a_set_whose_whole_store_is_lost_can_be_packed_again(server, sec, files):
    sec.get_streamable_set("s")
    shutil.rmtree(list_files(server, sec, "media")[0].parents[1])
    again = sec.get_streamable_set("s", force_recreate=True)
    assert (again.version, len(streamed(again))) == ("s@v1", 200)
