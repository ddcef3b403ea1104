"""The disk cache spares the network, keeps to its limit, and survives damage."""

import errno
import pathlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from scenebox import SceneBoxWarning
from tests.support.store import numbered_samples, numbers_in
from tests.support.waiting import wait_until


def folder_size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def read_epoch(streamable_set, **options):
    """Stream one shuffled epoch, and return its samples' numbers in ascending order."""
    return sorted(numbers_in(streamable_set.batches(16, shuffle=True, **options)))


def test_a_second_epoch_reads_nothing_from_the_network_even_in_a_new_process(store, tmp_path, run_script):
    streamable_set = store.pack(numbered_samples(300))
    read_epoch(streamable_set, cache_dir=tmp_path / "cache")
    store.served.clear()
    assert read_epoch(streamable_set, cache_dir=tmp_path / "cache", seed=1) == list(range(300))
    [result] = run_script("one_epoch.py", streamable_set, loader={"cache_dir": str(tmp_path / "cache")})
    assert (result["seen"], store.served) == (300, [])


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
