"""The client's calls for vendor accounts, label schemas and labeling rounds."""

import math
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from scenebox import display
from scenebox.clients.jobs import Report, fetch_report, wait_for_job, warn_about_problems
from scenebox.clients.results import LabelSchema, RoundItem, VendorAccount
from scenebox.clients.transport import Transport, as_list, quote_segment
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import SceneBoxError, SceneBoxWarning


class LabelingRound:
    """A set of images that was sent to a vendor for labeling. Its attributes are as of the last call made on it.

    Attributes:
        number: The round's number in the project.
        state: This is `"sending"`, `"out"`, `"done"`, `"cancelling"` or `"cancelled"`.
        counts: The number of items in each state, such as `"unfinished"` and `"to_review"`.
        label_source: The label source that holds the results, reviewed or not.
        target: The label source into which accepted results are merged.
        url: The address of the round at the vendor.
        warnings: The messages about what was left out when the round was sent.
    """

    number: int
    state: str
    counts: dict[str, int]
    label_source: str
    target: str
    url: str | None
    warnings: list[str]
    _job: dict[str, Any] | None

    def __init__(self, transport: Transport, facts: dict[str, Any]) -> None:
        """Wrap a round as the API describes it in `facts`."""
        self._transport = transport
        self._path = f"rounds/{facts['number']}/"
        self._update(facts)

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {name}" for name, count in self.counts.items() if count)
        return f"<Labeling round {self.number}, {self.state}: {counts}>"

    def _repr_html_(self) -> str:
        counts = {name.replace("_", " ").capitalize(): count for name, count in self.counts.items() if count}
        shown = {"State": self.state, **counts, "Results in": self.label_source, "Merged into": self.target}
        return display.card(f"Labeling round {self.number}", display.facts(shown), display.list_warnings(self.warnings))

    def refresh(self) -> Self:
        """Update the attributes from the SceneBox server, without asking the vendor."""
        return self._update(self._transport.call("GET", self._path))

    def poll(self) -> Self:
        """Import all results that the vendor has finished by now, and warn about those that cannot be used."""
        job = wait_for_job(self._transport, self._transport.call("POST", f"{self._path}poll/"))
        warn_about_problems(fetch_report(self._transport, job).problems, stacklevel=3)
        return self.refresh()

    def wait(self, timeout: float | None = None, interval: float = 60) -> Self:
        """Poll every `interval` seconds until no item is unfinished. Raise `TimeoutError` after `timeout`.

        Args:
            timeout: The most seconds to wait. None waits for ever.
            interval: The seconds between two polls.
        """
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            self.poll()
            self._wait_for_job()
            if not self.counts["unfinished"]:
                return self
            seconds_left = deadline - time.monotonic()
            if seconds_left <= 0:
                raise TimeoutError(f"Round {self.number} still has {self.counts['unfinished']:,} unfinished items.")
            time.sleep(min(interval, seconds_left))

    def items(self, only: str = "") -> Iterator[RoundItem]:
        """Iterate over the round's items, each with its `asset_id`, `state`, `url` and `verdict`.


        Args:
            only: A key of `counts`, such as `"to_review"`, which limits the items to those that it counts.
        """
        return self._transport.pages(f"{self._path}items/", only=only)

    def accept(self, ids: Iterable[str] | None = None, comment: str | None = None, force: bool = False) -> Report:
        """Merge results into the target label source.

        Args:
            ids: The assets whose results to accept. The default is all that wait for review.
            comment: A note to keep with the verdict.
            force: Whether to accept results that are odd, or whose target labels have changed since they were sent.
                Otherwise those are left for review, with a warning.
        """
        return self._review("accepted", ids, comment, force)

    def reject(self, ids: Iterable[str] | None = None, comment: str | None = None, force: bool = False) -> Report:
        """Reject results. Rejecting one that was accepted undoes its merge.


        Args:
            ids: The assets whose results to reject. The default is all that wait for review.
            comment: A note that the annotator sees after `resend`.
            force: As for `accept`.
        """
        return self._review("rejected", ids, comment, force)

    def resend(self) -> "LabelingRound":
        """Send the rejected, skipped, failed and deleted items out again, and return the new round."""
        response = self._transport.call("POST", f"{self._path}resend/", repeatable=False)
        self.refresh()
        return _wait_until_sent(LabelingRound(self._transport, response))

    def retry(self) -> Self:
        """Carry on with sending or cancelling the round, after that has failed."""
        self.refresh()
        if self._job and self._job["error"]:
            self._job = self._transport.call("POST", f"jobs/{self._job['id']}/retry/", repeatable=False)
        return self._wait_for_job()

    def cancel(self, force: bool = False) -> Self:
        """Keep the finished results, and withdraw the tasks that nobody has touched.

        With `force`, the vendor is not called. Items whose tasks stay there are `"abandoned"`, and a later call tries
        again to withdraw them.

        Args:
            force: Whether to cancel without calling the vendor.
        """
        self._update(self._transport.call("POST", f"{self._path}cancel/", {"force": force}))
        return self._wait_for_job()

    def revoke_links(self, revoked: bool = True) -> Self:
        """Stop serving the round's images to the vendor, or serve them again with `revoked=False`.

        Args:
            revoked: Whether the links are refused.
        """
        return self._update(self._transport.call("PATCH", self._path, {"links_revoked": revoked}))

    def _update(self, response: dict[str, Any]) -> Self:
        self._job = response["job"]
        vars(self).update(response)
        return self

    def _wait_for_job(self) -> Self:
        """Wait for the job that sends or cancels the round, if there is one, and refresh."""
        try:
            if self._job:
                wait_for_job(self._transport, self._job)
        except SceneBoxError as error:
            hint = f"Once that is mended, labeling_round({self.number}).retry() carries on."
            raise type(error)(f"{error}\n{hint}", error.details | {"round": self.number}) from None
        return self.refresh()

    def _review(self, verdict: str, ids: Iterable[str] | None, comment: str | None, force: bool) -> Report:
        request = {"verdict": verdict, "ids": None if ids is None else as_list(ids), "comment": comment, "force": force}
        job = wait_for_job(self._transport, self._transport.call("POST", f"{self._path}review/", request))
        report = fetch_report(self._transport, job)
        self.refresh()
        warn_about_problems(report.problems, stacklevel=4)
        return report


