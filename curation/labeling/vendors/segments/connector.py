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
from segments import SegmentsClient
from segments.exceptions import SegmentsError
from segments.typing import Label, Sample, TaskType

from curation.labeling.schema import Schema
from curation.labeling.vendors import bitmaps
from curation.labeling.vendors.base import Connector, Order, Report, Status, Task
from curation.labeling.vendors.calls import Fault, Session, unless
from curation.labeling.vendors.segments import labels
from curation.labeling.vendors.shapes import revision_of
from scenebox.errors import InvalidInput
from scenebox.geometry import Annotation

_APP = "https://app.segments.ai"
_LABELSET = "ground-truth"
_PAGE = 100
_WEBHOOK_SECONDS = 300
_STATUSES = {
    "UNLABELED": Status.UNTOUCHED,
    "PRELABELED": Status.UNTOUCHED,
    "LABELING_IN_PROGRESS": Status.STARTED,
    "REJECTED": Status.STARTED,  # By the vendor's own reviewer: it is back in the queue.
    "SKIPPED": Status.SKIPPED,
} | dict.fromkeys(("LABELED", "REVIEWING_IN_PROGRESS", "REVIEWED", "VERIFIED"), Status.FINISHED)


class _Client(SegmentsClient):
    def __init__(self, key: str, url: str, session: Session) -> None:
        self._session = session
        unless(426, lambda: SegmentsClient.__init__(self, key, url))  # It only says that a newer SDK is out.

    @property
    def api_session(self) -> requests.Session:
        return self._session

    @api_session.setter
    def api_session(self, _: requests.Session) -> None:
        """The constructor makes a call at once, so ours must already be in place of the one that it sets."""


class Segments(Connector):
    @staticmethod
    def check(schema: Schema, has_prelabels: bool) -> None:
        if "mask" in schema.shapes and len(schema.shapes) > 1:
            raise InvalidInput("Segments.ai takes masks or other shapes, not both. Send them in two rounds.")

    @staticmethod
    def is_own_webhook(secret: str, headers: Mapping[str, str], body: bytes) -> bool:
        sent_at = headers.get("svix-timestamp", "")
        try:
            key = base64.b64decode(secret.removeprefix("whsec_"))
            is_recent = abs(time.time() - int(sent_at)) <= _WEBHOOK_SECONDS
        except (binascii.Error, ValueError, OverflowError):
            return False
        signed = f"{headers.get('svix-id', '')}.{sent_at}.".encode() + body
        expected = b"v1," + base64.b64encode(hmac.digest(key, signed, "sha256"))
        given = headers.get("svix-signature", "").encode().split()
        return bool(key) and is_recent and any(hmac.compare_digest(each, expected) for each in given)

    @staticmethod
    def mask_picture(task: Task) -> bytes:
        opaque = bitmaps.numbered_pixels(task) | np.uint32(0xFF000000)
        return bitmaps.as_png(opaque.view(np.uint8).reshape(task.height, task.width, 4))

    def test(self) -> str:
        user = self.calls(self._call, "get_user")
        known = [user.username, *(each.username for each in user.organizations or [])]
        if self.login.organization and self.login.organization not in known:
            raise InvalidInput(f"{user.username} is not in the organization {self.login.organization!r}.")
        return user.username

    def open(self, order: Order) -> dict[str, Any]:
        def dataset() -> str:
            owner = self.login.organization or self._call("get_user").username
            found = unless(404, lambda: self._call("get_dataset", f"{owner}/{order.name}")) or self._call(
                "add_dataset",
                order.name,
                order.description,
                TaskType.SEGMENTATION_BITMAP if "mask" in order.schema.classes else TaskType.VECTOR,
                labels.task_attributes(order.schema),
                readme=labels.readme(order.schema),
                organization=self.login.organization or None,
            )
            return found.full_name

        name = self.calls(dataset)
        return {"dataset": name, "url": f"{_APP}/{quote(name)}/"}

    def send(self, order: Order, batch: int, tasks: list[Task]) -> list[Report]:
        """Adding a sample of a name that exists returns that one."""
        wanted = [
            {"name": task.asset_id, "attributes": {"image": {"url": task.image_url}}, "readme": task.comment}
            | {"metadata": {"comment": task.comment} if task.comment else {}}
            for task in tasks
        ]
        samples = self.calls(self._call, "add_samples", order.place["dataset"], wanted)
        uuids = {sample.name: sample.uuid for sample in samples}
        for task in tasks:
            if task.prelabels and task.asset_id in uuids:
                self.calls(self._prelabel, uuids[task.asset_id], labels.label_of(order.schema, task))
        return [self._report(order, sample) for sample in samples]

    def reports(self, order: Order) -> Iterator[Report]:
        def page_of(number: int) -> list[Report]:
            asked = {"labelset": _LABELSET, "include_full_label": True, "page": number, "per_page": _PAGE}
            fetch = functools.partial(self._call, "get_samples", order.place["dataset"], **asked)
            return [self._report(order, sample) for sample in (fetch() if number == 1 else unless(404, fetch) or [])]

        for number in itertools.count(1):
            yield from (reports := self.calls(page_of, number))
            if len(reports) < _PAGE:
                return

    def withdraw(self, order: Order, vendor_ids: list[str]) -> set[str]:
        def stays(uuid: str) -> bool:
            if (label := self._label(uuid)) and _STATUSES[label.label_status] != Status.UNTOUCHED:
                return True
            unless(404, lambda: self._call("delete_sample", uuid))
            return False

        return {uuid for uuid in vendor_ids if self.calls(stays, uuid)}

    def _prelabel(self, uuid: str, attributes: dict[str, Any]) -> None:
        """Writing replaces whatever is there, an annotator's work too."""
        if (label := self._label(uuid)) is None or label.label_status == "UNLABELED":
            self._call("add_label", uuid, _LABELSET, attributes)

    def _label(self, uuid: str) -> Label | None:
        return unless(404, lambda: self._call("get_label", uuid, _LABELSET))

    def _report(self, order: Order, sample: Sample) -> Report:
        url = f"{_APP}/{quote(order.place['dataset'])}/samples/{quote(sample.uuid)}/{_LABELSET}"
        status = _STATUSES[sample.label.label_status] if sample.label else Status.UNTOUCHED
        report = functools.partial(Report, sample.name, sample.uuid, url)
        if status != Status.FINISHED:
            return report(status)
        # The SDK turns a label that fits none of its models into a summary, without a word.
        if not isinstance(sample.label, Label) or sample.label.attributes is None:
            return report(Status.FAILED, "Its label is not in a form that the SDK of Segments.ai can read.")
        label = sample.label.attributes.model_dump(mode="json", exclude_none=True)
        return report(status, revision=revision_of(label), read=functools.partial(self._read, order.schema, label))

    def _read(self, schema: Schema, label: dict[str, Any], task: Task) -> list[Annotation]:
        picture = None
        if "mask" in schema.classes and label["annotations"]:
            link = label["segmentation_bitmap"]
            picture = bitmaps.fetch_picture(self, task, link.get("signed_url") or link["url"])
        return labels.annotations_of(schema, label, picture)

    @functools.cached_property
    def _client(self) -> _Client:
        return _Client(self.login.secret, self.login.url, self.calls.session)

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        try:
            return getattr(self._client, method)(*arguments, **options)
        except SegmentsError as error:
            raise Fault(429, str(error)) if "throttled" in str(error) else ValueError(str(error)) from None


CONNECTOR = Segments
