"""Reads streams through Hugging Face's datasets or Ray Data, and compares the rows with the loader's own samples."""

import io
import json
import os
import sys
import tempfile
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from scenebox import InvalidInput
from scenebox.clients import SceneEngineClient
from scenebox.loader import mix


def summarize(asset_id, image, annotations):
    pixels = np.asarray(image)
    shapes = [(each["label"], each["label_index"], tuple(map(float, each["bbox"]))) for each in annotations]
    return asset_id, pixels.shape, pixels.tobytes(), tuple(shapes)


def count_rows(rows, prefix=""):
    return Counter(summarize(*(row[prefix + name] for name in ("id", "image", "annotations"))) for row in rows)


def count_samples(stream, epoch=0, sensor=None, **options):
    loader = stream.batches(4, channels_last=True, collate_fn=list, world_size=1, **options)
    loader.set_epoch(epoch)
    samples = [[part[sensor] if sensor else part for part in sample] for batch in loader for sample in batch]
    return Counter(summarize(metadata["asset"]["id"], image, labels) for image, metadata, labels in samples)


def check_other_streams(sec, stream, read):
    """`read` takes a stream and options, and returns its rows."""
    drawn = mix([stream.balanced(), stream], epoch_size=30)
    options = {"shuffle": True, "seed": 3, "epoch": 2, "image_size": (8, 12)}
    assert count_rows(read(drawn, num_shards=3, **options)) == count_samples(drawn, **options)
    for unit, set_id in (("object", "pictures"), ("clip", "video")):
        other = sec.get_streamable_set(set_id, unit=unit, **({"clip_frames": 2} if unit == "clip" else {}))
        assert count_rows(read(other, num_shards=2)) == count_samples(other) != Counter()
    frames = sec.get_streamable_set("pictures", unit="frame")
    rows = read(frames, num_shards=2)
    for sensor in ("left", "right"):
        assert count_rows(rows, f"{sensor}.") == count_samples(frames, sensor=sensor) != Counter()
    assert read(stream.filter("big < 0")) == []
    files = read(stream, num_shards=1, decode="bytes")
    assert {Image.open(io.BytesIO(row["image"])).format for row in files} == {"JPEG"}
    assert json.loads(files[0]["metadata"])["big"] == 2**53 + 1
    with pytest.raises(InvalidInput, match="does not take rank"):
        read(stream, rank=0)


def check_huggingface(sec, stream, expected):
    import datasets
    from datasets.distributed import split_dataset_by_node
    from torch.utils.data import DataLoader

    def load(dataset, context="fork"):
        return list(
            DataLoader(dataset, batch_size=None, collate_fn=dict, num_workers=2, multiprocessing_context=context)
        )

    dataset = stream.huggingface_dataset(run="neighbour")
    assert isinstance(dataset, datasets.IterableDataset)
    assert (dataset.num_shards, dataset.features["image"]) == (8, datasets.Image())
    assert count_rows(dataset) == count_rows(dataset.shuffle(seed=1, buffer_size=4)) == expected
    assert count_rows(load(dataset, "spawn")) == expected
    for world_size in (2, 3):  # The library gives each of two ranks its own shards, and each of three every third row.
        shares = [load(split_dataset_by_node(dataset, rank, world_size)) for rank in range(world_size)]
        assert all(shares)
        assert count_rows(row for share in shares for row in share) == expected

    rows = iter(dataset)
    first = [next(rows) for _ in range(7)]
    resumed = stream.huggingface_dataset()
    resumed.load_state_dict(dataset.state_dict())
    assert count_rows([*first, *resumed]) == expected
    with pytest.raises(InvalidInput, match="no picture"):
        list(sec.get_streamable_set("video").huggingface_dataset())
    check_other_streams(sec, stream, lambda stream, **options: list(stream.huggingface_dataset(**options)))


def check_ray(sec, stream, expected):
    import ray

    @ray.remote(num_cpus=0)
    def train(share):
        return list(share.iter_rows())

    # The path of a socket must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        limits = {"num_cpus": 2, "num_gpus": 0, "resources": {"TPU": 0}, "object_store_memory": 200 * 2**20}
        ray.init("local", include_dashboard=False, _node_ip_address="127.0.0.1", _temp_dir=folder, **limits)
        try:
            dataset = stream.ray_dataset(run="neighbour")
            assert isinstance(dataset, ray.data.Dataset)
            assert count_rows(dataset.take_all()) == expected
            shares = ray.get([train.remote(share) for share in dataset.streaming_split(2)])
            assert count_rows(row for share in shares for row in share) == expected
            batch = stream.ray_dataset(num_shards=2, image_size=(8, 12)).take_batch(5)
            assert (batch["image"].shape, batch["image"].dtype) == ((5, 8, 12, 3), np.uint8)
            with pytest.raises(Exception, match="one kind of array"):
                mix([stream, sec.get_streamable_set("video")]).ray_dataset(num_shards=1).take_all()
            check_other_streams(sec, stream, lambda stream, **options: stream.ray_dataset(**options).take_all())
        finally:
            ray.shutdown()


if __name__ == "__main__":
    sec = SceneEngineClient(project=sys.argv[2])
    stream = sec.get_streamable_set("pictures")
    expected = count_samples(stream)
    assert len(expected) == expected.total() == len(stream)
    # These libraries divide a dataset among ranks themselves, so a launcher's variables must not divide it again.
    os.environ |= {"RANK": "1", "WORLD_SIZE": "2"}
    {"huggingface": check_huggingface, "ray": check_ray}[sys.argv[1]](sec, stream, expected)
