"""A labeling round, as the client sees it."""

import time
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, Self

from scenebox.clients.jobs import wait_for
from scenebox.clients.records import warn_of
from scenebox.clients.reports import Report, report_of
from scenebox.clients.transport import Transport, as_list
from scenebox.errors import SceneBoxError, SceneBoxWarning


class LabelingRound:
    """Its attributes are as of the last call that was made on it."""

    number: int
    state: str
    """sending, out, done, cancelling or cancelled."""
    counts: dict[str, int]
    label_source: str
    """Holds the results, reviewed or not."""
    target: str
    url: str | None
    """Of the round at the vendor."""
    warnings: list[str]
    _job: dict[str, Any] | None

    def __init__(self, transport: Transport, facts: dict[str, Any]) -> None:
        self._transport, self._path = transport, f"rounds/{facts['number']}/"
        self._take(facts)

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {name}" for name, count in self.counts.items() if count)
        return f"<Labeling round {self.number}, {self.state}: {counts}>"

    def refresh(self) -> Self:
        """Asks SceneBox, and not the vendor."""
        return self._take(self._transport.call("GET", self._path))

    def poll(self) -> Self:
        """Takes back all that the vendor has finished by now."""
        job = wait_for(self._transport, self._transport.call("POST", f"{self._path}poll/"))
        warn_of(report_of(self._transport, job).problems, stacklevel=3)
        return self.refresh()

    def wait(self, timeout: float | None = None, interval: float = 60) -> Self:
        """Polls until no item is unfinished, or raises `TimeoutError` after so many seconds."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while self.poll()._await_job().counts["unfinished"]:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"Round {self.number} still has {self.counts['unfinished']:,} unfinished items.")
            time.sleep(min(interval, left))
        return self

    def items(self, only: str = "") -> Iterator[dict[str, Any]]:
        """`only` is a key of `counts`, such as "to_review". Each has its `asset_id`, `state`, `url` and `verdict`."""
        return self._transport.pages(f"{self._path}items/", only=only)

    def accept(self, ids: Iterable[str] | None = None, comment: str | None = None, force: bool = False) -> Report:
        """Merges results into the target: those of these assets, or all that wait for review.

        Without `force`, one that is odd or whose target labels have changed meanwhile is left, with a warning.
        """
        return self._review("accepted", ids, comment, force)

    def reject(self, ids: Iterable[str] | None = None, comment: str | None = None, force: bool = False) -> Report:
        """The annotator sees the comment after `resend`. Rejecting what was accepted takes the merge back."""
        return self._review("rejected", ids, comment, force)

    def resend(self) -> "LabelingRound":
        """Sends the rejects out again, and returns the new round."""
        facts = self._transport.call("POST", f"{self._path}resend/", repeatable=False)
        self.refresh()
        return when_sent(self._transport, facts)

    def retry(self) -> Self:
        """Carries on with sending or cancelling, after that has failed."""
        if (job := self.refresh()._job) and job["error"]:
            self._job = self._transport.call("POST", f"jobs/{job['id']}/retry/", repeatable=False)
        return self._await_job()

    def cancel(self, force: bool = False) -> Self:
        """Keeps what is finished, and withdraws what nobody has touched. With `force`, the vendor is not called."""
        return self._take(self._transport.call("POST", f"{self._path}cancel/", {"force": force}))._await_job()

    def revoke_links(self, revoked: bool = True) -> Self:
        return self._take(self._transport.call("PATCH", self._path, {"links_revoked": revoked}))

    def _take(self, facts: dict[str, Any]) -> Self:
        self._job = facts["job"]
        vars(self).update(facts)
        return self

    def _await_job(self) -> Self:
        try:
            if self._job:
                wait_for(self._transport, self._job)
        except SceneBoxError as error:
            hint = f"Once that is mended, labeling_round({self.number}).retry() carries on."
            raise type(error)(f"{error}\n{hint}", error.details | {"round": self.number}) from None
        return self.refresh()

    def _review(self, verdict: str, ids: Iterable[str] | None, comment: str | None, force: bool) -> Report:
        request = {"verdict": verdict, "ids": None if ids is None else as_list(ids), "comment": comment, "force": force}
        job = wait_for(self._transport, self._transport.call("POST", f"{self._path}review/", request))
        report = report_of(self._transport, job)
        self.refresh()
        warn_of(report.problems, stacklevel=4)
        return report


def when_sent(transport: Transport, facts: dict[str, Any]) -> LabelingRound:
    round_ = LabelingRound(transport, facts)
    for warning in round_.warnings:
        warnings.warn(SceneBoxWarning(warning), stacklevel=3)
    if round_._await_job().counts["unsent"]:
        warn_of([{"path": item["uri"], "reason": item["note"]} for item in round_.items("unsent")], stacklevel=4)
    return round_
