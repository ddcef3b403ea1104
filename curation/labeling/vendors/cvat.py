"""The connector for CVAT, where a round is a project, a batch is a task, and an image is a frame of a job."""

import enum
import functools
import hmac
import itertools
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import urllib3
from cvat_sdk.api_client import ApiClient, Configuration
from cvat_sdk.api_client.exceptions import OpenApiException
from cvat_sdk.api_client.model_utils import to_json

from curation.core.batching import in_weighed_batches
from curation.labeling.schemas import Schema
from curation.labeling.vendors.base import Checkpoint, Connector, Credentials, RoundSpec, Task, TaskReport, TaskStatus
from curation.labeling.vendors.cvat_labels import Json, ProjectLabels, build_labels, check_limits, has_manual_work
from curation.labeling.vendors.shapes import check_size
from curation.labeling.vendors.transport import HttpFailure, Postponed, VendorError, VendorHttpSession, ignore_status
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

_PAGE_SIZE = 100
_FRAMES_PER_JOB = 50
_LEAST_VERSION = (2, 48)
"""This is the first version that has access tokens."""
_IMAGE_OPTIONS = {"image_quality": 95}
_COMMENTS_PER_CALL = 10
UPLOAD_BYTES = 4 * 2**20
_IMPORT_PAUSES = (0.05, 0.1, 0.3, 0.6)
_IMPORT_CHECK_SECONDS = 3
MAX_IMPORT_SECONDS = 1_800


class _Images(enum.Enum):
    """How far a CVAT task is with its images."""

    WANTED = enum.auto()
    IMPORTING = enum.auto()
    READY = enum.auto()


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
        self._session = session
        self._url = credentials.url
        self._headers = headers | {"Authorization": f"Bearer {credentials.secret}"}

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

    def fetch_version(self) -> str:
        """Ask without the key or the SDK's model, since an old server knows neither."""
        return self._session.get(f"{self._url}/api/server/about").json()["version"]

    def upload(self, task_id: int, step: str, **options: Any) -> None:
        """Make one request of the upload protocol, whose forms the generated client cannot build."""
        headers = self._headers | {f"Upload-{step}": "true"}
        self._session.post(f"{self._url}/api/tasks/{task_id}/data/", headers=headers, **options)


