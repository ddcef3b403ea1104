"""The connector for Label Studio, where a round is a project and an image is a task. It uses plain HTTP.

Shapes are called regions there, and their coordinates are percentages of the image's size.
"""

import functools
import hmac
import html
import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from curation.formats.label_studio_regions import encode_brush, parse_region
from curation.labeling.schemas import Attribute, Schema
from curation.labeling.vendors import shapes
from curation.labeling.vendors.base import Checkpoint, Connector, RoundSpec, Task, TaskReport, TaskStatus
from curation.labeling.vendors.shapes import hash_content
from curation.labeling.vendors.transport import HttpFailure, ignore_status
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation, decode_mask

_PAGE_SIZE = 100
_WEBHOOK_HEADER = "SceneBox-Webhook-Secret"
_EVENTS = ["ANNOTATION_CREATED", "ANNOTATIONS_CREATED", "ANNOTATION_UPDATED", "ANNOTATIONS_DELETED"]
_PRELABEL_VERSION = "pre-labels"
Entry = dict[str, Any]
_TAGS = {
    "box": "RectangleLabels",
    "polygon": "PolygonLabels",
    "mask": "BrushLabels",
    "polyline": "VectorLabels",
    "keypoints": "KeyPointLabels",
}
_OPTIONS = {"box": {"canRotate": "false"}, "polyline": {"closable": "false", "curves": "false"}}
_ATTRIBUTE_TAGS = {"choice": "Choices", "checkbox": "Choices", "text": "TextArea", "number": "Number"}
_KIND_BY_TYPE = {tag.lower(): kind for kind, tag in _TAGS.items()}
_TICKED = "yes"


