import base64
import hmac
import time
import uuid

import numpy as np
from segments.typing import Dataset, Label, Sample, TaskAttributes, User

from tests.support.vendors.base import KEY, TIMESTAMP, WEBHOOK_SECRET, Double, Refusal, Shape, parse_asset_id, route

_TYPES = {"box": "bbox", "polygon": "polygon", "polyline": "polyline", "keypoints": "point"}
_KINDS = {vendor_type: kind for kind, vendor_type in _TYPES.items()}
_CREATED = {"created_at": TIMESTAMP, "created_by": "ada"}
_SWITCHES = {name: False for name, each in Dataset.model_fields.items() if each.annotation is bool}


def validate(model, content):
    model.model_validate(content)
    return content


class SegmentsDouble(Double):
    """Imitates Segments.ai, and validates what it stores with the SDK's own models."""

    vendor = "segments"
    authorization = f"APIKey {KEY}"
    webhook_secret = WEBHOOK_SECRET

    def __init__(self):
        self.datasets = {}
        self.samples = {}
        self.labels = {}
        self._named = {}
        super().__init__()

    @route("GET", "/api_status/")
    def _status(self, **_):
        return {}

    @route("GET", "/user")
    def _user(self, **_):
        team = {"username": "team", "created_at": TIMESTAMP, "is_organization": True}
        return validate(User, team | {"username": "ada", "is_organization": False, "organizations": [team]})

    @route("POST", "/(?:user|organizations/(team))/datasets/")
    def _create_dataset(self, team, body, **_):
        owner = {"username": team or "ada", "created_at": TIMESTAMP}
        name = f"{owner['username']}/{body['name']}"
        if name in self.datasets:
            raise Refusal(400, "A dataset with this name already exists.")
        validate(TaskAttributes, body["task_attributes"])
        dataset = _SWITCHES | body | _CREATED | {"full_name": name, "owner": owner, "label_stats": {}, "metadata": {}}
        return 201, self.datasets.setdefault(name, validate(Dataset, dataset))

    @route("GET", "/datasets/([^/]+/[^/]+)/")
    def _dataset(self, name, **_):
        return _require(self.datasets.get(name))

    @route("POST", "/datasets/([^/]+/[^/]+)/samples_bulk/")
    def _add_samples(self, dataset, body, **_):
        named = self._named.setdefault(self._dataset(dataset)["full_name"], {})
        for raw in body:
            if raw["name"] not in named:
                sample = raw | _CREATED | {"uuid": str(uuid.uuid4()), "priority": 0, "dataset_full_name": dataset}
                named[raw["name"]] = self.samples[sample["uuid"]] = validate(Sample, sample)
        return 201, [named[raw["name"]] for raw in reversed(body)]

    @route("GET", "/datasets/([^/]+/[^/]+)/samples/")
    def _list(self, dataset, query, **_):
        named = self._named.get(self._dataset(dataset)["full_name"], {})
        size = int(query["per_page"])
        page = int(query["page"])
        samples = [named[name] for name in sorted(named)[(page - 1) * size : page * size]]
        assert query["include_full_label"]
        _require(samples or page == 1)
        return [sample | {"label": self.labels.get(sample["uuid"])} for sample in samples]

    @route("DELETE", "/samples/([^/]+)/")
    def _delete_sample(self, sample_uuid, **_):
        sample = _require(self.samples.pop(sample_uuid, None))
        del self._named[sample["dataset_full_name"]][sample["name"]]
        return 204, None

    @route("GET", "/labels/([^/]+)/ground-truth/")
    def _label(self, sample_uuid, **_):
        return _require(self.labels.get(sample_uuid))

    @route("PUT", "/labels/([^/]+)/ground-truth/")
    def _put_label(self, sample_uuid, body, **_):
        kind = self.datasets[self.samples[sample_uuid]["dataset_full_name"]]["task_type"]
        label = {"sample_uuid": sample_uuid, "label_type": kind, "labelset": "ground-truth", "updated_at": TIMESTAMP}
        self.labels[sample_uuid] = validate(Label, label | _CREATED | body)
        return self.labels[sample_uuid]

    def asset_ids(self):
        return [parse_asset_id(_get_image_url(sample)) for sample in self.samples.values()]

    def count_projects(self):
        return len(self.datasets)

    def link(self, asset_id):
        return _get_image_url(self._sample(asset_id))

    def brief(self, asset_id):
        return f"{self._sample(asset_id)['readme']} {self._get_sample_dataset(asset_id)['readme']}"

    def shown(self, asset_id):
        label = self.labels.get(self._sample(asset_id)["uuid"], {}).get("attributes", {"annotations": []})
        names = {
            each["id"]: each["name"] for each in self._get_sample_dataset(asset_id)["task_attributes"]["categories"]
        }
        shapes = [
            Shape("classification", name) for chosen in label.get("image_attributes", {}).values() for name in chosen
        ]
        for each in label["annotations"]:
            shape = Shape(_KINDS.get(each.get("type"), "mask"), names[each["category_id"]], each.get("points", []))
            shape.attributes = each["attributes"]
            if shape.type == "mask":
                colours = np.asarray(self.open_image(label["segmentation_bitmap"]["url"])).astype(int)
                shape.pixels = colours @ [1, 256, 65_536, 0] == each["id"]
            shapes.append(shape)
        return shapes

    def begin(self, asset_id):
        self._set_status(asset_id, "LABELING_IN_PROGRESS")

    def submit(self, asset_id, shapes):
        dataset = self._get_sample_dataset(asset_id)
        ids = {each["name"]: each["id"] for each in dataset["task_attributes"]["categories"]}
        # Ids above 255 need the second channel of a mask's picture.
        drawn = dict(enumerate((shape for shape in shapes if shape.type != "classification"), 300))
        label = {"format_version": "0.1", "annotations": []}
        for id_, shape in drawn.items():
            geometry = {} if shape.type == "mask" else {"type": _TYPES[shape.type], "points": shape.points}
            label["annotations"].append(
                {"id": id_, "category_id": ids[shape.label], "attributes": shape.attributes} | geometry
            )
        for question in dataset["task_attributes"].get("image_attributes", []):
            label["image_attributes"] = {question["name"]: [s.label for s in shapes if s.type == "classification"]}
        if dataset["task_type"] == "segmentation-bitmap":
            colours = np.full((*self.image(asset_id).size[::-1], 4), [0, 0, 0, 255], np.uint8)
            for id_, shape in drawn.items():
                colours[shape.pixels] = id_ % 256, id_ // 256, 0, 255
            label["segmentation_bitmap"] = {"url": self.serve_image(colours)}
        self._put_label(self._sample(asset_id)["uuid"], {"label_status": "LABELED", "attributes": label})

    def skip(self, asset_id):
        self._set_status(asset_id, "SKIPPED")

    def delete(self, asset_id):
        self._delete_sample(self._sample(asset_id)["uuid"])

    def webhook(self, age=0):
        """Return a signed webhook that is `age` seconds old. It has no URL, since users enter that at the vendor."""
        body = b'{"event_type": "label.updated"}'
        sent_at = str(int(time.time() - age))
        key = base64.b64decode(WEBHOOK_SECRET.removeprefix("whsec_"))
        signature = base64.b64encode(hmac.digest(key, f"msg_1.{sent_at}.".encode() + body, "sha256")).decode()
        return None, {"svix-id": "msg_1", "svix-timestamp": sent_at, "svix-signature": f"v1,b2xk v1,{signature}"}, body

    def _sample(self, asset_id):
        return next(named[asset_id] for named in reversed(self._named.values()) if asset_id in named)

    def _get_sample_dataset(self, asset_id):
        return self.datasets[self._sample(asset_id)["dataset_full_name"]]

    def _set_status(self, asset_id, status):
        sample_uuid = self._sample(asset_id)["uuid"]
        attributes = self.labels.get(sample_uuid, {}).get("attributes", {"annotations": []})
        self._put_label(sample_uuid, {"label_status": status, "attributes": attributes})


def _get_image_url(sample):
    return sample["attributes"]["image"]["url"]


def _require(thing):
    if not thing:
        raise Refusal(404, "Not found.")
    return thing
