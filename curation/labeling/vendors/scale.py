"""The connector for Scale, where a round is a project with one batch, and an image is a task.

Coordinates are in pixels.
"""

import functools
import hmac
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

import numpy as np
from PIL import Image
from scaleapi import ScaleClient
from scaleapi.tasks import TaskType

from curation.formats.shapes import build_geometry
from curation.labeling.schemas import Attribute, Schema
from curation.labeling.vendors import bitmaps, shapes
from curation.labeling.vendors.base import Checkpoint, Connector, Credentials, RoundSpec, Task, TaskReport, TaskStatus
from curation.labeling.vendors.shapes import hash_content
from curation.labeling.vendors.transport import HttpFailure, ignore_status
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation, encode_mask

_DASHBOARD = "https://dashboard.scale.com"
_PAGE_SIZE = 100
_MAX_MASK_CLASSES = 50
_SECURE_RESULT_PATH = r"/task/[\w-]+/response_url/\w[\w.-]*(\?.*)?"
_STATUSES = {"completed": TaskStatus.FINISHED, "canceled": TaskStatus.WITHDRAWN, "error": TaskStatus.FAILED}
IMAGE_CLASSES = "image classes"
_GEOMETRIES = {"box": "box", "polygon": "polygon", "polyline": "line", "keypoints": "point"}
_KINDS = {geometry: kind for kind, geometry in _GEOMETRIES.items()}
_CHECKBOX_VALUES = {True: "yes", False: "no"}


