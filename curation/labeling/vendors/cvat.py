"""The connector for CVAT, where a round is a project, a batch is a task, and an image is a frame of a job.

Coordinates are in pixels, and every attribute's value is text.
"""

import functools
import hmac
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import urllib3
from cvat_sdk import masks
from cvat_sdk.api_client import ApiClient, Configuration
from cvat_sdk.api_client.exceptions import OpenApiException
from cvat_sdk.api_client.model_utils import to_json

from curation.formats.shapes import build_geometry, build_rotated_box
from curation.labeling.schemas import Attribute, Schema
from curation.labeling.vendors import shapes
from curation.labeling.vendors.base import Connector, Credentials, RoundSpec, Task, TaskReport, TaskStatus
from curation.labeling.vendors.shapes import check_size
from curation.labeling.vendors.transport import VendorHttpSession, ignore_status
from scenebox.errors import InvalidInput, Unavailable
from scenebox.geometry import Annotation, decode_mask, encode_mask

_PAGE_SIZE = 100
Json = dict[str, Any]
_TYPES = {
    "box": "rectangle",
    "polygon": "polygon",
    "mask": "mask",
    "polyline": "polyline",
    "keypoints": "points",
    "classification": "tag",
}
_KINDS = {vendor_type: kind for kind, vendor_type in _TYPES.items()}
_UNANSWERED = "__undefined__"
_MAX_VALUE_CHARACTERS = 4_096
_FRAMES_PER_JOB = 50
_MAX_NAME_CHARACTERS = 64
DOWNLOAD_SECONDS = 600


class _PoolManager:
    """Replaces the SDK's connection pool, which repeats requests by itself and has no time limit."""

    def __init__(self, session: VendorHttpSession) -> None:
        self._session = session

    def request(self, method: str, url: str, headers: Any, body: Any = None, fields: Any = None, **_: Any) -> Any:
        response = self._session.request(method, url, headers=headers, data=body, params=fields)
        content_type = {"Content-Type": response.headers.get("Content-Type", "")}
        return urllib3.HTTPResponse(response.content, content_type, response.status_code)


