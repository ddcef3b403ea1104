"""The client's calls for vendor accounts, label schemas and labeling rounds."""

from collections.abc import Iterable, Mapping
from typing import Any

from scenebox.clients.rounds import LabelingRound, when_sent
from scenebox.clients.transport import Transport, segment
from scenebox.constants import GROUND_TRUTH


class LabelingCalls:
    _transport: Transport

    def add_vendor_account(
        self,
        name: str,
        vendor: str,
        secret: str,
        url: str = "",
        organization: str = "",
        public_url: str = "",
        webhook_secret: str = "",
    ) -> dict[str, Any]:
        """`vendor` is label-studio, cvat, scale or segments. Needs an administrator.

        `public_url` is where the vendor and its annotators reach SceneBox; by default, where this client does.
        """
        request = {"name": name, "vendor": vendor, "secret": secret, "url": url, "organization": organization}
        request |= {"public_url": public_url, "webhook_secret": webhook_secret}
        return self._transport.call("POST", "vendor-accounts/", request, repeatable=False)

    def update_vendor_account(self, name: str, **changes: str) -> dict[str, Any]:
        """Takes `secret`, `url`, `organization`, `public_url` and `webhook_secret`."""
        return self._transport.call("PATCH", f"vendor-accounts/{segment(name)}/", changes)

    def test_vendor_account(self, name: str) -> str:
        """Says whose key it is, or raises with the cause."""
        return self._transport.call("POST", f"vendor-accounts/{segment(name)}/test/", repeatable=False)["message"]

    def vendor_accounts(self) -> list[dict[str, Any]]:
        return list(self._transport.pages("vendor-accounts/"))

    def save_label_schema(
        self,
        name: str,
        classes: Mapping[str, Iterable[str]],
        attributes: Iterable[Mapping[str, Any]] = (),
        instructions: str = "",
    ) -> dict[str, Any]:
        """`classes` is by shape type, as in `{"box": ["car"]}`. An attribute is `{"name", "type", "choices"}`."""
        request = {"name": name, "classes": classes, "attributes": list(attributes), "instructions": instructions}
        return self._transport.call("POST", "label-schemas/", request)

    def label_schemas(self) -> list[dict[str, Any]]:
        return list(self._transport.pages("label-schemas/"))

    def send_for_labeling(
        self, set_id: str, account: str, schema: str, prelabels: str | None = None, target: str = GROUND_TRUTH
    ) -> LabelingRound:
        """Waits until the set's images are at the vendor, and warns of those that were left out."""
        request = {"set_id": set_id, "account": account, "schema": schema, "prelabels": prelabels, "target": target}
        return when_sent(self._transport, self._transport.call("POST", "rounds/", request, repeatable=False))

    def labeling_round(self, number: int) -> LabelingRound:
        return LabelingRound(self._transport, self._transport.call("GET", f"rounds/{segment(str(number))}/"))

    def labeling_rounds(self) -> list[LabelingRound]:
        return [LabelingRound(self._transport, facts) for facts in self._transport.pages("rounds/")]
