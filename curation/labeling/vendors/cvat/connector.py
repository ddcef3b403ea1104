import functools
import hmac
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from curation.labeling.schema import Schema
from curation.labeling.vendors.base import Connector, Login, Order, Report, Status, Task
from curation.labeling.vendors.calls import unless
from curation.labeling.vendors.cvat.labels import Json, Labels, labels_for
from curation.labeling.vendors.cvat.sdk import Sdk
from curation.labeling.vendors.shapes import check_size
from scenebox.errors import InvalidInput, Unavailable
from scenebox.geometry import Annotation

_FRAMES_PER_JOB, _MOST_NAME_CHARACTERS = 50, 64
DOWNLOAD_SECONDS = 600


class Cvat(Connector):
    batch_size = 500

    def __init__(self, login: Login, patient: bool = True) -> None:
        super().__init__(login, patient)
        self._sdk = Sdk(login, self.calls.session)

    @staticmethod
    def check(schema: Schema, has_prelabels: bool) -> None:
        names = schema.shape_labels + schema.image_classes + [attribute.name for attribute in schema.attributes]
        if long := [name for name in names if len(name) > _MOST_NAME_CHARACTERS]:
            raise InvalidInput(f"CVAT takes names of up to {_MOST_NAME_CHARACTERS} characters. Shorten {long[0]!r}.")

    @staticmethod
    def is_own_webhook(secret: str, headers: Mapping[str, str], body: bytes) -> bool:
        expected = "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()
        return hmac.compare_digest(headers.get("X-Signature-256", "").encode(), expected.encode())

    def test(self) -> str:
        name, team = self.calls(lambda: self._sdk("users.retrieve_self")["username"]), self.login.organization
        if team and not self.calls(self._first, "organizations", "slug", team):
            raise InvalidInput(f"{name} is not in the organization {team!r}.")
        return name

    def open(self, order: Order) -> dict[str, Any]:
        def project_id() -> int:
            asked = {"name": order.name, "labels": labels_for(order.schema)}
            project = self._first("projects", "name", order.name) or self._sdk("projects.create", asked)
            if order.schema.instructions and not project.get("guide_id"):
                guide = {"project_id": project["id"], "markdown": order.schema.instructions}
                self._sdk("guides.create", annotation_guide_write_request=guide)
            return project["id"]

        def add_webhook() -> None:
            if order.webhook_url and not self._first("webhooks", "target_url", order.webhook_url, project_id=project):
                webhook = {"target_url": order.webhook_url, "type": "project", "project_id": project}
                self._sdk("webhooks.create", webhook | {"events": ["update:job"], "secret": self.login.webhook_secret})

        project = self.calls(project_id)
        self.calls.if_allowed(add_webhook)
        return {"project": project, "url": f"{self.login.url}/projects/{project}"}

    def send(self, order: Order, batch: int, tasks: list[Task]) -> list[Report]:
        def task_id() -> int:
            name, project = f"{order.name} part {batch + 1}", order.place["project"]
            asked = {"name": name, "project_id": project, "segment_size": _FRAMES_PER_JOB}
            return (self._first("tasks", "name", name, project_id=project) or self._sdk("tasks.create", asked))["id"]

        made, deadline, pause = self.calls(task_id), time.monotonic() + DOWNLOAD_SECONDS, 0.05
        while not self.calls(self._has_images, made, tasks):
            if time.monotonic() > deadline:
                raise Unavailable(f"CVAT has not fetched the images within {DOWNLOAD_SECONDS} seconds.")
            time.sleep(pause := min(2 * pause, 3))
        labels, by_id = self.calls(self._labels, order), {task.asset_id: task for task in tasks}
        meta, jobs = self.calls(self._layout, made)
        for job in jobs:
            frames = {frame: by_id[id_] for frame in _frames(job) if (id_ := _asset_id(meta, frame)) in by_id}
            self.calls(self._prelabel, job["id"], labels.written(frames))
            self.calls(self._comment, job["id"], {n: task.comment for n, task in frames.items() if task.comment})
        return [report for job in jobs for report in self._reports_of(job, meta, lambda: labels)]

    def reports(self, order: Order) -> Iterator[Report]:
        def filled_tasks() -> list[int]:
            tasks = self._sdk.listed("tasks", project_id=self._project(order), sort="id")
            return [task["id"] for task in tasks if task.get("size")]

        labels = functools.cache(lambda: self.calls(self._labels, order))
        for task_id in self.calls(filled_tasks):
            meta, jobs = self.calls(unless, 404, functools.partial(self._layout, task_id)) or ({}, [])
            for job in jobs:
                yield from self._reports_of(job, meta, labels)

    def withdraw(self, order: Order, vendor_ids: list[str]) -> set[str]:
        """A job cannot lose frames, but they can be marked as deleted."""

        def stays(job_id: int, frames: set[int]) -> bool:
            job = unless(404, lambda: self._sdk("jobs.retrieve", job_id))
            if job and job["state"] == "new":
                gone = {*self._sdk("tasks.retrieve_data_meta", job["task_id"])["deleted_frames"], *frames}
                change = {"deleted_frames": [frame for frame in _frames(job) if frame in gone]}
                self._sdk("jobs.partial_update_data_meta", job_id, patched_job_data_meta_write_request=change)
            return bool(job and job["state"] != "new")

        by_job: dict[int, set[int]] = {}
        for job_id, frame in (map(int, vendor_id.split(":")) for vendor_id in vendor_ids):
            by_job.setdefault(job_id, set()).add(frame)
        return {f"{job}:{n}" for job, frames in by_job.items() if self.calls(stays, job, frames) for n in frames}

    def _first(self, group: str, field: str, value: str, **filters: Any) -> Json | None:
        found = self._sdk.listed(group, sort="id", **{field: value}, **filters)
        return next((each for each in found if each[field] == value), None)

    def _project(self, order: Order) -> int:
        """Asked for by itself, since the lists of a deleted project are merely empty."""
        return self._sdk("projects.retrieve", order.place["project"])["id"]

    def _labels(self, order: Order) -> Labels:
        return Labels(self._sdk.listed("labels", project_id=order.place["project"]))

    def _layout(self, task_id: int) -> tuple[Json, list[Json]]:
        jobs = list(self._sdk.listed("jobs", task_id=task_id, type="annotation", sort="id"))
        return self._sdk("tasks.retrieve_data_meta", task_id), jobs

    def _has_images(self, task_id: int, tasks: list[Task]) -> bool:
        """Takes the next step towards that. Images can be attached to a task only once."""
        requests = list(self._sdk.listed("requests", task_id=task_id, action="create"))
        if any(request["status"] in ("queued", "started") for request in requests):
            return False
        if self._sdk("tasks.retrieve", task_id).get("size"):
            return True
        if failed := [request for request in requests if request["status"] == "failed"]:
            self._sdk("tasks.destroy", task_id)
            reason = self.calls.quoted((failed[0].get("message") or "?").strip().splitlines()[-1])
            raise InvalidInput(f"CVAT could not fetch the images. Can it reach the account's SceneBox URL? {reason}")
        images = {"image_quality": 95, "remote_files": [task.image_url for task in tasks]}
        unless(
            409, lambda: self._sdk("tasks.create_data", task_id, data_request=images, _content_type="application/json")
        )
        return False

    def _prelabel(self, job_id: int, written: Json) -> None:
        """They are appended, in one request. An annotator who deleted them has also made the job no longer new."""
        if not any(written.values()) or self._sdk("jobs.retrieve", job_id)["state"] != "new":
            return
        present = self._sdk("jobs.retrieve_annotations", job_id)
        if not any(present.get(key) for key in ("tags", "shapes", "tracks")):
            self._sdk("jobs.partial_update_annotations", "create", job_id, patched_labeled_data_request=written)

    def _comment(self, job_id: int, comments: dict[int, str]) -> None:
        present = {issue["frame"] for issue in self._sdk.listed("issues", job_id=job_id)} if comments else set()
        for frame in sorted(comments.keys() - present):
            issue = {"job": job_id, "frame": frame, "position": [0.0, 0.0], "message": comments[frame]}
            self._sdk("issues.create", issue)

    def _reports_of(self, job: Json, meta: Json, labels: Callable[[], Labels]) -> Iterator[Report]:
        labeled = functools.cache(lambda: self.calls(self._sdk, "jobs.retrieve_annotations", job["id"]))

        def read(frame: int, task: Task) -> list[Annotation]:
            check_size(task, meta["frames"][frame]["width"], meta["frames"][frame]["height"])
            return labels().read(labeled(), frame, task)

        for frame in _frames(job):
            url = f"{self.login.url}/tasks/{job['task_id']}/jobs/{job['id']}?frame={frame}"
            report = functools.partial(Report, _asset_id(meta, frame), f"{job['id']}:{frame}", url)
            is_deleted = frame in meta["deleted_frames"]
            if job["state"] == "completed" and not is_deleted:
                yield report(Status.FINISHED, revision=job["updated_date"], read=functools.partial(read, frame))
            elif job["state"] == "completed":
                yield report(Status.SKIPPED)
            elif job["state"] == "new" and job["stage"] == "annotation":
                yield report(Status.WITHDRAWN if is_deleted else Status.UNTOUCHED)
            else:
                yield report(Status.STARTED)


def _frames(job: Json) -> range:
    return range(job["start_frame"], job["stop_frame"] + 1)


def _asset_id(meta: Json, frame: int) -> str:
    """A frame is named after the end of its URL. Its number is only its place after sorting."""
    return meta["frames"][frame]["name"].rpartition("/")[2].partition(".")[0]


CONNECTOR = Cvat
