"""Forked workers decode large batches into shared memory, and the batches equal those that threads decode."""

import io
import multiprocessing
import os
import signal
import time

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from curation.formats.images import read_image_info
from scenebox import LoaderError
from scenebox.loader import decoding
from scenebox.shards.documents import decode_asset_info, encode_document
from tests.support.images import pillow_pixels
from tests.support.store import numbered_samples, numbers_in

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


@pytest.mark.parametrize("options", [{"batch_size": 2}, {"batch_size": 4, "multiprocessing_context": "spawn"}])
def test_threads_decode_where_processes_would_not_pay(store, options):
    for batch in store.pack(SAMPLES[:20]).pytorch_dataloader(num_workers=2, **options):
        assert has_right_pixels(batch) and not worker_pids()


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


_texts = st.sampled_from(["asset", '"asset":', 'x"asset', "}", '{"asset":{}}', "id", "é"])
_values = st.recursive(_texts | st.integers(0, 9), lambda inner: st.dictionaries(_texts, inner, max_size=2))
_objects = st.dictionaries(_texts, _values, max_size=3)


@settings(derandomize=True, max_examples=300)
@given(before=_objects, asset=_objects, attributes=_objects)
def test_the_asset_info_is_found_whatever_users_have_named_their_fields(before, asset, attributes):
    document = encode_document(before | {"asset": asset}, [{"attributes": attributes}])
    assert decode_asset_info(memoryview(document)) == asset
