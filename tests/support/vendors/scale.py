import base64

import numpy as np

from tests.support.vendors.base import KEY, MOMENT, WEBHOOK_SECRET, Double, Refusal, Shape, asset_id_in, route

_GEOMETRIES = {"box": "box", "polygon": "polygon", "polyline": "line", "keypoints": "point"}
_KINDS = {theirs: ours for ours, theirs in _GEOMETRIES.items()}
_TICKS = {True: "yes", False: "no"}


class ScaleDouble(Double):
    """Its SDK has no models of answers. It only needs the keys that its classes read."""

    vendor, api_path, webhook_secret = "scale", "/v1", WEBHOOK_SECRET
    authorization = "Basic " + base64.b64encode(f"{KEY}:".encode()).decode()

    def __init__(self):
        self.projects, self.batches, self.tasks, self._unique, self._newest = {}, {}, {}, {}, {}
        super().__init__()

    @route("POST", "/projects")
    def _create_project(self, body, **_):
        if body["name"] in self.projects:
            raise Refusal(409, "A project of this name exists.")
        history = [body["params"] | {"version": 0}]
        return self.projects.setdefault(body["name"], body | {"param_history": history, "created_at": MOMENT})

    @route("POST", "/batches")
    def _create_batch(self, body, **_):
        if body["name"] in self.batches:
            raise Refusal(409, "A batch of this name exists.")
        assert body["project"] in self.projects
        return self.batches.setdefault(body["name"], body | {"status": "staging", "created_at": MOMENT, "metadata": {}})

    @route("GET", "/(projects|batches|task)/([^/]+)")
    def _get(self, kind, name, **_):
        if found := {"projects": self.projects, "batches": self.batches, "task": self.tasks}[kind].get(name):
            return found
        raise Refusal(404, "Not found")

    @route("POST", "/batches/([^/]+)/finalize")
    def _finalize(self, name, **_):
        if self.batches[name]["status"] != "staging":
            raise Refusal(400, "The batch is finalized.")
        self.batches[name]["status"] = "in_progress"
        return self.batches[name]

    @route("POST", "/task/(imageannotation|segmentannotation|textcollection)")
    def _create_task(self, kind, body, **_):
        if body["unique_id"] in self._unique:
            raise Refusal(409, "The unique_id is taken.")
        if self.batches[body["batch"]]["status"] != "staging":
            raise Refusal(400, "The batch takes no more tasks.")
        assert self.projects[body["project"]]["type"] == kind
        task = {name: body.pop(name, None) for name in ("unique_id", "project", "batch", "metadata", "instruction")}
        task |= {"task_id": f"{len(self.tasks):024x}", "type": kind, "status": "pending", "params": body}
        self.tasks[task["task_id"]] = self._unique[task["unique_id"]] = self._newest[asset_id_in(_link(task))] = task
        return task

    @route("POST", "/task/([^/]+)/cancel")
    def _cancel(self, task_id, **_):
        if (task := self.tasks[task_id])["status"] != "pending" or task.get("is_begun"):
            raise Refusal(409, "The task cannot be cancelled.")
        task["status"] = "canceled"
        return task

    @route("GET", "/tasks")
    def _list(self, query, **_):
        asked = {name: query[name] for name in ("batch", "unique_id") if name in query}
        found = [task for task in reversed(self.tasks.values()) if asked.items() <= task.items()]
        start, limit = int(query.get("next_token", 0)), min(int(query.get("limit", 100)), 100)
        page = {"docs": found[start : start + limit], "total": len(found), "limit": limit, "offset": start}
        return page | {"has_more": start + limit < len(found), "next_token": str(start + limit)}

    def asset_ids(self):
        return [asset_id_in(_link(task)) for task in self.tasks.values() if task["status"] != "canceled"]

    def place_count(self):
        return len(self.projects)

    def link(self, asset_id):
        return _link(self._task(asset_id))

    def brief(self, asset_id):
        task = self._task(asset_id)
        return f"{task['instruction']} {self.projects[task['project']]['params']['instruction']}"

    def shown(self, asset_id):
        task = self._task(asset_id)
        given = task.get("response") or task["params"].get("hypothesis") or {"annotations": []}
        if "labelMapping" in given:
            numbers = np.asarray(self.picture_at(given["annotations"]["combined"]["indexedImage"]))
            objects = [(label, each) for label, listed in given["labelMapping"].items() for each in listed]
            return [Shape("mask", label, [], _read(each), numbers == each["index"]) for label, each in objects]
        classes = [label for labels in given.get("global_attributes", {}).values() for label in labels]
        return [Shape("classification", label) for label in classes] + list(map(_shape, given["annotations"]))

    def begin(self, asset_id):
        self._task(asset_id)["is_begun"] = True

    def submit(self, asset_id, shapes):
        task = self._task(asset_id)
        classes = [shape.label for shape in shapes if shape.type == "classification"]
        drawn = [shape for shape in shapes if shape.type != "classification"]
        if task["type"] == "textcollection":
            response = {"annotations": {task["params"]["fields"][0]["field_id"]: classes}}
        elif task["type"] == "segmentannotation":
            response = self._segmentation(task, drawn, self.image(asset_id).size)
        else:
            asked = task["params"]["annotation_attributes"]
            whole = {name: classes for name, question in asked.items() if question.get("is_global")}
            response = {"annotations": list(map(_annotation, drawn)), "global_attributes": whole}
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

    def _segmentation(self, task, masks, size):
        numbers, mapping = np.zeros(size[::-1], np.uint8), {each["choice"]: [] for each in task["params"]["labels"]}
        for place, shape in enumerate(masks):
            numbers[shape.pixels] = (index := 90 - place)
            mapping[shape.label].append({"index": index, "color": "#ff0000", "attributes": _written(shape)})
        return {"labelMapping": mapping, "annotations": {"combined": {"indexedImage": self.keep_picture(numbers)}}}


def _link(task):
    return task["params"].get("attachment") or task["params"]["attachments"][0]["content"]


def _written(shape):
    return {name: _TICKS[value] if isinstance(value, bool) else value for name, value in shape.attributes.items()}


def _read(given):
    return {name: {"yes": True, "no": False}.get(value, value) for name, value in given["attributes"].items()}


def _annotation(shape):
    vertices = [{"x": x, "y": y} for x, y in shape.points]
    geometry = vertices[0] if shape.type == "keypoints" else {"vertices": vertices}
    if shape.type == "box":
        (left, top), (right, bottom) = shape.points
        geometry = {"left": left, "top": top, "width": right - left, "height": bottom - top}
    return {
        "uuid": "u",
        "type": _GEOMETRIES[shape.type],
        "label": shape.label,
        "attributes": _written(shape),
    } | geometry


def _shape(given):
    if given["type"] == "box":
        points = [[given["left"], given["top"]], [given["left"] + given["width"], given["top"] + given["height"]]]
    else:
        points = [[vertex["x"], vertex["y"]] for vertex in given.get("vertices", [given])]
    return Shape(_KINDS[given["type"]], given["label"], points, _read(given))