class ScaleConnector(Connector):
    def __init__(self, credentials: Credentials, in_background: bool = True) -> None:
        super().__init__(credentials, in_background)
        # `client.v2` ignores this URL and calls the production host, so it is never used.
        self._client = ScaleClient(credentials.secret, source="scenebox", api_instance_url=credentials.url)
        self._client.api._http_request = self._http_request

    @staticmethod
    def check_schema(schema: Schema, has_prelabels: bool) -> None:
        if "mask" in schema.classes and len(schema.classes) > 1:
            raise InvalidInput("Scale takes masks only by themselves. Send the rest in another round.")
        if len(schema.classes.get("mask", [])) > _MAX_MASK_CLASSES:
            raise InvalidInput(f"Scale takes at most {_MAX_MASK_CLASSES} classes of masks.")
        if has_prelabels and not schema.shapes:
            raise InvalidInput("Pre-labels cannot be sent to Scale with classification alone.")
        if any(attribute.name == IMAGE_CLASSES for attribute in schema.attributes):
            raise InvalidInput(f"At Scale, no attribute can be named {IMAGE_CLASSES!r}.")

    @staticmethod
    def verify_webhook(secret: str, headers: Mapping[str, str], body: bytes) -> bool:
        return hmac.compare_digest(headers.get("scale-callback-auth", "").encode(), secret.encode())

    @staticmethod
    def render_masks(task: Task) -> bytes:
        pixels = bitmaps.build_index_map(task)
        return bitmaps.encode_png(pixels.astype(np.uint8 if pixels.max() < 256 else np.uint16))

    def check_credentials(self) -> str:
        self.transport.call(self._client.tasks, limit=1)
        if self.credentials.secret.startswith("test_") or self.credentials.secret.endswith("|test"):
            return "a test key, whose tasks are free and get made-up results"
        return "a live key, whose tasks are billed"

    def create_project(self, spec: RoundSpec) -> dict[str, Any]:
        def ensure_project_and_batch() -> None:
            if not ignore_status(404, lambda: self._client.get_project(spec.name)):
                instruction = {"instruction": spec.schema.instructions or spec.description}
                self._client.create_project(spec.name, _get_task_type(spec.schema), instruction)
            if not ignore_status(404, lambda: self._client.get_batch(spec.name)):
                self._client.create_batch(spec.name, spec.name)

        self.transport.call(ensure_project_and_batch)
        return {"url": f"{_DASHBOARD}/tasks?project={spec.name}"}

    def send_batch(self, spec: RoundSpec, batch: int, tasks: list[Task], saved: Checkpoint) -> Iterator[TaskReport]:
        return (self.transport.call(self._create_task, spec, task) for task in tasks)

    def start_labeling(self, spec: RoundSpec) -> None:
        """Finalize a batch that Scale holds back, as its Studio does. Elsewhere, work begins with the first task."""

        def finalize() -> None:
            if self._client.get_batch(spec.name).status == "staging":
                self._client.finalize_batch(spec.name)

        self.transport.call(finalize)

    def list_tasks(self, spec: RoundSpec, cursor: Any = None) -> Iterator[TaskReport]:
        def fetch_page(token: str | None) -> tuple[list[TaskReport], str | None]:
            page = self._client.tasks(batch=spec.name, limit=_PAGE_SIZE, **({"next_token": token} if token else {}))
            reports = [self._build_report(spec, task.as_dict(), token) for task in page]
            return reports, page.next_token if page.has_more else None

        while True:
            reports, cursor = self.transport.call(fetch_page, cursor)
            yield from reports
            if not cursor:
                return

    def withdraw_tasks(self, spec: RoundSpec, vendor_ids: list[str]) -> set[str]:
        return {task_id for task_id in vendor_ids if not self.transport.call(self._try_withdraw, task_id)}

    def _try_withdraw(self, task_id: str) -> bool:
        """Cancel a task, and return whether it is now cancelled. Scale refuses if it was begun or cancelled before."""
        try:
            self._client.cancel_task(task_id)
        except HttpFailure as failure:
            if failure.status not in (400, 409):
                raise
            return self._client.get_task(task_id).status == "canceled"
        return True

    def _create_task(self, spec: RoundSpec, task: Task) -> TaskReport:
        """Create a task or, if an earlier attempt has taken its unique id, find that one."""
        unique_id = f"{spec.name}-{task.asset_id}"
        request = _build_parameters(spec.schema, task)
        request |= {"project": spec.name, "batch": spec.name, "unique_id": unique_id}
        request["metadata"] = {"asset_id": task.asset_id}
        if task.comment:
            request["instruction"] = f"{task.comment}\n\n{spec.schema.instructions}".strip()
        if spec.webhook_url:
            request["callback_url"] = spec.webhook_url
        created = ignore_status(409, lambda: self._client.create_task(_get_task_type(spec.schema), **request))
        return self._build_report(spec, (created or self._client.tasks(unique_id=unique_id)[0]).as_dict())

    def _build_report(self, spec: RoundSpec, task: dict[str, Any], cursor: str | None = None) -> TaskReport:
        asset_id = (task.get("metadata") or {}).get("asset_id")
        status = _STATUSES.get(task["status"], TaskStatus.UNTOUCHED)
        url = f"{_DASHBOARD}/audit?taskId={quote(task['task_id'])}"
        report = functools.partial(TaskReport, str(asset_id), task["task_id"], url, status, cursor=cursor)
        response = task.get("response") or {}
        if status == TaskStatus.FINISHED:
            return report(
                revision=hash_content(response), read=functools.partial(self._read_result, spec.schema, response)
            )
        error = response.get("error") or "Most often, it could not fetch the image."
        reason = self.transport.redact(error if isinstance(error, str) else json.dumps(error))
        return report(f"Scale gave the task up. {reason}" if status == TaskStatus.FAILED else "")

    def _read_result(self, schema: Schema, response: dict[str, Any], task: Task) -> list[Annotation]:
        if "mask" not in schema.classes:
            return _parse_annotations(schema, response)
        url = response["annotations"]["combined"]["indexedImage"]
        # An account's "secure result URLs" need its key. Other results lie in a public bucket, which must not get it.
        is_secure = re.fullmatch(re.escape(self.credentials.url) + _SECURE_RESULT_PATH, url)
        auth = (self.credentials.secret, "") if is_secure else None
        return _parse_masks(response, bitmaps.fetch_mask_image(self, task, url, auth))

    def _http_request(
        self, method: str, url: str, headers: Any, auth: Any, params: Any, body: Any, *_: Any, **__: Any
    ) -> Any:
        """Replace the SDK's own method, which has no time limit and opens a new connection for each call."""
        response = self.transport.session.request(method, url, headers=headers, auth=auth, params=params, json=body)
        if response.status_code != 200:
            raise HttpFailure(400, f"It answered {response.status_code} where its SDK expects 200.")
        return response


def _get_task_type(schema: Schema) -> TaskType:
    if "mask" in schema.classes:
        return TaskType.SegmentAnnotation
    return TaskType.ImageAnnotation if schema.shapes else TaskType.TextCollection


def _build_parameters(schema: Schema, task: Task) -> dict[str, Any]:
    """Return the parameters of a task, which depend on the task type. Scale calls pre-labels a hypothesis."""
    if not schema.shapes:
        choices = [{"label": label, "value": label} for label in schema.image_classes]
        limits = {"min_choices": 0, "max_choices": len(choices)}
        question = {"field_id": IMAGE_CLASSES, "title": "Classes", "type": "category", "choices": choices, **limits}
        return {"attachments": [{"type": "image", "content": task.image_url}], "fields": [question]}
    attributes = {attribute.name: _build_attribute(attribute) for attribute in schema.attributes}
    if schema.image_classes:
        attributes[IMAGE_CLASSES] = {"type": "category", "description": "Classes", "choices": schema.image_classes}
        attributes[IMAGE_CLASSES] |= {"allow_multiple": True, "is_global": True}
    request: dict[str, Any] = {"attachment": task.image_url, "annotation_attributes": attributes}
    if "mask" in schema.classes:
        request["labels"] = [{"choice": label, "instance_label": True} for label in schema.shape_labels]
        request["allow_unlabeled"] = True
    else:
        request["geometries"] = {
            _GEOMETRIES[kind]: {"objects_to_annotate": labels} for kind, labels in schema.shapes.items()
        }
    if task.prelabels:
        request["hypothesis"] = _build_mask_hypothesis(task) if "mask" in schema.classes else _build_hypothesis(task)
    return request


