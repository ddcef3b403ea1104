"""Under faults, an epoch is whole or it raises. The loader never hangs, and leaves nothing behind."""

import itertools
import os
import signal
import subprocess
import threading
import time
from collections import Counter

import psutil
import pytest
import torch

from curation.formats.images import read_image_info
from scenebox import IntegrityError, LoaderError, NotFound, PermissionDenied, Unavailable
from scenebox.loader import fetch, range_requests, threads
from scenebox.loader.pytorch import collate
from scenebox.local_server import is_alive
from tests.support import needs
from tests.support.images import write_images
from tests.support.server import Server
from tests.support.store import numbered_samples, numbers_in
from tests.support.waiting import wait_until


@pytest.fixture
def short_waits(monkeypatch):
    """Shorten the loader's time-outs and its pauses between attempts."""
    monkeypatch.setattr(range_requests, "_STALL_SECONDS", 0.5)
    monkeypatch.setattr(range_requests, "_MIN_BYTES_PER_SECOND", 10**6)
    monkeypatch.setattr(fetch, "_FIRST_BACKOFF_SECONDS", 0.02)


def failing_at_first(*faults):
    """Return a `FakeStore.fault` under which each block meets these faults in turn, and is then served."""
    attempts = Counter()

    def fault(request):
        attempts[request] += 1
        return faults[attempts[request] - 1] if attempts[request] <= len(faults) else None

    return fault


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "format"),
    [(fault, 2) for fault in ("reset", "short_body", "corrupt", "stall", "trickle", 429, 500, 503, 400, 403)]
    + [("corrupt", 1), (403, 1)],
)
def test_a_transient_fault_costs_no_sample(store, short_waits, fault, format):
    loader = store.pack(numbered_samples(60), per_shard=20, format=format).pytorch_dataloader(8)
    store.fault = failing_at_first(fault, fault)
    assert numbers_in(loader) == list(range(60))
    assert loader.stats.retries >= 2 * sum(name.endswith(".tar") for name, _, _ in store.served) > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "error", "words"),
    [
        ("corrupt", IntegrityError, "does not match its digest"),
        ("ignore_range", IntegrityError, "ignores Range"),
        ("reset", Unavailable, "could not be fetched"),
        ("stall", Unavailable, "timed out"),
        (503, Unavailable, "HTTP 503"),
        (403, PermissionDenied, "even with renewed URLs"),
        (404, NotFound, "not in the store"),
    ],
)
def test_a_lasting_fault_raises_after_bounded_retries_and_names_the_shard(store, short_waits, fault, error, words):
    streamable_set = store.pack(numbered_samples(60), per_shard=20)
    bad_shard = list(store.files)[1]
    attempts = Counter()

    def fail_on_bad_shard(request):
        if request.name != bad_shard:
            return None
        attempts[request] += 1
        return fault

    store.fault = fail_on_bad_shard
    # Three stalls must fit into the time for retries. For the other faults it shrinks with the pauses.
    retry_seconds = 1.5 if fault == "stall" else 0.5
    with pytest.raises(error, match=f"{bad_shard}.*{words}") as raised:
        list(streamable_set.pytorch_dataloader(8, retry_seconds=retry_seconds))
    assert 3 <= max(attempts.values()) <= 9
    assert "?" not in str(raised.value)  # A message must not quote a URL's signature.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "error", "words"),
    [
        ("corrupt", IntegrityError, "its digest"),
        (503, Unavailable, "HTTP 503"),
        (403, PermissionDenied, "renewed URLs"),
    ],
)
def test_workers_retry_and_fail_as_threads_do(store, short_waits, fault, error, words):
    loader = store.pack(numbered_samples(60), per_shard=20).pytorch_dataloader(8, num_workers=2, retry_seconds=0.3)
    store.fault = failing_at_first(fault)
    assert numbers_in(loader) == list(range(60))
    assert loader.stats.retries >= 3
    assert loader.stats.bytes_fetched >= store.bytes_served > 0
    store.fault = lambda _: fault
    with pytest.raises(error, match=words):
        list(loader)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_late_request_is_sent_again_long_before_it_times_out(store, monkeypatch, workers):
    monkeypatch.setattr(threads, "_MIN_LATE_SECONDS", 0.2)
    monkeypatch.setattr(range_requests, "_STALL_SECONDS", 1_000)
    loader = store.pack(numbered_samples(60), per_shard=20).pytorch_dataloader(8, num_workers=workers, timeout=60)
    late_shard, stall_once = list(store.files)[1], failing_at_first("stall")
    store.fault = lambda request: stall_once(request) if request.name == late_shard else None
    assert numbers_in(loader) == list(range(60))
    assert loader.stats.retries > 0


@pytest.mark.slow
def test_large_files_are_fetched_many_at_a_time(store):
    loader = store.pack(numbered_samples(30, padding=5_000_000), per_shard=1).batches(1, decode="bytes")
    batches = iter(loader)
    seen = numbers_in(itertools.islice(batches, 10))
    wait_until(
        lambda: sum(name.endswith(".tar") for name, _, _ in store.served) >= 25, "requests for later windows", 20
    )
    assert seen + numbers_in(batches) == list(range(30))


