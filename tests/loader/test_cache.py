"""The disk cache spares the network, keeps to its limit, and survives damage."""

import errno
import hashlib
import multiprocessing
import os
import pathlib
import pickle
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from scenebox import SceneBoxWarning
from scenebox.loader import cache
from scenebox.loader.cache import BlockCache
from scenebox.loader.file_locks import open_locked
from tests.released.releases import RELEASED_COMMITS, unpack_release
from tests.support.store import numbered_samples, numbers_in
from tests.support.waiting import wait_until


def folder_size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def read_epoch(streamable_set, **options):
    """Stream one shuffled epoch, and return its samples' numbers in ascending order."""
    return sorted(numbers_in(streamable_set.batches(16, shuffle=True, **options)))


def hit_shares(streamable_set, epochs, **options):
    """Stream some epochs, each with a new loader, and return the share of each one's bytes that the cache gave."""
    shares = []
    for seed in epochs:
        loader = streamable_set.batches(50, seed=seed, decode="bytes", **options)
        assert sorted(numbers_in(loader)) == list(range(len(streamable_set)))
        shares.append(loader.stats.bytes_from_cache / (loader.stats.bytes_from_cache + loader.stats.bytes_fetched))
    return shares


def pack_megabytes(store, megabytes, padding):
    """Return a set of files of 20 KB. Sets with different paddings share none."""
    return store.pack(numbered_samples(int(50 * megabytes), 19_300 + padding), version=f"s@v{padding}")


def blocks(numbers):
    """Return a block of 100 bytes with its digest for each number."""
    return [(hashlib.sha256(data).digest(), data) for data in (b"%100d" % number for number in numbers)]


def age_files(folder):
    """Date the cached files an hour back, since a quick test may fit into one tick of the file system's clock."""
    for path in folder.glob("*/??/*"):
        os.utime(path, (path.stat().st_mtime - 3_600,) * 2)


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_cache_with_room_for_half_of_the_set_gives_half_of_it(store, tmp_path, shuffle):
    _, *shares = hit_shares(
        pack_megabytes(store, 2, 0), range(8), shuffle=shuffle, cache_dir=tmp_path, cache_limit="1MB"
    )
    assert all(0.45 < share < 0.52 for share in shares), shares


def test_a_new_set_replaces_an_old_one_at_once_and_the_old_one_can_come_back(store, tmp_path):
    old, new = (pack_megabytes(store, 1, padding) for padding in (0, 1))
    options = {"shuffle": True, "cache_dir": tmp_path, "cache_limit": "500kB"}
    hit_shares(old, range(2), **options)
    assert hit_shares(new, range(2), **options)[-1] > 0.44
    assert hit_shares(old, range(3), **options)[-1] > 0.44
    assert folder_size(tmp_path) <= 500_000


def test_sets_that_take_turns_do_not_evict_each_other(store, tmp_path):
    train, validation = pack_megabytes(store, 1.5, 0), pack_megabytes(store, 0.25, 1)
    options = {"shuffle": True, "cache_dir": tmp_path, "cache_limit": "1MB"}
    _, *rounds = ([hit_shares(packed, [epoch], **options)[0] for packed in (train, validation)] for epoch in range(7))
    assert all(validation_share == 1 for _, validation_share in rounds), rounds
    assert all(train_share > 0.4 for train_share, _ in rounds[1:]), rounds


def test_files_between_two_missing_ones_are_not_fetched_with_them(store, tmp_path):
    samples = list(numbered_samples(50, 19_300))
    read_epoch(store.pack(samples[1:-1]), cache_dir=tmp_path)
    store.served.clear()
    assert read_epoch(store.pack(samples, version="s@v2"), cache_dir=tmp_path) == list(range(50))
    assert [length for name, _, length in store.served if name.endswith(".tar")] == [
        len(samples[n][0]) for n in (0, -1)
    ]


@pytest.mark.slow
def test_a_large_cache_evicts_without_listing_all_its_files(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_FILES_SAMPLED", 50)
    old = blocks(range(2_000))
    BlockCache(tmp_path, None).put(old)
    age_files(tmp_path)
    limit = folder_size(tmp_path)
    listed, scandir = [], os.scandir
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
        limited = pickle.loads(pickle.dumps(BlockCache(tmp_path, limit)))
        limited.put(new := blocks([-1]))
    assert 0 < len(listed) < 30
    assert limited.get(new[0][0])

    limited.put(new := blocks(range(2_000, 3_000)))
    assert all(limited.get(digest) for digest, _ in new)
    assert 0.95 * limit < folder_size(tmp_path) <= limit

    # The room of files that somebody deletes by hand is found again.
    for subfolder in sorted(tmp_path.glob("*/??"))[:224]:
        shutil.rmtree(subfolder)
    BlockCache(tmp_path, limit).put(new := blocks(range(3_000, 4_500)))
    assert all(limited.get(digest) for digest, _ in new)


@pytest.mark.parametrize("commit", RELEASED_COMMITS)
def test_a_released_client_can_use_the_folder_at_the_same_time(tmp_path, commit):
    release = unpack_release(commit, tmp_path / "release").path
    folder = tmp_path / "cache"
    released = runpy.run_path(release / "scenebox/loader/cache.py")["BlockCache"](folder, 50_000)
    current = BlockCache(folder, 50_000)

    def put(number):
        [block] = blocks([number])
        released.put(*block) if number % 2 else current.put([block])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(put, range(1_500)))
    stored = list(folder.glob("*/??/*"))
    assert all(released.get(bytes.fromhex(path.name)) and current.get(bytes.fromhex(path.name)) for path in stored)
    assert 400 < len(stored) < 500
    assert int(next(folder.glob("*/usage")).read_bytes()[:20]) == 20 + 100 * len(stored)


