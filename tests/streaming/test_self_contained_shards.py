"""The server builds WebDataset shards that any tool can read, builds each once, and never changes one."""

import json
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import urllib3
import webdataset

from scenebox import IntegrityError, InvalidInput, NotFound, PermissionDenied
from scenebox.loader import StreamableSet
from streaming import shard_planning
from tests.streaming.helpers import ids_in, pack_in_format_1, shard_names
from tests.support import needs
from tests.support.images import streamed, write_image

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("compression", "suffix"), [("none", ".tar"), ("gzip", ".tar.gz")])
def test_tar_and_stock_webdataset_read_the_shards(sec, tmp_path, compression, suffix):
    names = ["a.v1.jpg", "a.v2.jpg", "x_jpg.rf.3f.jpg", "a/1.jpg", "b/1.jpg", "a/1.png"]
    names += [f"{number}.jpg" for number in range(60)]
    files = {name: write_image(tmp_path / "in" / name, seed).read_bytes() for seed, name in enumerate(names)}
    sec.index(tmp_path / "in", set_id="s")
    streamable_set = sec.get_streamable_set("s", compression=compression)
    assert len(shard_names(streamable_set)) > 1
    assert all(name.endswith(suffix) for name in shard_names(streamable_set))

    needs.program("curl")
    for dataset in (
        webdataset.WebDataset(streamable_set.shard_urls(), shardshuffle=False),
        streamable_set.webdataset(),
    ):
        samples = [(json.loads(s["json"])["metadata"]["asset"]["path"], s.get("jpg") or s["png"]) for s in dataset]
        assert sorted(samples) == sorted(files.items())

    (tmp_path / "out").mkdir()
    for url in streamable_set.shard_urls():
        (tmp_path / "shard").write_bytes(urllib3.request("GET", url).data)
        subprocess.run([needs.program("tar"), "-xf", tmp_path / "shard", "-C", tmp_path / "out"], check=True)
    assert sorted(path.read_bytes() for path in (tmp_path / "out").glob("*g")) == sorted(files.values())


def test_auto_compresses_small_files_and_not_large_ones(sec, files, shared_data):
    sec.index(shared_data / "exif-orientation", set_id="photos")
    assert all(name.endswith(".gz") for name in shard_names(sec.get_streamable_set("s")))
    assert all(name.endswith(".tar") for name in shard_names(sec.get_streamable_set("photos")))


def test_one_edit_rebuilds_one_shard_and_no_edit_none(server, sec, files):
    first = sec.get_streamable_set("s")
    assert shard_names(sec.get_streamable_set("s")) == shard_names(first)
    assert len(server.jobs(sec, "pack")) == len(server.jobs(sec, "commit")) == 1

    sec.add_assets([{"uri": files[0], "annotations": [{"label": "new", "bbox": [0, 0, 5, 5]}]}])
    second = sec.get_streamable_set("s")
    assert len(shard_names(second) - shard_names(first)) == 1
    assert server.jobs(sec, "pack")[-1]["result"] == {"shards_built": 1, "shards_reused": 7}
    assert streamed(second)["0000.jpg"][2][0]["label"] == "new"
    assert streamed(first)["0000.jpg"][2] == []


def test_callers_at_once_share_one_version_and_one_build(server, sec, files):
    def get_shards(_):
        streamable_set = server.client(sec.project).get_streamable_set(query="")
        return streamable_set.version, frozenset(shard_names(streamable_set))

    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(get_shards, range(6)))) == 1
    assert sum(job["result"]["media_packed"] for job in server.jobs(sec, "pack_media")) == 200
    assert sum(job["result"]["shards_built"] for job in server.jobs(sec, "pack")) == 8