class LabelingCalls:
    """The methods of `SceneEngineClient` that get images labelled by a vendor. docs/labeling.md has the details."""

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
    ) -> VendorAccount:
        """Add an account at a labeling vendor, and return it without its secrets. This needs an administrator.

        Args:
            name: The name by which other calls refer to the account.
            vendor: `"label-studio"`, `"cvat"`, `"scale"` or `"segments"`.
            secret: The vendor's API key. The server stores it encrypted.
            url: The address of the vendor's API. The default is its hosted service; Label Studio needs one.
            organization: The team, at CVAT and Segments.ai.
            public_url: The address at which the vendor and its annotators reach SceneBox. It defaults to the one
                that this client uses.
            webhook_secret: The secret with which Scale or Segments.ai signs its webhooks.
        """
        request = {
            "name": name,
            "vendor": vendor,
            "secret": secret,
            "url": url,
            "organization": organization,
            "public_url": public_url,
            "webhook_secret": webhook_secret,
        }
        return self._transport.call("POST", "vendor-accounts/", request, repeatable=False)

    def update_vendor_account(self, name: str, **changes: str) -> VendorAccount:
        """Change an account's `secret`, `url`, `organization`, `public_url` or `webhook_secret`, and return it.

        Args:
            name: The account's name.
            **changes: The new values, as `add_vendor_account` takes them.
        """
        return self._transport.call("PATCH", f"vendor-accounts/{quote_segment(name)}/", changes)

    def test_vendor_account(self, name: str) -> str:
        """Try the account's key at the vendor. Return a message that says whose key it is, or raise with the cause.

        Args:
            name: The account's name.
        """
        return self._transport.call_once("POST", f"vendor-accounts/{quote_segment(name)}/test/")["message"]

    def delete_vendor_account(self, name: str) -> None:
        """Delete an account with its key. This needs an administrator.

        Args:
            name: The account's name.
        """
        self._transport.call("DELETE", f"vendor-accounts/{quote_segment(name)}/", repeatable=False)

    def vendor_accounts(self) -> list[VendorAccount]:
        """Return the project's vendor accounts, without their secrets."""
        return list(self._transport.pages("vendor-accounts/"))

    def save_label_schema(
        self,
        name: str,
        classes: Mapping[str, Iterable[str]],
        attributes: Iterable[Mapping[str, Any]] = (),
        instructions: str = "",
    ) -> LabelSchema:
        """Create or replace a schema, which says what annotators are asked for, and return it.

        Args:
            name: The name by which `send_for_labeling` refers to the schema.
            classes: The class names for each type of shape, such as `{"box": ["car"]}`.
            attributes: A `{"name", "type", "choices"}` dict for each attribute that is asked of every shape.
            instructions: The text that annotators are shown.
        """
        request = {"name": name, "classes": classes, "attributes": list(attributes), "instructions": instructions}
        return self._transport.call("POST", "label-schemas/", request)

    def label_schemas(self) -> list[LabelSchema]:
        """Return the project's label schemas."""
        return list(self._transport.pages("label-schemas/"))

    def send_for_labeling(
        self,
        set_id: str,
        account: str,
        schema: str,
        prelabels: str | None = None,
        target: str = GROUND_TRUTH,
        include_abandoned: bool = False,
    ) -> LabelingRound:
        """Start a round, wait until the set's images are at the vendor, and warn about those that were left out.

        Args:
            set_id: The set to label.
            account: The name of a vendor account.
            schema: The name of a label schema.
            prelabels: A label source whose annotations the annotators start from.
            target: The label source into which accepted results are merged.
            include_abandoned: Whether to also send the assets whose tasks a cancelled round has left at a vendor.
                They may then be labelled and billed twice.
        """
        request = {
            "set_id": set_id,
            "account": account,
            "schema": schema,
            "prelabels": prelabels,
            "target": target,
            "include_abandoned": include_abandoned,
        }
        response = self._transport.call("POST", "rounds/", request, repeatable=False)
        return _wait_until_sent(LabelingRound(self._transport, response))

    def labeling_round(self, number: int) -> LabelingRound:
        """Return the round with this number.

        Args:
            number: The round's number in the project.
        """
        return LabelingRound(self._transport, self._transport.call("GET", f"rounds/{quote_segment(str(number))}/"))

    def labeling_rounds(self) -> list[LabelingRound]:
        """Return all rounds of the project."""
        return [LabelingRound(self._transport, response) for response in self._transport.pages("rounds/")]


def _wait_until_sent(round_: LabelingRound) -> LabelingRound:
    """Wait until a new round is at the vendor, and warn about all that was left out."""
    for warning in round_.warnings:
        warnings.warn(SceneBoxWarning(warning), stacklevel=3)
    round_._wait_for_job()
    if round_.counts["unsent"]:
        problems = [{"path": item["uri"], "reason": item["note"]} for item in round_.items("unsent")]
        warn_about_problems(problems, stacklevel=4)
    return round_
