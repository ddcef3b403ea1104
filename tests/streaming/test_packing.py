"""The server packs versions into shards that any tool can read, builds each once, and signs their manifest."""

import base64
import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import numpy as np
import pytest
import urllib3
import webdataset
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from scenebox import IntegrityError, InvalidInput, NotFound
from scenebox.clients import SceneEngineClient
from scenebox.loader import StreamableSet
from streaming import planning
from tests.support import needs
from tests.support.images import streamed, write_image, write_images
from tests.support.waiting import wait_until


@pytest.fixture
def files(sec, tmp_path):
    paths = write_images(tmp_path / "images", 200)
    sec.index(tmp_path / "images", set_id="s")
    return paths


def shard_names(streamable_set):
    return {urlsplit(url).path.rpartition("/")[2] for url in streamable_set.shard_urls()}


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
    assert server.jobs(sec, "pack")[-1]["result"] == {"shards_built": 1, "shards_reused": 7}
    assert len(shard_names(second) - shard_names(first)) == 1
    assert streamed(second)["0000.jpg"][2][0]["label"] == "new"
    assert streamed(first)["0000.jpg"][2] == []


def test_callers_at_once_share_one_version_and_one_build(server, sec, files):
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda _: server.client(sec.project).get_streamable_set(query=""), range(6)))
    assert len({result.version for result in results}) == 1
    assert sum(job["result"]["shards_built"] for job in server.jobs(sec, "pack")) == 8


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


def test_a_version_outlives_its_originals(sec, files):
    version, original = sec.get_streamable_set("s").version, files[0].read_bytes()
    write_image(files[0], seed=999)
    sec.index(files[0].parent)
    assert streamed(sec.get_streamable_set(version), decode="bytes")["0000.jpg"][0] == original
    assert streamed(sec.get_streamable_set("s"), decode="bytes")["0000.jpg"][0] == files[0].read_bytes()


def test_a_damaged_or_lost_shard_is_named_and_can_be_rebuilt_to_the_same_bytes(server, sec, files):
    streamable_set = sec.get_streamable_set("s", compression="none")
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


def test_a_set_whose_whole_store_is_lost_can_be_packed_again(server, sec, files):
    name = min(shard_names(sec.get_streamable_set("s")))
    shutil.rmtree(server.stored(name).parents[1])
    again = sec.get_streamable_set("s", force_recreate=True)
    assert (again.version, len(streamed(again))) == ("s@v1", 200)


def test_an_altered_manifest_is_refused(server, sec, files, tmp_path):
    path = tmp_path / "manifest"
    sec.get_streamable_set("s").save_manifest(path)
    assert len(streamed(StreamableSet.from_manifest(path, sec.public_key()))) == 200

    header, payload, signature = path.read_text().split(".")
    fewer = json.loads(base64.urlsafe_b64decode(payload + "==")) | {"samples": 199}
    altered, unsigned = (base64.urlsafe_b64encode(json.dumps(p).encode()).decode() for p in (fewer, {"alg": "none"}))
    for text in (f"{header}.{altered.rstrip('=')}.{signature}", f"{unsigned.rstrip('=')}.{payload}.", "", "é"):
        path.write_text(text)
        with pytest.raises(IntegrityError, match="altered"):
            StreamableSet.from_manifest(path, sec.public_key())

    pem = (serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    other_key = Ed25519PrivateKey.generate().public_key().public_bytes(*pem).decode()
    with pytest.raises(IntegrityError, match="another key"):
        SceneEngineClient(server.token, server.url, sec.project, public_key=other_key).get_streamable_set("s")


def test_signed_urls_serve_ranges_and_nothing_else(sec, files):
    first, second, *_ = sec.get_streamable_set("s").shard_urls()
    whole = urllib3.request("GET", first).data
    for wanted, part in (("10-19", whole[10:20]), ("100-", whole[100:]), ("-7", whole[-7:]), ("5-99999999", whole[5:])):
        answer = urllib3.request("GET", first, headers={"Range": f"bytes={wanted}"})
        assert (answer.status, answer.data) == (206, part)
    assert urllib3.request("GET", first, headers={"Range": f"bytes={len(whole)}-"}).status == 416
    assert urllib3.request("GET", first.rpartition("/")[0] + "/" + second.rpartition("/")[2]).status == 403
    assert urllib3.request("GET", first.replace("/files/e", "/files/f")).status == 403


def test_urls_expire_and_the_loader_renews_them(sec, settings, tmp_path):
    write_images(tmp_path / "images", 20)
    sec.index(tmp_path / "images")
    usual_seconds = settings.SCENEBOX_URL_TTL
    settings.SCENEBOX_URL_TTL = 1
    streamable_set = sec.get_streamable_set(query="")
    url = streamable_set.shard_urls()[0]
    settings.SCENEBOX_URL_TTL = usual_seconds
    wait_until(lambda: urllib3.request("GET", url).status != 200, "the URL to expire")
    assert urllib3.request("GET", url).json()["error"]["message"] == "This link has expired."
    assert len(streamed(streamable_set)) == 20


def test_arguments_are_checked(sec, files):
    with pytest.raises(InvalidInput, match="either set_id or query"):
        sec.get_streamable_set()
    with pytest.raises(InvalidInput, match="compression"):
        sec.get_streamable_set("s", compression="zip")


def test_shards_stay_within_their_size_and_a_new_asset_moves_few_boundaries():
    rng = np.random.default_rng(0)
    hash_keys = np.sort(rng.integers(0, 2**60, 50_000))
    sizes = rng.integers(1_000, 300_000, 50_000)

    def cut(kept):
        shards = planning.cut_shards(hash_keys[kept], sizes[kept])
        assert [row for shard in shards for row in shard] == list(range(len(kept)))
        assert max(sizes[kept][shard].sum() for shard in shards) <= planning.MAX_SHARD_BYTES
        return {tuple(hash_keys[kept][shard]) for shard in shards}

    everything = np.arange(50_000)
    assert len(cut(np.delete(everything, 123)) - cut(everything)) == 1
