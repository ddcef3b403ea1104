"""Worker processes fetch and decode into shared memory, and their batches equal those of threads."""

import functools
import io
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import types
import warnings
import weakref
from pathlib import Path

import numpy as np
import orjson
import psutil
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from curation.formats.images import read_image_info
from scenebox import LoaderError, SceneBoxWarning
from scenebox.loader import decoding, prefetch
from scenebox.loader.buffers import BufferPool
from scenebox.loader.range_requests import RangeReader
from scenebox.loader.shared_memory import SharedFile
from scenebox.shards.documents import decode_asset_info, encode_document, skim_document
from tests.support.images import pillow_pixels
from tests.support.store import numbered_samples, numbers_in
from tests.support.waiting import wait_until

SIZE = (400, 300)
SAMPLES = list(numbered_samples(120, size=SIZE))
PIXELS = [pillow_pixels(io.BytesIO(media)) for media, _, _ in SAMPLES[:50]]


def worker_pids():
    return {child.pid for child in multiprocessing.active_children() if child.name.startswith("scenebox-worker")}


def has_right_pixels(batch):
    images, metadata, _ = batch
    return np.array_equal(images, [PIXELS[entry["n"] % 50] for entry in metadata])


def test_batches_equal_those_of_threads_even_if_all_are_kept(store):
    streamable_set = store.pack(SAMPLES, gzip=True)
    batches = []
    seen = set()
    for batch in streamable_set.pytorch_dataloader(7, shuffle=True, num_workers=2):
        batches.append(batch)
        seen |= worker_pids()
    assert seen and not worker_pids()
    assert all(map(has_right_pixels, batches)) and all(images.is_contiguous() for images, _, _ in batches)
    assert [batch[1:] for batch in batches] == [b[1:] for b in streamable_set.pytorch_dataloader(7, shuffle=True)]


def test_resized_batches_equal_those_of_threads(store):
    streamable_set = store.pack(SAMPLES[:30])
    from_workers = list(streamable_set.pytorch_dataloader(8, num_workers=2, image_size=(224, 224)))
    from_threads = list(streamable_set.pytorch_dataloader(8, num_workers=0, image_size=(224, 224)))
    for (images, *documents), (expected_images, *expected_documents) in zip(from_workers, from_threads, strict=True):
        assert torch.equal(images, expected_images)
        assert documents == expected_documents


def test_a_view_outlives_the_reuse_of_other_batches_in_later_epochs(store):
    loader = store.pack(SAMPLES).pytorch_dataloader(4, shuffle=True, num_workers=2, persistent_workers=True)
    kept = []
    addresses = set()
    seen = set()
    for _ in range(3):
        for step, batch in enumerate(loader):
            assert has_right_pixels(batch)
            addresses.add(batch[0].data_ptr())
            if step == 5:
                kept.append((batch[0].numpy()[-1:], batch[1][-1:], None))
        seen |= worker_pids()
    assert len(addresses) < len(loader), "No memory was reused, so this shows nothing."
    assert all(map(has_right_pixels, kept))
    assert seen == worker_pids() != set()


def test_a_forked_child_keeps_its_batch_after_the_parent_has_dropped_it(store):
    context = multiprocessing.get_context("fork")
    epoch_is_over = context.Event()
    batches = iter(store.pack(SAMPLES).pytorch_dataloader(4, num_workers=2))
    first = [next(batches)]
    child = context.Process(target=lambda: os._exit(0 if epoch_is_over.wait(60) and has_right_pixels(first[0]) else 1))
    child.start()
    first.clear()
    assert all(map(has_right_pixels, batches))
    epoch_is_over.set()
    child.join()
    assert child.exitcode == 0


def test_persistent_workers_give_way_to_a_collate_fn_that_is_set_later(store):
    loader = store.pack(SAMPLES[:16]).pytorch_dataloader(4, num_workers=2, persistent_workers=True)
    assert numbers_in(loader) == list(range(16))
    decoding_pids = worker_pids()
    loader.collate_fn = len
    assert list(loader) == [4] * 4
    assert decoding_pids and not any(map(psutil.pid_exists, decoding_pids))


