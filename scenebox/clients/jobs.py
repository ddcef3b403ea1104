"""Starts jobs, waits for them, and reports what they did."""

import dataclasses
import itertools
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tqdm import tqdm

from scenebox import display
from scenebox.clients.results import FileCount, Job, Problem
from scenebox.clients.transport import Transport
from scenebox.errors import InvalidInput, SceneBoxWarning, Unavailable, error_from_json, name_some
from scenebox.terminal import escape_control_codes

# Jobs carry on after the server restarts, so a wait should outlast that too.
_MAX_OUTAGE_SECONDS = 120
_MAX_JOBS_PER_PAGE = 1_000


@dataclass(frozen=True, repr=False)
class Report:
    """Says what a job did.

    Attributes:
        added: The number of new assets.
        updated: The number of assets that changed.
        unchanged: The number of assets that were already up to date.
        missing: The number of assets whose file has vanished or is broken.
        moved: The number of assets whose file was found at another address.
        conflicts: The number of values that both a person and a file have changed. `conflicts()` lists them.
        settled: The number of conflicts that `settle_conflicts` settled.
        skipped: The number of files that no reader took, by suffix, such as `{".npy": 12}`.
        files: What became of every file that indexing listed. Each entry has a `folder`, `suffix`, `count`, `reason`
            and `outcome`, which is `"asset"`, `"read"` or `"skipped"`. The folder `a/**` includes those in `a`.
        annotations: The number of annotations that the job wrote.
        deleted: The number of files that indexing passed over, because their assets were deleted. `restore_assets`
            brings them back from the trash, and `add_assets` once the trash has been emptied.
        removed_annotations: The number of annotations that an import removed or replaced.
        problems: A `{"path", "reason"}` dict for each file that is broken or odd, ordered by path.
        job_id: The id of the job on the server.
        version: The version that an export of one set holds.
        splits: The version of each split, if several sets were exported.
        source: The source in the store that `add_files` keeps its files in.
        unmatched: The number of rows or label files in an import that name no asset, or several.
        formats: The formats that an import read.
        key: The column of an imported table that named the assets.
        fields: The metadata fields that an import gave.
        preview: The first changes of an import, each as `{"uri", "metadata", "annotations"}`.
        renumbered: The number of earlier frames whose step, or another field of a drive, `extract_frames` changed.
    """

    added: int = 0
    updated: int = 0
    unchanged: int = 0
    missing: int = 0
    annotations: int = 0
    problems: list[dict[str, str]] = field(default_factory=list)
    job_id: int | None = None
    version: str | None = None
    unmatched: int = 0
    formats: list[str] = field(default_factory=list)
    key: str | None = None
    fields: list[str] = field(default_factory=list)
    preview: list[dict[str, Any]] = field(default_factory=list)
    removed_annotations: int = 0
    deleted: int = 0
    moved: int = 0
    conflicts: int = 0
    settled: int = 0
    skipped: dict[str, int] = field(default_factory=dict)
    files: list[FileCount] = field(default_factory=list)
    splits: dict[str, str] = field(default_factory=dict)
    source: str | None = None
    renumbered: int = 0

    def __str__(self) -> str:
        summary = (
            f"{self.added:,} added, {self.updated:,} updated, {self.unchanged:,} unchanged, {self.missing:,} missing, "
            f"{self.annotations:,} annotations, {len(self.problems):,} problems"
        )
        others = {
            "moved": self.moved,
            "conflicts": self.conflicts,
            "settled": self.settled,
            "renumbered": self.renumbered,
            "skipped": sum(self.skipped.values()),
        }
        summary += "".join(f", {count:,} {name}" for name, count in others.items() if count)
        if self.deleted:
            summary += f", {self.deleted:,} left out as deleted (restore_assets or add_assets brings them back)"
        return summary

    def __repr__(self) -> str:
        return f"<Report{f' on {self.version}' if self.version else ''}: {self}>"

    def _repr_html_(self) -> str:
        named = {name.replace("_", " ").capitalize(): value for name, value in vars(self).items() if value}
        shown = {name: value for name, value in named.items() if isinstance(value, int | str) and name != "Job id"}
        shown |= {
            "Skipped": ", ".join(f"{count:,} {suffix or 'without a suffix'}" for suffix, count in self.skipped.items()),
            "Formats": ", ".join(self.formats),
            "Fields": ", ".join(self.fields),
            "Splits": ", ".join(f"{name}: {version}" for name, version in self.splits.items()),
            "Problems": len(self.problems),
        }
        title = "Report" if self.job_id is None else f"Report of job {self.job_id}"
        return display.card(title, display.facts(shown), display.list_problems(self.problems))