def test_a_damaged_or_lost_shard_is_named_and_can_be_rebuilt_to_the_same_bytes(server, sec, files):
    streamable_set = pack_in_format_1(server, sec, "s", compression="none")
    name = min(shard_names(streamable_set))
    path = server.stored(name)
    sound = path.read_bytes()
    for damaged in (sound[:700] + b"?" + sound[701:], sound[: len(sound) // 2]):
        path.write_bytes(damaged)
        for read in (streamed, lambda packed: list(packed.webdataset())):
            with pytest.raises(IntegrityError, match=name):
                read(streamable_set)
    path.unlink()
    with pytest.raises(NotFound, match=name):
        streamed(streamable_set)
    assert len(streamed(sec.get_streamable_set("s", compression="none", force_recreate=True))) == 200
    assert path.read_bytes() == sound


def test_forcing_a_pack_with_another_zlib_leaves_other_versions_whole(server, sec, files, monkeypatch):
    first = pack_in_format_1(server, sec, "s", compression="gzip")
    sec.add_assets([{"uri": files[0], "metadata": {"edited": True}}])
    before = shard_names(pack_in_format_1(server, sec, "s", compression="gzip"))
    compressobj = zlib.compressobj
    monkeypatch.setattr(zlib, "compressobj", lambda **options: compressobj(level=1, **options))
    second = sec.get_streamable_set("s", compression="gzip", force_recreate=True)
    assert shard_names(second).isdisjoint(before)
    again = sec.get_streamable_set(first.version, compression="gzip")
    assert shard_names(again) == shard_names(first)
    assert len(streamed(first)) == len(streamed(again)) == len(streamed(second)) == 200


def test_a_versions_first_format_fixes_its_order_and_older_states_still_resume(server, sec, files, tmp_path):
    def order(streamable_set):
        return ids_in(streamable_set.batches(7, shuffle=True, decode="bytes"))

    old = pack_in_format_1(server, sec, "s")
    assert len(old.filter('asset.name < "0100"')) == 100
    assert old.get(old[7][1]["asset"]["id"])[1] == old[7][1]
    assert order(sec.get_streamable_set("s@v1")) == order(old)
    sec.evict_shards("s@v1")
    assert order(sec.get_streamable_set("s@v1")) == order(old)

    sec.add_assets([{"uri": files[0], "metadata": {"edited": True}}])
    before = order(sec.get_streamable_set("s"))
    signed = server.api("POST", f"projects/{sec.project}/streamable-sets/", json={"set_id": "s@v2"}).json()
    assert signed["job"]["kind"] == "pack"
    sec.get_streamable_set("s@v2").shard_urls()
    signed = server.api("POST", f"projects/{sec.project}/streamable-sets/", json={"set_id": "s@v2"}).json()
    older_client = StreamableSet(signed["manifest"], sec.public_key()).batches(7, shuffle=True, decode="bytes")
    next(older_client)
    assert order(sec.get_streamable_set("s@v2")) == before
    upgraded = sec.get_streamable_set("s@v2").batches(7, shuffle=True, decode="bytes")
    upgraded.load_state_dict(older_client.state_dict())
    assert ids_in(upgraded) == ids_in(older_client)


def test_a_saved_manifest_still_leads_to_shards_and_only_to_its_own(server, sec, files, tmp_path):
    sec.get_streamable_set("s").save_manifest(tmp_path / "manifest")
    for path in files:
        path.unlink()
    saved = StreamableSet.from_manifest(tmp_path / "manifest", sec.public_key())
    assert len(list(webdataset.WebDataset(urls := saved.shard_urls(), shardshuffle=False))) == 200
    *_, entry = sec.audit_log()
    assert (entry["user"], entry["via"], "shards" in entry["sentence"]) == ("admin", "token", True)
    assert urllib3.request("POST", urls[0].replace("/files/", "/shards/")).status == PermissionDenied.status
    with pytest.raises(InvalidInput, match="use webdataset"):
        sec.get_streamable_set("s").filter('asset.name < "0100"').shard_urls()


def test_shards_stay_within_their_size_and_a_new_asset_moves_few_boundaries():
    rng = np.random.default_rng(0)
    hash_keys = np.sort(rng.integers(0, 2**60, 50_000))
    sizes = rng.integers(1_000, 300_000, 50_000)

    def cut(kept):
        shards = shard_planning.cut_shards(hash_keys[kept], sizes[kept])
        assert [row for shard in shards for row in shard] == list(range(len(kept)))
        assert max(sizes[kept][shard].sum() for shard in shards) <= shard_planning.MAX_SHARD_BYTES
        return {tuple(hash_keys[kept][shard]) for shard in shards}

    everything = np.arange(50_000)
    assert len(cut(np.delete(everything, 123)) - cut(everything)) == 1
