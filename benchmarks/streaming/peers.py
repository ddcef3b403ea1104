"""The loaders that SceneBox is compared with.

Each has a function that does the imports and preparation which are not timed, and returns the function that is.
"""

import functools
import io
import itertools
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

from benchmarks.streaming.task import (
    BATCH_SIZE,
    Batch,
    Task,
    TimedFn,
    collate_stock,
    get_augmentation,
    unpack_documents,
)
from scenebox.loader import decoding
from scenebox.loader.pytorch.backend import TorchBackend

_SHUFFLE_BUFFER = 1_000
# As in webdataset, samples start to leave the shuffle buffer when it has this many.
_INITIAL_SHUFFLE_BUFFER = 100
_READ_BYTES = 256 * 2**10
_PLAIN_JPEG = {"format": "jpg", "orientation": 1, "mode": "RGB"}


def collate_tuned(task: Task, samples: list[tuple[bytes, bytes]]) -> tuple[torch.Tensor, list[bytes]]:
    """Decode with SceneBox's own functions, straight into the batch. JSON stays as bytes, which pickle faster."""
    documents = [document for _, document in samples]
    if task.augment:
        images = [
            get_augmentation()(decoding.decode_pil(media, _PLAIN_JPEG, None, None, print)) for media, _ in samples
        ]
        return torch.utils.data.default_collate(images), documents
    shape = torch.Size([len(samples), 3, *(task.size or task.stored_size)])
    if torch.utils.data.get_worker_info():  # DataLoader would otherwise copy the batch into shared memory.
        batch = torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(shape.numel())).view(shape)
    else:
        batch = torch.empty(shape, dtype=torch.uint8)
    asset = _PLAIN_JPEG | {"height": task.stored_size[0], "width": task.stored_size[1]}
    backend = TorchBackend()
    for image, (media, _) in zip(batch.numpy(), samples, strict=True):
        decoding.decode_into(image, media, asset, backend, None, print)
    return batch, documents


def _one_get_each(task: Task, get: Callable[[str], bytes]) -> TimedFn:
    """Fetch each image by itself. Labels are read before the clock starts, so a sample costs one request."""
    urls = task.list_urls("images", "*.jpg")
    documents = [document for _, document in read_samples(task.folder)]
    pairs = random.sample(list(zip(urls, documents, strict=True)), len(urls))

    def load_sample(pair: tuple[str, bytes]) -> tuple[torch.Tensor, Any]:
        url, document = pair
        return task.decode_stock(get(url), document)

    def batches() -> Iterator[Any]:
        with ThreadPoolExecutor(task.workers) as pool:
            for start in range(0, len(pairs), BATCH_SIZE):
                batch = pairs[start : start + BATCH_SIZE]
                yield collate_stock(list(pool.map(load_sample, batch)))

    return lambda: unpack_documents(batches())


def get(task: Task) -> TimedFn:
    return _one_get_each(task, lambda url: urllib.request.urlopen(url).read())


def get_kept_alive(task: Task) -> TimedFn:
    pool = urllib3.PoolManager(maxsize=task.workers)
    return _one_get_each(task, lambda url: pool.request("GET", url).data)


def webdataset_stock(task: Task) -> TimedFn:
    import webdataset

    urls = task.list_urls("tars")

    def run() -> Iterable[Batch]:
        dataset = webdataset.WebDataset(urls, shardshuffle=100, empty_check=False).shuffle(_SHUFFLE_BUFFER)
        dataset = dataset.decode("pil").to_tuple("jpg", "json").map_tuple(task.transform_stock, None)
        return unpack_documents(DataLoader(dataset, BATCH_SIZE, num_workers=task.workers, collate_fn=collate_stock))

    return run


def webdataset_tuned(task: Task) -> TimedFn:
    import webdataset

    urls = task.list_urls("tars")

    def run() -> Iterable[Batch]:
        dataset = webdataset.WebDataset(urls, shardshuffle=100, empty_check=False).shuffle(_SHUFFLE_BUFFER)
        dataset = dataset.to_tuple("jpg", "json")
        return unpack_documents(
            DataLoader(dataset, BATCH_SIZE, num_workers=task.workers, collate_fn=functools.partial(collate_tuned, task))
        )

    return run


def _build_dict_collate(task: Task) -> Callable[[list[dict[str, bytes]]], Any]:
    """Return the tuned `collate_fn` for a peer whose samples are dicts."""
    return lambda samples: collate_tuned(task, [(sample["jpg"], bytes(sample["json"])) for sample in samples])


def mosaicml_streaming(task: Task) -> TimedFn:
    import streaming

    streaming.base.util.clean_stale_shared_memory()

    def run() -> Iterable[Batch]:
        folders = {"remote": f"s3://{task.bucket}/mds", "local": f"{task.scratch}/cache"}
        dataset = streaming.StreamingDataset(**folders, shuffle=True, batch_size=BATCH_SIZE)
        # Forked workers would share the connection that fetched the index, and mix up their downloads.
        dataset.streams[0]._downloader.clean_up()
        return unpack_documents(
            DataLoader(dataset, BATCH_SIZE, num_workers=task.workers, collate_fn=_build_dict_collate(task))
        )

    return run


