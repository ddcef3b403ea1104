"""The connector for Segments.ai, where a round is a dataset and an image is a sample.

Coordinates are in pixels, and categories are numbered from 1.
"""

import base64
import binascii
import functools
import hmac
import itertools
import time
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

import numpy as np
import requests
from PIL import Image
from segments import SegmentsClient
from segments.exceptions import SegmentsError
from segments.typing import Label, Sample, TaskType

from curation.formats.shapes import build_geometry
from curation.labeling.schemas import SHAPE_TYPES, Attribute, Schema
from curation.labeling.vendors import bitmaps, shapes
from curation.labeling.vendors.base import Checkpoint, Connector, RoundSpec, Task, TaskReport, TaskStatus
from curation.labeling.vendors.shapes import hash_content
from curation.labeling.vendors.transport import HttpFailure, VendorHttpSession, ignore_status
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation, encode_mask

_APP = "https://app.segments.ai"
_LABELSET = "ground-truth"
_PAGE_SIZE = 100
_WEBHOOK_SECONDS = 300
_STATUSES = {
    "UNLABELED": TaskStatus.UNTOUCHED,
    "PRELABELED": TaskStatus.UNTOUCHED,
    "LABELING_IN_PROGRESS": TaskStatus.STARTED,
    "REJECTED": TaskStatus.STARTED,  # The vendor's own reviewer has put it back in the queue.
    "SKIPPED": TaskStatus.SKIPPED,
} | dict.fromkeys(("LABELED", "REVIEWING_IN_PROGRESS", "REVIEWED", "VERIFIED"), TaskStatus.FINISHED)
IMAGE_CLASSES = "image classes"
_TYPES = {"box": "bbox", "polygon": "polygon", "polyline": "polyline", "keypoints": "point"}
_KINDS = {vendor_type: kind for kind, vendor_type in _TYPES.items()}


class _Client(SegmentsClient):
    """The SDK's client, made to use our session."""

    def __init__(self, key: str, url: str, session: VendorHttpSession) -> None:
        self._session = session
        # The constructor calls the API, and a 426 from it only means that a newer SDK exists.
        ignore_status(426, lambda: SegmentsClient.__init__(self, key, url))

    @property
    def api_session(self) -> requests.Session:
        return self._session

    @api_session.setter
    def api_session(self, _: requests.Session) -> None:
        """Ignore the session that the constructor sets, so that even its first call uses ours."""


