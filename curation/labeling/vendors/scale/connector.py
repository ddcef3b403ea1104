import functools
import hmac
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

import numpy as np
from scaleapi import ScaleClient

from curation.labeling.schema import Schema
from curation.labeling.vendors import bitmaps
from curation.labeling.vendors.base import Connector, Login, Order, Report, Status, Task
from curation.labeling.vendors.calls import Fault, unless
from curation.labeling.vendors.scale import payloads
from curation.labeling.vendors.shapes import revision_of
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

_DASHBOARD = "https://dashboard.scale.com"
_PAGE = 100
_MOST_MASK_CLASSES = 50
_STATUSES = {"completed": Status.FINISHED, "canceled": Status.WITHDRAWN, "error": Status.FAILED}


class Scale(Connector):
    def __init__(self, login: Login, patient: bool = True) -> None:
        super().__init__(login, patient)
        # `client.v2` ignores this URL and calls the production host, so it is never used.
        self._client = ScaleClient(login.secret, source="scenebox", api_instance_url=login.url)
        self._client.api._http_request = self._http_request

    @staticmethod
    def check(schema: Schema, has_prelabels: bool) -> None:
        if "mask" in schema.classes and len(schema.classes) > 1:
            raise InvalidInput("Scale takes masks only by themselves. Send the rest in another round.")
        if len(schema.classes.get("mask", [])) > _MOST_MASK_CLASSES:
            raise InvalidInput(f"Scale takes at most {_MOST_MASK_CLASSES} classes of masks.")
        if has_prelabels and not schema.shapes:
            raise InvalidInput("Pre-labels cannot be sent to Scale with classification alone.")
        if any(attribute.name == payloads.IMAGE_CLASSES for attribute in schema.attributes):
            raise InvalidInput(f"At Scale, no attribute can be named {payloads.IMAGE_CLASSES!r}.")

    @staticmethod
    def is_own_webhook(secret: str, headers: Mapping[str, str], body: bytes) -> bool:
        return hmac.compare_digest(headers.get("scale-callback-auth", "").encode(), secret.encode())

    @staticmethod
    def mask_picture(task: Task) -> bytes:
        pixels = bitmaps.numbered_pixels(task)
        return bitmaps.as_png(pixels.astype(np.uint8 if pixels.max() < 256 else np.uint16))

    def test(self) -> str:
        self.calls(self._client.tasks, limit=1)
        return "a test key" if self.login.secret.startswith("test_") else "a live key, whose tasks are billed"

    def open(self, order: Order) -> dict[str, Any]:
        def make_missing() -> None:
            if not unless(404, lambda: self._client.get_project(order.name)):
                instruction = {"instruction": order.schema.instructions or order.description}
                self._client.create_project(order.name, payloads.task_type(order.schema), instruction)
            if not unless(404, lambda: self._client.get_batch(order.name)):
                self._client.create_batch(order.name, order.name)

        self.calls(make_missing)
        return {"url": f"{_DASHBOARD}/tasks?project={order.name}"}

    def send(self, order: Order, batch: int, tasks: list[Task]) -> list[Report]:
        return [self.calls(self._create, order, task) for task in tasks]

    def start(self, order: Order) -> None:
        def finalize() -> None:
            if self._client.get_batch(order.name).status == "staging":
                self._client.finalize_batch(order.name)

        self.calls(finalize)

    def reports(self, order: Order) -> Iterator[Report]:
        def page_at(start: dict[str, str]) -> tuple[list[Report], str | None]:
            page = self._client.tasks(batch=order.name, limit=_PAGE, **start)
            return [self._report(order, task.as_dict()) for task in page], page.next_token if page.has_more else None

        reports, token = self.calls(page_at, {})
        yield from reports
        while token:
            reports, token = self.calls(page_at, {"next_token": token})
            yield from reports

    def withdraw(self, order: Order, vendor_ids: list[str]) -> set[str]:
        def stays(task_id: str) -> bool:
            try:
                self._client.cancel_task(task_id)
            except Fault as fault:
                if fault.status not in (400, 409):
                    raise
                return self._client.get_task(task_id).status != "canceled"
            return False

        return {task_id for task_id in vendor_ids if self.calls(stays, task_id)}

    def _create(self, order: Order, task: Task) -> Report:
        unique_id = f"{order.name}-{task.asset_id}"
        asked = payloads.parameters(order.schema, task)
        asked |= {"project": order.name, "batch": order.name, "unique_id": unique_id}
        asked["metadata"] = {"asset_id": task.asset_id}
        if task.comment:
            asked["instruction"] = f"{task.comment}\n\n{order.schema.instructions}".strip()
        if order.webhook_url:
            asked["callback_url"] = order.webhook_url
        made = unless(409, lambda: self._client.create_task(payloads.task_type(order.schema), **asked))
        return self._report(order, (made or self._client.tasks(unique_id=unique_id)[0]).as_dict())

    def _report(self, order: Order, task: dict[str, Any]) -> Report:
        asset_id, status = (task.get("metadata") or {}).get("asset_id"), _STATUSES.get(task["status"], Status.UNTOUCHED)
        url = f"{_DASHBOARD}/audit?taskId={quote(task['task_id'])}"
        report = functools.partial(Report, str(asset_id), task["task_id"], url, status)
        response = task.get("response") or {}
        if status == Status.FINISHED:
            return report(revision=revision_of(response), read=functools.partial(self._read, order.schema, response))
        reason = self.calls.quoted(str(response.get("error") or "Most often, it could not fetch the image."))
        return report(f"Scale gave the task up. {reason}" if status == Status.FAILED else "")

    def _read(self, schema: Schema, response: dict[str, Any], task: Task) -> list[Annotation]:
        if "mask" not in schema.classes:
            return payloads.annotations_of(schema, response)
        picture = bitmaps.fetch_picture(self, task, response["annotations"]["combined"]["indexedImage"])
        return payloads.masks_of(response, picture)

    def _http_request(
        self, method: str, url: str, headers: Any, auth: Any, params: Any, body: Any, *_: Any, **__: Any
    ) -> Any:
        """In place of the SDK's, which has no time limit and connects anew for each call."""
        response = self.calls.session.request(method, url, headers=headers, auth=auth, params=params, json=body)
        if response.status_code != 200:
            raise Fault(400, f"It answered {response.status_code} where its SDK expects 200.")
        return response


CONNECTOR = Scale
