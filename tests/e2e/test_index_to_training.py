"""Real images are indexed, kept as a set, streamed and trained on."""

import json
import subprocess
import sys

import numpy as np
import pytest
import urllib3

from scenebox.constants import AssetsConstants
from tests.support import needs
from tests.support.images import pillow_pixels, streamed
from tests.support.needs import CHECKOUT
from tests.support.server import server_environment


def read_coco_boxes(folder):
    boxes = {}
    for split in ("train2017", "val2017"):
        coco = json.loads((folder / "annotations" / f"instances_{split}.json").read_text())
        labels = {category["id"]: category["name"] for category in coco["categories"]}
        for image in coco["images"]:
            records = [record for record in coco["annotations"] if record["image_id"] == image["id"]]
            boxes[f"{split}/{image['file_name']}"] = [
                (labels[r["category_id"]], r["bbox"], r["iscrowd"]) for r in records
            ]
    return boxes


def check_indexing_and_streaming(sec, source, folder):
    report = sec.index(source, set_id="coco")
    assert (report.added, report.annotations, report.problems) == (76, 581, [])
    streamable_set = sec.get_streamable_set(set_id="coco")
    samples = streamed(streamable_set, shuffle=True, num_workers=2)

    expected = read_coco_boxes(folder)
    assert samples.keys() == expected.keys()
    for path, (image, _, annotations) in samples.items():
        assert np.array_equal(image.numpy(), pillow_pixels(folder / path))
        assert [(a["label"], a["bbox"], a["attributes"]["iscrowd"]) for a in annotations] == expected[path]
        assert all(streamable_set.classes[a["label_index"]] == a["label"] for a in annotations)
    assert len(streamable_set.classes) == 80
    assert streamable_set.classes[:3] == ["person", "bicycle", "car"]

    path, (_, metadata, _) = next(iter(samples.items()))
    [url] = sec.get_asset_manager(AssetsConstants.IMAGES_ASSET_ID).get_url_in_batch([metadata["asset"]["id"]]).values()
    assert urllib3.request("GET", url).data == (folder / path).read_bytes()

    again = sec.index(source, set_id="coco")
    assert (again.added, again.updated, again.unchanged, again.annotations) == (0, 0, 76, 0)
    assert sec.get_streamable_set(set_id="coco").version == "coco@v1"
    return streamable_set


@pytest.mark.slow
def test_from_a_folder(sec, shared_data):
    check_indexing_and_streaming(sec, shared_data / "coco-subset", shared_data / "coco-subset")


def test_from_a_bucket_with_the_shards_in_a_bucket(s3, s3_server, s3_sec, shared_data):
    streamable_set = check_indexing_and_streaming(
        s3_sec, s3.upload(shared_data / "coco-subset"), shared_data / "coco-subset"
    )
    assert all(url.startswith(s3.url) for url in streamable_set.shard_urls())
    assert not any((s3_server.data_dir / "store").iterdir())


CLIENT_EXAMPLE = """
from scenebox.clients import SceneEngineClient
from scenebox.constants import AssetsConstants

sec = SceneEngineClient(auth_token="TOKEN")
streamable_set = sec.get_streamable_set(set_id="streamingset")
dataloader = streamable_set.pytorch_dataloader(num_workers=4, batch_size=32, shuffle=True)
for images_batch, metadata_batch, annotations_batch in dataloader:
    print(len(images_batch), len(metadata_batch), len(annotations_batch))

ids = sec.assets_in_set(set_id="streamingset")
images = sec.get_asset_manager(asset_type=AssetsConstants.IMAGES_ASSET_ID)
urls = images.get_url_in_batch(ids=ids[:32])
print(len(ids), len(urls))
"""


@pytest.mark.slow
def test_the_promised_client_example_runs(server, shared_data):
    server.client().index(shared_data / "coco-subset", set_id="streamingset")
    command = [sys.executable, "-W", "error", "-c", CLIENT_EXAMPLE.replace("TOKEN", server.token)]
    process = subprocess.run(command, env=server_environment(SCENEBOX_URL=server.url), capture_output=True, text=True)
    assert (process.stdout, process.returncode) == ("32 32 32\n32 32 32\n12 12 12\n76 32\n", 0), process.stderr


@pytest.mark.long
@pytest.mark.parametrize(("name", "most"), [("classifier", 0.5), ("detector", 0.7), ("segmenter", 0.75)])
def test_the_training_examples_lower_their_loss(server, sec, shared_data, name, most):
    python = sys.executable if name == "classifier" else needs.python314()
    sec.index(shared_data / "coco-subset")
    environment = server_environment(SCENEBOX_URL=server.url, SCENEBOX_TOKEN=server.token, PYTHONPATH=str(CHECKOUT))
    command = [python, CHECKOUT / "examples" / f"train_{name}.py", "--project", sec.project]
    lines = subprocess.check_output(command, env=environment, text=True).splitlines()
    losses = [float(line.split()[-1]) for line in lines if "loss" in line]
    assert losses[-1] < losses[0] * most