def test_a_child_that_is_forked_under_a_lock_neither_keeps_it_nor_waits_for_ever(tmp_path):
    def append():
        with open_locked(tmp_path / "file") as file:
            file.write(file.read() and b", child")

    with open_locked(tmp_path / "file") as file:
        child = multiprocessing.get_context("fork").Process(target=append, daemon=True)
        child.start()
        file.write(b"parent")
    child.join(30)
    assert (tmp_path / "file").read_text() == "parent, child"


def test_a_second_epoch_reads_nothing_from_the_network_even_in_a_new_process(store, tmp_path, run_script):
    streamable_set = store.pack(numbered_samples(300))
    read_epoch(streamable_set, cache_dir=tmp_path / "cache")
    store.served.clear()
    assert read_epoch(streamable_set, cache_dir=tmp_path / "cache", seed=1) == list(range(300))
    [result] = run_script("one_epoch.py", streamable_set, loader={"cache_dir": str(tmp_path / "cache")})
    assert (result["seen"], store.served) == (300, [])


@pytest.mark.slow
def test_ranks_and_sets_share_one_folder_within_its_limit(store, tmp_path):
    sets = [store.pack(numbered_samples(400, padding), version=f"s@v{padding}") for padding in (1, 900)]
    (tmp_path / "mine.txt").write_text("not the cache's")
    options = {"cache_dir": tmp_path, "cache_limit": "200kB", "world_size": 2, "uneven": "exact"}
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(read_epoch, packed, rank=rank, **options) for packed in sets for rank in (0, 1)]
    shares = [future.result() for future in futures]
    assert sorted(shares[0] + shares[1]) == sorted(shares[2] + shares[3]) == list(range(400))
    assert 100_000 < folder_size(tmp_path) - len("not the cache's") <= 200_000

    read_epoch(sets[0], cache_dir=tmp_path, cache_limit=10)
    assert folder_size(tmp_path) < 100
    assert (tmp_path / "mine.txt").exists()


def test_webdatasets_cache_option_uses_the_verified_cache(store, tmp_path):
    dataset = store.pack(numbered_samples(30)).webdataset(cache_dir=str(tmp_path))
    assert len(list(dataset)) == 30
    store.served.clear()
    assert (len(list(dataset)), store.served) == (30, [])


def test_damaged_entries_are_fetched_again(store, tmp_path):
    streamable_set = store.pack(numbered_samples(100))
    read_epoch(streamable_set, cache_dir=tmp_path)
    for path in filter(pathlib.Path.is_file, tmp_path.rglob("*")):
        path.write_bytes(b"?" * (path.stat().st_size // 2))
    assert read_epoch(streamable_set, cache_dir=tmp_path) == list(range(100))
    store.served.clear()
    read_epoch(streamable_set, cache_dir=tmp_path)
    assert store.served == []


def test_a_killed_writer_blocks_and_spoils_nothing(store, tmp_path, run_script):
    streamable_set = store.pack(numbered_samples(2_000, padding=20_000), block_bytes=50_000)
    options = {"cache_dir": str(tmp_path / "cache"), "cache_limit": 2_000_000}
    for _ in range(3):
        store.served.clear()
        with run_script("one_epoch.py", streamable_set, wait=False, loader=options) as script:
            wait_until(lambda: len(store.served) > 80, "some blocks")
            script.kill()
        assert folder_size(tmp_path / "cache") <= 2_000_000
    assert read_epoch(streamable_set, **options) == list(range(2_000))


def test_a_full_disk_costs_a_warning_and_no_sample(store, tmp_path, monkeypatch):
    def write_half(path, data):
        with path.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(pathlib.Path, "write_bytes", write_half)
    with pytest.warns(SceneBoxWarning, match="No space left"):
        assert read_epoch(store.pack(numbered_samples(100)), cache_dir=tmp_path) == list(range(100))
    assert folder_size(tmp_path) < 100