@pytest.mark.slow
@pytest.mark.parametrize("context", ["spawn", "forkserver"])
def test_workers_that_are_not_forked_fetch_and_decode_too_and_the_caller_renews_their_urls(store, context):
    streamable_set = store.pack(SAMPLES[:20])
    loader = streamable_set.pytorch_dataloader(4, num_workers=2, multiprocessing_context=context)
    store.expire_urls()
    batches = [(batch, worker_pids()) for batch in loader]
    assert all(has_right_pixels(batch) for batch, _ in batches) and len(batches) == 5 and batches[0][1]
    assert store.renewals == 2


def test_the_caller_makes_no_request_and_a_renewal_serves_later_epochs(store, monkeypatch):
    parent, read_into = os.getpid(), RangeReader.read_into

    def read_only_in_workers(*arguments):
        assert os.getpid() != parent
        read_into(*arguments)

    monkeypatch.setattr(RangeReader, "read_into", read_only_in_workers)
    loader = store.pack(SAMPLES[:20]).pytorch_dataloader(4, num_workers=2)
    store.expire_urls()
    assert [numbers_in(loader) for _ in range(3)] == [list(range(20))] * 3
    assert store.renewals == 2


def test_all_workers_share_the_batches_of_one_window(store):
    loader = store.pack(numbered_samples(40)).batches(2, True, num_workers=3, metadata_transform=lambda _: os.getpid())
    assert len({pid for _, pids, _ in loader for pid in pids.tolist()}) == 3


def count_shared_bytes(pid="self"):
    files = [path for path in Path(f"/proc/{pid}/fd").iterdir() if "memfd:scenebox" in os.path.realpath(path)]
    return sum({status.st_ino: status.st_blocks * 512 for status in map(os.stat, files)}.values())


@pytest.mark.slow
def test_shared_memory_is_reused_and_a_kept_batch_holds_only_its_own(store):
    before = count_shared_bytes()
    streamable_set = store.pack(numbered_samples(1_500, padding=100_000), block_bytes=768_000)
    peak = 0
    for batch in streamable_set.pytorch_dataloader(10, num_workers=1, image_size=(200, 200)):
        peak = max(peak, count_shared_bytes() - before)
        images = batch[0]
    assert 16e6 < peak < 120e6  # The epoch has 150 MB of windows and 180 MB of batches.
    # The loop still had the batch before the last when the workers were stopped.
    assert images.numel() <= count_shared_bytes() - before < 3 * images.numel()
    *_, (expected, _, _) = streamable_set.pytorch_dataloader(10, image_size=(200, 200), rank=149, world_size=150)
    assert torch.equal(images, expected)


@pytest.mark.slow
def test_workers_do_not_each_keep_the_memory_of_a_large_shuffle_buffer(store, monkeypatch):
    monkeypatch.setattr(prefetch, "WINDOW_BYTES", 2**18)
    stream = store.pack(numbered_samples(600, padding=100_000), block_bytes=520_000)
    loader = stream.batches(5, True, num_workers=8, shuffle_buffer=50, metadata_transform=dict)
    before, peak, seen = count_shared_bytes(), 0, []
    for batch in loader:
        peak = max(peak, count_shared_bytes() - before)
        seen += numbers_in([batch])
    assert sorted(seen) == list(range(600))
    assert 5e6 < peak < 30e6  # A window has 5 MB, and each worker fetches at least one.


def test_the_blocks_of_a_large_window_are_not_kept_for_reuse(store, monkeypatch):
    create, blocks = BufferPool._create, weakref.WeakSet()

    def create_and_watch(pool, capacity):
        memory = create(pool, capacity)
        if capacity <= 2**20:
            blocks.add(memory.obj)
        return memory

    monkeypatch.setattr(BufferPool, "_create", create_and_watch)
    monkeypatch.setattr(prefetch, "WINDOW_BYTES", 2**18)
    stream = store.pack(numbered_samples(50, padding=100_000), block_bytes=520_000, format=1)
    batches = iter(stream.batches(2, True, shuffle_buffer=50))
    next(batches)
    wait_until(lambda: not blocks, "the blocks to be freed", 5)


