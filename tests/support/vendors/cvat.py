import hmac
import io
import ipaddress
import itertools
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import numpy as np
from PIL import Image

from tests.support.vendors.base import KEY, TIMESTAMP, Double, Refusal, Shape, parse_asset_id, route

_TYPES = {"box": "rectangle", "polygon": "polygon", "polyline": "polyline", "keypoints": "points", "mask": "mask"}
_KINDS = {vendor_type: kind for kind, vendor_type in _TYPES.items()}
_GROUPS = ("organizations", "projects", "tasks", "jobs", "labels", "issues", "webhooks", "guides", "requests")


class CvatDouble(Double):
    """Imitates CVAT. The SDK checks every response against its generated models, so the double cannot stray far."""

    vendor = "cvat"
    authorization = f"Bearer {KEY}"
    webhook_secret = ""
    public_paths = ("/api/server/about",)
    version = "2.80.0"
    is_importing = True
    """Whether its import worker is running."""
    frames_per_job = 1
    """CVAT finishes a job as a whole, so tests get a job for each frame. With None, the task's request decides."""

    def __init__(self):
        self.rows = {group: {} for group in _GROUPS}
        self._ids = itertools.count(11)
        self._meta = {}
        self._drawn = {}
        self._frames = {}
        self._uploads = {}
        self._queued = {}
        self._add("organizations", {"slug": "team", "owner": None})
        super().__init__()

    def _add(self, group, row):
        id_ = next(self._ids)
        return self.rows[group].setdefault(id_, {"id": id_} | row)

    @route("GET", "/api/server/about")
    def _about(self, **_):
        return {"name": "Computer Vision Annotation Tool", "description": "", "version": self.version}

    def answer(self, method, path, *request):
        has_access_tokens = tuple(map(int, self.version.split(".")[:2])) >= (2, 48)
        if not has_access_tokens and path not in self.public_paths:
            return 401, {"detail": "Authentication credentials were not provided."}
        return super().answer(method, path, *request)

    @route("GET", "/api/users/self")
    def _user(self, **_):
        return {"username": "ada"}

    @route("GET", "/api/([a-z]+)")
    def _list(self, group, query, **_):
        page = int(query.pop("page"))
        size = min(int(query.pop("page_size")), 100)
        asked = {name: value for name, value in query.items() if name != "sort"}
        found = [row for row in self.rows[group].values() if all(str(row[k]) == v for k, v in asked.items())]
        answer = {"count": len(found), "next": f"{self.url}/more" if page * size < len(found) else None}
        answer["results"] = [dict(row) for row in found[(page - 1) * size : page * size]]
        while group == "requests" and self._queued and self.is_importing:
            self._import(*self._queued.popitem())
        return answer

    @route("GET", r"/api/([a-z]+)/(\d+)")
    def _get(self, group, id_, **_):
        if row := self.rows[group].get(int(id_)):
            return row
        raise Refusal(404, "Not found.")

    @route("POST", "/api/projects")
    def _create_project(self, body, **_):
        for values in (each["values"] for label in body["labels"] for each in label["attributes"]):
            if max(map(len, values)) > 200:
                raise Refusal(400, "Ensure this field has no more than 200 characters.")
            if len("\n".join(values)) > 4_096:  # Only CVAT's database checks this.
                raise Refusal(500, "value too long for type character varying(4096)")
        project = self._add("projects", {"name": body["name"], "tasks": {}, "labels": {}, "guide_id": None})
        for label in reversed(body["labels"]):
            attributes = [each | {"id": next(self._ids)} for each in label["attributes"]]
            self._add("labels", label | {"attributes": attributes, "project_id": project["id"]})
        return 201, project

    @route("POST", "/api/guides")
    def _create_guide(self, body, **_):
        project = self._get("projects", body["project_id"])
        if project["guide_id"]:
            raise Refusal(400, "The project has a guide.")
        guide = self._add("guides", body)
        project["guide_id"] = guide["id"]
        return 201, guide

    @route("POST", "/api/(tasks|webhooks|issues)")
    def _create(self, group, body, **_):
        more = {
            "tasks": {"jobs": {"completed": 0, "validation": 0}, "labels": {}},
            "webhooks": {"content_type": "application/json"},
            "issues": {"comments": {}, "job_id": body.get("job")},
        }
        return 201, self._add(group, body | more[group])

    @route("DELETE", r"/api/tasks/(\d+)")
    def _delete_task(self, id_, **_):
        del self.rows["tasks"][self._get("tasks", id_)["id"]]
        self._queued.pop(int(id_), None)
        return 204, None

    @route("POST", r"/api/tasks/(\d+)/data/")
    def _attach(self, id_, body, headers, **_):
        """Follow CVAT's upload protocol. A request without any of its headers is the last step."""
        task = self._get("tasks", id_)
        if task.get("size"):
            raise Refusal(400, "Adding more data is not supported")
        if "Upload-Start" in headers and "Upload-Finish" not in headers:
            return 202, None
        if "image_quality" not in body:
            raise Refusal(400, "image_quality: This field is required.")
        uploads = self._uploads.setdefault(task["id"], {})
        for name, data in (file for key, file in body.items() if re.fullmatch(r"client_files\[\d+\]", key)):
            uploads[name] = uploads.get(name, b"") + data  # CVAT opens the file for appending.
        if "Upload-Multiple" in headers:
            return 200, None
        if task["id"] in self._queued:
            raise Refusal(409, "The request is being processed")
        operation = {"type": "create:task", "target": "task", "task_id": task["id"]}
        request = {"id": f"create-{id_}", "status": "queued", "operation": operation, "created_date": TIMESTAMP}
        self.rows["requests"][task["id"]] = request | {"task_id": task["id"], "action": "create"}
        self._queued[task["id"]] = body.get("remote_files", [])
        return 202, {"rq_id": request["id"]}

    def _import(self, task_id, links):
        """Read a task's images and create its jobs. Like CVAT, it puts the frames in an order of its own."""
        task = self.rows["tasks"][task_id]
        request = self.rows["requests"][task_id]
        files = dict(sorted(self._uploads[task_id].items(), reverse=True))
        try:
            for link in links:
                # CVAT fetches through a proxy that refuses private addresses, and tests have no others.
                assert not ipaddress.ip_address(urlsplit(link).hostname).is_global
                raise OSError(f"Failed to download {link}; additional info: Deny: Private Range")
            sizes = {name: self.read_size(data) for name, data in files.items()}
        except OSError as error:
            request |= {"status": "failed", "message": f"Traceback\nOSError: {error}"}
            return
        frames = [{"name": name, "width": x, "height": y, "related_files": 0} for name, (x, y) in sizes.items()]
        self._meta[task_id] = {"chunks_updated_date": TIMESTAMP, "frames": frames, "deleted_frames": []}
        request["status"] = "finished"
        task["size"] = len(frames)
        step = self.frames_per_job or task["segment_size"]
        for start in range(0, len(frames), step):
            job = {"task_id": task_id, "start_frame": start, "stop_frame": min(start + step, len(frames)) - 1}
            job |= {"type": "annotation", "stage": "annotation", "state": "new", "updated_date": TIMESTAMP}
            job = self._add("jobs", job | {"issues": {}, "labels": {}})
            self._drawn[job["id"]] = {"version": 0, "tags": [], "shapes": [], "tracks": []}
            for frame in range(start, job["stop_frame"] + 1):
                name = frames[frame]["name"]
                self._frames[parse_asset_id(name)] = job, frame, files[name]

    @staticmethod
    def read_size(data):
        return Image.open(io.BytesIO(data)).size

    @route("GET", r"/api/tasks/(\d+)/data/meta")
    def _get_meta(self, id_, **_):
        return self._meta[self._get("tasks", id_)["id"]]

    @route("PATCH", r"/api/jobs/(\d+)/data/meta")
    def _delete_frames(self, id_, body, **_):
        job = self._get("jobs", id_)
        meta = self._meta[job["task_id"]]
        own = range(job["start_frame"], job["stop_frame"] + 1)
        assert set(body["deleted_frames"]) <= set(own)
        of_other_jobs = [frame for frame in meta["deleted_frames"] if frame not in own]
        meta["deleted_frames"] = of_other_jobs + body["deleted_frames"]
        return meta

    @route("GET", r"/api/jobs/(\d+)/annotations/")
    def _get_annotations(self, id_, **_):
        return self._drawn[int(id_)]

    @route("PATCH", r"/api/jobs/(\d+)/annotations/")
    def _append_annotations(self, id_, query, body, **_):
        assert query["action"] == "create"
        for key in ("tags", "shapes"):
            self._drawn[int(id_)][key] += body[key]
        return self._drawn[int(id_)]

    def asset_ids(self):
        metas = [meta for id_, meta in self._meta.items() if id_ in self.rows["tasks"]]
        kept = [each for meta in metas for n, each in enumerate(meta["frames"]) if n not in meta["deleted_frames"]]
        return [parse_asset_id(frame["name"]) for frame in kept]

    def count_projects(self):
        return max(len(self.rows[group]) for group in ("projects", "guides", "webhooks"))

    def uploaded(self, asset_id):
        return self._frames[asset_id][2]

    def image(self, asset_id):
        return Image.open(io.BytesIO(self.uploaded(asset_id)))

    def brief(self, asset_id):
        job, frame, _ = self._frames[asset_id]
        issues = [
            each["message"]
            for each in self.rows["issues"].values()
            if (each["job"], each["frame"]) == (job["id"], frame)
        ]
        return " ".join([*issues, *(guide["markdown"] for guide in self.rows["guides"].values())])

    def shown(self, asset_id):
        job, frame, _ = self._frames[asset_id]
        size = self._meta[job["task_id"]]["frames"][frame]
        drawn = self._drawn[job["id"]]
        return [self._parse_shape(each, size) for each in drawn["tags"] + drawn["shapes"] if each["frame"] == frame]

    def begin(self, asset_id):
        self._frames[asset_id][0]["state"] = "in progress"

    def submit(self, asset_id, shapes, **more):
        job, frame, _ = self._frames[asset_id]
        project = self.rows["tasks"][job["task_id"]]["project_id"]
        drawn = self._drawn[job["id"]]
        labels = {label["name"]: label for label in self.rows["labels"].values() if label["project_id"] == project}
        for key in ("tags", "shapes"):
            drawn[key] = [each for each in drawn[key] if each["frame"] != frame]
        for shape in shapes:
            entry = {"frame": frame, "label_id": labels[shape.label]["id"], "source": "manual", "attributes": []}
            for each in labels[shape.label]["attributes"]:
                value = shape.attributes.get(each["name"], each["default_value"])
                entry["attributes"].append({"spec_id": each["id"], "value": str(value).replace("True", "true")})
            if shape.type == "classification":
                drawn["tags"].append(entry)
            else:
                points = (
                    _encode_mask(shape.pixels) if shape.type == "mask" else np.float32(shape.points).ravel().tolist()
                )
                drawn["shapes"].append(entry | {"type": _TYPES[shape.type], "points": points} | more)
        self.change_job(asset_id, state="completed")

    def change_job(self, asset_id, stage=None, state=None):
        """Change the image's job as CVAT does, where a new stage resets the state unless one is given too."""
        job, _, _ = self._frames[asset_id]
        stage = stage or job["stage"]
        state = state or ("new" if stage != job["stage"] else job["state"])
        later = datetime(2026, 1, 2, tzinfo=UTC) + timedelta(seconds=next(self._ids))
        job |= {"stage": stage, "state": state, "updated_date": later.isoformat()}

    def skip(self, asset_id):
        self.delete(asset_id)
        self._frames[asset_id][0]["state"] = "completed"

    def delete(self, asset_id):
        job, frame, _ = self._frames[asset_id]
        self._meta[job["task_id"]]["deleted_frames"].append(frame)

    def webhook(self):
        [webhook] = self.rows["webhooks"].values()
        body = b'{"event": "update:job"}'
        signature = hmac.new(webhook["secret"].encode(), body, "sha256").hexdigest()
        return webhook["target_url"], {"X-Signature-256": f"sha256={signature}"}, body

    def _parse_shape(self, raw, size):
        label = self.rows["labels"][raw["label_id"]]
        names = {each["id"]: each["name"] for each in label["attributes"]}
        attributes = {names[each["spec_id"]]: each["value"] for each in raw["attributes"]}
        shape = Shape(_KINDS.get(raw.get("type"), "classification"), label["name"], [], attributes)
        if shape.type == "mask":
            *runs, left, top, right, bottom = map(int, raw["points"])
            shape.pixels = np.zeros((size["height"], size["width"]), bool)
            inside = np.repeat(np.arange(len(runs)) % 2, runs)
            shape.pixels[top : bottom + 1, left : right + 1] = inside.reshape(bottom + 1 - top, right + 1 - left)
        else:
            shape.points = np.reshape(raw.get("points", []), (-1, 2)).tolist()
        return shape


def _encode_mask(pixels):
    """Encode a mask as CVAT does: the runs along the rows of its box, zeros first, then the box's corners."""
    rows, columns = np.nonzero(pixels)
    box = left, top, right, bottom = columns.min(), rows.min(), columns.max(), rows.max()
    inside = pixels[top : bottom + 1, left : right + 1].ravel()
    runs = [len(list(run)) for _, run in itertools.groupby(inside)]
    if inside[0]:
        runs.insert(0, 0)
    return list(map(float, [*runs, *box]))