class _Sdk:
    """Wraps the SDK's generated client, and returns plain dicts. The high-level client has no deadlines."""

    def __init__(self, credentials: Credentials, session: VendorHttpSession) -> None:
        headers = {"X-Organization": credentials.organization} if credentials.organization else {}
        self._client = ApiClient(Configuration(credentials.url, access_token=credentials.secret), headers=headers)
        self._client.rest_client.pool_manager = _PoolManager(session)

    def __call__(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        """Call the endpoint with this name, such as "tasks.create"."""
        group, method = name.split(".")
        try:
            api = getattr(self._client, f"{group}_api")
            model, _ = getattr(api, method)(*arguments, **options)
            return to_json(model)
        except OpenApiException as error:
            raise ValueError(str(error)) from None

    def list_all(self, group: str, /, **filters: Any) -> Iterator[dict[str, Any]]:
        for number in itertools.count(1):
            page = self(f"{group}.list", page=number, page_size=_PAGE_SIZE, **filters)
            yield from page["results"]
            if not page.get("next"):
                return


def _build_labels(schema: Schema) -> list[Json]:
    """Return a label for each class. A class that is asked for as several shape types gets the type "any"."""
    labels = []
    for name in dict.fromkeys(schema.shape_labels + schema.image_classes):
        first, *others = (_TYPES[kind] for kind in schema.classes if schema.asks_for(kind, name))
        attributes = [] if first == "tag" else list(map(_build_attribute, schema.attributes))
        labels.append({"name": name, "type": "any" if others else first, "attributes": attributes})
    return labels


def _build_attribute(attribute: Attribute) -> Json:
    if attribute.type == "choice":
        kind = "select"
        values = [_UNANSWERED, *attribute.choices]
    elif attribute.type == "checkbox":
        kind = "checkbox"
        values = ["false"]
    else:
        # Numbers are asked for as text, because CVAT's own need a range and cannot be left unanswered.
        kind = "text"
        values = [""]
    return {"name": attribute.name, "mutable": False, "input_type": kind, "values": values, "default_value": values[0]}


class _ProjectLabels:
    """Converts annotations to and from CVAT's, using the ids that it gave to a project's labels and attributes."""

    def __init__(self, labels: Iterable[Json]) -> None:
        self._by_name = {label["name"]: label for label in labels}
        self._names = {label["id"]: name for name, label in self._by_name.items()}
        self._attributes = {
            each["id"]: each["name"] for label in self._by_name.values() for each in label["attributes"]
        }

    def build_payload(self, tasks: dict[int, Task]) -> Json:
        """Return the pre-labels of the tasks, which are given by frame number, as CVAT's tags and shapes."""
        payload: Json = {"tags": [], "shapes": []}
        for frame, task in tasks.items():
            for prelabel in task.prelabels:
                label = self._by_name[prelabel["label"]]
                attributes = _encode_attributes(label, prelabel["attributes"])
                entry = {"frame": frame, "label_id": label["id"], "source": "auto", "attributes": attributes}
                if prelabel["type"] == "classification":
                    payload["tags"].append(entry)
                else:
                    geometry = {"type": _TYPES[prelabel["type"]], "points": _encode_points(prelabel)}
                    payload["shapes"].append(entry | geometry)
        return payload

    def parse_annotations(self, job_annotations: Json, frame: int, task: Task) -> list[Annotation]:
        """Return the annotations of one frame of a job."""
        if any(track["frame"] <= frame for track in job_annotations.get("tracks", [])):
            raise InvalidInput("It was labelled with a track, which carries over to other images. Use shapes.")
        tags = [tag for tag in job_annotations.get("tags", []) if tag["frame"] == frame]
        drawn = [shape for shape in job_annotations.get("shapes", []) if shape["frame"] == frame]
        annotations = shapes.build_classifications([self._get_name(tag) for tag in tags])
        for shape in drawn:
            answered = [each for each in shape.get("attributes", []) if each["value"] != _UNANSWERED]
            attributes = {self._attributes.get(each["spec_id"]): each["value"] for each in answered}
            described = {"label": self._get_name(shape), "attributes": attributes}
            annotations += [
                geometry | described for geometry in _parse_geometries(shape, task) if not shape.get("outside")
            ]
        return annotations

    def _get_name(self, shape: Json) -> str:
        return self._names.get(shape["label_id"], f"label {shape['label_id']}")


def _encode_attributes(label: Json, values: dict[str, Any]) -> list[Json]:
    """Return the values of a label's attributes as text, without those that are too long for CVAT."""
    encoded = []
    for attribute in label["attributes"]:
        value = values.get(attribute["name"])
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if value is not None and len(text) <= _MAX_VALUE_CHARACTERS:
            encoded.append({"spec_id": attribute["id"], "value": text})
    return encoded


def _encode_points(shape: Annotation) -> list[float]:
    if shape["type"] == "mask":
        return list(map(float, masks.encode_mask(decode_mask(shape["mask"]))))
    return [float(number) for point in shapes.get_points(shape) for number in point]


def _parse_geometries(shape: Json, task: Task) -> list[Json]:
    kind = _KINDS.get(shape["type"]) or shape["type"]
    flat = shape.get("points", [])
    if kind == "mask":
        pixels = masks.decode_mask(flat, image_width=task.width, image_height=task.height)
        return [{"type": kind, "mask": encode_mask(pixels)}]
    points = list(zip(flat[::2], flat[1::2], strict=True))
    if kind == "box":
        (left, top), (right, bottom) = points
        return [build_rotated_box(points, shape.get("rotation", 0), ((left + right) / 2, (top + bottom) / 2))]
    if kind == "keypoints":  # CVAT draws several points as one shape, but other vendors return each alone.
        return [build_geometry(kind, [point]) for point in points]
    return [build_geometry(kind, points)]


class CvatConnector(Connector):
    batch_size = 500

    def __init__(self, credentials: Credentials, in_background: bool = True) -> None:
        super().__init__(credentials, in_background)
        self._sdk = _Sdk(credentials, self.transport.session)

    @staticmethod
    def check_schema(schema: Schema, has_prelabels: bool) -> None:
        names = schema.shape_labels + schema.image_classes + [attribute.name for attribute in schema.attributes]
        if too_long := [name for name in names if len(name) > _MAX_NAME_CHARACTERS]:
            raise InvalidInput(f"CVAT takes names of up to {_MAX_NAME_CHARACTERS} characters. Shorten {too_long[0]!r}.")

    @staticmethod
    def verify_webhook(secret: str, headers: Mapping[str, str], body: bytes) -> bool:
        expected = "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()
        return hmac.compare_digest(headers.get("X-Signature-256", "").encode(), expected.encode())

    def check_credentials(self) -> str:
        name = self.transport.call(lambda: self._sdk("users.retrieve_self")["username"])
        team = self.credentials.organization
        if team and not self.transport.call(self._find_first, "organizations", "slug", team):
            raise InvalidInput(f"{name} is not in the organization {team!r}.")
        return name

    def create_project(self, spec: RoundSpec) -> dict[str, Any]:
        def ensure_project() -> int:
            request = {"name": spec.name, "labels": _build_labels(spec.schema)}
            project = self._find_first("projects", "name", spec.name) or self._sdk("projects.create", request)
            if spec.schema.instructions and not project.get("guide_id"):
                guide = {"project_id": project["id"], "markdown": spec.schema.instructions}
                self._sdk("guides.create", annotation_guide_write_request=guide)
            return project["id"]

        def add_webhook() -> None:
            if not spec.webhook_url or self._find_first("webhooks", "target_url", spec.webhook_url, project_id=project):
                return
            webhook = {
                "target_url": spec.webhook_url,
                "type": "project",
                "project_id": project,
                "events": ["update:job"],
                "secret": self.credentials.webhook_secret,
            }
            self._sdk("webhooks.create", webhook)

        project = self.transport.call(ensure_project)
        self.transport.call_optional(add_webhook)
        return {"project": project, "url": f"{self.credentials.url}/projects/{project}"}

    def send_batch(self, spec: RoundSpec, batch: int, tasks: list[Task]) -> list[TaskReport]:
        def ensure_task() -> int:
            name = f"{spec.name} part {batch + 1}"
            project = spec.remote["project"]
            request = {"name": name, "project_id": project, "segment_size": _FRAMES_PER_JOB}
            task = self._find_first("tasks", "name", name, project_id=project) or self._sdk("tasks.create", request)
            return task["id"]

        cvat_task_id = self.transport.call(ensure_task)
        deadline = time.monotonic() + DOWNLOAD_SECONDS
        pause = 0.05
        while not self.transport.call(self._ensure_images, cvat_task_id, tasks):
            if time.monotonic() > deadline:
                raise Unavailable(f"CVAT has not fetched the images within {DOWNLOAD_SECONDS} seconds.")
            pause = min(2 * pause, 3)
            time.sleep(pause)
        labels = self.transport.call(self._fetch_labels, spec)
        by_id = {task.asset_id: task for task in tasks}
        meta, jobs = self.transport.call(self._fetch_frames_and_jobs, cvat_task_id)
        for job in jobs:
            asset_ids = {frame: _get_asset_id(meta, frame) for frame in _get_frames(job)}
            frames = {frame: by_id[asset_id] for frame, asset_id in asset_ids.items() if asset_id in by_id}
            self.transport.call(self._add_prelabels, job["id"], labels.build_payload(frames))
            comments = {frame: task.comment for frame, task in frames.items() if task.comment}
            self.transport.call(self._add_comments, job["id"], comments)
        return [report for job in jobs for report in self._build_reports(job, meta, lambda: labels)]

    def list_tasks(self, spec: RoundSpec) -> Iterator[TaskReport]:
        def list_filled_task_ids() -> list[int]:
            tasks = self._sdk.list_all("tasks", project_id=self._get_project_id(spec), sort="id")
            return [task["id"] for task in tasks if task.get("size")]

        labels = functools.cache(lambda: self.transport.call(self._fetch_labels, spec))
        for task_id in self.transport.call(list_filled_task_ids):
            fetch = functools.partial(self._fetch_frames_and_jobs, task_id)
            found = self.transport.call(ignore_status, 404, fetch)
            if found is None:  # The task was deleted after it was listed.
                continue
            meta, jobs = found
            for job in jobs:
                yield from self._build_reports(job, meta, labels)

    def withdraw_tasks(self, spec: RoundSpec, vendor_ids: list[str]) -> set[str]:
        """Mark the frames of untouched jobs as deleted, since frames cannot be removed from a job."""
        frames_by_job: dict[int, set[int]] = {}
        for vendor_id in vendor_ids:
            job_id, frame = map(int, vendor_id.split(":"))
            frames_by_job.setdefault(job_id, set()).add(frame)
        remaining: set[str] = set()
        for job_id, frames in frames_by_job.items():
            if not self.transport.call(self._try_withdraw, job_id, frames):
                remaining.update(f"{job_id}:{frame}" for frame in frames)
        return remaining

    def _try_withdraw(self, job_id: int, frames: set[int]) -> bool:
        """Delete the frames unless somebody has begun the job, and return whether they are gone."""
        job = ignore_status(404, lambda: self._sdk("jobs.retrieve", job_id))
        if not job:
            return True
        if job["state"] != "new":
            return False
        deleted = {*self._sdk("tasks.retrieve_data_meta", job["task_id"])["deleted_frames"], *frames}
        change = {"deleted_frames": [frame for frame in _get_frames(job) if frame in deleted]}
        self._sdk("jobs.partial_update_data_meta", job_id, patched_job_data_meta_write_request=change)
        return True

    def _find_first(self, group: str, field: str, value: str, **filters: Any) -> Json | None:
        found = self._sdk.list_all(group, sort="id", **{field: value}, **filters)
        return next((each for each in found if each[field] == value), None)

    def _get_project_id(self, spec: RoundSpec) -> int:
        """Fetch the project, so that a deleted one is an error. Listing its tasks would just return none."""
        return self._sdk("projects.retrieve", spec.remote["project"])["id"]

    def _fetch_labels(self, spec: RoundSpec) -> _ProjectLabels:
        return _ProjectLabels(self._sdk.list_all("labels", project_id=spec.remote["project"]))

    def _fetch_frames_and_jobs(self, task_id: int) -> tuple[Json, list[Json]]:
        jobs = list(self._sdk.list_all("jobs", task_id=task_id, type="annotation", sort="id"))
        return self._sdk("tasks.retrieve_data_meta", task_id), jobs

    def _ensure_images(self, task_id: int, tasks: list[Task]) -> bool:
        """Return whether the task has its images, and ask CVAT to fetch them if it has not begun to.

        Images can be attached to a task only once, so a task whose download failed is deleted.
        """
        requests = list(self._sdk.list_all("requests", task_id=task_id, action="create"))
        if any(request["status"] in ("queued", "started") for request in requests):
            return False
        if self._sdk("tasks.retrieve", task_id).get("size"):
            return True
        if failed := [request for request in requests if request["status"] == "failed"]:
            self._sdk("tasks.destroy", task_id)
            reason = self.transport.redact((failed[0].get("message") or "?").strip().splitlines()[-1])
            raise InvalidInput(f"CVAT could not fetch the images. Can it reach the account's SceneBox URL? {reason}")
        images = {"image_quality": 95, "remote_files": [task.image_url for task in tasks]}
        ignore_status(
            409, lambda: self._sdk("tasks.create_data", task_id, data_request=images, _content_type="application/json")
        )
        return False

    def _add_prelabels(self, job_id: int, payload: Json) -> None:
        """Append the pre-labels in one request, unless the job has annotations or somebody has begun it."""
        if not any(payload.values()) or self._sdk("jobs.retrieve", job_id)["state"] != "new":
            return
        present = self._sdk("jobs.retrieve_annotations", job_id)
        if not any(present.get(key) for key in ("tags", "shapes", "tracks")):
            self._sdk("jobs.partial_update_annotations", "create", job_id, patched_labeled_data_request=payload)

    def _add_comments(self, job_id: int, comments: dict[int, str]) -> None:
        """Open an issue on each of these frames that has none yet."""
        present = {issue["frame"] for issue in self._sdk.list_all("issues", job_id=job_id)} if comments else set()
        for frame in sorted(comments.keys() - present):
            issue = {"job": job_id, "frame": frame, "position": [0.0, 0.0], "message": comments[frame]}
            self._sdk("issues.create", issue)

    def _build_reports(self, job: Json, meta: Json, labels: Callable[[], _ProjectLabels]) -> Iterator[TaskReport]:
        """Yield a report for each frame of a job. The job's annotations are fetched once, when they are first read."""
        job_annotations = functools.cache(
            lambda: self.transport.call(self._sdk, "jobs.retrieve_annotations", job["id"])
        )

        def read(frame: int, task: Task) -> list[Annotation]:
            check_size(task, meta["frames"][frame]["width"], meta["frames"][frame]["height"])
            return labels().parse_annotations(job_annotations(), frame, task)

        for frame in _get_frames(job):
            url = f"{self.credentials.url}/tasks/{job['task_id']}/jobs/{job['id']}?frame={frame}"
            report = functools.partial(TaskReport, _get_asset_id(meta, frame), f"{job['id']}:{frame}", url)
            is_deleted = frame in meta["deleted_frames"]
            if job["state"] == "completed" and not is_deleted:
                yield report(TaskStatus.FINISHED, revision=job["updated_date"], read=functools.partial(read, frame))
            elif job["state"] == "completed":
                yield report(TaskStatus.SKIPPED)
            elif job["state"] == "new" and job["stage"] == "annotation":
                yield report(TaskStatus.WITHDRAWN if is_deleted else TaskStatus.UNTOUCHED)
            else:
                yield report(TaskStatus.STARTED)


def _get_frames(job: Json) -> range:
    return range(job["start_frame"], job["stop_frame"] + 1)


def _get_asset_id(meta: Json, frame: int) -> str:
    """Read the asset's id from the frame's name, which is the end of its URL. CVAT reorders the frames."""
    return meta["frames"][frame]["name"].rpartition("/")[2].partition(".")[0]


CONNECTOR = CvatConnector