@pytest.mark.parametrize("suffix", [".documents", ".plan"])
def test_a_flipped_bit_in_the_documents_or_the_plan_is_noticed(store, short_waits, suffix):
    streamable_set = store.pack(numbered_samples(30))
    [name] = [name for name in store.files if name.endswith(suffix)]
    store.files[name] = store.files[name][:-1] + bytes([store.files[name][-1] ^ 1])
    with pytest.raises(IntegrityError, match=f"{name} of s@v1 is damaged"):
        list(streamable_set.batches(8))


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "plain_workers", "format"), [(0, None, 1), (2, None, 2), (0, 2, 2)])
def test_urls_that_expire_in_mid_epoch_are_renewed(store, workers, plain_workers, format):
    streamable_set = store.pack(numbered_samples(1_200, padding=100_000), block_bytes=768_000, format=format)
    loader = streamable_set.pytorch_dataloader(50, num_workers=workers)
    if plain_workers:
        loader = torch.utils.data.DataLoader(streamable_set.pytorch_dataset(), 50, num_workers=2, collate_fn=collate)
    seen = []
    for step, batch in enumerate(loader):
        seen += numbers_in([batch])
        if step in (0, 6, 12):
            store.expire_urls()
    assert sorted(seen) == list(range(1_200))
    assert store.refused > 0
    # After the first manifest, a loader asks once for each expiry, because its threads and workers share the renewal.
    assert 1 < store.renewals <= 1 + 3 * (plain_workers or 1)


@pytest.mark.parametrize("workers", [0, 2])
def test_urls_are_renewed_shortly_before_they_expire(store, workers, monkeypatch):
    store.url_seconds = 900
    streamable_set = store.pack(numbered_samples(40))
    real_time = time.time
    monkeypatch.setattr(time, "time", lambda: real_time() + 800)
    assert sorted(numbers_in(streamable_set.pytorch_dataloader(8, num_workers=workers))) == list(range(40))
    assert (store.renewals, store.refused) == (2, 0)


def test_urls_are_used_to_their_end_if_an_early_renewal_fails(store, monkeypatch):
    streamable_set, attempts = store.pack(numbered_samples(40)), []

    def fail():
        attempts.append(True)
        raise Unavailable("The server is down.")

    streamable_set._source.handle.set_renewal(fail)
    real_time = time.time
    monkeypatch.setattr(time, "time", lambda: real_time() + store.url_seconds - 100)
    assert (sorted(numbers_in(streamable_set.batches(8))), len(attempts)) == (list(range(40)), 1)


def test_a_saved_manifest_says_when_it_has_expired(store):
    store.url_seconds = -1
    with pytest.raises(PermissionDenied, match="expired; save a new one"):
        list(store.pack(numbered_samples(2), renewable=False).pytorch_dataloader())


@pytest.mark.long
def test_spawned_workers_renew_presigned_urls_and_the_server_may_be_down_until_then(s3, tmp_path):
    write_images(tmp_path / "images", 30)
    settings = {"AWS_ENDPOINT_URL": s3.url, "SCENEBOX_STORE": f"s3://{s3.new_bucket()}"}
    with Server(tmp_path / "data", tmp_path / "images", SCENEBOX_URL_TTL="1", **settings) as server:
        brief = server.client().get_streamable_set(query="")
        time.sleep(2.1)
        loader = torch.utils.data.DataLoader(
            brief.pytorch_dataset(), None, num_workers=2, multiprocessing_context="spawn"
        )
        assert len({metadata["asset"]["id"] for _, metadata, _ in loader}) == 30
    with Server(tmp_path / "data", **settings) as server:
        lasting = server.client().get_streamable_set(query="")
    assert len(list(lasting.pytorch_dataloader())) == 30
    with pytest.raises(Unavailable, match="could not be renewed"):
        list(brief.pytorch_dataloader(retry_seconds=1))


def fail_on_7(metadata):
    return 1 / (metadata["n"] - 7)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_failing_transform_raises_in_the_caller_and_names_the_asset(store, workers):
    loader = store.pack(numbered_samples(20)).pytorch_dataloader(3, num_workers=workers, metadata_transform=fail_on_7)
    with pytest.raises(LoaderError, match=r"asset 7 \(/images/7.jpg\): ZeroDivisionError") as raised:
        list(loader)
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    assert loader.state_dict()["remaining"] == [[6, 20]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("misbehave", "words"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "died .signal SIGKILL. while it worked on asset 7 "),
        (lambda: os._exit(3), "died .exit code 3. while it worked on asset 7 "),
        (lambda: time.sleep(60), "not ready after timeout=2 s"),
        (threading.Lock, "cannot pickle"),
    ],
)
def test_a_worker_that_dies_or_hangs_raises_in_the_caller(store, misbehave, words):
    def transform(metadata):
        return misbehave() if metadata["n"] == 7 else 0

    loader = store.pack(numbered_samples(20)).pytorch_dataloader(
        3, num_workers=2, metadata_transform=transform, timeout=2
    )
    with pytest.raises(LoaderError, match=words):
        list(loader)