def test_the_workers_of_a_second_loader_do_not_keep_the_memory_of_the_first(store):
    before, others = count_shared_bytes(), worker_pids()
    training = iter(store.pack(numbered_samples(40, padding=100_000)).batches(4, num_workers=1))
    next(training)
    others |= worker_pids()
    validation = store.pack(numbered_samples(4)).pytorch_dataloader(num_workers=1, persistent_workers=True)
    list(validation)
    [pid] = worker_pids() - others
    assert count_shared_bytes(pid) - before > 1e6
    list(training)
    assert count_shared_bytes(pid) - before < 1e6


def test_integers_of_any_size_come_back_from_a_worker(store):
    media = SAMPLES[0][0]
    labels = [{"label": "a", "label_index": 0, "type": "classification", "attributes": {"n": -(2**70) - 1}}]
    streamable_set = store.pack([(media, {"n": 2**70 + 1}, []), (media, {"n": 1}, labels), (media, {"n": 2}, [])])
    [(_, metadata, annotations)] = streamable_set.batches(3, num_workers=1)
    assert [entry["n"] for entry in metadata] == [2**70 + 1, 1, 2] and annotations == [[], labels, []]


def remember_worker_info(worker_id):
    info = torch.utils.data.get_worker_info()
    info.dataset.seen = (worker_id, info.id, info.num_workers, len(info.dataset), info.seed == torch.initial_seed())


def test_workers_have_their_info_as_in_a_dataloader(store):
    def collate(samples):
        stacked = torch.utils.data.default_collate([image for image, _, _ in samples])
        return torch.utils.data.get_worker_info().dataset.seen, stacked.is_shared()

    options = {"num_workers": 2, "worker_init_fn": remember_worker_info, "collate_fn": collate}
    batches = set(store.pack(numbered_samples(8)).pytorch_dataloader(2, **options))
    assert batches == {((0, 0, 2, 8, True), False), ((1, 1, 2, 8, True), False)}
    assert torch.utils.data.get_worker_info() is None


def test_a_failing_worker_init_fn_raises_in_the_caller(store):
    with pytest.raises(LoaderError, match="ZeroDivisionError"):
        list(store.pack(numbered_samples(8)).pytorch_dataloader(2, num_workers=2, worker_init_fn=lambda _: 1 / 0))


def test_an_error_of_a_class_that_only_the_worker_knows_raises_in_the_caller(store):
    def transform(_):
        module = sys.modules["only_in_worker"] = types.ModuleType("only_in_worker")
        module.HubError = type("HubError", (Exception,), {"__module__": module.__name__})
        raise module.HubError("no weights")

    loader = store.pack(numbered_samples(4)).pytorch_dataloader(num_workers=1, asset_transform=transform, timeout=10)
    with pytest.raises(LoaderError, match=r"asset 0 .*HubError: no weights"):
        list(loader)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_forked_child_cannot_go_on_with_its_parents_pass(store, workers):
    def go_on():
        with pytest.raises(LoaderError, match="another process"):
            list(batches)

    batches = iter(store.pack(numbered_samples(40)).pytorch_dataloader(2, num_workers=workers, timeout=10))
    next(batches)
    child = multiprocessing.get_context("fork").Process(target=go_on)
    child.start()
    child.join()
    assert child.exitcode == 0 and numbers_in(batches) == list(range(2, 40))


def test_a_warning_of_the_workers_is_shown_once_in_the_caller(store):
    def transform(metadata):
        warnings.warn(f"Sample {metadata['n']} is odd.", SceneBoxWarning, stacklevel=1)

    loader = store.pack(numbered_samples(8)).batches(2, num_workers=2, metadata_transform=transform)
    with pytest.warns(SceneBoxWarning, match="is odd") as caught:
        assert len([*loader, *loader]) == 8
    assert len(caught) == 1


@pytest.mark.slow
def test_persistent_workers_that_were_left_early_or_have_died_serve_the_next_epoch(store):
    streamable_set = store.pack(numbered_samples(400, padding=100_000), block_bytes=768_000)
    loader = streamable_set.pytorch_dataloader(10, num_workers=2, persistent_workers=True)
    others = worker_pids()
    next(iter(loader))
    pids = worker_pids() - others
    assert numbers_in(loader) == list(range(400))
    assert worker_pids() - others == pids
    os.kill(victim := pids.pop(), signal.SIGKILL)
    wait_until(lambda: victim not in worker_pids(), "the worker to die")
    assert numbers_in(loader) == list(range(400))


