import base64
from dataclasses import replace
from urllib.parse import urlsplit

import numpy as np

from tests.support.vendors.base import KEY, TIMESTAMP, WEBHOOK_SECRET, Double, Refusal, Shape, parse_asset_id, route

_GEOMETRIES = {"box": "box", "polygon": "polygon", "polyline": "line", "keypoints": "point"}
_KINDS = {vendor_type: kind for kind, vendor_type in _GEOMETRIES.items()}
_CHECKBOX_VALUES = {True: "yes", False: "no"}


class ScaleDouble(Double):
    """Imitates Scale. Its SDK does not validate responses, so the double gives only the keys that the SDK reads."""

    vendor = "scale"
    api_path = "/v1"
    webhook_secret = WEBHOOK_SECRET
    authorization = "Basic " + base64.b64encode(f"{KEY}:".encode()).decode()
    is_studio = False
    """Only Scale Studio holds a batch back until it is finalized, and then closes it."""
    secure_results = None
    """With "served" or "redirected", the pictures of masks need the key, as they do once Scale's support is asked."""

    def __init__(self):
        self.projects = {}
        self.batches = {}
        self.tasks = {}
        self._unique = {}
        self._newest = {}
        self._secure_files = {}
        super().__init__()

    @route("POST", "/projects")
    def _create_project(self, body, **_):
        if body["name"] in self.projects:
            raise Refusal(409, "A project of this name exists.")
        history = [body["params"] | {"version": 0}]
        return self.projects.setdefault(body["name"], body | {"param_history": history, "created_at": TIMESTAMP})

    @route("POST", "/batches")
    def _create_batch(self, body, **_):
        if body["name"] in self.batches:
            raise Refusal(409, "A batch of this name exists.")
        assert body["project"] in self.projects
        status = "staging" if self.is_studio else "in_progress"
        return self.batches.setdefault(body["name"], body | {"status": status, "created_at": TIMESTAMP, "metadata": {}})

    @route("GET", "/task/([^/]+)/response_url/([^/]+)")
    def _get_secure_result(self, task_id, name, **_):
        url = self._secure_files[task_id, name]
        return (302, None, {"Location": url}) if self.secure_results == "redirected" else self.files[urlsplit(url).path]

    @route("GET", "/(projects|batches|task)/([^/]+)")
    def _get(self, kind, name, **_):
        if found := {"projects": self.projects, "batches": self.batches, "task": self.tasks}[kind].get(name):
            return found
        raise Refusal(404, "Not found")

    @route("POST", "/batches/([^/]+)/finalize")
    def _finalize(self, name, **_):
        if self.is_studio and self.batches[name]["status"] != "staging":
            raise Refusal(400, "The batch is finalized.")
        self.batches[name]["status"] = "in_progress"
        return self.batches[name]

    @route("POST", "/task/(imageannotation|segmentannotation|textcollection)")
    def _create_task(self, kind, body, **_):
        if body["unique_id"] in self._unique:
            raise Refusal(409, "The unique_id is taken.")
        if self.is_studio and self.batches[body["batch"]]["status"] != "staging":
            raise Refusal(400, "The batch takes no more tasks.")
        _check_answers(body, body.get("hypothesis", {}))
        assert self.projects[body["project"]]["type"] == kind
        task = {name: body.pop(name, None) for name in ("unique_id", "project", "batch", "metadata", "instruction")}
        task |= {"task_id": f"{len(self.tasks):024x}", "type": kind, "status": "pending", "params": body}
        self.tasks[task["task_id"]] = self._unique[task["unique_id"]] = self._newest[
            parse_asset_id(_get_image_url(task))
        ] = task
        return task

    @route("POST", "/task/([^/]+)/cancel")
    def _cancel(self, task_id, **_):
        task = self.tasks[task_id]
        if task["status"] != "pending" or task.get("is_begun"):
            raise Refusal(400, "The task cannot be cancelled.")
        task["status"] = "canceled"
        return task

    @route("GET", "/tasks")
    def _list(self, query, **_):
        asked = {name: query[name] for name in ("batch", "unique_id") if name in query}
        found = [task for task in reversed(self.tasks.values()) if asked.items() <= task.items()]
        start = int(query.get("next_token", 0))
        limit = min(int(query.get("limit", 100)), 100)
        page = {"docs": found[start : start + limit], "total": len(found), "limit": limit, "offset": start}
        return page | {"has_more": start + limit < len(found), "next_token": str(start + limit)}

    def asset_ids(self):
        return [parse_asset_id(_get_image_url(task)) for task in self.tasks.values() if task["status"] != "canceled"]

    def count_projects(self):
        return len(self.projects)

    def link(self, asset_id):
        return _get_image_url(self._task(asset_id))

    def brief(self, asset_id):
        task = self._task(asset_id)
        return f"{task['instruction']} {self.projects[task['project']]['params']['instruction']}"

    def shown(self, asset_id):
        task = self._task(asset_id)
        raw = task.get("response") or task["params"].get("hypothesis") or {"annotations": []}
        if "labelMapping" in raw:
            numbers = np.asarray(self.open_image(raw["annotations"]["combined"]["indexedImage"]))
            objects = [(label, each) for label, listed in raw["labelMapping"].items() for each in listed]
            return [
                Shape("mask", label, [], _parse_attributes(each), numbers == each["index"]) for label, each in objects
            ]
        classes = [label for labels in raw.get("global_attributes", {}).values() for label in labels]
        return [Shape("classification", label) for label in classes] + list(map(_parse_shape, raw["annotations"]))

    def begin(self, asset_id):
        self._task(asset_id)["is_begun"] = True

    def submit(self, asset_id, shapes):
        task = self._task(asset_id)
        classes = [shape.label for shape in shapes if shape.type == "classification"]
        asked = task["params"].get("annotation_attributes")
        drawn = [_type_in(shape, asked) for shape in shapes if shape.type != "classification"]
        if task["type"] == "textcollection":
            response = {"annotations": {task["params"]["fields"][0]["field_id"]: classes}}
        elif task["type"] == "segmentannotation":
            response = self._build_segmentation(task, drawn, self.image(asset_id).size)
        else:
            whole = {name: classes for name, question in asked.items() if question.get("is_global")}
            response = {"annotations": list(map(_build_annotation, drawn)), "global_attributes": whole}
        _check_answers(task["params"], response)
        task |= {"status": "completed", "response": response}

    def give_up(self, asset_id):
        self._task(asset_id).update(status="error", response={"error": "The attachment could not be fetched."})

    def delete(self, asset_id):
        self._task(asset_id)["status"] = "canceled"

    def webhook(self):
        [url] = {task["params"]["callback_url"] for task in self.tasks.values()}
        return url, {"scale-callback-auth": WEBHOOK_SECRET}, b'{"task_id": "1"}'

    def is_open_for_work(self):
        return all(batch["status"] == "in_progress" for batch in self.batches.values())

    def _task(self, asset_id):
        return self._newest[asset_id]

    def _build_segmentation(self, task, masks, size):
        numbers = np.zeros(size[::-1], np.uint8)
        mapping = {each["choice"]: [] for each in task["params"]["labels"]}
        for index, shape in enumerate(masks):
            number = 90 - index  # These differ from the numbers of the pre-labels, as Scale's may.
            numbers[shape.pixels] = number
            mapping[shape.label].append({"index": number, "color": "#ff0000", "attributes": _format_attributes(shape)})
        url = self.serve_image(numbers)
        if self.secure_results:
            name = f"{len(self.files):032x}"
            self._secure_files[task["task_id"], name] = url
            url = f"{self.url}/task/{task['task_id']}/response_url/{name}"
        return {"labelMapping": mapping, "annotations": {"combined": {"indexedImage": url}}}