class SegmentsConnector(Connector):
    @staticmethod
    def check_schema(schema: Schema, has_prelabels: bool) -> None:
        if "mask" in schema.shapes and len(schema.shapes) > 1:
            raise InvalidInput("Segments.ai takes masks or other shapes, not both. Send them in two rounds.")

    @staticmethod
    def verify_webhook(secret: str, headers: Mapping[str, str], body: bytes) -> bool:
        """Check the Svix signature, and that the webhook is recent."""
        sent_at = headers.get("svix-timestamp", "")
        try:
            key = base64.b64decode(secret.removeprefix("whsec_"))
            is_recent = abs(time.time() - int(sent_at)) <= _WEBHOOK_SECONDS
        except (binascii.Error, ValueError, OverflowError):
            return False
        signed = f"{headers.get('svix-id', '')}.{sent_at}.".encode() + body
        expected = b"v1," + base64.b64encode(hmac.digest(key, signed, "sha256"))
        signatures = headers.get("svix-signature", "").encode().split()
        return bool(key) and is_recent and any(hmac.compare_digest(each, expected) for each in signatures)

    @staticmethod
    def render_masks(task: Task) -> bytes:
        # Read as RGBA bytes, each number fills red, green and blue, and the top byte makes the pixel opaque.
        opaque = bitmaps.build_index_map(task) | np.uint32(0xFF000000)
        return bitmaps.encode_png(opaque.view(np.uint8).reshape(task.height, task.width, 4))

    def check_credentials(self) -> str:
        user = self.transport.call(self._call, "get_user")
        known = [user.username, *(each.username for each in user.organizations or [])]
        if self.credentials.organization and self.credentials.organization not in known:
            raise InvalidInput(f"{user.username} is not in the organization {self.credentials.organization!r}.")
        return user.username

    def create_project(self, spec: RoundSpec) -> dict[str, Any]:
        def ensure_dataset() -> str:
            owner = self.credentials.organization or self._call("get_user").username
            if found := ignore_status(404, lambda: self._call("get_dataset", f"{owner}/{spec.name}")):
                return found.full_name
            created = self._call(
                "add_dataset",
                spec.name,
                spec.description,
                TaskType.SEGMENTATION_BITMAP if "mask" in spec.schema.classes else TaskType.VECTOR,
                _build_task_attributes(spec.schema),
                readme=_build_readme(spec.schema),
                organization=self.credentials.organization or None,
            )
            return created.full_name

        name = self.transport.call(ensure_dataset)
        return {"dataset": name, "url": f"{_APP}/{quote(name)}/"}

    def send_batch(self, spec: RoundSpec, batch: int, tasks: list[Task], saved: Checkpoint) -> Iterator[TaskReport]:
        """Add the samples. This is safe to repeat, because adding a name that exists returns the existing sample."""
        wanted = [
            {
                "name": task.asset_id,
                "attributes": {"image": {"url": task.image_url}},
                "readme": task.comment,
                "metadata": {"comment": task.comment} if task.comment else {},
            }
            for task in tasks
        ]
        samples = self.transport.call(self._call, "add_samples", spec.remote["dataset"], wanted)
        by_id = {task.asset_id: task for task in tasks}
        for sample in samples:
            if (task := by_id.get(sample.name)) and task.prelabels:
                self.transport.call(self._add_prelabels, sample.uuid, _build_label(spec.schema, task))
            yield self._build_report(spec, sample)

    def list_tasks(self, spec: RoundSpec, cursor: Any = None) -> Iterator[TaskReport]:
        def fetch_page(number: int) -> list[TaskReport]:
            request = {"labelset": _LABELSET, "include_full_label": True, "page": number, "per_page": _PAGE_SIZE}
            fetch = functools.partial(self._call, "get_samples", spec.remote["dataset"], **request)
            # A page past the end gives a 404. On the first page, a 404 means that the dataset is gone.
            samples = fetch() if number == 1 else ignore_status(404, fetch)
            return [self._build_report(spec, sample, number) for sample in samples or []]

        for number in itertools.count(cursor or 1):
            reports = self.transport.call(fetch_page, number)
            yield from reports
            if len(reports) < _PAGE_SIZE:
                return

    def withdraw_tasks(self, spec: RoundSpec, vendor_ids: list[str]) -> set[str]:
        return {uuid for uuid in vendor_ids if not self.transport.call(self._try_withdraw, uuid)}

    def _try_withdraw(self, uuid: str) -> bool:
        """Delete a sample unless somebody has touched it, and return whether it is gone."""
        label = self._fetch_label(uuid)
        if label and _STATUSES[label.label_status] != TaskStatus.UNTOUCHED:
            return False
        ignore_status(404, lambda: self._call("delete_sample", uuid))
        return True

    def _add_prelabels(self, uuid: str, attributes: dict[str, Any]) -> None:
        """Write the pre-labels only if the sample has no label, since writing would replace an annotator's work."""
        label = self._fetch_label(uuid)
        if label is None or label.label_status == "UNLABELED":
            self._call("add_label", uuid, _LABELSET, attributes)

    def _fetch_label(self, uuid: str) -> Label | None:
        return ignore_status(404, lambda: self._call("get_label", uuid, _LABELSET))

    def _build_report(self, spec: RoundSpec, sample: Sample, page: int | None = None) -> TaskReport:
        url = f"{_APP}/{quote(spec.remote['dataset'])}/samples/{quote(sample.uuid)}/{_LABELSET}"
        status = _STATUSES[sample.label.label_status] if sample.label else TaskStatus.UNTOUCHED
        report = functools.partial(TaskReport, sample.name, sample.uuid, url, cursor=page)
        if status != TaskStatus.FINISHED:
            return report(status)
        # The SDK silently turns a label that fits none of its models into a summary.
        if not isinstance(sample.label, Label) or sample.label.attributes is None:
            return report(TaskStatus.FAILED, "Its label is not in a form that the SDK of Segments.ai can read.")
        label = sample.label.attributes.model_dump(mode="json", exclude_none=True)
        read = functools.partial(self._read_result, spec.schema, label)
        return report(status, revision=hash_content(label), read=read)

    def _read_result(self, schema: Schema, label: dict[str, Any], task: Task) -> list[Annotation]:
        image = None
        if "mask" in schema.classes and label["annotations"]:
            link = label["segmentation_bitmap"]
            image = bitmaps.fetch_mask_image(self, task, link.get("signed_url") or link["url"])
        return _parse_annotations(schema, label, image)

    @functools.cached_property
    def _client(self) -> _Client:
        return _Client(self.credentials.secret, self.credentials.url, self.transport.session)

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        try:
            return getattr(self._client, method)(*arguments, **options)
        except SegmentsError as error:
            if "throttled" in str(error):
                raise HttpFailure(429, str(error)) from None
            raise ValueError(str(error)) from None