def litdata(task: Task) -> TimedFn:
    import litdata

    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # Its fast path insists on TLS.

    def run() -> Iterable[Batch]:
        dataset = litdata.StreamingDataset(
            f"s3://{task.bucket}/litdata",
            cache_dir=f"{task.scratch}/cache",
            shuffle=True,
            storage_options={"endpoint_url": task.url},
        )
        options = {"batch_size": BATCH_SIZE, "num_workers": task.workers, "collate_fn": _build_dict_collate(task)}
        return unpack_documents(litdata.StreamingDataLoader(dataset, **options))

    return run


def s3torchconnector(task: Task) -> TimedFn:
    import s3torchconnector as connector
    import webdataset

    uris = [f"s3://{task.bucket}/{name}" for name in task.list_names("tars")]

    class Samples(torch.utils.data.IterableDataset):
        def __init__(self) -> None:
            config = connector.S3ClientConfig(force_path_style=True)
            self.shards = connector.S3IterableDataset.from_objects(
                uris, region="us-east-1", endpoint=task.url, enable_sharding=True, s3client_config=config
            )

        def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
            return webdataset.shuffle(_SHUFFLE_BUFFER)(sample for shard in self.shards for sample in _read_tar(shard))

    return lambda: unpack_documents(
        DataLoader(Samples(), BATCH_SIZE, num_workers=task.workers, collate_fn=functools.partial(collate_tuned, task))
    )


def spdl(task: Task) -> TimedFn:
    """Build the pipeline that SPDL's guides advise: threads, with one stage for I/O and one for whole batches.

    The worker count is the number of shards that are read at once. Each core gets one thread to decode.
    """
    import spdl.io
    from spdl.pipeline import PipelineBuilder
    from spdl.pipeline.defs import Aggregator

    urls = task.list_urls("tars")
    cores = len(os.sched_getaffinity(0))
    pool = urllib3.PoolManager(maxsize=task.workers)
    torch.set_num_threads(1)  # DataLoader does the same in its workers.

    def read_shard(url: str) -> Iterator[list[tuple[bytes, bytes]]]:
        """Yield a batch's worth of samples at a time, since each item costs a turn of the event loop."""
        response = pool.request("GET", url, preload_content=False)
        response.auto_close = False
        with io.BufferedReader(response, _READ_BYTES) as file:  # The parser makes three small reads for each member.
            members = (data for _, data in spdl.io.iter_tarfile(file))
            samples = zip(members, members, strict=True)
            while chunk := list(itertools.islice(samples, BATCH_SIZE)):
                yield chunk

    class ShuffleBuffer(Aggregator):
        """Emits lists of batches. It keeps half of what it gets until it is full, as webdataset's does."""

        def __init__(self) -> None:
            self.samples: list[tuple[bytes, bytes]] = []
            self.keeps_next = False

        def accumulate(self, chunk: list[tuple[bytes, bytes]]) -> list[Any] | None:
            self.samples += chunk
            self.keeps_next = not self.keeps_next and len(self.samples) < _SHUFFLE_BUFFER
            return None if self.keeps_next or len(self.samples) < _INITIAL_SHUFFLE_BUFFER else [self.take_batch()]

        def flush(self) -> list[Any]:
            return [self.take_batch() for _ in range(0, len(self.samples), BATCH_SIZE)]

        def take_batch(self) -> list[tuple[bytes, bytes]]:
            count = min(BATCH_SIZE, len(self.samples))
            return [self.samples.pop(random.randrange(len(self.samples))) for _ in range(count)]

    def batches() -> Iterator[Any]:
        pipeline = (
            PipelineBuilder()
            .add_source(random.sample(urls, len(urls)))
            .pipe(read_shard, concurrency=task.workers)
            .aggregate(ShuffleBuffer())
            .disaggregate()
            .pipe(functools.partial(collate_tuned, task), concurrency=cores)
            .add_sink(2 * cores)
            .build(num_threads=task.workers + cores, max_failures=0, use_thread_output_queue=True)
        )
        with pipeline.auto_stop():
            yield from pipeline.get_iterator()

    return lambda: unpack_documents(batches())


def limit(task: Task) -> TimedFn:
    """Only decode, and resize if the task does, from memory and on every core. No loader could be faster.

    It makes no batches, and yields the number of images once all are done.
    """
    import simplejpeg

    files = [media for media, _ in read_samples(task.folder)]
    cores = len(os.sched_getaffinity(0))
    context = multiprocessing.get_context("fork")
    # All processes meet at this barrier twice: to start together, and when all have finished.
    barrier = context.Barrier(cores + 1)

    def decode(part: list[bytes]) -> None:
        torch.set_num_threads(1)
        barrier.wait()
        for media in part:
            decoded = simplejpeg.decode_jpeg(media, "RGBX" if task.size else "RGB")
            if task.size:
                TorchBackend().resize(decoded, task.size)
        barrier.wait()

    for core in range(cores):
        context.Process(target=decode, args=[files[core::cores]]).start()

    def run() -> Iterator[Any]:
        barrier.wait()
        barrier.wait()
        yield len(files)

    return run


def read_samples(folder: str) -> Iterator[tuple[bytes, bytes]]:
    """Yield the image and the JSON document of each sample of a workload, from its files on disk."""
    for path in sorted(Path(folder, "tars").iterdir()):
        with path.open("rb") as file:
            yield from _read_tar(file)


def _read_tar(file: Any) -> Iterator[tuple[bytes, bytes]]:
    with tarfile.open(fileobj=file, mode="r|", bufsize=2**16) as tar:
        members = (tar.extractfile(member).read() for member in tar)
        # Each sample is two members in a row, so zipping one iterator with itself pairs them.
        yield from zip(members, members, strict=True)