class CvatConnector(Connector):
    batch_size = 200
    withdrawal_size = _FRAMES_PER_JOB
    fetches_images = False

    def __init__(self, credentials: Credentials, in_background: bool = True) -> None:
        super().__init__(credentials, in_background)
        self._sdk = _Sdk(credentials, self.transport.session)

    @staticmethod
    def check_schema(schema: Schema, has_prelabels: bool) -> None:
        check_limits(schema)

    @staticmethod
    def verify_webhook(secret: str, headers: Mapping[str, str], body: bytes) -> bool:
        expected = "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()
        return hmac.compare_digest(headers.get("X-Signature-256", "").encode(), expected.encode())

    def check_credentials(self) -> str:
        self.transport.call(self._check_version)
        name = self.transport.call(lambda: self._sdk("users.retrieve_self")["username"])
        team = self.credentials.organization
        if team and not self.transport.call(self._find_first, "organizations", "slug", team):
            raise InvalidInput(f"{name} is not in the organization {team!r}.")
        return name

    def create_project(self, spec: RoundSpec) -> dict[str, Any]:
        def ensure_project() -> int:
            request = {"name": spec.name, "labels": build_labels(spec.schema)}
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

        self.transport.call(self._check_version)
        project = self.transport.call(ensure_project)
        self.transport.call_optional(add_webhook)
        return {"project": project, "url": f"{self.credentials.url}/projects/{project}"}

    def send_batch(self, spec: RoundSpec, batch: int, tasks: list[Task], saved: Checkpoint) -> Iterator[TaskReport]:
        cvat_task_id = self._send_images(spec, batch, tasks, saved)
        labels = self.transport.call(self._fetch_labels, spec)
        by_id = {task.asset_id: task for task in tasks}
        meta, jobs = self.transport.call(self._fetch_frames_and_jobs, cvat_task_id)
        for job in jobs:
            asset_ids = {frame: _get_asset_id(meta, frame) for frame in _get_frames(job)}
            frames = {frame: by_id[asset_id] for frame, asset_id in asset_ids.items() if asset_id in by_id}
            self.transport.call(self._add_prelabels, job["id"], labels.build_payload(frames))
            comments = {frame: task.comment for frame, task in frames.items() if task.comment}
            while self.transport.call(self._add_some_comments, job["id"], comments):
                self.transport.has_progressed = True
            yield from self._build_reports(job, meta, lambda: labels)

    def stop_sending(self, spec: RoundSpec) -> None:
        """Delete the tasks that have no images yet. One that CVAT is importing would later offer its jobs."""

        def delete_empty_tasks() -> None:
            for task in self._list_cvat_tasks(spec):
                if not task.get("size"):
                    self._sdk("tasks.destroy", task["id"])

        self.transport.call(delete_empty_tasks)

    def list_tasks(self, spec: RoundSpec, cursor: Any = None) -> Iterator[TaskReport]:
        labels = functools.cache(lambda: self.transport.call(self._fetch_labels, spec))
        for task in self.transport.call(self._list_cvat_tasks, spec):
            if not task.get("size") or task["id"] < (cursor or 0):
                continue
            fetch = functools.partial(self._fetch_frames_and_jobs, task["id"])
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
        if not _is_new(job) or has_manual_work(self._sdk("jobs.retrieve_annotations", job_id)):
            return False
        deleted = {*self._sdk("tasks.retrieve_data_meta", job["task_id"])["deleted_frames"], *frames}
        change = {"deleted_frames": [frame for frame in _get_frames(job) if frame in deleted]}
        self._sdk("jobs.partial_update_data_meta", job_id, patched_job_data_meta_write_request=change)
        return True

    def _find_first(self, group: str, field: str, value: str, **filters: Any) -> Json | None:
        found = self._sdk.list_all(group, sort="id", **{field: value}, **filters)
        return next((each for each in found if each[field] == value), None)

    def _check_version(self) -> None:
        version = self._sdk.fetch_version()
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < _LEAST_VERSION:
            least = ".".join(map(str, _LEAST_VERSION))
            raise InvalidInput(
                f"This CVAT has the version {self.transport.redact(version)}. SceneBox needs {least} or later, "
                "which has access tokens. Upgrade it."
            )

    def _list_cvat_tasks(self, spec: RoundSpec) -> list[Json]:
        """Fetch the project first, so that a deleted one is an error. Listing its tasks would just return none."""
        project = self._sdk("projects.retrieve", spec.remote["project"])["id"]
        return list(self._sdk.list_all("tasks", project_id=project, sort="id"))

    def _fetch_labels(self, spec: RoundSpec) -> ProjectLabels:
        return ProjectLabels(self._sdk.list_all("labels", project_id=spec.remote["project"]))

    def _fetch_frames_and_jobs(self, task_id: int) -> tuple[Json, list[Json]]:
        jobs = list(self._sdk.list_all("jobs", task_id=task_id, type="annotation", sort="id"))
        return self._sdk("tasks.retrieve_data_meta", task_id), jobs

    def _send_images(self, spec: RoundSpec, batch: int, tasks: list[Task], saved: Checkpoint) -> int:
        """Return the id of the batch's task once it has its images.

        They are uploaded, because CVAT by default refuses to fetch from a private address, where SceneBox often is.
        """
        for pause in _IMPORT_PAUSES:
            task_id, images = self.transport.call(self._ensure_task, spec, batch, saved)
            if images == _Images.READY:
                return task_id
            if images == _Images.WANTED:
                self._upload_images(task_id, tasks, saved)
            time.sleep(pause)
        if "waits_since" not in saved.values:
            saved.save(**saved.values, waits_since=time.time())
        if time.time() - saved.values["waits_since"] >= MAX_IMPORT_SECONDS:
            raise VendorError(
                f"CVAT has not imported the images within {MAX_IMPORT_SECONDS // 60} minutes. "
                "Check that its import worker is running."
            )
        raise Postponed(_IMPORT_CHECK_SECONDS, "CVAT is still importing the images.")

    def _ensure_task(self, spec: RoundSpec, batch: int, saved: Checkpoint) -> tuple[int, _Images]:
        """Find or create the batch's task.

        CVAT appends a file that is uploaded twice to itself, and takes a task's images only once. So a task without
        images is replaced if its import has failed, or if the checkpoint does not say exactly which files it has.
        """
        name = f"{spec.name} part {batch + 1}"
        project = spec.remote["project"]
        if task := self._find_first("tasks", "name", name, project_id=project):
            requests = list(self._sdk.list_all("requests", task_id=task["id"], action="create"))
            if any(request["status"] in ("queued", "started") for request in requests):
                return task["id"], _Images.IMPORTING
            if self._sdk("tasks.retrieve", task["id"]).get("size"):
                return task["id"], _Images.READY
            failed = [request for request in requests if request["status"] == "failed"]
            is_known = saved.values.get("task") == task["id"]
            if is_known and not failed:
                return task["id"], _Images.WANTED
            if is_known:
                last_line = (failed[0].get("message") or "").strip().rpartition("\n")[2]
                raise VendorError(f"CVAT could not import the images. {self.transport.redact(last_line)}".strip())
            self._sdk("tasks.destroy", task["id"])
        task = self._sdk("tasks.create", {"name": name, "project_id": project, "segment_size": _FRAMES_PER_JOB})
        saved.save(task=task["id"], uploaded=[])
        return task["id"], _Images.WANTED

    def _upload_images(self, task_id: int, tasks: list[Task], saved: Checkpoint) -> None:
        """Upload the images that the task lacks, a few megabytes at a time, and ask CVAT to import them."""

        def upload(files: list[tuple[str, bytes]]) -> None:
            known = saved.values
            form = {f"client_files[{index}]": file for index, file in enumerate(files)}
            saved.save()  # Until CVAT has answered, nobody knows which files the task has.
            try:
                self._sdk.upload(task_id, "Multiple", data=_IMAGE_OPTIONS, files=form)
            except HttpFailure as failure:
                if failure.status == 429:
                    saved.save(**known)
                raise
            saved.save(task=task_id, uploaded=known["uploaded"] + [name for name, _ in files])

        uploaded = set(saved.values["uploaded"])
        if not uploaded:
            self.transport.call(self._sdk.upload, task_id, "Start")
        named = {task.image_url.rpartition("/")[2]: task for task in tasks}
        missing = ((name, task.read_image()) for name, task in named.items() if name not in uploaded)
        for files in in_weighed_batches(missing, _FRAMES_PER_JOB, lambda file: len(file[1]), UPLOAD_BYTES):
            self.transport.call_once(functools.partial(upload, files))
            self.transport.has_progressed = True
        self.transport.call_once(
            lambda: ignore_status(409, lambda: self._sdk.upload(task_id, "Finish", json=_IMAGE_OPTIONS))
        )

    def _add_prelabels(self, job_id: int, payload: Json) -> None:
        """Append the pre-labels in one request, unless the job has annotations or somebody has begun it."""
        if not any(payload.values()) or not _is_new(self._sdk("jobs.retrieve", job_id)):
            return
        present = self._sdk("jobs.retrieve_annotations", job_id)
        if not any(present.get(key) for key in ("tags", "shapes", "tracks")):
            self._sdk("jobs.partial_update_annotations", "create", job_id, patched_labeled_data_request=payload)

    def _add_some_comments(self, job_id: int, comments: dict[int, str]) -> bool:
        """Open an issue on a few of these frames that have none yet, and return whether any are left."""
        present = {issue["frame"] for issue in self._sdk.list_all("issues", job_id=job_id)} if comments else set()
        missing = sorted(comments.keys() - present)
        for frame in missing[:_COMMENTS_PER_CALL]:
            issue = {"job": job_id, "frame": frame, "position": [0.0, 0.0], "message": comments[frame]}
            self._sdk("issues.create", issue)
        return len(missing) > _COMMENTS_PER_CALL

    def _build_reports(self, job: Json, meta: Json, labels: Callable[[], ProjectLabels]) -> Iterator[TaskReport]:
        """Yield a report for each frame of a job. The job's annotations are fetched once, when they are first read."""
        job_annotations = functools.cache(
            lambda: self.transport.call(self._sdk, "jobs.retrieve_annotations", job["id"])
        )

        # CVAT resets a job's state to "new" whenever its stage changes, so the state alone says little.
        is_finished = job["state"] == "completed" or (job["stage"] != "annotation" and job["state"] != "rejected")
        # A job can be moved to validation before anybody has opened it. Its pre-labels are then no results.
        needs_proof = job["stage"] == "validation" and job["state"] != "completed"
        revision = f"{job['updated_date']} in validation" if needs_proof else job["updated_date"]

        def read(frame: int, task: Task) -> list[Annotation] | None:
            if needs_proof and not has_manual_work(job_annotations()):
                return None
            check_size(task, meta["frames"][frame]["width"], meta["frames"][frame]["height"])
            return labels().parse_annotations(job_annotations(), frame, task)

        for frame in _get_frames(job):
            url = f"{self.credentials.url}/tasks/{job['task_id']}/jobs/{job['id']}?frame={frame}"
            ids = _get_asset_id(meta, frame), f"{job['id']}:{frame}"
            report = functools.partial(TaskReport, *ids, url, cursor=job["task_id"])
            is_deleted = frame in meta["deleted_frames"]
            if is_finished and not is_deleted:
                yield report(TaskStatus.FINISHED, revision=revision, read=functools.partial(read, frame))
            elif is_finished:
                yield report(TaskStatus.SKIPPED)
            elif _is_new(job):
                yield report(TaskStatus.WITHDRAWN if is_deleted else TaskStatus.UNTOUCHED)
            else:
                yield report(TaskStatus.STARTED)


def _is_new(job: Json) -> bool:
    return (job["stage"], job["state"]) == ("annotation", "new")


def _get_frames(job: Json) -> range:
    return range(job["start_frame"], job["stop_frame"] + 1)


def _get_asset_id(meta: Json, frame: int) -> str:
    """Read the asset's id from the frame's name, which is that of its file. CVAT reorders the frames."""
    return meta["frames"][frame]["name"].rpartition("/")[2].partition(".")[0]


CONNECTOR = CvatConnector