def _build_task_attributes(schema: Schema) -> dict[str, Any]:
    questions = list(map(_build_attribute, schema.attributes))
    names = schema.shape_labels or ["(draw nothing)"]  # A dataset must have a category.
    request: dict[str, Any] = {
        "format_version": "0.1",
        "categories": [{"id": id_, "name": name, "attributes": questions} for id_, name in enumerate(names, 1)],
    }
    if schema.image_classes:
        question = {"name": IMAGE_CLASSES, "input_type": "multiselect", "values": schema.image_classes}
        request["image_attributes"] = [question]
    return request


def _build_readme(schema: Schema) -> str:
    """Return the instructions and the shape types of each class, since the editor offers every type for every class."""
    wanted = [f"- {SHAPE_TYPES[kind]}: {', '.join(labels)}" for kind, labels in schema.classes.items()]
    return "\n".join([schema.instructions, "", *wanted]).strip()


def _build_label(schema: Schema, task: Task) -> dict[str, Any]:
    label: dict[str, Any] = {"format_version": "0.1", "annotations": []}
    for number, shape in enumerate(shapes.get_prelabel_shapes(task), 1):
        annotation: dict[str, Any] = {"id": number, "category_id": schema.shape_labels.index(shape["label"]) + 1}
        if shape["type"] != "mask":
            annotation |= {"type": _TYPES[shape["type"]], "points": shapes.get_points(shape)}
        label["annotations"].append(annotation | {"attributes": shape["attributes"]})
    if "mask" in schema.classes:
        label["segmentation_bitmap"] = {"url": task.masks_url}
    if chosen := shapes.get_prelabel_classes(task):
        label["image_attributes"] = {IMAGE_CLASSES: chosen}
    return label


def _parse_annotations(schema: Schema, label: dict[str, Any], image: Image.Image | None) -> list[Annotation]:
    annotations = shapes.build_classifications(label.get("image_attributes", {}).get(IMAGE_CLASSES))
    index_map = None if image is None else _decode_index_map(image, {each["id"] for each in label["annotations"]})
    for each in label["annotations"]:
        if not 1 <= each["category_id"] <= len(schema.shape_labels):
            raise InvalidInput(f"The category {each['category_id']} is not in the schema.")
        if index_map is None:
            geometry = build_geometry(_KINDS.get(each["type"], each["type"]), each["points"])
        else:
            geometry = {"type": "mask", "mask": encode_mask(index_map == each["id"])}
        name = schema.shape_labels[each["category_id"] - 1]
        annotations.append(geometry | {"label": name, "attributes": each.get("attributes", {})})
    return annotations


def _decode_index_map(image: Image.Image, ids: set[int]) -> np.ndarray:
    """Return each pixel's annotation id, which is stored as red + 256 * green + 65,536 * blue."""
    index_map = np.ascontiguousarray(image.convert("RGBA")).view("<u4")[..., 0] & 0xFFFFFF
    if set(np.unique(index_map).tolist()) - ids - {0}:
        raise InvalidInput("The picture of its masks has pixels that belong to no annotation.")
    return index_map


def _build_attribute(attribute: Attribute) -> dict[str, Any]:
    if attribute.type == "choice":
        return {"name": attribute.name, "input_type": "select", "values": attribute.choices}
    unticked = {"default_value": False} if attribute.type == "checkbox" else {}
    return {"name": attribute.name, "input_type": attribute.type, **unticked}


CONNECTOR = SegmentsConnector
