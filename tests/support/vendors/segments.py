import base64
import hmac
import time
import uuid

import numpy as np
from segments.typing import Dataset, Label, Sample, TaskAttributes, User

from tests.support.vendors.base import KEY, MOMENT, WEBHOOK_SECRET, Double, Refusal, Shape, asset_id_in, route

_TYPES = {"box": "bbox", "polygon": "polygon", "polyline": "polyline", "keypoints": "point"}
_KINDS = {theirs: ours for ours, theirs in _TYPES.items()}
_MADE = {"created_at": MOMENT, "created_by": "ada"}
_SWITCHES = {name: False for name, each in Dataset.model_fields.items() if each.annotation is bool}


def checked(model, content):
    model.model_validate(content)
    return content


class SegmentsDouble(Double):
    vendor, authorization, webhook_secret = "segments", f"APIKey {KEY}", WEBHOOK_SECRET

    def __init__(self):
        self.datasets, self.samples, self.labels, self._named = {}, {}, {}, {}
        super().__init__()

    @route("GET", "/api_status/")
    def _status(self, **_):
        return {}

    @route("GET", "/user")
    def _user(self, **_):
        team = {"username": "team", "created_at": MOMENT, "is_organization": True}
        return checked(User, team | {"username": "ada", "is_organization": False, "organizations": [team]})

    @route("POST", "/(?:user|organizations/(team))/datasets/")
    def _create_dataset(self, team, body, **_):
        owner = {"username": team or "ada", "created_at": MOMENT}
        if (name := f"{owner['username']}/{body['name']}") in self.datasets:
            raise Refusal(400, "A dataset with this name already exists.")
        checked(TaskAttributes, body["task_attributes"])
        dataset = _SWITCHES | body | _MADE | {"full_name": name, "owner": owner, "label_stats": {}, "metadata": {}}
        return 201, self.datasets.setdefault(name, checked(Dataset, dataset))

    @route("GET", "/datasets/([^/]+/[^/]+)/")
    def _dataset(self, name, **_):
        return _found(self.datasets.get(name))

    @route("POST", "/datasets/([^/]+/[^/]+)/samples_bulk/")
    def _add_samples(self, dataset, body, **_):
        named = self._named.setdefault(self._dataset(dataset)["full_name"], {})
        for given in body:
            if given["name"] not in named:
                sample = given | _MADE | {"uuid": str(uuid.uuid4()), "priority": 0, "dataset_full_name": dataset}
                named[given["name"]] = self.samples[sample["uuid"]] = checked(Sample, sample)
        return 201, [named[given["name"]] for given in reversed(body)]

    @route("GET", "/datasets/([^/]+/[^/]+)/samples/")
    def _list(self, dataset, query, **_):
        named = self._named.get(self._dataset(dataset)["full_name"], {})
        size, page = int(query["per_page"]), int(query["page"])
        samples = [named[name] for name in sorted(named)[(page - 1) * size : page * size]]
        assert query["include_full_label"]
        _found(samples or page == 1)
        return [sample | {"label": self.labels.get(sample["uuid"])} for sample in samples]

    @route("DELETE", "/samples/([^/]+)/")
    def _delete_sample(self, sample_uuid, **_):
        sample = _found(self.samples.pop(sample_uuid, None))
        del self._named[sample["dataset_full_name"]][sample["name"]]
        return 204, None

    @route("GET", "/labels/([^/]+)/ground-truth/")
    def _label(self, sample_uuid, **_):
        return _found(self.labels.get(sample_uuid))

    @route("PUT", "/labels/([^/]+)/ground-truth/")
    def _put_label(self, sample_uuid, body, **_):
        kind = self.datasets[self.samples[sample_uuid]["dataset_full_name"]]["task_type"]
        label = {"sample_uuid": sample_uuid, "label_type": kind, "labelset": "ground-truth", "updated_at": MOMENT}
        self.labels[sample_uuid] = checked(Label, label | _MADE | body)
        return self.labels[sample_uuid]

    def asset_ids(self):
        return [asset_id_in(_link(sample)) for sample in self.samples.values()]

    def place_count(self):
        return len(self.datasets)

    def link(self, asset_id):
        return _link(self._sample(asset_id))

    def brief(self, asset_id):
        return f"{self._sample(asset_id)['readme']} {self._dataset_of(asset_id)['readme']}"

    def shown(self, asset_id):
        label = self.labels.get(self._sample(asset_id)["uuid"], {}).get("attributes", {"annotations": []})
        names = {each["id"]: each["name"] for each in self._dataset_of(asset_id)["task_attributes"]["categories"]}
        shapes = [
            Shape("classification", name) for chosen in label.get("image_attributes", {}).values() for name in chosen
        ]
        for each in label["annotations"]:
            shape = Shape(_KINDS.get(each.get("type"), "mask"), names[each["category_id"]], each.get("points", []))
            shape.attributes = each["attributes"]
            if shape.type == "mask":
                colours = np.asarray(self.picture_at(label["segmentation_bitmap"]["url"])).astype(int)
                shape.pixels = colours @ [1, 256, 65_536, 0] == each["id"]
            shapes.append(shape)
        return shapes

    def begin(self, asset_id):
        self._set_status(asset_id, "LABELING_IN_PROGRESS")

    def submit(self, asset_id, shapes):
        dataset = self._dataset_of(asset_id)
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
            label["segmentation_bitmap"] = {"url": self.keep_picture(colours)}
        self._put_label(self._sample(asset_id)["uuid"], {"label_status": "LABELED", "attributes": label})

    def skip(self, asset_id):
        self._set_status(asset_id, "SKIPPED")

    def delete(self, asset_id):
        self._delete_sample(self._sample(asset_id)["uuid"])

    def webhook(self, age=0):
        """Its address is entered by hand."""
        body, sent_at = b'{"event_type": "label.updated"}', str(int(time.time() - age))
        key = base64.b64decode(WEBHOOK_SECRET.removeprefix("whsec_"))
        signature = base64.b64encode(hmac.digest(key, f"msg_1.{sent_at}.".encode() + body, "sha256")).decode()
        return None, {"svix-id": "msg_1", "svix-timestamp": sent_at, "svix-signature": f"v1,b2xk v1,{signature}"}, body

    def _sample(self, asset_id):
        return next(named[asset_id] for named in reversed(self._named.values()) if asset_id in named)

    def _dataset_of(self, asset_id):
        return self.datasets[self._sample(asset_id)["dataset_full_name"]]

    def _set_status(self, asset_id, status):
        sample_uuid = self._sample(asset_id)["uuid"]
        attributes = self.labels.get(sample_uuid, {}).get("attributes", {"annotations": []})
        self._put_label(sample_uuid, {"label_status": status, "attributes": attributes})


def _link(sample):
    return sample["attributes"]["image"]["url"]


def _found(thing):
    if not thing:
        raise Refusal(404, "Not found.")
    return thing