class JobCalls:
    """The methods of `SceneEngineClient` for jobs. One goes on when the call that waits for it is interrupted."""

    _transport: Transport

    def jobs(self, state: str | None = None, limit: int | None = None) -> list[Job]:
        """Return the project's jobs, newest first.

        Args:
            state: Only those that are `"queued"`, `"running"`, `"succeeded"`, `"failed"` or `"cancelled"`.
            limit: The most to return.
        """
        if limit is not None and (not isinstance(limit, int) or limit < 0):
            raise InvalidInput(f"limit must be None or a whole number of 0 or more, not {limit!r}.")
        filters = {"newest_first": "true", "limit": str(min(limit or _MAX_JOBS_PER_PAGE, _MAX_JOBS_PER_PAGE))}
        if state is not None:
            filters["state"] = state
        return list(itertools.islice(self._transport.pages("jobs/", **filters), limit))

    def job(self, job_id: int) -> Job:
        """Return a job's state and progress.

        Args:
            job_id: The job's `id`.
        """
        return self._transport.call("GET", f"jobs/{int(job_id)}/")

    def job_problems(self, job_id: int) -> Iterator[Problem]:
        """Iterate over the files and records that a job could not use as they were.

        Args:
            job_id: The job's `id`.
        """
        return self._transport.pages(f"jobs/{int(job_id)}/problems/")

    def wait_for_job(self, job_id: int) -> Job:
        """Show a job's progress, and return it once it has succeeded. If it fails or is cancelled, raise its error.

        Args:
            job_id: The job's `id`.
        """
        wait_for_job(self._transport, dict(self.job(job_id)))
        return self.job(job_id)

    def cancel_job(self, job_id: int, for_everyone: bool = False) -> Job:
        """Stop a job, and return it. What it has finished stays.

        Args:
            job_id: The job's `id`.
            for_everyone: Whether to stop it even if others have asked for the same job. This needs an administrator.
        """
        return self._transport.call("POST", f"jobs/{int(job_id)}/cancel/", {"for_everyone": for_everyone})

    def retry_job(self, job_id: int) -> Job:
        """Carry on with a failed or cancelled job, and return it at once. `wait_for_job` waits for its end.

        Args:
            job_id: The job's `id`.
        """
        return self._transport.call("POST", f"jobs/{int(job_id)}/retry/", repeatable=False)


def wait_for_job(transport: Transport, job: dict[str, Any]) -> dict[str, Any]:
    """Show the job's progress to whoever watches, and return it when it has succeeded. Otherwise raise its error."""
    last_response_at = time.monotonic()
    is_hidden = False if display.is_notebook() else None  # With None, tqdm shows only on a terminal.
    title = escape_control_codes(job["title"])[:60]
    with tqdm(desc=title, unit="", disable=is_hidden, leave=False, delay=0.5) as bar:
        while job["state"] in ("queued", "running"):
            try:
                job = transport.call("GET", f"jobs/{job['id']}/?wait=true")
                last_response_at = time.monotonic()
            except Unavailable:
                if time.monotonic() - last_response_at > _MAX_OUTAGE_SECONDS:
                    raise
            bar.total = job["total"] or None
            reason = escape_control_codes(job.get("retry_reason") or "")
            bar.set_postfix_str(f"Trying again: {reason}" if reason else "", refresh=bool(reason))
            bar.update(job["done"] - bar.n)
    if job["state"] != "succeeded":
        raise error_from_json(job["error"])
    return job


def run_job(transport: Transport, path: str, request: dict[str, Any]) -> dict[str, Any]:
    """Post a request that starts a job, and return the job when it has succeeded."""
    return wait_for_job(transport, transport.call("POST", path, request, repeatable=False))


def run_job_for_report(transport: Transport, path: str, request: dict[str, Any]) -> Report:
    """Run a job, and return its report."""
    return fetch_report(transport, run_job(transport, path, request))


def run_job_for_set(transport: Transport, path: str, request: dict[str, Any]) -> str:
    """Run a job that makes a set, warn about its problems, and return the set's id."""
    job = run_job(transport, path, request)
    warn_about_problems(fetch_report(transport, job).problems, stacklevel=4)
    return job["result"]["set"]


def post_until_ready(transport: Transport, path: str, request: dict[str, Any]) -> dict[str, Any]:
    """Post to a route that responds with a `job` while it has work to do first, and return its final response."""
    while (response := transport.call("POST", path, request))["job"]:
        wait_for_job(transport, response["job"])
    return response


def fetch_report(transport: Transport, job: dict[str, Any]) -> Report:
    """Return the report of a finished job, with all its problems."""
    report_fields = {report_field.name for report_field in dataclasses.fields(Report)}
    values = {name: value for name, value in job["result"].items() if name in report_fields}
    # The count can be negative, because a file can relabel an asset that the listing did not count.
    values["unchanged"] = max(0, values.get("unchanged", 0))
    values["problems"] = sorted(transport.pages(f"jobs/{job['id']}/problems/"), key=lambda problem: problem["path"])
    values["job_id"] = job["id"]
    return Report(**values)


def warn_about_problems(problems: list[dict[str, str]], stacklevel: int) -> None:
    """Issue one warning for all the problems, if there are any. `stacklevel` counts this function as 1."""
    if problems:
        warnings.warn(SceneBoxWarning(describe_problems(problems), problems), stacklevel=stacklevel)


def describe_problems(problems: list[dict[str, str]]) -> str:
    """List the first few problems for a message, and count the others."""
    return name_some([f"{problem['path']}: {problem['reason']}" for problem in problems[:10]], len(problems))
