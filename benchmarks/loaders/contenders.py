"""Each contender imports and prepares what it may, then returns the function that the clock runs on."""

import multiprocessing
import os
import random
import tarfile
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import urllib3
from torch.utils.data import DataLoader

from benchmarks.loaders.common import BATCH_SIZE, Batch, Task, crop_and_flip, delivered, stock_batch
from scenebox.loader import StreamableSet

Timed = Callable[[], Iterable[Batch]]
_SHUFFLE_BUFFER = 1_000


def scenebox(task: Task) -> Timed:
    import scenebox.loader.pytorch  # noqa: F401

    scratch = Path(task.scratch)
    options = {"asset_transform": crop_and_flip()} if task.augment else {"image_size": task.size}

    def run() -> Iterable[Batch]:
        streamable_set = StreamableSet.from_manifest(scratch / "manifest", (scratch / "key.pem").read_text())
        return streamable_set.pytorch_dataloader(BATCH_SIZE, shuffle=True, num_workers=task.workers, **options)

    return run


def _one_get_each(task: Task, get: Callable[[str], bytes]) -> Timed:
    """Labels are at hand before the clock starts, so each sample costs one request."""
    urls = task.urls_in("images", "*.jpg")
    documents = [document for _, document in samples_in_tars(task.folder)]
    pairs = random.sample(list(zip(urls, documents, strict=True)), len(urls))

    def batches() -> Iterator[Any]:
        with ThreadPoolExecutor(task.workers) as pool:
            for start in range(0, len(pairs), BATCH_SIZE):
                batch = pairs[start : start + BATCH_SIZE]
                yield stock_batch(list(pool.map(lambda pair: task.stock_sample(get(pair[0]), pair[1]), batch)))

    return lambda: delivered(batches())


def get(task: Task) -> Timed:
    return _one_get_each(task, lambda url: urllib.request.urlopen(url).read())


def get_kept_alive(task: Task) -> Timed:
    pool = urllib3.PoolManager(maxsize=task.workers)
    return _one_get_each(task, lambda url: pool.request("GET", url).data)


def webdataset_stock(task: Task) -> Timed:
    import webdataset

    urls = task.urls_in("tars")

    def run() -> Iterable[Batch]:
        dataset = webdataset.WebDataset(urls, shardshuffle=100, empty_check=False).shuffle(_SHUFFLE_BUFFER)
        dataset = dataset.decode("pil").to_tuple("jpg", "json").map_tuple(task.stock_image, None)
        return delivered(DataLoader(dataset, BATCH_SIZE, num_workers=task.workers, collate_fn=stock_batch))

    return run


def webdataset_tuned(task: Task) -> Timed:
    import webdataset

    urls = task.urls_in("tars")

    def run() -> Iterable[Batch]:
        dataset = webdataset.WebDataset(urls, shardshuffle=100, empty_check=False).shuffle(_SHUFFLE_BUFFER)
        dataset = dataset.to_tuple("jpg", "json")
        return delivered(DataLoader(dataset, BATCH_SIZE, num_workers=task.workers, collate_fn=task.tuned_batch))

    return run


def _from_fields(task: Task) -> Callable[[list[dict[str, bytes]]], Any]:
    return lambda samples: task.tuned_batch([(sample["jpg"], bytes(sample["json"])) for sample in samples])


def mosaicml_streaming(task: Task) -> Timed:
    import streaming

    streaming.base.util.clean_stale_shared_memory()

    def run() -> Iterable[Batch]:
        places = {"remote": f"s3://{task.bucket}/mds", "local": f"{task.scratch}/cache"}
        dataset = streaming.StreamingDataset(**places, shuffle=True, batch_size=BATCH_SIZE)
        # Forked workers would share the connection that fetched the index, and mix up their downloads.
        dataset.streams[0]._downloader.clean_up()
        return delivered(DataLoader(dataset, BATCH_SIZE, num_workers=task.workers, collate_fn=_from_fields(task)))

    return run


def litdata(task: Task) -> Timed:
    import litdata

    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # Its fast path insists on TLS.

    def run() -> Iterable[Batch]:
        dataset = litdata.StreamingDataset(
            f"s3://{task.bucket}/litdata",
            cache_dir=f"{task.scratch}/cache",
            shuffle=True,
            storage_options={"endpoint_url": task.url},
        )
        options = {"batch_size": BATCH_SIZE, "num_workers": task.workers, "collate_fn": _from_fields(task)}
        return delivered(litdata.StreamingDataLoader(dataset, **options))

    return run


def s3torchconnector(task: Task) -> Timed:
    import s3torchconnector as connector
    import webdataset

    uris = [f"s3://{task.bucket}/{name}" for name in task.names_in("tars")]

    class Samples(torch.utils.data.IterableDataset):
        def __init__(self) -> None:
            config = connector.S3ClientConfig(force_path_style=True)
            self.shards = connector.S3IterableDataset.from_objects(
                uris, region="us-east-1", endpoint=task.url, enable_sharding=True, s3client_config=config
            )

        def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
            return webdataset.shuffle(_SHUFFLE_BUFFER)(sample for shard in self.shards for sample in _samples_in(shard))

    return lambda: delivered(DataLoader(Samples(), BATCH_SIZE, num_workers=task.workers, collate_fn=task.tuned_batch))


def limit(task: Task) -> Timed:
    """Decoding alone (and resizing, where the task has it), from memory, on every core. It makes no batches."""
    import simplejpeg

    from scenebox.loader.pytorch.backend import TorchBackend

    files = [media for media, _ in samples_in_tars(task.folder)]
    cores, context = len(os.sched_getaffinity(0)), multiprocessing.get_context("fork")
    gate = context.Barrier(cores + 1)

    def decode(part: list[bytes]) -> None:
        torch.set_num_threads(1)
        gate.wait()
        for media in part:
            decoded = simplejpeg.decode_jpeg(media, "RGBX" if task.size else "RGB")
            if task.size:
                TorchBackend().resize(decoded, task.size)
        gate.wait()

    for core in range(cores):
        context.Process(target=decode, args=[files[core::cores]]).start()

    def run() -> Iterator[Any]:
        gate.wait()
        gate.wait()
        yield len(files)

    return run


def samples_in_tars(folder: str) -> Iterator[tuple[bytes, bytes]]:
    for path in sorted(Path(folder, "tars").iterdir()):
        with path.open("rb") as file:
            yield from _samples_in(file)


def _samples_in(file: Any) -> Iterator[tuple[bytes, bytes]]:
    with tarfile.open(fileobj=file, mode="r|", bufsize=2**16) as tar:
        members = (tar.extractfile(member).read() for member in tar)
        yield from zip(members, members, strict=True)
