"""Makes the calls that the README and docs/ show, and asserts their results.

The sections run in order on one new project, and later ones use what earlier ones made. The server's address and
token come from the environment, as the README says.
"""

import hashlib
import json
import traceback
import urllib.request
import warnings
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image

import scenebox
from scenebox.clients import SceneEngineClient
from scenebox.geometry import decode_mask, encode_mask
from scenebox.loader import StreamableSet
from scenebox.loader.pytorch import collate
from scenebox.targets import class_index, detection_target

IMAGE_COUNT = 12
BEARS = 'object(label = "bear" and pose = "sitting")'


def main(project, folder, vendor):
    """Return the traceback of each section that failed, and None for each other."""
    SceneEngineClient().create_project(project)
    sec = SceneEngineClient(auth_token=None, scene_engine_url=None, project=project)
    calls = DocumentedCalls(sec, Path(folder), json.loads(vendor))
    failures = {}
    for section in DocumentedCalls.SECTIONS:
        try:
            getattr(calls, section)()
            failures[section] = None
        except (Exception, pytest.fail.Exception):
            failures[section] = traceback.format_exc()
    return failures


def equal(actual, expected):
    """Assert equality and show both values, which a bare `assert` outside pytest would not."""
    assert actual == expected, f"{actual!r} is not {expected!r}"


def has(actual, **expected):
    """Assert some of a dict's values or an object's attributes. Later versions may add others."""
    values = actual if type(actual) is dict else {name: getattr(actual, name) for name in expected}
    equal({name: values[name] for name in expected}, expected)


def streamed_ids(batches):
    return [metadata["asset"]["id"] for batch in batches for metadata in batch[1]]