def _check_answers(params, labels):
    """Refuse what an attribute's input cannot hold. That of a number takes integers."""
    objects = [each for listed in labels.get("labelMapping", {}).values() for each in listed]
    for each in objects + (labels["annotations"] if isinstance(labels.get("annotations"), list) else []):
        for name, value in each["attributes"].items():
            wanted = int if params["annotation_attributes"][name]["type"] == "number" else str
            if not isinstance(value, wanted):
                raise Refusal(400, f"The attribute {name} cannot be {value!r}.")


def _type_in(shape, asked):
    """Return the shape as the editor records it. An input of text holds text, whatever is typed into it."""
    typed = {name: str(value) for name, value in shape.attributes.items() if asked[name]["type"] == "text"}
    return replace(shape, attributes=shape.attributes | typed)


def _get_image_url(task):
    return task["params"].get("attachment") or task["params"]["attachments"][0]["content"]


def _format_attributes(shape):
    return {
        name: _CHECKBOX_VALUES[value] if isinstance(value, bool) else value for name, value in shape.attributes.items()
    }


def _parse_attributes(raw):
    return {name: {"yes": True, "no": False}.get(value, value) for name, value in raw["attributes"].items()}


def _build_annotation(shape):
    vertices = [{"x": x, "y": y} for x, y in shape.points]
    geometry = vertices[0] if shape.type == "keypoints" else {"vertices": vertices}
    if shape.type == "box":
        (left, top), (right, bottom) = shape.points
        geometry = {"left": left, "top": top, "width": right - left, "height": bottom - top}
    return {
        "uuid": "u",
        "type": _GEOMETRIES[shape.type],
        "label": shape.label,
        "attributes": _format_attributes(shape),
    } | geometry


def _parse_shape(raw):
    if raw["type"] == "box":
        points = [[raw["left"], raw["top"]], [raw["left"] + raw["width"], raw["top"] + raw["height"]]]
    else:
        points = [[vertex["x"], vertex["y"]] for vertex in raw.get("vertices", [raw])]
    return Shape(_KINDS[raw["type"]], raw["label"], points, _parse_attributes(raw))