def test_persistent_workers_that_were_left_during_a_renewal_serve_the_next_epoch(store):
    stream = store.pack(numbered_samples(80, padding=100_000), block_bytes=500_000)
    sign, is_asked, may_answer = stream._source.handle._renewal, threading.Event(), threading.Event()

    def renew_slowly():
        is_asked.set()
        may_answer.wait(20)
        return sign()

    stream._source.handle.set_renewal(renew_slowly)
    store.fault = lambda request: 403 if request.offset > 3e6 and not may_answer.is_set() else None
    loader = stream.pytorch_dataloader(2, num_workers=1, persistent_workers=True, timeout=10)
    for _ in loader:
        assert is_asked.wait(20)
        break
    threading.Timer(0.3, may_answer.set).start()
    assert numbers_in(loader) == list(range(80))


def test_files_with_names_serve_as_shared_memory_as_on_windows(store, monkeypatch, tmp_path):
    monkeypatch.delattr(os, "memfd_create")
    monkeypatch.setattr(tempfile, "TemporaryFile", functools.partial(tempfile.NamedTemporaryFile, dir=tmp_path))
    file = SharedFile()
    pickle.loads(pickle.dumps(file)).header[0] = 7
    assert file.header[0] == 7
    file.close([])
    assert all(map(has_right_pixels, store.pack(SAMPLES[:20]).batches(4, num_workers=2)))
    assert list(tmp_path.iterdir()) == []


def test_an_undecodable_image_is_named(store):
    media = SAMPLES[0][0]
    samples = [*SAMPLES[:9], (media[:-300], {"asset": read_image_info(media)}, []), *SAMPLES[:9]]
    with pytest.raises(LoaderError, match=r"Cannot decode asset 9 \(/images/9.jpg\)"):
        list(store.pack(samples).pytorch_dataloader(4, num_workers=2))


@pytest.mark.parametrize("culprit", ["2", "6"])
def test_a_crash_names_the_asset_at_fault_and_not_the_batch_that_waited_behind_it(store, monkeypatch, culprit):
    decode_into = decoding.decode_into
    parent = os.getpid()

    def crashing(image, media, asset, *rest):
        if asset["id"] == culprit and os.getpid() != parent:
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGKILL)
        decode_into(image, media, asset, *rest)

    monkeypatch.setattr(decoding, "decode_into", crashing)
    with pytest.raises(LoaderError, match=f"died .signal SIGKILL. while it worked on asset {culprit} "):
        list(store.pack(SAMPLES[:20]).pytorch_dataloader(4, num_workers=1))


_texts = st.sampled_from(
    ["asset", '"asset":', 'x"asset', "}", '{"asset":{}}', "id", "é", "annotations", ',"annotations":']
)
_values = st.recursive(_texts | st.integers(0, 9), lambda inner: st.dictionaries(_texts, inner, max_size=2))
_objects = st.dictionaries(_texts, _values, max_size=3)


@pytest.mark.slow
@settings(derandomize=True, max_examples=300)
@given(before=_objects, asset=_objects, attributes=_objects)
def test_the_asset_info_is_found_whatever_users_have_named_their_fields(before, asset, attributes):
    document = encode_document(before | {"asset": asset}, [{"attributes": attributes}])
    assert decode_asset_info(memoryview(document)) == asset


@given(before=_objects, after=_objects, attributes=_objects)
@example(before={}, after={"annotations": []}, attributes={"id": 1, "annotations": []})
def test_a_skimmed_document_says_the_same_whatever_users_have_named_their_fields(before, after, attributes):
    metadata, annotations = (
        before | {"asset": None} | after | {"asset": {"type": "image"}},
        [{"attributes": attributes}],
    )
    skimmed = skim_document(encode_document(metadata, annotations))
    text = getattr(skimmed["metadata"], "text", None)
    assert (orjson.loads(text) if text else skimmed["metadata"], skimmed["annotations"]) == (metadata, annotations)
    assert text or "annotations" in str(attributes)