def test_an_undecodable_image_raises_and_is_never_skipped(store):
    sound = list(numbered_samples(4))
    media, _, _ = sound[0]
    loader = store.pack([*sound, (media[:-30], {"asset": read_image_info(media)}, [])]).pytorch_dataloader(2)
    with pytest.raises(LoaderError, match="Cannot decode asset 4"):
        list(loader)


def test_threads_share_one_failed_renewal(store):
    streamable_set = store.pack(numbered_samples(300))
    renewals = []

    def hanging_server():
        time.sleep(0.5)
        renewals.append("failed")
        raise Unavailable("No answer.")

    list(streamable_set.batches(300))
    store.fault = lambda _: 403
    streamable_set._source.handle._renewal = hanging_server
    with pytest.raises(Unavailable, match="No answer"):
        list(streamable_set.batches(300, retry_seconds=0.1))
    assert len(renewals) <= 2


def held_resources(store):
    """Return the threads, processes, connections and memory files that a loader could leave behind."""
    process = psutil.Process()
    descriptors = [os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd")]
    return (
        [thread.name for thread in threading.enumerate() if thread.name.startswith("scenebox")],
        {child.pid for child in process.children()},
        [c.laddr for c in process.net_connections() if c.raddr and c.raddr.port == store.server_port],
        [name for name in descriptors if "memfd:scenebox" in name],
        [part.addr for part in process.memory_maps(grouped=False) if "memfd:scenebox" in part.path],
        [name for name in os.listdir("/dev/shm") if not name.startswith("PostgreSQL.")],  # Other tests own those.
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2, "asset_transform": id}, {"num_workers": 2, "image_size": (300, 300)}]
)
def test_leaving_early_leaves_nothing_behind_even_with_stalled_requests(store, options):
    loader = store.pack(numbered_samples(200, padding=100_000), block_bytes=500_000).pytorch_dataloader(4, **options)
    before = held_resources(store)
    first_shard = next(iter(store.files))
    store.fault = lambda request: None if request.name == first_shard else "stall"
    for number, _ in enumerate(loader):
        if number == 15:
            assert held_resources(store) != before
            break
    del _  # A batch keeps the shared memory that it lies in.
    assert held_resources(store) == before

    store.fault = lambda request: None
    unfinished = iter(loader)
    for _ in range(len(loader)):
        next(unfinished)
    assert held_resources(store) == before


def test_persistent_workers_last_as_long_as_their_loader(store):
    before = held_resources(store)
    options = {"num_workers": 2, "persistent_workers": True, "metadata_transform": lambda _: os.getpid()}
    loader = store.pack(numbered_samples(40)).pytorch_dataloader(2, **options)
    assert len({pid for _ in range(3) for _, pids, _ in loader for pid in pids.tolist()}) <= 2
    del loader
    assert held_resources(store) == before


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
def test_ctrl_c_and_kill_leave_no_worker(store, run_script, stop_signal):
    options = {"loader": {"num_workers": 2}, "enlarge": True, "pause": 1, "torch": True}
    with run_script("one_epoch.py", store.pack(numbered_samples(50)), wait=False, **options) as script:
        assert script.stdout.readline() == "streaming\n"
        workers = psutil.Process(script.pid).children()
        if stop_signal == signal.SIGINT:
            os.killpg(script.pid, stop_signal)  # A terminal sends Ctrl-C to the whole process group.
        else:
            os.kill(script.pid, stop_signal)
        assert script.wait(20) == -stop_signal
        wait_until(lambda: not any(map(is_alive, workers)), "the workers to end", 5)
        assert len(workers) == 2
        assert script.stderr.read().count("Traceback") == (1 if stop_signal == signal.SIGINT else 0)


def test_batches_larger_than_a_containers_shared_memory_get_through(store, run_script):
    small_shm = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=64m none /dev/shm && exec "$@"', "-"]
    if subprocess.run([needs.program("unshare"), *small_shm[1:], "true"], capture_output=True).returncode:
        needs.missing("this user may not mount a file system")
    # Each enlarged batch has 100 MB.
    options = {"loader": {"batch_size": 8, "num_workers": 2}, "enlarge": True, "torch": True}
    [result] = run_script("one_epoch.py", store.pack(numbered_samples(32)), prefix=small_shm, **options)
    assert result["seen"] == 32


@pytest.mark.long
@pytest.mark.parametrize("smaller", [1_500, 4_000])
def test_memory_stays_flat_at_ten_times_the_samples_with_the_cache_on(store, run_script, smaller):
    peaks = []
    for count in (smaller, 10 * smaller):
        streamable_set = store.pack(numbered_samples(count, padding=20_000), 5_000, 768_000, gzip=smaller > 1_500)
        [result] = run_script(
            "one_epoch.py", streamable_set, loader={"batch_size": 64, "shuffle": True, "cache_dir": "cache"}
        )
        assert result["seen"] == count
        peaks.append(result["peak"])
    assert peaks[1] < peaks[0] + 80 * 2**20  # The larger set has 300 MB more, or 800 MB in the second case.
