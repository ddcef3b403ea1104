"""What every release has stored still opens. Backing up, restoring and cleaning up are tried on the same data."""

import hashlib
import json
import os
import shutil
import stat
import time
import zipfile
from pathlib import Path

import psycopg
import pytest

from scenebox import Conflict
from scenebox.loader import StreamableSet
from scenebox.shards.manifest import verify_manifest
from tests.stored.make_fixture import LOADER, VENDOR_KEY, contents, ids_in
from tests.support.images import streamed, write_image
from tests.support.server import Server, assert_one_line, run

pytestmark = pytest.mark.slow

RELEASES = sorted(Path(__file__).parent.glob("v*"))
on_the_oldest = pytest.mark.parametrize("release", RELEASES[:1], ids=lambda folder: folder.name, indirect=True)


def restore(backup, folder, **settings):
    done = run("restore", backup, "--data-dir", folder, **settings)
    assert done.returncode == 0, done.stderr
    return Server(folder, **settings)


@pytest.fixture(scope="module", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def restored(release, tmp_path_factory):
    with restore(release / "backup.zip", tmp_path_factory.mktemp("restored") / "data dir") as server:
        yield server


@pytest.fixture(scope="module")
def backup(restored, tmp_path_factory):
    """Of the running server, which has no cause to restart for it."""
    path = tmp_path_factory.mktemp("backup") / "my backup.zip"
    done = run("backup", path, "--data-dir", restored.data_dir)
    assert (done.returncode, stat.S_IMODE(path.stat().st_mode)) == (0, 0o600), done
    return path


def assert_whole(server, release):
    """The originals of `train` are gone, so its samples can only come from the stored shards."""
    sec, expected = server.client(), json.loads((release / "expected.json").read_text())
    rest_of_epoch = expected.pop("rest_of_epoch")
    assert contents(sec) == expected
    assets = {asset["id"]: asset for asset in expected["assets"]}
    for version, compression in (("train@v1", "none"), ("train@v2", "gzip"), ("frames@v1", "auto")):
        streamable_set = sec.get_streamable_set(version, compression=compression)
        for data, metadata, annotations in streamed(streamable_set, decode="bytes").values():
            asset = assets[metadata["asset"]["id"]]
            assert hashlib.sha256(data).hexdigest() == asset["metadata"]["asset"]["sha256"]
            assert [each["bbox"] for each in annotations] == [each["bbox"] for each in asset["annotations"]]
    loader = sec.get_streamable_set("train@v2", compression="gzip").pytorch_dataloader(**LOADER)
    loader.load_state_dict(json.loads((release / "loader-state.json").read_text()))
    assert ids_in(loader) == rest_of_epoch

    frame = f"{server.url}/projects/default/assets/{expected['sets']['frames'][0]}/original"
    assert server.browser().get(frame).content[:2] == b"\xff\xd8"
    script = (
        "from curation.accounts.encryption import decrypt; print(decrypt(VendorAccount.objects.get().encrypted_secret))"
    )
    assert server.manage("shell", "-v", "0", "-c", script).strip() == VENDOR_KEY


def test_the_database_snapshots_shards_keys_and_loader_state_of_a_release_open_whole(restored, release):
    assert_whole(restored, release)


def test_the_manifest_of_a_release_still_verifies_and_names_its_shards(restored, release):
    key = restored.client().public_key()
    assert len(StreamableSet.from_manifest(release / "manifest.jws", key)) == 12
    manifest = verify_manifest((release / "manifest.jws").read_text().strip(), key)
    names = [file.name for file in (manifest.index, *manifest.shards)] if release.name == "v1" else manifest.urls
    assert len(names) > 1
    for name in names:
        assert hashlib.sha256(restored.stored(name).read_bytes()).hexdigest() == name.partition(".")[0]


@pytest.mark.long
def test_the_same_backup_moves_to_outside_postgres_and_a_bucket(backup, release, postgres, s3, tmp_path):
    name, url = postgres.new_database()
    settings = {"DATABASE_URL": f"{url}?application_name=moved", "SCENEBOX_STORE": f"s3://{s3.new_bucket()}/store"}
    settings |= {"SCENEBOX_STORE_ENDPOINT": s3.url} | {f"SCENEBOX_STORE_{k.upper()}": v for k, v in s3.KEYS.items()}
    with restore(backup, tmp_path, **settings) as moved, postgres.connect() as connection:
        assert_whole(moved, release)
        # The queue's connections, too, have the address's options.
        callers = connection.execute("SELECT application_name FROM pg_stat_activity WHERE usename = %s", [name])
        assert set(callers) == {("moved",)}
        assert not (tmp_path / "database").exists()
        assert run("clean-up", "--older-than", 0, "--data-dir", tmp_path, **settings).stdout.startswith("Removed 0 ")
    assert_one_line(run("restore", backup, "--data-dir", tmp_path, **settings), "is not empty")


@pytest.mark.long
@on_the_oldest
def test_a_damaged_backup_is_refused_before_anything_is_written_and_none_is_overwritten(backup, restored, tmp_path):
    whole = backup.read_bytes()
    flipped = bytearray(whole)
    flipped[len(whole) // 2] ^= 1
    for content, words in ((whole[:-30], "not a whole SceneBox backup"), (flipped, "is damaged")):
        (tmp_path / "bad.zip").write_bytes(content)
        assert_one_line(run("restore", tmp_path / "bad.zip", "--data-dir", tmp_path / "new"), words)
    assert not (tmp_path / "new").exists()
    assert_one_line(run("restore", backup, "--data-dir", restored.data_dir), "is in use")
    assert_one_line(run("backup", backup, "--data-dir", restored.data_dir), "exists already")


@pytest.mark.long
@on_the_oldest
def test_another_secret_key_or_store_is_noticed(backup, restored, tmp_path):
    command = ["backup", tmp_path / "a.zip", "--data-dir", restored.data_dir]
    assert_one_line(run(*command, SCENEBOX_SECRET_KEY="another"), "is not this database's")
    done = run(*command, SCENEBOX_STORE=str(tmp_path / "not mounted"))
    assert (done.returncode, "projects/1/frames/" in done.stderr) == (3, True)
    (tmp_path / "secret-key").write_text("another")
    assert_one_line(run("restore", backup, "--data-dir", tmp_path), "another installation's secret key")


@pytest.mark.long
@on_the_oldest
def test_a_restore_that_fails_halfway_keeps_the_server_from_starting_and_can_be_run_again(release, postgres, tmp_path):
    (blocked := tmp_path / "store" / "projects").parent.mkdir()
    blocked.touch()
    settings = {"DATABASE_URL": postgres.new_database()[1]}
    assert run("restore", release / "backup.zip", "--data-dir", tmp_path, **settings).returncode == 1
    assert_one_line(run("serve", "--data-dir", tmp_path, "--port", 0, **settings), "was cut off")
    blocked.unlink()
    restore(release / "backup.zip", tmp_path, **settings)
    stored = [name for name in zipfile.ZipFile(release / "backup.zip").namelist() if name.startswith("store/")]
    assert all((tmp_path / name).is_file() for name in stored) and not (tmp_path / "restoring").exists()


def clean_up(server, *options):
    return run("clean-up", "--data-dir", server.data_dir, *options)


@on_the_oldest
def test_clean_up_removes_old_files_that_nothing_refers_to_and_no_others(restored, release, tmp_path):
    sec, store, browser = restored.new_project("cleaned"), restored.data_dir / "store", restored.browser()
    for seed in range(3):  # Only the second picture is both gone and in no version.
        write_image(tmp_path / "a.jpg", seed)
        sec.index(tmp_path, set_id="all")
        [asset] = sec.search()
        browser.get(f"{restored.url}/projects/cleaned/assets/{asset['id']}/thumbnail").raise_for_status()
        if seed == 0:
            sec.get_streamable_set("all")
        elif seed == 1:
            stale = restored.stored(asset["metadata"]["asset"]["sha256"] + ".jpg")
    own, digest = stale.parents[2], "ab" * 32
    names = [f"snapshots/{digest}.parquet", f"shards/{digest}.tar.gz", f"shards/{digest}.index", "shards/.partial-x"]
    unused = {stale, *(own / name for name in names)}
    foreign = {
        own / "shards" / "notes.txt",
        own / "frames" / "1-a" / "a.jpg",
        store / "projects/99/shards" / names[1][7:],
    }
    for path in (unused | foreign) - {stale}:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("left over")

    def files():
        return {path for path in store.rglob("*") if path.is_file()}

    for path in files():
        os.utime(path, (time.time() - 2 * 86_400,) * 2)
    shutil.copy(own / names[1], own / "shards" / f"{'cd' * 32}.tar")  # As if its row were about to be written.
    before = files()
    assert "Would remove 4 files" in clean_up(restored, "--dry-run").stdout
    assert files() == before

    (store / "databases" / "1-2").touch()
    assert_one_line(clean_up(restored), "Another database has used this store")
    (store / "databases" / "1-2").unlink()
    with psycopg.connect(host=str(restored.socket_folder), user="scenebox", dbname="postgres") as backing_up:
        backing_up.execute("SELECT pg_advisory_lock(%s)", [0x5CE_BAC4])
        assert_one_line(clean_up(restored), "while a backup is being made")
        write_image(tmp_path / "a.jpg", 0)
        with pytest.raises(Conflict, match="while a backup is being made"):
            sec.evict_shards("all@v1")

    assert "Removed 4 files" in clean_up(restored).stdout
    assert before - files() == unused
    assert len(streamed(sec.get_streamable_set("all@v1"))) == 1


def test_a_stored_set_gets_a_new_version_only_by_a_change_and_needs_no_original_for_it(restored):
    sec = restored.client()
    [first, *_] = sec.assets_in_set("train")
    sec.add_predictions("model", {first: []})
    assert sec.commit_set("train") == "train@v2"
    sec.update_metadata(first, {"weather": "snow"})
    streamable_set = sec.get_streamable_set("train")
    assert (streamable_set.version, len(streamed(streamable_set))) == ("train@v3", 12)
    assert sec.diff_versions("train@v2", "train@v3").metadata_changed == [first]
