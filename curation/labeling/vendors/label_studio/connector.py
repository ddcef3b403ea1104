import functools
import hmac
import html
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any

from curation.labeling.schema import Schema
from curation.labeling.vendors.base import Connector, Order, Report, Status, Task
from curation.labeling.vendors.calls import Fault, unless
from curation.labeling.vendors.label_studio import regions
from curation.labeling.vendors.shapes import revision_of
from scenebox.errors import InvalidInput

_PAGE = 100
_WEBHOOK_HEADER = "SceneBox-Webhook-Secret"
_EVENTS = ["ANNOTATION_CREATED", "ANNOTATIONS_CREATED", "ANNOTATION_UPDATED", "ANNOTATIONS_DELETED"]
_PRELABEL_VERSION = "pre-labels"


class LabelStudio(Connector):
    _access_token = ""

    @staticmethod
    def check(schema: Schema, has_prelabels: bool) -> None:
        if names := [name for name in schema.names if "$" in name]:
            raise InvalidInput(f"Label Studio would take the $ in {names[0]!r} for a variable. Rename it.")

    @staticmethod
    def is_own_webhook(secret: str, headers: Mapping[str, str], body: bytes) -> bool:
        return hmac.compare_digest(headers.get(_WEBHOOK_HEADER, "").encode(), secret.encode())

    def test(self) -> str:
        return self.calls(lambda: self._request("GET", "current-user/whoami")["email"])

    def open(self, order: Order) -> dict[str, Any]:
        project = self.calls(self._project_id, order)
        self.calls.if_allowed(lambda: self._add_webhook(order, project))
        return {"project": project, "url": f"{self.login.url}/projects/{project}/data"}

    def send(self, order: Order, batch: int, tasks: list[Task]) -> list[Report]:
        return self.calls(self._import_missing, order, batch, tasks)

    def reports(self, order: Order) -> Iterator[Report]:
        return self._listed(order, {})

    def withdraw(self, order: Order, vendor_ids: list[str]) -> set[str]:
        def selection(ids: set[str]) -> dict[str, Any]:
            return {"selectedItems": {"all": False, "included": sorted(map(int, ids))}}

        def delete_untouched() -> set[str]:
            found = {each.vendor_id: each.status for each in self._listed(order, selection(set(vendor_ids)))}
            if untouched := {id_ for id_ in vendor_ids if found.get(id_) == Status.UNTOUCHED}:
                action = {"id": "delete_tasks", "project": order.place["project"]}
                self._request("POST", "dm/actions", params=action, json=selection(untouched))
            return found.keys() - untouched

        return self.calls(delete_untouched)

    def _project_id(self, order: Order) -> int:
        found = self._request("GET", "projects/", params={"title": order.name})["results"]
        if ids := [project["id"] for project in found if project["title"] == order.name]:
            return min(ids)
        project = {
            "title": order.name,
            "description": order.description,
            "label_config": regions.interface(order.schema),
            "expert_instruction": html.escape(order.schema.instructions).replace("\n", "<br>"),
            "show_instruction": bool(order.schema.instructions),
            "show_collab_predictions": True,
        }
        return self._request("POST", "projects/", json=project)["id"]

    def _add_webhook(self, order: Order, project: int) -> None:
        existing = self._request("GET", "webhooks/", params={"project": project})
        if order.webhook_url and not any(webhook["url"] == order.webhook_url for webhook in existing):
            webhook = {"project": project, "url": order.webhook_url, "actions": _EVENTS, "send_payload": False}
            webhook |= {"send_for_all_actions": False, "headers": {_WEBHOOK_HEADER: self.login.webhook_secret}}
            self._request("POST", "webhooks/", json=webhook)

    def _import_missing(self, order: Order, batch: int, tasks: list[Task]) -> list[Report]:
        """An import has no key that would make it safe to repeat, so each task carries its batch's name."""
        name = f"batch {batch}."
        in_batch = {"filter": "filter:tasks:data.batch", "operator": "equal", "type": "String", "value": name}
        query = {"filters": {"conjunction": "and", "items": [in_batch]}}
        has_tasks = self._request("GET", f"projects/{order.place['project']}/")["task_number"]
        found = list(self._listed(order, query)) if has_tasks else []
        present = {report.asset_id for report in found}
        if not (missing := [self._task_json(order, name, task) for task in tasks if task.asset_id not in present]):
            return found
        self._request("POST", f"projects/{order.place['project']}/import", json=missing)
        return list(self._listed(order, query))

    def _task_json(self, order: Order, batch_name: str, task: Task) -> dict[str, Any]:
        data = {"image": task.image_url, "asset_id": task.asset_id, "comment": task.comment, "batch": batch_name}
        entries = regions.entries_of(order.schema, task)
        return {"data": data, "predictions": [{"model_version": _PRELABEL_VERSION, "result": entries}] * bool(entries)}

    def _listed(self, order: Order, query: dict[str, Any]) -> Iterator[Report]:
        def page_of(number: int) -> tuple[list[Report], bool]:
            asked = {"project": order.place["project"], "fields": "all", "page": number, "page_size": _PAGE}
            asked["query"] = json.dumps(query | {"ordering": ["tasks:id"]})
            fetch = functools.partial(self._request, "GET", "tasks/", params=asked)
            page = fetch() if number == 1 else unless(404, fetch) or {"tasks": [], "total": 0}
            return [self._report(order, task) for task in page["tasks"]], number * _PAGE < page["total"]

        for number in itertools.count(1):
            reports, has_more = self.calls(page_of, number)
            yield from reports
            if not has_more:
                return

    def _report(self, order: Order, task: dict[str, Any]) -> Report:
        """Of several annotations, one marked as ground truth counts, or else the newest."""
        url = f"{self.login.url}/projects/{order.place['project']}/data?task={task['id']:d}"
        report = functools.partial(Report, str(task["data"].get("asset_id")), str(task["id"]), url)
        if submitted := [each for each in task["annotations"] if not each["was_cancelled"]]:
            entries = max(submitted, key=lambda each: (each["ground_truth"], each["updated_at"], each["id"]))["result"]
            read = functools.partial(regions.annotations_of, order.schema, entries=entries or [])
            return report(Status.FINISHED, revision=revision_of(entries), read=read)
        if task["annotations"]:
            return report(Status.SKIPPED)
        return report(Status.STARTED if task.get("drafts") else Status.UNTOUCHED)

    def _request(self, method: str, path: str, **options: Any) -> Any:
        def send(authorization: str) -> Any:
            headers = {"Authorization": authorization}
            answer = self.calls.session.request(method, f"{self.login.url}/api/{path}", headers=headers, **options)
            return answer.json() if answer.content else {}

        if self.login.secret.count(".") != 2:
            return send(f"Token {self.login.secret}")
        # A personal access token is exchanged for one that lasts a few minutes.
        if self._access_token and (answer := unless(401, lambda: send(f"Bearer {self._access_token}"))) is not None:
            return answer
        try:
            exchange = self.calls.session.post(
                f"{self.login.url}/api/token/refresh/", json={"refresh": self.login.secret}
            )
        except Fault as fault:
            raise Fault(401, fault.text) if fault.status == 400 else fault from None
        self._access_token = exchange.json()["access"]
        self.calls.secrets.append(self._access_token)
        return send(f"Bearer {self._access_token}")


CONNECTOR = LabelStudio