def _parse_annotations(schema: Schema, response: dict[str, Any]) -> list[Annotation]:
    if not schema.shapes:
        return shapes.build_classifications(response["annotations"].get(IMAGE_CLASSES))
    chosen = (response.get("global_attributes") or {}).get(IMAGE_CLASSES)
    return shapes.build_classifications(chosen) + list(map(_parse_shape, response["annotations"]))


def _parse_masks(response: dict[str, Any], image: Image.Image) -> list[Annotation]:
    pixels = np.asarray(image)
    pixels = pixels if pixels.ndim == 2 else pixels[..., 0]
    objects = []
    for label, entry in response["labelMapping"].items():
        # A class maps to a list of instances, to one object, or to nothing.
        if isinstance(entry, list):
            objects += [(label, instance) for instance in entry]
        elif entry:
            objects.append((label, entry))
    present = set(np.unique(pixels).tolist()) - {0}
    if present - {each["index"] for _, each in objects}:
        raise InvalidInput("The picture of its masks has pixels that belong to no class.")
    return [
        {
            "type": "mask",
            "label": label,
            "mask": encode_mask(pixels == each["index"]),
            "attributes": each.get("attributes") or {},
        }
        for label, each in objects
        if each["index"] in present
    ]


def _build_attribute(attribute: Attribute) -> dict[str, Any]:
    if attribute.type == "text":
        return {"type": "text", "description": attribute.name}
    if attribute.type == "number":  # Scale's own type for numbers is an input of integers.
        return {"type": "text", "description": f"{attribute.name} (a number, such as 2 or 0.5)"}
    return {
        "type": "category",
        "description": attribute.name,
        "choices": attribute.choices or list(_CHECKBOX_VALUES.values()),
    }


def _format_attributes(shape: Annotation) -> dict[str, Any]:
    return {
        name: _CHECKBOX_VALUES[value] if isinstance(value, bool) else str(value)
        for name, value in shape["attributes"].items()
    }


def _build_hypothesis(task: Task) -> dict[str, Any]:
    annotations = []
    for shape in shapes.get_prelabel_shapes(task):
        vertices = [{"x": x, "y": y} for x, y in shapes.get_points(shape)]
        geometry: dict[str, Any] = vertices[0] if shape["type"] == "keypoints" else {"vertices": vertices}
        if shape["type"] == "box":
            geometry = dict(zip(("left", "top", "width", "height"), shape["bbox"], strict=True))
        described = {
            "type": _GEOMETRIES[shape["type"]],
            "label": shape["label"],
            "attributes": _format_attributes(shape),
        }
        annotations.append(described | geometry)
    hypothesis: dict[str, Any] = {"annotations": annotations}
    if classes := shapes.get_prelabel_classes(task):
        hypothesis["global_attributes"] = {IMAGE_CLASSES: classes}
    return hypothesis


def _build_mask_hypothesis(task: Task) -> dict[str, Any]:
    mapping: dict[str, list[dict[str, Any]]] = {}
    for number, shape in enumerate(shapes.get_prelabel_shapes(task), 1):
        mapping.setdefault(shape["label"], []).append({"index": number, "attributes": _format_attributes(shape)})
    return {"labelMapping": mapping, "annotations": {"combined": {"indexedImage": task.masks_url}}}


def _parse_shape(raw: dict[str, Any]) -> Annotation:
    kind = _KINDS.get(raw["type"], raw["type"])
    if raw.get("rotation"):
        raise InvalidInput("A box is rotated, and Scale does not say about which point.")
    if kind == "box":
        points = [(raw["left"], raw["top"]), (raw["left"] + raw["width"], raw["top"] + raw["height"])]
    else:
        # A point has its coordinates on the annotation itself.
        vertices = raw.get("vertices", [raw] if kind == "keypoints" else [])
        points = [(vertex["x"], vertex["y"]) for vertex in vertices]
    return build_geometry(kind, points) | {"label": raw["label"], "attributes": raw.get("attributes") or {}}


CONNECTOR = ScaleConnector