def write_image(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    Image.fromarray(noise).resize((32, 24), Image.Resampling.BICUBIC).save(path)
    return path


def write_video(path):
    """Write one second of video in ten frames."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", 10, width=64, height=48)
        for number in range(10):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), 20 * number, np.uint8))))
        container.mux(stream.encode())


class DocumentedCalls:
    """Image `n` of twelve lies in drive `n % 4`. It has one box: a sitting bear if `n` is even, and else a car."""

    SECTIONS = (
        *("indexing", "importing", "queries", "sets_and_versions", "streaming", "resuming", "other_loaders"),
        *("exports", "splits", "embeddings", "labeling", "changing_assets", "duplicates", "video", "schedules"),
        *("looking_back", "errors"),
    )

    def __init__(self, sec, folder, vendor):
        self.sec, self.folder, self.vendor = sec, folder, vendor
        self.source = folder / "drives"
        self.paths = [self.source / f"d{n % 4}" / "front" / f"{n:02}.png" for n in range(IMAGE_COUNT)]
        self.ids = []

    def indexing(self):
        images, annotations = [], []
        for n, path in enumerate(self.paths):
            images.append({"id": n, "file_name": str(write_image(path, n).relative_to(self.source))})
            pose = "standing" if n % 2 else "sitting"
            annotations.append({"image_id": n, "category_id": 1 + n % 2, "bbox": [2, 4, 4 + n, 8], "pose": pose})
        categories = [{"id": 1, "name": "bear"}, {"id": 2, "name": "car"}]
        coco = {"images": images, "annotations": annotations, "categories": categories}
        (self.source / "labels.json").write_text(json.dumps(coco))
        (self.source / "empty.jpg").touch()

        report = self.sec.index(self.source, set_id="drives", path_pattern="{drive}/{camera}/{frame}.png")
        has(report, added=12, updated=0, unchanged=0, missing=0, annotations=12)
        [problem] = report.problems
        assert problem["path"].endswith("empty.jpg") and problem["reason"] and report.job_id
        assets = list(self.sec.search(sort="frame"))
        self.ids = [asset["id"] for asset in assets]
        has(assets[5]["metadata"], drive="d1", camera="front", frame="05")
        builtin = assets[5]["metadata"]["asset"]
        has(builtin, id=self.ids[5], type="image", tags=[], uri=str(self.paths[5]), path="d1/front/05.png")
        has(builtin, name="05.png", folder="front", format="png", width=32, height=24, mode="RGB", orientation=1)
        has(builtin, sha256=hashlib.sha256(self.paths[5].read_bytes()).hexdigest(), bytes=self.paths[5].stat().st_size)
        [box] = assets[5]["annotations"]
        has(box, label="car", type="box", source="ground_truth", confidence=None, bbox=[2, 4, 9, 8])
        assert box["id"] and box["attributes"]["pose"] == "standing"

    def importing(self):
        table = self.folder / "drives.csv"
        rows = [f"{path.name},{'rain' if n < 4 else 'sun'},{10 * n}" for n, path in enumerate(self.paths)]
        table.write_text("\n".join(["file,weather,speed", *rows, "other.png,fog,1"]))
        report = self.sec.import_metadata(table, dry_run=True)
        has(report, key="file", updated=12, unmatched=1)
        equal(sorted(report.fields), ["speed", "weather"])
        assert report.preview[0].keys() >= {"uri", "metadata", "annotations"}
        equal(self.sec.count("exists(weather)"), 0)
        has(self.sec.import_metadata(table, key="file", encoding="cp1251"), updated=12)

        (labels := self.folder / "predict" / "labels").mkdir(parents=True)
        (labels / "classes.txt").write_text("bear\ncar\n")
        (labels / "00.txt").write_text("0 0.5 0.5 0.25 0.5 0.75\n")
        has(self.sec.import_annotations(labels, label_source="model"), updated=1, annotations=1, formats=["yolo"])
        [match] = self.sec.search_objects('object(source = "model")')
        has(match["annotation"], label="bear", bbox=[12, 6, 8, 12], confidence=0.75)
        equal((match["asset_id"], match["metadata"]["frame"]), (self.ids[0], "00"))

    def queries(self):
        counts = {
            "": 12,
            'weather = "rain" and speed > 10': 2,
            BEARS: 6,
            'objects(label = "bear" and height < 32) >= 2': 1,
            'drive in ("d0", "d1") and not exists(reviewer)': 6,
            'asset.path matches "d2/*" and `weather` contains "u"': 2,
            'in_set("drives") and not labelled("model")': 11,
        }
        equal({query: self.sec.count(query) for query in counts}, counts)
        equal(self.sec.count('object(label = "bear")', unit="object"), 7)
        equal([asset["id"] for asset in self.sec.search(sort="-speed", limit=2, offset=1)], self.ids[10:8:-1])

        facets = self.sec.facets(["object.pose", "weather"], BEARS, unit="object")
        has(facets["object.pose"], values=[{"value": "sitting", "count": 6}], distinct=1, missing=0)
        has(facets["weather"], values=[{"value": "sun", "count": 4}, {"value": "rain", "count": 2}])
        has(self.sec.facets(["weather"], limit=1, containing="RA")["weather"], values=[{"value": "rain", "count": 4}])
        bins = self.sec.histogram("speed", "speed < 100", bins=2)["bins"]
        equal([(bin_["start"], bin_["end"], bin_["count"]) for bin_ in bins], [(0, 50, 5), (50, 100, 5)])
        breakdown = self.sec.breakdown("weather", "camera")
        equal((breakdown["counts"], breakdown["rows"]["values"][0]["value"]), ([[8], [4]], "sun"))
        [speed] = [field for field in self.sec.fields() if field["path"] == "speed"]
        has(speed, scope="metadata", count=12, types={"integer": 12})
        completion = self.sec.complete("speed > 1 and wea")
        has(completion, start=14, end=17)
        has(completion["suggestions"][0], text="weather")

    def sets_and_versions(self):
        equal(self.sec.create_set("Sitting bears", query=BEARS), "sitting-bears")
        self.sec.create_set("rainy", 'weather = "rain"', live=True)
        self.sec.create_set("train", ids=self.ids[:3])
        equal(self.sec.add_assets_to_set("train", query="speed >= 20"), 9)
        equal(self.sec.remove_assets_from_set("train", ids=self.ids[10:]), 2)
        equal(sorted(self.sec.assets_in_set("rainy")), sorted(self.ids[:4]))
        equal(self.sec.commit_set("train", message="First", label_sources=("ground_truth",)), "train@v1")
        equal(self.sec.commit_set("train"), "train@v1")
        equal(sorted(self.sec.assets_in_set("train@v1")), sorted(self.ids[:10]))
        [version] = self.sec.versions("train")
        has(version, id="train@v1", author="admin", message="First", asset_count=10)
        assert version.keys() >= {"query", "created_at"}
        for operation, count in {"union": 8, "intersection": 2, "difference": 4}.items():
            set_id = self.sec.combine_sets(operation, operation, ["sitting-bears", "rainy"], live=False)
            equal(len(self.sec.assets_in_set(set_id)), count)

    def streaming(self):
        streamable_set = self.sec.get_streamable_set(set_id="train@v1")
        has(streamable_set, version="train@v1", classes=["bear", "car"])
        equal(len(streamable_set), 10)
        loader = streamable_set.pytorch_dataloader(batch_size=4, shuffle=True)
        assert isinstance(loader, torch.utils.data.DataLoader) and len(loader) == 3
        batches = list(loader)
        equal(sorted(streamed_ids(batches)), sorted(self.ids[:10]))
        for batch in batches:
            for image, metadata, [box] in zip(*batch, strict=True):
                n = int(metadata["frame"])
                assert np.array_equal(image.permute(1, 2, 0), Image.open(self.paths[n]))
                has(box, bbox=[2, 4, 4 + n, 8], label_index=n % 2)
        has(loader.stats, samples=10, bytes_from_cache=0, retries=0, padded=0, dropped=0)
        assert loader.stats.bytes_fetched and loader.stats.bottleneck in ("network", "decode", "transform", "user")

        options = {"image_size": (12, 16), "drop_last": True, "annotation_transform": class_index}
        [(images, _, classes)] = streamable_set.pytorch_dataloader(batch_size=8, **options)
        equal((images.shape, images.dtype, classes.shape), ((8, 3, 12, 16), torch.uint8, (8,)))
        transforms = {
            "transform": lambda image, metadata, annotations: (image.crop((0, 0, 5, 5)), metadata, annotations),
            "asset_transform": np.array,
            "metadata_transform": lambda metadata: metadata["speed"],
            "annotation_transform": detection_target,
        }
        [(images, speeds, targets)] = streamable_set.pytorch_dataloader(batch_size=10, **transforms)
        equal((images.shape, sum(speeds), targets[0]["boxes"][0, :2].tolist()), ((10, 5, 5, 3), 450, [2, 4]))

        options = {"cache_dir": self.folder / "cache", "cache_limit": "50GB", "retry_seconds": 5, "shuffle_buffer": 4}
        loader = streamable_set.pytorch_dataloader(batch_size=4, decode="bytes", **options)
        equal(streamed_ids(loader), streamed_ids(loader))
        has(loader.stats, bytes_fetched=0)
        ranks = [streamable_set.pytorch_dataloader(rank=rank, world_size=3, uneven="exact") for rank in range(3)]
        equal(sorted(id_ for loader in ranks for id_ in streamed_ids(loader)), sorted(self.ids[:10]))

        options = {"label_sources": ["model"], "compression": "gzip", "force_recreate": True}
        predicted = self.sec.get_streamable_set(query='labelled("model")', **options)
        [(_, _, [[box]])] = predicted.pytorch_dataloader()
        has(box, source="model", confidence=0.75)

    def resuming(self):
        streamable_set = self.sec.get_streamable_set(set_id="train")
        loader = streamable_set.pytorch_dataloader(batch_size=4, shuffle=True, seed=3)
        loader.set_epoch(2)
        epoch = streamed_ids(loader)
        loader.sampler.set_epoch(2)
        next(batches := iter(loader))
        state = json.loads(json.dumps(loader.state_dict()))
        batches.close()
        resumed = streamable_set.pytorch_dataloader(batch_size=3)
        resumed.load_state_dict(state)
        equal(streamed_ids(resumed), epoch[4:])

    def other_loaders(self):
        streamable_set, ids = self.sec.get_streamable_set("train@v1"), sorted(self.ids[:10])
        [(images, _, _)] = streamable_set.batches(batch_size=10, channels_last=True)
        equal((type(images), images.shape), (np.ndarray, (10, 24, 32, 3)))
        dataset = streamable_set.pytorch_dataset(batch_size=4)
        equal(sorted(streamed_ids(torch.utils.data.DataLoader(dataset, 4, collate_fn=collate))), ids)
        originals = {sample["png"] for sample in streamable_set.webdataset(shardshuffle=False)}
        equal(originals, {path.read_bytes() for path in self.paths[:10]})
        assert all(urllib.request.urlopen(url).read() for url in streamable_set.shard_urls())
        streamable_set.save_manifest(self.folder / "train.jws")
        offline = StreamableSet.from_manifest(self.folder / "train.jws", self.sec.public_key())
        equal(sorted(streamed_ids(offline.batches())), ids)

    def exports(self):
        report = self.sec.export_set("train", "yolo", self.folder / "yolo")
        has(report, version="train@v1", added=10, annotations=10)
        assert (self.folder / "yolo" / "data.yaml").exists()
        equal((self.folder / "yolo/images/d1/front/01.png").read_bytes(), self.paths[1].read_bytes())
        equal((self.folder / "yolo/labels/d1/front/01.txt").read_text().split()[0], "1")
        self.sec.export_set("train@v1", "coco", self.folder / "train.json")
        coco = json.loads((self.folder / "train.json").read_text())
        equal({image["id"] for image in coco["images"]}, {int(id_) + 10**9 for id_ in self.ids[:10]})
        equal([(category["id"], category["name"]) for category in coco["categories"]], [(1, "bear"), (2, "car")])
        self.sec.export_set("rainy", "jsonl", self.folder / "yolo", ["ground_truth"], media=False, overwrite=True)
        equal(len((self.folder / "yolo" / "assets.jsonl").read_text().splitlines()), 4)

    def splits(self):
        with warnings.catch_warnings(action="ignore"):  # They say that duplicates are not known yet.
            ratios = {"train": 0.75, "val": 0.25}
            split = self.sec.split_set("drives", ratios, group_by="drive", stratify_by="label", seed=0)
            assert self.sec.leak_report("drives-train", "drives-val", group_by="drive").ok
            leaks = self.sec.leak_report("drives-train", "drives-val", group_by="camera")
        equal(split, {"train": "drives-train", "val": "drives-val"})
        has(split, ratios=ratios, counts={"train": 9, "val": 3}, groups=4, kept=0, moved=0)
        equal({stratum["value"]: sum(stratum["counts"].values()) for stratum in split.strata}, {"bear": 6, "car": 6})
        has(leaks, ok=False, ids=self.sec.assets_in_set("drives-val"))
        equal((leaks.counts["camera"], self.sec.count(leaks.query)), (3, 3))
        sample = self.sec.sample_set("sample", "drives", 4, seed=0, balance_by="label")
        equal((len(self.sec.assets_in_set(sample)), self.sec.count(f'in_set("{sample}") and {BEARS}')), (4, 2))

    def embeddings(self):
        angles = np.radians(np.arange(IMAGE_COUNT) ** 2)
        vectors = torch.tensor(np.stack([np.cos(angles), np.sin(angles)], axis=1))
        equal(self.sec.add_embeddings(self.ids, vectors, name="ours"), 12)
        [embeddings] = self.sec.embeddings()
        has(embeddings, name="ours", count=12)
        nearest = self.sec.similar(vector=[1, 0], query="speed > 0", limit=2, embeddings="ours")
        equal([match["id"] for match in nearest], self.ids[1:3])
        equal(nearest[1]["score"], pytest.approx(np.cos(angles[2]), abs=1e-4))
        assert self.ids[10] in [match["id"] for match in self.sec.similar(asset_id=self.ids[11], limit=2)]
        assert self.ids[11] in self.sec.assets_in_set(self.sec.pick_diverse("diverse", 3))
        ids, points = self.sec.embedding_map('weather = "rain"')
        equal((sorted(ids), points.shape), (sorted(self.ids[:4]), (4, 2)))
        # Loading a model takes ten seconds, so these two only show that the server understands the request.
        with pytest.raises(scenebox.InvalidInput, match="reads text"):
            self.sec.similar(text="a toilet", query='weather = "sun"', limit=50)
        with pytest.raises(scenebox.InvalidInput, match="Hugging Face hub"):
            self.sec.compute_embeddings("no model", query=BEARS, name="theirs")
        self.sec.delete_embeddings("ours")
        equal(self.sec.embeddings(), [])

    def labeling(self):
        """The vendor's annotators draw one bear on each image, at once."""
        account = self.sec.add_vendor_account("studio", "scale", secret="wrong", url=self.vendor["url"])
        has(account, name="studio", vendor="scale", url=self.vendor["url"])
        self.sec.update_vendor_account("studio", secret=self.vendor["key"])
        assert self.sec.test_vendor_account("studio")
        equal([account["name"] for account in self.sec.vendor_accounts()], ["studio"])
        attributes = [{"name": "pose", "choices": ["sitting", "standing"]}]
        self.sec.save_label_schema("bears", {"box": ["bear"]}, attributes, instructions="Include the ears.")
        has(self.sec.label_schemas()[0], name="bears", classes={"box": ["bear"]}, instructions="Include the ears.")

        first = self.sec.send_for_labeling("rainy", "studio", "bears", prelabels="model", target="reviewed")
        has(first, number=1, state="out", label_source="round-1", target="reviewed", warnings=[])
        equal(first.wait(timeout=60, interval=0.1).counts["to_review"], 4)
        has(first.reject([self.ids[1]], comment="The cub is missing."), problems=[])
        first.accept()
        verdicts = {item["asset_id"]: (item["state"], item["verdict"]) for item in first.items()}
        equal(verdicts.pop(self.ids[1]), ("labelled", "rejected"))
        equal(list(verdicts.values()), [("labelled", "accepted")] * 3)
        equal(self.sec.count('object(source = "reviewed" and labeling_round = 1 and width = 10)'), 3)
        second = first.resend()
        equal([item["asset_id"] for item in second.retry().poll().items("to_review")], [self.ids[1]])
        second.revoke_links().cancel(force=True)
        equal([round_.number for round_ in self.sec.labeling_rounds()], [1, 2])
        has(self.sec.labeling_round(1).refresh(), state="done")

    def changing_assets(self):
        write_image(self.folder / "extra" / "copy.png", 0)
        self.sec.add_source(self.folder / "extra")
        mask = np.eye(24, 32, dtype=bool)
        record = {
            "uri": self.folder / "extra" / "copy.png",
            "metadata": {"weather": "fog", "lens": {"kind": "wide"}, "serial": 2**60},
            "annotations": [{"label": "car", "bbox": [10, 2, 5, 3]}, {"label": "car", "mask": encode_mask(mask)}],
        }
        with pytest.warns(scenebox.SceneBoxWarning, match="absent.png"):
            added, absent = self.sec.add_assets([record, {"uri": self.folder / "extra" / "absent.png"}])
        equal(absent, None)
        self.sec.update_metadata(added, {"speed": 42}, remove=["weather"])
        [asset] = self.sec.search('lens.kind = "wide" and not exists(weather)')
        has(asset["metadata"], speed=42, serial=2**60)
        assert np.array_equal(decode_mask(asset["annotations"][1]["mask"]), mask)
        urls = self.sec.get_asset_manager().get_url_in_batch([added])
        equal(urllib.request.urlopen(urls[added]).read(), self.paths[0].read_bytes())

    def duplicates(self):
        """The asset that was added last is a copy of the first image."""
        [copy] = [asset["id"] for asset in self.sec.search("exists(lens)")]
        has(self.sec.enrich(query="", enrichers=(), force=False), updated=13, problems=[])
        measured = "asset.brightness > 0 and asset.contrast > 0 and exists(asset.blur) and exists(asset.phash)"
        equal((self.sec.count(measured), self.sec.count("exists(asset.duplicate_group)")), (13, 2))
        equal([set(group) for group in self.sec.duplicate_groups()], [{self.ids[0], copy}])
        equal(sorted(self.sec.assets_in_set(self.sec.keep_best("unique", keep=[self.ids[0]]))), sorted(self.ids))

    def video(self):
        (self.folder / "videos").mkdir()
        write_video(self.folder / "videos" / "clip.mp4")
        self.sec.index(self.folder / "videos", set_id="clips")
        has(self.sec.extract_frames('asset.type = "video"', fps=2, set_id="frames", format="png"), added=2)
        equal([asset["metadata"]["asset"]["frame"] for asset in self.sec.search('in_set("frames")')], [0, 5])
        [(videos, _, _)] = self.sec.get_streamable_set("clips").pytorch_dataloader(video_frames=3, point_fields=["x"])
        equal(videos[0].shape, (3, 3, 48, 64))

    def schedules(self):
        (inbox := self.folder / "inbox").mkdir()
        self.sec.schedule_index(inbox, minutes=60, set_id="inbox")
        [schedule] = self.sec.schedules()
        has(schedule, folder=str(inbox), minutes=60)
        assert schedule.keys() >= {"last_job", "last_error"}
        self.sec.unschedule_index(inbox)
        equal(self.sec.schedules(), [])

    def looking_back(self):
        self.sec.add_assets([{"uri": self.paths[2], "annotations": []}], probe=False)
        self.sec.add_assets_to_set("train", ids=[self.ids[10]])
        self.sec.remove_assets_from_set("train", query="speed = 10")
        diff = self.sec.diff_versions("train@v1", self.sec.commit_set("train"))
        has(diff, added=[self.ids[10]], removed=[self.ids[1]], relabelled=[self.ids[2]], media_changed=[])
        has(diff, classes={"car": (5, 4)})
        equal(len(diff.metadata_changed), 9)  # They have been measured since.
        assert self.sec.verify("train@v1").ok
        assert self.sec.evict_shards("train@v1")["bytes_freed"] > 0
        write_image(self.paths[3], 99)
        has(self.sec.verify("train@v1"), ok=False, overwritten=[self.ids[3]], removed=[], lost=[self.ids[3]])
        [never_packed] = self.sec.add_assets([{"uri": write_image(self.paths[3].with_name("new.png"), 98)}])
        write_image(self.paths[3].with_name("new.png"), 97)
        with pytest.raises(scenebox.IntegrityError) as raised:
            self.sec.get_streamable_set(self.sec.create_set("never packed", ids=[never_packed]))
        assert raised.value.problems[0]["path"].endswith("new.png")

    def errors(self):
        with pytest.raises(scenebox.QueryError) as raised:
            self.sec.count('speed > 1 and wether = "rain"')
        has(raised.value, position=14, suggestions=["weather"])
        with pytest.raises(scenebox.NotFound):
            self.sec.assets_in_set("no-such-set")
        with pytest.raises(scenebox.Conflict):
            self.sec.create_set("train")
        with pytest.raises(scenebox.InvalidInput):
            self.sec.split_set("drives", {"train": 0.8, "val": 0.8})
        with pytest.raises(scenebox.PermissionDenied):
            SceneEngineClient("a wrong token", project=self.sec.project).count()