class LabelStudioConnector(Connector):
    withdrawal_size = _PAGE_SIZE
    _access_token = ""

    @staticmethod
    def check_schema(schema: Schema, has_prelabels: bool) -> None:
        if names := [name for name in schema.names if "$" in name]:
            raise InvalidInput(f"Label Studio would take the $ in {names[0]!r} for a variable. Rename it.")

    @staticmethod
    def verify_webhook(secret: str, headers: Mapping[str, str], body: bytes) -> bool:
        return hmac.compare_digest(headers.get(_WEBHOOK_HEADER, "").encode(), secret.encode())

    def check_credentials(self) -> str:
        return self.transport.call(lambda: self._request("GET", "current-user/whoami")["email"])

    def create_project(self, spec: RoundSpec) -> dict[str, Any]:
        project = self.transport.call(self._ensure_project, spec)
        self.transport.call_optional(lambda: self._add_webhook(spec, project))
        return {"project": project, "url": f"{self.credentials.url}/projects/{project}/data"}

    def send_batch(self, spec: RoundSpec, batch: int, tasks: list[Task], saved: Checkpoint) -> Iterator[TaskReport]:
        yield from self.transport.call(self._import_missing, spec, batch, tasks)

    def list_tasks(self, spec: RoundSpec, cursor: Any = None) -> Iterator[TaskReport]:
        return self._query_tasks(spec, {}, cursor or 1)

    def withdraw_tasks(self, spec: RoundSpec, vendor_ids: list[str]) -> set[str]:
        def build_selection(ids: set[str]) -> dict[str, Any]:
            return {"selectedItems": {"all": False, "included": sorted(map(int, ids))}}

        def delete_untouched() -> set[str]:
            found = {each.vendor_id: each.status for each in self._query_tasks(spec, build_selection(set(vendor_ids)))}
            if untouched := {id_ for id_ in vendor_ids if found.get(id_) == TaskStatus.UNTOUCHED}:
                action = {"id": "delete_tasks", "project": spec.remote["project"]}
                self._request("POST", "dm/actions", params=action, json=build_selection(untouched))
            return found.keys() - untouched

        return self.transport.call(delete_untouched)

    def _ensure_project(self, spec: RoundSpec) -> int:
        found = self._request("GET", "projects/", params={"title": spec.name})["results"]
        if ids := [project["id"] for project in found if project["title"] == spec.name]:
            return min(ids)
        project = {
            "title": spec.name,
            "description": spec.description,
            "label_config": _build_label_config(spec.schema),
            "expert_instruction": html.escape(spec.schema.instructions).replace("\n", "<br>"),
            "show_instruction": bool(spec.schema.instructions),
            "show_collab_predictions": True,
        }
        return self._request("POST", "projects/", json=project)["id"]

    def _add_webhook(self, spec: RoundSpec, project: int) -> None:
        existing = self._request("GET", "webhooks/", params={"project": project})
        if spec.webhook_url and not any(webhook["url"] == spec.webhook_url for webhook in existing):
            webhook = {"project": project, "url": spec.webhook_url, "actions": _EVENTS, "send_payload": False}
            webhook |= {"send_for_all_actions": False, "headers": {_WEBHOOK_HEADER: self.credentials.webhook_secret}}
            self._request("POST", "webhooks/", json=webhook)

    def _import_missing(self, spec: RoundSpec, batch: int, tasks: list[Task]) -> list[TaskReport]:
        """Import the tasks that the batch does not have yet, and return reports for all of it.

        An import has no idempotency key, so each task carries its batch's name, by which a retry finds it.
        """
        name = f"batch {batch}."
        in_batch = {"filter": "filter:tasks:data.batch", "operator": "equal", "type": "String", "value": name}
        query = {"filters": {"conjunction": "and", "items": [in_batch]}}
        has_tasks = self._request("GET", f"projects/{spec.remote['project']}/")["task_number"]
        found = list(self._query_tasks(spec, query)) if has_tasks else []
        present = {report.asset_id for report in found}
        missing = [self._build_task_json(spec, name, task) for task in tasks if task.asset_id not in present]
        if not missing:
            return found
        self._request("POST", f"projects/{spec.remote['project']}/import", json=missing)
        return list(self._query_tasks(spec, query))

    def _build_task_json(self, spec: RoundSpec, batch_name: str, task: Task) -> dict[str, Any]:
        data = {"image": task.image_url, "asset_id": task.asset_id, "comment": task.comment, "batch": batch_name}
        entries = _build_entries(spec.schema, task)
        predictions = [{"model_version": _PRELABEL_VERSION, "result": entries}] if entries else []
        return {"data": data, "predictions": predictions}

    def _query_tasks(self, spec: RoundSpec, query: dict[str, Any], first_page: int = 1) -> Iterator[TaskReport]:
        def fetch_page(number: int) -> tuple[list[TaskReport], bool]:
            params = {"project": spec.remote["project"], "fields": "all", "page": number, "page_size": _PAGE_SIZE}
            params["query"] = json.dumps(query | {"ordering": ["tasks:id"]})
            fetch = functools.partial(self._request, "GET", "tasks/", params=params)
            # A page past the end gives a 404. On the first page, a 404 means that the project is gone.
            page = fetch() if number == 1 else ignore_status(404, fetch) or {"tasks": [], "total": 0}
            reports = [self._build_report(spec, task, number) for task in page["tasks"]]
            return reports, number * _PAGE_SIZE < page["total"]

        for number in itertools.count(first_page):
            reports, has_more = self.transport.call(fetch_page, number)
            yield from reports
            if not has_more:
                return

    def _build_report(self, spec: RoundSpec, task: dict[str, Any], page: int) -> TaskReport:
        """Report on a task. Of several annotations, one marked as ground truth counts, or else the newest."""
        url = f"{self.credentials.url}/projects/{spec.remote['project']}/data?task={task['id']:d}"
        report = functools.partial(TaskReport, str(task["data"].get("asset_id")), str(task["id"]), url, cursor=page)
        if submitted := [each for each in task["annotations"] if not each["was_cancelled"]]:
            entries = max(submitted, key=lambda each: (each["ground_truth"], each["updated_at"], each["id"]))["result"]
            read = functools.partial(_parse_annotations, spec.schema, entries=entries or [])
            return report(TaskStatus.FINISHED, revision=hash_content(entries), read=read)
        if task["annotations"]:
            return report(TaskStatus.SKIPPED)
        return report(TaskStatus.STARTED if task.get("drafts") else TaskStatus.UNTOUCHED)

    def _request(self, method: str, path: str, **options: Any) -> Any:
        def send(authorization: str) -> Any:
            headers = {"Authorization": authorization}
            answer = self.transport.session.request(
                method, f"{self.credentials.url}/api/{path}", headers=headers, **options
            )
            return answer.json() if answer.content else {}

        is_personal_access_token = self.credentials.secret.count(".") == 2  # Those are JWTs, unlike legacy tokens.
        if not is_personal_access_token:
            return send(f"Token {self.credentials.secret}")
        # A personal access token is exchanged for an access token, which lasts a few minutes.
        if self._access_token:
            answer = ignore_status(401, lambda: send(f"Bearer {self._access_token}"))
            if answer is not None:
                return answer
        try:
            exchange = self.transport.session.post(
                f"{self.credentials.url}/api/token/refresh/", json={"refresh": self.credentials.secret}
            )
        except HttpFailure as failure:
            if failure.status == 400:  # A malformed token is a wrong key, like any other.
                raise HttpFailure(401, failure.text) from None
            raise
        self._access_token = exchange.json()["access"]
        self.transport.secrets.append(self._access_token)
        return send(f"Bearer {self._access_token}")


def _build_label_config(schema: Schema) -> str:
    """Return the XML that defines the project's labeling interface."""
    view = Element("View")
    SubElement(view, "Text", name="comment", value="$comment")
    for kind, labels in schema.shapes.items():
        if len(schema.shapes) > 1:
            SubElement(view, "Header", value=kind, size="5")
        _add_control(view, _TAGS[kind], kind, "Label", labels, **_OPTIONS.get(kind, {}))
    SubElement(view, "Image", name="image", value="$image", zoom="true", zoomControl="true", crossOrigin="anonymous")
    if schema.image_classes:
        _add_control(view, "Choices", "classification", "Choice", schema.image_classes, choice="multiple")
    for name, attribute in _get_attribute_controls(schema).items():
        panel = SubElement(view, "View", visibleWhen="region-selected")
        SubElement(panel, "Header", value=attribute.name, size="5")
        choices = [_TICKED] if attribute.type == "checkbox" else attribute.choices
        options = {"maxSubmissions": "1", "editable": "true"} if attribute.type == "text" else {}
        _add_control(panel, _ATTRIBUTE_TAGS[attribute.type], name, "Choice", choices, perRegion="true", **options)
    return tostring(view, encoding="unicode")


def _build_entries(schema: Schema, task: Task) -> list[Entry]:
    """Return the task's pre-labels as result entries. A region's attributes are further entries with the same id."""
    entries = []
    if chosen := shapes.get_prelabel_classes(task):
        entries.append(_build_entry("classes", "classification", "Choices", {"choices": chosen}))
    size = {"original_width": task.width, "original_height": task.height, "image_rotation": 0}
    for number, shape in enumerate(shapes.get_prelabel_shapes(task)):
        id_ = f"sent-{number}"
        tag = _TAGS[shape["type"]]
        value = _build_value(shape, task)
        entries.append(_build_entry(id_, shape["type"], tag, value | {tag.lower(): [shape["label"]]}) | size)
        for name, attribute in _get_attribute_controls(schema).items():
            if answer := _build_answer(attribute, shape["attributes"].get(attribute.name)):
                entries.append(_build_entry(id_, name, _ATTRIBUTE_TAGS[attribute.type], value | answer) | size)
    return entries


def _parse_annotations(schema: Schema, task: Task, entries: list[Entry]) -> list[Annotation]:
    controls = _get_attribute_controls(schema)
    attributes: dict[str, dict[str, Any]] = defaultdict(dict)
    annotations = []
    for entry in entries:
        if entry["type"] == "relation":
            continue
        value = entry["value"]
        if attribute := controls.get(entry["from_name"]):
            answer = value["number"] if "number" in value else "\n".join(value.get("choices") or value.get("text", []))
            attributes[entry["id"]][attribute.name] = answer
        elif entry["from_name"] == "classification":
            annotations += shapes.build_classifications(value["choices"])
        # Entries of these types answer questions that somebody added at the vendor.
        elif entry["type"] not in ("choices", "textarea", "number", "rating"):
            annotations.append(_parse_shape(entry, task) | {"attributes": attributes[entry.get("id", "")]})
    return annotations


def _get_attribute_controls(schema: Schema) -> dict[str, Attribute]:
    return {f"attribute-{number}": attribute for number, attribute in enumerate(schema.attributes, 1)}


def _add_control(parent: Element, tag: str, name: str, child: str, values: list[str], **options: str) -> None:
    control = SubElement(parent, tag, {"name": name, "toName": "image", **options})
    for value in values:
        SubElement(control, child, value=value)


def _build_entry(id_: str, control: str, tag: str, value: dict[str, Any]) -> Entry:
    return {"id": id_, "from_name": control, "to_name": "image", "type": tag.lower(), "value": value}


def _build_answer(attribute: Attribute, value: Any) -> dict[str, Any]:
    if value is None or value is False:
        return {}
    if attribute.type == "number":
        return {"number": value}
    return {"text": [value]} if attribute.type == "text" else {"choices": [_TICKED if value is True else value]}


def _build_value(shape: Annotation, task: Task) -> dict[str, Any]:
    points = [[min(100, 100 * x / task.width), min(100, 100 * y / task.height)] for x, y in shapes.get_points(shape)]
    match shape["type"]:
        case "box":
            (left, top), (right, bottom) = points
            return {"x": left, "y": top, "width": right - left, "height": bottom - top, "rotation": 0}
        case "polygon":
            return {"points": points, "closed": True}
        case "polyline":
            vertices = [
                {"x": x, "y": y, "id": f"v{n}", "isBezier": False} | ({"prevPointId": f"v{n - 1}"} if n else {})
                for n, (x, y) in enumerate(points)
            ]
            return {"vertices": vertices, "closed": False}
        case "keypoints":
            return {"x": points[0][0], "y": points[0][1], "width": 0.5}
    return {"format": "rle", "rle": encode_brush(decode_mask(shape["mask"]))}


def _parse_shape(entry: Entry, task: Task) -> Annotation:
    kind = _KIND_BY_TYPE.get(entry["type"])
    value = entry["value"]
    if kind is None or len(value.get(entry["type"]) or []) != 1:
        raise InvalidInput(f"A region of type {entry['type'][:40]!r} was not asked for, or has not just one class.")
    shapes.check_size(task, entry.get("original_width", task.width), entry.get("original_height", task.height))
    return parse_region(kind, value, task.width, task.height) | {"label": value[entry["type"]][0]}


CONNECTOR = LabelStudioConnector
